"""Marks that several pictures use."""

from typing import Any

import numpy as np

from fastmine.plot.style import BLUE, INK, MUTED, canvas, label, with_commas
from fastmine.table import Column

from matplotlib import colors, dates, patches, rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

_MOST_DOTS = 5000
_DAY = 86400


def tint(colour: Any, strength: float) -> str:
    """The colour, mixed with white."""
    return colors.to_hex(tuple(1 - strength * (1 - np.array(colors.to_rgb(colour)))))


def titled(ax: Axes, title: str, note: str = "") -> None:
    """A title, with a quieter line beneath it."""
    ax.set_title(title, pad=20 if note else 8)
    if note:
        ax.annotate(note, (0, 1), (0, 7), xycoords="axes fraction", textcoords="offset points", color=MUTED, size=8.5)


def cloud(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """A dot for each point or, for very many, shaded cells, among which a lone point still shows."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) <= _MOST_DOTS:
        few = len(x) <= 300
        ax.scatter(x, y, 18 if few else 8, BLUE, alpha=0.7 if few else 0.35, linewidths=0, rasterized=not few)
    else:
        shades = colors.LinearSegmentedColormap.from_list("", [tint(BLUE, 0.35), BLUE, "#14294a"])
        ax.hexbin(x, y, gridsize=(90, 40), mincnt=1, bins="log", cmap=shades, linewidths=0.1, rasterized=True)
    as_numbers(ax.xaxis)
    as_numbers(ax.yaxis)


def against_actual(ax: Axes, actual: np.ndarray, predicted: np.ndarray, target: str = "") -> None:
    cloud(ax, actual, predicted)
    ax.axline((actual[0], actual[0]), slope=1, color=MUTED, linewidth=1, linestyle=(0, (4, 3)))
    ax.set(xlabel=f"actual {label(target, 30)}".strip(), ylabel="predicted")


def positions(column: Column, values: np.ndarray) -> np.ndarray:
    """Where encoded values lie on an axis that is `in_units` of their column."""
    return values / _DAY + dates.date2num(np.datetime64(0, "s")) if column.kind == "date" else values


def in_units(axis: Axis, column: Column) -> None:
    if column.kind == "date":
        as_dates(axis, column.zone)
    elif column.kind == "duration":
        axis.set_major_locator(ticker.MaxNLocator(3))
        axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: column.describe(value).removeprefix("0 days ")))
    else:
        as_numbers(axis)


def as_numbers(axis: Axis) -> None:
    """With fewer ticks if they are long and lie side by side."""
    crowded = axis is axis.axes.xaxis and np.abs(axis.get_view_interval()).max() >= 1e4
    axis.set_major_locator(ticker.MaxNLocator(4 if crowded else 6, steps=[1, 2, 2.5, 5, 10]))
    with_commas(axis)


def as_dates(axis: Axis, timezone: Any = None) -> None:
    locator = dates.AutoDateLocator(timezone, minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator, timezone))


def as_rows(ax: Axes, names: list[str]) -> None:
    """Names down the left side, from the top."""
    ax.set_yticks(range(len(names)), names, color=INK)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)


def swatch(colour: Any) -> patches.Patch:
    return patches.Patch(facecolor=colour, linewidth=0)


def inches(text: str, size: float, weight: str = "normal") -> float:
    """The width of a text's longest line."""
    font = FontProperties(family=rcParams["font.family"], size=size, weight=weight)
    lines = text.replace(r"\$", "$").split("\n")
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines) / 72 * 1.03


def sheet(width: float, height: float) -> tuple[Figure, Axes]:
    """Bare axes that fill their figure and count inches from its top left, for diagrams that size themselves."""
    figure, ax = canvas(None, width, height)
    figure.set_layout_engine("none")
    ax.set(position=(0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()
    return figure, ax
