"""Where a model errs, and how models rank."""

from typing import Any

import numpy as np
import pandas as pd

from fastmine.core.style import VERDICT_COLOURS, counted
from fastmine.core.text import interval_name
from fastmine.evaluation import curves, text
from fastmine.evaluation.confusion import Confusion, commonest_classes
from fastmine.plot.marks import against_actual, as_rows, inches, tint, titled
from fastmine.plot.style import BLUE, INK, MUTED, RED, canvas, label, legend, panels, styled, with_commas

from matplotlib import colors, lines
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MOST_CLASSES = 30
_MOST_MODELS = 60


@styled
def draw_evaluation(evaluation: Any, ax: Axes | None) -> Figure:
    if evaluation.task == "classification":
        figure, ax = _confusion(commonest_classes(evaluation, _MOST_CLASSES), ax)
    else:
        figure, ax = canvas(ax, 5.6, 4.8)
        against_actual(ax, evaluation._actual, evaluation._predicted)
    score = evaluation.scores.loc[evaluation.scoring]
    note = f"{label(evaluation.scoring, 30)} {text.figure(evaluation.score)}"
    if interval := text.interval(score["lower"], score["upper"]):
        note += f" ({interval_name(evaluation.level)} {interval})"
    titled(ax, label(evaluation.model), note)
    return figure


def _confusion(confusion: Confusion, ax: Axes | None) -> tuple[Figure, Axes]:
    """Shaded by the share of the actual class: blue where right, red where wrong."""
    classes, counts, shares, omission = confusion
    names, n = [label(name, 22) for name in classes], len(classes)
    size = 9.5 if n <= 10 else 7.5
    cell = max(0.27, min(1.1, 3.2 / n), inches(f"{counts.max():,}", size) + 0.08)
    longest = max(inches(name, 8.5) for name in names)
    slanted = longest > cell - 0.08
    figure, ax = canvas(
        ax, max(4.6, n * cell + longest + 0.7), n * min(cell, 0.3 + 1.2 / n) + 1.3 + 0.7 * longest * slanted
    )
    shades = np.full((n, n, 3), colors.to_rgb("#f6f7f9"))
    for row, column in np.argwhere(counts):
        strength = 0.08 + 0.92 * shares[row, column] ** 0.5
        shades[row, column] = colors.to_rgb(tint(BLUE if row == column else RED, strength))
        ink = "white" if strength > 0.75 else INK
        ax.text(column, row, f"{counts[row, column]:,}", size=size, color=ink, ha="center", va="center_baseline")
    edges = np.arange(n + 1) - 0.5
    ax.pcolormesh(edges, edges, shades, edgecolors="white", linewidth=1)
    turned: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    ax.set_xticks(range(n), names, color=INK, **turned)
    as_rows(ax, names)
    ax.set(xlabel=f"predicted{omission}", ylabel="actual")
    ax.grid(False)
    ax.spines["bottom"].set_visible(False)
    ax.tick_params(length=0)
    return figure, ax


@styled
def draw_curves(evaluations: list[Any], kind: str, ax: Axes | None) -> Figure:
    if kind == "all" and ax is not None:
        raise ValueError("All the curves need a figure of their own. Leave out ax, or name one curve.")
    charts = curves.charts(evaluations, kind)
    if kind == "all":
        figure, axes = panels(len(charts), 4.6, 3.9, across=2)
    else:
        figure, ax = canvas(ax, 5.6, 4.8)
        axes = [ax]
    for chart, own in zip(charts, axes, strict=False):
        _draw_chart(chart, own, label(evaluations[0].positive_class, 20))
    return figure


def _draw_chart(chart: curves.Chart, ax: Axes, positive: str) -> None:
    ax.plot([0, 1], chart.guide, color=MUTED, linestyle="--", linewidth=1)
    style: Any = {"linewidth": 1.6, "marker": "o" if chart.has_dots else "", "markersize": 3.5, "clip_on": False}
    drawn = [ax.plot(line.x, line.y, color=line.colour, **style)[0] for line in reversed(chart.lines)]  # best on top
    ax.set(xlim=(0, 1), ylim=(0, chart.top), xlabel=chart.kind.x, ylabel=chart.kind.y)
    legend(ax, drawn[::-1], [f"{line.figure} {line.name}".strip() for line in chart.lines], loc="best")
    measure = f"; with {chart.kind.measure}" if chart.kind.measure else ""
    titled(ax, chart.kind.title, f"{positive} is positive{measure}")


@styled
def draw_comparison(comparison: Any, ax: Axes | None) -> Figure:
    return draw_scores(comparison, f"{label(comparison.method, 60)} on {counted(comparison.folds.n_rows, 'row')}", ax)


@styled
def draw_scores(comparison: Any, note: str, ax: Axes | None) -> Figure:
    table = comparison.table.iloc[:_MOST_MODELS]
    figure, ax = _ranking(table, table["score"], ax)
    colours = [VERDICT_COLOURS[verdict] for verdict in table["verdict"]]
    ax.hlines(range(len(table)), table["lower"], table["upper"], colours, linewidth=2, gid="intervals")
    better = "higher" if comparison.higher_is_better else "lower"
    title = f"Ranked by {label(comparison.scoring)}, with {interval_name(comparison.level)}s; {better} is better"
    titled(ax, title, note + _rest(comparison))
    return figure


def _rest(result: Any) -> str:
    return f"; the first {_MOST_MODELS} of {len(result.table):,}" if len(result.table) > _MOST_MODELS else ""


def _ranking(table: pd.DataFrame, values: pd.Series, ax: Axes | None) -> tuple[Figure, Axes]:
    """A dot for each model, coloured by its verdict, with its figure in the margin."""
    names = [label(name) for name in table.index]
    figure, ax = canvas(ax, 5.8 + max(inches(name, 8.5) for name in names), 1.45 + 0.32 * len(table))
    verdicts = table["verdict"].tolist()
    ax.scatter(values, range(len(table)), 40, [VERDICT_COLOURS[verdict] for verdict in verdicts], zorder=3)
    for row, value in enumerate(values):
        place: Any = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points", "va": "center_baseline"}
        ax.annotate(text.figure(value) or "failed", (1, row), (8, 0), size=8.5, color=MUTED, **place)
    as_rows(ax, names)
    with_commas(ax.xaxis)
    ax.locator_params(axis="x", nbins=6)
    met = [verdict for verdict in dict.fromkeys(verdicts) if verdict != "failed"]
    dots = [lines.Line2D([], [], marker="o", linestyle="", color=VERDICT_COLOURS[verdict]) for verdict in met]
    ax.legend(dots, met, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=2.2, ncols=3, handletextpad=0)
    return figure, ax
