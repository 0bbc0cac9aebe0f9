"""The coefficients of categories that no training row of a node has. They matter only for new rows."""

import numpy as np

from fastmine.engine.tree import LEAF, Tree
from fastmine.model_tree.building import FittedNodes
from fastmine.model_tree.equations import EquationTerm


def borrow_coefficients(nodes: FittedNodes, term_means: np.ndarray, terms: list[EquationTerm], tree: Tree) -> None:
    """Gives an absent category, in place, the coefficient that it has in the nearest leaves.

    An ancestor's equation would not do: if the category lies on one side of a bend, it takes the bend for an effect.
    """
    indicators = np.array([index for index, term in enumerate(terms) if not term.is_number], np.intp)
    shares = term_means[:, indicators]
    if shares.all():
        return
    own = nodes.coefficients[:, 1 + indicators]
    parents = tree.parent.tolist()

    # Upwards: average each coefficient over the leaves below, weighted by its indicator's sum of squares in them.
    leaf_rows = np.where(nodes.split_column == LEAF, nodes.n_rows, 0)
    weights = shares * (1 - shares) * leaf_rows[:, None]
    sums = weights * own
    for node in range(len(parents) - 1, 0, -1):
        weights[parents[node]] += weights[node]
        sums[parents[node]] += sums[node]
    averages = np.divide(sums, weights, out=own.copy(), where=weights > 0)

    # Downwards: an absent category takes its parent's average. Only differences within a column mean anything, so
    # that is shifted as far as the averages of the present categories are.
    columns = np.array([terms[index].column for index in indicators])
    same_column = columns[:, None] == columns
    for node, parent in enumerate(parents[1:], 1):
        shift = (shares[node] * (averages[node] - averages[parent])) @ same_column
        np.copyto(averages[node], averages[parent] + shift, where=shares[node] == 0)
    nodes.coefficients[:, 1 + indicators] = np.where(shares == 0, averages, own)


def clear_unreachable(nodes: FittedNodes, terms: list[EquationTerm], tree: Tree) -> None:
    """Clears, in place, the coefficients of the categories that a split above the node sends elsewhere."""
    if not tree.nominal.any():
        return
    columns = np.array([term.column for term in terms], int)
    unreachable = np.zeros((tree.node_count, len(terms)), bool)
    for node, parent in enumerate(tree.parent[1:].tolist(), 1):
        unreachable[node] = unreachable[parent]
        if tree.nominal[tree.feature[parent]]:
            codes, children = tree.branches(parent)
            elsewhere = set(codes[children != node].tolist())
            for index in np.flatnonzero(columns == tree.feature[parent]):
                unreachable[node, index] |= not elsewhere.isdisjoint(terms[index].codes or ())
    nodes.coefficients[:, 1:][unreachable] = 0
