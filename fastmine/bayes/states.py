"""Tables and evidence as rows of state numbers, with -1 for a missing value."""

import difflib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastmine.bayes.graph import MAX_STATES
from fastmine.core import threads
from fastmine.core.text import table_row
from fastmine.files.errors import plain_name
from fastmine.table.columns import factorize, kind_of, plain_categories, sorted_order
from fastmine.table.sources import RawColumn, RawTable, open_source

MISSING, _UNKNOWN = -1, -2
_MAX_MEASURED_STATES = 32  # more distinct fractions, dates or durations than this are measurements


def listing(items: Iterable[Any]) -> str:
    shown = list(map(repr, items))
    return ", ".join(shown[:20]) + (" and more" if len(shown) > 20 else "")


def _spelling(value: Any) -> Any:
    """What is left of a value after a trip through a text file, in which "TRUE" is True and "1" is 1.0."""
    text = plain_name(str(value)).casefold()
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text


class NameIndex:
    """The variables of a network, or the states of one. A name that is not there may be another spelling of one."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = tuple(items)
        self.numbers = {item: number for number, item in enumerate(items)}

    @functools.cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.items)

    @functools.cached_property
    def dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(self.index)

    @functools.cached_property
    def _by_spelling(self) -> dict[Any, int]:
        numbers: dict[Any, int] = {}
        for number, spelling in enumerate(map(_spelling, self.items)):
            numbers[spelling] = _UNKNOWN if spelling in numbers else number
        return numbers

    def find(self, item: Any) -> int:
        if item in self.numbers:
            return self.numbers[item]
        if pd.isna(item) is True or item == "":
            return MISSING
        return self._by_spelling.get(_spelling(item), _UNKNOWN)

    def variable(self, name: Any, place: str) -> int:
        number = self.find(name) if pd.api.types.is_scalar(name) else _UNKNOWN
        if number < 0:
            close = difflib.get_close_matches(str(name), self.items, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The variables are {listing(self.items)}."
            raise ValueError(f"{place} names {name!r}, which is not a variable. {hint}")
        return number


def declare(name: str, states: Any) -> NameIndex:
    """The checked states of a variable."""
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise TypeError(f"The states of {name!r} must be a list, such as ['no', 'yes'], not {states!r}.")
    items = [state.item() if isinstance(state, np.generic) else state for state in states]
    if not 1 <= len(items) <= MAX_STATES:
        raise ValueError(f"{name!r} has {len(items):,} states, and needs from 1 to {MAX_STATES:,}.")
    for state in items:
        if not isinstance(state, str | int | float) or state != state:
            raise TypeError(f"A state of {name!r} is {state!r}. States are text, numbers or booleans.")
    if min(len(set(items)), len(set(map(str, items)))) < len(items):
        raise ValueError(f"{name!r} has the same state twice, among {listing(items)}.")
    return NameIndex(items)


def encode_evidence(variables: NameIndex, states: Sequence[NameIndex], evidence: Any, blank: np.ndarray) -> np.ndarray:
    if evidence is not None and not isinstance(evidence, Mapping | pd.Series):
        raise TypeError(f"evidence must map variables to states, and not be a {type(evidence).__name__}.")
    row = blank.copy()
    if evidence is None:
        return row
    for name, state in evidence.items():
        variable = variables.variable(name, "The evidence")
        number = states[variable].find(state) if pd.api.types.is_scalar(state) else _UNKNOWN
        if number == _UNKNOWN:
            raise ValueError(f"{name!r} has no state {state!r}. Its states are {listing(states[variable].items)}.")
        if number != MISSING:
            if row.item(variable) not in (MISSING, number):
                raise ValueError(f"The evidence gives {variables.items[variable]!r} two states. Keep one.")
            row[0, variable] = number
    return row


def encode_rows(
    variables: NameIndex,
    states: Sequence[NameIndex],
    frame: Any,
    n_threads: int,
    left_out: int | None = None,
    *,
    allow_unseen: bool = False,
) -> np.ndarray:
    """A variable that has no column, or is `left_out`, is missing in every row. So is an allowed unseen state."""
    source = open_source(frame)
    positions = _match(variables, source)

    def encode(variable: int) -> np.ndarray:
        if variable not in positions or variable == left_out:
            return np.full(source.shape[0], MISSING, np.int16)
        codes, found = factorize(source.column(positions[variable]))
        values = plain_categories(found)
        numbers = np.array([*map(states[variable].find, values), MISSING], np.int16)
        if allow_unseen:
            numbers[numbers == _UNKNOWN] = MISSING
        column = numbers.take(codes)
        if numbers.min() == _UNKNOWN and column.min() == _UNKNOWN:
            row = column.argmin()
            raise ValueError(
                f"Column {variables.items[variable]!r} holds {values[codes[row]]!r} in {table_row(row)}, "
                f"which is none of its states: {listing(states[variable].items)}. "
                "Correct it, or make it a missing value."
            )
        return column

    columns = threads.run(encode, range(len(states)), _threads_for(source, n_threads))
    return as_rows(np.array(columns), [len(own.items) for own in states])


def discover(frame: Any, n_threads: int) -> tuple[dict[str, NameIndex], list[np.ndarray]]:
    """Each column's states (those that a categorical declares, or else those seen, sorted), and their numbers."""
    source = open_source(frame)
    names = source.names or [f"x{index}" for index in range(source.shape[1])]
    found = threads.run(
        lambda index: _discover_column(names[index], source.column(index)),
        range(len(names)),
        _threads_for(source, n_threads),
    )
    return {name: states for name, (states, _) in zip(names, found, strict=True)}, [column for _, column in found]


