"""M5 (Quinlan, 1992) and Weka's M5P (Wang and Witten, 1997).

1. The engine grows a regression tree. A nominal column enters it as the ranks of its categories by mean target.
2. Each node gets a least-squares equation in the terms that are tested at or below it.
3. A subtree is pruned if its root's equation is expected to do as well.
4. Each equation is smoothed with those above it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.binary import TreeParams, grow_tree
from fastmine.engine.dataset import MAX_LEVELS, build_dataset
from fastmine.engine.tree import LEAF, Tree
from fastmine.model_tree.building import CategorySplit, FittedNodes, build_equations, build_model_tree
from fastmine.model_tree.equations import Equations, EquationTerm
from fastmine.model_tree.training import ModelTreeParams, SplitColumn, TrainingSet
from fastmine.table import Table
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.structure import survivors
from fastmine_kernels.model_tree import m5 as kernels

MAX_TERMS = 1000
_LEAST_DEVIATION = 0.05  # a node whose target's deviation is a smaller share of the root's is not split
_NEGLIGIBLE_ERROR = 1e-5  # as a share of the root's deviation
_TASK_WORK = 1 << 23

CategoryRanks = dict[int, np.ndarray]  # by nominal column, the rank of each category


class _Regressions(NamedTuple):
    """The last two arrays hold the tested terms of all nodes, one node after another."""

    fits: np.ndarray  # a `kernels.FIT` for each node
    variances: np.ndarray  # of each node's target
    slopes: np.ndarray
    deviations: np.ndarray


def fit_m5(table: Table, y: np.ndarray, params: ModelTreeParams, weka: bool) -> tuple[Tree, Equations]:
    """M5P if `weka`, and otherwise M5."""
    _refuse_many_terms(table)
    data, ranks = _training_set(table, y, params.n_threads)
    deviation = float(data.y.std())
    grown, leaves = _grow(data, deviation, params, weka)

    # With the rows in the order of their leaves, each node is a range of them.
    order = np.argsort(leaves * len(y) + np.arange(len(y)))
    n_rows = grown.n_node_samples.astype(np.int64)
    leaf_rows = np.where(grown.feature == LEAF, n_rows, 0)
    starts = np.cumsum(leaf_rows) - leaf_rows

    threshold = grown.threshold.copy()
    for index in ranks:  # a category that is not in the node goes right if it ranks above all that go left
        splits = np.flatnonzero(grown.feature == index)
        left_ranges = np.column_stack([starts[splits], starts[splits] + n_rows[splits + 1]])
        threshold[splits] = np.maximum.reduceat(data.columns[index].values[order], left_ranges.ravel())[::2]

    terms, tested = _tested_terms(data, ranks, grown, threshold, params.linear)
    places = np.empty_like(order)
    places[order] = np.arange(len(y))
    design = np.empty((len(y), len(terms) + 1))
    data.fill_design(terms, places, design, params.n_threads)
    regressions = _regress(design, starts, n_rows, tested, weka, params.n_threads)

    pruned = np.zeros(grown.node_count, bool)
    if params.prune:
        kernels.prune(grown.children_right, n_rows, regressions.fits, weka, _NEGLIGIBLE_ERROR * deviation, pruned)
    pruned |= grown.depth >= params.max_depth
    kept = np.empty(grown.node_count, bool)
    survivors(grown.parent, pruned, kept)

    unsmoothed, sizes = _coefficients(regressions, tested, kept)
    coefficients = unsmoothed.copy()
    if params.smooth:
        parent = (np.cumsum(kept) - 1)[grown.parent[kept]]
        kernels.smooth(parent, n_rows[kept], unsmoothed, np.ones(len(parent)), coefficients)

    split_column = np.where(pruned, LEAF, grown.feature)[kept]
    nodes = FittedNodes(
        depth=grown.depth[kept],
        split_column=split_column,
        threshold=threshold[kept],
        category_split=_category_splits(data, ranks, split_column, threshold[kept]),
        n_rows=n_rows[kept],
        mean=grown.value.ravel()[kept],
        variance=regressions.variances[kept],
        coefficients=coefficients,
        bounds=np.tile([-np.inf, np.inf], (len(coefficients), 1)),
        sizes=sizes,
    )
    tree = build_model_tree(data, nodes)
    return tree, build_equations(data, nodes, terms, tree)


def _refuse_many_terms(table: Table) -> None:
    counts = [len(column.categories) - 1 if column.is_nominal else 1 for column in table.schema.columns]
    if sum(counts) > MAX_TERMS:
        most = table.schema.names[np.argmax(counts)]
        cause = f", {max(counts):,} of them from the categories of {most!r}" if max(counts) > 1 else ""
        raise ValueError(
            f"The methods 'm5' and 'm5p' take at most {MAX_TERMS:,} terms, and X gives {sum(counts):,}{cause}. "
            "Drop columns, or use method='auto'."
        )


def _training_set(table: Table, y: np.ndarray, n_threads: int) -> tuple[TrainingSet, CategoryRanks]:
    matrix, data = table.matrix(n_threads, "F"), TrainingSet.of(table, [], y)
    columns, ranks = [], {}
    for index, column in enumerate(table.schema.columns):
        if column.is_nominal:
            ranked, ranks[index] = _ranked_column(index, matrix[:, index], max(len(column.categories), 1), data.y)
            columns.append(ranked)
        else:
            columns.append(SplitColumn.of_numbers(index, matrix[:, index]))
    return replace(data, columns=columns), ranks


def _ranked_column(index: int, codes: np.ndarray, n_categories: int, y: np.ndarray) -> tuple[SplitColumn, np.ndarray]:
    """A nominal column as ranks by mean target, with its mode for missing values; and each category's rank."""
    missing = np.isnan(codes)
    mode = np.bincount(codes[~missing].astype(np.intp), minlength=n_categories).argmax()
    filled = np.where(missing, mode, codes).astype(np.intp)
    counts = np.bincount(filled, minlength=n_categories)
    means = np.where(counts, np.bincount(filled, y, n_categories) / np.maximum(counts, 1), y.mean())
    ranks = np.argsort(np.argsort(means, kind="stable")).astype(np.float64)
    return SplitColumn(index, ranks[filled], ranks[mode], bool(missing.any())), ranks


