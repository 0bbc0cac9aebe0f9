"""The bins of a table's columns, and their places in rows and histograms."""

from typing import NamedTuple

import numpy as np

from fastmine.boosting.summary import Summary
from fastmine.core import threads
from fastmine.engine.builder import midpoints
from fastmine.table import Schema, Table
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.boosting import binning as kernels
from fastmine_kernels.boosting.histograms import PANEL
from fastmine_kernels.boosting.layout import BYTE_BINS, COLUMN, MAX_BINS, Layout

_FEW_CATEGORIES = 10  # of so few, each gets a bin however rare it is
_MIN_CATEGORY_ROWS = 3  # for a bin of its own; a rarer category counts as missing
# In the time that it takes to count one bundle of a row:
_UNUSUAL_BIN_COST = 4
_SPARSE_PANEL_COST = 12


class Binning(NamedTuple):
    """By feature, `edges` is padded with infinities, and `category_starts` tells where its `category_bins` begin."""

    layout: Layout
    edges: np.ndarray
    category_starts: np.ndarray
    category_bins: np.ndarray

    def encode(
        self, block: np.ndarray, start: int, by_row: np.ndarray, by_bundle: np.ndarray, wide: np.ndarray
    ) -> None:
        """Writes the codes of a (rows, columns) block into these arrays of `Rows`, from `start` on."""
        workspaces = np.empty(kernels.TILE_ROWS), np.empty(kernels.TILE_ROWS, np.uint16)
        kernels.encode_rows(block, self.layout.columns, *self[1:], start, by_row, by_bundle, wide, *workspaces)


class SampledColumns(NamedTuple):
    edges: np.ndarray
    few_valued: np.ndarray  # whether it is numeric and has no more values in the sample than there are bins
    medians: np.ndarray  # NaN counts as the greatest. A value that most rows have is the median
    other_shares: np.ndarray  # of the rows that have another value


