"""A cheap rehearsal of a search, to choose between the tree and brute force."""

import numpy as np

from fastmine_kernels.neighbors.distance import Screen, add_terms
from fastmine_kernels.neighbors.tree import Tree, descend, gap, point_at
from fastmine_kernels.runtime.intrinsics import lane_sum, load, splat
from fastmine_kernels.runtime.jit import kernel


@kernel(unrolls=False)
def screen_nearby(tree: Tree, screen: Screen, keys: np.ndarray, trials: np.ndarray, values: np.ndarray) -> None:
    """Fills each trial's row with the screen values of the keys around its place in the tree."""
    count = values.shape[1]
    for at in range(len(trials)):
        start = min(tree.nodes[descend(tree, trials[at], count)].start, len(keys) - count)
        for index in range(count):
            key, total = keys[point_at(tree, keys, start + index)], splat(0.0, 1)
            for column in range(len(key)):
                difference, cap = load(key, column, 1) - trials[at, column], screen.caps[column]
                total = add_terms(total, difference, screen.factors[column], cap, screen.order, screen.mixed)
            values[at, index] = lane_sum(total)


@kernel(unrolls=False)
def count_visits(
    tree: Tree, screen: Screen, trials: np.ndarray, limits: np.ndarray, stack: np.ndarray, visits: np.ndarray
) -> None:
    """How many of the trials come within their limit of each node."""
    for at in range(len(trials)):
        stack[0], pending = 0, 1
        while pending:
            pending -= 1
            index = stack[pending]
            if gap(tree, index, screen, trials[at]) <= limits[at]:
                visits[index] += 1
                left = tree.nodes[index].left
                if left:
                    stack[pending], stack[pending + 1] = left, left + 1
                    pending += 2
