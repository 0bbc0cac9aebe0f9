"""All that least squares needs from the rows: weighted sums of the products of each pair of terms, to 30 digits.

A hole counts as zero and sets an indicator, so that it can be filled once the mean is known. Sums of separate tables
add up, which serves threads and `partial_fit` alike.
"""

import functools
from dataclasses import dataclass

import numpy as np

from fastmine import threads
from fastmine.linear.terms import Terms
from fastmine.progress import progress
from fastmine.saveable import Saveable, all_within, has_form
from fastmine.table import Schema, Table
from fastmine_kernels.linear.products import BATCH, ONE, TARGET, add_rows, add_sums

_SAMPLE_ROWS = 64
_CROWDED = 2.0**-10  # values that differ by less than this share of their size are measured from one of them
_TASK_CELLS = 1 << 18
_MAX_TASKS = 16
_TASK_BYTES = 1 << 27  # for the sums of all tasks, though there may always be two
_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True, eq=False)
class ProductSums(Saveable):
    """A number x enters as `(x - origin) * scale`, times `root_scale` and the root of its row's weight.

    Scales are powers of two. `origins` and `scales` hold one entry for each column, and then the target's.
    """

    schema: Schema
    intercept: bool
    n_rows: int  # of positive weight
    origins: np.ndarray
    scales: np.ndarray
    root_scale: float
    slots: np.ndarray  # those with a sum other than zero, which are the lines of the lower triangle `high + low`
    high: np.ndarray
    low: np.ndarray

    @functools.cached_property
    def terms(self) -> Terms:
        return Terms(self.schema)

    @functools.cached_property
    def squares(self) -> np.ndarray:
        """Each slot's sum of squares. That of an indicator is the weight of its rows."""
        squares = np.zeros(self.terms.n_slots)
        squares[self.slots] = self.high.diagonal()
        return squares

    @functools.cached_property
    def weightless(self) -> np.ndarray:
        """Whether each term is a category that only rows without weight had, which makes it as good as unseen."""
        return self.terms.nominal & (self.squares[self.terms.slots] == 0)

    def unseen(self) -> np.ndarray:
        """Whether each column has held nothing but holes."""
        terms = self.terms
        silent = np.bincount(terms.columns, self.squares[terms.slots], len(terms.firsts)) == 0
        return silent & (self.squares[terms.hole_slots] >= self.squares[ONE])

    def slots_among(self, wider: Terms) -> np.ndarray:
        """Where the lines belong once the columns have gained categories. Any that they lost had no line."""
        moved = np.arange(self.terms.n_slots)
        moved[self.terms.hole_slots] = wider.hole_slots
        for index, (old, new) in enumerate(zip(self.schema.columns, wider.schema.columns, strict=True)):
            start = self.terms.hole_slots[index] + 1
            if old.categories and new.is_nominal:
                slots = {category: slot for slot, category in enumerate(new.categories, wider.hole_slots[index] + 1)}
                moved[start : start + len(old.categories)] = [slots.get(category, 0) for category in old.categories]
            elif not old.is_nominal:
                moved[self.terms.lines[index]] = wider.lines[index]
        return moved[self.slots]

    def check_state(self) -> None:
        n_lines, n_numbers = len(self.slots), len(self.schema.columns) + 1
        if not (
            has_form(self.slots, np.int64, n_lines)
            and all(has_form(part, np.float64, n_lines, n_lines) for part in (self.high, self.low))
            and all(has_form(part, np.float64, n_numbers) for part in (self.origins, self.scales))
            and all_within(self.slots, 0, self.terms.n_slots)
            and all_within(self.high.diagonal(), abs(self.low.diagonal()), 1e290)
            and 0 <= self.n_rows < 2**63
            and self.root_scale > 0
        ):
            raise ValueError("the sums of a linear model are malformed")


