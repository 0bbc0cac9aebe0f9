"""The lists of each node's rows, which `layout.Rows` describes.

A split divides a node's range in place, and keeps the rows in order, so that the processor can fetch them ahead.
Rows that the tree does not learn from are divided too, so that every row ends in a leaf and no tree need be walked.
"""

import numpy as np

from fastmine_kernels.boosting.layout import NO_NODE, Layout, Rows
from fastmine_kernels.runtime.intrinsics import load, popcount, store_chosen
from fastmine_kernels.runtime.jit import helper, inline, int64
from fastmine_kernels.runtime.streams import draw, uniform

LEARNT, OTHER = range(2)  # the kinds of rows


@inline
def range_of(rows: Rows, node: int, part: int, kind: int) -> slice:
    return slice(rows.ranges[node, part, kind, 0], rows.ranges[node, part, kind, 1])


@helper
def list_root(rows: Rows, part: int, settings: np.void) -> None:
    """Whether a row is sampled depends only on its number in the table."""
    first, last = rows.part_starts[part], rows.part_starts[part + 1]
    listed, front, back = rows.listed, np.uint64(first), np.uint64(last)
    n_rows, n_parts = len(rows.y), len(rows.part_starts) - 1
    subsample, key = settings["subsample"], settings["sample_key"]
    for stripe in range(part * rows.stripe, n_rows, n_parts * rows.stripe):
        held_out = rows.held_out[stripe : stripe + rows.stripe]
        for index in range(len(held_out)):
            is_other = held_out[index]
            if subsample < 1:
                is_other |= uniform(draw(key, rows.first_row + stripe + index)) >= subsample
            listed[front] = listed[back - np.uint64(1)] = stripe + index
            front += np.uint64(not is_other)
            back -= np.uint64(is_other)
    ranges = rows.ranges[0, part]
    ranges[LEARNT, 0], ranges[LEARNT, 1], ranges[OTHER, 0], ranges[OTHER, 1] = first, front, front, last


@inline
def _divide(listed: np.ndarray, codes: np.ndarray, goes_left: np.ndarray, right: np.ndarray) -> int:
    """Returns the number that go left. Eight rows at a time are written to both sides, which spares a branch."""
    n_left, n_whole = 0, len(listed) & -8
    for start in range(0, n_whole, 8):
        lefts = 0
        for lane in range(8):
            lefts += int64(goes_left[codes[listed[np.uint64(start + lane)]]]) << lane
        eight = load(listed, start, 8)
        store_chosen(listed, n_left, eight, lefts)
        store_chosen(right, start - n_left, eight, ~lefts)
        n_left += popcount(lefts)
    for index in range(n_whole, len(listed)):
        listed[n_left] = right[index - n_left] = row = listed[index]
        n_left += goes_left[codes[row]]
    rest = listed[n_left:]
    for index in range(len(rest)):
        rest[index] = right[index]
    return n_left


@inline
def divide_node(rows: Rows, part: int, parent: int, left: int, codes: np.ndarray, goes_left: np.ndarray) -> None:
    """`goes_left` is by the `codes` of the split's bundle."""
    for kind in range(2):
        start, stop = rows.ranges[parent, part, kind, 0], rows.ranges[parent, part, kind, 1]
        middle = start + _divide(rows.listed[start:stop], codes, goes_left, rows.spare[rows.part_starts[part] :])
        first, second = rows.ranges[left, part, kind], rows.ranges[left + 1, part, kind]
        first[0], first[1], second[0], second[1] = start, middle, middle, stop


@helper
def partition(rows: Rows, part: int, layout: Layout, nodes: np.ndarray, parent: int, goes_left: np.ndarray) -> None:
    node = nodes[parent]
    bundle = layout.columns[node.column].bundle
    if bundle < layout.n_byte_bundles:
        divide_node(rows, part, parent, node.left, rows.by_bundle[bundle], goes_left)
    else:
        divide_node(rows, part, parent, node.left, rows.wide[bundle - layout.n_byte_bundles], goes_left)


@helper
def add_values(rows: Rows, part: int, output: int, nodes: np.ndarray, values: np.ndarray) -> None:
    """Adds a finished tree to the raw prediction. Its `values` are in preorder."""
    raw = rows.raw[output]
    for index in range(len(nodes)):
        node = nodes[index]
        if node.left == NO_NODE:
            value = values[node.position]
            for kind in range(2):
                for row in rows.listed[range_of(rows, index, part, kind)]:
                    raw[row] += value
