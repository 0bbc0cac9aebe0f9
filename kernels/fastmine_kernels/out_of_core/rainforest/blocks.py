"""RainForest's rows: blocks of short codes, and their way down the tree.

A key is a 64-bit integer that orders as a value does (`sorting.ordinal`). A code is a 16-bit one that keeps that order
but may stand for many keys. A column's keys are cut into segments: each of some sampled values is one, and so is each
gap beside them. Passes count and route rows by their codes, and read a key only where the code does not decide.

A block lists its rows node by node, so a pass takes one node and one column at a time, and skips what it does not need.
"""

from typing import Any, NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import count_at_most, ordinal
from fastmine_kernels.out_of_core.nodes import side_of_category
from fastmine_kernels.runtime.jit import inline, int64, kernel

TEST = np.dtype(
    [
        ("key", np.uint64),  # of the threshold, which decides for rows that have its code; or a subset's first branch
        ("mask", np.uint64),  # the categories that go right, if there are at most 64
        ("code", np.uint32),  # of the threshold; or the number of branches, if there are more categories
        ("column", np.uint32),
        ("left", np.int32),
        ("missing_go_right", np.uint8),
        ("has_branches", np.uint8),
        ("is_split", np.uint8),
    ],
    align=True,
)
RUN = np.dtype([(name, np.int32) for name in ("node", "start", "stop")])
TILE = 64
TOP_BIT, _ONE = np.uint64(1 << 63), np.uint64(1)


class ColumnCoding(NamedTuple):
    floors: np.ndarray  # (columns, a power of two) of each segment's least key, padded with the greatest
    firsts: np.ndarray  # each segment's first code
    shifts: np.ndarray  # the low bits of a segment's keys that codes ignore, less 1, as a shift by 64 is undefined
    n_segments: np.ndarray  # 0 for a nominal column, whose codes are its categories
    n_codes: np.ndarray
    missing_code: int  # the greatest number of the codes' type


class CodedBlock(NamedTuple):
    codes: np.ndarray  # (columns, rows)
    keys: np.ndarray  # of only those columns whose codes do not tell them
    key_row: np.ndarray  # each column's place in `keys`, or -1
    y: np.ndarray
    rows: np.ndarray  # their numbers, node by node
    runs: np.ndarray  # a RUN record for each range of those that lies in one node


@kernel()
def code_rows(coding: ColumnCoding, X: np.ndarray, block: CodedBlock, segments: np.ndarray) -> int:
    """Fills a block's codes and keys, and returns the number of columns that needed keys. `segments` is for a tile."""
    n_keyed = 0
    for column in range(len(X)):
        values, codes, keys = X[column], block.codes[column], block.keys[n_keyed]
        block.key_row[column] = -1
        if coding.n_segments[column] == 0:
            for row in range(len(values)):
                codes[row] = int64(values[row] if values[row] == values[row] else coding.missing_code)
            continue
        floors, firsts, shifts = coding.floors[column], coding.firsts[column], coding.shifts[column]
        top_bit, in_gaps = 0, False
        while 2 << top_bit < coding.n_segments[column]:
            top_bit += 1
        for row in range(len(values)):
            keys[row] = ordinal(values[row] if values[row] == values[row] else 0.0)
        for start in range(0, len(values), TILE):
            tile, known, coded = keys[start : start + TILE], values[start:], codes[start:]
            segments[:] = 0
            for bit in range(top_bit, -1, -1):  # a tile's binary searches advance together, so that none waits
                shift = np.uint64(bit)
                for row in range(len(tile)):  # LLVM would make a branch of a product, for most processors
                    segments[row] += np.uint64(floors[segments[row] + (_ONE << shift)] <= tile[row]) << shift
            for row in range(len(tile)):
                segment, is_known = segments[row], known[row] == known[row]
                code = firsts[segment] + ((tile[row] - floors[segment]) >> shifts[segment] >> _ONE)
                coded[row] = code if is_known else np.uint64(coding.missing_code)
                in_gaps |= is_known & (int64(segment) & 1 == 0)
        if in_gaps or coding.n_codes[column] != coding.n_segments[column]:
            block.key_row[column] = n_keyed
            n_keyed += 1
    return n_keyed


@kernel()
def fill_keys(values: np.ndarray, keys: np.ndarray) -> None:
    for index in range(len(values)):
        keys[index] = ordinal(values[index])


