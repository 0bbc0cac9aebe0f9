"""A Bayesian network's variables and arcs."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fastmine.bayes.layers import Layers, arrange, spread
from fastmine.core import parameters
from fastmine.core.style import counted
from fastmine.plot.marks import inches, sheet, tint
from fastmine.plot.style import BLUE, MUTED, ORANGE, label, styled

from matplotlib import patches
from matplotlib.figure import Figure
from matplotlib.path import Path

_MOST_CLASS_ARCS = 6
# In inches.
_MARGIN, _HEAD = 0.2, 0.35
_HEIGHT, _PADDING = 0.3, 0.24  # of a node
_BEND = 0.09  # the room for an arc that passes through a layer


@styled
def draw(variables: Sequence[str], edges: Sequence[tuple[str, str]], most: int, target: str | None = None) -> Figure:
    most = parameters.integer("max_variables", most, 1)
    notes = [f"{counted(len(variables), 'variable')} and {counted(len(edges), 'arc')}"]
    if len(edges) > len(variables) - 1 == sum(parent == target for parent, _ in edges) > _MOST_CLASS_ARCS:
        notes.append(f"the class, {label(target)}, is also a parent of each")  # its arcs would hide the others
        variables, edges = [name for name in variables if name != target], [arc for arc in edges if arc[0] != target]
    shown = _best_connected(variables, edges, most, target)
    if len(shown) < len(variables):
        notes.append(f"shown are {len(shown)} of the best connected")
    title, numbers = "; ".join(notes), {name: number for number, name in enumerate(shown)}
    arcs = [(numbers[parent], numbers[child]) for parent, child in edges if parent in numbers and child in numbers]
    texts = [label(name, 32) for name in shown]
    graph = arrange(len(shown), arcs)
    sizes = np.zeros((len(graph.above), 2))
    sizes[: len(shown)] = [(inches(text, 9) + _PADDING, _HEIGHT) for text in texts]

    # Downwards or to the right, whichever suits a page better.
    flow, centres = min(((flow, _centres(graph, sizes, flow)) for flow in (1, 0)), key=lambda way: _bulk(way[1], sizes))
    extent = (centres + sizes / 2).max(axis=0)
    width = max(extent[0], inches(title, 9)) + 2 * _MARGIN
    centres += (width - extent[0]) / 2, _MARGIN + _HEAD
    figure, ax = sheet(width, extent[1] + 2 * _MARGIN + _HEAD)
    ax.text(_MARGIN, _MARGIN, title, color=MUTED, size=9, va="top")
    for route, path in zip(graph.routes, _paths(graph, centres, sizes, flow), strict=True):
        colour = tint(ORANGE, 0.65) if shown[route[0]] == target else MUTED
        style = "-|>,head_length=5,head_width=2.2"
        layer = 1 if shown[route[0]] == target else 1.5
        ax.add_artist(patches.FancyArrowPatch(path=path, arrowstyle=style, color=colour, linewidth=0.9, zorder=layer))
    for name, text, centre, size in zip(shown, texts, centres, sizes, strict=False):
        colour = ORANGE if name == target else BLUE
        box = patches.FancyBboxPatch(centre - size / 2, size[0], size[1], "round,pad=0,rounding_size=0.08", zorder=2)
        box.set(facecolor=tint(colour, 0.14), edgecolor=tint(colour, 0.7), linewidth=0.9)
        ax.add_artist(box)
        ax.text(centre[0], centre[1] + 0.045, text, size=9, ha="center")
    return figure


def _best_connected(
    variables: Sequence[str], edges: Sequence[tuple[str, str]], most: int, target: str | None
) -> list[str]:
    """Grows a group from the target, each time by the variable with the most arcs into it, then the most in all."""
    if len(variables) <= most:
        return list(variables)
    degrees, ties, chosen = Counter(itertools.chain(*edges)), Counter({target: 1}), set[str]()
    while len(chosen) < most:
        name = max((name for name in variables if name not in chosen), key=lambda name: (ties[name], degrees[name]))
        chosen.add(name)
        ties.update(end for edge in edges if name in edge for end in edge)
    return [name for name in variables if name in chosen]


def _centres(graph: Layers, sizes: np.ndarray, flow: int) -> np.ndarray:
    """The (x, y) of each point, when arcs run along the axis `flow`."""
    centres, start = np.empty(sizes.shape), 0.0
    breadths = sizes[:, 1 - flow]
    centres[:, 1 - flow] = places = spread(graph, np.where(breadths > 0, breadths + 0.16, _BEND))
    for layer in graph.layers:
        depth = sizes[layer, flow].max()
        centres[layer, flow] = start + depth / 2
        slant = max((abs(places[point] - places[other]) for point in layer for other in graph.below[point]), default=0)
        start += depth + min(0.38 + 0.1 * slant, 1.5)
    return centres


def _bulk(centres: np.ndarray, sizes: np.ndarray) -> float:
    width, height = (centres + sizes / 2).max(axis=0)
    return float(max(width, 0.9 * height, 5))


def _paths(graph: Layers, centres: np.ndarray, sizes: np.ndarray, flow: int) -> list[Path]:
    """Each arc runs straight through layers and curves between them. Those into one node arrive side by side."""
    along, across = np.eye(2)[flow], np.eye(2)[1 - flow]
    reach = {point: sizes[layer, flow].max() / 2 for layer in graph.layers for point in layer}
    paths = []
    for route in graph.routes:
        first, last = route[0], route[-1]
        arrivals = sorted(graph.above[last], key=lambda point: centres[point, 1 - flow])
        pitch = min(0.16, 0.7 * sizes[last, 1 - flow] / len(arrivals))
        port = centres[last] + across * pitch * (arrivals.index(route[-2]) - (len(arrivals) - 1) / 2)
        points, codes = [centres[first] + along * sizes[first, flow] / 2], [Path.MOVETO]
        for upper, lower in itertools.pairwise(route):
            start = centres[upper] + along * reach[upper]
            end = port - along * (reach[lower] + 0.08) if lower == last else centres[lower] - along * reach[lower]
            pull = along * (end - start)[flow] / 2
            points += [start, start + pull, end - pull, end]
            codes += [Path.LINETO, *[Path.CURVE4] * 3]
        paths.append(Path([*points, port - along * sizes[last, flow] / 2], [*codes, Path.LINETO]))
    return paths
