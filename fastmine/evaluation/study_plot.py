"""The critical-difference diagram (Demšar, 2006)."""

from typing import Any

from fastmine.core.style import chance, counted
from fastmine.evaluation import ranks
from fastmine.plot.marks import inches, titled
from fastmine.plot.style import BLUE, INK, MUTED, canvas, label, styled

from matplotlib.axes import Axes
from matplotlib.figure import Figure

_AXIS_INCHES, _LINE_INCHES, _BAR_LINES = 4.4, 0.24, 0.5


@styled
def draw_study(study: Any, ax: Axes | None, test: str) -> Figure:
    """Across is the mean rank, and down counts lines of text."""
    p_values = study.p_values(test)
    means = study.table["mean_rank"][p_values.index].tolist()
    if not means:
        raise ValueError("Every model failed on some data set, so there are no ranks to draw.")
    runs, n_models = ranks.undivided_runs(p_values.to_numpy() < 1 - study.level), len(means)
    names = [f"{label(name)} ({mean:.2f})" for name, mean in zip(p_values.index, means, strict=True)]
    n_left, has_ruler = (n_models + 1) // 2, test == "nemenyi" and n_models > 1
    top, first_line = -2.8 if has_ruler else -1.2, 1 + _BAR_LINES * len(runs)
    ruler = ranks.critical_difference(n_models, study.scores.shape[1], study.level) if has_ruler else 0
    end = max(n_models, 2)
    inch = (max(end, 1 + ruler) - 1) / _AXIS_INCHES
    left, right = (
        0.3 + max((inches(one, 9.5) for one in side), default=0) for side in (names[:n_left], names[n_left:])
    )
    figure, ax = canvas(ax, left + _AXIS_INCHES + right + 0.2, 0.8 + _LINE_INCHES * (first_line + n_left - top))
    ax.set(xlim=(1 - left * inch, max(end, 1 + ruler) + right * inch), ylim=(first_line + n_left - 0.4, top))
    ax.set_axis_off()

    ticks = range(1, end + 1, 1 + end // 21)
    ax.hlines(0, 1, end, INK, linewidth=1)
    ax.vlines(ticks, -0.25, 0, INK, linewidth=1)
    for tick in ticks:
        ax.text(tick, -0.35, str(tick), ha="center", va="bottom", size=8.5)
    for place, (name, mean) in enumerate(zip(names, means, strict=True)):
        on_left = place < n_left
        line = first_line + (place if on_left else n_models - 1 - place)
        edge, side = (1, -1) if on_left else (end, 1)
        ax.plot([mean, mean, edge + side * 0.12 * inch], [0, line, line], color=MUTED, linewidth=0.9)
        ax.text(edge + side * 0.18 * inch, line, name, ha="right" if on_left else "left", va="center_baseline")
    for place, (first, last) in enumerate(runs, 1):
        ends = [means[first] - 0.03 * inch, means[last] + 0.03 * inch]
        ax.plot(ends, [place * _BAR_LINES] * 2, color=BLUE, linewidth=3.2, solid_capstyle="round", gid="bar")
    if has_ruler:
        ax.plot([1, 1 + ruler], [-1.6, -1.6], color=INK, linewidth=1, marker="|")
        ax.text(1 + ruler / 2, -1.8, f"CD = {ruler:.2f}", ha="center", va="bottom", size=8.5)
    title = f"Mean rank by {label(study.scoring)} over {counted(study.scores.shape[1], 'data set')}"
    if study.friedman:
        title += f" (Friedman's p: {chance(study.friedman.p_value)})"
    titled(
        ax,
        title,
        f"A bar joins models not told apart at {100 * (1 - study.level):.3g}% by {ranks.POST_HOC_TESTS[test]}",
    )
    return figure
