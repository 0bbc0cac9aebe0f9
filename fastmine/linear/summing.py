"""From the rows of a table to their sums of products."""

import math

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.linear import wide
from fastmine.linear.sums import MAX_SQUARES, ProductSums
from fastmine.linear.terms import Terms, terms_of
from fastmine.table import Schema, Table
from fastmine_kernels.linear.products import BATCH, ONE, TARGET, add_rows, add_sums
from fastmine_kernels.linear.units import choose_units, find_float32, widen_ranges

_SAMPLE_ROWS = 64
_TASK_CELLS = 1 << 15, 1 << 18  # for a table that is just worth sharing out, and for a large one
_MAX_TASKS = 16
_TASK_BYTES = 1 << 27  # for the sums of all tasks, though there may always be two
_WIDE_COLUMNS = 150
_NO_WEIGHTS = np.empty(0)

Part = tuple[np.ndarray, np.ndarray, np.ndarray]  # the slot of each line of a triangle, and its high and low parts


def sum_products(
    table: Table,
    y: np.ndarray,
    weights: np.ndarray | None,
    intercept: bool,
    n_threads: int,
    earlier: ProductSums | None = None,
    precise: bool = True,
    like: ProductSums | None = None,
) -> ProductSums:
    """The sums of a table, added to `earlier` ones. Its schema must include theirs. Unless `precise`, 16 digits.

    They are in the units of the sums `like`, if those are given.
    """
    terms = terms_of(table.schema)
    n_rows = (table.n_rows if weights is None else int(np.count_nonzero(weights))) + (earlier.n_rows if earlier else 0)
    if like is None:
        origins, scales, root_scale, rounded = _choose_units(table, y, weights, intercept, earlier)
    else:
        origins, scales, root_scale, rounded = like.origins, like.scales, like.root_scale, like.float32_columns

    rows = table, y, _NO_WEIGHTS if weights is None else weights, (root_scale, origins, scales)
    triangles = wide.sum_products(*rows, n_threads) if _is_wide(table) and not precise else None
    parts = [(np.arange(len(high)), high, low) for high, low in triangles or ()]
    parts = parts or _sum_shares(*rows, terms, precise, n_threads)
    if earlier is not None:
        parts.append((earlier.moved_slots(terms)[earlier.slots], earlier.high, earlier.low))
    is_final = triangles and len(parts) == 1 and triangles[0][0].diagonal().all()
    slots, high, low = parts[0] if is_final else _merge(parts, terms)
    units = origins, scales, root_scale
    return ProductSums(table.schema, intercept, n_rows, *units, slots, high, low, rounded, means_for_missing=False)


def _choose_units(
    table: Table, y: np.ndarray, weights: np.ndarray | None, intercept: bool, earlier: ProductSums | None
) -> tuple[np.ndarray, np.ndarray, float, tuple[int, ...]]:
    """Origins, scales, the root scale and the columns of float32. Those that earlier rows have set stay."""
    origins, scales, rounded = sample_units(table, y, None if weights is None else np.flatnonzero(weights), intercept)
    if earlier is None:
        root_scale = 1.0 if weights is None else math.ldexp(1.0, -math.frexp(math.sqrt(weights.max()))[1])
        return origins, scales, root_scale, rounded
    has_units = np.append(~earlier.unseen(), True)
    origins, scales = np.where(has_units, earlier.origins, origins), np.where(has_units, earlier.scales, scales)
    return origins, scales, earlier.root_scale, tuple(sorted({*rounded, *earlier.float32_columns}))


def slot_products(
    table: Table, terms: Terms, weights: np.ndarray, origins: np.ndarray, scales: np.ndarray, n_threads: int
) -> np.ndarray:
    """X'WX over all the slots, as a whole matrix in plain precision. There is no target, so its line means nothing."""
    rows = table, weights, weights, (1.0, np.append(origins, 0.0), np.append(scales, 1.0))
    triangles = wide.sum_products(*rows, n_threads) if _is_wide(table) else None
    total = np.zeros((terms.n_slots, terms.n_slots))
    for *_, high, _ in triangles or _sum_shares(*rows, terms, False, n_threads):
        total[: len(high), : len(high)] += high
    return np.where(np.tri(len(total), dtype=bool), total, total.T)


