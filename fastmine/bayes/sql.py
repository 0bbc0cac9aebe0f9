"""Naive Bayes as one SQL expression: a sum of logarithms for each class."""

from typing import Any

import numpy as np

from fastmine.bayes.mixed import NaiveModel
from fastmine.bayes.multinomial import MultinomialModel
from fastmine.export.dialects import find_dialect
from fastmine.export.expressions import Sql, check_width
from fastmine.export.scores import find_class, linked_sql
from fastmine.export.shared_cells import SharedCellWriter

# PostgreSQL raises an error where a product overflows or underflows, so factors are kept between these.
_TINY, _HUGE = 1e-100, 1e150
_NEVER = -(_HUGE**2)  # stands for the logarithm of 0, and many of it still add up to a number


def naive_bayes_sql(estimator: Any, dialect: str, probability_of: Any) -> str:
    model, database = estimator.model_, find_dialect(dialect)
    wanted = find_class(estimator.classes_, probability_of)
    check_width(model.n_columns, "columns", database)
    writer = SharedCellWriter(estimator.schema_, database)
    labels = list(map(writer.literal, estimator.classes_))
    if isinstance(model, MultinomialModel):
        log_priors, terms = model.log_priors, _count_terms(writer, model)
    else:
        log_priors, terms = model.arguments[-1], _mixed_terms(writer, model, estimator.cut_points_)
    priors = list(map(writer.number, np.maximum(log_priors, _NEVER)))
    scores = [writer.total(list(own)) for own in zip(priors, *terms, strict=True)]

    def answer(scores: list[Sql]) -> Sql:
        """Where a row rules out every class, the priors stand."""
        is_impossible = writer.fill("{} < {}", writer.greatest(scores), writer.number(_NEVER / 2), pending=0)
        by_priors, by_scores = (linked_sql(writer, own, "softmax", labels, wanted) for own in (priors, scores))
        return writer.case([(is_impossible, by_priors)], by_scores)

    return database.finished(writer.with_cells(writer.let(scores, answer, "classes")).text)


def _mixed_terms(writer: SharedCellWriter, model: NaiveModel, cut_points: list[np.ndarray] | None) -> list[list[Sql]]:
    """By column and class, in the order in which `predict` adds them. A missing value adds 0."""
    measured, counted, firsts, gaussians, log_probs, _ = model.arguments
    terms = [[_log_density(writer, index, *shape) for shape in gaussians[:, index]] for index in measured.tolist()]
    for index in counted.tolist():
        table = np.maximum(log_probs[:, firsts[index] : firsts[index + 1]], _NEVER)
        if index in model.id_columns:  # they change no prediction, and their text may be private
            continue
        if writer.schema.columns[index].is_nominal:
            level = writer.cell(index)
        else:
            level = writer.interval_number(index, np.array([0.5]) if cut_points is None else cut_points[index])
        terms.append([writer.item(np.append(by_level, 0.0), level) for by_level in table])
    return terms


def _log_density(writer: SharedCellWriter, index: int, mean: float, scale: float, peak: float) -> Sql:
    cell = writer.cell(index)
    distance = writer.fill("abs({} - ({}))", cell, writer.number(mean), pending=6)
    step = writer.clipped(distance, _TINY / scale, min(_HUGE / float(scale), 1e308))
    parts = cell, writer.number(0), writer.number(peak), step, writer.number(scale)
    return writer.fill("CASE WHEN {0} IS NULL THEN {1} ELSE {2} - ({3} * {4}) * ({3} * {4}) END", *parts, pending=9)


def _count_terms(writer: SharedCellWriter, model: MultinomialModel) -> list[list[Sql]]:
    """By column and class. A count of 0, or a missing one, adds 0 even where its probability is 0."""
    terms, zero = [], writer.number(0)
    for index, log_probs in enumerate(model.log_probs):
        count = writer.cell(index)
        is_present = writer.fill("{} > 0", count, pending=0)
        products = [
            writer.fill("{} * {}", count, writer.number(one), pending=2) if one > -np.inf else writer.number(_NEVER)
            for one in log_probs
        ]
        terms.append([writer.case([(is_present, product)], zero) for product in products])
    return terms
