"""Places for the nodes of an acyclic graph, in layers, so that all arcs point one way and few cross (Sugiyama)."""

import graphlib
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

_SWEEPS = 12


class Layers(NamedTuple):
    """Points are the nodes, and after them the bends of the arcs that skip a layer."""

    layers: list[list[int]]  # the points of each, in order
    routes: list[list[int]]  # the points of each arc
    above: list[list[int]]  # each point's neighbours
    below: list[list[int]]


def arrange(n_nodes: int, arcs: Sequence[tuple[int, int]]) -> Layers:
    levels, routes = _levels(n_nodes, arcs), []
    for parent, child in arcs:
        skipped = range(levels[parent] + 1, levels[child])
        routes.append([parent, *range(len(levels), len(levels) + len(skipped)), child])
        levels += skipped
    found = Layers([[] for _ in range(max(levels) + 1)], routes, [[] for _ in levels], [[] for _ in levels])
    for point, level in enumerate(levels):
        found.layers[level].append(point)
    for route in routes:
        for upper, lower in itertools.pairwise(route):
            found.above[lower].append(upper)
            found.below[upper].append(lower)
    rng = np.random.default_rng(0)
    starts = [[rng.permutation(layer).tolist() for layer in found.layers] for _ in range(1500 // len(levels))]
    orders = [order for start in [found.layers, *starts[:20]] for order in _sweeps(found, start)]
    return found._replace(layers=min(orders, key=lambda order: _crossings(found, order)))


def spread(graph: Layers, sizes: np.ndarray) -> np.ndarray:
    """The middle of each point along its layer: near its neighbours, and clear of the others' `sizes`."""
    places, near = np.zeros(len(sizes)), [up + down for up, down in zip(graph.above, graph.below, strict=True)]
    for route in graph.routes:  # bends draw each other much harder, which makes long arcs straight
        for bend in route[1:-1]:
            near[bend] += [other for other in route[1:-1] if other != bend and abs(other - bend) <= 4] * 3
    near = [own or [point] for point, own in enumerate(near)]
    for sweep in range(6 * _SWEEPS):
        for layer in graph.layers[:: -1 if sweep % 2 else 1]:
            packed, pulls = np.cumsum(sizes[layer]) - sizes[layer] / 2, [len(near[point]) for point in layer]
            wanted = np.add.reduceat(
                places[[other for point in layer for other in near[point]]], np.cumsum(pulls) - pulls
            )
            places[layer] = packed + isotonic_regression(wanted / pulls - packed, weights=pulls).x
    return places - (places - sizes / 2).min()


def _levels(n_nodes: int, arcs: Sequence[tuple[int, int]]) -> list[int]:
    parents = {node: [parent for parent, child in arcs if child == node] for node in range(n_nodes)}
    order, levels = list(graphlib.TopologicalSorter(parents).static_order()), [0] * n_nodes
    for node in order:
        levels[node] = max((levels[parent] + 1 for parent in parents[node]), default=0)
    for node in reversed(order):  # down to its children, where that shortens more arcs than it stretches
        children = [child for parent, child in arcs if parent == node]
        if len(children) > len(parents[node]):
            levels[node] = min(levels[child] for child in children) - 1
    lone = sorted(set(range(n_nodes)).difference(*arcs))
    for rank, node in enumerate(lone):  # as a block, not as one long layer
        levels[node] = rank * math.isqrt(len(lone) - 1 or 1) // len(lone)
    return levels


def _sweeps(graph: Layers, order: list[list[int]]) -> list[list[list[int]]]:
    """The orders that come of sorting each layer by its neighbours' mean places, downwards and upwards in turn."""
    places = {point: (rank + 0.5) / len(layer) for layer in order for rank, point in enumerate(layer)}
    orders = []
    for sweep in range(_SWEEPS):
        order, neighbours = [list(layer) for layer in order], graph.below if sweep % 2 else graph.above
        for layer in order[:: -1 if sweep % 2 else 1]:
            near = {point: [places[other] for other in neighbours[point] or [point]] for point in layer}
            layer.sort(key={point: sum(own) / len(own) for point, own in near.items()}.__getitem__)
            places |= {point: (rank + 0.5) / len(layer) for rank, point in enumerate(layer)}
        orders.append(order)
    return orders[-2:]


def _crossings(graph: Layers, order: list[list[int]]) -> int:
    ranks, count = {point: rank for layer in order for rank, point in enumerate(layer)}, 0
    for layer in order:
        ends = np.array([end for point in layer for end in sorted(ranks[other] for other in graph.below[point])])
        count += int(np.triu(ends[:, None] > ends).sum())
    return count
