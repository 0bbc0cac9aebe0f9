"""What users declare about a network by name (variables, arcs, tables, priors, constraints), checked and numbered."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastmine.bayes.graph import Graph
from fastmine.bayes.search import ArcConstraints, parents_of
from fastmine.bayes.states import NameIndex, declare, discover, listing
from fastmine.core import parameters

_ROUNDED = 1.001e-3  # three times 0.333 is a distribution
_EXACT = 1e-12  # a row this near to 1 is left alone, so that saving and loading change no bit


def variables(states: Any, n_threads: int) -> dict[str, NameIndex]:
    if isinstance(states, list | tuple) and all(_may_be_arc(row) for row in states):
        raise TypeError(
            "The first argument gives the states, and the second the arcs: BayesianNetwork(frame, edges), or "
            "BayesianNetwork({'rain': ['no', 'yes'], ...}, edges)."
        )
    if not isinstance(states, Mapping):
        return discover(states, n_threads)[0]
    if not states:
        raise ValueError("A network needs at least one variable.")
    for name in states:
        if not isinstance(name, str):
            raise TypeError(f"The name of a variable must be text, not {name!r}.")
    return {str(name): declare(name, own) for name, own in states.items()}


def _may_be_arc(row: Any) -> bool:
    return isinstance(row, tuple | list) and len(row) == 2 and all(isinstance(name, str) for name in row)


def pairs(arcs: Any, parameter: str) -> list[tuple[Any, Any]]:
    if isinstance(arcs, str | Mapping) or not np.iterable(arcs):
        parameters.refuse(parameter, arcs, "a list of (parent, child) pairs")
    listed = sorted(arcs, key=repr) if isinstance(arcs, set | frozenset) else list(arcs)
    for arc in listed:
        if not isinstance(arc, tuple | list | np.ndarray) or len(arc) != 2:
            parameters.refuse(f"Each of {parameter}", arc, "a (parent, child) pair")
    return listed


def parents(names: NameIndex, arcs: Any, parameter: str = "edges") -> list[list[int]]:
    """Each variable's parents, in the order of the arcs."""
    found: list[list[int]] = [[] for _ in names.items]
    for arc in pairs(arcs, parameter):
        parent, child = (names.variable(name, f"The arc {tuple(arc)!r} of {parameter}") for name in arc)
        if parent in found[child] and parameter == "edges":
            raise ValueError(f"The arc {tuple(arc)!r} is given twice.")
        found[child].append(parent)
    return found


def matrix(names: NameIndex, arcs: Any, parameter: str) -> np.ndarray:
    marks = np.zeros((len(names.items),) * 2, bool)
    for child, own in enumerate(parents(names, arcs, parameter)):
        marks[child, own] = True
    return marks


def tables(graph: Graph, names: NameIndex, states: Sequence[NameIndex], given: Any) -> np.ndarray:
    """All the tables as one vector, with rounded rows scaled to sum to 1."""
    cells = _fill(graph, names, states, {} if given is None else given, "tables", graph.uniform())
    totals = graph.by_row(cells)
    faulty = ~(abs(totals - 1) <= _ROUNDED) | (cells < 0)
    if faulty.any():
        cell = faulty.argmax()
        variable = int(graph.layout.offsets.searchsorted(cell, "right")) - 1
        case = np.unravel_index(cell - graph.layout.offsets[variable], graph.shapes[variable])
        known = zip(graph.parents[variable], case, strict=False)
        where = ", ".join(f"{graph.names[parent]} = {states[parent].items[state]!r}" for parent, state in known)
        given_where = f" given {where}" if where else ""
        fault = f"include {cells[cell]:g}" if cells[cell] < 0 else f"sum to {totals[cell]:g}"
        raise ValueError(
            f"The probabilities of {graph.names[variable]!r}{given_where} {fault}. "
            "They must be at least 0 and sum to 1."
        )
    return np.where(abs(totals - 1) < _EXACT, cells, cells / totals)


def prior(graph: Graph, names: NameIndex, states: Sequence[NameIndex], given: Any, positive: bool) -> np.ndarray:
    """A pseudo-count for each cell."""
    if not isinstance(given, Mapping):
        count = float(positive) if given is None else parameters.number("prior", given, 0, 1e100, strict=positive)
        return np.full(graph.n_cells, count)
    cells = _fill(graph, names, states, given, "prior", np.full(graph.n_cells, float(positive)))
    for name, own in zip(graph.names, graph.split(cells), strict=True):
        for extreme in (own.min(), own.max()):
            parameters.number(f"The prior of {name!r}", float(extreme), 0, 1e100, strict=positive)
    return cells


