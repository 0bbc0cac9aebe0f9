"""Encoded rows as points, and the distance between points: scaling, column weights, categories and holes."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fastmine import threads
from fastmine.saveable import Saveable
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.neighbors import distance
from fastmine_kernels.neighbors.rows import extremes, normalize

KINDS = {"minkowski": distance.MINKOWSKI, "cosine": distance.COSINE, "gower": distance.GOWER}
SCALES = (None, "range", "standard")
MAX_COSINE_CELLS = 100_000_000  # rows times categories, as each category is an axis
_HUGE = 1e290  # beyond this, a difference can overflow
_HIGHEST_ORDER = 16


@dataclass(frozen=True)
class NeighborDistance(Saveable):
    """How rows are compared."""

    kind: str
    p: float
    scale: str | None
    weights: np.ndarray
    n_categories: np.ndarray  # 0 for a column of numbers

    def check_state(self) -> None:
        weights, counts = np.asarray(self.weights), np.asarray(self.n_categories)
        powers = {"cosine": 2.0, "gower": 1.0}
        if not (
            self.kind in KINDS
            and self.scale in SCALES
            and isinstance(self.p, float)
            and 0 < self.p == powers.get(self.kind, self.p)
            and (weights.dtype, counts.dtype, weights.ndim, counts.shape) == (np.float64, np.int64, 1, weights.shape)
            and np.isfinite(weights).all()
            and weights.min() >= 0 < weights.max()
            and counts.min() >= 0
        ):
            raise ValueError("the distance between rows is malformed")


def row_spans(rows: np.ndarray) -> list[slice]:
    return threads.spans(len(rows), 2 * BLOCK_CELLS // rows.shape[1])


def padded(array: np.ndarray) -> np.ndarray:
    """With zeros to fill the last axis to whole vectors."""
    width = array.shape[-1]
    if width % distance.QUAD == 0:
        return array
    result = np.zeros((*array.shape[:-1], width + -width % distance.QUAD))
    result[..., :width] = array
    return result


class Space:
    """The training rows as `points`, their `metric`, and the way to place queries among them.

    For a Minkowski distance, a missing number goes to its column's mean, and its column's standard deviation goes to
    an axis of its own. All such axes of a row add up to one: a last column for points, an "extra" for queries.
    """

    def __init__(self, rows: np.ndarray, rule: NeighborDistance, n_threads: int) -> None:
        self._rule, self._kept = rule, np.flatnonzero(rule.weights)
        self._weights, self._n_categories = rule.weights[self._kept], rule.n_categories[self._kept]
        self._nominal = self._n_categories > 0
        self._shrink: np.ndarray | None = None
        if rule.kind == "cosine" and len(rows) * sum(self._n_categories.tolist()) > MAX_COSINE_CELLS:
            raise ValueError(
                f"metric='cosine' takes at most {MAX_COSINE_CELLS:,} rows times categories, but X has {len(rows):,} "
                f"and {self._n_categories.sum():,}. Drop the columns with the most categories, or use metric='gower'."
            )
        rows = self._select(rows)
        low, high, n_holes = _extremes(rows, n_threads)
        self.has_holes = bool(n_holes.any())
        shrink = np.where(np.maximum(-low, high) > _HUGE, 0.25, 1.0)
        if shrink.min() < 1:
            self._shrink, rows, low, high = shrink, rows * shrink, low * shrink, high * shrink
        self._rows, self._low, self._high = rows, low, high

        self._spans, self._origin = shrink, np.zeros(len(low))
        if rule.scale == "standard":
            self._origin, self._spans = self._moments
        elif rule.scale == "range":
            self._origin, self._spans = low, high - low
        telling = (self._spans > 0) & (n_holes < len(rows))
        self._spans = np.where(self._nominal, 1.0, np.where(telling, np.maximum(self._spans, 1e-300), np.inf))

        self.points = rows
        if rule.kind == "cosine" or (self.has_holes and rule.kind == "minkowski"):
            placed = threads.run(lambda span: self._place(rows[span], -1.0), row_spans(rows), n_threads)
            self.points, extras = map(np.concatenate, zip(*placed, strict=True))
            if rule.kind == "cosine":
                extras = np.where(self.points.any(axis=1), 0.0, 1.0)  # puts rows of zeros at a right angle to all
            if extras.any():
                self.points = np.column_stack([self.points, extras])
        self.metric = self._metric()

    def embed(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points and the extras of queries."""
        points, extras = self._place(self._select(rows), -2.0)
        if points.shape[1] < self.points.shape[1]:
            points = np.column_stack([points, np.zeros(len(points))])
        return points, extras

    def _select(self, rows: np.ndarray) -> np.ndarray:
        if len(self._kept) < rows.shape[1]:
            rows = rows.take(self._kept, axis=1)
        if self._shrink is not None:
            rows = rows * self._shrink
        return rows if rows.flags.carray else rows.copy()

    def _place(self, rows: np.ndarray, unknown_category: float) -> tuple[np.ndarray, np.ndarray]:
        extras = np.zeros(len(rows))
        if self._rule.kind != "gower" and (holes := np.isnan(rows)).any():
            means, deviations = self._moments
            rows = np.where(holes, np.where(self._nominal, unknown_category, means), rows)
            if self._rule.kind == "minkowski":
                with np.errstate(over="ignore"):
                    doubts = np.nan_to_num(deviations / self._spans * self._weights)
                    extras = np.nan_to_num(_norms(np.where(holes & ~self._nominal, doubts, 0), self._rule.p))
        return self._directions(rows) if self._rule.kind == "cosine" else rows, extras

    def _directions(self, rows: np.ndarray) -> np.ndarray:
        weights = self._weights / self._weights.max()
        with np.errstate(over="ignore"):
            points = (
                rows.copy()
                if self._rule.scale is None and (self._spans == 1).all()
                else np.nan_to_num((rows - self._origin) / self._spans)
            )
        points *= weights
        if self._nominal.any():
            axes = [
                (rows[:, [j]] == np.arange(self._n_categories[j])) * weights[j] for j in np.flatnonzero(self._nominal)
            ]
            points = np.ascontiguousarray(np.hstack([points[:, ~self._nominal], *axes]))
        normalize(points)
        return points

    @functools.cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and standard deviation, summed in sorted order so that row order cannot break a tie."""
        moments = np.zeros((2, len(self._low)))
        for span in threads.spans(len(self._low), 16):
            columns = np.sort(np.ascontiguousarray(self._rows[:, span].T))
            for index, column in enumerate(columns, span.start):
                low, unit = self._low[index], power_of_two(self._high[index] - self._low[index])
                values = (column[: np.searchsorted(column, np.nan)] - low) / unit
                if len(values):
                    moments[:, index] = low + values.mean() * unit, values.std() * unit
        return moments[0], moments[1]

    def _metric(self) -> distance.Metric:
        kind, p, width = KINDS[self._rule.kind], self._rule.p, self.points.shape[1]
        spans, weights, caps, unit = np.ones(width), np.ones(width), np.full(width, np.inf), 1.0
        if kind != distance.COSINE:
            own = slice(len(self._spans))
            spans[own], weights[own], caps[own] = self._spans, self._weights, np.where(self._nominal, 1.0, np.inf)
            ranges = np.where(self._nominal, 1.0, self._high - self._low)
            with np.errstate(over="ignore"):
                unit = 1 / power_of_two((ranges / self._spans * self._weights).max())
        with np.errstate(over="ignore"):
            factors = weights * unit / spans
        if not np.isfinite(factors).all():
            raise ValueError("feature_weights are too far from the scale of the columns. Bring them nearer to 1.")
        order = max(1, int(p)) if p <= _HIGHEST_ORDER else 0
        stretch = (width + 1) ** (1 - order / p) if 1 <= order <= p else 1.0
        euclidean = p == 2 and bool(caps.min() == np.inf)
        return distance.Metric(kind, p, spans, weights, caps, factors, unit, order, stretch, euclidean)


def _extremes(rows: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value (0 if it has none), and its number of holes."""
    spans = row_spans(rows)
    found = np.empty((len(spans), 3, rows.shape[1]))

    def search(index: int) -> None:
        own = np.empty(found.shape[1:])  # threads that write next to each other slow each other down
        extremes(rows[spans[index]], own)
        found[index] = own

    threads.run(search, range(len(spans)), n_threads)
    low, high = found[:, 0].min(axis=0), found[:, 1].max(axis=0)
    return np.where(low <= high, low, 0), np.where(low <= high, high, 0), found[:, 2].sum(axis=0)


def power_of_two(value: float) -> float:
    """A power of two near the value, whose reciprocal is finite."""
    return math.ldexp(1.0, max(math.frexp(min(value, 1e300))[1], -1000))


def _norms(terms: np.ndarray, p: float) -> np.ndarray:
    largest = terms.max(axis=1, keepdims=True)
    return np.linalg.norm(terms / np.where(largest > 0, largest, 1), p, axis=1) * largest[:, 0]
