"""Exact inference a row at a time, in logarithms, on a junction tree of just that row's missing variables.

A pass from the leaves to the roots gives the likelihood. A pass back gives expected counts, the most probable
explanation, or a draw from the posterior.
"""

import math

import numpy as np

from fastmine_kernels.bayes.junction import NONE, JunctionTree, connect, keep_ancestors, open_clique, place, turn
from fastmine_kernels.bayes.layout import NetworkLayout, exponentiate, pick
from fastmine_kernels.runtime.jit import helper, inline, kernel
from fastmine_kernels.runtime.streams import draw, uniform

# What to find besides each row's likelihood. From COUNTS on, the tasks concern every variable.
LIKELIHOOD, POSTERIOR, COUNTS, EXPLANATION, DRAW = range(5)


@inline
def _fill_terms(
    tree: JunctionTree, n_tables: int, n_inputs: int, log_tables: np.ndarray, messages: np.ndarray, terms: np.ndarray
) -> None:
    """The logarithm of the product of the inputs, for each state of the open clique's variable."""
    for state in range(len(terms)):
        term = 0.0
        for source in range(n_tables):
            term += log_tables[place(tree, source, state)]
        for source in range(n_tables, n_inputs):
            term += messages[place(tree, source, state)]
        terms[state] = term


@helper
def _collect(
    layout: NetworkLayout,
    tree: JunctionTree,
    row: np.ndarray,
    variable: int,
    log_tables: np.ndarray,
    messages: np.ndarray,
    terms: np.ndarray,
    maximise: bool,
) -> None:
    clique = tree.cliques[variable]
    n_tables, n_inputs = open_clique(layout, tree, row, variable)
    for entry in range(clique.place, clique.place + clique.size):
        _fill_terms(tree, n_tables, n_inputs, log_tables, messages, terms)
        top, total = exponentiate(terms)
        messages[entry] = top if maximise or total <= 1 else top + math.log(total)
        turn(layout, tree, variable, n_inputs)


@helper
def _distribute(
    layout: NetworkLayout,
    tree: JunctionTree,
    row: np.ndarray,
    variable: int,
    log_tables: np.ndarray,
    messages: np.ndarray,
    terms: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Shares out the posterior of a clique's separator among its tables' counts and its children's separators."""
    clique = tree.cliques[variable]
    n_tables, n_inputs = open_clique(layout, tree, row, variable)
    for entry in range(clique.place, clique.place + clique.size):
        if shares[entry] > 0:
            _fill_terms(tree, n_tables, n_inputs, log_tables, messages, terms)
            for state in range(len(terms)):
                share = shares[entry] * math.exp(terms[state] - messages[entry])
                for source in range(n_tables):
                    counts[place(tree, source, state)] += share
                for source in range(n_tables, n_inputs):
                    shares[place(tree, source, state)] += share
            shares[entry] = 0
        turn(layout, tree, variable, n_inputs)


@helper
def _decide(
    layout: NetworkLayout,
    tree: JunctionTree,
    row: np.ndarray,
    variable: int,
    log_tables: np.ndarray,
    messages: np.ndarray,
    terms: np.ndarray,
    filled: np.ndarray,
    point: float,
) -> int:
    """A state for a variable whose separator is filled: the one at a point in [0, 1), or for NaN the likeliest."""
    n_tables, n_inputs = open_clique(layout, tree, row, variable)
    for at in range(tree.cliques[variable].width):
        for source in range(n_inputs):
            tree.places[source] += filled[tree.separators[variable, at]] * tree.strides[at + 1, source]
    _fill_terms(tree, n_tables, n_inputs, log_tables, messages, terms)
    total, best = exponentiate(terms)[1], 0
    for state in range(len(terms)):
        best = state if terms[state] > terms[best] else best
    return best if math.isnan(point) else pick(terms, point * total)


@kernel(unrolls=False)
def solve_rows(
    layout: NetworkLayout,
    tree: JunctionTree,
    task: int,
    target: int,
    log_tables: np.ndarray,
    rows: np.ndarray,
    chosen: np.ndarray,
    weights: np.ndarray,
    seed: int,
    work: np.ndarray,
    log_likelihoods: np.ndarray,
    posteriors: np.ndarray,
    counts: np.ndarray,
    filled: np.ndarray,
) -> None:
    """Does a task for the chosen rows.

    `work` is three rows of zeros. A row with more cells than one of those is passed over, and so is an impossible one
    once its likelihood is known.
    """
    for index in chosen:
        row, cliques = rows[index], tree.cliques
        keep_ancestors(layout, cliques, row, target, task >= COUNTS)
        n_steps, cells = connect(layout, tree, row)
        if cells > work.shape[1]:
            continue
        messages, shares, total = work[0], work[1], 0.0
        for variable in range(len(row)):
            if cliques[variable].kept and cliques[variable].home == NONE:
                total += log_tables[cliques[variable].base]
        for variable in tree.steps[:n_steps]:
            terms = work[2, : layout.n_states[variable]]
            _collect(layout, tree, row, variable, log_tables, messages, terms, task == EXPLANATION)
            if cliques[variable].width == 0:
                total += messages[cliques[variable].place]
        log_likelihoods[index] = total
        if total == -np.inf or task == LIKELIHOOD:
            continue
        if task == POSTERIOR:  # the target went last, so the terms are still its own
            out, total = posteriors[index], 0.0
            for state in range(len(out)):
                out[state] = work[2, state] if row[target] < 0 else state == row[target]
                total += out[state]
            for state in range(len(out)):
                out[state] /= total
            continue
        if task == COUNTS:
            for variable in range(len(row)):
                if cliques[variable].home == NONE:
                    counts[cliques[variable].base] += weights[index]
        for step in range(n_steps - 1, -1, -1):
            variable = tree.steps[step]
            terms = work[2, : layout.n_states[variable]]
            if task == COUNTS:
                if cliques[variable].width == 0:
                    shares[cliques[variable].place] = weights[index]
                _distribute(layout, tree, row, variable, log_tables, messages, terms, shares, counts)
            else:
                point = uniform(draw(draw(np.uint64(seed), index), variable)) if task == DRAW else np.nan
                states = filled[index]
                states[variable] = _decide(layout, tree, row, variable, log_tables, messages, terms, states, point)
