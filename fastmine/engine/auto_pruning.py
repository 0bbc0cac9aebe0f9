"""`prune="auto"`: the `ccp_alpha` of cost-complexity pruning, cross-validated on a sample of the rows.

What a split gains by chance hardly depends on the size of the table. So an alpha that is found on a sample, in units of
one row's impurity, serves the whole table, and the out-of-core trees can find it too.
"""

import numpy as np

from fastmine.core import threads
from fastmine.engine.binary import TreeParams, grow_tree, rescaled_for_sums
from fastmine.engine.dataset import HISTOGRAM_ITEMS, build_dataset
from fastmine.engine.pruning import losses_by_alpha
from fastmine.engine.tree import Tree
from fastmine.table import Table
from fastmine.table.targets import stratified_folds

_N_FOLDS = 5
_MIN_ROWS_TO_PRUNE = 30  # with fewer, the folds are too small to tell one alpha from another
# Limits on the sample.
_MOST_ROWS = 20_000
_FEWEST_ROWS = 4_000
_MOST_CELLS = 2_000_000
_STEPS_PER_DOUBLING = 3  # among the alphas that are tried


def sample_size(n_rows: int, n_columns: int) -> int:
    return min(n_rows, _MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // n_columns))


def sample_rows(n_rows: int, size: int) -> np.ndarray:
    """Always the same rows, in order."""
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def choose_alpha(
    sample: Table,
    y: np.ndarray,
    weights: np.ndarray | None,
    n_classes: int,
    params: TreeParams,
    n_rows: int,
    n_threads: int,
) -> float:
    """The `ccp_alpha` for a table of `n_rows`, from a sample of it whose weights are positive."""
    if sample.n_rows < _MIN_ROWS_TO_PRUNE:
        return 0.0
    folds = stratified_folds(y, _N_FOLDS, np.random.default_rng(0))
    dataset = build_dataset(sample, HISTOGRAM_ITEMS // max(n_classes, 1), n_threads)

    def grow(fold: int) -> Tree:
        return grow_tree(dataset.select(folds != fold, 1), y, weights, n_classes, params, 1)[0]

    trees = threads.run(grow, range(_N_FOLDS), n_threads)
    # From an alpha that keeps every split up to one that keeps none.
    halvings = np.arange(_STEPS_PER_DOUBLING * (sample.n_rows.bit_length() + 8))[::-1] / _STEPS_PER_DOUBLING
    alphas = np.append(0.0, max(tree.impurity[0] for tree in trees) * 0.5**halvings)
    row_weights = np.ones(len(y)) if weights is None else weights / weights.max()
    unit = 1.0 if n_classes else rescaled_for_sums(y, np.abs(y).max())[1]
    losses = np.zeros(len(alphas))
    for fold, tree in enumerate(trees):
        rows = np.flatnonzero(folds == fold)
        leaves = tree.apply(sample.with_rows(rows))
        losses += losses_by_alpha(tree, _node_losses(tree, leaves, y[rows], row_weights[rows], n_classes, unit), alphas)
    best = np.flatnonzero(losses <= losses.min() + 1e-9 * losses.max())
    return float(alphas[best[len(best) // 2]]) * sample.n_rows / n_rows


def _node_losses(
    tree: Tree, leaves: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int, unit: float
) -> np.ndarray:
    """What each node would lose, as a leaf, on the held-out rows that pass it.

    For classes that is the errors plus the Brier score. By errors alone, a rare class would leave only the root.
    """
    nodes, starts = tree.paths(leaves)
    lengths, values = np.diff(starts), tree.value[:, 0]
    y, weights = y.repeat(lengths), weights.repeat(lengths)
    if n_classes:
        brier = 1 - 2 * values[nodes, y] + np.square(values).sum(axis=1)[nodes]
        losses = (tree.best_class[nodes] != y) + brier
    else:
        losses = np.square(values[nodes, 0] / unit - y / unit)
    return np.bincount(nodes, weights * losses, tree.node_count)
