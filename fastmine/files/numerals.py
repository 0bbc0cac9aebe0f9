"""The ways in which files spell numbers."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.errors import NotPlainError
from fastmine.files.strings import MISSING_UNLESS_TEXT, blanked, holds_any, mapped, matches, raw

UNIT, _CURRENCY = "[$€£¥%]", "[$€£¥]"
AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
AS_ASCII |= str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}\xa0\u202f\u2009", "-'   ")
_DIGITS = {  # by decimal mark; the last way to group them is India's
    ".": r"(?:\d+|[1-9]\d?\d?(?:[, ']\d\d\d)+|[1-9]\d?(?:,\d\d)+,\d\d\d)(?:\.\d*)?|\.\d+",
    ",": r"(?:\d+|[1-9]\d?\d?(?:[. ']\d\d\d)+)(?:,\d*)?|,\d+",
}
NUMBER = {  # with any unit and any sign
    mark: re.compile(rf"(?i)[-+(]?(?:{UNIT} ?[-+(]?)?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)(?: ?{UNIT})?[-)]?")
    for mark, digits in _DIGITS.items()
}
_INTEGER, _FLOAT = pa.int64(), pa.float64()
_PIECE = 1 << 17  # bytes, which stay in the processor's cache


class Numbers(NamedTuple):
    """A way to read cells, as integers or floats."""

    mark: str = "."
    unclear: str = ""  # if the file does not show its decimal mark: those that may just as well group thousands
    unit: str = ""  # a currency sign may be left out, but % may not
    takes_codes: bool = False  # such as 007, and integers beyond 64 bits
    kind: str = "number"

    def read(self, cells: pa.Array) -> pa.Array:
        if cells.type != pa.string():  # Arrow has converted them, but must not have rounded a code
            if cells.type == _FLOAT and reach(cells, 2.0**63):
                raise NotPlainError
            return cells
        with contextlib.suppress(pa.ArrowInvalid):
            if not self.unit and (plain := self._read_plain(cells)) is not None:
                return plain
        if raw(cells)[0].max(initial=0) > 127:
            cells = mapped(cells, lambda cell: cell.translate(AS_ASCII), pa.string())
        cells = blanked(cells, ~matches(cells, f"^{NUMBER[self.mark].pattern}$"))
        is_odd = matches(cells, "%") != (self.unit == "%")
        if self.unclear:
            is_odd |= matches(cells, f"[{self.unclear}]")
        if not self.takes_codes:
            is_odd |= matches(cells, r"^0\d[^-]*$") | _are_huge(cells)
        for sign in (self.unit, " ", "'", "," if self.mark == "." else "."):
            cells = pc.replace_substring(cells, sign, "") if holds_any(cells, sign.encode()) else cells
        if matches(cells, r"^\+|[-)]$").any():  # accountants put a negative number in brackets, or its sign last
            cells = pc.replace_substring_regex(pc.utf8_ltrim(cells, "+"), r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        cells = pc.replace_substring(blanked(cells, is_odd | matches(cells, rf"{UNIT}|[()]|^-[-+]")), ",", ".")
        if self.unit == "%":  # with an exponent, 12.3% is the very float that 0.123 is; a division may miss a bit
            cells = pc.binary_join_element_wise(blanked(cells, matches(cells, "[eEiI]")), "e-2", "")
        return cells.cast(_FLOAT if holds_any(cells, b".eEiI") or _are_huge(cells).any() else _INTEGER)

    def _read_plain(self, cells: pa.Array) -> pa.Array | None:
        """Arrow is many times faster, if all cells are numbers with nothing but a sign and the mark."""
        data, starts = raw(cells)
        text = data.tobytes()
        if data.max(initial=0) > ord("9") and text.translate(None, b"0123456789.,+-eE"):
            return None
        zeros = (data.take(starts[:-1], mode="clip") == ord("0")).nonzero()[0] if text else starts[:0]
        seconds = starts.take(zeros) + 1
        has_codes = np.count_nonzero((seconds < starts.take(zeros + 1)) & (data.take(seconds, mode="clip") >= ord("0")))
        if has_codes or ((self.mark == "," or "." in self.unclear) and b"." in text):
            return None
        if not any(character in text for character in f"{self.mark}eE".encode()):
            return cells.cast(_INTEGER)
        if self.mark == ",":  # a comma and a point differ in one bit
            valid, offsets, commas = cells.buffers()
            points = pa.py_buffer((data := np.frombuffer(commas, np.uint8)) | (data == ord(",")) * np.uint8(2))
            cells = pa.Array.from_buffers(pa.string(), len(cells), [valid, offsets, points], offset=cells.offset)
        numbers = cells.cast(_FLOAT)
        return None if reach(numbers, 2.0**63) else numbers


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
            cells = {cell.translate(AS_ASCII) for cell in column if cell and cell.lower() not in MISSING_UNLESS_TEXT}
            points, commas = (sum(map(bool, map(NUMBER[mark].fullmatch, cells))) for mark in ".,")
            is_numeric = 2 * max(points, commas) > len(cells)
            if is_numeric and (points > commas or (separator == "," and "," not in text)):
                return Numbers(".")
            has_comma |= is_numeric and commas > points
    return Numbers(",") if has_comma else Numbers(".", unclear=".," if separator == ";" else ",")


def plain_types(names: list[str], rows: list[list[str]], numbers: Numbers) -> dict[str, pa.DataType]:
    """Of the columns whose first cells are numbers with nothing but a sign and the mark."""
    fraction = "" if numbers.mark in numbers.unclear else rf"(?:[{numbers.mark}]\d+(?:e-?\d+)?)?"
    plain = re.compile(rf"\s*(?:-?\d+{fraction}\n+)+")
    texts = {name: "\n".join(cells) + "\n" for name, *cells in zip(names, *rows, strict=True)}
    return {name: _FLOAT if numbers.mark in text else _INTEGER for name, text in texts.items() if plain.fullmatch(text)}


def may_have_codes(text: bytes | memoryview, separator: str) -> bool:
    """Whether some cell may start as 007 or 0x1F do, which Arrow would take for numbers."""
    data, between = np.frombuffer(text, np.uint8), ord(separator[0])
    pieces = [np.insert(data[:2], 0, between), *(data[at : at + _PIECE + 2] for at in range(0, len(data), _PIECE))]
    for piece in pieces:
        before, after = piece[:-2], piece[2:]
        is_first = (before <= ord('"')) | (before == between)
        if (is_first & (piece[1:-1] == ord("0")) & (after >= ord("0")) & (after != between)).any():
            return True
    return False


def without_codes(values: pa.Array, codes: list[str], mark: str = ".") -> pa.Array:
    """Null for the user's codes of missing values. A number counts by its value, so -999 matches -9.99e2."""
    if not codes:
        return values
    cells, given = values.cast(pa.string()), pa.array(codes)
    numbers = Numbers().read(pc.replace_substring(given, ",", ".")).drop_null()
    return blanked(values, np.isin(Numbers(mark).read(cells), numbers) | np.asarray(pc.is_in(cells, given)))


def _are_huge(cells: pa.Array) -> np.ndarray:
    """Which are integers beyond 64 bits."""
    is_long = matches(cells, r"^[-+]?\d{19,}$")
    is_long[is_long] = [
        len(cell) > 20 or not -(2**63) <= int(cell) < 2**63 for cell in cells.filter(is_long).to_pylist()
    ]
    return is_long
