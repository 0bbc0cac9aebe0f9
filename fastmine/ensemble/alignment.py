"""Members' trees and equations, renumbered to the ensemble's columns, categories and classes for one predictor.

A member knows only the columns, categories and classes of its own sample. Below, `places` gives the position of each
of its columns among the ensemble's.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmine.engine.predictor import LeafModels
from fastmine.engine.training import class_numbers
from fastmine.engine.tree import LEAF, Tree
from fastmine.model_tree.equations import Equations, EquationTerm, pack_terms
from fastmine.table import Column, Schema
from fastmine_kernels.ensemble.equations import add_equations


def aligned_trees(
    members: Sequence[Any], places: Sequence[np.ndarray], schema: Schema, classes: np.ndarray | None
) -> tuple[Schema, list[Tree]]:
    """The schema that the members have in common, and their trees on it, with the ensemble's classes."""
    schema, trees = common_schema(schema, [member.schema_ for member in members], places), []
    for member, own_places in zip(members, places, strict=True):
        tree = align_columns(member.tree_, member.schema_, own_places, schema)
        if classes is not None and not np.array_equal(member.classes_, classes):
            tree = align_classes(tree, class_numbers(classes, member.classes_), len(classes))
        trees.append(tree)
    return schema, trees


def common_schema(schema: Schema, own_schemas: Sequence[Schema], places: Sequence[np.ndarray]) -> Schema:
    """The ensemble's schema, with any declared categories that only its members know."""
    columns = list(schema.columns)
    for own_schema, own_places in zip(own_schemas, places, strict=True):
        if own_schema is schema:
            continue
        for index in np.flatnonzero(own_schema.nominal).tolist():
            own, common = own_schema.columns[index], columns[own_places[index]]
            if own.categories == common.categories:
                continue
            if more := [category for category in own.categories if category not in common.codes]:
                columns[own_places[index]] = replace(common, categories=(*common.categories, *more))
    return schema if tuple(columns) == schema.columns else Schema(tuple(columns), schema.named)


def align_columns(tree: Tree, own_schema: Schema, places: np.ndarray, schema: Schema) -> Tree:
    """The tree that does on a table of `schema` what this one does on a table of its own."""
    if own_schema.columns == schema.columns and np.array_equal(places, np.arange(len(places))):
        return tree
    feature = np.where(tree.feature == LEAF, tree.feature, places.astype(np.int32).take(tree.feature, mode="clip"))
    tree = replace(tree, nominal=schema.nominal.copy(), feature=feature)
    new_codes = {
        place: schema.columns[place].codes_of(own)
        for own, place in zip(own_schema.columns, places.tolist(), strict=True)
        if own.categories != schema.columns[place].categories
    }
    return _recode_branches(tree, new_codes) if new_codes else tree


def _recode_branches(tree: Tree, new_codes: dict[int, np.ndarray]) -> Tree:
    """`new_codes` gives, for some columns, the new code of each old one. Each node's branches are sorted again."""
    owner = np.arange(tree.node_count).repeat(np.diff(tree.branch_start))
    keys, tested = tree.branch_key.copy(), tree.feature.take(owner)
    for column, codes in new_codes.items():
        keys[tested == column] = codes.take(keys[tested == column].astype(np.intp))
    order = np.lexsort((keys, owner))
    return replace(tree, branch_key=keys[order], branch_child=tree.branch_child[order])


def align_classes(tree: Tree, labels: np.ndarray, n_classes: int) -> Tree:
    """`labels` places the tree's classes among the ensemble's; -1 is a class that was only declared."""
    value = np.zeros((tree.node_count, 1, n_classes))
    value[:, :, labels[labels >= 0]] = tree.value[:, :, labels >= 0]
    known = labels if tree.tie_order is None else labels.take(tree.tie_order)
    tie_order = np.concatenate([known[known >= 0], np.setdiff1d(np.arange(n_classes), labels)])
    return replace(tree, value=value, tie_order=tie_order)


def align_equations(own: Equations, places: np.ndarray, schema: Schema) -> Equations:
    terms = []
    for term in own.terms:
        place = int(places[term.column])
        terms.append(_align_term(term, own.schema.columns[term.column], place, schema.columns[place]))
    return replace(own, schema=schema, terms=tuple(terms))


def leaf_equations(equations: Sequence[Equations], places: Sequence[np.ndarray], schema: Schema) -> LeafModels:
    """The equations of some model trees, end to end."""
    terms: list[EquationTerm] = []
    term_start = [0]
    for own, own_places in zip(equations, places, strict=True):
        own.check_state()
        terms += align_equations(own, own_places, schema).terms
        term_start.append(len(terms))
    n_nodes, widths = np.transpose([own.coefficients.shape for own in equations])
    packed = (
        np.array(term_start),
        *pack_terms(terms, schema),
        np.append(0, widths.repeat(n_nodes).cumsum()),
        np.concatenate([own.coefficients.ravel() for own in equations]),
        np.concatenate([own.bounds for own in equations]),
    )
    return lambda block, leaves, mask, offsets, out: add_equations(block, leaves, mask, *packed, offsets, out)


def _align_term(term: EquationTerm, own: Column, place: int, common: Column) -> EquationTerm:
    """A category that the member has not seen is a missing value to it."""
    if own.categories == common.categories:
        return replace(term, column=place)
    n_own = len(own.categories)
    own_codes = np.fmin(own.codes_of(common)[:-1], n_own).astype(int)
    values = np.append(term.by_category(n_own), term.if_missing).take(own_codes)
    codes = np.flatnonzero(values)
    return replace(term, column=place, codes=tuple(codes.tolist()), effects=tuple(values[codes].tolist()))
