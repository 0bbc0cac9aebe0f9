"""From SQL for a model's raw scores to SQL for its label, probability or number. Each score is written once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmine.core import parameters
from fastmine.export.expressions import Sql, SqlWriter

# PostgreSQL raises an error where exp() overflows or underflows. Within these bounds, so does no sum or reciprocal.
_MOST_LOG_ODDS = 700.0
_EXP_RANGE = -745.0, 709.78


def find_class(classes: np.ndarray | None, label: Any) -> int | None:
    """The place of the class that `probability_of` names, if it names one."""
    if label is None:
        return None
    if classes is None:
        raise ValueError("probability_of is for classifiers, and this model predicts numbers.")
    names = [str(name) for name in classes]
    found = [index for index, name in enumerate(classes) if name == label or names[index] == label]
    if not found:
        parameters.refuse("probability_of", label, f"a class, such as {' or '.join(map(repr, names[:3]))}")
    return found[0]


def linked_sql(writer: SqlWriter, scores: list[Sql], link: str, labels: list[Sql], wanted: int | None) -> Sql:
    """The number, the label, or the probability of class `wanted`.

    link: "identity", "log" or "logit" for one score, and "softmax" for a score for each class.
    """
    if link == "identity":
        return scores[0]
    if link == "log":
        return _exp(writer, scores[0], *_EXP_RANGE)
    if len(labels) == 1:
        return labels[0] if wanted is None else writer.number(1)
    if link == "logit":
        scores = [writer.number(0), scores[0]]
    if wanted is None:
        return best_label(writer, list(zip(labels, scores, strict=True)))

    def probability(scores: list[Sql]) -> Sql:
        others = scores[:wanted] + scores[wanted + 1 :]
        gaps = [writer.fill("{} - ({})", other, scores[wanted], pending=3) for other in others]
        odds = [_exp(writer, gap, -_MOST_LOG_ODDS, _MOST_LOG_ODDS) for gap in gaps]
        return writer.fill("(1 / {})", writer.joined([writer.number(1), *odds], " + "), pending=3)

    return probability(scores) if len(scores) == 2 else writer.let(scores, probability, "classes")


def best_label(writer: SqlWriter, scores: Sequence[tuple[Sql, Sql]], tolerance: float = 0) -> Sql:
    """Of pairs of a label and its score, the first label whose score is within `tolerance` of the greatest."""
    labels, totals = map(list, zip(*scores, strict=True))
    if len(scores) == 1:
        return labels[0]
    margin = writer.number(tolerance)
    if len(scores) == 2:
        return writer.fill(
            "CASE WHEN {} - {} > {} THEN {} ELSE {} END", totals[1], margin, totals[0], *labels[::-1], pending=5
        )

    def first_to_reach(totals: list[Sql], least: Sql) -> Sql:
        tests = [writer.fill("{} >= {}", total, least, pending=2) for total in totals]
        return writer.case(list(zip(tests, labels, strict=True))[:-1], labels[-1])

    def choose(totals: list[Sql]) -> Sql:
        least = writer.fill("{} - {}", writer.greatest(totals), margin, pending=0)
        return writer.let([least], lambda named: first_to_reach(totals, named[0]), "classes")

    return writer.let(totals, choose, "classes")


def _exp(writer: SqlWriter, power: Sql, low: float, high: float) -> Sql:
    return writer.fill("exp({})", writer.clipped(power, low, high), pending=3)