def as_rows(columns: np.ndarray, n_states: Sequence[int]) -> np.ndarray:
    """A variable with one state is always in it. Inference counts on that."""
    columns[np.equal(n_states, 1)] = 0
    return np.ascontiguousarray(columns.T, np.int16)


def decode_rows(variables: NameIndex, states: Sequence[NameIndex], rows: np.ndarray) -> pd.DataFrame:
    columns = {
        number: pd.Categorical.from_codes(codes, dtype=states[number].dtype, validate=False)
        for number, codes in enumerate(np.ascontiguousarray(rows.T))
    }
    frame = pd.DataFrame(columns, pd.RangeIndex(len(rows)), copy=False)
    frame.columns = variables.index.view()  # pandas takes longer to index the names than to build the frame
    return frame


def _threads_for(source: RawTable, n_threads: int) -> int:
    return threads.useful_threads(n_threads, source.shape[0], nanoseconds_each=25)


def _discover_column(name: str, raw: RawColumn) -> tuple[NameIndex, np.ndarray]:
    kind = kind_of(name, raw)
    codes, found = factorize(raw)
    if not len(found):
        raise ValueError(f"Column {name!r} has no values. Drop it, or declare its states by making it a categorical.")
    is_measured = kind in ("date", "duration")
    if kind == "number":
        numbers = found.to_numpy(np.float64)
        if np.isinf(numbers).any():
            raise ValueError(f"Column {name!r} holds infinity. Replace it with a state, or with a missing value.")
        is_measured = bool((numbers % 1).any())
        if not is_measured and found.dtype.kind == "f" and abs(numbers).max() < 2**53:
            found = found.astype(np.int64)  # whole numbers that missing values have made floats
    if len(found) > (_MAX_MEASURED_STATES if is_measured else MAX_STATES):
        raise ValueError(
            f"Column {name!r} has {len(found):,} different values, too many to be the states of a variable. "
            "Cut it into intervals first (pandas.qcut, or MDLPDiscretizer), or drop it."
        )
    if isinstance(raw.dtype, pd.CategoricalDtype):
        return declare(name, plain_categories(found)), codes.astype(np.int16)
    order = sorted_order(found)
    state_of_code = np.append(order.argsort(), MISSING).astype(np.int16)
    return declare(name, plain_categories(found[order])), state_of_code.take(codes)


def _match(variables: NameIndex, source: RawTable) -> dict[int, int]:
    """The column of each variable that has one."""
    if source.names is None:
        if source.shape[1] != len(variables.items):
            raise ValueError(f"A table without names needs {len(variables.items)} columns, not {source.shape[1]}.")
        return {position: position for position in range(source.shape[1])}
    numbers = list(map(variables.find, source.names))
    positions: dict[int, int] = {}
    for position, (name, number) in enumerate(zip(source.names, numbers, strict=True)):
        if number >= 0 and (number not in positions or name in variables.numbers):
            positions[number] = position
    if not positions:
        raise ValueError(f"No column is a variable of the network, which has {listing(variables.items)}.")
    absent = [name for number, name in enumerate(variables.items) if number not in positions]
    for name, number in zip(source.names, numbers, strict=True):
        if number < 0 and (close := difflib.get_close_matches(name, absent, n=1, cutoff=0.8)):
            raise ValueError(f"Column {name!r} is not a variable, and {close[0]!r} has no column. Rename or drop it.")
    return positions
