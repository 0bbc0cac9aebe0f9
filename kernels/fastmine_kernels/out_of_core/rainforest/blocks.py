"""Rows as codes, and their way down the tree.

A key is an integer that orders as a value does. A code is a short one that keeps that order but may stand for many
keys. A column's keys are cut into segments: each of some sampled values is one, and so is each gap beside them.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import ordinal as key_of
from fastmine_kernels.runtime.jit import inline, int64, kernel

TEST = np.dtype(
    [
        ("key", np.uint64),  # of the threshold, which decides for rows that have its code; or a subset's first branch
        ("mask", np.uint64),  # the categories that go right, if there are at most 64
        ("code", np.uint32),  # of the threshold; or the number of branches, if there are more categories
        ("column", np.uint32),
        ("left", np.int32),  # a leaf leads to itself
        ("missing_go_right", np.uint8),
        ("has_branches", np.uint8),
        ("is_split", np.uint8),
    ],
    align=True,
)
TILE = 64
TOP_BIT, _ONE = np.uint64(1 << 63), np.uint64(1)


class Coding(NamedTuple):
    floors: np.ndarray  # (columns, a power of two) of each segment's least key, padded with the greatest
    firsts: np.ndarray  # and its first code
    shifts: np.ndarray  # and the low bits of its keys that codes ignore, less 1, as no word may shift by 64
    n_segments: np.ndarray  # 0 for a nominal column, whose codes are its categories
    n_codes: np.ndarray
    hole: int  # the greatest code that there is room for


class Block(NamedTuple):
    codes: np.ndarray  # (columns, rows)
    keys: np.ndarray  # of only those columns whose codes do not tell them
    key_row: np.ndarray  # each column's place in `keys`, or -1
    y: np.ndarray
    nodes: np.ndarray


@kernel()
def code_rows(coding: Coding, X: np.ndarray, block: Block, segments: np.ndarray) -> int:
    """Fills a block's codes and keys, and returns the number of columns that needed keys. `segments` is for a tile."""
    n_keyed = 0
    for column in range(len(X)):
        values, codes, keys = X[column], block.codes[column], block.keys[n_keyed]
        block.key_row[column] = -1
        if coding.n_segments[column] == 0:
            for row in range(len(values)):
                codes[row] = int64(values[row] if values[row] == values[row] else coding.hole)
            continue
        floors, firsts, shifts = coding.floors[column], coding.firsts[column], coding.shifts[column]
        widest, in_gaps = 1, False
        while 2 * widest < coding.n_segments[column]:
            widest *= 2
        for row in range(len(values)):
            keys[row] = key_of(values[row] if values[row] == values[row] else 0.0)
        for start in range(0, len(values), TILE):
            tile, known, coded = keys[start : start + TILE], values[start:], codes[start:]
            segments[:] = 0
            step = np.uint64(widest)
            while step:  # a tile's binary searches advance together, so that none waits for its last step
                for row in range(len(tile)):
                    segments[row] += step * np.uint64(floors[segments[row] + step] <= tile[row])
                step >>= _ONE
            for row in range(len(tile)):
                segment, is_known = segments[row], known[row] == known[row]
                code = firsts[segment] + ((tile[row] - floors[segment]) >> shifts[segment] >> _ONE)
                coded[row] = code if is_known else np.uint64(coding.hole)
                in_gaps |= is_known & (int64(segment) & 1 == 0)
        if in_gaps or coding.n_codes[column] != coding.n_segments[column]:
            block.key_row[column] = n_keyed
            n_keyed += 1
    return n_keyed


@kernel()
def least_keys(coding: Coding, columns: np.ndarray, codes: np.ndarray, keys: np.ndarray) -> None:
    """The least key whose code is at least each of these."""
    for index in range(len(codes)):
        column, segment = columns[index], 0
        step = coding.floors.shape[1] >> 1
        while step:
            segment += step * (coding.firsts[column, segment + step] <= codes[index])
            step >>= 1
        floor, ceiling = coding.floors[column, segment], coding.floors[column, segment + 1]
        offset, shift = np.uint64(codes[index] - int64(coding.firsts[column, segment])), coding.shifts[column, segment]
        keys[index] = floor + (offset << shift << _ONE) if offset <= (ceiling - floor) >> shift >> _ONE else ceiling


@inline
def key_at(coding: Coding, block: Block, column: int, row: int) -> np.uint64:
    """The key of a numeric cell that is no hole."""
    place = block.key_row[column]
    return block.keys[place, row] if place >= 0 else coding.floors[column, block.codes[column, row]]


@kernel()
def decode_rows(coding: Coding, block: Block, rows: np.ndarray, X: np.ndarray, bits: np.ndarray) -> None:
    """The values of some rows. `bits` is `X` seen as uint64."""
    for column in range(len(X)):
        for index in range(len(rows)):
            code = block.codes[column, rows[index]]
            if code == coding.hole:
                X[column, index] = np.nan
            elif coding.n_segments[column]:
                key = key_at(coding, block, column, rows[index])
                bits[column, index] = key ^ TOP_BIT if key & TOP_BIT else ~key
            else:
                X[column, index] = code


@inline
def _side_of(branches: np.ndarray, category: int) -> int:
    low, size = 0, len(branches)
    while size > 1:
        half = size >> 1
        low += half * (branches[low + half] >> 1 <= category)
        size -= half
    return branches[low] & 1


@kernel()
def route(coding: Coding, block: Block, tests: np.ndarray, branches: np.ndarray) -> None:
    """Takes each row from its node to a leaf."""
    nodes, codes, unfinished = block.nodes, block.codes, 1
    while unfinished:
        unfinished = 0
        for row in range(len(nodes)):
            test = tests[np.uint32(nodes[row])]
            code = int64(codes[test.column, row])
            side = int64(code > test.code) | int64(test.mask >> np.uint64(code & 63)) & 1
            side ^= (side ^ test.missing_go_right) & -int64(code == coding.hole)
            if ((code == test.code) | (test.has_branches != 0)) & (code != coding.hole):
                if test.has_branches:
                    side = _side_of(branches[int64(test.key) : int64(test.key) + test.code], code)
                else:
                    side = int64(key_at(coding, block, test.column, row) > test.key)
            nodes[row] = test.left + side
            unfinished |= tests[np.uint32(test.left + side)].is_split
