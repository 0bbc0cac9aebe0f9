"""The look of all pictures. A function that draws is `styled`, starts with `canvas` or `panels`, and returns the
figure. Users' text goes through `label`."""

import functools
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from fastmine.core.style import COLOURS, short
from fastmine.files.atomic import replacing

import matplotlib as mpl
from matplotlib import font_manager, pyplot, rcsetup, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

INK, MUTED, RULE, GRID = "#1f2630", "#66707d", "#b4bac2", "#e9ecef"
BLUE, ORANGE, _, RED = COLOURS[:4]

# For the letters that matplotlib's own font lacks.
_FALLBACK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC"),
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Hiragino Sans GB", "Arial Unicode MS"),
    *("Microsoft YaHei", "SimHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI"),
    *("Noto Sans Devanagari", "Noto Sans Thai"),
)
_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "fastmine"}  # text stays text, and ids do not change
_STYLE: Any = {
    "font.size": 9.5,
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": True,  # for the powers on log axes; `label` escapes the dollars of users
    "figure.facecolor": "white",
    "figure.titlesize": 11,
    "figure.titleweight": "bold",
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.1,
    "axes.facecolor": "white",
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titlepad": 8,
    "axes.formatter.offset_threshold": 6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "lines.linewidth": 1.6,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "date.converter": "concise",
}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Picture(Figure):
    """A pyplot figure that keeps SVG text as text, and that a notebook shows once."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with mpl.rc_context(_SAVING):
            super().savefig(*args, **options)

    def _repr_mimebundle_(self, **_: Any) -> None:
        if "inline" in mpl.get_backend():
            pyplot.close(self)  # or it is shown again when the cell ends


def styled(draw: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Draws in our style, and leaves matplotlib's settings as they were."""

    @functools.wraps(draw)
    def in_style(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        installed = set(font_manager.get_font_names())
        fonts = [*mpl.rcParams["font.family"], *(name for name in _FALLBACK_FONTS if name in installed)]
        style = _STYLE | {"font.family": list(dict.fromkeys(fonts))}
        # rc_context would also undo what a notebook's backend sets when the first figure starts it.
        before = {name: mpl.rcParams[name] for name in style}
        try:
            mpl.rcParams.update(style)
            return draw(*args, **options)
        finally:
            mpl.rcParams.update(before)

    return in_style


def label(value: Any, most: int = 40) -> str:
    """A user's text on one short line, where a dollar is a dollar."""
    return short(value, most).replace("$", r"\$")


def canvas(ax: Axes | None, width: float = 6.8, height: float = 3.8) -> tuple[Figure, Axes]:
    """The caller's axes, or new ones in a figure of that many inches."""
    if ax is None:
        figure, [ax] = panels(1, width, height)
        return figure, ax
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be matplotlib axes, not a {type(ax).__name__}.")
    return cast(Figure, ax.figure.figure), ax


def panels(count: int, width: float, height: float, across: int = 3) -> tuple[Figure, list[Axes]]:
    """A new figure with `count` axes, each of that many inches, in even rows of at most `across`."""
    down = math.ceil(count / across)
    across = math.ceil(count / down)
    figure = pyplot.figure(figsize=(width * across, height * down), layout="constrained", FigureClass=Picture)
    grid = figure.add_gridspec(down, across)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def legend(owner: Axes | Figure, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    """A legend of users' names, set afterwards because matplotlib may drop those that start with an underscore."""
    box = owner.legend(handles, ["-"] * len(names), **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(label(name, 28))


class _Commas(ticker.ScalarFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return re.sub(r"\d+", lambda whole: f"{int(whole[0]):,}", super().__call__(x, pos), count=1)


def with_commas(axis: Axis) -> None:
    """Ticks such as 250,000. Only those that would be very long get a power or an offset in the corner."""
    formatter = _Commas(useMathText=False, useLocale=False)
    formatter.set_powerlimits((-5, 8))
    axis.set_major_formatter(formatter)
    axis.get_offset_text().set_horizontalalignment("right")  # clear of the title


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Writes the whole file or nothing, in the format that its name ends in, and closes the figure."""
    try:
        with replacing(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower() or "png", dpi=150)
    finally:
        pyplot.close(figure)