def _is_wide(table: Table) -> bool:
    return table.n_columns >= _WIDE_COLUMNS and not table.schema.nominal.any()


def no_ranges(n_columns: int) -> np.ndarray:
    """The ranges of columns without values, for `widen_ranges`."""
    ranges = np.empty((n_columns, 2))
    ranges[:] = np.inf, -np.inf
    return ranges


def sample_units(
    table: Table, y: np.ndarray, used_rows: np.ndarray | None, intercept: bool
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Origins, scales and the columns of float32, from a sample of rows. The units need only be of the right order."""
    step = math.ceil((table.n_rows if used_rows is None else len(used_rows)) / _SAMPLE_ROWS)
    rows = slice(None, None, step) if used_rows is None else used_rows[::step]
    ranges, units = no_ranges(table.n_columns + 1), np.empty((2, table.n_columns + 1))
    sample = table.block(rows, check=False)  # type: ignore[arg-type]
    widen_ranges(sample, ranges)
    widen_ranges(y[rows, None], ranges[-1:])
    for index in (ranges[:, 0] > ranges[:, 1]).nonzero()[0].tolist():  # all missing in the sample
        values = table.column(index) if used_rows is None else table.column(index)[used_rows]
        ranges[index] = np.fmin.reduce(values), np.fmax.reduce(values)
    choose_units(ranges, table.schema.nominal, intercept, units)
    return units[0], units[1], float32_columns(table.schema, sample)


def float32_columns(schema: Schema, sample: np.ndarray) -> tuple[int, ...]:
    """They are told by their values, as a frame of mixed types has lost the type."""
    is_float32 = np.empty(len(schema.columns), bool)
    find_float32(sample, is_float32)
    return tuple(index for index in is_float32.nonzero()[0].tolist() if schema.columns[index].kind == "number")


def _sum_shares(
    table: Table, y: np.ndarray, weights: np.ndarray, units: wide.Units, terms: Terms, precise: bool, n_threads: int
) -> list[Part]:
    """Each task sums a share of the rows."""
    least, most = (cells // table.n_columns for cells in _TASK_CELLS)
    block_rows = min(max(least, table.n_rows // 4), most, 2**28 // terms.n_dense**2)
    blocks = threads.spans(table.n_rows, (block_rows // BATCH + 1) * BATCH)
    n_tasks = min(_MAX_TASKS, max(2, _TASK_BYTES // (16 * terms.n_slots**2)))
    layout = terms.lines, terms.missing_slots, terms.n_dense

    def sum_blocks(share: slice) -> Part:
        high, low = np.zeros((terms.n_slots, terms.n_slots)), np.zeros((terms.n_slots, terms.n_slots))
        for rows in blocks[share]:
            block = table.block(rows, check=False, narrow=True)
            if not add_rows(block, y[rows], weights[rows], *units, *layout, precise, high, low):
                table.block(rows)  # names the infinity
            advance(1)
        return np.arange(terms.n_slots), high, low

    with progress("least squares", len(blocks)) as advance:
        return threads.run(sum_blocks, threads.spans(len(blocks), math.ceil(len(blocks) / n_tasks)), n_threads)


def _merge(parts: list[Part], terms: Terms) -> Part:
    """Their sum, with a line for each slot that has one other than zero. The weights' slot, the first, always has."""
    squares = np.zeros(terms.n_slots)
    for own, high, _ in parts:
        squares += np.bincount(own, high.diagonal(), terms.n_slots)
    if not squares.max() < MAX_SQUARES:
        slot = np.argmin(squares < MAX_SQUARES)
        name = {ONE: "sample_weight", TARGET: "y"}.get(int(slot)) or repr(terms.names[terms.slots == slot][0])
        raise ValueError(
            f"Some values of {name} are over 1e140 times its typical one. If they stand for missing, use NaN."
        )
    slots = squares.nonzero()[0]
    high, low = np.zeros((len(slots), len(slots))), np.zeros((len(slots), len(slots)))
    lines = np.zeros(len(squares), np.intp)
    lines[slots] = np.arange(len(slots))
    for own, *part in parts:
        add_sums(high, low, lines[own], *part)
    return slots, high, low
