"""The lists of each node's rows, which `layout.Rows` describes.

A split copies a node's rows to the other list: those that go left from the front of its range, and the rest from the
back. So a node's rows rise or fall in long runs, which the processor can fetch ahead. Rows that the tree does not
learn from are divided too, so that every row ends in a leaf and no tree need be walked.
"""

import numpy as np

from fastmine_kernels.boosting.layout import NO_NODE, Layout, Rows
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
    listed, front, back = rows.lists[0], np.uint64(first), np.uint64(last)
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
def _divide(source: np.ndarray, codes: np.ndarray, goes_left: np.ndarray, target: np.ndarray) -> int:
    """Returns the number that go left. Each row is written to both ends, which spares a branch."""
    n_left, last = np.uint64(0), np.uint64(len(source) - 1)
    for index in range(len(source)):
        row = source[index]
        is_left = goes_left[codes[row]]
        target[n_left] = target[last - np.uint64(index) + n_left] = row
        n_left += np.uint64(is_left)
    return int64(n_left)


@helper
def partition(rows: Rows, part: int, layout: Layout, nodes: np.ndarray, parent: int, goes_left: np.ndarray) -> None:
    """`goes_left` is by the code of the split's bundle."""
    node = nodes[parent]
    bundle = layout.columns[node.column].bundle
    for kind in range(2):
        start, stop = rows.ranges[parent, part, kind, 0], rows.ranges[parent, part, kind, 1]
        source, target = rows.lists[node.depth % 2][start:stop], rows.lists[(node.depth + 1) % 2][start:]
        if bundle < layout.n_byte_bundles:
            middle = start + _divide(source, rows.by_bundle[bundle], goes_left, target)
        else:
            middle = start + _divide(source, rows.wide[bundle - layout.n_byte_bundles], goes_left, target)
        left, right = rows.ranges[node.left, part, kind], rows.ranges[node.left + 1, part, kind]
        left[0], left[1], right[0], right[1] = start, middle, middle, stop


@helper
def add_values(rows: Rows, part: int, output: int, nodes: np.ndarray, values: np.ndarray) -> None:
    """Adds a finished tree to the raw prediction. Its `values` are in preorder."""
    raw = rows.raw[output]
    for index in range(len(nodes)):
        node = nodes[index]
        if node.left == NO_NODE:
            value = values[node.position]
            for kind in range(2):
                for row in rows.lists[node.depth % 2][range_of(rows, index, part, kind)]:
                    raw[row] += value
