"""Codes that follow the quantiles of a sample. A poor sample costs time, but never changes the tree."""

import numpy as np

from fastmine.files.batches.sources import BatchSource
from fastmine.table import Schema
from fastmine_kernels.out_of_core.rainforest import blocks as kernels
from fastmine_kernels.out_of_core.rainforest.blocks import TOP_BIT, CodedBlock, ColumnCoding

_SAMPLE_ROWS = 16, 1 << 14  # the least and the most
_SAMPLED_PARTS = 4
_MAX_KNOTS = 255
_SHARED_CODES = 56_000  # of 65,535; each segment takes up to three besides its share
_GREATEST_KEY = np.uint64(2**64 - 1)


def sample_step(n_rows: int, n_columns: int, memory_limit: int) -> int:
    """How far apart the rows of the sample lie."""
    return -(-n_rows // int(np.clip(min(memory_limit // (64 * n_columns), n_rows // 16), *_SAMPLE_ROWS)))


def take_sample(source: BatchSource, memory_limit: int) -> np.ndarray:
    """(columns, rows) from a few parts of the source. If they show that the rows are in some order, from all of it."""
    rows = range(0, source.n_rows, sample_step(source.n_rows, len(source.schema.columns), memory_limit))
    if source.n_parts >= 2 * _SAMPLED_PARTS:
        starts, size = np.minimum(source.starts, source.n_rows), -(-len(rows) // _SAMPLED_PARTS)
        middles = (np.arange(_SAMPLED_PARTS) + 0.5) * source.n_rows / _SAMPLED_PARTS
        parts = np.unique(np.searchsorted(starts, middles, "right") - 1)
        if len(parts) == _SAMPLED_PARTS and np.diff(starts)[parts].min() >= size:
            few = np.linspace(starts[parts], starts[parts + 1], size, endpoint=False, dtype=np.int64, axis=1)
            sample = source.take_rows(few.ravel())[0]
            if _ranges_overlap(sample.reshape(len(sample), len(parts), size))[~source.schema.nominal].all():
                return sample
    return source.take_rows(rows)[0]


def _ranges_overlap(values: np.ndarray) -> np.ndarray:
    """For each column of (columns, parts, rows), whether some number lies within the range of every part."""
    lows, highs = np.fmin.reduce(values, axis=2), np.fmax.reduce(values, axis=2)
    return lows.max(axis=1) <= highs.min(axis=1)


def keys_of(values: np.ndarray) -> np.ndarray:
    keys = np.empty(len(values), np.uint64)
    kernels.fill_keys(values, keys)
    return keys


def values_of(keys: np.ndarray) -> np.ndarray:
    """The inverse of `keys_of`."""
    return np.where(keys & TOP_BIT, keys ^ TOP_BIT, ~keys).view(np.float64)


def bit_lengths(numbers: np.ndarray) -> np.ndarray:
    """As `int.bit_length`, or one more for a number of over 53 bits."""
    return np.frexp(numbers.astype(np.float64))[1]


def learn_coding(schema: Schema, sample: np.ndarray) -> ColumnCoding:
    """`sample` is (columns, rows)."""
    n_knots = int(np.clip(sample.shape[1] // 2, 2, _MAX_KNOTS))
    shape = len(sample), 1 << (2 * n_knots + 1).bit_length()
    n_codes = np.array([len(column.categories) for column in schema.columns])
    missing_code = 2**16 - 1 if n_codes.max() < 2**16 else 2**32 - 1
    tables = np.full(shape, _GREATEST_KEY), np.full(shape, 2**32 - 1, np.uint32), np.zeros(shape, np.uint8)
    coding = ColumnCoding(*tables, np.zeros(len(sample), np.int64), n_codes, missing_code)
    for column in np.flatnonzero(~schema.nominal):
        known = sample[column][~np.isnan(sample[column])]
        floors, widths, shifts, padding = _segments(np.sort(keys_of(known)), n_knots)
        ends, used = np.cumsum(widths + 2 * padding), slice(len(floors))
        coding.floors[column, used], coding.shifts[column, used] = floors, shifts
        coding.firsts[column, used] = ends - widths - padding
        coding.n_segments[column], coding.n_codes[column] = len(floors), ends[-1]
    return coding


def _segments(keys: np.ndarray, n_knots: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each segment's least key, codes and shift, and the unused codes on either side that give it a bin to itself."""
    knots = np.unique(keys)
    few = len(knots) <= n_knots
    if not few:
        knots = np.unique(keys[np.linspace(0, len(keys) - 1, n_knots).astype(int)])
    floors = np.concatenate([np.zeros(1, np.uint64), np.stack([knots, knots + np.uint64(1)], axis=1).ravel()])
    lengths = np.diff(floors, append=_GREATEST_KEY)
    shares = np.diff(np.searchsorted(keys, floors), append=len(keys)) * (0 if few else _SHARED_CODES / len(keys))
    shifts = np.clip(bit_lengths(lengths / np.maximum(shares, 1)) - 1, 0, 63).astype(np.uint64)
    widths = (np.maximum(lengths, 1) - 1 >> shifts >> 1).astype(np.int64) + 1
    return floors, widths, shifts, np.where(lengths == 1, shares // 2, 0).astype(np.int64)


def least_keys(coding: ColumnCoding, columns: np.ndarray, codes: np.ndarray) -> np.ndarray:
    keys = np.empty(len(codes), np.uint64)
    kernels.least_keys(coding, columns.astype(np.int64), codes.astype(np.int64), keys)
    return keys


def codes_of(coding: ColumnCoding, columns: np.ndarray, keys: np.ndarray) -> np.ndarray:
    codes = np.empty(len(keys), np.uint32)
    kernels.fill_codes(coding, columns.astype(np.int64), keys, codes)
    return codes


def decode(coding: ColumnCoding, block: CodedBlock, rows: np.ndarray) -> np.ndarray:
    """The (columns, rows) of values that a block was made from."""
    X = np.empty((len(block.codes), len(rows)))
    kernels.decode_rows(coding, block, rows, X, X.view(np.uint64))
    return X