def _fill(
    graph: Graph, names: NameIndex, states: Sequence[NameIndex], given: Any, parameter: str, cells: np.ndarray
) -> np.ndarray:
    if not isinstance(given, Mapping):
        parameters.refuse(parameter, given, "a dict from variable to array")
    views = graph.split(cells)
    for name, values in given.items():
        variable = names.variable(name, parameter)
        view = views[variable]
        if isinstance(values, pd.Series | pd.DataFrame):
            family = {graph.names[member]: states[member] for member in graph.families[variable]}
            values = _by_labels(values, family, f"{parameter}[{name!r}]")
        try:
            array = np.asarray(values, np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"{parameter}[{name!r}] must be an array of numbers, of shape {view.shape}.") from None
        if array.shape == (view.size // view.shape[-1], view.shape[-1]):  # a row for each case, as `table` gives
            array = array.reshape(view.shape)
        if array.shape != view.shape and not (parameter == "prior" and array.shape in ((), view.shape[-1:])):
            axes = ", ".join(repr(graph.names[member]) for member in graph.families[variable])
            raise ValueError(f"{parameter}[{name!r}] has the shape {array.shape}, and needs {view.shape}, for {axes}.")
        view[...] = array
    return cells


def _by_labels(table: pd.Series | pd.DataFrame, family: dict[str, NameIndex], place: str) -> np.ndarray:
    """The cells of a table whose levels of labels are the members of a family: by their names, or else in order."""
    axes = table.axes[1:] if len(family) == 1 and table.shape[:-1] == (1,) else table.axes  # a root's has one row
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    levels = [
        (axis.get_level_values(i), at) for axis, at in zip(axes, places, strict=True) for i in range(axis.nlevels)
    ]
    members = list(family)[-len(levels) :]
    fault = ValueError(
        f"{place} is read by its labels, which must give each set of states of {listing(family)} once. "
        "Correct them, or pass an array."
    )
    if len(levels) not in (1, len(family)):
        raise fault
    found = {}
    unnamed = iter([member for member in members if all(member != labels.name for labels, _ in levels)])
    for labels, at in levels:
        member = labels.name if labels.name in members else next(unnamed)
        found[member] = np.array([family[member].find(label) for label in labels], int)[at]
    shape = [len(family[member].items) for member in members]
    if len(found) < len(members) or any((numbers < 0).any() for numbers in found.values()):
        raise fault
    cells = np.ravel_multi_index([found[member] for member in members], shape)
    if not np.array_equal(np.sort(cells), np.arange(np.prod(shape))):
        raise fault
    return table.to_numpy().ravel()[cells.argsort()].reshape(shape)


def constraints(
    graph: Graph, names: NameIndex, required: Any, forbidden: Any, max_parents: int | None
) -> ArcConstraints:
    most = len(graph.names) if max_parents is None else parameters.integer("max_parents", max_parents, 0)
    found = ArcConstraints(matrix(names, required, "required"), matrix(names, forbidden, "forbidden"), most)
    if len(conflicts := np.argwhere(found.required & found.forbidden)):
        child, parent = conflicts[0]
        raise ValueError(f"The arc {(graph.names[parent], graph.names[child])!r} is both required and forbidden.")
    if len(crowded := np.flatnonzero(found.required.sum(axis=1) > most)):
        child = crowded[0]
        raise ValueError(f"{graph.names[child]!r} has more required parents than max_parents={most}.")
    graph.with_parents(parents_of(found.required))  # refuses a cycle
    return found


def first_arcs(constraints: ArcConstraints, n_hidden: int) -> np.ndarray:
    """The required arcs. A hidden variable (they come first) with none starts as the parent of all that it may be."""
    arcs = constraints.required.copy()
    for hidden in range(n_hidden):
        if not (constraints.required[hidden].any() or constraints.required[:, hidden].any()):
            arcs[n_hidden:, hidden] = (
                ~constraints.forbidden[:, hidden] & (arcs.sum(axis=1) < constraints.max_parents)
            )[n_hidden:]
    return arcs


def order(names: NameIndex, given: Any, constraints: ArcConstraints) -> list[int]:
    """K2's order of the variables; by default, that of the columns."""
    numbers = [names.variable(name, "order") for name in (names.items if given is None else given)]
    if sorted(numbers) != list(range(len(names.items))):
        parameters.refuse("order", given, "a list with every variable once")
    if len(backward := np.argwhere(np.triu(constraints.required[np.ix_(numbers, numbers)]))):
        child, parent = backward[0]
        arc = names.items[numbers[parent]], names.items[numbers[child]]
        raise ValueError(f"The required arc {arc!r} runs against K2's order. Give an order with its parent first.")
    return numbers
