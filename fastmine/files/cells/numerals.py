"""The ways in which files spell numbers."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.cells.strings import MISSING_UNLESS_TEXT, blanked, holds_any, mapped, matches, raw

_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
_AS_ASCII |= str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}\xa0\u202f\u2009", "-'   ")
_GOES_ON_A_CODE = np.isin(np.arange(256), list(b"0123456789xX"))  # by the byte after a leading zero
_DIGITS = {  # by decimal mark; the last way to group them is India's
    ".": r"(?:\d+|[1-9]\d?\d?(?:[, ']\d\d\d)+|[1-9]\d?(?:,\d\d)+,\d\d\d)(?:\.\d*)?|\.\d+",
    ",": r"(?:\d+|[1-9]\d?\d?(?:[. ']\d\d\d)+)(?:,\d*)?|,\d+",
}


def _pattern(mark: str, unit: str) -> str:
    """Accountants put a negative number in brackets, or its sign last."""
    amount = rf"(?:{unit} ?)?(?:(?:{_DIGITS[mark]})(?:e[-+]?\d+)?|inf|infinity)(?: ?{unit})?"
    return rf"(?i)^(?:{unit} ?)?(?:[-+]?{amount}|\({amount}\)|{amount}-)$"


NUMBER = {mark: re.compile(_pattern(mark, "[$€£¥%]")) for mark in ".,"}


@dataclasses.dataclass
class Numbers:
    """How a file or a column spells its numbers."""

    mark: str = "."
    unclear: str = ""  # if the file does not show its decimal mark: those that may just as well group thousands
    unit: str = ""  # % or the column's first currency sign, which unlike % may be left out
    takes_codes: bool = False  # such as 007, and integers beyond 64 bits

    def read(self, cells: pa.Array) -> pa.Array:
        """Integers or floats, and null for a cell that is no such number."""
        cells = cells if self.takes_codes else blanked(cells, _start_as_codes(cells))
        with contextlib.suppress(pa.ArrowInvalid):
            if self._are_plain(cells):  # as in most columns; respelling is many times slower
                return self._cast(cells)
        return self._cast(self._respelt(cells))

    def without(self, na_values: list[str], values: pa.Array) -> pa.Array:
        """Null for the user's missing values. A number counts by its value, so -999 matches -9.99e2."""
        if not na_values:
            return values
        numbers = Numbers().read(pc.replace_substring(na_values, ",", ".")).drop_null()
        if pa.types.is_integer(values.type) or values.type == pa.float64():
            return blanked(values, np.isin(values, numbers))
        cells = values.cast(pa.string())
        is_spelt_so = np.asarray(pc.is_in(cells, pa.array(na_values)))
        return blanked(values, is_spelt_so | np.isin(Numbers(self.mark).read(cells), numbers))

    def is_other_mark(self, cell: str) -> bool:
        """Whether a cell is a number, but perhaps only with the other decimal mark."""
        return is_number(cell) and not (NUMBER[self.mark].match(cell) and set(self.unclear).isdisjoint(cell))

    def _are_plain(self, cells: pa.Array) -> bool:
        """Whether Arrow reads them by our rules, if at all. It takes a plus sign only in floats."""
        data = raw(cells)[0]
        if self.unit or data.min(initial=255) < ord("+"):
            return False
        text, other_mark = data.tobytes(), "," if self.mark == "." else "."
        if any(mark in text for mark in (other_mark + self.unclear).encode()):
            return False
        if data.max(initial=0) > ord("9") and text.translate(None, b"0123456789.,+-eE"):
            return False
        return b"+" not in text or any(character in text for character in f"{self.mark}eE".encode())

    def _cast(self, cells: pa.Array) -> pa.Array:
        """Cells with nothing but digits, a sign, the mark and an exponent."""
        with contextlib.suppress(pa.ArrowInvalid):
            if not holds_any(cells, f"{self.mark}eEiI".encode()):
                return cells.cast(pa.int64())
        cells = pc.replace_substring(cells, ",", ".") if self.mark == "," else cells
        numbers = cells.cast(pa.float64())
        if self.takes_codes or not may_be_huge(numbers):
            return numbers
        return blanked(numbers, mapped(cells, _is_huge, pa.bool_()).fill_null(False))

    def _respelt(self, cells: pa.Array) -> pa.Array:
        """Each number as `_cast` takes it, and null for other cells."""
        text = str(raw(cells)[0].data, "utf-8")
        if not text.isascii() and matches(cells, f"[{''.join(map(chr, _AS_ASCII))}]").any():
            return self._respelt(mapped(cells, as_ascii, pa.string()))
        self.unit = self.unit or min((sign for sign in "$€£¥" if sign in text), key=text.index, default="")
        fits = matches(cells, _pattern(self.mark, f"[{self.unit}]" if self.unit else r"[^\s\S]"))
        if self.unclear:
            fits &= ~matches(cells, f"[{self.unclear}]")
        if self.unit == "%":
            fits &= matches(cells, "^[^eEiI]*%[^eEiI]*$")
        cells = blanked(cells, ~fits)
        signs = pa.array(["", "-"]).take(matches(cells, r"^\D*[-(]|-$").view(np.int8))
        cells = pc.utf8_trim(cells, f"+-() {self.unit}")
        for character in " ',.".replace(self.mark, ""):
            cells = pc.replace_substring(cells, character, "") if character in text else cells
        # With an exponent, 12.3% is the very float that 0.123 is. A division may miss a bit.
        return pc.binary_join_element_wise(signs, cells, "e-2" if self.unit == "%" else "", "")


def as_ascii(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_AS_ASCII)


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    cell = as_ascii(cell)
    return bool(NUMBER["."].match(cell) or NUMBER[","].match(cell))


def may_be_huge(floats: pa.Array | pa.Tensor) -> bool:
    values = np.asarray(floats)
    return bool((values >= 2**63).any() or (values <= -(2**63)).any())


def _is_huge(cell: str) -> bool:
    """Whether it is an integer beyond 64 bits."""
    return cell.lstrip("+-").isdigit() and (len(cell) > 20 or not -(2**63) <= int(cell) < 2**63)


def _start_as_codes(cells: pa.Array) -> np.ndarray:
    """Which start as 007 or 0x1F do. Arrow would take those for numbers."""
    data, starts = raw(cells)
    is_code = data.take(starts[:-1], mode="clip") == ord("0") if len(data) else np.zeros(len(cells), bool)
    zeros = is_code.nonzero()[0]
    seconds = starts.take(zeros) + 1
    is_code[zeros] = (seconds < starts.take(zeros + 1)) & _GOES_ON_A_CODE.take(data.take(seconds, mode="clip"))
    return is_code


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
