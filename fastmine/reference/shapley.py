"""Shapley values from their definition, over every set of columns. A tree is anything with a fitted tree's arrays."""

import itertools
import math
from collections.abc import Collection
from typing import Any

import numpy as np


def own_child(tree: Any, node: int, value: float) -> int | None:
    """Where a value leads, or None if the row is divided among all the children."""
    keys, children = tree.branches(node)
    if not np.isnan(value) and not np.isnan(tree.threshold[node]):
        return tree.children_left[node] if value <= tree.threshold[node] else tree.children_right[node]
    matches = children[keys == value if tree.nominal[tree.feature[node]] else keys >= value]
    if len(matches):
        return matches[0]
    return None if tree.spreads_missing else tree.missing_child[node]


def expectation(tree: Any, row: np.ndarray, known: Collection[int], node: int = 0) -> np.ndarray:
    """The mean of the leaves' values, if only the `known` columns steer the row and the others divide it by weight."""
    children = np.flatnonzero(tree.parent == node)
    if not len(children):
        return tree.value[node, 0]
    column = tree.feature[node]
    if column in known and (child := own_child(tree, node, row[column])) is not None:
        return expectation(tree, row, known, child)
    weights = tree.weighted_n_node_samples[children]
    means = [expectation(tree, row, known, child) for child in children.tolist()]
    return np.average(means, axis=0, weights=weights if weights.any() else None)


def shap_values(tree: Any, row: np.ndarray) -> np.ndarray:
    """By column and output: what knowing the column adds, on average over all the orders of the columns."""
    n_columns = len(row)
    subsets = [known for size in range(n_columns + 1) for known in itertools.combinations(range(n_columns), size)]
    worth = {frozenset(known): expectation(tree, row, known) for known in subsets}
    values = np.zeros((n_columns, tree.value.shape[2]))
    for known, column in itertools.product(worth, range(n_columns)):
        if column not in known:
            values[column] += (worth[known | {column}] - worth[known]) / math.comb(n_columns - 1, len(known))
    return values / n_columns
