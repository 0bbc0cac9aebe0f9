"""The tables of a known structure, from complete or incomplete rows.

A prior is a pseudo-count for each cell. Every method aims at (count + prior) / (the row's total), which is the mean of
a Dirichlet posterior, and its mode in log-odds.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from fastmine.bayes.graph import Graph
from fastmine.bayes.inference import Inference, ProbabilityTables
from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine_kernels.bayes.layout import gibbs_sweep
from fastmine_kernels.bayes.rows import COUNTS

_SMOOTHING = 0.01  # the share of the uniform distribution in a start that must have no zeros


class TableFit(NamedTuple):
    tables: np.ndarray
    history: list[float]  # the log-likelihood at the start and after each step
    converged: bool = True


class NetworkData:
    """Rows under a graph. The complete ones are counted once."""

    def __init__(self, graph: Graph, rows: np.ndarray, weights: np.ndarray | None, n_threads: int) -> None:
        weights = np.ones(len(rows)) if weights is None else weights
        self.graph, self.n_threads, self.total_weight = graph, n_threads, float(weights.sum())
        complete: np.ndarray | slice = slice(None)  # a slice copies nothing
        incomplete: np.ndarray | slice = slice(0)
        if rows.min() < 0:
            is_incomplete = rows.min(axis=1) < 0
            complete, incomplete = ~is_incomplete, is_incomplete
        self.counts = graph.count(rows[complete], weights[complete], n_threads)
        self.incomplete, self.weights = rows[incomplete], weights[incomplete]
        self.is_complete = not len(self.incomplete)
        self.hidden = [] if self.counts.any() else np.flatnonzero(rows.max(axis=0) < 0).tolist()
        self._inference = Inference(graph, self.incomplete, COUNTS, weights=self.weights)

    def expect(self, tables: np.ndarray) -> tuple[np.ndarray, float]:
        """The expected counts, and the log-likelihood."""
        results = self._inference.run(ProbabilityTables(tables), self.n_threads)
        of_incomplete = float((results.log_likelihoods * self.weights).sum())
        return self.counts + results.counts, log_product(self.counts, tables) + of_incomplete


def log_product(powers: np.ndarray, tables: np.ndarray) -> float:
    with np.errstate(divide="ignore"):
        return float((powers * np.log(np.where(powers > 0, tables, 1))).sum())


def smooth(graph: Graph, tables: np.ndarray) -> np.ndarray:
    return (1 - _SMOOTHING) * tables + _SMOOTHING * graph.uniform()


def break_symmetry(data: NetworkData, tables: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Perturbs the children of each hidden variable that has two states which none of them tells apart."""
    graph, perturbed = data.graph, tables.copy()
    before, after = graph.split(tables), graph.split(perturbed)
    for hidden in data.hidden:
        children = [child for child, parents in enumerate(graph.parents) if hidden in parents]
        effects = [np.moveaxis(before[child], graph.parents[child].index(hidden), 0) for child in children]
        by_state = zip(*effects, strict=True)
        if len({b"".join(part.round(9).tobytes() for part in parts) for parts in by_state}) < graph.n_states[hidden]:
            for child in children:
                after[child] *= rng.uniform(0.2, 1, after[child].shape)
    return graph.normalise(perturbed)


def by_counting(data: NetworkData, prior: np.ndarray) -> TableFit:
    tables = data.graph.normalise(data.counts + prior)
    return TableFit(tables, [log_product(data.counts, tables)])


def by_em(data: NetworkData, tables: np.ndarray, prior: np.ndarray, max_iter: int, tol: float) -> TableFit:
    """Stops when a step raises the objective, the log-likelihood with the prior's, by less than `tol` a row."""
    counts, likelihood = data.expect(tables)
    if likelihood == -np.inf:  # EM never leaves a zero, so those that the rows contradict must go first
        tables = smooth(data.graph, tables)
        counts, likelihood = data.expect(tables)
    history, objective = [likelihood], likelihood + log_product(prior, tables)
    with progress("EM", max_iter) as advance:
        for _ in range(max_iter):
            tables = data.graph.normalise(counts + prior)
            counts, likelihood = data.expect(tables)
            history.append(likelihood)
            before, objective = objective, likelihood + log_product(prior, tables)
            if data.is_complete or abs(objective - before) < tol * data.total_weight:
                return TableFit(tables, history)
            advance(1)
    return TableFit(tables, history, converged=False)


