"""Whether a least-squares fit meets its assumptions."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastmine.core.style import counted
from fastmine.linear.base import LeastSquares
from fastmine.plot.marks import against_actual, cloud, in_units, positions, tint, titled
from fastmine.plot.style import BLUE, MUTED, ORANGE, label, panels, styled
from fastmine.table import Table, encode_values, encode_weights

from matplotlib.axes import Axes
from matplotlib.figure import Figure

_GUIDE: Any = {"color": MUTED, "linewidth": 1, "linestyle": (0, (4, 3))}
_MAX_QUANTILES = 400


@styled
def draw(model: LeastSquares, X: Any, y: Any, sample_weight: Any) -> Figure:
    table = model._query_table(X)
    actual, weights = encode_values(y, table.n_rows), encode_weights(sample_weight, table.n_rows)
    weights = np.ones(table.n_rows) if weights is None else weights
    design = model._design(table)
    fitted = model._evaluate(design)
    linear = model._to_linear(actual)  # the tests are those of the linear form
    target = label(model.target_name_, 28) if linear is actual else f"ln({label(model.target_name_, 24)})"
    residuals = linear - fitted
    spread = np.sqrt(np.mean((residuals**2 * weights)[weights > 0])) or 1.0
    scaled = residuals * np.sqrt(weights) / spread

    figure, (fit, pattern, normal, influence) = panels(4, 4.3, 3.3, across=2)
    if table.n_columns == 1 and table.schema.measured[0] and not pd.isna(table.column(0)).all():
        _curve(fit, model, table, actual)
    else:
        against_actual(fit, actual, model._from_linear(fitted), model.target_name_)
        titled(fit, "Predicted against actual", counted(table.n_rows, "row"))
    _pattern(pattern, fitted, residuals)
    pattern.set(xlabel=f"predicted {target}", ylabel="residual")
    _normality(normal, scaled[weights > 0])
    leverage = model._leverage(design) * weights * model.solution_.sums.root_scale**2
    _influence(influence, leverage, scaled, X.index if isinstance(X, pd.DataFrame) else range(table.n_rows))
    return figure


def _curve(ax: Axes, model: LeastSquares, table: Table, actual: np.ndarray) -> None:
    [column], values = table.schema.columns, table.block(slice(None))[:, 0]
    grid = np.linspace(np.nanmin(values), np.nanmax(values), 200)
    centre, lower, upper = model._bounds(Table(table.schema, len(grid), grid[:, None]), 0.95).T
    ax.fill_between(positions(column, grid), lower, upper, color=tint(ORANGE, 0.2), linewidth=0, zorder=0.8)
    cloud(ax, positions(column, values), actual)
    ax.plot(positions(column, grid), centre, color=ORANGE)
    in_units(ax.xaxis, column)
    ax.set(xlabel=label(column.name), ylabel=label(model.target_name_, 28))
    titled(ax, "The fit", f"{counted(table.n_rows, 'row')}, and the 95% interval of a new one")


def _pattern(ax: Axes, fitted: np.ndarray, residuals: np.ndarray) -> None:
    cloud(ax, fitted, residuals)
    ax.axhline(0, **_GUIDE)
    if (n_groups := min(20, len(fitted) // 12)) >= 3:
        sample = fitted[:: 1 + len(fitted) // 50_000]
        groups = np.quantile(sample, np.arange(1, n_groups) / n_groups).searchsorted(fitted)
        sizes = np.bincount(groups)
        means = [np.bincount(groups, values)[sizes > 0] / sizes[sizes > 0] for values in (fitted, residuals)]
        ax.plot(*means, color=ORANGE)
    titled(ax, "Residuals", "a bend or a funnel speaks against the model")


def _normality(ax: Axes, scaled: np.ndarray) -> None:
    n = len(scaled)
    ranks = np.arange(n)
    if n > _MAX_QUANTILES:  # evenly along the axis, which keeps the tails whole
        reach = special.ndtri(0.5 / n)
        ranks = np.unique((special.ndtr(np.linspace(reach, -reach, _MAX_QUANTILES)) * n).astype(int))
    ax.scatter(special.ndtri((ranks + 0.5) / n), np.sort(scaled)[ranks], 14, BLUE, alpha=0.7, linewidths=0)
    ax.axline((0, 0), slope=1, **_GUIDE)
    ax.set(xlabel="normal quantile", ylabel="residual, in deviations")
    titled(ax, "Normality", "the tests assume dots along the line")


def _influence(ax: Axes, leverage: np.ndarray, scaled: np.ndarray, names: Any) -> None:
    cloud(ax, leverage, scaled)
    ax.axhline(0, **_GUIDE)
    cook = scaled**2 * leverage / np.maximum(1 - leverage, 1e-8) ** 2  # but for a constant factor
    rows = np.argpartition(-cook, min(3, len(cook) - 1))[:3]
    rows = rows[np.argsort(-cook[rows])]
    ax.scatter(leverage[rows], scaled[rows], 46, facecolors="none", edgecolors=ORANGE, linewidths=1.3)
    ax.set(xlabel="leverage", ylabel="residual, in deviations")
    titled(ax, "Influence", "most influential rows: " + ", ".join(label(names[row], 10) for row in rows))
