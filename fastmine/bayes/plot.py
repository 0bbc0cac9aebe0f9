"""A Bayesian network's variables and arcs."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from fastmine.core import parameters
from fastmine.core.extras import require
from fastmine.core.style import counted
from fastmine.plot.marks import inches, sheet, tint
from fastmine.plot.style import BLUE, MUTED, ORANGE, label, styled

from matplotlib import patches
from matplotlib.figure import Figure
from matplotlib.path import Path

_MAX_CLASS_ARCS = 6
# In inches.
_MARGIN, _HEAD = 0.2, 0.35
_HEIGHT, _PADDING = 0.3, 0.24  # of a node
_NODE_GAP, _LAYER_GAP = 0.14, 0.5
_ORDERING_SWEEPS = 4
_TRIAL_ARCS = 1000  # in all the layouts that are compared
_RIGHT, _DOWN = range(2)  # the axis along which arcs run


@styled
def draw(
    variables: Sequence[str], edges: Sequence[tuple[str, str]], max_variables: int, target: str | None = None
) -> Figure:
    max_variables = parameters.integer("max_variables", max_variables, 1)
    notes = [f"{counted(len(variables), 'variable')} and {counted(len(edges), 'arc')}"]
    n_class_arcs = sum(parent == target for parent, _ in edges)
    if n_class_arcs == len(variables) - 1 and _MAX_CLASS_ARCS < n_class_arcs < len(edges):
        notes.append(f"the class, {label(target)}, is also a parent of each")  # its arcs would hide the others
        variables = [name for name in variables if name != target]
        edges = [arc for arc in edges if arc[0] != target]
    shown = _best_connected(variables, edges, max_variables, target)
    if len(shown) < len(variables):
        notes.append(f"shown are {len(shown)} of the best connected")
    title, numbers = "; ".join(notes), {name: number for number, name in enumerate(shown)}
    arcs = [(numbers[parent], numbers[child]) for parent, child in edges if parent in numbers and child in numbers]
    texts = [label(name, 32) for name in shown]
    sizes = np.array([(inches(text, 9) + _PADDING, _HEIGHT) for text in texts])

    # Downwards or to the right, whichever suits a page better.
    flow = min((_DOWN, _RIGHT), key=lambda flow: _page_size(layered_layout(sizes, arcs, flow)[0], sizes))
    # The layout depends on the order of the arcs, and the one with the shortest arcs has few crossings.
    rng = np.random.default_rng(0)
    orders = [[arcs[arc] for arc in rng.permutation(len(arcs))] for _ in range(1 + _TRIAL_ARCS // (len(arcs) + 30))]
    arcs = min(orders, key=lambda order: _total_length(layered_layout(sizes, order, flow)[0], order))
    centres, bends = layered_layout(sizes, arcs, flow)
    corners = np.vstack([centres - sizes / 2, centres + sizes / 2, *bends])
    extent = np.ptp(corners, axis=0)
    width = max(extent[0], inches(title, 9)) + 2 * _MARGIN
    shift = np.array([(width - extent[0]) / 2, _MARGIN + _HEAD]) - corners.min(axis=0)
    centres, bends = centres + shift, [points + shift for points in bends]
    figure, ax = sheet(width, extent[1] + 2 * _MARGIN + _HEAD)
    ax.text(_MARGIN, _MARGIN, title, color=MUTED, size=9, va="top")
    for (parent, _), path in zip(arcs, _paths(arcs, bends, centres, sizes, flow), strict=True):
        colour = tint(ORANGE, 0.65) if shown[parent] == target else MUTED
        style = "-|>,head_length=5,head_width=2.2"
        layer = 1 if shown[parent] == target else 1.5
        ax.add_artist(patches.FancyArrowPatch(path=path, arrowstyle=style, color=colour, linewidth=0.9, zorder=layer))
    for name, text, centre, size in zip(shown, texts, centres, sizes, strict=True):
        colour = ORANGE if name == target else BLUE
        box = patches.FancyBboxPatch(centre - size / 2, size[0], size[1], "round,pad=0,rounding_size=0.08", zorder=2)
        box.set(facecolor=tint(colour, 0.14), edgecolor=tint(colour, 0.7), linewidth=0.9)
        ax.add_artist(box)
        ax.text(centre[0], centre[1] + 0.045, text, size=9, ha="center")
    return figure


def _best_connected(
    variables: Sequence[str], edges: Sequence[tuple[str, str]], max_variables: int, target: str | None
) -> list[str]:
    """Grows a group from the target, each time by the variable with the most arcs into it, then the most in all."""
    if len(variables) <= max_variables:
        return list(variables)
    degrees, n_links, chosen = Counter(itertools.chain(*edges)), Counter({target: 1}), set[str]()
    while len(chosen) < max_variables:
        name = max((name for name in variables if name not in chosen), key=lambda name: (n_links[name], degrees[name]))
        chosen.add(name)
        n_links.update(end for edge in edges if name in edge for end in edge)
    return [name for name in variables if name in chosen]


def layered_layout(
    sizes: np.ndarray, arcs: Sequence[tuple[int, int]], flow: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The (x, y) of each node and of each arc's bends, by grandalf's Sugiyama layout. Arcs run along axis `flow`."""
    graphs, layouts = require("grandalf.graphs", "plot"), require("grandalf.layouts", "plot")
    axes = [1 - flow, flow]  # grandalf's arcs run downwards
    root, *nodes = vertices = [graphs.Vertex() for _ in range(len(sizes) + 1)]
    for vertex, (width, height) in zip(vertices, [(0, 0), *sizes[:, axes]], strict=True):
        vertex.view = SimpleNamespace(w=width, h=height)
    edges = [graphs.Edge(nodes[parent], nodes[child]) for parent, child in arcs]

    # It takes one connected graph, so hidden edges hang each part from a root, and stack lone nodes into a block.
    graph = graphs.Graph(nodes, edges)
    parts = [list(part.V()) for part in graph.C]
    lone = [part[0] for part in parts if len(part) == 1]
    tops = [next(node for node in part if not node.e_in()) for part in parts if len(part) > 1]
    n_stacks = math.isqrt(len(lone))
    hidden = [graphs.Edge(root, top) for top in tops + lone[:n_stacks]]
    hidden += [graphs.Edge(upper, lower) for upper, lower in zip(lone, lone[n_stacks:], strict=False)]
    for edge in hidden:
        graph.add_edge(edge)

    layout = layouts.SugiyamaLayout(graph.C[0])
    layout.xspace, layout.yspace, layout.dw, layout.dh = _NODE_GAP, _LAYER_GAP, 0, 0
    layout.init_all(inverted_edges=[], optimize=True)
    layout.draw(_ORDERING_SWEEPS)
    for layer in layout.layers:  # grandalf can leave neighbours overlapping
        for left, right in itertools.pairwise(vertex.view for vertex in layer):
            right.xy = max(right.xy[0], left.xy[0] + (left.w + right.w) / 2 + _NODE_GAP), right.xy[1]
    bends = []
    for edge in edges:
        by_layer = layout.ctrls.get(edge, {})  # the arc's points, with its ends
        bends.append(np.reshape([by_layer[rank].view.xy for rank in sorted(by_layer)[1:-1]], (-1, 2))[:, axes])
    centres = np.array([node.view.xy for node in nodes])
    return centres[:, axes], bends


