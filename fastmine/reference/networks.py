"""Bayesian networks by enumeration of the whole joint distribution, so for small ones only.

Variables are numbered. A table has an axis for each parent and last its own. A row has states, or -1 for a hole.
"""

import math
from collections.abc import Iterator, Sequence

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


def family_score(
    rows: np.ndarray, n_states: Sequence[int], child: int, parents: Sequence[int], equivalent_sample_size: float = 0
) -> float:
    """BDeu of complete rows, or without a sample size BIC."""
    counts = np.zeros([n_states[member] for member in (*parents, child)])
    np.add.at(counts, tuple(rows[:, [*parents, child]].T), 1)
    counts = counts.reshape(-1, n_states[child])
    if equivalent_sample_size:
        prior, lgamma = equivalent_sample_size / counts.size, np.vectorize(math.lgamma)
        by_row = lgamma(prior * n_states[child]) - lgamma(prior * n_states[child] + counts.sum(axis=1))
        return float(by_row.sum() + (lgamma(prior + counts) - lgamma(prior)).sum())
    likelihood = sum(count * math.log(count / row.sum()) for row in counts for count in row if count)
    return likelihood - (counts.size - len(counts)) * math.log(len(rows)) / 2


def neighbours(arcs: np.ndarray) -> Iterator[np.ndarray]:
    """The acyclic graphs with one arc added, removed or reversed. A graph is a boolean matrix, by child and parent."""
    for child, parent in np.ndindex(arcs.shape):
        for reverse in (False, True) if arcs[child, parent] else (False,):
            other = arcs.copy()
            other[child, parent] ^= True
            other[parent, child] |= reverse
            if not np.linalg.matrix_power(other, len(other)).any():
                yield other
