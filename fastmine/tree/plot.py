"""A tree from left to right, beside a table of its leaves. One that would be too wide is indented instead."""

from typing import Any

import numpy as np

from fastmine.core import parameters
from fastmine.core.style import counted, percent, width, wrap
from fastmine.plot.marks import inches, sheet, swatch, tint
from fastmine.plot.style import GRID, INK, MUTED, RULE, label, legend, styled
from fastmine.tree.base import TreeEstimator
from fastmine.tree.outline import DisplayNode, Outline

from matplotlib import collections, patches
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.path import Path

_SIZE = 8.5  # of the text, in points; the rest is in inches
_LINE, _MARGIN, _GAP = 0.145, 0.25, 0.2
_STEP, _INDENT = 0.34, 0.19  # from a node to its children, in each layout
_BAR = 1.15
_WIDEST = 13


@styled
def draw(model: TreeEstimator, max_leaves: int) -> Figure:
    outline = Outline(model, parameters.integer("max_leaves", max_leaves, 1), letters=64)
    table = _Table(outline)
    nodes: _Spread | _Indented = _Spread(outline, table)
    if nodes.width + table.width > _WIDEST:
        nodes = _Indented(outline, table)
    title, left = type(model).__name__, _MARGIN + nodes.width + 0.3
    total = max(left + table.width, inches(outline.caption, 9) + _MARGIN) + _MARGIN
    names = outline.key.names if outline.key else []
    across = max(1, int((total - 2 * _MARGIN) / (0.55 + max((inches(label(n, 28), 9) for n in names), default=0))))
    top = 1.0 + 0.21 * -(-len(names) // across)
    figure, ax = sheet(total, top + nodes.height + _MARGIN)
    ax.set_ylim(nodes.height + _MARGIN, -top)
    ax.text(_MARGIN, 0.35 - top, title, size=11)
    ax.text(_MARGIN, 0.55 - top, outline.caption, size=9, color=MUTED)
    if outline.key:
        place = {"loc": "upper left", "bbox_to_anchor": (_MARGIN, 0.67 - top), "bbox_transform": ax.transData}
        spacing = {"borderpad": 0, "borderaxespad": 0, "handlelength": 0.9, "handletextpad": 0.5, "columnspacing": 1.4}
        legend(ax, list(map(swatch, outline.key.colours)), names, ncols=across, **place, **spacing)
    table.draw(ax, total - _MARGIN - table.width, nodes.draw(ax))
    return figure


class _Table:
    """The columns on the right: a bar, the answer, its share, and the rows."""

    def __init__(self, outline: Outline) -> None:
        self.outline, room = outline, (64, 8) if outline.has_equations else (24, 1)
        self.answers = {twig: _lines(twig.answer, *room) for twig in outline.twigs if not twig.children}
        self.notes = {twig: counted(twig.folded, "leaf", "leaves") for twig in outline.twigs if twig.folded}
        answers = max(inches(text, _SIZE) for text in {outline.headings[1], *self.answers.values()})
        self.share_end = _BAR + _GAP + answers + (0.6 if outline.key else 0)
        self.rows_end = self.share_end + _GAP + max(0.3, inches(outline.root.rows, _SIZE))
        self.width = self.rows_end + max((_GAP + inches(note, _SIZE) for note in self.notes.values()), default=0)

    def height(self, twig: DisplayNode) -> float:
        return _height(answer := self.answers.get(twig, "")) + 0.05 * ("\n" in answer)

    def draw(self, ax: Axes, left: float, rows: dict[DisplayNode, tuple[float, float]]) -> None:
        """`rows` tells where the text of each twig ends."""
        outline, answer = self.outline, left + _BAR + _GAP
        headings = [(left, outline.headings[0], "left"), (answer, outline.headings[1], "left")]
        headings += [(left + self.rows_end, "rows", "right")] + [(left + self.width, "folded", "right")] * bool(
            self.notes
        )
        for x, text, side in headings:
            _write(ax, x, -0.16, text, color=MUTED, ha=side)
        ax.hlines(-0.04, left, left + self.width, RULE, linewidth=0.6)
        bars = []
        for twig, (_, y) in rows.items():
            inner = bool(twig.children)
            bars += _gain_floor(outline.bar(twig), left, y, _BAR, 0.04 if inner else 0.13)
            _write(ax, left + self.rows_end, y, twig.rows, color=MUTED, ha="right")
            if not inner:
                _write(ax, answer, y, self.answers[twig], color=MUTED if twig.folded else INK)
            if outline.key and twig.weight and not inner:
                _write(ax, left + self.share_end, y, percent(twig.value.max()), color=MUTED, ha="right")
            if twig.folded:
                _write(ax, left + self.width, y, self.notes[twig], color=MUTED, ha="right")
        ax.add_collection(collections.PatchCollection(bars, match_original=True, gid="bars"))
        ends, heights = np.transpose([place for twig, place in rows.items() if not twig.children])
        ax.hlines(heights, ends + 0.07, left - 0.07, RULE, linewidth=0.7, linestyle=(0, (1, 3)))


class _Spread:
    """A box for each node, midway between its children, with branches as thick as their rows."""

    def __init__(self, outline: Outline, table: _Table) -> None:
        self.outline, twigs = outline, outline.twigs
        self.texts = {twig: _lines(twig.condition, 26, 6) for twig in twigs}
        self.sizes = {twig: (inches(text, _SIZE) + 0.2, _height(text) + 0.13) for twig, text in self.texts.items()}
        self.x: dict[DisplayNode, float] = {}
        self.y: dict[DisplayNode, float] = {}
        self.height = 0.04
        starts = [_MARGIN]
        for depth in range(1 + max(twig.depth for twig in twigs)):
            level = [twig for twig in twigs if twig.depth == depth]
            self.x |= dict.fromkeys(level, starts[-1])
            starts.append(starts[-1] + max((self.sizes[t][0] for t in level if t.children), default=0) + _STEP)
        self._place(outline.root, table, 0)
        self.width = max(self.x[twig] + self.sizes[twig][0] for twig in twigs) - _MARGIN

    def _place(self, twig: DisplayNode, table: _Table, least: float) -> None:
        """Gives the ends rows of their own, tall enough that the boxes above them fit too."""
        least = max(least, self.sizes[twig][1] + 0.08)
        for child in twig.children:
            self._place(child, table, least / len(twig.children))
        if twig.children:
            self.y[twig] = (self.y[twig.children[0]] + self.y[twig.children[-1]]) / 2
        else:
            height = max(least, table.height(twig) + 0.1)
            self.y[twig], self.height = self.height + height / 2, self.height + height

    def draw(self, ax: Axes) -> dict[DisplayNode, tuple[float, float]]:
        outline, shapes = self.outline, []
        for twig in outline.twigs:
            x, y, (wide, tall) = self.x[twig], self.y[twig], self.sizes[twig]
            offset = y - _thickness(outline, twig, 0.2) / 2
            for child in twig.children:
                thick = _thickness(outline, child, 0.2)
                start, end = (x + wide, offset + thick / 2), (self.x[child], self.y[child])
                shapes.append(_ribbon(start, end, thick, tint(outline.colour(child), 0.4)))
                offset += thick
            top = y - tall / 2
            box = patches.Rectangle((x, top), wide, tall, facecolor="#f1f3f6", linewidth=0)
            if twig.folded:  # a pile of cards
                shapes.append(patches.Rectangle((x + 0.035, top + 0.035), wide, tall, color="#cfd4db", linewidth=0))
            strip = outline.bar(twig) if outline.key else [(outline.colour(twig), 0.0, 1.0)]
            shapes += [box, *_gain_floor(strip, x, top + tall - 0.02, wide, 0.04)]
            _write(ax, x + 0.1, y - 0.02, self.texts[twig])
        ax.add_collection(collections.PatchCollection(shapes, match_original=True))
        return {t: (self.x[t] + self.sizes[t][0], self.y[t]) for t in outline.twigs if not t.children}


class _Indented:
    """A row for each node."""

    def __init__(self, outline: Outline, table: _Table) -> None:
        self.outline, twigs = outline, outline.twigs
        self.texts = {twig: _lines(twig.condition, 72, 2) for twig in twigs}
        heights = np.array([max(_height(self.texts[twig]), table.height(twig)) + 0.06 for twig in twigs])
        self.y, self.height = dict(zip(twigs, heights.cumsum() - heights / 2, strict=True)), heights.sum()
        self.x = {twig: _MARGIN + 0.05 + _INDENT * twig.depth for twig in twigs}
        self.ends = {twig: self.x[twig] + 0.11 + inches(self.texts[twig], _SIZE) for twig in twigs}
        self.width = max(self.ends.values()) - _MARGIN

    def draw(self, ax: Axes) -> dict[DisplayNode, tuple[float, float]]:
        outline, lines, dots = self.outline, [], []
        for twig in outline.twigs:
            x, y = self.x[twig], self.y[twig]
            for child in twig.children:
                low, bend = self.y[child], 0.08
                points = [(x, y), (x, low - bend), (x, low), (x + bend, low), (self.x[child], low)]
                path = Path(points, [Path.MOVETO, Path.LINETO, Path.CURVE3, Path.CURVE3, Path.LINETO])
                points_wide = 0.7 + 72 * _thickness(outline, child, 0.06)
                lines.append(patches.PathPatch(path, fill=False, edgecolor="#c9ced5", linewidth=points_wide))
            colour = MUTED if twig.children else outline.colour(twig)
            face = "white" if twig.folded else colour
            dots.append(patches.Circle((x, y), 0.028 if twig.children else 0.042, facecolor=face, edgecolor=colour))
            _write(ax, x + 0.11, y, self.texts[twig])
        ax.add_collection(collections.PatchCollection(lines + dots, match_original=True))
        return {twig: (self.ends[twig], self.y[twig]) for twig in outline.twigs}


def _lines(text: str, letters: int, most: int) -> str:
    return "\n".join(label(line, width(line) + 1) for line in wrap(text, letters, most))


def _height(text: str) -> float:
    return _LINE * (1 + text.count("\n"))


def _write(ax: Axes, x: float, y: float, text: str, **options: Any) -> None:
    """Line by line, around the height `y`."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        ax.text(x, y + _LINE * (index - (len(lines) - 1) / 2) + 0.042, line, size=_SIZE, **options)


def _thickness(outline: Outline, twig: DisplayNode, of_root: float) -> float:
    return of_root * twig.weight / outline.root.weight


def _gain_floor(
    parts: list[tuple[str, float, float]], x: float, y: float, length: float, thickness: float
) -> list[patches.Patch]:
    return [
        patches.Rectangle((x + length * start, y - thickness / 2), length * share, thickness, color=colour, linewidth=0)
        for colour, start, share in [(GRID, 0.0, 1.0), *parts]
    ]


def _ribbon(start: tuple[float, float], end: tuple[float, float], thickness: float, colour: Any) -> patches.Patch:
    bend, middle = end[0] - _STEP, end[0] - _STEP / 2
    line = np.array([start, (bend, start[1]), (middle, start[1]), (middle, end[1]), end])
    half = np.array([0, thickness / 2])
    lean = np.outer([0, 0, 1, 1, 0], [np.sign(end[1] - start[1]) * thickness / 2, 0])  # or a steep one would be thin
    curve = [Path.CURVE4] * 3
    codes = [Path.MOVETO, Path.LINETO, *curve, Path.LINETO, *curve, Path.LINETO]
    return patches.PathPatch(Path([*line - half + lean, *(line + half - lean)[::-1]], codes), color=colour, lw=0.8)
