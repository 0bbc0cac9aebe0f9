"""What `HoltWinters` and `AutoSmoothing` share: each series has a model of its own, with a level, trend and season."""

from typing import Any

import numpy as np

from fastmine.core.saveable import all_within, has_form
from fastmine.forecast.base import Forecaster
from fastmine.forecast.candidates import Candidate, Choice
from fastmine.forecast.series import SeriesBatch
from fastmine_kernels.forecast import fitting, seasonal
from fastmine_kernels.forecast.likelihood import ALPHA, BETA, GAMMA, N_CONSTANTS, PHI, START_LEVEL, START_TERMS
from fastmine_kernels.forecast.seasonal import RELATIVE, SEASON_LENGTH, TREND_KIND
from fastmine_kernels.forecast.state import KNOWN, LEVEL, TREND, UNIT


class SeasonalSmoother(Forecaster):
    """The arrays have a row for each series: see `fastmine_kernels.forecast.seasonal`."""

    models_: np.ndarray
    constants_: np.ndarray  # alpha, beta, gamma and phi
    seasons_: np.ndarray
    relative_squares_: np.ndarray  # the sum of the squared relative errors, if the model has such errors
    n_parameters_: np.ndarray
    criteria_: np.ndarray  # AICc

    @property
    def alpha_(self) -> Any:
        return self._by_series(lambda: self.constants_[:, ALPHA])

    @property
    def beta_(self) -> Any:
        return self._by_series(lambda: self.constants_[:, BETA])

    @property
    def gamma_(self) -> Any:
        return self._by_series(lambda: self.constants_[:, GAMMA])

    @property
    def phi_(self) -> Any:
        return self._by_series(lambda: self.constants_[:, PHI])

    @property
    def season_length_(self) -> Any:
        return self._by_series(lambda: self.models_[:, SEASON_LENGTH])

    @property
    def aicc_(self) -> Any:
        return self._by_series(lambda: self.criteria_)

    @property
    def model_(self) -> Any:
        return self._by_series(self._descriptions)

    def _adopt(self, choice: Choice) -> None:
        self.models_, self.n_parameters_, self.criteria_ = choice.models, choice.n_parameters, choice.aicc
        self.constants_, self.seasons_ = choice.points[:, :N_CONSTANTS].copy(), choice.points[:, START_TERMS:].copy()
        self.states_[:, [LEVEL, TREND]] = choice.points[:, START_LEVEL:START_TERMS]
        self.states_[np.isnan(choice.aicc), LEVEL] = np.nan
        alpha, beta = self.constants_[:, ALPHA], self.constants_[:, BETA]
        brown, holt = (fitting.gains(method, alpha, beta) for method in (fitting.BROWN, fitting.HOLT))
        self.gains_ = np.where(self.models_[:, TREND_KIND] == seasonal.BROWN, brown, holt).T.copy()
        self.relative_squares_, self.n_fitted_ = np.zeros(len(alpha)), int(choice.n_parameters.max())

    def _all_gains(self) -> np.ndarray:
        return np.ascontiguousarray(np.hstack([self.gains_, self.constants_[:, GAMMA:]]))

    def _advance(self, batch: SeriesBatch, out: np.ndarray, n_threads: int) -> None:
        self.states_, self.seasons_ = states, seasons = self.states_.copy(), self.seasons_.copy()
        self.relative_squares_ = squares = self.relative_squares_.copy()
        models, gains = np.ascontiguousarray(self.models_), self._all_gains()

        def follow(at: slice) -> bool:
            return seasonal.follow_seasons(
                batch.part(at), models[at], gains[at], states[at], seasons[at], squares[at], out[at]
            )

        batch.run("smoothing", follow, n_threads)

    def _project(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        models, states, seasons = map(np.ascontiguousarray, (self.models_, self._in_forecast_units(), self.seasons_))
        forecasts, variances = np.empty((len(models), steps)), np.empty((len(models), steps))
        skipped = self._steps_ahead(1).ravel()
        seasonal.project(models, self._all_gains(), states, seasons, skipped, forecasts, variances)
        return forecasts, variances

    def _in_forecast_units(self) -> np.ndarray:
        """The states, with a UNIT of the forecasts' size, as the errors of an exact fit have none."""
        states = self.states_.copy()
        states[:, UNIT] = np.maximum(states[:, UNIT], abs(states[:, LEVEL]))
        return states

    def _forecasts(self, steps: int) -> np.ndarray:
        return self._project(steps)[0]

    def _variances(self, j: np.ndarray) -> np.ndarray:
        # Fitting k parameters to n values adds k / n to the variance of a forecast (Akaike's final prediction error).
        return self._project(j.shape[1])[1] * (1 + self.n_parameters_ / self.states_[:, KNOWN])[:, None]

    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        relative = self._in_forecast_units()[:, UNIT] * np.sqrt(self.relative_squares_)
        sizes = np.where(self.models_[:, RELATIVE], relative, super()._errors()[0])
        return sizes, self.states_[:, KNOWN] - self.n_parameters_

    def _levels(self) -> np.ndarray:
        return self.states_[:, LEVEL]

    def _descriptions(self) -> np.ndarray:
        models, which = np.unique(self.models_, axis=0, return_inverse=True)
        return np.array([Candidate(*model).describe() for model in models.tolist()])[which.ravel()]

    def _fitted_parameters(self) -> dict[str, np.ndarray]:
        constants = dict(zip(("alpha", "beta", "gamma", "phi"), self.constants_.T, strict=True))
        return {"model": self._descriptions()} | constants

    def check_state(self) -> None:
        super().check_state()
        n_series, longest = len(self.states_), max((1, *self.seasons_.shape[-1:]))
        if not (
            has_form(self.models_, np.int64, n_series, len(Candidate._fields))
            and has_form(self.constants_, np.float64, n_series, N_CONSTANTS)
            and has_form(self.seasons_, np.float64, n_series, longest)
            and has_form(self.n_parameters_, np.int64, n_series)
            and all(has_form(one, np.float64, n_series) for one in (self.relative_squares_, self.criteria_))
            and all_within(self.models_, np.array([0, 1, 0, 0]), np.array([seasonal.DAMPED + 1, longest + 1, 2, 2]))
            and (self.models_[self.models_[:, TREND_KIND] == seasonal.BROWN, SEASON_LENGTH] == 1).all()
        ):
            raise ValueError("the seasonal models of the forecaster are malformed")
        self._check_gaps()
