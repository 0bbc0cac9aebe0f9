"""The summary of Shapley values: a swarm of dots for each column."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.style import counted, largest, positions_of
from fastmine.plot import style
from fastmine.plot.marks import as_numbers, as_rows, inches, titled
from fastmine.table import Column
from fastmine.table.sources import take_rows

from matplotlib import colors, lines
from matplotlib.axes import Axes
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from fastmine.reasons.base import HasShapleyValues

MOST_ROWS = 1000
_N_BINS = 100  # across the picture; dots in one bin are spread out vertically
_SHADES = colors.LinearSegmentedColormap.from_list("", [style.BLUE, "#b79ac9", style.RED])
_CATEGORY, _MISSING = "#3d9c7a", style.RULE


@style.styled
def draw(model: "HasShapleyValues", X: Any, max_columns: int, label: Any, ax: Axes | None) -> Figure:
    max_columns, n_rows = parameters.integer("max_columns", max_columns, 1), model._query_table(X).n_rows
    if n_rows > MOST_ROWS:
        X = take_rows(X, np.sort(np.random.default_rng(0).choice(n_rows, MOST_ROWS, replace=False)))
    table, values = model._shapley_values(X)
    values, subject = _of_class(model, values, label)
    shown, cells = largest(np.abs(values).mean(axis=0), max_columns), table.block(slice(None))
    columns = [table.schema.columns[at] for at in shown]
    names = [style.label(column.name) for column in columns]

    figure, ax = style.canvas(ax, 5.6 + max(inches(name, 8.5) for name in names), 1.5 + 0.36 * len(shown))
    bin_width = np.ptp(values[:, shown]) / _N_BINS or 1
    ax.axvline(0, color=style.MUTED, linewidth=0.8)
    for line, (at, column) in enumerate(zip(shown, columns, strict=True)):
        heights, shades = line + _swarm(values[:, at] / bin_width), _shades(column, cells[:, at])
        ax.scatter(values[:, at], heights, 9, shades, linewidths=0, rasterized=True, zorder=3)
    as_rows(ax, names)
    as_numbers(ax.xaxis)
    ax.set_xlabel(f"effect on the {subject}")
    _add_key(ax, any(column.is_nominal for column in columns), bool(np.isnan(cells[:, shown]).any()))
    rest = f"; the top {len(shown)} of {table.n_columns:,} columns" if len(shown) < table.n_columns else ""
    titled(ax, type(model).__name__, f"Shapley values of {counted(table.n_rows, 'row')}{rest}")
    return figure


def _of_class(model: Any, values: np.ndarray, label: Any) -> tuple[np.ndarray, str]:
    """The (rows, columns) values to draw, and what they change."""
    unit, classes = model._tree_sum().unit, getattr(model, "classes_", None)
    if classes is None:
        if label is not None:
            parameters.refuse("label", label, "None for a regressor")
        return values, unit
    if values.ndim == 2:
        values = np.stack([-values, values], axis=2)
    if label is not None:
        index = positions_of("label", [label], classes.tolist())[0]
    else:
        index = 1 if len(classes) == 2 else int(np.abs(values).sum(axis=(0, 1)).argmax())
    return values[:, :, index], f"{unit} of {style.label(classes[index])}"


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
