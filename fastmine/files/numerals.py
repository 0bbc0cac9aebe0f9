"""The ways in which files spell numbers."""

import contextlib
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.opening import SAMPLE_ROWS
from fastmine.files.strings import (
    MISSING_UNLESS_TEXT,
    blanked,
    characters,
    joined,
    matches,
    offsets_and_bytes,
    translated,
    trimmed,
)

UNITS = "$€£¥%"
LONG = 2**53  # from here on, a float does not hold every integer
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
_AS_ASCII |= str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}\xa0\u202f\u2009", "-'   ")
_WHOLE = {  # by decimal mark; the last way to group digits is India's
    ".": r"\d+|[1-9]\d?\d?(?:[, ']\d\d\d)+|[1-9]\d?(?:,\d\d)+,\d\d\d",
    ",": r"\d+|[1-9]\d?\d?(?:[. ']\d\d\d)+",
}
_NUMBER = {
    mark: re.compile(
        rf"(?P<sign>[-+(]?)(?:(?P<unit>[{UNITS}]) ?(?P<late_sign>[-+(]?))?"
        rf"(?P<digits>(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity)"
        rf"(?: ?(?P<late_unit>[{UNITS}]))?(?P<end>[-)]?)",
        re.IGNORECASE | re.ASCII,
    )
    for mark, whole in _WHOLE.items()
}
_FORMATTED = re.compile(rf"-?([$€£¥] ?)?-?\d[\d., ']*?( ?[{UNITS}])?")
_CLEAR_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")  # which cannot group thousands
_AS_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}  # accountants put a negative number in brackets, or its sign last
_TO_FLOATS, _TO_INTEGERS = pc.CastOptions(pa.float64()), pc.CastOptions(pa.int64())  # made once, for wide tables


def read_number(cell: str, decimal: str) -> tuple[list[str], Any]:
    """The traits and the value of a cell. It has none if it is no number."""
    found = _NUMBER[decimal].fullmatch(cell if cell.isascii() else cell.translate(_AS_ASCII))
    if not found:
        return [], None
    sign, unit, late_sign, digits, late_unit, end = found.groups("")
    if sign + late_sign + end not in _SIGNS or (unit and late_unit):
        return [], None
    sign = _SIGNS[sign + late_sign + end]
    traits, digits = ["number", unit or late_unit or "no unit"], digits.translate(_AS_PYTHON[decimal])
    if not end:
        traits.append("leading zero" if cell[0] == "0" and cell[1:2].isdigit() else "quantity")
    if "%" in traits:  # with an exponent, 12.3% is the very float that 0.123 is; a division may miss the last bit
        is_plain = digits.replace(".", "").isdigit()
        return [*traits, "fraction"], float(f"{sign}{digits}e-2") if is_plain else float(sign + digits) / 100
    if not digits.isdigit():
        return [*traits, "fraction"], float(sign + digits)
    if len(digits) > 19 or not -(2**63) <= (whole := int(sign + digits)) < 2**63:
        return [*traits, "beyond 64 bits"], float(sign + digits)
    return [*traits, "long"] if abs(whole) >= LONG else traits, whole


def decimal_mark(table: pa.Table, separator: str | None) -> str | None:
    """The mark with which more of the first cells of some column of numbers can be read. A point wins."""
    has_comma = has_both = is_unclear = False
    for column in table.itercolumns():
        text = characters(cells := joined(column[:SAMPLE_ROWS])) if column.type == pa.string() else b""
        if b"." not in text and (has_comma or b"," not in text):
            continue
        if b"," not in text and _CLEAR_POINT.fullmatch(cells[0].as_py() or ""):
            return "."
        shapes = Counter(translated(trimmed(cells).drop_null(), b"23456789", b"11111111").to_pylist())  # they are few
        fits = Counter[str]()
        for shape, count in shapes.items():
            if shape.lower() not in MISSING_UNLESS_TEXT:
                fits["".join(mark for mark in ".," if read_number(shape, mark)[0])] += count
        if 2 * fits[""] < fits.total():
            if fits["."] > fits[","]:
                return "."
            has_comma |= fits[","] > 0
            has_both |= fits[","] > 0 and b"." in text
            is_unclear |= fits[","] == 0 and b"." in text
    # Between commas, 1.929 is likelier to be a fraction than "1,2" is.
    return "," if has_comma and (has_both or not is_unclear or separator != ",") else None


def plain_numbers(cells: pa.Array, decimal: str | None) -> pa.Array | None:
    """Numbers with nothing but a sign and this mark. Other cells give None or raise `ArrowInvalid`."""
    starts, data = offsets_and_bytes(cells)
    text = data.tobytes()
    zeros = (data.take(starts[:-1], mode="clip") == ord("0")).nonzero()[0]
    seconds = starts.take(zeros) + 1
    are_codes = (seconds < starts.take(zeros + 1)) & (data.take(seconds, mode="clip") >= ord("0"))  # 007 or 0x1F
    if np.count_nonzero(are_codes) or (decimal != "." and b"." in text):
        return None
    if decimal == "," and b"," in text:
        return pc.call_function("cast", [translated(cells, b",", b".")], _TO_FLOATS)
    is_whole = not (b"." in text or b"e" in text or b"E" in text)
    return pc.call_function("cast", [cells], _TO_INTEGERS if is_whole else _TO_FLOATS)


def as_floats(cells: pa.Array, marks: str) -> np.ndarray:
    """NaN for each cell that is not a plain number with one of these decimal marks."""
    is_plain = matches(cells, rf"^-?(0|[1-9]\d*)([{marks}]\d*)?([eE][-+]?\d+)?$")
    return np.asarray(pc.replace_substring(blanked(cells, ~is_plain), ",", ".").cast(pa.float64()))


def formatted_numbers(cells: pa.Array, first: str, decimal: str) -> pa.Array | None:
    """Numbers such as -$1,234.50, if all have the unit of the `first`, and in the same place."""
    if not (found := _FORMATTED.fullmatch(first)) or all(found.groups()):
        return None
    before, after = found.groups("")
    pattern = rf"^-?{re.escape(before)}-?({_WHOLE[decimal]})([{decimal}]\d+)?{re.escape(after)}$"
    if pc.all(pc.match_substring_regex(cells, pattern)).as_py():
        for mark in set(before + after + ".,' ") - {decimal, "%"}:
            cells = pc.replace_substring(cells, mark, "")
        with contextlib.suppress(pa.ArrowInvalid):
            return plain_numbers(pc.replace_substring(cells, "%", "e-2"), decimal)
    return None
