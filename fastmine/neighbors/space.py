"""Encoded rows as points, and the distance between points: scaling, column weights, categories and missing values."""

import functools
from dataclasses import dataclass

import numpy as np

from fastmine.core import threads
from fastmine.core.saveable import Saveable
from fastmine.neighbors.columns import extremes, moments, power_of_two, row_spans
from fastmine_kernels.neighbors import distance
from fastmine_kernels.neighbors.rows import fill_missing, missing_norms, normalize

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
            and self.p > 0
            and self.p == powers.get(self.kind, self.p)
            and (weights.dtype, counts.dtype, weights.ndim, counts.shape) == (np.float64, np.int64, 1, weights.shape)
            and np.isfinite(weights).all()
            and weights.min() >= 0
            and weights.max() > 0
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


class PointSpace:
    """The training rows as `points`, their `metric`, and the way to place queries among them.

    For a Minkowski distance, a missing number goes to its column's mean, and its column's standard deviation goes to
    an axis of its own. All such axes of a row add up to one: a last column for points, an "extra" for queries.
    """

    def __init__(self, rows: np.ndarray, settings: NeighborDistance, n_threads: int) -> None:
        self._settings, self._n_threads = settings, n_threads
        self._kept = np.flatnonzero(settings.weights)
        self._weights, self._n_categories = settings.weights[self._kept], settings.n_categories[self._kept]
        self._nominal = self._n_categories > 0
        self._shrink: np.ndarray | None = None
        if settings.kind == "cosine" and len(rows) * sum(self._n_categories.tolist()) > MAX_COSINE_CELLS:
            raise ValueError(
                f"metric='cosine' takes at most {MAX_COSINE_CELLS:,} rows times categories, but X has {len(rows):,} "
                f"and {self._n_categories.sum():,}. Drop the columns with the most categories, or use metric='gower'."
            )
        rows = self._select(rows)
        low, high, n_missing = extremes(rows, n_threads)
        self.has_missing = bool(n_missing.any())
        shrink = np.where(np.maximum(-low, high) > _HUGE, 0.25, 1.0)
        if shrink.min() < 1:
            self._shrink = shrink
            rows, low, high = rows * shrink, low * shrink, high * shrink
        self._rows, self._low, self._high, self._n_missing = rows, low, high, n_missing

        self._spans, self._origin = shrink, np.zeros(len(low))
        if settings.scale == "standard":
            self._origin, self._spans = self._moments
        elif settings.scale == "range":
            self._origin, self._spans = low, high - low
        informative = ((self._spans > 0) | (high > low)) & (n_missing < len(rows))  # a deviation may underflow
        self._spans = np.where(self._nominal, 1.0, np.where(informative, np.maximum(self._spans, 1e-300), np.inf))

        self.points = self._points(rows)
        self.metric = self._metric()

    def embed(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points and the extras of queries."""
        rows = self._select(rows)
        extras, width = np.zeros(len(rows)), self.points.shape[1]
        if self._settings.kind != "gower" and (missing := np.isnan(rows)).any():
            filled = np.zeros((len(rows), rows.shape[1] if self._settings.kind == "cosine" else width))
            self._fill(rows, bool((missing & ~self._nominal).any()), -2.0, filled, extras)
            rows = filled
        points = self._directions(rows) if self._settings.kind == "cosine" else rows
        if points.shape[1] < width:
            points = np.column_stack([points, np.zeros(len(points))])
        return points, extras

    def _points(self, rows: np.ndarray) -> np.ndarray:
        kind, spans = self._settings.kind, row_spans(rows)
        if self.has_missing and kind != "gower":
            lacks_numbers = bool(self._n_missing[~self._nominal].any())
            has_extras = (
                lacks_numbers and kind == "minkowski" and bool(self._missing_penalties[self._n_missing > 0].any())
            )
            raw = rows
            rows = np.empty((len(raw), raw.shape[1] + 1 if has_extras else raw.shape[1]))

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
        fill_missing(rows, np.where(self._nominal, unknown, self._moments[0] if lacks_numbers else 0.0), out)
        if lacks_numbers and self._settings.kind == "minkowski":
            missing_norms(rows, self._missing_penalties, self._settings.p, extras)

    @functools.cached_property
    def _missing_penalties(self) -> np.ndarray:
        """The difference that a missing value adds in each column."""
        with np.errstate(over="ignore"):
            return np.where(self._nominal, 0.0, np.nan_to_num(self._moments[1] / self._spans * self._weights))

    def _directions(self, rows: np.ndarray) -> np.ndarray:
        weights = self._weights / self._weights.max()
        with np.errstate(over="ignore"):
            points = (
                rows.copy()
                if self._settings.scale is None and (self._spans == 1).all()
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
        return moments(self._rows, self._low, self._high, self._n_missing, self._n_threads)

    def _metric(self) -> distance.Metric:
        kind, p, width = KINDS[self._settings.kind], self._settings.p, self.points.shape[1]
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
