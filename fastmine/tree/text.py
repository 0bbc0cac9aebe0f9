"""A tree as indented text, in the user's own names, categories and units."""

from collections.abc import Callable

import numpy as np

from fastmine.table import Column, Schema
from fastmine.tree.model import LEAF, Tree

_MAX_INDENT = 40  # levels; below them a line states its depth, so that the text of a deep tree stays linear in size


def tree_text(tree: Tree, schema: Schema, describe_leaf: Callable[[int], str], max_depth: int | None) -> str:
    """One line per branch. A subtree below `max_depth` is summed up on its branch's line."""
    shown = np.flatnonzero(tree.depth <= (tree.max_depth if max_depth is None else max_depth))
    leaves_before = np.concatenate([[0], np.cumsum(tree.feature == LEAF)])
    lines = []
    for node, following in zip(shown.tolist(), [*shown[1:].tolist(), tree.node_count], strict=True):
        depth, parts = int(tree.depth[node]), []
        if node > 0:
            indent = "|   " * min(depth - 1, _MAX_INDENT) + (f"[{depth}] " if depth - 1 > _MAX_INDENT else "")
            parts.append(indent + condition(tree, schema, node))
        if tree.feature[node] == LEAF:
            parts.append(describe_leaf(node))
        elif depth == max_depth:
            parts.append(f"{describe_leaf(node)} ... {leaves_before[following] - leaves_before[node]} leaves")
        if parts:
            lines.append(": ".join(parts))
    return "\n".join(lines)


def condition(tree: Tree, schema: Schema, node: int) -> str:
    """The test that a row passes on the way from a node's parent to it."""
    parent = tree.parent[node]
    column, threshold = schema.columns[tree.feature[parent]], tree.threshold[parent]
    name, takes_holes = one_line(column.name), tree.saw_missing[parent] and tree.missing_child[parent] == node
    if np.isnan(threshold):
        keys, children = tree.branches(parent)
        taken = np.flatnonzero(children == node)
        if not len(taken):
            return f"{name} is missing" if takes_holes else f"{name} is anything else"
        if column.is_nominal:
            values = [one_line(column.describe(key)) for key in keys[taken]]
            test = f"{name} = {values[0]}" if len(values) == 1 else f"{name} in {{{', '.join(values)}}}"
        else:
            test = interval(column, keys[taken[0] - 1] if taken[0] else -np.inf, keys[taken[-1]])
    elif node == parent + 1:
        test = interval(column, -np.inf, threshold)
    elif threshold == np.inf:
        return f"{name} is missing"
    else:
        test = interval(column, threshold, np.inf)
    return f"{test} or missing" if takes_holes else test


def one_line(text: str) -> str:
    """Text that cannot break a line or steer a terminal."""
    return text if text.isprintable() else repr(text)


def interval(column: Column, low: float, high: float) -> str:
    name = one_line(column.name)
    if low == -np.inf and high == np.inf:
        return f"{name} is known"
    if column.kind == "boolean":
        return f"{name} = {high == np.inf}"
    if high == np.inf:
        return f"{name} > {_bound(column, low)}"
    test = f"{name} <= {_bound(column, high)}"
    return test if low == -np.inf else f"{_bound(column, low)} < {test}"


def _bound(column: Column, value: float) -> str:
    return column.describe(value, digits=15)  # all that float64 is sure of, without the noise of a midpoint's last bits