def sample_columns(sample: Table, max_bins: int, n_threads: int) -> SampledColumns:
    def of_batch(columns: slice) -> tuple[np.ndarray, ...]:
        values = np.array(sample.block(slice(None), columns, check=False).T, order="C")
        values.sort(axis=1)
        medians, spaced = values[:, [sample.n_rows // 2]], values[:, :: -(-sample.n_rows // 256)]
        is_other = (spaced != medians) & ~(np.isnan(spaced) & np.isnan(medians))
        return *_edges_of(values, max_bins), medians[:, 0], is_other.mean(axis=1)

    batches = threads.spans(sample.n_columns, max(4, BLOCK_CELLS // sample.n_rows))
    edges, n_distinct, *usual = map(np.concatenate, zip(*threads.run(of_batch, batches, n_threads), strict=True))
    return SampledColumns(edges, (n_distinct <= max_bins) & ~sample.schema.nominal, *usual)


def _edges_of(sorted_columns: np.ndarray, max_bins: int) -> tuple[np.ndarray, np.ndarray]:
    below, above = np.full((2, len(sorted_columns), BYTE_BINS), np.nan)
    n_distinct = np.empty(len(sorted_columns), np.int64)
    kernels.divide_evenly(sorted_columns, max_bins, below, above, n_distinct)
    return midpoints(below, above) + 0.0, n_distinct  # the search must not meet -0.0


def learn_binning(
    schema: Schema, sampled: SampledColumns, summary: Summary, max_bins: int, monotonic: np.ndarray | None
) -> Binning:
    """From the sample's edges, which it corrects where the whole table has values that the sample lacks."""
    edges, (exact, values) = sampled.edges, summary.distinct_values()
    edges[exact] = _edges_of(values, max_bins)[0]
    n_bins = np.count_nonzero(edges < np.inf, axis=1) + 2
    is_unordered = np.zeros(len(n_bins), bool)
    sizes, bins = np.zeros(len(n_bins) + 1, np.int64), [np.empty(0, np.int64)]
    for index, counts in summary.category_counts.items():
        if schema.columns[index].ordered:
            if len(counts) <= max_bins:
                edges[index] = np.where(np.arange(BYTE_BINS) < len(counts) - 1, np.arange(BYTE_BINS) + 0.5, np.inf)
            bins.append(edges[index].searchsorted(np.arange(len(counts))) + 1)
        else:
            bins.append(_bins_of_categories(counts))
            is_unordered[index] = True
        sizes[index + 1], n_bins[index] = len(counts), bins[-1].max(initial=1) + 1
    layout = _lay_out(n_bins, is_unordered, monotonic)
    binning = Binning(layout, edges, sizes.cumsum(), np.concatenate(bins).astype(np.uint16))
    return binning._replace(layout=_with_sparse_bundles(binning, sampled))


def _with_sparse_bundles(binning: Binning, sampled: SampledColumns) -> Layout:
    """Makes as many of the last bundles sparse as saves the most time. No column moves, so no tree changes."""
    layout, n_bundles = binning.layout, binning.layout.n_byte_bundles
    columns = layout.columns[: layout.first_columns[n_bundles]]
    savings = 1 - _UNUSUAL_BIN_COST * np.bincount(columns["bundle"], sampled.other_shares[columns["feature"]])
    saved_from = savings[::-1].cumsum()[::-1]
    if saved_from.max(initial=0) <= _SPARSE_PANEL_COST:
        return layout
    first = int(saved_from.argmax())
    by_row, wide = np.empty((1, n_bundles), np.uint8), np.empty((len(layout.first_columns), 1), np.uint16)
    binning.encode(sampled.medians[None], 0, by_row, np.empty((n_bundles, 1), np.uint8), wide)

    columns = columns[layout.first_columns[first] :]
    bundles, usual_codes = columns["bundle"], by_row[0, columns["bundle"]]
    columns["usual"] = usual_codes // columns["multiplier"] % columns["n_bins"]
    codes = np.arange(BYTE_BINS, dtype=np.uint8)[:, None] + usual_codes  # by offset and column
    bins = codes // columns["multiplier"] % columns["n_bins"]
    bins_before = columns["n_bins"].cumsum(dtype=np.int32) - columns["n_bins"]
    cells = bins + bins_before - bins_before[bundles.searchsorted(bundles)]
    rests = (codes - usual_codes - (bins - columns["usual"]) * columns["multiplier"]) & 255
    steps = np.where(bins != columns["usual"], cells << 8 | rests, 0)
    unusual_bins = np.maximum.reduceat(steps, layout.first_columns[first:n_bundles] - layout.first_columns[first], 1)
    return layout._replace(
        first_sparse=first,
        minus_usual=np.pad(-by_row[0, first:], (0, PANEL)),
        unusual_bins=np.ascontiguousarray(unusual_bins.T, np.uint16),
    )


def _bins_of_categories(counts: np.ndarray) -> np.ndarray:
    has_bin = counts >= (1 if len(counts) <= _FEW_CATEGORIES else _MIN_CATEGORY_ROWS)
    has_bin[np.argsort(-counts, kind="stable")[MAX_BINS - 1 :]] = False
    return has_bin.cumsum() * has_bin


def _lay_out(n_bins: np.ndarray, is_unordered: np.ndarray, monotonic: np.ndarray | None) -> Layout:
    features, multipliers, first_columns = [], [], [0]
    for bundle in _bundles(n_bins):
        multiplier = int(n_bins[bundle].prod())
        for feature in bundle:
            multiplier //= n_bins[feature]
            multipliers.append(multiplier)
        features += bundle
        first_columns.append(len(features))
    columns = np.zeros(len(features) + 1, COLUMN)
    own = columns[:-1]
    own["feature"], own["multiplier"], own["n_bins"] = features, multipliers, n_bins[features]
    own["bundle"] = np.arange(len(first_columns) - 1).repeat(np.diff(first_columns))
    own["nominal"], own["monotonic"] = is_unordered[features], 0 if monotonic is None else monotonic[features]
    columns["start"][1:] = np.cumsum(3 * own["n_bins"] + 1)
    n_bytes = len(first_columns) - 1 - int(np.count_nonzero(n_bins > BYTE_BINS))
    none_sparse = n_bytes, np.empty(0, np.uint8), np.empty((0, BYTE_BINS), np.uint16)
    return Layout(columns, np.array(first_columns), n_bytes, *none_sparse)


def _bundles(n_bins: np.ndarray) -> list[list[int]]:
    """Each starts with the column of most bins that is left, and is filled up with those of fewest."""
    sizes, order = n_bins.tolist(), np.argsort(n_bins, kind="stable").tolist()
    wide = [[feature] for feature in order if sizes[feature] > BYTE_BINS]
    bundles, first, last = [], 0, len(order) - len(wide) - 1
    while first <= last:
        bundle, n_codes = [order[last]], sizes[order[last]]
        last -= 1
        while first <= last and n_codes * sizes[order[first]] <= BYTE_BINS:
            bundle.append(order[first])
            n_codes *= sizes[order[first]]
            first += 1
        bundles.append(bundle)
    return bundles + wide
