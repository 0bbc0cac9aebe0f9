"""The ways in which files spell numbers."""

import functools
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.opening import SAMPLE_ROWS
from fastmine.files.strings import characters, joined, matches, offsets_and_bytes, shapes, translated, trimmed

UNITS = "$€£¥%"
EXACT_DIGITS = 15  # a float holds every integer with no more
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: "-"}  # full-width forms, and the minus
_GAP = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_UNIT = re.compile(rf"([+(-]?)[{UNITS}][{_GAP}]?(.*)|(.*?)[{_GAP}]?[{UNITS}](\)?)", re.DOTALL)
_NEGATIVE = re.compile(r"\(([\d.,].*)\)|([\d.,].*)-")  # as accountants write it
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?((({whole})([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII
    )
    for decimal, whole in {
        ".": rf"\d+|[1-9]\d?\d?([,{_GAP}]\d\d\d)+|[1-9]\d?(,\d\d)+,\d\d\d",  # the last is India's way
        ",": rf"\d+|[1-9]\d?\d?([.{_GAP}]\d\d\d)+",
    }.items()
}
_NEARLY = re.compile(r"[<>≤≥]=? ?[\d.,]+|#[A-Z/0]+[!?]")  # such as <0.5 and #DIV/0!
_TO_FLOATS, _TO_INTEGERS = pc.CastOptions(pa.float64()), pc.CastOptions(pa.int64())  # made once, for wide tables
_COMMA_TO_POINT = bytes.maketrans(b",", b".")


def traits(cell: str, decimal: str | None, doubted: str) -> tuple[str, ...]:
    """How a cell spells a number, or nothing if it does not. Without a `decimal` mark, those `doubted` are unclear."""
    digits, unit, is_bracketed = _parts(cell)
    marks = _marks(digits)
    if not marks:
        return ("word", "nearly a number") if _NEARLY.fullmatch(cell) else ()
    if (decimal or ".") not in marks:
        return ("word", "other decimal mark")
    found = ["number", unit or "no unit"] + ["bracketed"] * is_bracketed
    if decimal is None and len(marks) == 2 and any(mark in digits for mark in doubted):
        found.append("doubtful mark")
    if re.match(r"0\d", cell):
        found.append("leading zero")
    if unit == "%" or (decimal or ".") in digits or "e" in digits.lower() or "n" in digits.lower():
        found.append("fraction")
    elif len(whole := re.sub(r"\D", "", digits)) > EXACT_DIGITS:
        found += ["long"] + ["beyond 64 bits"] * (len(whole) > 19 or int(whole) >= 2**63 + digits.startswith("-"))
    return tuple(found)


def decimal_mark(table: pa.Table, separator: str | None) -> str | None:
    """The mark with which more of the first cells of some column of numbers can be read. A point wins."""
    has_comma = has_both = is_unclear = False
    for column in table.itercolumns():
        text = characters(cells := joined(column[:SAMPLE_ROWS])) if column.type == pa.string() else b""
        if b"." not in text and (has_comma or b"," not in text):
            continue
        counts = Counter[str]()
        for shape, count in Counter(shapes(trimmed(cells)).to_pylist()).items():
            counts[_marks(_parts(shape)[0]) if shape else "missing"] += count
        n_points, n_commas = counts["."], counts[","]
        if n_points + n_commas + counts[".,"] <= counts[""]:
            continue
        if n_points > n_commas:
            return "."
        has_comma |= n_commas > 0
        has_both |= n_commas > 0 and b"." in text
        is_unclear |= n_commas == 0 and b"." in text
    # Between commas, 1.929 is likelier to be a fraction than "1,2" is.
    return "," if has_comma and (has_both or not is_unclear or separator != ",") else None


def plain_values(cells: pa.Array, decimal: str | None, doubted: str) -> pa.Array | None:
    """Numbers as Python writes them, but for a decimal comma. Other cells give None or raise `ArrowInvalid`."""
    starts, data = offsets_and_bytes(cells)
    text = data.tobytes()
    if b"." in text and (decimal == "," or (decimal is None and "." in doubted)):
        return None
    zeros = (data.take(starts[:-1], mode="clip") == ord("0")).nonzero()[0]
    seconds = starts.take(zeros) + 1
    if np.count_nonzero((seconds < starts.take(zeros + 1)) & (data.take(seconds, mode="clip") >= ord("0"))):
        return None  # 007 or 0x1F
    if decimal == "," and b"," in text:
        return pc.call_function("cast", [translated(cells, _COMMA_TO_POINT)], _TO_FLOATS)
    return pc.call_function(
        "cast", [cells], _TO_FLOATS if b"." in text or b"e" in text or b"E" in text else _TO_INTEGERS
    )


def values(cells: pa.Array, decimal: str | None, target: pa.DataType) -> pa.Array:
    """Cells that `traits` has found to be numbers."""
    if not characters(cells).isascii():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    text, written = characters(cells), cells
    for mark in f"{UNITS}{_GAP}+)" + ("." if decimal == "," else ","):
        if mark.encode() in text:
            cells = pc.replace_substring(cells, mark, "")
    cells = translated(cells, bytes.maketrans(b",(", b".-"))
    if b"-" in text and pc.ends_with(cells, "-").true_count:
        cells = pc.replace_substring_regex(cells, "^(.*)-$", r"-\1")
    if b"%" not in text:
        return cells.cast(target)
    # With an exponent, 12.3% is the very float that 0.123 is; a division may be off in the last bit.
    is_plain = pa.array(~matches(written, "(?i)[en]"))
    exact = pc.if_else(is_plain, pc.binary_join_element_wise(cells, "e-2", ""), cells).cast(target)
    return pc.if_else(is_plain, exact, pc.divide(exact, 100.0))


@functools.lru_cache(maxsize=1 << 12)
def _parts(cell: str) -> tuple[str, str, bool]:
    """A cell without its unit and an accountant's signs; the unit; and whether it had such signs."""
    digits, unit = cell.translate(_AS_ASCII), ""
    if with_unit := _UNIT.fullmatch(digits):
        unit = next(mark for mark in UNITS if mark in digits)
        digits = "".join(with_unit.groups(""))
    negative = _NEGATIVE.fullmatch(digits)
    return ("".join(negative.groups("")) if negative else digits), unit, bool(negative)


@functools.lru_cache(maxsize=1 << 12)
def _marks(digits: str) -> str:
    """The decimal marks with which this is a number."""
    return "".join(mark for mark, number in _NUMBER.items() if number.fullmatch(digits))
