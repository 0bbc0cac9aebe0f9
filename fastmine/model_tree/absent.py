"""The coefficients of categories that no training row of a node has. They matter only for new rows."""

import numpy as np

from fastmine.engine.tree import LEAF, Tree
from fastmine.model_tree.equations import EquationTerm
from fastmine.model_tree.inputs import Nodes


def borrow_effects(nodes: Nodes, means: np.ndarray, terms: list[EquationTerm], tree: Tree) -> None:
    """Gives an absent category the effect that it has in the nearest leaves, given each term's `means` by node.

    An ancestor's equation would not do: if the category lies on one side of a bend, it takes the bend for an effect.
    """
    items = np.array([item for item, term in enumerate(terms) if term.codes is not None], np.intp)
    shares, effects = means[:, items], nodes.coefficients[:, 1 + items]
    if shares.all():
        return
    parents = tree.parent.tolist()
    weights = shares * (1 - shares) * (nodes.n_rows * (nodes.source == LEAF))[:, None]
    sums = weights * effects
    for node in range(len(parents) - 1, 0, -1):
        weights[parents[node]] += weights[node]
        sums[parents[node]] += sums[node]
    np.divide(sums, weights, out=effects, where=weights > 0)
    columns = np.array([terms[item].column for item in items])
    same_column = columns[:, None] == columns
    for node, parent in enumerate(parents[1:], 1):
        shift = (shares[node] * (effects[node] - effects[parent])) @ same_column  # only differences count
        np.copyto(effects[node], effects[parent] + shift, where=shares[node] == 0)
    nodes.coefficients[:, 1 + items] = np.where(shares == 0, effects, nodes.coefficients[:, 1 + items])


def drop_unreachable(nodes: Nodes, terms: list[EquationTerm], tree: Tree) -> None:
    """Clears the coefficients of the categories that a test on the way has sent elsewhere."""
    columns, barred = np.array([term.column for term in terms], int), np.zeros(nodes.effects.shape, bool)
    for node, parent in enumerate(tree.parent[1:].tolist(), 1) if tree.nominal.any() else ():
        barred[node] = barred[parent]
        if tree.nominal[tree.feature[parent]]:
            keys, children = tree.branches(parent)
            elsewhere = set(keys[children != node].tolist())
            for item in np.flatnonzero(columns == tree.feature[parent]):
                barred[node, item] |= not elsewhere.isdisjoint(terms[item].codes or ())
    nodes.coefficients[:, 1:][barred] = 0
