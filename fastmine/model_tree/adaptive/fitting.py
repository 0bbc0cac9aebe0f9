"""The steps of the default method, from a table to a tree and its equations."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmine.engine.tree import Tree
from fastmine.model_tree.adaptive import absent_categories, category_effects, duplicates, extrapolation
from fastmine.model_tree.adaptive.growth import AdaptiveGrower
from fastmine.model_tree.adaptive.pruning import prune_by_evidence
from fastmine.model_tree.adaptive.terms import choose_terms
from fastmine.model_tree.building import FittedNodes, build_equations, build_model_tree
from fastmine.model_tree.equations import Equations, EquationTerm
from fastmine.model_tree.training import ModelTreeParams, SplitColumn, TrainingSet
from fastmine.table import Table

_FEW_CATEGORIES = 10  # a column with more must show that they differ by more than chance


class _ManyCategories(NamedTuple):
    """What becomes of the columns with more than a few categories."""

    useful: set[int]  # the columns that splits and equations may use
    terms: list[EquationTerm]  # one for each column that has effects
    values: list[np.ndarray]  # of each term, by row


def fit_adaptive(table: Table, y: np.ndarray, params: ModelTreeParams) -> tuple[Tree, Equations]:
    matrix = table.matrix(params.n_threads, "F")
    data = TrainingSet.of(table, _split_columns(table, matrix), y, duplicates.design_effect(matrix, y))

    # The tree is fitted to what the effects of many categories leave of the target.
    large = [index for index, column in enumerate(table.schema.columns) if len(column.categories) > _FEW_CATEGORIES]
    many = _test_many_categories(data, matrix, large, params)
    rest = _with_constant_columns(data, large)
    for index in many.useful:
        rest.columns[index] = category_effects.without_rare_categories(data.columns[index])
    if many.terms:
        rest = replace(rest, y=data.y - sum(many.values))
    nodes, terms = _fit_nodes(rest, params, with_effects={term.column for term in many.terms})

    tree = build_model_tree(data, nodes)
    leaves = tree.apply(table, params.n_threads)
    if many.terms:
        nodes = category_effects.add_effects(nodes, tree, leaves, data.y, many.values)
        tree = build_model_tree(data, nodes)

    equations = build_equations(data, nodes, terms + many.terms, tree, with_sizes=True)
    equations = extrapolation.widen_bounds(equations, matrix, y)
    return tree, extrapolation.limit_inputs(equations, data, matrix, leaves, y)


def _fit_nodes(
    data: TrainingSet, params: ModelTreeParams, with_effects: Collection[int] = ()
) -> tuple[FittedNodes, list[EquationTerm]]:
    """Grows and prunes a tree."""
    terms = choose_terms(data, with_effects) if params.linear else []
    grown = AdaptiveGrower(data, terms, params).grow()
    if params.prune:
        grown = prune_by_evidence(grown)
    tree = build_model_tree(data, grown.nodes)
    if params.smooth:
        absent_categories.borrow_coefficients(grown.nodes, grown.term_means, terms, tree)
    absent_categories.clear_unreachable(grown.nodes, terms, tree)
    return grown.nodes, terms


def _split_columns(table: Table, matrix: np.ndarray) -> list[SplitColumn]:
    """The table's columns, and then a missing indicator for each numeric one that needs it."""
    columns, indicators = [], []
    for index, column in enumerate(table.schema.columns):
        values = matrix[:, index]
        if column.is_nominal:
            columns.append(SplitColumn(index, values, fill=np.nan, saw_missing=True))
            continue
        columns.append(SplitColumn.of_numbers(index, values))
        if columns[-1].saw_missing:
            missing = np.isnan(values)
            indicators.append(SplitColumn(index, missing, fill=1.0, saw_missing=False, is_missing_indicator=True))
    return columns + indicators


def _with_constant_columns(data: TrainingSet, constant: list[int]) -> TrainingSet:
    """Hides some nominal columns from the tree, while the others keep their numbers."""
    zeros = np.zeros(len(data.y))
    columns = [each._replace(values=zeros) if each.column in constant else each for each in data.columns]
    return replace(data, columns=columns)


def _test_many_categories(
    data: TrainingSet, matrix: np.ndarray, large: list[int], params: ModelTreeParams
) -> _ManyCategories:
    """Tests the `large` columns on the residuals of a first tree, which sees none of them."""
    if not large:
        return _ManyCategories(set(), [], [])
    table = data.table
    others = replace(_with_constant_columns(data, large), y_origin=0.0, y_unit=1.0)  # so that it predicts `data.y`
    nodes, terms = _fit_nodes(others, params._replace(prune=True, smooth=True))
    tree = build_model_tree(others, nodes)
    leaves = tree.apply(table, params.n_threads)
    equations = build_equations(others, nodes, terms, tree)

    residuals = data.y.copy()
    design = np.empty((len(equations.terms), table.n_rows))
    for rows in table.row_spans():
        residuals[rows] -= equations.evaluate(matrix[rows], leaves[rows])
        design[:, rows] = equations.design(matrix[rows])[:, 1:].T

    distinct = duplicates.distinct_rows(matrix, data.y)
    columns = [data.columns[index] for index in large]
    numbers = [data.columns[term.column] for term in terms if term.is_number]
    with_interactions = category_effects.interacting_columns(columns, numbers, residuals, distinct)
    effect_terms, values = category_effects.fit_effects(columns, residuals, design, distinct)
    useful = with_interactions | {term.column for term in effect_terms}
    return _ManyCategories(useful, effect_terms, values) if params.linear else _ManyCategories(useful, [], [])
