"""Encoded rows as points, and the distance between points: scaling, column weights, categories and holes."""

import functools
from dataclasses import dataclass

import numpy as np

from fastmine.core import threads
from fastmine.core.saveable import Saveable
from fastmine.neighbors.columns import extremes, moments, power_of_two, row_spans
from fastmine_kernels.neighbors import distance
from fastmine_kernels.neighbors.rows import fill_holes, normalize, weigh_holes

KINDS = {"minkowski": distance.MINKOWSKI, "cosine": distance.COSINE, "gower": distance.GOWER}
SCALES = (None, "range", "standard")
MAX_COSINE_CELLS = 100_000_000  # rows times categories, as each category is an axis
_HUGE = 1e290  # beyond this, a difference can overflow
_HIGHEST_ORDER = 16


@dataclass(frozen=True)
class NeighborDistance(Saveable, tag="NeighborDistance"):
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
        self._rule, self._kept, self._n_threads = rule, rule.weights.nonzero()[0], n_threads
        self._weights, self._n_categories = rule.weights[self._kept], rule.n_categories[self._kept]
        self._nominal = self._n_categories > 0
        self._shrink: np.ndarray | None = None
        if rule.kind == "cosine" and len(rows) * sum(self._n_categories.tolist()) > MAX_COSINE_CELLS:
            raise ValueError(
                f"metric='cosine' takes at most {MAX_COSINE_CELLS:,} rows times categories, but X has {len(rows):,} "
                f"and {self._n_categories.sum():,}. Drop the columns with the most categories, or use metric='gower'."
            )
        rows = self._select(rows)
        low, high, n_missing = extremes(rows, n_threads)
        self.has_missing = bool(n_missing.any())
        shrink = np.where(np.maximum(-low, high) > _HUGE, 0.25, 1.0)
        if shrink.min() < 1:
            self._shrink, rows, low, high = shrink, rows * shrink, low * shrink, high * shrink
        self._rows, self._low, self._high, self._n_holes = rows, low, high, n_missing

        self._spans, self._origin = shrink, np.zeros(len(low))
        if rule.scale == "standard":
            self._origin, self._spans = self._moments
        elif rule.scale == "range":
            self._origin, self._spans = low, high - low
        telling = ((self._spans > 0) | (high > low)) & (n_missing < len(rows))  # a deviation may underflow
        self._spans = np.where(self._nominal, 1.0, np.where(telling, np.maximum(self._spans, 1e-300), np.inf))

        self.points = self._points(rows)
        self.metric = self._metric()

    def embed(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points and the extras of queries."""
        rows = self._select(rows)
        extras, width = np.zeros(len(rows)), self.points.shape[1]
        if self._rule.kind != "gower" and (holes := np.isnan(rows)).any():
            filled = np.zeros((len(rows), rows.shape[1] if self._rule.kind == "cosine" else width))
            self._fill(rows, bool((holes & ~self._nominal).any()), -2.0, filled, extras)
            rows = filled
        points = self._directions(rows) if self._rule.kind == "cosine" else rows
        return np.column_stack([points, np.zeros(len(points))]) if points.shape[1] < width else points, extras

    def _points(self, rows: np.ndarray) -> np.ndarray:
        kind, spans = self._rule.kind, row_spans(rows)
        if self.has_missing and kind != "gower":
            lacks_numbers = bool(self._n_holes[~self._nominal].any())
            has_extras = lacks_numbers and kind == "minkowski" and bool(self._doubts[self._n_holes > 0].any())
            raw, rows = rows, np.empty((len(rows), rows.shape[1] + has_extras))

            def fill(span: slice) -> None:
                extras = np.zeros(span.stop - span.start)
                self._fill(raw[span], lacks_numbers, -1.0, rows[span], extras)
                rows[span, raw.shape[1] :] = extras[:, None]

            threads.run(fill, spans, self._n_threads)
        if kind != "cosine":
            return rows
        points = np.concatenate(threads.run(lambda span: self._directions(rows[span]), spans, self._n_threads))
        zeros = ~points.any(axis=1)  # an axis of their own puts them at a right angle to all
        return np.column_stack([points, zeros]) if zeros.any() else points

    def _select(self, rows: np.ndarray) -> np.ndarray:
        if len(self._kept) < rows.shape[1]:
            rows = rows.take(self._kept, axis=1)
        if self._shrink is not None:
            rows = rows * self._shrink
        return rows if rows.flags.carray else rows.copy()

    def _fill(self, rows: np.ndarray, lacks_numbers: bool, unknown: float, out: np.ndarray, extras: np.ndarray) -> None:
        """Puts means for missing numbers and `unknown` for missing categories."""
        fill_holes(rows, np.where(self._nominal, unknown, self._moments[0] if lacks_numbers else 0.0), out)
        if lacks_numbers and self._rule.kind == "minkowski":
            weigh_holes(rows, self._doubts, self._rule.p, extras)

    @functools.cached_property
    def _doubts(self) -> np.ndarray:
        """The difference that a hole adds in each column."""
        with np.errstate(over="ignore"):
            return np.where(self._nominal, 0.0, np.nan_to_num(self._moments[1] / self._spans * self._weights))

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
        return moments(self._rows, self._low, self._high, self._n_holes, self._n_threads)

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
        return distance.Metric(kind, p, spans, weights, caps, factors, unit, order, stretch, p == 2)
