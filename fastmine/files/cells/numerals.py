"""The ways in which files spell numbers."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.cells.strings import MISSING_UNLESS_TEXT, blanked, holds_any, mapped, matches, raw

_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
_AS_ASCII |= str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}\xa0\u202f\u2009", "-'   ")
_CURRENCY = "[$€£¥]"
_DIGITS = {  # by decimal mark; the last way to group them is India's
    ".": r"(?:\d+|[1-9]\d?\d?(?:[, ']\d\d\d)+|[1-9]\d?(?:,\d\d)+,\d\d\d)(?:\.\d*)?|\.\d+",
    ",": r"(?:\d+|[1-9]\d?\d?(?:[. ']\d\d\d)+)(?:,\d*)?|,\d+",
}


def _pattern(mark: str, unit: str) -> str:
    """Accountants put a negative number in brackets, or its sign last."""
    amount = rf"(?:{unit} ?)?(?:(?:{_DIGITS[mark]})(?:e[-+]?\d+)?|inf|infinity)(?: ?{unit})?"
    return rf"(?i)^(?:{unit} ?)?(?:[-+]?{amount}|\({amount}\)|{amount}-)$"


NUMBER = {mark: re.compile(_pattern(mark, "[$€£¥%]")) for mark in ".,"}


class Numbers(NamedTuple):
    """A way to read cells, as integers or floats."""

    mark: str = "."
    unclear: str = ""  # if the file does not show its decimal mark: those that may just as well group thousands
    unit: str = ""  # a currency sign may be left out, but % may not
    takes_codes: bool = False  # such as 007, and integers beyond 64 bits
    kind: str = "number"

    def read(self, cells: pa.Array) -> pa.Array:
        if not self.takes_codes:
            cells = blanked(cells, _start_as_codes(cells))
        with contextlib.suppress(pa.ArrowInvalid):
            if not self.unit and (plain := self._read_plain(cells)) is not None:
                return plain
        cells = self._as_plain(cells)
        is_huge = _are_huge(cells)
        if holds_any(cells, b".eEiI") or (self.takes_codes and is_huge.any()):
            return blanked(cells, is_huge & (not self.takes_codes)).cast(pa.float64())
        return blanked(cells, is_huge).cast(pa.int64())

    def is_other_mark(self, cell: str) -> bool:
        """Whether a cell is a number, but perhaps only with the other decimal mark."""
        return is_number(cell) and not (NUMBER[self.mark].match(cell) and set(self.unclear).isdisjoint(cell))

    def _read_plain(self, cells: pa.Array) -> pa.Array | None:
        """Arrow is many times faster, if all cells are numbers with nothing but a sign and the mark."""
        data = raw(cells)[0]
        text = data.tobytes()
        if data.max(initial=0) > ord("9") and text.translate(None, b"0123456789.,+-eE"):
            return None
        if (self.mark == "," or "." in self.unclear) and b"." in text:
            return None
        if not any(character in text for character in f"{self.mark}eE".encode()):
            return cells.cast(pa.int64())
        numbers = (pc.replace_substring(cells, ",", ".") if self.mark == "," else cells).cast(pa.float64())
        return None if reach(numbers, 2.0**63) else numbers

    def _as_plain(self, cells: pa.Array) -> pa.Array:
        """Each number as Python would spell it, and null for other cells."""
        if raw(cells)[0].max(initial=0) > 127 and matches(cells, f"[{''.join(map(chr, _AS_ASCII))}]").any():
            cells = mapped(cells, as_ascii, pa.string())
        fits = matches(cells, _pattern(self.mark, f"[{self.unit}]" if self.unit else r"[^\s\S]"))
        if self.unclear:
            fits &= ~matches(cells, f"[{self.unclear}]")
        if self.unit == "%":
            fits &= matches(cells, "^[^eEiI]*%[^eEiI]*$")
        cells = blanked(cells, ~fits)
        signs = pa.array(["", "-"]).take(matches(cells, r"^\D*[-(]|-$").view(np.int8))
        cells = pc.utf8_trim(cells, f"+-() {self.unit}")
        for character in " '" + ("," if self.mark == "." else "."):
            cells = pc.replace_substring(cells, character, "") if holds_any(cells, character.encode()) else cells
        cells = pc.replace_substring(cells, ",", ".") if self.mark == "," else cells
        # With an exponent, 12.3% is the very float that 0.123 is. A division may miss a bit.
        return pc.binary_join_element_wise(signs, cells, "e-2" if self.unit == "%" else "", "")


def as_ascii(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_AS_ASCII)


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    cell = as_ascii(cell)
    return bool(NUMBER["."].match(cell) or NUMBER[","].match(cell))


def _start_as_codes(cells: pa.Array) -> np.ndarray:
    """Which start as 007 or 0x1F do. Arrow would take those for numbers."""
    data, starts = raw(cells)
    is_code = data.take(starts[:-1], mode="clip") == ord("0") if len(data) else np.zeros(len(cells), bool)
    zeros = is_code.nonzero()[0]
    seconds = starts.take(zeros) + 1
    is_code[zeros] = (seconds < starts.take(zeros + 1)) & (data.take(seconds, mode="clip") >= ord("0"))
    return is_code


def first_currency(cells: pa.Array) -> str:
    """The sign of the first amount of money among the cells, if there is one."""
    if not holds_any(cells, "$£€".encode()):  # in UTF-8, ¥ starts as £ does
        return ""
    amounts = cells.filter(matches(cells, rf"{_CURRENCY}[ (+-]*\d|\d ?{_CURRENCY}"))
    return str(re.findall(_CURRENCY, amounts[0].as_py())[0]) if len(amounts) else ""


def reach(numbers: pa.Array, size: float) -> bool:
    return bool(np.count_nonzero(abs(numbers.to_numpy(zero_copy_only=False)) >= size))


def find_mark(rows: Iterable[Sequence[str]], separator: str | None) -> Numbers:
    """The mark with which more cells of some column of numbers can be read. A point wins."""
    has_comma = False
    for column in zip(*rows, strict=True):
        if "." in (text := "".join(column)) or ("," in text and not has_comma):
            cells = {as_ascii(cell) for cell in column if cell and cell.lower() not in MISSING_UNLESS_TEXT}
            points, commas = (sum(map(bool, map(NUMBER[mark].match, cells))) for mark in ".,")
            is_numeric = 2 * max(points, commas) > len(cells)
            if is_numeric and (points > commas or (separator == "," and "," not in text)):
                return Numbers(".")
            has_comma |= is_numeric and commas > points
    return Numbers(",") if has_comma else Numbers(".", unclear=".," if separator == ";" else ",")


def without_codes(values: pa.Array, codes: list[str], mark: str = ".") -> pa.Array:
    """Null for the user's codes of missing values. A number counts by its value, so -999 matches -9.99e2."""
    if not codes:
        return values
    given = pa.array(codes)
    numbers = Numbers().read(pc.replace_substring(given, ",", ".")).drop_null()
    if pa.types.is_integer(values.type) or values.type == pa.float64():
        return blanked(values, np.isin(values, numbers))
    cells = values.cast(pa.string())
    return blanked(values, np.isin(Numbers(mark).read(cells), numbers) | np.asarray(pc.is_in(cells, given)))


def _are_huge(cells: pa.Array) -> np.ndarray:
    """Which are integers beyond 64 bits."""
    is_long = matches(cells, r"^-?\d{19,}$")
    long = cells.filter(is_long).to_pylist()
    is_long[is_long] = [len(cell) > 20 or not -(2**63) <= int(cell) < 2**63 for cell in long]
    return is_long