def _total_length(centres: np.ndarray, arcs: Sequence[tuple[int, int]]) -> float:
    return sum(math.dist(centres[parent], centres[child]) for parent, child in arcs)


def _page_size(centres: np.ndarray, sizes: np.ndarray) -> float:
    width, height = (centres + sizes / 2).max(axis=0) - (centres - sizes / 2).min(axis=0)
    return float(max(width, 0.9 * height, 5))


def _paths(
    arcs: Sequence[tuple[int, int]], bends: list[np.ndarray], centres: np.ndarray, sizes: np.ndarray, flow: int
) -> list[Path]:
    """Each arc runs straight through layers and curves between them. Those into one node arrive side by side."""
    along, across = np.eye(2)[flow], np.eye(2)[1 - flow]

    def half_layer(point: np.ndarray) -> np.ndarray:
        return along * sizes[np.isclose(centres[:, flow], point[flow]), flow].max(initial=0) / 2

    routes = [[centres[parent], *points, centres[child]] for (parent, child), points in zip(arcs, bends, strict=True)]
    paths = []
    for arc, (parent, child) in enumerate(arcs):
        arrivals = [other for other in range(len(arcs)) if arcs[other][1] == child]
        arrivals.sort(key=lambda other: routes[other][-2][1 - flow])
        pitch = min(0.16, 0.7 * sizes[child, 1 - flow] / len(arrivals))
        port = centres[child] + across * pitch * (arrivals.index(arc) - (len(arrivals) - 1) / 2)
        starts = [point + half_layer(point) for point in routes[arc][:-1]]
        ends = [point - half_layer(point) for point in bends[arc]] + [port - half_layer(port) - along * 0.08]
        points, codes = [centres[parent] + along * sizes[parent, flow] / 2], [Path.MOVETO]
        for start, end in zip(starts, ends, strict=True):
            pull = along * (end - start)[flow] / 2
            points += [start, start + pull, end - pull, end]
            codes += [Path.LINETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]
        paths.append(Path([*points, port - along * sizes[child, flow] / 2], [*codes, Path.LINETO]))
    return paths
