"""M5 and M5P: grow a regression tree, fit each node on what is tested below it, prune, and smooth."""

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.binary import TreeParams, grow_tree
from fastmine.engine.dataset import MAX_LEVELS, build_dataset
from fastmine.engine.tree import LEAF, Tree
from fastmine.model_tree.equations import Equations, EquationTerm
from fastmine.model_tree.inputs import Inputs, Nodes, Settings, Source, Subsets, numeric_source
from fastmine.table import Table
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.structure import survivors
from fastmine_kernels.model_tree import classic as kernels

MAX_TERMS = 1000
_LEAST_DEVIATION = 0.05  # of the root's, in a node that is split
_NEGLIGIBLE_ERROR = 1e-5  # of the root's deviation
_TASK_WORK = 1 << 23


def fit_classic(table: Table, y: np.ndarray, settings: Settings, weka: bool) -> tuple[Tree, Equations]:
    _refuse_many_terms(table)
    n_threads, matrix = settings.n_threads, table.matrix(settings.n_threads, "F")
    inputs, places = Inputs.of(table, [], y), {}
    for index, column in enumerate(table.schema.columns):
        if column.is_nominal:
            source, places[index] = _ordered_source(index, matrix[:, index], len(column.categories), inputs.y)
        else:
            source = numeric_source(index, matrix[:, index])
        inputs.sources.append(source)

    working, deviation = inputs.working_table(), float(inputs.y.std())
    criterion = criteria.M5P if weka else criteria.SDR
    plan = TreeParams(
        criterion,
        min_rows_to_split=settings.min_rows_to_split,
        min_rows=settings.min_rows,
        min_gain=-np.inf,
        min_impurity=(_LEAST_DEVIATION * deviation) ** criteria.POWERS[criterion],
    )
    grown, _ = grow_tree(build_dataset(working, MAX_LEVELS, n_threads), inputs.y, None, 0, plan, n_threads)

    n_rows = grown.n_node_samples.astype(np.int64)
    in_leaves = np.where(grown.feature == LEAF, n_rows, 0)
    starts = np.cumsum(in_leaves) - in_leaves
    by_leaf = np.argsort(grown.map_leaves(working, lambda leaves: leaves, n_threads) * len(y) + np.arange(len(y)))
    threshold = grown.threshold.copy()
    for index in places:  # a category that is not in the node goes right if it ranks above all that go left
        splits = np.flatnonzero(grown.feature == index)
        ends = np.stack([starts[splits], starts[splits] + n_rows[splits + 1]], axis=1).ravel()
        threshold[splits] = np.maximum.reduceat(inputs.sources[index].values[by_leaf], ends)[::2]
    terms, tested = _tested_terms(inputs, places, grown, threshold, settings.linear)

    design, row_places = np.empty((len(y), len(terms) + 1)), np.empty_like(by_leaf)
    row_places[by_leaf] = np.arange(len(y))
    inputs.fill_design(terms, row_places, design, n_threads)
    fits, variance, found = _regress(design, starts, n_rows, tested, weka, n_threads)

    pruned, kept = np.zeros(len(fits), bool), np.empty(len(fits), bool)
    if settings.prune:
        kernels.prune(grown.children_right, n_rows, fits, weka, _NEGLIGIBLE_ERROR * deviation, pruned)
    pruned |= grown.depth >= settings.max_depth
    survivors(grown.parent, pruned, kept)
    own, deviations = np.zeros((2, np.count_nonzero(kept), 1 + len(terms)))
    own[:, 0] = fits["intercept"][kept]
    own[:, 1:][tested[kept]], deviations[:, 1:][tested[kept]] = found[kept.repeat(tested.sum(axis=1))].T

    coefficients = own.copy()
    if settings.smooth:
        parent = (np.cumsum(kept) - 1)[grown.parent[kept]]
        kernels.smooth(parent, n_rows[kept], own, np.ones(len(own)), coefficients)
    nodes = Nodes(
        depth=grown.depth[kept],
        source=np.where(pruned, LEAF, grown.feature)[kept],
        threshold=threshold[kept],
        n_rows=n_rows[kept],
        mean=grown.value.ravel()[kept],
        variance=variance[kept],
        coefficients=coefficients,
        bounds=np.tile([-np.inf, np.inf], (len(own), 1)),
        effects=(own * deviations)[:, 1:],
    )
    subsets: Subsets = {}
    for index, place in places.items():
        codes, ranks = np.append(np.arange(len(place)), np.nan), np.append(place, inputs.sources[index].hole)
        for node in np.flatnonzero(nodes.source == index).tolist():
            subsets[node] = codes, ranks > nodes.threshold[node]
    tree = inputs.tree(nodes, subsets)
    return tree, inputs.equations(nodes, terms, tree)


