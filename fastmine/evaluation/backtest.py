"""Forecasts of the last values of many series, from rolling origins, scored by MASE (Hyndman and Koehler, 2006)."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from fastmine.core import parameters
from fastmine.evaluation.models import Forecasting
from fastmine.forecast.base import Forecaster, timed_series

_MOST_FOLDS = 5
_STEPS_WITHOUT_SEASON = 6


class Fold(NamedTuple):
    """A row for each series that can be scored."""

    series: np.ndarray  # their positions
    past: np.ndarray
    future: np.ndarray
    scales: np.ndarray


class Scores(NamedTuple):
    mase: np.ndarray  # of each series; NaN if it could not be scored
    coverage: float  # the share of the tested values within their intervals
    seconds: float


class Backtest:
    """The series, moved so that they end together, and the blocks of last values that are tested."""

    def __init__(self, y: Any) -> None:
        batch, self.clock = timed_series(y)
        self.form, values = batch.form, batch.part(slice(None))
        batch.run("checking", lambda series: not np.isinf(values[series]).any(), 1)
        known, n_times = ~np.isnan(values), values.shape[1]
        lags = known[:, ::-1].argmax(axis=1)
        self.spans = np.where(known.any(axis=1), n_times - lags - known.argmax(axis=1), 0)
        # What wraps round from the end of a row is its trailing gaps.
        self.values = np.take_along_axis(values, (np.arange(n_times) - lags[:, None]) % n_times, axis=1)

    def plan(self, season_length: int, folds: Any, test_size: Any) -> None:
        """By default a block is one season, and the blocks take up to a third of the shortest series."""
        self.season_length, usual = season_length, int(np.median(self.spans))
        if test_size is None:
            test_size = max(1, min(season_length if season_length > 1 else _STEPS_WITHOUT_SEASON, usual // 4))
        elif parameters.is_number(test_size) and 0 < test_size < 1:
            test_size = max(1, round(test_size * usual))
        self.steps = parameters.integer("test_size", test_size, 1)
        if folds is None:
            folds = min(max(1, int(self.spans.min()) // (3 * self.steps)), _MOST_FOLDS)
        self.n_folds = parameters.integer("folds", folds, 1)
        if self.n_folds * self.steps > self.spans.max() - 2:
            raise ValueError(
                f"{self.n_folds} fold(s) of {self.steps} leave too few of at most {self.spans.max()} values to learn "
                "from. Lower folds or test_size."
            )
        self.folds = [fold for fold in self._folds() if len(fold.series)]
        if not self.folds:
            raise ValueError("No series changes before its tested values, so MASE has no scale. Lower test_size.")

    def score(self, model: Any, level: float, n_jobs: int | None) -> Scores:
        sums, counts = np.zeros(len(self.values)), np.zeros(len(self.values))
        n_covered = n_bounded = 0
        start = time.perf_counter()
        for fold in self.folds:
            forecasts, lower, upper = self._forecast(model, fold, level, n_jobs)
            known = ~np.isnan(fold.future)
            if not np.isfinite(forecasts[known]).all():
                raise ValueError("It forecast NaN or infinity.")
            sums[fold.series] += np.nansum(abs(fold.future - forecasts), axis=1) / fold.scales
            counts[fold.series] += known.sum(axis=1)
            n_covered += ((lower <= fold.future) & (fold.future <= upper)).sum()
            n_bounded += (known & ~np.isnan(lower)).sum()
        mase = sums / np.where(counts > 0, counts, np.nan)
        return Scores(mase, n_covered / n_bounded if n_bounded else np.nan, time.perf_counter() - start)

    def labels(self) -> pd.Index:
        return pd.RangeIndex(len(self.values)) if self.form.names is None else self.form.labels()

    def _folds(self) -> Iterator[Fold]:
        n_times = self.values.shape[1]
        for origin in range(n_times - self.n_folds * self.steps, n_times, self.steps):
            past, future = self.values[:, :origin], self.values[:, origin : origin + self.steps]
            scales = _mean_change(past, self.season_length)
            scales = np.where(np.isnan(scales), _mean_change(past, 1), scales)
            series = np.flatnonzero((scales > 0) & ~np.isnan(future).all(axis=1))
            yield Fold(series, past[series], future[series], scales[series])

    def _forecast(self, model: Any, fold: Fold, level: float, n_jobs: int | None) -> np.ndarray:
        """The forecasts and their lower and upper bounds. Other libraries' models get one series at a time."""
        if isinstance(model, Forecaster):
            # The dates serve only to tell the season.
            past = pd.DataFrame(fold.past.T, self.clock.around(fold.past.shape[1], 0), self.labels()[fold.series])
            own = clone(model).set_params(origin="table", n_jobs=n_jobs if model.n_jobs is None else model.n_jobs)
            return own.fit(past).forecast_interval(self.steps, level).to_numpy().T.reshape(3, -1, self.steps)
        found = np.full((3, *fold.future.shape), np.nan)
        for row, values in enumerate(fold.past):
            known = np.flatnonzero(~np.isnan(values))
            fitted = Forecasting(model).fit((known - known[0])[:, None], values[known])
            found[0, row] = fitted.predict((len(values) - known[0] + np.arange(self.steps))[:, None])
        return found


def _mean_change(values: np.ndarray, lag: int) -> np.ndarray:
    """The mean absolute error of forecasting each value by that `lag` steps before it; NaN if there is no such pair."""
    changes = abs(values[:, lag:] - values[:, :-lag])
    with np.errstate(invalid="ignore"):
        return np.nansum(changes, axis=1) / (~np.isnan(changes)).sum(axis=1)
