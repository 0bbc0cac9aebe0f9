"""Bayesian networks by enumeration of the whole joint distribution, so for small ones only.

Variables are numbered. A table has an axis for each parent and last its own. A row has states, or -1 if missing.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Parents = Sequence[Sequence[int]]


def joint(parents: Parents, tables: Sequence[np.ndarray]) -> np.ndarray:
    product = np.ones([table.shape[-1] for table in tables])
    for child, table in enumerate(tables):
        states = np.indices(product.shape)
        product *= table[tuple(states[[*parents[child], child]])]
    return product


def with_evidence(whole: np.ndarray, row: np.ndarray) -> np.ndarray:
    """The joint distribution, with 0 wherever it contradicts the row."""
    agreeing, kept = tuple(slice(None) if state < 0 else state for state in row), np.zeros_like(whole)
    kept[agreeing] = whole[agreeing]
    return kept


def posterior(whole: np.ndarray, row: np.ndarray, variables: Sequence[int]) -> np.ndarray:
    kept = with_evidence(whole, row)
    return np.einsum(kept, list(range(kept.ndim)), list(variables)) / kept.sum()


def log_likelihood(whole: np.ndarray, rows: np.ndarray) -> float:
    return sum(math.log(with_evidence(whole, row).sum()) for row in rows)


def expected_counts(parents: Parents, tables: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    whole = joint(parents, tables)
    return [np.sum([posterior(whole, row, [*own, child]) for row in rows], axis=0) for child, own in enumerate(parents)]


def em_step(parents: Parents, tables: Sequence[np.ndarray], rows: np.ndarray, prior: float = 0) -> list[np.ndarray]:
    counts = [own + prior for own in expected_counts(parents, tables, rows)]
    return [own / own.sum(axis=-1, keepdims=True) for own in counts]


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def gradient_step(
    parents: Parents, tables: Sequence[np.ndarray], rows: np.ndarray, rate: float, prior: float = 0
) -> list[np.ndarray]:
    """A step of plain gradient ascent in softmax coordinates."""
    counts = [own + prior for own in expected_counts(parents, tables, rows)]
    return [
        softmax(np.log(table) + rate * (own - table * own.sum(axis=-1, keepdims=True)))
        for table, own in zip(tables, counts, strict=True)
    ]


def posterior_mean(parents: Parents, n_states: Sequence[int], rows: np.ndarray, prior: float) -> list[np.ndarray]:
    """What Gibbs sampling estimates: the Dirichlet means of each completion, weighted by its probability."""
    missing, means, log_chances = np.nonzero(rows < 0), [], []
    for states in itertools.product(*(range(n_states[variable]) for variable in missing[1].tolist())):
        filled = rows.copy()
        filled[missing] = states
        counts = [tally(filled, n_states, [*own, child]) + prior for child, own in enumerate(parents)]
        means.append([own / own.sum(axis=-1, keepdims=True) for own in counts])
        log_chances.append(sum(map(log_beta, counts)))
    chances = softmax(np.array(log_chances) - max(log_chances))
    return [np.tensordot(chances, own, 1) for own in zip(*means, strict=True)]


def gaussian(parents: Parents, mode: Sequence[np.ndarray], rows: np.ndarray, prior: float) -> tuple[float, np.ndarray]:
    """Laplace's ln P(rows), and the standard errors of all cells end to end, by differences around the mode."""
    free = [(child, cell) for child, table in enumerate(mode) for cell in np.ndindex(table.shape) if cell[-1]]

    def moved(steps: np.ndarray) -> list[np.ndarray]:
        logits = [np.log(table) for table in mode]
        for (child, cell), step in zip(free, steps, strict=True):
            logits[child][cell] += step
        return list(map(softmax, logits))

    def height(steps: np.ndarray) -> float:
        tables = moved(steps)
        log_prior = sum(prior * np.log(table).sum() - log_beta(np.full(table.shape, prior)) for table in tables)
        return log_likelihood(joint(parents, tables), rows) + log_prior

    size = 1e-3
    steps = size * np.eye(len(free))
    bends = [[height(a - b) + height(b - a) - height(a + b) - height(-a - b) for b in steps] for a in steps]
    covariance = np.linalg.inv(np.array(bends) / (2 * size) ** 2)
    slopes = np.array([np.concatenate(moved(a), None) - np.concatenate(moved(-a), None) for a in steps]) / (2 * size)
    evidence = height(np.zeros(len(free))) + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    return evidence, np.sqrt(np.diag(slopes.T @ covariance @ slopes))


