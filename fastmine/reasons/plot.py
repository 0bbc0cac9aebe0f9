"""The summary of Shapley values: a swarm of dots for each column."""

import numpy as np
import pandas as pd

from fastmine.plot import style
from fastmine.plot.marks import as_numbers, as_rows, inches, titled
from fastmine.reasons.summary import ColumnEffects, Summary
from fastmine.table import Column

from matplotlib import colors, lines
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_N_BINS = 100  # across the picture; dots in one bin are spread out vertically
_SHADES = colors.LinearSegmentedColormap.from_list("", [style.BLUE, "#b79ac9", style.RED])
_CATEGORY, _MISSING = "#3d9c7a", style.RULE


@style.styled
def draw(title: str, summary: Summary, ax: Axes | None) -> Figure:
    shown = summary.columns
    names = [style.label(one.column.name) for one in shown]
    figure, ax = style.canvas(ax, 5.6 + max(inches(name, 8.5) for name in names), 1.5 + 0.36 * len(shown))
    bin_width = np.ptp([one.effects for one in shown]) / _N_BINS or 1
    ax.axvline(0, color=style.MUTED, linewidth=0.8)
    for line, one in enumerate(shown):
        heights, shades = line + _swarm(one.effects / bin_width), _shades(one.column, one.cells)
        ax.scatter(one.effects, heights, 9, shades, linewidths=0, rasterized=True, zorder=3)
        if one.column.is_nominal:
            _name_categories(ax, line, one)
            ax.margins(x=0.15)  # room for the names
    as_rows(ax, names)
    as_numbers(ax.xaxis)
    ax.set_xlabel(f"effect on the {style.label(summary.subject, 60)}")
    _add_key(ax, any(one.column.is_nominal for one in shown), any(np.isnan(one.cells).any() for one in shown))
    titled(ax, title, summary.note)
    return figure


def _name_categories(ax: Axes, line: int, one: ColumnEffects) -> None:
    """Those with the lowest and the highest effects, each on its outer side."""
    for sign, side in ((-1, "right"), (1, "left")):
        code, effect = one.extreme(sign)
        if sign * effect > 0 and not np.isnan(code):
            name, place = style.label(one.column.describe(code), 16), (effect, line)
            ax.annotate(name, place, (4 * sign, 4), textcoords="offset points", ha=side, size=7.5, color=style.MUTED)


def _swarm(positions: np.ndarray) -> np.ndarray:
    """Heights that put the dots of one bin by turns above and below the line."""
    bins = pd.Series(np.rint(positions))
    rank = bins.groupby(bins).cumcount().to_numpy()
    steps = (rank + 1) // 2 * np.where(rank % 2, 1, -1)
    return 0.38 * steps / max(steps.max(), 4)


def _shades(column: Column, cells: np.ndarray) -> np.ndarray:
    """Numbers are shaded by rank, so that a few extreme ones do not wash out the rest."""
    if column.is_nominal:
        shades = np.tile(colors.to_rgba(_CATEGORY), (len(cells), 1))
    else:
        ranks = pd.Series(cells).rank(method="dense")
        shades = _SHADES(((ranks - 1) / (ranks.max() - 1)).fillna(0.5).to_numpy())
    shades[np.isnan(cells)] = colors.to_rgba(_MISSING)
    return shades


def _add_key(ax: Axes, has_categories: bool, has_missing: bool) -> None:
    key = {"low value": style.BLUE, "high value": style.RED}
    if has_categories:
        key["category"] = _CATEGORY
    if has_missing:
        key["missing"] = _MISSING
    dots = [lines.Line2D([], [], color=colour, marker="o", markersize=5, linewidth=0) for colour in key.values()]
    style.legend(ax, dots, list(key), loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.2)
