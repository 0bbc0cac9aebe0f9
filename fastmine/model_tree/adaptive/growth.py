"""Grows the tree a level at a time. A level's nodes are cut into batches, each of which is fitted and then split.

A split's net evidence is known only once its children are fitted: it is the sum of their evidence, less the split's
penalty. One that is negative may still open the way to good splits, so growth goes on for a while, and pruning decides.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.tree import LEAF
from fastmine.model_tree.adaptive.arrays import join, matvec, residual_weights, take
from fastmine.model_tree.adaptive.extrapolation import bounds_around
from fastmine.model_tree.adaptive.priors import (
    child_priors,
    is_nearly_constant,
    revert_unproven_changes,
    root_priors,
    term_scales,
)
from fastmine.model_tree.adaptive.ridge import NodeRidge, RidgeFits, RidgePriors
from fastmine.model_tree.adaptive.rows import NodeRows
from fastmine.model_tree.adaptive.splits import SplitSearch
from fastmine.model_tree.adaptive.winsorizing import Winsorizer
from fastmine.model_tree.building import FittedNodes
from fastmine.model_tree.equations import EquationTerm
from fastmine.model_tree.training import ModelTreeParams, TrainingSet

_MAX_DEFICIT = 6.0  # growth stops once the splits on the way down have lost this much evidence
_EXACT_FIT = 1e-12  # a share of a node's sum of squares that is not worth explaining
_NEGLIGIBLE_TERM = 1e-10  # a term that explains a smaller share of the target's deviation is rounding error
_BATCH_CELLS = 1 << 19


class GrownNodes(NamedTuple):
    nodes: FittedNodes
    start: np.ndarray  # of the node's span of rows
    net_evidence: np.ndarray  # of the split that made the node
    term_means: np.ndarray


class _UnfittedNodes(NamedTuple):
    """Below the root, each left child is followed by its sibling."""

    spans: np.ndarray
    priors: RidgePriors | None  # None for the root
    penalty: np.ndarray  # of the split that made the node
    deficit: np.ndarray  # the evidence that the splits above that one have lost, and not yet won back
    usual_scales: np.ndarray  # each term's largest scale above the node, unless tests of its own column narrowed it


class _NodeStatistics(NamedTuple):
    """Of the rows as they are, before any is winsorised."""

    n_rows: np.ndarray
    means: np.ndarray  # laid out like a row, as are the variances
    variances: np.ndarray
    target_ranges: np.ndarray
    scales: np.ndarray  # by term
    usual_scales: np.ndarray


class _Regression(NamedTuple):
    priors: RidgePriors
    fits: RidgeFits
    effective_products: np.ndarray  # what was fitted: the winsorised sums of products, over the design effect
    leaf_equations: np.ndarray  # what each node predicts with, if it ends as a leaf


class AdaptiveGrower:
    def __init__(self, data: TrainingSet, terms: list[EquationTerm], params: ModelTreeParams) -> None:
        self.params, self.n_rows, self.design_effect = params, len(data.y), data.design_effect
        self.is_indicator = np.array([not term.is_number for term in terms], bool)
        self.rows = NodeRows(data, terms, params)
        self.search = SplitSearch(self.rows, data, terms)

    def grow(self) -> GrownNodes:
        """The nodes of the unpruned tree, in preorder."""
        root = _UnfittedNodes(
            spans=np.array([[0, self.n_rows]]),
            priors=None,
            penalty=np.zeros(1),
            deficit=np.zeros(1),
            usual_scales=np.zeros((1, len(self.is_indicator))),
        )
        batches, finished = [root], []
        depth, n_open_rows = 0, self.n_rows
        with progress("growing", self.n_rows) as advance:
            while batches:
                # A few batches take turns, and each shares its own passes among the threads.
                n_threads = self.params.n_threads if 2 * len(batches) > self.params.n_threads else 1
                results = threads.run(functools.partial(self._fit_and_split, depth), batches, n_threads)
                finished += [nodes for nodes, _ in results]
                level = join([children for _, children in results])
                batches = self._batches(level)
                n_rows = np.diff(level.spans).sum()
                advance(n_open_rows - n_rows)
                depth, n_open_rows = depth + 1, n_rows
        grown = join(finished)
        return take(grown, np.lexsort((grown.nodes.depth, grown.start)))

    def _batches(self, level: _UnfittedNodes) -> list[_UnfittedNodes]:
        """Runs of whole pairs of siblings, whose rows and matrices take about `_BATCH_CELLS`."""
        width = self.rows.width
        cells = (np.diff(level.spans)[:, 0] + 4 * width) * width
        batch_of_pair = np.cumsum(cells.reshape(-1, 2).sum(axis=1)) // _BATCH_CELLS
        edges = 2 * np.flatnonzero(np.diff(batch_of_pair, prepend=-1, append=-1))
        return [take(level, slice(start, stop)) for start, stop in itertools.pairwise(edges)]

    def _fit_and_split(self, depth: int, batch: _UnfittedNodes) -> tuple[GrownNodes, _UnfittedNodes]:
        """Returns the nodes of the batch, and the children of those that were split."""
        stats, products = self._statistics(batch)
        regression = self._fit(batch, stats, products)
        nodes = _as_leaves(depth, stats, regression.leaf_equations, self.is_indicator)
        net_evidence = np.zeros(1)
        if depth > 0:
            net_evidence = regression.fits.evidence.reshape(-1, 2).sum(axis=1).repeat(2) - batch.penalty
        deficit = np.maximum(batch.deficit - net_evidence, 0)

        # The search for splits works on the residuals of the nodes' own equations.
        weights = residual_weights(regression.fits.equations)
        _replace_target(products, weights)
        searched = np.flatnonzero(self._may_split(depth, stats, products[:, -1, -1], deficit))
        spans = batch.spans[searched]
        self.rows.replace_targets(spans, weights[searched])
        priors = _priors_of_children(take(stats, searched), take(regression, searched))
        splits = self.search.find(spans, products[searched], stats.scales[searched], priors.cholesky)

        parents, spans = searched[splits.nodes], spans[splits.nodes]
        nodes.split_column[parents] = splits.columns
        nodes.threshold[parents] = self.search.thresholds(spans, splits)
        nodes.category_split[parents] = self.search.category_splits(spans, splits)
        children = _UnfittedNodes(
            spans=self.rows.partition(spans, splits.columns, splits.cuts),
            priors=take(priors, splits.nodes.repeat(2)),
            penalty=splits.penalties.repeat(2),
            deficit=deficit[parents].repeat(2),
            usual_scales=self._usual_scales_below(take(stats, parents), splits.columns).repeat(2, axis=0),
        )
        return GrownNodes(nodes, batch.spans[:, 0], net_evidence, stats.means[:, 1:-1]), children

    def _statistics(self, batch: _UnfittedNodes) -> tuple[_NodeStatistics, np.ndarray]:
        """Also the sums of products, which later steps change along with the centred rows."""
        means, products, target_ranges = self.rows.centre(batch.spans)
        n_rows = batch.spans[:, 1] - batch.spans[:, 0]
        variances = np.diagonal(products, axis1=1, axis2=2) / n_rows[:, None]
        scales = term_scales(products, self.is_indicator)
        usual_scales = np.maximum(batch.usual_scales, scales)
        return _NodeStatistics(n_rows, means, variances, target_ranges, scales, usual_scales), products

    def _fit(self, batch: _UnfittedNodes, stats: _NodeStatistics, products: np.ndarray) -> _Regression:
        """Fits the equations. It winsorises the centred rows, and updates `products` to match."""
        means, scales, usual_scales = stats.means, stats.scales, stats.usual_scales
        effective = products / self.design_effect
        priors = root_priors(means, effective, scales) if batch.priors is None else batch.priors
        winsorizer = Winsorizer(self.rows, batch.spans, products, self.design_effect)
        fits = winsorizer.fit(NodeRidge(priors, means, effective))
        effective = products / self.design_effect
        fits = revert_unproven_changes(fits, priors, effective, scales, usual_scales)

        if self.params.smooth:
            leaf_equations = fits.equations.copy()
        else:
            own_priors = root_priors(means, effective, scales)
            own_fits = NodeRidge(own_priors, means, effective).fit(effective)
            leaf_equations = revert_unproven_changes(own_fits, own_priors, effective, scales, usual_scales).equations
        # Winsorising has moved the mean target. Left like that, a skewed target would be predicted too low.
        leaf_equations[:, 0] -= products[:, 0, -1] / stats.n_rows

        winsorizer.reduce_leverage()
        return _Regression(priors, fits, effective, leaf_equations)

    def _may_split(
        self, depth: int, stats: _NodeStatistics, squared_errors: np.ndarray, deficit: np.ndarray
    ) -> np.ndarray:
        params = self.params
        max_deficit = _MAX_DEFICIT if params.prune else np.inf
        return (
            (stats.n_rows >= max(params.min_samples_split, 2 * params.min_samples_leaf))
            & (depth < params.max_depth)
            & (deficit < max_deficit)
            & (squared_errors > _EXACT_FIT * stats.variances[:, -1] * stats.n_rows)
            & (stats.target_ranges[:, 0] < stats.target_ranges[:, 1])
        )

    def _usual_scales_below(self, stats: _NodeStatistics, columns: np.ndarray) -> np.ndarray:
        """A split narrows its own column for new rows too, so that term's usual scale starts afresh."""
        is_tested = np.arange(1, self.rows.size - 1) == self.search.own_terms[columns, None]
        starts_afresh = is_tested & ~is_nearly_constant(stats.scales, stats.usual_scales)
        return np.where(starts_afresh, 0.0, stats.usual_scales)


