"""The junction tree of a row's missing variables: a clique for each, in the order of their elimination.

A clique is its variable and a separator. It multiplies its inputs (tables of the network, and its children's messages)
and sums its variable out, which gives its own message. Only messages are stored. An odometer over the separator keeps
the place in each input, so a tree is a few small arrays, and is cheap enough to build anew for every row.
This is bucket elimination (Dechter, 1999), with the greedy min-fill and min-weight orders.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.bayes.layout import NetworkLayout
from fastmine_kernels.runtime.intrinsics import trailing_zeros
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel

NONE = -1
MIN_FILL, WEIGHTED_MIN_FILL, MIN_WEIGHT = HEURISTICS = range(3)  # what an elimination adds least of
_HUB = 64  # neighbours; a variable with more goes late, whatever they are
_MAX_SEPARATOR = 1024  # variables; the size of a larger one is beyond float64
_MAX_DIGITS = 40  # of a clique that is small enough to run

_CLIQUE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "rank",  # in the order of elimination
            "width",  # the variables in the separator
            "size",  # the entries in the message
            "place",  # of the message, among all
            "first_table",  # the inputs, as two linked lists
            "first_child",
            "next_sibling",
            "next_table",  # this and the next two are about the variable's table, wherever that is an input
            "home",  # the clique that takes it; NONE if its whole family is known
            "base",  # its cell for the known states, with the missing variables in their first state
            "kept",  # whether it takes part
            "digit",  # the variable's position in the odometer
            "listed",  # whether it is in the separator being gathered
        )
    ]
)


class JunctionTree(NamedTuple):
    order: np.ndarray  # of elimination; it covers the missing variables of every row
    steps: np.ndarray  # those that the current row has
    cliques: np.ndarray  # by variable
    separators: np.ndarray
    digits: np.ndarray  # the odometer; digit 0 is the clique's variable, which does not turn with the others
    places: np.ndarray  # by input
    strides: np.ndarray  # by digit and input


def new_tree(n_variables: int, order: np.ndarray) -> JunctionTree:
    return JunctionTree(
        order,
        np.empty(len(order), np.int64),
        np.zeros(n_variables, _CLIQUE),
        np.empty((n_variables, min(len(order), _MAX_SEPARATOR)), np.int32),
        np.empty(_MAX_DIGITS, np.int64),
        np.empty(2 * n_variables, np.int64),
        np.empty((_MAX_DIGITS, 2 * n_variables), np.int64),
    )


@helper
def keep_ancestors(layout: NetworkLayout, cliques: np.ndarray, row: np.ndarray, target: int, everything: bool) -> None:
    """Keeps the known variables, the target, and their ancestors. The other tables sum to 1."""
    for variable in range(len(row)):
        cliques[variable].kept = everything or row[variable] >= 0 or variable == target
    if everything:
        return
    for position in range(len(row)):
        variable = layout.parents_first[len(row) - 1 - position]
        if cliques[variable].kept:
            for at in range(layout.starts[variable], layout.starts[variable + 1] - 1):
                cliques[layout.members[at]].kept = True


@inline
def _join(links: np.ndarray, first: int, second: int) -> None:
    links[first, second >> 6] |= 1 << (second & 63)


@inline
def _are_joined(links: np.ndarray, first: int, second: int) -> bool:
    return (links[first, second >> 6] >> (second & 63)) & 1 != 0


@helper
def _neighbours(links: np.ndarray, variable: int, found: np.ndarray) -> int:
    count = 0
    for word in range(links.shape[1]):
        bits = links[variable, word]
        while bits:
            found[count] = 64 * word + trailing_zeros(bits)
            count += found[count] != variable
            bits &= bits - 1
    return count


@helper
def _cost(links: np.ndarray, n_states: np.ndarray, variable: int, found: np.ndarray, heuristic: int) -> float:
    count = _neighbours(links, variable, found)
    if count > _HUB:
        return 1e300 * count
    size, added = float(n_states[variable]), 0.0
    for i in range(count):
        size *= n_states[found[i]]
        for j in range(i):
            if not _are_joined(links, found[i], found[j]):
                added += n_states[found[i]] * n_states[found[j]] if heuristic == WEIGHTED_MIN_FILL else 1
    if heuristic == MIN_WEIGHT and added:
        return size
    return added + 1 - 1 / np.log2(2 + size)  # the size breaks ties


@kernel(allocates=True, unrolls=False)
def choose_order(
    layout: NetworkLayout,
    seen: np.ndarray,
    known: np.ndarray,
    target: int,
    everything: bool,
    heuristic: int,
    order: np.ndarray,
) -> tuple[int, float]:
    """Orders the variables that `known` lacks, with the target last. Returns their number and the cliques' cells.

    `seen` is -1 only for the variables that every row lacks.
    """
    n = len(known)
    cliques, links = np.empty(n, _CLIQUE), np.empty((n, (n + 63) // 64), np.int64)
    costs, around, found = np.empty(n), np.empty(n + 1, np.int64), np.empty(n + 1, np.int64)
    keep_ancestors(layout, cliques, seen, target, everything)
    n_missing, cells = 0, 0.0
    for variable in range(n):
        for word in range(links.shape[1]):
            links[variable, word] = 0
    for variable in range(n):
        if cliques[variable].kept:
            order[n_missing], costs[variable] = variable, NONE
            n_missing += known[variable] < 0
            for i in range(layout.starts[variable], layout.starts[variable + 1]):
                for j in range(layout.starts[variable], layout.starts[variable + 1]):
                    if known[layout.members[j]] < 0:
                        _join(links, layout.members[i], layout.members[j])
    for step in range(n_missing):
        best = step
        for at in range(step, n_missing):
            variable = order[at]
            if costs[variable] == NONE:
                costs[variable] = (
                    np.inf if variable == target else _cost(links, layout.n_states, variable, found, heuristic)
                )
            if costs[variable] < costs[order[best]]:
                best = at
        variable = order[best]
        order[best], order[step] = order[step], variable
        count, size = _neighbours(links, variable, around), float(layout.n_states[variable])
        for i in range(count):
            other, added = around[i], 0
            size *= layout.n_states[other]
            for word in range(links.shape[1]):
                added |= links[variable, word] & ~links[other, word]
                links[other, word] |= links[variable, word]
            links[other, variable >> 6] &= ~(1 << (variable & 63))
            costs[other] = NONE
            if added:
                for j in range(_neighbours(links, other, found)):
                    costs[found[j]] = NONE
        cells += size
    return n_missing, cells


@inline
def _list(tree: JunctionTree, variable: int, other: int) -> None:
    clique = tree.cliques[variable]
    if other != variable and not tree.cliques[other].listed and clique.width < tree.separators.shape[1]:
        tree.cliques[other].listed = True
        tree.separators[variable, clique.width] = other
        clique.width += 1


@helper
def connect(layout: NetworkLayout, tree: JunctionTree, row: np.ndarray) -> tuple[int, float]:
    """Builds the tree of the kept variables that a row lacks. Returns the number of steps and their cells."""
    cliques, cells = tree.cliques, 0.0
    n_steps = place = 0
    for variable in tree.order:
        clique = cliques[variable]
        if row[variable] < 0 and clique.kept:
            clique.rank, clique.width, clique.first_table, clique.first_child = n_steps, 0, NONE, NONE
            tree.steps[n_steps] = variable
            n_steps += 1
    for variable in range(len(row)):
        if cliques[variable].kept:
            base, home = layout.offsets[variable], NONE
            for at in range(layout.starts[variable], layout.starts[variable + 1]):
                member = layout.members[at]
                if row[member] >= 0:
                    base += row[member] * layout.strides[at]
                elif home == NONE or cliques[member].rank < cliques[home].rank:
                    home = member
            cliques[variable].base, cliques[variable].home = base, home
            if home != NONE:
                cliques[variable].next_table, cliques[home].first_table = cliques[home].first_table, variable
    for step in range(n_steps):
        variable = tree.steps[step]
        clique = cliques[variable]
        table, child = clique.first_table, clique.first_child
        while table != NONE:
            for at in range(layout.starts[table], layout.starts[table + 1]):
                if row[layout.members[at]] < 0:
                    _list(tree, variable, layout.members[at])
            table = cliques[table].next_table
        while child != NONE:
            for at in range(cliques[child].width):
                _list(tree, variable, int64(tree.separators[child, at]))
            child = cliques[child].next_sibling
        size, parent = 1.0, NONE
        for at in range(clique.width):
            other = tree.separators[variable, at]
            cliques[other].listed = False
            size *= layout.n_states[other]
            if parent == NONE or cliques[other].rank < cliques[parent].rank:
                parent = other
        if parent != NONE:
            clique.next_sibling, cliques[parent].first_child = cliques[parent].first_child, variable
        cells += size * layout.n_states[variable]
        clique.size, clique.place = min(size, 2.0**40), place
        place += clique.size
    return n_steps, cells


@kernel(unrolls=False)
def count_cells(layout: NetworkLayout, tree: JunctionTree, rows: np.ndarray, target: int, everything: bool) -> float:
    """The total size of the trees of all the rows."""
    cells = 0.0
    for index in range(len(rows)):
        keep_ancestors(layout, tree.cliques, rows[index], target, everything)
        cells += connect(layout, tree, rows[index])[1]
    return cells


@helper
def open_clique(layout: NetworkLayout, tree: JunctionTree, row: np.ndarray, variable: int) -> tuple[int, int]:
    """Sets the odometer to a clique's first entry. Returns how many of its inputs are tables, and how many in all."""
    cliques, clique = tree.cliques, tree.cliques[variable]
    clique.digit = 0
    for digit in range(1, clique.width + 1):
        cliques[tree.separators[variable, digit - 1]].digit, tree.digits[digit] = digit, 0
    n_inputs, table, child = 0, clique.first_table, clique.first_child
    while table != NONE:
        for digit in range(clique.width + 1):
            tree.strides[digit, n_inputs] = 0
        for at in range(layout.starts[table], layout.starts[table + 1]):
            if row[layout.members[at]] < 0:
                tree.strides[cliques[layout.members[at]].digit, n_inputs] = layout.strides[at]
        tree.places[n_inputs] = cliques[table].base
        n_inputs, table = n_inputs + 1, cliques[table].next_table
    n_tables = n_inputs
    while child != NONE:
        for digit in range(clique.width + 1):
            tree.strides[digit, n_inputs] = 0
        stride = 1
        for at in range(cliques[child].width):
            other = tree.separators[child, at]
            tree.strides[cliques[other].digit, n_inputs] = stride
            stride *= layout.n_states[other]
        tree.places[n_inputs] = cliques[child].place
        n_inputs, child = n_inputs + 1, cliques[child].next_sibling
    return n_tables, n_inputs


@inline
def turn(layout: NetworkLayout, tree: JunctionTree, variable: int, n_inputs: int) -> None:
    """Moves the odometer on to the next entry of the message."""
    for digit in range(1, tree.cliques[variable].width + 1):
        last = layout.n_states[tree.separators[variable, digit - 1]] - 1
        move = 1 if tree.digits[digit] < last else -last
        tree.digits[digit] += move
        for source in range(n_inputs):
            tree.places[source] += move * tree.strides[digit, source]
        if move == 1:
            return


@inline
def place(tree: JunctionTree, source: int, state: int) -> np.uint64:
    """Where an input is read, for a state of the clique's variable. Unsigned, to spare a test of the sign."""
    return np.uint64(tree.places[source] + state * tree.strides[0, source])