def sum_products(
    table: Table,
    y: np.ndarray,
    weights: np.ndarray | None,
    intercept: bool,
    n_threads: int,
    earlier: ProductSums | None,
    precise: bool,
) -> ProductSums:
    """The sums of a table, added to `earlier` ones. Its schema must include theirs. Unless `precise`, 16 digits."""
    terms = Terms(table.schema)
    weighty = None if weights is None else np.flatnonzero(weights)
    origins, scales = _choose_units(table, y, weighty, intercept)
    root_scale = 1.0 if weights is None else float(_unit_scale(np.sqrt(weights.max())))
    n_rows = table.n_rows if weighty is None else len(weighty)
    if earlier is not None:
        settled = np.append(~earlier.unseen(), True)
        origins, scales = np.where(settled, earlier.origins, origins), np.where(settled, earlier.scales, scales)
        root_scale, n_rows = earlier.root_scale, n_rows + earlier.n_rows

    shape = terms.n_slots, terms.n_slots
    block_rows = max(1, min(_TASK_CELLS // table.n_columns, 2**28 // terms.n_dense**2) // BATCH) * BATCH
    blocks = threads.spans(table.n_rows, block_rows)
    n_tasks = min(_MAX_TASKS, max(2, _TASK_BYTES // (16 * terms.n_slots**2)))

    def sum_blocks(share: slice) -> tuple[np.ndarray, np.ndarray]:
        high, low = np.zeros(shape), np.zeros(shape)
        for rows in blocks[share]:
            values = table.block(rows, check=False), y[rows], _NO_WEIGHTS if weights is None else weights[rows]
            layout = terms.lines, terms.hole_slots, terms.n_dense
            if not add_rows(*values, root_scale, origins, scales, *layout, precise, high, low):
                table.block(rows)  # names the infinity
            advance(1)
        return high, low

    with progress("least squares", len(blocks)) as advance:
        shares = threads.spans(len(blocks), -(-len(blocks) // n_tasks))
        found = threads.run(sum_blocks, shares, n_threads)
    parts = [(np.arange(terms.n_slots), *pair) for pair in found]
    if earlier is not None:
        parts.append((earlier.slots_among(terms), earlier.high, earlier.low))
    squares = sum(np.bincount(slots, high.diagonal(), terms.n_slots) for slots, high, _ in parts)
    _refuse_overflow(np.asarray(squares), terms)

    slots, lines = np.flatnonzero(squares), np.cumsum(squares != 0) - 1  # the weights' slot, the first, is never 0
    high, low = np.zeros((2, len(slots), len(slots)))
    for own, *part in parts:
        add_sums(high, low, lines[own], *part)
    sums = ProductSums(table.schema, intercept, n_rows, origins, scales, root_scale, slots, high, low)
    vars(sums)["terms"] = terms
    return sums


def _choose_units(
    table: Table, y: np.ndarray, weighty: np.ndarray | None, intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Origins and scales from a sample of rows. They need only be of the right order."""
    step = -(-(table.n_rows if weighty is None else len(weighty)) // _SAMPLE_ROWS)
    rows = np.arange(0, table.n_rows, step) if weighty is None else weighty[::step]
    sample = np.column_stack([table.block(rows, check=False), y[rows]])  # type: ignore[arg-type]
    least, most = np.fmin.reduce(sample), np.fmax.reduce(sample)
    for index in np.flatnonzero(np.isnan(least)).tolist():
        values = table.column(index) if weighty is None else table.column(index)[weighty]
        least[index], most[index] = np.fmin.reduce(values), np.fmax.reduce(values)
    sizes = np.maximum(-least, most)
    usable = np.isfinite(sizes) & np.append(~table.schema.nominal, True)
    sizes, least, most = (np.where(usable, part, 0.0) for part in (sizes, least, most))
    crowded = intercept & (most / 2 - least / 2 < sizes * _CROWDED)
    return np.where(crowded, least, 0.0), np.where(usable, _unit_scale(sizes), 1.0)


def _unit_scale(size: np.ndarray) -> np.ndarray:
    return np.ldexp(1.0, np.minimum(-np.frexp(size)[1], 1000))


def _refuse_overflow(squares: np.ndarray, terms: Terms) -> None:
    if not (squares < 1e290).all():
        slot = np.argmin(squares < 1e290)
        name = {ONE: "sample_weight", TARGET: "y"}.get(int(slot)) or repr(terms.names[terms.slots == slot][0])
        raise ValueError(
            f"Some values of {name} are over 1e140 times its typical one. If they stand for missing, use NaN."
        )
