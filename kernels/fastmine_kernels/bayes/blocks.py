"""Exact inference on one junction tree for all rows, which go through it side by side in vectors.

The numbers are plain probabilities. Every message is at most 1, so whatever underflows on the way is negligible unless
the evidence itself is nearly that improbable; such a row is passed over, and left to the logarithms of `rows`.
"""

import math
from typing import Any

import numpy as np

from fastmine_kernels.bayes.junction import NONE, JunctionTree, connect, keep_ancestors, open_clique, place, turn
from fastmine_kernels.bayes.layout import NetworkLayout
from fastmine_kernels.bayes.rows import COUNTS, POSTERIOR
from fastmine_kernels.runtime.intrinsics import lane_sum, larger, load, splat, store
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

LANES = 16
_SAFE, _NEGLIGIBLE = 1e-200, 1e-280


@inline
def _get(array: np.ndarray, entry: Any) -> Any:
    return load(array, int64(entry) * LANES, LANES)


@inline
def _put(array: np.ndarray, entry: Any, vector: Any) -> None:
    store(array, int64(entry) * LANES, vector)


@inline
def _allow(states: np.ndarray, variable: int, n_states: int, terms: np.ndarray) -> None:
    """For each state, 1 in the rows that have it or lack the value (-1), and otherwise 0."""
    given = _get(states, variable)
    for state in range(n_states):
        _put(terms, state, larger(larger(-abs(given - state) + 1.0, -given), 0.0))


@inline
def _product(
    tree: JunctionTree, n_tables: int, n_inputs: int, tables: np.ndarray, messages: np.ndarray, state: int, product: Any
) -> Any:
    factor = 1.0
    for source in range(n_tables):
        factor *= tables[place(tree, source, state)]
    for source in range(n_tables, n_inputs):
        product = product * _get(messages, place(tree, source, state))
    return product * factor


@helper
def _collect(
    layout: NetworkLayout, tree: JunctionTree, known: np.ndarray, variable: int, tables: np.ndarray, work: Any
) -> None:
    messages, _, states, terms = work
    clique, n_states = tree.cliques[variable], layout.n_states[variable]
    n_tables, n_inputs = open_clique(layout, tree, known, variable)
    _allow(states, variable, n_states, terms)
    for entry in range(clique.place, clique.place + clique.size):
        total = splat(0.0, LANES)
        for state in range(n_states):
            product = _product(tree, n_tables, n_inputs, tables, messages, state, _get(terms, state))
            total = total + product
            if clique.width == 0:  # a root leaves its joint probabilities with the evidence
                _put(terms, state, product)
        _put(messages, entry, total)
        turn(layout, tree, variable, n_inputs)


@helper
def _distribute(
    layout: NetworkLayout,
    tree: JunctionTree,
    known: np.ndarray,
    variable: int,
    tables: np.ndarray,
    work: Any,
    counts: np.ndarray,
) -> None:
    messages, shares, states, terms = work
    clique, n_states = tree.cliques[variable], layout.n_states[variable]
    n_tables, n_inputs = open_clique(layout, tree, known, variable)
    _allow(states, variable, n_states, terms)
    for entry in range(clique.place, clique.place + clique.size):
        scale = _get(shares, entry) / larger(_get(messages, entry), _NEGLIGIBLE)
        _put(shares, entry, splat(0.0, LANES))
        for state in range(n_states):
            share = _product(tree, n_tables, n_inputs, tables, messages, state, _get(terms, state)) * scale
            for source in range(n_tables):
                counts[place(tree, source, state)] += lane_sum(share)
            for source in range(n_tables, n_inputs):
                _put(shares, place(tree, source, state), _get(shares, place(tree, source, state)) + share)
        turn(layout, tree, variable, n_inputs)


@kernel(unrolls=False)
def solve_blocks(
    layout: NetworkLayout,
    tree: JunctionTree,
    task: int,
    target: int,
    tables: np.ndarray,
    seen: np.ndarray,
    known: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    work: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    log_likelihoods: np.ndarray,
    posteriors: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Finds likelihoods, posteriors or counts. `known` is -1 for every variable that has several states.

    `work` is zeros, in LANES columns: for the messages, their posteriors, the variables, and one variable's states.
    """
    messages, shares, states, terms = work
    keep_ancestors(layout, tree.cliques, seen, target, task == COUNTS)
    steps = tree.steps[: connect(layout, tree, known)[0]]
    for start in range(0, len(rows), LANES):
        block, totals = rows[start : start + LANES], log_likelihoods[start : start + LANES]
        for lane in range(len(block)):
            totals[lane] = 0
            for variable in steps:
                states[variable, lane] = block[lane, variable]
        for variable in steps:
            _collect(layout, tree, known, variable, tables, work)
            if tree.cliques[variable].width == 0:  # a root
                for lane in range(len(block)):
                    probability = messages[tree.cliques[variable].place, lane]
                    totals[lane] += math.log(probability) if probability > _SAFE else np.nan
        if task == POSTERIOR:
            for lane in range(len(block)):
                for state in range(posteriors.shape[1]):
                    posteriors[start + lane, state] = terms[state, lane] / messages[tree.cliques[target].place, lane]
        if task != COUNTS:
            continue
        for step in range(len(steps) - 1, -1, -1):
            clique = tree.cliques[steps[step]]
            if clique.width == 0:
                for lane in range(len(block)):
                    shares[clique.place, lane] = 0 if math.isnan(totals[lane]) else weights[start + lane]
            _distribute(layout, tree, known, steps[step], tables, work, counts)
        for clique in tree.cliques:
            if clique.home == NONE:
                for lane in range(len(block)):
                    counts[clique.base] += 0 if math.isnan(totals[lane]) else weights[start + lane]
