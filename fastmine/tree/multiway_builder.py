"""Nodes that test codes, as a fitted tree that tests the user's values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmine.discretize.coding import count_levels
from fastmine.discretize.learner import first_levels
from fastmine.engine.tree import LEAF, Tree, link_nodes
from fastmine.table import Schema


class Piece(NamedTuple):
    """Consecutive nodes of the preorder, as `multiway.grow` writes them."""

    nodes: np.ndarray
    values: np.ndarray
    branches: np.ndarray


def build_multiway_tree(
    pieces: list[Piece], schema: Schema, cut_points: Sequence[np.ndarray], ordered: np.ndarray
) -> Tree:
    """Holes follow the rows that had them. Failing that, they take the node's empty leaf, or its heaviest child."""
    nodes = np.concatenate([piece.nodes.view(np.uint8) for piece in pieces]).view(pieces[0].nodes.dtype)
    values = np.concatenate([piece.values for piece in pieces])
    code, place = np.concatenate([piece.branches for piece in pieces]).T
    depth, feature, rows, weight = (np.ascontiguousarray(nodes[name]) for name in ("depth", "column", "rows", "weight"))
    parent, n_levels = link_nodes(depth).parent, count_levels(schema, cut_points)
    empty, splits = np.flatnonzero(rows == 0), np.flatnonzero(feature != LEAF)
    values[empty] = values[parent[empty]]

    children = np.argsort(parent, kind="stable").astype(np.int32)[1:]
    n_children = np.bincount(parent[1:], minlength=len(nodes))
    first = np.cumsum(n_children) - n_children
    owner = np.arange(len(nodes)).repeat(nodes["n_branches"])
    child, column = children[first[owner] + place], feature[owner]

    missing_child, saw_missing = np.full(len(nodes), -1, np.int32), np.zeros(len(nodes), bool)
    sizes = weight[children]
    heaviest = children[sizes >= np.maximum.reduceat(sizes, first[splits]).repeat(n_children[splits]) * (1 - 1e-12)]
    heaviest = heaviest[np.diff(parent[heaviest], append=-1) != 0]  # the last of equals
    missing_child[splits], missing_child[parent[empty]] = heaviest, empty
    holes = code == n_levels[column]
    missing_child[owner[holes]], saw_missing[owner[holes]] = child[holes], True
    owner, code, child, column = owner[~holes], code[~holes], child[~holes], column[~holes]

    # In an ordered column, a branch reaches halfway to the next. An interval needs its top; a category, all its codes.
    is_last, is_ordered, nominal = np.diff(owner, append=-1) != 0, ordered[column], schema.nominal[column]
    top = np.where(is_ordered, np.where(is_last, n_levels[column] - 1, (code + np.roll(code, -1)) // 2), code)
    spans = np.where(is_ordered, top - np.where(np.roll(is_last, 1), -1, np.roll(top, 1)), 1)
    n_keys = np.where(nominal, spans, is_last | (child != np.roll(child, -1)))
    owner, child, column = owner.repeat(n_keys), child.repeat(n_keys), column.repeat(n_keys)
    code = (top + 1 - np.cumsum(n_keys)).repeat(n_keys) + np.arange(len(owner))
    keys = [
        np.arange(count + 1.0) if is_nominal else np.append(cuts, [np.inf, np.nan])
        for is_nominal, count, cuts in zip(schema.nominal, n_levels, cut_points, strict=True)
    ]
    return Tree(
        nominal=schema.nominal.copy(),
        depth=depth,
        feature=feature,
        threshold=np.where(feature == LEAF, LEAF, np.nan),
        missing_child=missing_child,
        saw_missing=saw_missing,
        branch_start=np.concatenate([[0], np.cumsum(np.bincount(owner, minlength=len(nodes)))]),
        branch_key=np.concatenate(keys)[first_levels(n_levels)[column] + code],
        branch_child=child,
        value=values[:, None],
        impurity=np.maximum(nodes["cost"], 0) / np.where(rows, weight, 1),
        n_node_samples=rows,
        weighted_n_node_samples=weight,
    )
