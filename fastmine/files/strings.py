"""Operations on Arrow arrays of text. A glance at the raw bytes often shows that there is nothing to do."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.errors import plain_name

MISSING = pa.array(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?"])
# These may be categories, so they are missing only among numbers, booleans and dates. Any letter case counts.
MISSING_UNLESS_TEXT = {"none", "missing", "-nan", "n.a.", "-", "--", ".", "\N{EN DASH}"}
MISSING_UNLESS_TEXT.update(map(str.lower, MISSING.to_pylist()))


def offsets_and_bytes(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each cell starts, with the end of the last, and the bytes of the cells."""
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset) if len(cells) else np.zeros(1, np.int32)
    first = starts.item(0)
    text = np.frombuffer(data or b"", np.uint8, starts.item(-1) - first, first)
    return (starts - first if first else starts), text


def characters(cells: pa.Array) -> bytes:
    return offsets_and_bytes(cells)[1].tobytes()


def joined(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def trimmed(cells: pa.Array) -> pa.Array:
    """Cells without the spaces around them, and null for one that held nothing else. They must be UTF-8."""
    starts, text = offsets_and_bytes(cells)
    signed = text.view(np.int8)  # in which bytes beyond ASCII are negative
    least = signed.min(initial=127)
    if least < 0:
        str(text.data, "utf-8")  # raises UnicodeError
    if least > ord(" ") or all(signed.take(ends, mode="clip").min() > ord(" ") for ends in (starts, starts - 1)):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    return blanked(cells, pc.equal(cells, "").fill_null(False))


def blanked(cells: pa.Array, is_missing: Any) -> pa.Array:
    """Null where `is_missing`. Arrow's `if_else` would garble a slice of text."""
    mask = np.asarray(is_missing)
    return cells.take(pa.array(np.arange(len(cells)), mask=mask)) if mask.any() else cells


def without_missing(cells: pa.Array) -> pa.Array:
    """Each word for a missing value has one of three characters, which numbers and dates lack."""
    data = offsets_and_bytes(cells)[1]
    text = data.tobytes() if data.max(initial=0) >= ord("?") else b""
    return blanked(cells, pc.is_in(cells, MISSING)) if b"N" in text or b"n" in text or b"?" in text else cells


def normalised(cells: pa.Array) -> pa.Array:
    """`plain_name` of each cell."""
    text = offsets_and_bytes(cells)[1]
    largest = text.max(initial=0)
    if largest < 0x80 or (largest < 0xCC and b"\xa0" not in text.tobytes()):  # NFC changes nothing below U+0300
        return cells
    encoded = cells.dictionary_encode()
    return pa.array(map(plain_name, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def translated(cells: pa.Array, old: bytes, new: bytes) -> pa.Array:
    """Cells with other bytes in the place of some."""
    valid, offsets, data = pa.concat_arrays([cells]).buffers()  # a copy, as a slice has the text of others around it
    text = bytes(data or b"").translate(bytes.maketrans(old, new))
    return pa.StringArray.from_buffers(len(cells), offsets, pa.py_buffer(text), valid)
