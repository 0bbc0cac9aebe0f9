"""Scores for the search of structure: BIC, and BDeu (Heckerman, Geiger and Chickering, 1995).

Both scores are differences of one function of sets of variables: a family scores f(family) - f(parents). One pass over
the rows gives f for a set and for every set that has one variable more or less.
"""

import math

import numpy as np

from fastmine_kernels.runtime.intrinsics import load, popcount, store
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

MAX_CELLS = 1 << 20  # in the table of a learnt family
BIT_LANES = 4


@helper
def _score(counts: np.ndarray, rule: tuple[float, float, float]) -> float:
    """f of a table. The rule is the rows that one count stands for, the price of a cell, and BDeu's prior or else 0."""
    scale, penalty, prior = rule
    total, cell_prior = 0.0, prior / len(counts)
    of_nothing = math.lgamma(cell_prior) if prior else 0.0
    for count in counts:
        if count > 0:
            rows = count * scale
            total += math.lgamma(cell_prior + rows) - of_nothing if prior else rows * math.log(rows)
    return total - penalty * len(counts)


@inline
def _clear(items: np.ndarray) -> None:
    for at in range(len(items)):
        items[at] = 0


@kernel()
def pack_bits(columns: np.ndarray, firsts: np.ndarray, bits: np.ndarray) -> None:
    """For each 64 rows, a word that marks them all, then from `firsts` one for each state of a variable but state 0."""
    for word in range(len(bits)):
        for variable in range(len(columns)):
            states = columns[variable, 64 * word : 64 * word + 64]
            for state in range(1, firsts[variable + 1] - firsts[variable] + 1):
                mask = 0
                for row in range(len(states)):
                    mask |= int64(states[row] == state) << row
                bits[word, firsts[variable] + state - 1] = mask
        bits[word, 0] = -1 if len(states) == 64 else (1 << len(states)) - 1


@kernel(allocates=True, unrolls=False)
def tally_bits(bits: np.ndarray, firsts: np.ndarray, members: np.ndarray, tallies: np.ndarray) -> None:
    """For each cell of the members' table, how many of its rows each column of `bits` marks."""
    masks, cells, width = np.empty((2, 66), np.int64), np.empty((2, 66), np.int64), bits.shape[1]
    for word in range(len(bits)):
        side, n_parts = 0, 1
        masks[0, 0], cells[0, 0] = bits[word, 0], 0
        for member in members:  # splits the 64 rows by each member's states, and drops the empty parts
            marks, n_split = bits[word, firsts[member] : firsts[member + 1]], np.uint64(0)
            split_masks, split_cells = masks[1 - side], cells[1 - side]
            for part in range(n_parts):
                rest, cell = masks[side, part], cells[side, part] * (len(marks) + 1)
                for state in range(len(marks)):
                    mask = rest & marks[state]
                    split_masks[n_split], split_cells[n_split] = mask, cell + state + 1
                    n_split += np.uint64(mask != 0)
                    rest ^= mask
                split_masks[n_split], split_cells[n_split] = rest, cell
                n_split += np.uint64(rest != 0)
            side, n_parts = 1 - side, int64(n_split)
        for part in range(n_parts):
            mask, to = masks[side, part], cells[side, part] * width
            for at in range(0, width, BIT_LANES):
                marked = popcount(load(bits, word * width + at, BIT_LANES) & mask)
                store(tallies, to + at, load(tallies, to + at, BIT_LANES) + marked)


@kernel(allocates=True, unrolls=False)
def score_neighbours(
    columns: np.ndarray,
    weights: np.ndarray,
    n_states: np.ndarray,
    firsts: np.ndarray,
    members: np.ndarray,
    tallies: np.ndarray,
    rule: tuple[float, float, float],
    scores: np.ndarray,
) -> None:
    """f of the members with each variable added or removed, and last f of the members. Too large a table gets NaN.

    The counts come from `tallies`, or if that is empty from the rows.
    """
    n_rows = 0 if len(tallies) else columns.shape[1]
    n_cells = most = 1
    cells = np.empty(n_rows, np.uint32)
    _clear(cells)
    for member in members:
        n_cells *= n_states[member]
        for row in range(n_rows):
            cells[row] = cells[row] * n_states[member] + columns[member, row]
    for size in n_states:
        most = max(most, size)
    own, buffer, places = np.empty(n_cells), np.empty(min(n_cells * most, MAX_CELLS)), np.empty(n_rows, np.uint32)
    for cell in range(n_cells):
        own[cell] = tallies[cell, 0] if len(tallies) else 0
    for row in range(n_rows):
        own[cells[row]] += weights[row]
    scores[-1] = _score(own, rule)

    for variable in range(len(n_states)):
        size = n_states[variable]
        if n_cells * size > MAX_CELLS:
            scores[variable] = np.nan
            continue
        counts, states = buffer[: n_cells * size], columns[variable]
        _clear(counts)
        for cell in range(len(tallies)):
            counts[cell * size] = own[cell]
            for state in range(1, size):
                counts[cell * size + state] = tallies[cell, firsts[variable] + state - 1]
                counts[cell * size] -= counts[cell * size + state]
        for row in range(n_rows):
            places[row] = cells[row] * size + states[row]
        for row in range(n_rows):
            counts[places[row]] += weights[row]
        scores[variable] = _score(counts, rule)

    stride = n_cells
    for member in members:
        span, stride = stride, stride // n_states[member]
        counts = buffer[: n_cells // n_states[member]]
        _clear(counts)
        for cell in range(n_cells):
            counts[cell // span * stride + cell % stride] += own[cell]
        scores[member] = _score(counts, rule)


@kernel(allocates=True, unrolls=False)
def best_move(
    gains: np.ndarray, arcs: np.ndarray, tabu_until: np.ndarray, now: int, record: float, margin: float
) -> tuple[int, int, bool]:
    """The child and parent of the arc whose addition, removal or (if True) reversal gains most and makes no cycle.

    Matrices are by child and parent. A tabu move counts only if it gains more than `record`. Gains within `margin`
    are equal, and the first wins. Without any move, the child is -1.
    """
    n = len(arcs)
    ancestors = np.empty((n, (n + 63) // 64), np.int64)
    distant = np.empty((n, (n + 63) // 64), np.int64)  # the ancestors by a path of two arcs or more
    children, parents, n_arcs = np.empty(n * n, np.int32), np.empty(n * n, np.int32), 0
    for child in range(n):
        _clear(ancestors[child])
        _clear(distant[child])
        for parent in range(n):
            if arcs[child, parent]:
                ancestors[child, parent >> 6] |= 1 << (parent & 63)
                children[n_arcs], parents[n_arcs] = child, parent
                n_arcs += 1
    grown = 1
    while grown:
        grown = 0
        for arc in range(n_arcs):
            for word in range(ancestors.shape[1]):
                inherited = ancestors[parents[arc], word]
                grown |= inherited & ~ancestors[children[arc], word]
                ancestors[children[arc], word] |= inherited
                distant[children[arc], word] |= inherited

    best, move = -np.inf, (-1, -1, False)
    for child in range(n):
        for parent in range(n):
            gain, free = gains[child, parent], tabu_until[child, parent] <= now
            if (
                gain > best + margin
                and (free or gain > record)
                and not ancestors[parent, child >> 6] >> (child & 63) & 1
            ):
                best, move = gain, (child, parent, False)
            if arcs[child, parent] and not distant[child, parent >> 6] >> (parent & 63) & 1:
                gain += gains[parent, child]
                if gain > best + margin and (free or gain > record):
                    best, move = gain, (child, parent, True)
    return move