def _grow(data: TrainingSet, deviation: float, params: ModelTreeParams, weka: bool) -> tuple[Tree, np.ndarray]:
    """The unpruned regression tree, and each row's leaf."""
    table, n_threads = data.split_table(), params.n_threads
    criterion = criteria.M5P if weka else criteria.SDR
    tree_params = TreeParams(
        criterion,
        min_rows_to_split=params.min_samples_split,
        min_rows=params.min_samples_leaf,
        min_gain=-np.inf,
        min_impurity=(_LEAST_DEVIATION * deviation) ** criteria.POWERS[criterion],
    )
    tree, _ = grow_tree(build_dataset(table, MAX_LEVELS, n_threads), data.y, None, 0, tree_params, n_threads)
    return tree, tree.apply(table, n_threads)


def _tested_terms(
    data: TrainingSet, ranks: CategoryRanks, grown: Tree, threshold: np.ndarray, linear: bool
) -> tuple[list[EquationTerm], np.ndarray]:
    """The terms that the tree tests, and for each node which of them are tested at or below it.

    A numeric column is one term. A nominal one has a term for each of its thresholds: "ranks above it".
    """
    eligible = [each.column for each in data.columns if linear and each.varies]
    splits = np.flatnonzero(np.isin(grown.feature, eligible))
    columns = grown.feature[splits].astype(np.int64)
    cut_ranks = np.where(data.table.schema.nominal[columns], threshold[splits], 0).astype(np.int64)
    keys, term_of_split = np.unique(columns * (MAX_TERMS + 1) + cut_ranks, return_inverse=True)
    terms = []
    for key in keys.tolist():
        index, rank = divmod(key, MAX_TERMS + 1)
        column = data.columns[index]
        if index in ranks:
            codes = tuple(np.flatnonzero(ranks[index] > rank).tolist())
            if_missing = float(column.fill > rank)
            terms.append(EquationTerm(index, codes, if_missing=if_missing, saw_missing=column.saw_missing))
        else:
            terms.append(column.term())
    tested = np.zeros((grown.node_count, len(terms)), bool)
    tested[splits, term_of_split] = True
    kernels.spread_upwards(grown.parent, tested)
    return terms, tested


def _regress(
    design: np.ndarray, starts: np.ndarray, n_rows: np.ndarray, tested: np.ndarray, weka: bool, n_threads: int
) -> _Regressions:
    n_terms = tested.sum(axis=1)
    offsets = np.append(0, np.cumsum(n_terms))
    fits, variances = np.empty(len(starts), kernels.FIT), np.empty(len(starts))
    by_term = np.empty((offsets[-1], 2))
    work = np.cumsum((n_rows + 8 * n_terms) * (n_terms + 4.0) ** 2)
    edges = [0, *(np.flatnonzero(np.diff(work // _TASK_WORK)) + 1), len(starts)]

    def regress(task: int) -> None:
        nodes = slice(edges[task], edges[task + 1])
        workspace = kernels.new_workspace(design.shape[1])
        outputs = fits[nodes], variances[nodes], by_term[offsets[nodes.start] :]
        while not kernels.regress(design, starts[nodes], n_rows[nodes], tested[nodes], weka, workspace, *outputs):
            threads.heed_interrupt()
        advance(1)

    with progress("fitting equations", len(edges) - 1) as advance:
        threads.run(regress, range(len(edges) - 1), n_threads)
    return _Regressions(fits, variances, slopes=by_term[:, 0], deviations=by_term[:, 1])


def _coefficients(regressions: _Regressions, tested: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `coefficients` and the `sizes` of the kept nodes, with zeros for the terms that a node does not test."""
    of_kept_nodes, tested = kept.repeat(tested.sum(axis=1)), tested[kept]
    slopes, deviations = np.zeros(tested.shape), np.zeros(tested.shape)
    slopes[tested] = regressions.slopes[of_kept_nodes]
    deviations[tested] = regressions.deviations[of_kept_nodes]
    return np.column_stack([regressions.fits["intercept"][kept], slopes]), slopes * deviations


def _category_splits(
    data: TrainingSet, ranks: CategoryRanks, split_column: np.ndarray, threshold: np.ndarray
) -> np.ndarray:
    """Turns thresholds on ranks back into sets of categories."""
    splits = np.empty(len(split_column), object)
    for index, category_ranks in ranks.items():
        codes = np.append(np.arange(len(category_ranks)), np.nan)
        code_ranks = np.append(category_ranks, data.columns[index].fill)
        for node in np.flatnonzero(split_column == index):
            splits[node] = CategorySplit(codes, code_ranks > threshold[node])
    return splits
