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
    table = _LeafTable(outline)
    layout: _SpreadLayout | _IndentedLayout = _SpreadLayout(outline, table)
    if layout.width + table.width > _WIDEST:
        layout = _IndentedLayout(outline, table)
    title, left = type(model).__name__, _MARGIN + layout.width + 0.3
    total = max(left + table.width, inches(outline.caption, 9) + _MARGIN) + _MARGIN
    names = outline.key.names if outline.key else []
    across = max(1, int((total - 2 * _MARGIN) / (0.55 + max((inches(label(n, 28), 9) for n in names), default=0))))
    top = 1.0 + 0.21 * -(-len(names) // across)
    figure, ax = sheet(total, top + layout.height + _MARGIN)
    ax.set_ylim(layout.height + _MARGIN, -top)
    ax.text(_MARGIN, 0.35 - top, title, size=11)
    ax.text(_MARGIN, 0.55 - top, outline.caption, size=9, color=MUTED)
    if outline.key:
        place = {"loc": "upper left", "bbox_to_anchor": (_MARGIN, 0.67 - top), "bbox_transform": ax.transData}
        spacing = {"borderpad": 0, "borderaxespad": 0, "handlelength": 0.9, "handletextpad": 0.5, "columnspacing": 1.4}
        legend(ax, list(map(swatch, outline.key.colours)), names, ncols=across, **place, **spacing)
    table.draw(ax, total - _MARGIN - table.width, layout.draw(ax))
    return figure


class _LeafTable:
    """The columns on the right: a bar, the answer, its share, and the rows."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        letters, n_lines = (64, 8) if outline.has_equations else (24, 1)
        self.answers = {node: _lines(node.answer, letters, n_lines) for node in outline.nodes if not node.children}
        self.notes = {node: counted(node.folded, "leaf", "leaves") for node in outline.nodes if node.folded}
        answers = max(inches(text, _SIZE) for text in {outline.headings[1], *self.answers.values()})
        self.share_end = _BAR + _GAP + answers + (0.6 if outline.key else 0)
        self.rows_end = self.share_end + _GAP + max(0.3, inches(outline.root.rows, _SIZE))
        self.width = self.rows_end + max((_GAP + inches(note, _SIZE) for note in self.notes.values()), default=0)

    def height(self, node: DisplayNode) -> float:
        answer = self.answers.get(node, "")
        return _height(answer) + (0.05 if "\n" in answer else 0)

    def draw(self, ax: Axes, left: float, rows: dict[DisplayNode, tuple[float, float]]) -> None:
        """`rows` tells where the text of each node ends."""
        outline, answer = self.outline, left + _BAR + _GAP
        headings = [
            (left, outline.headings[0], "left"),
            (answer, outline.headings[1], "left"),
            (left + self.rows_end, "rows", "right"),
        ]
        if self.notes:
            headings.append((left + self.width, "folded", "right"))
        for x, text, side in headings:
            _write(ax, x, -0.16, text, color=MUTED, ha=side)
        ax.hlines(-0.04, left, left + self.width, RULE, linewidth=0.6)
        bars = []
        for node, (_, y) in rows.items():
            inner = bool(node.children)
            bars += _bar_patches(outline.bar(node), left, y, _BAR, 0.04 if inner else 0.13)
            _write(ax, left + self.rows_end, y, node.rows, color=MUTED, ha="right")
            if not inner:
                _write(ax, answer, y, self.answers[node], color=MUTED if node.folded else INK)
            if outline.key and node.weight and not inner:
                _write(ax, left + self.share_end, y, percent(node.value.max()), color=MUTED, ha="right")
            if node.folded:
                _write(ax, left + self.width, y, self.notes[node], color=MUTED, ha="right")
        ax.add_collection(collections.PatchCollection(bars, match_original=True, gid="bars"))
        ends, heights = np.transpose([place for node, place in rows.items() if not node.children])
        ax.hlines(heights, ends + 0.07, left - 0.07, RULE, linewidth=0.7, linestyle=(0, (1, 3)))


class _SpreadLayout:
    """A box for each node, midway between its children, with branches as thick as their rows."""

    def __init__(self, outline: Outline, table: _LeafTable) -> None:
        self.outline, nodes = outline, outline.nodes
        self.texts = {node: _lines(node.condition, 26, 6) for node in nodes}
        self.sizes = {node: (inches(text, _SIZE) + 0.2, _height(text) + 0.13) for node, text in self.texts.items()}
        self.x: dict[DisplayNode, float] = {}
        self.y: dict[DisplayNode, float] = {}
        self.height = 0.04
        starts = [_MARGIN]
        for depth in range(1 + max(node.depth for node in nodes)):
            level = [node for node in nodes if node.depth == depth]
            self.x |= dict.fromkeys(level, starts[-1])
            starts.append(starts[-1] + max((self.sizes[t][0] for t in level if t.children), default=0) + _STEP)
        self._place(outline.root, table, 0)
        self.width = max(self.x[node] + self.sizes[node][0] for node in nodes) - _MARGIN

    def _place(self, node: DisplayNode, table: _LeafTable, least: float) -> None:
        """Gives the leaves rows of their own, tall enough that the boxes above them fit too."""
        least = max(least, self.sizes[node][1] + 0.08)
        for child in node.children:
            self._place(child, table, least / len(node.children))
        if node.children:
            self.y[node] = (self.y[node.children[0]] + self.y[node.children[-1]]) / 2
        else:
            height = max(least, table.height(node) + 0.1)
            self.y[node], self.height = self.height + height / 2, self.height + height

    def draw(self, ax: Axes) -> dict[DisplayNode, tuple[float, float]]:
        outline, shapes = self.outline, []
        for node in outline.nodes:
            x, y, (wide, tall) = self.x[node], self.y[node], self.sizes[node]
            offset = y - _thickness(outline, node, 0.2) / 2
            for child in node.children:
                thick = _thickness(outline, child, 0.2)
                start, end = (x + wide, offset + thick / 2), (self.x[child], self.y[child])
                shapes.append(_ribbon(start, end, thick, tint(outline.colour(child), 0.4)))
                offset += thick
            top = y - tall / 2
            box = patches.Rectangle((x, top), wide, tall, facecolor="#f1f3f6", linewidth=0)
            if node.folded:  # a pile of cards
                shapes.append(patches.Rectangle((x + 0.035, top + 0.035), wide, tall, color="#cfd4db", linewidth=0))
            strip = outline.bar(node) if outline.key else [(outline.colour(node), 0.0, 1.0)]
            shapes += [box, *_bar_patches(strip, x, top + tall - 0.02, wide, 0.04)]
            _write(ax, x + 0.1, y - 0.02, self.texts[node])
        ax.add_collection(collections.PatchCollection(shapes, match_original=True))
        return {t: (self.x[t] + self.sizes[t][0], self.y[t]) for t in outline.nodes if not t.children}


class _IndentedLayout:
    """A row for each node."""

    def __init__(self, outline: Outline, table: _LeafTable) -> None:
        self.outline, nodes = outline, outline.nodes
        self.texts = {node: _lines(node.condition, 72, 2) for node in nodes}
        heights = np.array([max(_height(self.texts[node]), table.height(node)) + 0.06 for node in nodes])
        self.y, self.height = dict(zip(nodes, heights.cumsum() - heights / 2, strict=True)), heights.sum()
        self.x = {node: _MARGIN + 0.05 + _INDENT * node.depth for node in nodes}
        self.ends = {node: self.x[node] + 0.11 + inches(self.texts[node], _SIZE) for node in nodes}
        self.width = max(self.ends.values()) - _MARGIN

    def draw(self, ax: Axes) -> dict[DisplayNode, tuple[float, float]]:
        outline, lines, dots = self.outline, [], []
        for node in outline.nodes:
            x, y = self.x[node], self.y[node]
            for child in node.children:
                low, bend = self.y[child], 0.08
                points = [(x, y), (x, low - bend), (x, low), (x + bend, low), (self.x[child], low)]
                path = Path(points, [Path.MOVETO, Path.LINETO, Path.CURVE3, Path.CURVE3, Path.LINETO])
                points_wide = 0.7 + 72 * _thickness(outline, child, 0.06)
                lines.append(patches.PathPatch(path, fill=False, edgecolor="#c9ced5", linewidth=points_wide))
            colour = MUTED if node.children else outline.colour(node)
            face = "white" if node.folded else colour
            dots.append(patches.Circle((x, y), 0.028 if node.children else 0.042, facecolor=face, edgecolor=colour))
            _write(ax, x + 0.11, y, self.texts[node])
        ax.add_collection(collections.PatchCollection(lines + dots, match_original=True))
        return {node: (self.ends[node], self.y[node]) for node in outline.nodes}


def _lines(text: str, letters: int, most: int) -> str:
    return "\n".join(label(line, width(line) + 1) for line in wrap(text, letters, most))


def _height(text: str) -> float:
    return _LINE * (1 + text.count("\n"))


def _write(ax: Axes, x: float, y: float, text: str, **options: Any) -> None:
    """Line by line, around the height `y`."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        ax.text(x, y + _LINE * (index - (len(lines) - 1) / 2) + 0.042, line, size=_SIZE, **options)


def _thickness(outline: Outline, node: DisplayNode, of_root: float) -> float:
    return of_root * node.weight / outline.root.weight


def _bar_patches(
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
