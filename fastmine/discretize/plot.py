"""A discretiser's cut points, over histograms of the classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmine.core.style import ClassKey, counted, positions_of
from fastmine.plot.marks import in_units, positions, swatch, tint, titled
from fastmine.plot.style import INK, MUTED, label, legend, panels, styled, with_commas
from fastmine.table import Column, Table, encode_labels

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MOST_COLUMNS = 12
_BINS = 48
_STRIP_BOTTOM, _STRIP_HEIGHT = 0.84, 0.16  # as shares of a panel's height


@styled
def draw(table: Table, y: Any, cut_points: Sequence[np.ndarray], columns: Any) -> Figure:
    classes, labels = encode_labels(y, table.n_rows)
    key = ClassKey(classes, np.bincount(labels))
    measured = np.flatnonzero(table.schema.measured).tolist()
    if not measured:
        raise ValueError("The discretiser has no numeric column, so there are no cut points to draw.")
    if columns is None:
        shown = sorted(sorted(measured, key=lambda index: not len(cut_points[index]))[:_MOST_COLUMNS])
    else:
        names = [table.schema.names[index] for index in measured]
        shown = [measured[place] for place in positions_of("columns", columns, names)]
    figure, axes = panels(len(shown), *((3.7, 2.9) if len(shown) > 1 else (6.4, 3.8)))
    groups = key.groups.take(labels)
    for ax, index in zip(axes, shown, strict=True):
        values = table.block(slice(None), slice(index, index + 1))[:, 0]
        known = ~np.isnan(values)
        _panel(ax, table.schema.columns[index], values[known], groups[known], cut_points[index], key.colours)
    figure.supylabel("rows, and shares by interval", color=MUTED, size=9, weight="normal")
    across = max(1, int(figure.get_figwidth() / (0.7 + 0.08 * min(28, max(map(len, key.names))))))
    legend(figure, list(map(swatch, key.colours)), key.names, loc="outside lower center", ncols=across, handlelength=1)
    if columns is None and len(shown) < len(measured):
        figure.suptitle(f"{len(shown)} of {len(measured):,} numeric columns", color=MUTED, size=9, weight="normal")
    return figure


def _panel(
    ax: Axes, column: Column, values: np.ndarray, groups: np.ndarray, cuts: np.ndarray, colours: Sequence[str]
) -> None:
    if not len(values):
        titled(ax, label(column.name, 36), "no known value")
        ax.set(xticks=[], yticks=[])
        return
    edges = _bin_edges(values, cuts)
    inside = (values >= edges[0]) & (values <= edges[-1])
    piles = _piles(edges[1:-1], values[inside], groups[inside], len(colours))
    shares = _piles(cuts, values, groups, len(colours))
    strip = _STRIP_BOTTOM + _STRIP_HEIGHT * shares / np.maximum(shares[-1], 1)
    bins, bounds = positions(column, edges), positions(column, np.r_[edges[0], cuts, edges[-1]])
    across = ax.get_xaxis_transform()
    for group, colour in enumerate(colours):
        ax.stairs(piles[group + 1], bins, baseline=piles[group], fill=True, color=colour)
        low, high = np.append(strip[group : group + 2], strip[group : group + 2, -1:], axis=1)
        ax.fill_between(bounds, low, high, step="post", color=tint(colour, 0.6), linewidth=0, transform=across)
    ax.vlines(bounds[1:-1], 0, 1, INK, linewidth=0.9 if len(cuts) < 10 else 0.4, transform=across, gid="cuts")

    ax.set(xlim=bins[[0, -1]], ylim=(0, piles.max() / (_STRIP_BOTTOM - 0.05)))
    ticks = ticker.MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]).tick_values(0, piles.max())
    ax.set_yticks([tick for tick in ticks if 0 <= tick <= piles.max()])
    ax.grid(False, axis="x")
    with_commas(ax.yaxis)
    in_units(ax.xaxis, column)
    beyond = int(np.count_nonzero(~inside))
    titled(ax, label(column.name, 36), _cuts_text(column, cuts))
    if beyond:
        ax.set_xlabel(f"{counted(beyond, 'row')} off the scale", size=8, loc="right")


def _piles(cuts: np.ndarray, values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """(1 + groups, intervals): the rows in each interval, piled up group by group from zero."""
    size = len(cuts) + 1
    return (
        np.bincount((groups + 1) * size + cuts.searchsorted(values), minlength=(n_groups + 1) * size)
        .reshape(-1, size)
        .cumsum(0)
    )


def _bin_edges(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Even bins over the cuts and all values but far outliers. Rounded values get equally many steps in each bin."""
    sample = np.sort(values[:: 1 + len(values) // 50_000])
    near, far = sample[len(sample) // 100], sample[-1 - len(sample) // 100]
    reach = (max([far, *cuts[-1:]]) - min([near, *cuts[:1]])) or np.inf
    kept = values[(values >= near - reach) & (values <= far + reach)]
    low, high = min([kept.min(), *cuts[:1]]), max([kept.max(), *cuts[-1:]])
    gaps = np.diff(np.unique(sample))
    step = gaps.min() if len(gaps) else max(1.0, abs(low) / 10, high - low)
    wanted = (high - low) / min(_BINS, 10 + np.sqrt(len(values)))
    step = max(step, wanted * 1e-6)
    size = step * max(1, np.round(wanted / step))
    low = kept.min() - size * np.ceil((kept.min() - low) / size) - step / 2
    return low + size * np.arange(int((high - low) / size) + 2)


def _cuts_text(column: Column, cuts: np.ndarray) -> str:
    if not len(cuts):
        return "no cut"
    texts = {column.describe(cut, 6): None for cut in cuts[:8]}
    listed = ", ".join(texts)
    return f"cut at {listed}" if len(texts) == len(cuts) and len(listed) <= 34 else counted(len(cuts), "cut")
