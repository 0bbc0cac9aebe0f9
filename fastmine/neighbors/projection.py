"""Keys for wide tables: distances along the leading principal axes are lower bounds on the whole distances."""

from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.neighbors.columns import row_spans
from fastmine_kernels.neighbors.rows import AXES, orthonormalize, project

_WIDTHS = (16, 32, 64, 96, 128)
_MIN_POINTS = 12_000  # below this, learning the axes costs more than they save
_SAMPLE, _TRIALS = 1024, 64
_ENOUGH = 0.6  # of a near neighbour's squared distance that the axes must show, to rule out most other points


class Projection(NamedTuple):
    centre: np.ndarray
    factors: np.ndarray
    axes: np.ndarray  # orthonormal, times the factors, as `project` wants them

    def keys(self, points: np.ndarray, n_threads: int) -> np.ndarray:
        return _project(points, self.centre, self.axes, n_threads)

    def floors(self, points: np.ndarray) -> np.ndarray:
        """The squared distances from which on the shortlist's relative margin covers the rounding of the keys.

        A key is off by at most d sqrt(m) eps times its point's distance from the centre. Two such errors are less than
        a millionth of any distance above the floor.
        """
        with np.errstate(over="ignore"):
            offsets = (points - self.centre) * self.factors
        return np.einsum("ij,ij->i", offsets, offsets) * (len(self.centre) ** 2 * len(self.axes) * AXES * 1e-19)


def learn_projection(points: np.ndarray, factors: np.ndarray, n_threads: int) -> Projection | None:
    """The fewest axes that show enough of the distances between near neighbours in a sample, if any do."""
    n_points, n_columns = points.shape
    widths = [width for width in _WIDTHS if 3 * width <= n_columns]
    if n_points < _MIN_POINTS or not widths:
        return None

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return _project(np.ascontiguousarray(left), np.zeros(len(right)), _grouped(right), n_threads)

    sample = points[np.random.default_rng(0).choice(n_points, _SAMPLE + _TRIALS, replace=False)]
    centre = sample[0] + ((sample - sample[0]) / len(sample)).sum(axis=0)
    sample = (sample - centre) * factors
    trials, sample = sample[:_TRIALS], sample[_TRIALS:]
    nearest = ((sample**2).sum(axis=1)[:, None] - 2 * product(sample, trials.T)).argmin(axis=0)
    steps = trials - sample[nearest]

    def shown(axes: np.ndarray) -> np.ndarray:
        lengths = np.maximum((steps**2).sum(axis=1, keepdims=True), 1e-300)
        return np.median(np.cumsum(product(steps, axes) ** 2, axis=1) / lengths, axis=0)

    axes, transposed = sample[: widths[-1]].T, np.ascontiguousarray(sample.T)
    for needed in (0.8 * _ENOUGH, _ENOUGH):  # subspace iteration, which also puts the axes roughly in order
        axes = _orthonormal(product(transposed, product(sample, axes)))
        shares = shown(axes)
        if not shares[-1] >= needed:
            return None
    width = next(width for width in widths if shares[width - 1] >= _ENOUGH)
    return Projection(centre, factors, _grouped(axes[:, :width] * factors[:, None]))


def _orthonormal(axes: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(axes.T)
    orthonormalize(rows)
    return rows.T


def _grouped(matrix: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(matrix.reshape(len(matrix), -1, AXES).transpose(1, 0, 2))


def _project(rows: np.ndarray, centre: np.ndarray, axes: np.ndarray, n_threads: int) -> np.ndarray:
    out = np.empty((len(rows), len(axes) * AXES))
    threads.run(
        lambda span: project(rows[span], centre, axes, np.empty((4, len(centre))), out[span]),
        row_spans(rows),
        n_threads,
    )
    return out
