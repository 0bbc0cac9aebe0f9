"""Trees that `packed` cannot take, end to end for one kernel: multiway, with holes that spread, or with equations."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmine.engine.tree import TIE, Tree, pack_paths
from fastmine.model_tree.equations import EquationTerm, pack_terms
from fastmine.table import Column, Schema, Table
from fastmine_kernels.engine.prediction import Paths, Shares
from fastmine_kernels.ensemble import joined

_MAX_STEPS = 2**31 - 1
_BLOCK_WALKS = 1 << 18  # rows times trees, so that Ctrl-C is heard though holes spread


class JoinedTrees(NamedTuple):
    schema: Schema  # the ensemble's, with any declared categories that only its members know
    roots: np.ndarray
    paths: Paths
    by_node: Shares
    votes: joined.Votes
    lines: joined.Lines
    most_nodes: int

    def block_rows(self, n_cached: int) -> int:
        return min(n_cached >> 1, _BLOCK_WALKS // len(self.roots))

    def add(self, table: Table, rows: slice, heard: np.ndarray, out: np.ndarray, pitch: int) -> None:
        block = np.ascontiguousarray(table.block(rows)).view()
        block.setflags(write=False)  # one type of array, so that the kernel compiles once
        room = joined.new_room(self.most_nodes, self.by_node.values.shape[1])
        joined.add_answers(block, heard.copy(), out, pitch, *self[1:-1], room)


def join_trees(
    members: Sequence[Any],
    columns: Sequence[np.ndarray],
    schema: Schema,
    labels: Sequence[np.ndarray],
    width: int,
    votes: np.ndarray | None,
) -> JoinedTrees | None:
    """None if they are too many. `columns` and `labels` place each member's among the ensemble's; -1 is nowhere."""
    trees: list[Tree] = [member.tree_ for member in members]
    firsts = np.cumsum([(0, 0), *((tree.node_count, len(tree.branch_key)) for tree in trees)], axis=0)
    if firsts[-1].sum() > _MAX_STEPS:
        return None
    roots, schema = firsts[:-1, 0].copy(), _with_categories_of(members, columns, schema)
    shift = roots.repeat(np.diff(firsts[:, 0])).astype(np.int32)

    def nodes(arrays: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(arrays)) + shift

    def each(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    features = [
        np.where(tree.feature < 0, tree.feature, own.take(tree.feature, mode="clip"))
        for tree, own in zip(trees, columns, strict=True)
    ]
    keys, children = zip(*(_branches(*pair, schema) for pair in zip(members, columns, strict=True)), strict=True)
    threshold = each("threshold")
    paths = pack_paths(
        np.concatenate(features, dtype=np.int32),
        threshold,
        nodes(tree.children_left for tree in trees),
        nodes(tree.children_right for tree in trees),
        nodes(np.arange(t.node_count, dtype=np.int32) if t.spreads_missing else t.missing_child for t in trees),
        schema.nominal.copy(),
        np.append(0, np.concatenate([np.diff(tree.branch_start) for tree in trees]).cumsum()),
        np.concatenate(keys),
        np.concatenate(children) + roots.repeat(np.diff(firsts[:, 1])).astype(np.int32),
    )
    values = np.zeros((len(shift), width))
    for tree, root, own in zip(trees, roots, labels, strict=True):
        values[root : root + tree.node_count, own[own >= 0]] = tree.value[:, 0, own >= 0]
    by_node = Shares(nodes(tree.shares.ends for tree in trees), threshold, each("weighted_n_node_samples"), values)
    cast, lines = _votes(trees, labels, width, votes), _lines(members, columns, schema)
    return JoinedTrees(schema, roots, paths, by_node, cast, lines, int(np.diff(firsts[:, 0]).max()))


def _with_categories_of(members: Sequence[Any], columns: Sequence[np.ndarray], schema: Schema) -> Schema:
    known = list(schema.columns)
    for member, places in zip(members, columns, strict=True):
        for index in np.flatnonzero(member.schema_.nominal).tolist():
            own, common = member.schema_.columns[index], known[places[index]]
            if more := [category for category in own.categories if category not in common.codes]:
                known[places[index]] = replace(common, categories=(*common.categories, *more))
    return schema if tuple(known) == schema.columns else Schema(tuple(known), schema.named)


def _branches(member: Any, places: np.ndarray, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """A member's keys as the schema's codes, in their new order, and the children that they lead to."""
    tree: Tree = member.tree_
    owner = np.arange(tree.node_count).repeat(np.diff(tree.branch_start))
    keys, tested = tree.branch_key.copy(), tree.feature.take(owner)
    for index in np.flatnonzero(tree.nominal).tolist():
        own, common = member.schema_.columns[index], schema.columns[places[index]]
        if own.categories != common.categories:
            keys[tested == index] = common.codes_of(own).take(keys[tested == index].astype(np.intp))
    order = slice(None) if np.array_equal(keys, tree.branch_key) else np.lexsort((keys, owner))
    return keys[order], tree.branch_child[order]


def _votes(trees: list[Tree], labels: Sequence[np.ndarray], width: int, sizes: np.ndarray | None) -> joined.Votes:
    if sizes is None:
        return joined.Votes(np.empty(0), np.empty(0, np.int64), np.empty((0, 0), np.int64), TIE)
    best, orders = [], []
    for tree, own in zip(trees, labels, strict=True):
        best.append(own.take(tree.best_class))
        order = own if tree.tie_order is None else own.take(tree.tie_order)
        orders.append(np.resize(order[order >= 0], width))
    return joined.Votes(sizes.copy(), np.concatenate(best).clip(0), np.array(orders), TIE)


def _lines(members: Sequence[Any], columns: Sequence[np.ndarray], schema: Schema) -> joined.Lines:
    terms: list[EquationTerm] = []
    first_term, widths, coefficients, bounds = [0], [np.zeros(1, np.int64)], [np.empty(0)], [np.empty((0, 2))]
    for member, places in zip(members, columns, strict=True):
        if equations := getattr(member, "equations_", None):
            equations.check_state()
            for term in equations.terms:
                place = int(places[term.column])
                terms.append(_recoded(term, member.schema_.columns[term.column], place, schema.columns[place]))
            widths.append(np.full(*equations.coefficients.shape))
            coefficients.append(equations.coefficients.ravel())
            bounds.append(equations.bounds)
        first_term.append(len(terms))
    by_node = np.concatenate(widths).cumsum(), np.concatenate(coefficients), np.concatenate(bounds)
    return joined.Lines(np.array(first_term), *pack_terms(terms, schema), *by_node)


def _recoded(term: EquationTerm, own: Column, place: int, common: Column) -> EquationTerm:
    """A category that the member has not seen is a hole to it."""
    if own.categories == common.categories:
        return replace(term, column=place)
    n_own = len(own.categories)
    values = np.append(term.by_category(n_own), term.if_missing).take(
        np.fmin(own.codes_of(common)[:-1], n_own).astype(int)
    )
    codes = np.flatnonzero(values)
    return replace(term, column=place, codes=tuple(codes.tolist()), effects=tuple(values[codes].tolist()))
