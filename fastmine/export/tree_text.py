"""A tree as indented text, in the user's own names, categories and units."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastmine.core.text import one_line
from fastmine.engine.tree import LEAF, Tree
from fastmine.export.conditions import Condition
from fastmine.table import Schema

_MAX_INDENT = 40  # levels; below them a line states its depth, so that the text of a deep tree stays linear in size


def tree_text(tree: Tree, schema: Schema, describe_leaf: Callable[[int], str], max_depth: int | None) -> str:
    """One line per branch. A subtree below `max_depth` is summed up on its branch's line."""
    lines = []
    tests: dict[int, str] = {}  # by the node that each leads to
    depths, is_leaf = tree.depth.tolist(), (tree.feature == LEAF).tolist()
    margins, texts_at = list(map(indentation, range(tree.max_depth + 1))), branch_writer(tree, schema)
    for node, n_leaves in nodes_down_to(tree, max_depth):
        test = margins[depths[node]] + tests.pop(node) if node else ""
        if n_leaves:
            answer = describe_leaf(node) if is_leaf[node] else f"{describe_leaf(node)} ... {n_leaves} leaves"
            lines.append(f"{test}: {answer}" if node else answer)
        else:
            tests.update(texts_at(node))
            if node:
                lines.append(test)
    return "\n".join(lines)


def nodes_down_to(tree: Tree, max_depth: int | None) -> Iterator[tuple[int, int]]:
    """The nodes in preorder, each with the number of leaves that it stands for: 0 if its children follow."""
    shown = np.flatnonzero(tree.depth <= (tree.max_depth if max_depth is None else max_depth))
    leaves_before = np.concatenate([[0], np.cumsum(tree.feature == LEAF)])
    return zip(shown.tolist(), np.diff(leaves_before[shown], append=leaves_before[-1]).tolist(), strict=True)


def indentation(depth: int) -> str:
    return "|   " * min(depth - 1, _MAX_INDENT) + (f"[{depth}] " if depth - 1 > _MAX_INDENT else "")


def branch_conditions(tree: Tree, node: int) -> dict[int, Condition]:
    """The test that led training rows to each child of a node. A row that passes none goes to `missing_child`."""
    column, threshold, rest = int(tree.feature[node]), float(tree.threshold[node]), int(tree.missing_child[node])
    took_missing = rest if tree.saw_missing[node] else None
    if not math.isnan(threshold):
        first, last = node + 1, int(tree.children_right[node])
        return {
            first: Condition(column, high=threshold, missing=first == took_missing),
            last: Condition(column, low=threshold, missing=last == took_missing),
        }
    keys, children = (array.tolist() for array in tree.branches(node))
    places: dict[int, list[int]] = {}
    for place, child in enumerate(children):
        places.setdefault(child, []).append(place)
    tests, nominal, ends = {}, tree.nominal[column], [-np.inf, *keys]
    for child, taken in places.items():
        if nominal:
            tests[child] = Condition(
                column, codes=tuple(int(keys[place]) for place in taken), missing=child == took_missing
            )
        else:
            tests[child] = Condition(column, ends[taken[0]], keys[taken[-1]], missing=child == took_missing)
    if rest not in tests:
        takes_others = nominal and took_missing is None
        tests[rest] = Condition.all_but(column, map(int, keys)) if takes_others else Condition.only_missing(column)
    return dict(sorted(tests.items()))


def branch_writer(tree: Tree, schema: Schema, *, named: bool = True) -> Callable[[int], dict[int, str]]:
    """A function from a node to the test on the way to each child, with or without the column's name."""
    names = [f"{one_line(name)} " if named else "" for name in schema.names]
    numeric = np.array([column.kind == "number" for column in schema.columns])
    is_plain = (numeric.take(tree.feature, mode="clip") & np.isfinite(tree.threshold) & ~tree.saw_missing).tolist()

    def texts_at(node: int) -> dict[int, str]:
        name = names[tree.feature.item(node)]
        if is_plain[node]:  # as most nodes of a large tree are; they need no `Condition`
            cut = f"{tree.threshold.item(node):.15g}"
            return {node + 1: f"{name}<= {cut}", tree.children_right.item(node): f"{name}> {cut}"}
        return {
            child: f"{name}is anything else" if test.others else test.text(schema, named=named)
            for child, test in branch_conditions(tree, node).items()
        }

    return texts_at