@kernel()
def fill_codes(coding: ColumnCoding, columns: np.ndarray, keys: np.ndarray, codes: np.ndarray) -> None:
    for index in range(len(keys)):
        column = columns[index]
        segment = count_at_most(coding.floors[column], keys[index]) - 1
        offset = keys[index] - coding.floors[column, segment]
        codes[index] = coding.firsts[column, segment] + (offset >> coding.shifts[column, segment] >> _ONE)


@kernel()
def least_keys(coding: ColumnCoding, columns: np.ndarray, codes: np.ndarray, keys: np.ndarray) -> None:
    """The least key whose code is at least each of these."""
    for index in range(len(codes)):
        column = columns[index]
        segment = max(count_at_most(coding.firsts[column], codes[index]) - 1, 0)
        floor, ceiling = coding.floors[column, segment], coding.floors[column, segment + 1]
        offset, shift = np.uint64(codes[index] - int64(coding.firsts[column, segment])), coding.shifts[column, segment]
        keys[index] = floor + (offset << shift << _ONE) if offset <= (ceiling - floor) >> shift >> _ONE else ceiling


@inline
def key_at(coding: ColumnCoding, block: CodedBlock, column: int, row: int) -> np.uint64:
    """The key of a numeric cell that is not missing."""
    place = block.key_row[column]
    return block.keys[place, row] if place >= 0 else coding.floors[column, block.codes[column, row]]


@kernel()
def decode_rows(coding: ColumnCoding, block: CodedBlock, rows: np.ndarray, X: np.ndarray, bits: np.ndarray) -> None:
    """The values of some rows. `bits` is `X` seen as uint64."""
    for column in range(len(X)):
        for index in range(len(rows)):
            code = block.codes[column, rows[index]]
            if code == coding.missing_code:
                X[column, index] = np.nan
            elif coding.n_segments[column]:
                key = key_at(coding, block, column, rows[index])
                bits[column, index] = key ^ TOP_BIT if key & TOP_BIT else ~key
            else:
                X[column, index] = code


@inline
def _partition(
    coding: ColumnCoding, block: CodedBlock, test: Any, branches: np.ndarray, rows: np.ndarray, spare: np.ndarray
) -> int:
    """Moves the rows that go left to the front, in order, and counts them."""
    codes, missing_code = block.codes[test.column], coding.missing_code
    threshold, mask, missing_side, has_branches = test.code, test.mask, test.missing_go_right, test.has_branches != 0
    n_left = 0
    for index in range(len(rows)):
        row = rows[index]
        code = int64(codes[row])
        # No branch for the common cases: a threshold, a mask of categories, and a missing value.
        side = int64(code > threshold) | int64(mask >> np.uint64(code & 63)) & 1
        side ^= (side ^ missing_side) & -int64(code == missing_code)
        if ((code == threshold) | has_branches) & (code != missing_code):
            if has_branches:
                side = side_of_category(branches[int64(test.key) : int64(test.key) + test.code], code)
            else:
                side = int64(key_at(coding, block, test.column, row) > test.key)
        rows[np.uint64(n_left)] = spare[np.uint64(index - n_left)] = row  # one of them is kept
        n_left += 1 - side
    right = rows[n_left:]
    for index in range(len(right)):
        right[index] = spare[index]
    return n_left


@kernel()
def route(
    coding: ColumnCoding,
    block: CodedBlock,
    tests: np.ndarray,
    branches: np.ndarray,
    runs: np.ndarray,
    spare: np.ndarray,
) -> int:
    """Divides the block's runs until each has reached a leaf. Writes the new `runs`, and returns their number."""
    index, n_runs = 0, len(block.runs)
    for place in range(n_runs):
        runs[place] = block.runs[place]
    while index < n_runs:
        run = runs[index]
        test = tests[run.node]
        if not test.is_split:
            index += 1
            continue
        middle = run.start + _partition(coding, block, test, branches, block.rows[run.start : run.stop], spare)
        run.node = test.left + (middle == run.start)
        if run.start < middle < run.stop:
            runs[n_runs].node, runs[n_runs].start, runs[n_runs].stop = test.left + 1, middle, run.stop
            run.stop, n_runs = middle, n_runs + 1
    return n_runs
