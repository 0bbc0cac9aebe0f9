"""Operations on Arrow arrays of text. A glance at the raw bytes often shows that there is nothing to do."""

import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.errors import plain_name

SAMPLE_ROWS = 1000
TEXT = pa.large_string()
MISSING = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?"]
# These may be categories, so they are missing only among numbers, booleans and dates. Any letter case counts.
MISSING_UNLESS_TEXT = {"none", "missing", "-nan", "n.a.", "-", "--", ".", "\N{EN DASH}", *map(str.lower, MISSING)}
_MISSING_UNLESS_TEXT = pa.array(list(MISSING_UNLESS_TEXT))


def raw(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of the cells; and where each starts among them, with the end of the last."""
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets or bytes(4), np.int32, len(cells) + 1, 4 * cells.offset)
    first, last = starts.item(0), starts.item(-1)
    return np.frombuffer(data or b"", np.uint8, last - first, first), starts - first if first else starts


def holds_any(cells: pa.Array, characters: bytes) -> bool:
    data = raw(cells)[0]
    text = data.tobytes() if data.max(initial=0) >= min(characters, default=0) else b""
    return any(character in text for character in characters)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def blanked(cells: pa.Array, is_missing: Any) -> pa.Array:
    """Null where `is_missing`. Arrow's `if_else` would garble a slice of text."""
    mask = np.asarray(is_missing)
    return cells.take(pa.array(np.arange(len(cells)), mask=mask)) if mask.any() else cells


def mapped(cells: pa.Array, function: Callable[[str], Any], result: pa.DataType) -> pa.Array:
    """Calls the function once for each distinct cell."""
    encoded = cells.dictionary_encode()
    return pa.array(list(map(function, encoded.dictionary.to_pylist())), result).take(encoded.indices)


def without_missing(cells: pa.Array) -> pa.Array:
    """Null for the words that mean a missing number, boolean or date."""
    return blanked(cells, pc.is_in(pc.ascii_lower(cells), _MISSING_UNLESS_TEXT))


def cleaned(cells: pa.Array) -> pa.Array:
    """`plain_name` of each cell, or null if that leaves nothing. They must be UTF-8."""
    data, starts = raw(cells)
    signed = data.view(np.int8)  # in which the bytes beyond ASCII are negative
    least = signed.min(initial=127)
    if least < 0:
        text = str(data.data, "utf-8")  # raises UnicodeError
        is_normal = data.max() < 0xCC or unicodedata.is_normalized("NFC", text)  # all below U+0300 is
        if "\xa0" in text or "\u202f" in text or not is_normal:
            return mapped(cells, lambda cell: plain_name(cell) or None, pa.string())
    if least <= ord(" ") and any(signed.take(ends, mode="clip").min() <= ord(" ") for ends in (starts, starts - 1)):
        cells = pc.utf8_trim_whitespace(cells)
        starts = raw(cells)[1]
    is_empty = starts[1:] == starts[:-1]
    return blanked(cells, is_empty) if np.count_nonzero(is_empty) > cells.null_count else cells
