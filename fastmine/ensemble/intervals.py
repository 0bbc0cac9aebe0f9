"""Prediction intervals for a mean of regression trees, calibrated on out-of-bag rows.

A row's spread is the standard deviation of the training targets in its leaves. An interval is the prediction plus the
spread times two quantiles of the out-of-bag errors, each divided by its own row's spread. That is the normalised
conformal method of Johansson, Boström, Löfström and Linusson (2014), with a quantile for each side.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastmine.core.saveable import Saveable, has_form
from fastmine.engine.auto_pruning import sample_rows
from fastmine.ensemble.members import Members
from fastmine.ensemble.sampling import RowSampler
from fastmine.table import Table
from fastmine.tree.cart import DecisionTreeRegressor

_USUAL_ROWS, _MOST_ROWS = 1000, 2000  # these fix a 90% interval's coverage to standard errors of 0.9% and 0.7%
_FEWEST_ROWS = 5
_FLOORS = 0.05 * 3.0 ** np.arange(5)  # to choose from, in mean spreads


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
        widths = _means_and_spreads(members, table, None, self.centre, self.unit, n_threads)[1] + self.floor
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
        type(member) is DecisionTreeRegressor and not member.prune for member in members.outlines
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
    with np.errstate(all="ignore"):
        means, spreads = _means_and_spreads(members, table, left_out, centre, unit, n_threads)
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
    members: Members, table: Table, mask: np.ndarray | None, centre: float, unit: float, n_threads: int
) -> np.ndarray:
    """The rows' standardised predictions, and their spreads, by the members that `mask` marks for each or by all."""
    is_deviation = np.array([member.criterion == "sdr" for member in members.outlines])

    @np.errstate(all="ignore")  # a row may have too few members, and the variances may have overflowed
    def of_leaves(means: np.ndarray, impurities: np.ndarray, rows: slice) -> np.ndarray:
        included = np.True_ if mask is None else mask[:, rows]
        count = len(means) if mask is None else included.sum(axis=0)
        impurities[is_deviation] **= 2
        means -= centre
        means /= unit
        total, within = means.sum(axis=0, where=included), impurities.sum(axis=0, where=included) / unit / unit
        squares = np.square(means, out=means).sum(axis=0, where=included)
        between = np.maximum(squares - total * total / count, 0) / (count - 1)
        return np.column_stack([total / count, np.sqrt(between + within / count)])

    return members.map_leaf_moments(table, n_threads, of_leaves, mask).T