def softmax(graph: Graph, logits: np.ndarray) -> np.ndarray:
    return graph.normalise(np.exp(np.maximum(logits - graph.by_row(logits, np.maximum), -600)))


def logit_gradient(graph: Graph, counts: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """The gradient of the log-likelihood in softmax coordinates, from the expected counts."""
    return counts - tables * graph.by_row(counts)


def by_gradient(data: NetworkData, tables: np.ndarray, prior: np.ndarray, max_iter: int, tol: float) -> TableFit:
    """Climbs in softmax coordinates, where every point is a valid table, with L-BFGS choosing the steps."""
    from scipy import optimize  # slow to import

    graph = data.graph
    tables = tables if tables.min() > _SMOOTHING**2 else smooth(graph, tables)  # the slope vanishes near zero
    counts, likelihood = data.expect(tables)
    history, objectives = [likelihood], [-likelihood - log_product(prior, tables)]
    # Rows of a table differ in their counts by orders of magnitude, and so would the curvature without these units.
    units = 1 / np.sqrt(graph.by_row(counts + prior) / graph.row_lengths.repeat(graph.row_lengths) + 1)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal likelihood
        tables = softmax(graph, point * units)
        counts, likelihood = data.expect(tables)
        return -likelihood - log_product(prior, tables), -units * logit_gradient(graph, counts + prior, tables)

    def after_step(intermediate_result: optimize.OptimizeResult) -> None:
        history.append(likelihood)
        objectives.append(intermediate_result.fun)
        advance(1)
        if len(objectives) > 3 and objectives[-4] - objectives[-1] < tol * data.total_weight:  # one step may be short
            raise StopIteration

    options = {"maxiter": max_iter, "maxfun": 30 * max_iter, "ftol": 0, "gtol": 0}
    with progress("gradient ascent", max_iter) as advance:
        found = optimize.minimize(
            loss, np.log(tables) / units, jac=True, method="L-BFGS-B", callback=after_step, options=options
        )
    return TableFit(softmax(graph, found.x * units), history, converged=found.status != 1)


def by_gibbs(
    data: NetworkData, tables: np.ndarray, prior: np.ndarray, n_sweeps: int, rng: np.random.Generator
) -> TableFit:
    """The average posterior mean over the sweeps after the first fifth."""
    graph, given, rows = data.graph, data.incomplete, data.incomplete.copy()
    layout, burn_in, total = graph.layout, n_sweeps // 5, np.zeros(graph.n_cells)
    by_member = np.argsort(layout.members, kind="stable")
    owners = np.repeat(np.arange(len(graph.names)), np.diff(layout.starts))
    uses = (
        np.array([0, *itertools.accumulate(np.bincount(layout.members))]),
        owners[by_member],
        layout.strides[by_member],
    )
    spans = threads.spans(len(rows), max(1 << 15, graph.n_cells) // len(graph.names))

    def sweep(log_tables: np.ndarray, seed: int, span: slice, counts: np.ndarray) -> None:
        gibbs_sweep(layout, uses, log_tables, given[span], rows[span], seed, span.start, counts)

    tables = smooth(graph, tables)
    graph.sample(tables, rows, int(rng.integers(2**63)), data.n_threads)
    with progress("Gibbs sampling", n_sweeps) as advance:
        for done in range(n_sweeps):
            task = functools.partial(sweep, np.log(tables), int(rng.integers(2**63)))
            posterior = prior + data.counts + graph.add_up(task, spans, data.n_threads)
            tables = graph.normalise(np.maximum(rng.standard_gamma(posterior), 1e-280))
            if done >= burn_in:
                total += graph.normalise(posterior)
            advance(1)
    return TableFit(graph.normalise(total), [])
