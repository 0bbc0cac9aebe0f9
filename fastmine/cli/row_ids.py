"""Finds the columns that only number or name the rows, which the commands do not learn from.

In a file that is sorted by its target, such a column predicts the training rows perfectly, and new rows not at all.
"""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import click

use_option = click.option(
    "--use", multiple=True, metavar="COLUMN", help="Learn from a column although it looks like a row id. Repeatable."
)

_ID_WORDS = re.compile(
    r"\b((u|uu|gu|p|row|user|customer|patient|order)?id|idno|identifier|idx|key|pk|no|nr|rownames?|rownum|seqno)$"
    r"|^(index|unnamed|(row|serial|seq|obs|record|case)( number| num| index)?)$"
)
_MEASURE_WORDS = re.compile(
    r"\b(t|yr|time\w*|year\w*|(step|date|season|quarter|month|week|day|hour|minute|second|sec|period|epoch|tick"
    r"|cycle|round|wave|iteration|generation|trend|lag|age|rank)s?)\b"
)
_CALENDAR_RANGES = ((1500, 2100), (1900_01, 2100_12), (1900_01_01, 2100_12_31))  # years, months and days as numbers
_LEAST_DISTINCT = 0.98  # of the rows, as real files repeat a few
_FEWEST_ROWS, _FEWEST_NAMED_ROWS = 20, 5
_FIRST_ROWS = 1000
_SAMPLED_VALUES = 1 << 13
# Numbers were handed out, not measured, if chance would have repeated this many and hardly any repeat.
# A later column needs more evidence than the first, or one that follows ids, as that is where they usually stand.
_CHANCE_REPEATS_IF_FIRST, _CHANCE_REPEATS = 9, 100


def without_row_ids(frame: Any, use: Collection[str], exempt: Collection[str] = ()) -> Any:
    """A table in memory, less the columns that `find_row_ids` finds."""
    found = find_row_ids(lambda names: [frame[names]], list(frame.columns), len(frame), use, exempt)
    return frame.drop(columns=found)


def find_row_ids(
    read: Callable[[list[str]], Iterable[Any]],
    names: Sequence[str],
    n_rows: int,
    use: Collection[str],
    exempt: Collection[str] = (),
) -> list[str]:
    """Finds the columns to leave out, and tells the user. `read` yields some columns of the table, a frame at a time.

    The user has asked to `use` some columns. Those that are `exempt`, such as the target, are no inputs.
    """
    from fastmine.files.errors import find_column

    inputs = [name for name in names if name not in exempt]
    used = {find_column(name, names) for name in use}
    first_rows = next(iter(read(inputs))).iloc[:_FIRST_ROWS]
    profiles = {name: _Profile(n_rows) for name in inputs if name not in used and _may_be_id(first_rows[name])}
    if not profiles:
        return []
    for frame in read(list(profiles)):
        for name, profile in profiles.items():
            profile.add(frame[name].dropna())
    found: list[str] = []
    for name, profile in profiles.items():
        if _is_row_id(name, [other for other in inputs if other not in found], profile):
            found.append(name)
    if len(found) == len(inputs):  # there is nothing else to learn from, so the user must mean these
        return []
    for name in found:
        advice = f"To learn from it, add --use {shlex.quote(name)}"
        click.echo(f"Left out the column {name!r}, which only identifies the rows. {advice}", err=True)
    return found


def _may_be_id(values: Any) -> bool:
    if getattr(values.dtype, "ordered", False):
        return False
    is_whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and (values.dropna() % 1 == 0).all())
    is_text = values.dtype.kind == "O" and all(isinstance(value, str) for value in values.dropna().iloc[:1])
    return (is_whole or is_text) and values.nunique() >= 0.9 * len(values)


class _Profile:
    """A summary of a column that takes little memory, and does not depend on the order of the rows.

    Repeats are counted among the values that a hash picks, since it picks all copies of a value or none.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_rows, self.one_in = n_rows, 1 + n_rows // _SAMPLED_VALUES
        self.n_known = self.n_sampled = 0
        self.sample: Any = ()  # the distinct hashes
        self.is_text, self.is_whole = False, True
        self.ends: list[int] = []  # the least and the greatest number
        self.step = 0  # the greatest common divisor of the numbers' differences

    def add(self, values: Any) -> None:
        import numpy as np
        from pandas.util import hash_pandas_object

        if values.empty or not self.is_whole:
            return
        self.is_text = values.dtype.kind == "O"
        if values.dtype.kind == "f":
            self.is_whole = bool(((values % 1 == 0) & (values.abs() < 2**63)).all())
            if not self.is_whole:
                return
        if not self.is_text:
            values = values.astype("int64")
            ends = [*self.ends, int(values.min()), int(values.max())]
            self.step = int(np.gcd.reduce(values.to_numpy() - ends[0], initial=self.step))
            self.ends = [min(ends), max(ends)]
        hashes = hash_pandas_object(values, index=False, categorize=False).to_numpy()
        sampled = hashes[hashes % self.one_in == 0]
        self.sample = np.union1d(np.asarray(self.sample, np.uint64), sampled)
        self.n_known += len(values)
        self.n_sampled += len(sampled)

    @property
    def n_distinct(self) -> float:
        return self.n_known * len(self.sample) / max(self.n_sampled, 1)


def _is_row_id(name: str, inputs: Sequence[str], profile: _Profile) -> bool:
    if not profile.is_whole or profile.n_distinct < _LEAST_DISTINCT * profile.n_rows:
        return False
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()  # "PassengerId" has two
    is_named_id = bool(_ID_WORDS.search(words))
    # The names that fastmine, R and spreadsheets give to a column without one.
    is_unnamed = name in ("...1", "#") or (name == "x0" and "x1" not in inputs)
    if profile.n_rows < (_FEWEST_NAMED_ROWS if is_named_id or is_unnamed else _FEWEST_ROWS):
        return False
    if profile.is_text:
        return True
    if _MEASURE_WORDS.search(words) or name == "x":
        return False
    low, high = profile.ends
    if any(first <= low and high <= last for first, last in _CALENDAR_RANGES):
        return words.split()[-1:] == ["id"]
    if is_named_id or is_unnamed:
        return True
    by_chance = profile.n_known**2 / (2 * (high - low + 1))
    needed = _CHANCE_REPEATS_IF_FIRST if name == inputs[0] else _CHANCE_REPEATS
    # Numbers with a wider step, such as doses of 5, 10 and 15, are the settings of an experiment.
    return profile.step == 1 and by_chance >= max(needed, 10 * (profile.n_known - profile.n_distinct))
