"""What the cells of a column look like, as tallies of bounded size that add up from block to block."""

import datetime
import functools
import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files import dates, numerals
from fastmine.files.strings import matches, zero_padded

MANY = 21  # distinct cells are counted no further
MISSING = pa.array(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?"])
# These may be categories, so they are holes only among numbers, booleans and dates. Any letter case counts.
_MISSING_UNLESS_TEXT = pa.array(
    [*pc.ascii_lower(MISSING).to_pylist(), "none", "missing", "-nan", "n.a.", "-", "--", ".", "\N{EN DASH}"]
)
_YEARS_AHEAD = 10  # a two-digit year that lands later than this may well be of the last century


class Notation(NamedTuple):
    decimal: str | None  # None if the file does not show it
    continental: bool = False  # the file's separator suggests that a point may mark thousands
    date_format: str | None = None
    first_year: int | None = None


class Tally(NamedTuple):
    """The cells of a column that have some trait."""

    rows: int = 0
    examples: frozenset[str] = frozenset()
    first_row: int = 0
    first: str = ""

    def plus(self, other: "Tally", offset: int = 0) -> "Tally":
        is_earlier = other.rows and (not self.rows or other.first_row + offset < self.first_row)
        first = (other.first_row + offset, other.first) if is_earlier else (self.first_row, self.first)
        return Tally(self.rows + other.rows, frozenset(itertools.islice(self.examples | other.examples, MANY)), *first)


_NO_CELLS = Tally()


@dataclass
class Evidence:
    n_rows: int = 0
    traits: dict[Any, Tally] = field(default_factory=dict)
    misfits: dict[str, Tally] = field(default_factory=dict)  # by date format; one that is absent fits no cell
    lengths: set[int] = field(default_factory=set)
    total: float = 0.0
    counts: Counter[str] = field(default_factory=Counter)  # of every distinct cell, but only in caseless text

    def __getitem__(self, trait: Any) -> Tally:
        return self.traits.get(trait, _NO_CELLS)

    def add(self, below: "Evidence") -> None:
        self.misfits = {
            form: self.misfits.get(form, self["known"]).plus(below.misfits.get(form, below["known"]), self.n_rows)
            for form in self.misfits | below.misfits
        }
        for trait, tally in below.traits.items():
            self.traits[trait] = self[trait].plus(tally, self.n_rows)
        self.lengths |= below.lengths
        self.n_rows += below.n_rows
        self.total += below.total
        self.counts.update(below.counts)


def is_known(cells: pa.Array) -> np.ndarray:
    return ~pc.is_in(pc.ascii_lower(cells), _MISSING_UNLESS_TEXT).to_numpy(zero_copy_only=False)


def of_values(values: pa.Array) -> Evidence:
    """The little that needs to be known of a block of plain numbers or ISO dates."""
    found = Evidence(len(values), {"known": Tally(len(values) - values.null_count)})
    if pa.types.is_timestamp(values.type):
        found.traits |= {"dated": Tally(found["known"].rows, frozenset("x")), "no number": found["known"]}
        found.traits |= dict.fromkeys(("no boolean", "no season"), found["known"])
        found.misfits[dates.ISO_ZONED if values.type.tz else dates.ISO] = Tally()
    elif found["known"].rows:
        numbers = (values.drop_null() if values.null_count else values).to_numpy()
        with np.errstate(all="ignore"):
            found.total = float(numbers.sum(dtype=float))
        found.traits["positive"] = Tally(int(np.count_nonzero(numbers > 0)))
        found.traits[numerals.NO_UNIT] = found["known"]
        if numbers.dtype.kind == "f":
            found.traits["fraction"] = Tally(1)
        elif numbers.itemsize == 8 and (numbers.max() >= 2**53 or numbers.min() <= -(2**53)):
            found.traits["long"] = Tally(1)
    return found


def of_text(column: pa.DictionaryArray, kind: str | None, notation: Notation) -> Evidence:
    """Examines each distinct cell once, as far as is needed to read it as `kind`, or to tell its kind."""
    known = np.flatnonzero(is_known(column.dictionary))
    cells, codes = column.dictionary.take(known), column.indices.fill_null(-1).to_numpy()
    counts = np.bincount(codes + 1, minlength=len(column.dictionary) + 1)[1:][known]

    @functools.cache
    def first_row(code: int) -> int:
        return int(np.argmax(codes == code))

    def tally(chosen: np.ndarray) -> Tally:
        at = np.flatnonzero(chosen)
        if not len(at):
            return Tally()
        examples = cells.take(at[:MANY]).to_pylist()  # a dictionary is in order of first sight
        return Tally(int(counts[at].sum()), frozenset(examples), first_row(int(known[at[0]])), examples[0])

    found, traits = Evidence(len(column)), dict[Any, np.ndarray](known=np.ones(len(cells), bool))
    if kind in (None, "number"):
        numeric, values = numerals.traits(cells, notation.decimal, notation.continental)
        traits |= numeric | {"padded": zero_padded(cells) & numeric["number"]}
        found.lengths = set(pc.unique(pc.binary_length(cells.filter(numeric["number"]))).to_pylist())
        with np.errstate(all="ignore"):
            found.total = float((values * counts).sum())
    if kind in (None, "boolean"):
        traits["no boolean"] = ~matches(cells, "(?i)^(true|false|0|1)$" if kind else "(?i)^(true|false)$")
    if kind in (None, "date"):
        dated, fits = _date_traits(cells, kind is not None, notation)
        traits |= dated
        found.misfits = {form: tally(~fit) for form, fit in fits.items()}
    if kind in (None, "duration"):
        timed = dates.durations(cells.to_pandas()).notna().to_numpy() if kind else matches(cells, dates.TIME_SHAPE)
        traits |= {"timed": timed, "untimed": ~timed}
    if kind is None:
        traits["no code"] = ~matches(cells, "^[A-Z]{2}$")
    found.traits = {trait: tally(chosen) for trait, chosen in traits.items()}
    return found


def _date_traits(cells: pa.Array, required: bool, notation: Notation) -> tuple[dict[Any, Any], dict[str, np.ndarray]]:
    """The traits, and the cells that each format fits."""
    dated = matches(cells, f"{dates.SHAPE}|{dates.MONTH_SHAPE}")
    traits: dict[Any, np.ndarray] = {"dated": dated, "undated": ~dated, "no season": ~matches(cells, dates.SEASON)}
    traits["nanoseconds"] = matches(cells, r":\d\d\.\d{7}")
    tried = np.flatnonzero(dated | (required or notation.date_format is not None))
    if not len(tried):
        return traits, {}
    texts = cells.take(tried).to_pandas().set_axis(tried)
    found = {
        form: days.reindex(range(len(cells))) for form, days in dates.readings(texts, notation.date_format).items()
    }
    for form, days in found.items():
        if "%y" in form and notation.first_year is None:
            traits["far ahead", form] = (days.dt.year > datetime.date.today().year + _YEARS_AHEAD).to_numpy()
    whole = [form for form, days in found.items() if days.notna().all()]
    for form, other in itertools.permutations(whole, 2):
        traits["differs", form, other] = (found[form] != found[other]).to_numpy()
    return traits, {form: days.notna().to_numpy() for form, days in found.items()}
