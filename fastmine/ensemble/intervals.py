"""Prediction intervals for a mean of regression trees, calibrated on out-of-bag rows.

A row's spread is the standard deviation of the training targets in its leaves. An interval is the prediction plus the
spread times two quantiles of the out-of-bag errors, each divided by its own row's spread. That is the normalised
conformal method of Johansson, Boström, Löfström and Linusson (2014), with a quantile for each side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmine.core import threads
from fastmine.core.saveable import Saveable, has_form
from fastmine.engine.auto_pruning import sample_rows
from fastmine.engine.tree import link_nodes
from fastmine.ensemble.members import Members
from fastmine.ensemble.sampling import RowSampler
from fastmine.table import Table
from fastmine.tree.cart import DecisionTreeRegressor
from fastmine_kernels.ensemble.moments import add_moments

_USUAL_ROWS, _MOST_ROWS = 1000, 2000  # these fix a 90% interval's coverage to standard errors of 0.9% and 0.7%
_FEWEST_ROWS = 5
_FLOORS = 0.05 * 3.0 ** np.arange(5)  # to choose from, in mean spreads
_JOINED_NODES = 1 << 15  # smaller trees share a call of the kernel
_MOST_TASKS = 16  # whatever the number of threads, which then changes no sum
_BLOCK_CELLS = 1 << 20
_BLOCK_ROWS = 1 << 14


@dataclass(frozen=True, eq=False)
class Calibration(Saveable, tag="IntervalCalibration"):
    """The distribution of the out-of-bag errors. It says nothing of which rows they came from."""

    centre: float  # of the targets, which are standardised so that their squares stay in range
    unit: float
    floor: float  # added to each spread, as trees may agree by chance
    errors: np.ndarray  # in spreads, ascending
    shares: np.ndarray  # of new errors that are expected below each

    @property
    def least(self) -> float:
        """The lowest bound that makes sense. Targets that are never negative are prices, counts or the like."""
        return 0.0 if self.centre >= self.unit else -math.inf

    def bounds(self, members: Members, table: Table, level: float, n_threads: int) -> np.ndarray:
        """How far each row's lower and upper bound lie from its prediction."""

        def spreads(rows: slice) -> np.ndarray:
            block = table.block(rows)
            every = np.ones((len(members.members), len(block)), bool)
            return _means_and_spreads(members.members, block, every, self.centre, self.unit, n_threads)[1]

        size = min(_BLOCK_ROWS, 1 + _BLOCK_CELLS // table.n_columns)
        widths = np.concatenate([[], *map(spreads, threads.spans(table.n_rows, size))]) + self.floor
        tail = (1 - level) / 2
        low = -_upper_quantile(-self.errors, self.shares, tail)
        high = _upper_quantile(self.errors[::-1], 1 - self.shares[::-1], tail)
        return np.outer(widths * self.unit, [low, high])

    def check_state(self) -> None:
        arrays, size = (self.errors, self.shares), self.errors.size
        valid = size > 0 and all(has_form(array, np.float64, size) and np.isfinite(array).all() for array in arrays)
        if not (valid and self.unit > 0 and self.shares.min() > 0 and self.shares.max() < 1):
            raise ValueError("the ensemble's out-of-bag errors are malformed")


def _upper_quantile(errors: np.ndarray, shares_above: np.ndarray, tail: float) -> float:
    """From descending errors. Beyond the largest, the tail is taken to be exponential."""
    beyond = max(0.0, math.log(shares_above[0] / tail)) * np.abs(errors - np.median(errors)).mean()
    return float(np.interp(tail, shares_above, errors) + beyond)


def can_calibrate(members: Members) -> bool:
    """Whether all members are CART's trees on the ensemble's own table. With `prune`, each encodes its sample."""
    return members.columns is None and all(
        type(member) is DecisionTreeRegressor and not member.prune for member in members.members
    )


def calibration_rows(sampler: RowSampler) -> np.ndarray:
    """The rows whose errors are measured. They are few, so that a large fit hardly notices."""
    rows = np.arange(sampler.n_rows) if sampler.weights is None else np.flatnonzero(sampler.weights)
    size = min(max(len(rows) // 10, _USUAL_ROWS), _MOST_ROWS)
    return rows if len(rows) <= size else rows[sample_rows(len(rows), size)]


def calibrate(
    members: Members, table: Table, y: np.ndarray, weights: np.ndarray | None, left_out: np.ndarray, n_threads: int
) -> Calibration | None:
    """From some training rows, and by member whether each was left out. None if too few were."""
    usable = np.count_nonzero(left_out, axis=0) >= 2
    if np.count_nonzero(usable) < _FEWEST_ROWS:
        return None
    centre = float(y.min() / 2 + y.max() / 2)
    unit = float(y.max() - centre) or abs(centre) or 1.0
    block = table.block(slice(None))
    with np.errstate(all="ignore"):
        means, spreads = _means_and_spreads(members.members, block, left_out, centre, unit, n_threads)
        errors, spreads = ((y - centre) / unit - means)[usable], spreads[usable]
        floor = _choose_floor(errors, spreads, len(left_out))
        errors /= spreads + floor
    if not (np.isfinite(errors).all() and math.isfinite(floor)):  # the leaves' variances have overflowed
        return None
    order = errors.argsort()
    counts = np.ones(len(order)) if weights is None else weights[usable][order] / weights[usable].max()
    counts /= counts.mean()
    shares = (counts.cumsum() - counts / 2 + 0.5) / (len(counts) + 1)  # i / (n + 1), if the weights are equal
    return Calibration(centre, unit, floor, errors[order], shares)


def _choose_floor(errors: np.ndarray, spreads: np.ndarray, n_members: int) -> float:
    """The floor under which the errors are likeliest, as Laplace noise. It is high if the spreads foretell little."""
    # A few out-of-bag trees give a much noisier spread than all do, so a small ensemble must not lean on it.
    floors = np.maximum(np.maximum(_FLOORS, 300 / n_members**2) * spreads.mean(), 1e-12)
    scales = spreads + floors[:, None]
    losses = np.log(scales).mean(axis=1) + np.log((np.abs(errors) / scales).mean(axis=1))
    return float(floors[losses.argmin()])


def _means_and_spreads(
    members: Sequence[Any], block: np.ndarray, mask: np.ndarray, centre: float, unit: float, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's standardised prediction and spread, by the members that `mask` marks for it."""
    block, scaling = np.ascontiguousarray(block), np.array([centre, unit])
    batches = threads.spans(len(members), 1 + _JOINED_NODES // members[0].tree_.node_count)

    def add_up(task: int) -> np.ndarray:
        sums, under_way = np.zeros((len(block), 4)), np.empty((2, len(block) + 1), np.int64)
        for batch in batches[task::_MOST_TASKS]:
            add_moments(block, mask[batch], scaling, under_way, sums, *_joined(members[batch]))
        return sums

    n_threads = threads.useful_threads(n_threads, mask.size, nanoseconds_each=30)
    count, total, squares, within = np.sum(threads.run(add_up, range(len(batches))[:_MOST_TASKS], n_threads), axis=0).T
    between = np.maximum(squares - total * total / count, 0) / (count - 1)
    return total / count, np.sqrt(between + within / count)


def _joined(members: Sequence[Any]) -> tuple[np.ndarray, ...]:
    """The trees' arrays end to end, as `add_moments` takes them."""

    def join(name: str) -> np.ndarray:
        arrays = [getattr(member.tree_, name) for member in members]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    depth, impurity = join("depth"), join("impurity")
    roots, right_child = np.flatnonzero(depth == 0), link_nodes(depth).last_child
    branches = map(join, ("missing_child", "branch_start", "branch_key", "branch_child"))
    variance = impurity**2 if members[0].criterion == "sdr" else impurity
    return roots, join("feature"), join("threshold"), right_child, *branches, join("value").ravel(), variance
