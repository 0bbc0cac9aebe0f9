"""Arrow converts plain numbers as it parses, which saves a pass. But it would take the code 007 for 7."""

import itertools
import re

import numpy as np
import pyarrow as pa

from fastmine.files.cells.numerals import Numbers
from fastmine.files.cells.strings import MISSING

_MISSING = set(MISSING)
_PIECE = 1 << 17  # bytes, which stay in the processor's cache


def plain_types(names: list[str], rows: list[list[str]], numbers: Numbers) -> dict[str, pa.DataType]:
    """Of the columns whose first cells are missing, or are numbers with nothing but a sign and the mark."""
    fraction = "" if numbers.mark in numbers.unclear else rf"(?:[{numbers.mark}]\d+(?:[eE][-+]?\d+)?)?"
    plain = re.compile(rf"\s*(?:-?\d+{fraction}\n+)+")
    types = {}
    for name, *cells in zip(names, *rows, strict=True):
        if plain.fullmatch(text := "\n".join(itertools.filterfalse(_MISSING.__contains__, cells)) + "\n"):
            types[name] = pa.float64() if numbers.mark in text else pa.int64()
    return types


def may_have_codes(text: bytes | memoryview, separator: str) -> bool:
    """Whether some cell may start as 007 or 0x1F do."""
    data, between = np.frombuffer(text, np.uint8), ord(separator)
    start = np.frombuffer(b"\n" + bytes(text[:2]), np.uint8)
    for piece in (start, *(data[at : at + _PIECE + 2] for at in range(0, len(data), _PIECE))):
        before, after = piece[:-2], piece[2:]
        is_first = (before <= ord('"')) | (before == between)
        if (is_first & (piece[1:-1] == ord("0")) & (after >= ord("0")) & (after != between)).any():
            return True
    return False
