"""The arrays of gradient boosting (Friedman, 2001; Ke et al., "LightGBM", 2017).

Each value is replaced by its bin, and bin 0 is for missing values. Columns with few bins share a byte, as the digits of
one number; such a byte is a *bundle*. A column with over 256 bins, which must be nominal, is a bundle of two bytes.
The last bundles of one byte may be *sparse*: nearly all rows are in each column's *usual* bin, which is not counted.

A node's histogram holds, for each column in turn, the running sums over its bins of the gradients, of the hessians and
of the rows, and then the sum of the squared gradients. All are whole numbers of a tree's units, below 2**53, so they
are exact in float64, and no order or division of the rows can change them.
"""

from typing import NamedTuple

import numpy as np

BYTE_BINS = 256
MAX_BINS = 1 << 14  # of a nominal column
NO_NODE = -1

COLUMN = np.dtype(
    [
        ("feature", np.int32),  # its index in the table
        ("n_bins", np.int32),
        ("bundle", np.int32),
        ("multiplier", np.int32),  # of its bin, in the bundle's code
        ("start", np.int64),  # in a histogram
        ("nominal", np.bool_),  # its bins have no order
        ("monotonic", np.int8),
        ("usual", np.int16),  # its commonest bin, if its bundle is sparse
    ],
    align=True,
)

NODE = np.dtype(
    [
        ("count", np.float64),
        ("value", np.float64),  # the Newton step, in the tree's units, as are the next three
        ("lower", np.float64),  # monotonic constraints keep the value within these two
        ("upper", np.float64),
        ("gain", np.float64),  # of its best split
        ("key", np.uint64),  # of its random stream
        ("parent", np.int32),
        ("depth", np.int32),
        ("slot", np.int32),  # of its histogram, or -1
        ("column", np.int32),  # of its best split
        ("bin", np.int32),  # the last that goes left
        ("left", np.int32),  # its right child is the next node
        ("counted", np.int32),  # the child whose rows are counted, if its children are to be searched
        ("position", np.int32),  # in the finished tree's preorder; that of its leaf, if the tree ends above it
        ("missing_left", np.bool_),
        ("saw_missing", np.bool_),
        ("is_split", np.bool_),  # its split is part of the tree
    ],
    align=True,
)

# What the rows need to know of the fit, and of the current tree.
ROW_SETTINGS = np.dtype(
    [
        ("loss", np.int64),
        ("quantile", np.float64),
        ("y_scale", np.float64),  # these two bring targets and weights near 1
        ("weight_scale", np.float64),
        ("sums_loss", np.bool_),
        ("subsample", np.float64),
        ("sample_key", np.uint64),
        ("output", np.int64),  # the column of the raw prediction that the tree adds to
        ("gradient_scale", np.float64),  # these three turn a number into units
        ("hessian_scale", np.float64),
        ("square_scale", np.float64),
    ],
    align=True,
)

# What the grower needs to know.
TREE_SETTINGS = np.dtype(
    [
        ("l2", np.float64),  # these two are in units of the hessians
        ("min_hessian", np.float64),
        ("square_unit", np.float64),  # a unit of the squared gradients, in squared units of the gradients
        ("min_rows", np.float64),
        ("max_depth", np.int64),
        ("max_splits", np.int64),
        ("is_best_first", np.bool_),
        ("column_share", np.float64),
        ("max_interacting", np.int64),  # distinct columns on a path
        ("key", np.uint64),
    ],
    align=True,
)

PROGRESS = np.dtype([("n_nodes", np.int64), ("n_queued", np.int64), ("n_free", np.int64), ("splits_left", np.int64)])


class Layout(NamedTuple):
    columns: np.ndarray  # COLUMN records, by bundle. A last one only marks the end of a histogram
    first_columns: np.ndarray  # by bundle, and one more
    n_byte_bundles: int  # they come first
    first_sparse: int  # of those
    minus_usual: np.ndarray  # by sparse bundle, and 64 more: the byte that turns a code into its offset from the usual
    # (sparse bundles, offsets). The high byte is an unusual bin, numbered through the bundle's columns. The low byte
    # is the offset once that column is in its usual bin.
    unusual_bins: np.ndarray


class Rows(NamedTuple):
    """Consecutive rows of the table. They are dealt out among *parts* in stripes, so that sorted rows share evenly.

    A part lists its rows node by node in `listed`: those that the tree learns from, and apart from them the
    others, which are held out or not sampled. `ranges[node, part]` holds the start and stop of each kind.
    """

    first_row: int  # in the table
    stripe: int
    part_starts: np.ndarray  # in `listed`, and one more
    by_row: np.ndarray  # (rows, bytes) of codes, to count; 64 bytes past its end can be read
    by_bundle: np.ndarray  # the same as (bundles, rows), to partition
    wide: np.ndarray  # (bundles of two bytes, rows)
    y: np.ndarray
    weights: np.ndarray  # or empty
    held_out: np.ndarray
    raw: np.ndarray  # (outputs, rows): the prediction so far
    gradients: np.ndarray  # (outputs, 2 * rows) of float32: a gradient, then a hessian
    listed: np.ndarray
    spare: np.ndarray  # as long, for a partition to work in
    ranges: np.ndarray  # (nodes, parts, 2 kinds, 2)


class GrowingTree(NamedTuple):
    nodes: np.ndarray  # NODE records, in the order in which they were made
    goes_left: np.ndarray  # (splits, codes). The row of a node's split is `node.left // 2`
    histograms: np.ndarray  # (slots, size)
    column_gains: np.ndarray  # (slots, columns); negative where a node may not use a column
    free_slots: np.ndarray
    queue: np.ndarray  # the leaves that can be split, with the next one last
    interactions: np.ndarray  # (sets, columns): the columns that may stand on one path; or empty
    settings: np.ndarray  # one TREE_SETTINGS record
    progress: np.ndarray  # one PROGRESS record
