"""A column of text as what it means: numbers, booleans, dates or text."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files import dates
from fastmine.files.errors import ReadError, plain_name

KINDS = ("number", "text", "boolean", "date", "duration")

_MISSING = pa.array(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?"])
# These may be categories, so they are holes only among numbers, booleans and dates. Any letter case counts.
_MISSING_UNLESS_TEXT = pa.array(
    [*pc.ascii_lower(_MISSING).to_pylist(), "none", "missing", "n.a.", "-", "--", ".", "\N{EN DASH}"]
)
_PADDED = pa.array(["00", "0:"])  # text that starts with a zero and another digit sorts between these
_SAMPLE_ROWS = 1000
_UNIT = "[$€£¥%]"
_GAP = "[ '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
# Such as (300.00), 12.50-, <0.5, 1,23,456.00 and #DIV/0!
_NEARLY_NUMBER = rf"^(\({_UNIT}?[\d.,]+\)|[\d.,]+-|[<>≤≥]=? ?[\d.,]+|-?\d\d?(,\d\d)+,\d{{3}}(\.\d+)?|#[A-Z/0]+[!?])$"
_NUMBER_BY_DECIMAL = {
    decimal: rf"(?i)^[+-]?(((\d+|[1-9]\d{{0,2}}(([{group}]|{_GAP})\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+)"
    r"(e[+-]?\d+)?|inf|infinity)$"
    for decimal, group in (".,", ",.")
}


class Notation(NamedTuple):
    decimal: str | None  # None if the file does not show it
    continental: bool = False  # the file's separator suggests that a point may mark thousands
    date_format: str | None = None


class _Distinct(NamedTuple):
    """The distinct cells of a column, so that each is examined once."""

    name: str
    cells: pa.Array
    codes: np.ndarray  # each row's index among them, or -1
    counts: np.ndarray

    def spread(self, values: pd.Series) -> pd.Series:
        return pd.Series(values.array.take(self.codes, allow_fill=True), copy=False).infer_objects()

    def quote(self, chosen: np.ndarray) -> str:
        index = int(chosen.argmax())
        return (
            f"Column {self.name!r} holds {self.cells[index].as_py()[:60]!r} in row {np.argmax(self.codes == index) + 1}"
        )

    def are_strays(self, odd: np.ndarray) -> bool:
        """Whether the `odd` cells are slips in a column of the others' type, and no sign that it is text."""
        n_odd, n_rows = self.counts[odd].sum(), self.counts.sum()
        rare = n_odd <= max(3, n_rows // 20) and 2 * n_odd < n_rows
        return bool(rare or (odd.sum() <= 3 and (~odd).sum() > 20))

    def refuse(self, odd: np.ndarray, among: str) -> ReadError:
        return ReadError(
            f"{self.quote(odd)}, among {among}. Correct or empty that cell. If the column is text,",
            "types",
            {self.name: "text"},
        )


def evident_decimal(columns: Iterable[pa.ChunkedArray]) -> str | None:
    """The decimal mark, if the first rows of some column can be read with only one of the two."""
    shown = set()
    for column in columns:
        if not pc.any(pc.match_substring_regex(column[:_SAMPLE_ROWS], r"\d[.,]|[.,]\d")).as_py():
            continue
        sample = _without_unit(_blank(column[:_SAMPLE_ROWS], _MISSING_UNLESS_TEXT, fold=True).drop_null())
        point, comma = (_matches(sample, _NUMBER_BY_DECIMAL[mark]) for mark in ".,")
        if 2 * np.sum(point | comma) > len(sample) and point.sum() != comma.sum():
            if point.sum() > comma.sum():
                return "."
            shown.add(",")
    return shown.pop() if shown else None


def parse(name: str, column: pa.ChunkedArray, kind: str | None, notation: Notation) -> pd.Series:
    """Reads trimmed cells as `kind`, or as what they all are."""
    if kind in (None, "number") and (numbers := _plain_numbers(column, notation)) is not None:
        return numbers
    if kind != "text":
        distinct = _distinct(name, column)
        for parser in (_PARSERS[kind],) if kind else (_numbers, _booleans, _dates):
            if (values := parser(distinct, notation, kind is not None)) is not None:
                return distinct.spread(values)
        # Among two-letter codes, NA is Namibia or North America.
        column = _blank(column, _MISSING[1:] if _matches(distinct.cells, "^[A-Z]{2}$").all() else _MISSING)
    if not pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        found = pc.unique(column).drop_null()
        column = pa.array(map(plain_name, found.to_pylist()), pa.string()).take(pc.index_in(column, found))
    return column.to_pandas()


def convert(name: str, column: pa.ChunkedArray, kind: str | None, notation: Notation) -> pd.Series:
    """A column from a file that has types, changed only if it is not of the `kind` asked for."""
    held = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_text = held in (pa.string(), pa.large_string(), pa.string_view())
    is_number = pa.types.is_integer(held) or pa.types.is_floating(held) or pa.types.is_decimal(held)
    if kind is not None and kind != "text" and is_text:
        return parse(name, trimmed(column.cast(pa.string())), kind, notation)
    if kind == "text" and (is_number or pa.types.is_boolean(held)):
        column = column.cast(pa.string())
    elif pa.types.is_decimal(held):
        column = column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
    return column.to_pandas(
        date_as_object=False, types_mapper={pa.bool_(): pd.BooleanDtype()}.get if column.null_count else None
    )


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells without the spaces around them, and null for an empty one."""
    column = pc.utf8_trim_whitespace(column)
    lengths = pc.binary_length(column)
    return pc.if_else(pc.equal(lengths, 0), None, column) if pc.min(lengths).as_py() == 0 else column


def _blank(column: pa.ChunkedArray, spellings: pa.Array, *, fold: bool = False) -> pa.ChunkedArray:
    missing = pc.is_in(pc.ascii_lower(column) if fold else column, spellings)
    return pc.if_else(missing, None, column) if pc.any(missing).as_py() else column


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _distinct(name: str, column: pa.ChunkedArray) -> _Distinct:
    known = _blank(column, _MISSING_UNLESS_TEXT, fold=True)
    encoded = known.dictionary_encode().combine_chunks()
    codes = encoded.indices.fill_null(-1).to_numpy()
    return _Distinct(name, encoded.dictionary, codes, np.bincount(codes + 1, minlength=1)[1:])


def _plain_numbers(column: pa.ChunkedArray, notation: Notation) -> pd.Series | None:
    """The usual case, quickly: every cell is a number as Python writes one."""
    if notation.decimal == "," or (notation.decimal is None and notation.continental):
        return None
    try:
        _blank(column[:_SAMPLE_ROWS], _MISSING).cast(pa.float64())  # a cast is slow to fail
        return None if _zero_padded(column).any() else _cast(_blank(column, _MISSING))
    except pa.ArrowInvalid:
        return None


def _zero_padded(cells: pa.Array) -> np.ndarray:
    between = pc.and_(pc.greater_equal(cells, _PADDED[0]), pc.less(cells, _PADDED[1]))
    return between.fill_null(False).to_numpy(zero_copy_only=False)


def _cast(cells: pa.Array) -> pd.Series | None:
    """Integers if all are written so, or else floats. None for integers so long that they can only be codes."""
    floats = cells.cast(pa.float64())
    if cells.null_count == len(cells) or not pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "+-"))).as_py():
        return floats.to_pandas()
    largest = pc.max(pc.abs(floats)).as_py()
    if largest >= 2**63:
        return None
    integers = floats.cast(pa.int64()) if largest < 2**53 else pc.ascii_ltrim(cells, "+").cast(pa.int64())
    return integers.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if largest >= 2**53 else None)


def _without_unit(cells: pa.Array) -> pa.Array:
    """Drops a currency or percent sign, if the column has just one."""
    signed = cells.filter(_matches(cells, _UNIT))
    if len(signed):
        [unit, *_] = re.findall(_UNIT, signed[0].as_py())
        if unit != "%" or len(signed) == len(cells):  # 5% beside 0.05 is on another scale
            cells = pc.replace_substring_regex(cells, rf"^([+-]?)[{unit}] ?|{_GAP}?[{unit}]$", r"\1")
    return pc.replace_substring(cells, "\N{MINUS SIGN}", "-")


def _numbers(distinct: _Distinct, notation: Notation, required: bool) -> pd.Series | None:
    cells = _without_unit(distinct.cells)
    fits = {mark: _matches(cells, pattern) for mark, pattern in _NUMBER_BY_DECIMAL.items()}
    odd = ~(fits["."] | fits[","])
    if odd.any():
        quantities = len(cells) > 20 and 2 * _matches(cells.filter(odd), _NEARLY_NUMBER).sum() > odd.sum()
        if required or quantities or distinct.are_strays(odd):
            raise distinct.refuse(odd, "numbers")
        return None
    padded = _zero_padded(cells)
    if padded.any() and not required:
        alone = distinct.counts[padded].sum() == 1 and distinct.counts.sum() >= 20
        if alone and len(pc.unique(pc.binary_length(cells))) > 1:
            raise distinct.refuse(padded, "numbers without a leading zero")
        return None

    decimal = notation.decimal or "."
    doubtful = ~fits[decimal]
    if notation.decimal is None:
        doubtful |= fits[","] & _matches(cells, "[.,]" if notation.continental else ",")
    if doubtful.any():
        other = "," if decimal == "." else "."
        raise ReadError(
            f"{distinct.quote(doubtful)}, which leaves the decimal mark in doubt. Make the file's numbers agree, "
            f"and give the mark: if it is {other!r},",
            "decimal",
            other,
        )
    cells = pc.replace_substring_regex(cells, f"{_GAP}|[{',' if decimal == '.' else '.'}]", "")
    cells = pc.replace_substring(cells, ",", ".")
    numbers = _cast(cells)
    return cells.cast(pa.float64()).to_pandas() if numbers is None and required else numbers


def _booleans(distinct: _Distinct, _: Notation, required: bool) -> pd.Series | None:
    odd = ~_matches(distinct.cells, "(?i)^(true|false|0|1)$" if required else "(?i)^(true|false)$")
    if odd.any():
        if required:
            raise distinct.refuse(odd, "booleans")
        return None
    truths = _matches(distinct.cells, "(?i)true|1")
    return pd.Series(truths, dtype="boolean" if (distinct.codes < 0).any() else bool)


def _dates(distinct: _Distinct, notation: Notation, required: bool) -> pd.Series | None:
    if not (required or notation.date_format or 2 * _matches(distinct.cells, dates.SHAPE).sum() > len(distinct.cells)):
        return None
    readings = dates.readings(distinct.cells.to_pandas(), notation.date_format)
    (best_format, best), *others = readings.items()
    odd = best.isna().to_numpy()
    if odd.any():
        if required or distinct.are_strays(odd):
            raise distinct.refuse(odd, f"dates written as {best_format}")
        if 2 * _matches(distinct.cells, dates.SHAPE).sum() > len(distinct.cells) and not odd.all():
            raise distinct.refuse(odd, f"dates written in another way, as {best_format}")
        return None
    for other_format, other in others:
        if other.notna().all() and not other.equals(best):
            raise ReadError(
                f"{distinct.quote((other != best).to_numpy())}, which may be {best_format} or {other_format}. "
                "Give the format: for the first,",
                "date_format",
                best_format,
            )
    return best


def _durations(distinct: _Distinct, _: Notation, required: bool) -> pd.Series:
    durations = pd.to_timedelta(distinct.cells.to_pandas(), errors="coerce")
    odd = durations.isna().to_numpy() | _matches(distinct.cells, _NUMBER_BY_DECIMAL["."])  # a bare number has no unit
    if odd.any():
        raise distinct.refuse(odd, "durations such as '1 days 02:30:00'")
    return durations


_PARSERS: dict[str, Callable[[_Distinct, Notation, bool], pd.Series | None]] = {
    "number": _numbers,
    "boolean": _booleans,
    "date": _dates,
    "duration": _durations,
}