def _refuse_many_terms(table: Table) -> None:
    counts = [len(column.categories) - 1 if column.is_nominal else 1 for column in table.schema.columns]
    if sum(counts) > MAX_TERMS:
        most = table.schema.names[np.argmax(counts)]
        cause = f", {max(counts):,} of them from the categories of {most!r}" if max(counts) > 1 else ""
        raise ValueError(
            f"The methods 'm5' and 'm5p' take at most {MAX_TERMS:,} terms, and X gives {sum(counts):,}{cause}. "
            "Drop columns, or use method='auto'."
        )


def _ordered_source(index: int, codes: np.ndarray, n_categories: int, y: np.ndarray) -> tuple[Source, np.ndarray]:
    """A nominal column as ranks by mean target, with its mode in its holes; and each category's rank."""
    holes, n_categories = np.isnan(codes), max(n_categories, 1)
    mode = np.bincount(codes[~holes].astype(np.intp), minlength=n_categories).argmax()
    filled = np.where(holes, mode, codes).astype(np.intp)
    counts = np.bincount(filled, minlength=n_categories)
    means = np.where(counts, np.bincount(filled, y, n_categories) / np.maximum(counts, 1), y.mean())
    place = np.argsort(np.argsort(means, kind="stable")).astype(np.float64)
    return Source(index, place[filled], place[mode], bool(holes.any())), place


def _tested_terms(
    inputs: Inputs, places: dict[int, np.ndarray], grown: Tree, threshold: np.ndarray, linear: bool
) -> tuple[list[EquationTerm], np.ndarray]:
    """The terms that the tree tests, and for each node which of them are tested at or below it."""
    sloped = [source.column for source in inputs.sources if linear and source.has_slope]
    splits = np.flatnonzero(np.isin(grown.feature, sloped))
    columns = grown.feature[splits].astype(np.int64)
    ranks = np.where(inputs.table.schema.nominal[columns], threshold[splits], 0).astype(np.int64)
    tests, term_of = np.unique(columns * (MAX_TERMS + 1) + ranks, return_inverse=True)
    terms = []
    for index, rank in (divmod(test, MAX_TERMS + 1) for test in tests.tolist()):
        source = inputs.sources[index]
        if index in places:
            codes = tuple(np.flatnonzero(places[index] > rank).tolist())
            terms.append(EquationTerm(index, codes, 0.0, float(source.hole > rank), source.saw_missing))
        else:
            terms.append(source.term())
    tested = np.zeros((grown.node_count, len(terms)), bool)
    tested[splits, term_of] = True
    kernels.spread_upwards(grown.parent, tested)
    return terms, tested


def _regress(
    design: np.ndarray, starts: np.ndarray, n_rows: np.ndarray, tested: np.ndarray, weka: bool, n_threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's fit and variance; and the coefficient and deviation of each of their terms, end to end."""
    counts = tested.sum(axis=1)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    fits, variances, found = np.empty(len(starts), kernels.FIT), np.empty(len(starts)), np.empty((offsets[-1], 2))
    work = np.cumsum((n_rows + 8 * counts) * (counts + 4.0) ** 2)
    edges = [0, *(np.flatnonzero(np.diff(work // _TASK_WORK)) + 1), len(starts)]

    def regress(task: int) -> None:
        part, room = slice(edges[task], edges[task + 1]), kernels.new_room(design.shape[1])
        outputs = fits[part], variances[part], found[offsets[part.start] :]
        while not kernels.regress(design, starts[part], n_rows[part], tested[part], weka, room, *outputs):
            threads.heed_interrupt()
        advance(1)

    with progress("fitting equations", len(edges) - 1) as advance:
        threads.run(regress, range(len(edges) - 1), n_threads)
    return fits, variances, found
