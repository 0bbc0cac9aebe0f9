"""The columns that a model leans on most."""

from collections.abc import Sequence

import numpy as np

from fastmine.core import parameters
from fastmine.core.style import largest
from fastmine.plot.marks import as_rows, inches, titled
from fastmine.plot.style import BLUE, MUTED, canvas, label, styled

from matplotlib.axes import Axes
from matplotlib.figure import Figure


@styled
def draw(title: str, columns: Sequence[str], shares: np.ndarray, max_columns: int, ax: Axes | None) -> Figure:
    shown = largest(shares, parameters.integer("max_columns", max_columns, 1))
    names = [label(columns[index]) for index in shown]
    figure, ax = canvas(ax, 4.6 + max(inches(name, 8.5) for name in names), 0.8 + 0.26 * len(shown))
    bars = ax.barh(range(len(shown)), shares[shown], 0.62, color=BLUE)
    ax.bar_label(bars, [f"{share:.1%}" for share in shares[shown]], padding=4, size=8.5, color=MUTED)
    as_rows(ax, names)
    ax.set(xticks=[], xlim=(0, 1.15 * shares.max() or 1))
    ax.spines["bottom"].set_visible(False)
    ax.grid(False)
    rest = f"; the top {len(shown)} of {len(shares):,}" if len(shown) < len(shares) else ""
    titled(ax, title, f"each column's share of the importance{rest}")
    return figure