def _replace_target(products: np.ndarray, weights: np.ndarray) -> None:
    """Makes the sums of products those of the residual, in place of the target."""
    with_residuals = matvec(products, weights)
    products[:, -1, :] = with_residuals
    products[:, :, -1] = with_residuals
    products[:, -1, -1] = (with_residuals * weights).sum(axis=1)


def _priors_of_children(stats: _NodeStatistics, regression: _Regression) -> RidgePriors:
    priors, fits, products, _ = regression
    return child_priors(stats.means, products, stats.scales, fits.equations, fits.squared_changes, priors.relevance)


def _as_leaves(depth: int, stats: _NodeStatistics, equations: np.ndarray, is_indicator: np.ndarray) -> FittedNodes:
    """The nodes without splits, and with equations for rows that are not centred."""
    n_nodes = len(equations)
    term_means, term_variances = stats.means[:, 1:-1], stats.variances[:, 1:-1]
    target_varies = stats.target_ranges[:, :1] < stats.target_ranges[:, 1:]
    equations = equations * target_varies

    # A constant term goes into the intercept, but an absent category keeps its inherited slope, for new rows.
    term_varies = term_variances > 0
    is_absent = is_indicator & (term_means == 0)
    slopes = equations[:, 1:] * (term_varies | is_absent)
    is_negligible = slopes**2 * term_variances < _NEGLIGIBLE_TERM**2 * stats.variances[:, -1:]
    slopes[term_varies & is_negligible] = 0
    intercepts = stats.means[:, -1] + equations[:, 0] - (slopes * term_means).sum(axis=1)
    return FittedNodes(
        depth=np.full(n_nodes, depth, np.int32),
        split_column=np.full(n_nodes, LEAF),
        threshold=np.zeros(n_nodes),
        category_split=np.empty(n_nodes, object),
        n_rows=stats.n_rows,
        mean=stats.means[:, -1],
        variance=stats.variances[:, -1],
        coefficients=np.column_stack([intercepts, slopes]),
        bounds=bounds_around(stats.target_ranges),
        sizes=slopes * np.sqrt(term_variances),
    )
