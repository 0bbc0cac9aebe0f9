"""Operations on Arrow arrays of text. A glance at the raw bytes often shows that there is nothing to do."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.errors import plain_name

SAMPLE_ROWS = 1000


def layout(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each cell starts, with the end of the last, and the bytes that they point into."""
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset) if len(cells) else np.zeros(1, np.int32)
    return starts, np.frombuffer(data or b"", np.uint8, starts[-1])


def characters(cells: pa.Array) -> bytes:
    starts, data = layout(cells)
    return data[starts[0] :].tobytes()


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def trimmed(cells: pa.Array) -> pa.Array:
    """Cells without the spaces around them, and null for one that held nothing else. They must be UTF-8."""
    starts, data = layout(cells)
    least = data.view(np.int8).min(initial=127)
    if least > ord(" "):
        return cells
    if least < 0:  # a byte beyond ASCII
        try:
            cells.validate(full=True)
        except pa.ArrowInvalid as error:
            raise UnicodeError from error
    if all(data.view(np.int8).take(ends, mode="clip").min() > ord(" ") for ends in (starts, starts - 1)):
        return cells  # its spaces lie within
    cells = pc.utf8_trim_whitespace(cells)
    lengths = pc.binary_length(cells)
    return pc.if_else(pc.equal(lengths, 0), None, cells) if pc.min(lengths).as_py() == 0 else cells


def blanked(cells: pa.Array, spellings: pa.Array) -> pa.Array:
    missing = pc.is_in(cells, spellings)
    return pc.if_else(missing, None, cells) if missing.true_count else cells


def normalised(cells: pa.Array) -> pa.Array:
    if layout(cells)[1].max(initial=0) < 0xCC:  # NFC changes nothing below U+0300
        return cells
    encoded = cells.dictionary_encode()
    return pa.array(map(plain_name, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def zero_padded(cells: pa.Array) -> np.ndarray:
    """Whether each cell starts with a zero and another digit."""
    starts, data = layout(cells)
    padded = starts[1:] - starts[:-1] > 1
    if padded.any():
        padded &= data.take(starts[:-1], mode="clip") == ord("0")
        at = np.flatnonzero(padded)
        padded[at] = data[starts[at] + 1] - np.uint8(ord("0")) < 10
    return padded