def tally(rows: np.ndarray, n_states: Sequence[int], members: Sequence[int], weights: Any = 1) -> np.ndarray:
    counts = np.zeros([n_states[member] for member in members])
    np.add.at(counts, tuple(rows[:, members].T), weights)
    return counts


def log_beta(counts: np.ndarray) -> float:
    """The logarithm of the Dirichlet integral, summed over the rows of a table."""
    lgamma = np.vectorize(math.lgamma)
    return float(lgamma(counts).sum() - lgamma(counts.sum(axis=-1)).sum())


def completions(whole: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every complete row, and how often it is expected among the rows: what structural EM scores a graph on."""
    expected = np.sum([posterior(whole, row, range(whole.ndim)) for row in rows], axis=0)
    return np.array(list(np.ndindex(whole.shape))), expected.ravel()


def family_score(
    rows: np.ndarray,
    n_states: Sequence[int],
    child: int,
    parents: Sequence[int],
    equivalent_sample_size: float = 0,
    weights: Any = 1,
) -> float:
    """BDeu of complete rows, or without a sample size BIC."""
    counts = tally(rows, n_states, [*parents, child], weights).reshape(-1, n_states[child])
    if equivalent_sample_size:
        prior = np.full(counts.shape, equivalent_sample_size / counts.size)
        return log_beta(prior + counts) - log_beta(prior)
    likelihood = sum(count * math.log(count / row.sum()) for row in counts for count in row if count)
    return likelihood - (counts.size - len(counts)) * math.log(counts.sum()) / 2


def neighbours(arcs: np.ndarray) -> Iterator[np.ndarray]:
    """The acyclic graphs with one arc added, removed or reversed. A graph is a boolean matrix, by child and parent."""
    for child, parent in np.ndindex(arcs.shape):
        for reverse in (False, True) if arcs[child, parent] else (False,):
            other = arcs.copy()
            other[child, parent] ^= True
            other[parent, child] |= reverse
            if not np.linalg.matrix_power(other, len(other)).any():
                yield other


def k2(rows: np.ndarray, n_states: Sequence[int], order: Sequence[int], equivalent_sample_size: float = 0) -> Parents:
    parents: list[list[int]] = [[] for _ in order]
    for position, child in enumerate(order):
        while True:
            own = parents[child]
            choices = [own, *([*own, other] for other in order[:position] if other not in own)]
            scores = np.array([family_score(rows, n_states, child, some, equivalent_sample_size) for some in choices])
            parents[child] = choices[np.argmax(scores >= scores.max() - 1e-11 * len(rows))]
            if parents[child] is own:
                break
    return parents


def augmenting_tree(rows: np.ndarray, n_states: Sequence[int]) -> list[tuple[int, int]]:
    """The (parent, child) arcs of most mutual information given the last variable, by Prim's algorithm."""
    n = len(n_states) - 1

    def information(arc: tuple[int, int]) -> float:
        counts = tally(rows, n_states, [*arc, n])
        independent = counts.sum(0, keepdims=True) * counts.sum(1, keepdims=True) / counts.sum((0, 1))
        return float((counts[counts > 0] * np.log(counts[counts > 0] / independent[counts > 0])).sum())

    inside, arcs = [0], []
    while len(inside) < n:
        arcs.append(max(((a, b) for a in inside for b in range(n) if b not in inside), key=information))
        inside.append(arcs[-1][1])
    return arcs
