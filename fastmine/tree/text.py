"""A tree as indented text, in the user's own names, categories and units."""

from collections.abc import Callable, Iterator

import numpy as np

from fastmine.conditions import Condition
from fastmine.table import Schema
from fastmine.text import one_line
from fastmine.tree.model import LEAF, Tree

_MAX_INDENT = 40  # levels; below them a line states its depth, so that the text of a deep tree stays linear in size


def tree_text(tree: Tree, schema: Schema, describe_leaf: Callable[[int], str], max_depth: int | None) -> str:
    """One line per branch. A subtree below `max_depth` is summed up on its branch's line."""
    lines = []
    tests: dict[int, str] = {}
    for node, n_leaves in nodes_down_to(tree, max_depth):
        depth = int(tree.depth[node])
        parts = [indentation(depth) + tests.pop(node)] if node else []
        if tree.feature[node] == LEAF:
            parts.append(describe_leaf(node))
        elif depth == max_depth:
            parts.append(f"{describe_leaf(node)} ... {n_leaves} leaves")
        else:
            tests |= branch_texts(tree, schema, node)
        if parts:
            lines.append(": ".join(parts))
    return "\n".join(lines)


def nodes_down_to(tree: Tree, max_depth: int | None) -> Iterator[tuple[int, int]]:
    """The nodes in preorder, each with the number of leaves that it stands for: 0 if its children follow."""
    shown = np.flatnonzero(tree.depth <= (tree.max_depth if max_depth is None else max_depth))
    leaves_before = np.concatenate([[0], np.cumsum(tree.feature == LEAF)])
    return zip(shown.tolist(), np.diff(leaves_before[shown], append=leaves_before[-1]).tolist(), strict=True)


def indentation(depth: int) -> str:
    return "|   " * min(depth - 1, _MAX_INDENT) + (f"[{depth}] " if depth - 1 > _MAX_INDENT else "")


def branch_conditions(tree: Tree, node: int) -> dict[int, Condition]:
    """The test that led training rows to each child of a node. What passes none goes to the tree's `missing_child`."""
    column, threshold, rest = int(tree.feature[node]), float(tree.threshold[node]), int(tree.missing_child[node])
    holes = rest if tree.saw_missing[node] else None
    if threshold == threshold:
        first, last = node + 1, int(tree.children_right[node])
        return {
            first: Condition(column, high=threshold, missing=first == holes),
            last: Condition(column, low=threshold, missing=last == holes),
        }
    keys, children = (array.tolist() for array in tree.branches(node))
    places: dict[int, list[int]] = {}
    for place, child in enumerate(children):
        places.setdefault(child, []).append(place)
    tests, nominal, ends = {}, tree.nominal[column], [-np.inf, *keys]
    for child, taken in places.items():
        if nominal:
            tests[child] = Condition(column, codes=tuple(int(keys[place]) for place in taken), missing=child == holes)
        else:
            tests[child] = Condition(column, ends[taken[0]], keys[taken[-1]], missing=child == holes)
    if rest not in tests:
        tests[rest] = Condition.all_but(column, map(int, keys)) if nominal and holes is None else Condition.hole(column)
    return dict(sorted(tests.items()))


def branch_texts(tree: Tree, schema: Schema, node: int, *, named: bool = True, digits: int = 15) -> dict[int, str]:
    """The test on the way to each child of a node, with or without the column's name."""
    name = f"{one_line(schema.names[tree.feature[node]])} " if named else ""
    return {
        child: f"{name}is anything else" if test.others else test.text(schema, named=named, digits=digits)
        for child, test in branch_conditions(tree, node).items()
    }
