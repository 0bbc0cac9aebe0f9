"""Evaluations and comparisons."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmine.core.style import COLOURS, VERDICT_COLOURS, chance, counted, short
from fastmine.core.text import interval_name
from fastmine.evaluation import text
from fastmine.evaluation.confusion import commonest_classes
from fastmine.evaluation.curves_html import curves_html
from fastmine.evaluation.scatter import against_actual
from fastmine.html.parts import MOST_ROWS, Html, frame_table, heading, join, note, table, tag

_MOST_CLASSES = 26


def evaluation_html(evaluation: Any) -> Html:
    prepared = [*map(note, text.prepared({evaluation.model: evaluation.preparation}))]
    return join(
        heading(evaluation.model, method_of(evaluation)), errors_html(evaluation), curves_html([evaluation]), prepared
    )


def errors_html(evaluation: Any) -> Html:
    rows = [[s.Index, text.figure(s.estimate), text.interval(s.lower, s.upper)] for s in evaluation.scores.itertuples()]
    scores = table(["", "estimate", interval_name(evaluation.level)], rows)
    if evaluation.task == "classification":
        advice = None
        if evaluation.threshold is not None:
            advice = note(
                text.threshold(evaluation.positive_class, evaluation.threshold, evaluation._has_probabilities)
            )
        return tag("div.beside", scores, tag("div", _confusion(evaluation), advice))
    return tag("div.beside", scores, against_actual(evaluation._actual, evaluation._predicted))


def comparison_html(comparison: Any) -> Html:
    return join(heading(ranked_by(comparison), method_of(comparison)), ranking_html(comparison))


def ranking_html(comparison: Any) -> Html:
    lines = comparison.table.iloc[:MOST_ROWS]
    ends = lines[["score", "lower", "upper"]].to_numpy(float)
    ends = ends[np.isfinite(ends)]
    low, high = ends.min(initial=np.inf), ends.max(initial=-np.inf)
    rows = [
        [
            *_standing(line),
            text.figure(line.score),
            _span(line, low, high),
            text.interval(line.lower, line.upper),
            *(_verdict(line), chance(line.p_value)),
            *(text.duration(line.fit_seconds), text.duration(line.predict_seconds), text.size(line.size_bytes)),
        ]
        for line in lines.itertuples()
    ]
    interval = interval_name(comparison.level)
    head = ["", "model", comparison.scoring, "", interval, "verdict", "p-value", "fit", "predict", "size"]
    return join(
        table(head, rows, (1, 5), len(comparison.table)),
        frame_table(comparison._result_table().scores, 4) if len(comparison._asked) > 1 else None,
        [*map(note, comparison._notes())],
        _failures(comparison.errors),
    )


def study_html(study: Any, name_of: Callable[[str], str] = str) -> Html:
    head, *lines = study._summary_cells()
    rows = [
        [*_standing(line), *cells[2:-1], _verdict(line)]
        for line, cells in zip(study.table.itertuples(), lines, strict=True)
    ]
    return join(
        heading(ranked_by(study), f"Over {counted(len(study.comparisons), 'data set')}"),
        table([*head[:-1], "verdict"], rows, (1, len(head) - 1)),
        [*map(note, study._findings())],
        frame_table(study.scores.rename(columns=name_of), 4),
        [*map(note, study._preparation_notes(name_of))],
        _failures(study.errors),
    )


def method_of(result: Any) -> str:
    return f"{result.method[0].upper()}{result.method[1:]} on {counted(result.folds.n_rows, 'row')}"


def ranked_by(result: Any) -> str:
    return f"Ranked by {result.scoring}; {'higher' if result.higher_is_better else 'lower'} is better"


def _standing(line: Any) -> list[Any]:
    return [text.count(line.rank), tag("b" if line.verdict == "best" else "span", short(line.Index, 60))]


def _verdict(line: Any) -> Html:
    return tag("span.faint" if line.verdict in ("worse", "failed") else "span", line.verdict)


def _span(line: Any, low: float, high: float) -> Html:
    """A dot on its interval, on a scale that all the lines share."""
    if not np.isfinite(line.score):
        return Html()
    dot, start, end = ((value - low) / (high - low or 1) for value in (line.score, line.lower, line.upper))
    reach = tag("i", style=f"left:{start:.1%};width:{end - start:.1%}") if np.isfinite(end - start) else None
    return tag("span.span", reach, tag("b", style=f"left:{dot:.1%}"), style=f"color:{VERDICT_COLOURS[line.verdict]}")


def _failures(errors: dict[str, str]) -> list[Html]:
    failed = list(errors.items())[:MOST_ROWS]
    return [tag("p", tag("b", short(name, 60)), " failed. ", short(" ".join(why.split()), 600)) for name, why in failed]


def _confusion(evaluation: Any) -> Html:
    (names, counts, shares, omission), rows = commonest_classes(evaluation, _MOST_CLASSES), []
    for actual, name in enumerate(names):
        cells = [
            tag("span.shaded", f"{count:,}", style=f"background:{_shade(share, actual == predicted)}") if count else ""
            for predicted, (count, share) in enumerate(zip(counts[actual], shares[actual], strict=True))
        ]
        rows.append([short(name, 30), *cells])
    head = ["actual \\ predicted", *(short(name, 16) for name in names)]
    return join(table(head, rows), note(f"Shaded by the share of the actual class{omission}; mistakes are red."))


def _shade(share: float, right: bool) -> str:
    return f"{COLOURS[0 if right else 3]}{int(12 + 130 * share**0.5):02x}"
