"""The models that are evaluated: their task, their names, their seeds, and the baselines that `compare` adds."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils import get_tags

import fastmine
from fastmine import catalogue
from fastmine.base import ours
from fastmine.core import parameters
from fastmine.core.protocols import Fittable, Forecasts, HasParameters, HasShape, can_predict
from fastmine.core.text import flat_repr
from fastmine.table import encode_labels, encode_values, encode_weights
from fastmine.table.targets import TASKS, guess_task, raw_vector

_TASK_OF_TYPE = {"classifier": "classification", "regressor": "regression"}
_LONGEST_NAME = 60


@ours
class MostFrequent(ClassifierMixin, BaseEstimator):
    """Predicts the commonest class: of its training rows, or by `prior`, which holds the classes and their counts."""

    def __init__(self, prior: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        self.prior = prior

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.prior is None:
            self.classes_, labels = encode_labels(y, len(y), partial=True)
            self.counts_ = np.bincount(labels, encode_weights(sample_weight, len(y)))
        else:
            self.classes_, self.counts_ = self.prior
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_.take(np.full(len(X), self.counts_.argmax()))

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.tile(self.counts_ / self.counts_.sum(), (len(X), 1))

    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Leave-one-out always gives it a `prior`, so no row changes its answer."""
        return self.predict(X), np.zeros(len(y), bool)


@ours
class Mean(RegressorMixin, BaseEstimator):
    """Predicts the mean."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        values = encode_values(y, len(y))
        self.mean_ = values[0] + np.average(values - values[0], weights=encode_weights(sample_weight, len(y)))
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.full(len(X), self.mean_)

    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        deviations = encode_values(y, len(y)) - self.mean_
        return self.mean_ - deviations / (len(y) - 1), abs(deviations) == abs(deviations).max()


@ours
class Forecasting(RegressorMixin, BaseEstimator):
    """A forecaster as a model whose one column is the time step. The series' `clock` tells it the season."""

    def __init__(self, forecaster: Any, clock: Any = None) -> None:
        self.forecaster = forecaster
        self.clock = clock

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        series = np.full(X.max() + 1, np.nan)
        series[X[:, 0]] = y
        self.fitted_, self.next_ = clone(self.forecaster, safe=False), len(series)
        is_ours = isinstance(self.fitted_, fastmine.forecast.base.Forecaster)
        needs_dates = is_ours and hasattr(self.fitted_, "season_length") and self.clock is not None
        self.fitted_.fit(pd.Series(series, self.clock.around(len(series), 0)) if needs_dates else series)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        ahead = X[:, 0] - self.next_
        if ahead.min() < 0:
            raise ValueError("A forecaster is tested on values that follow its training values: use method='rolling'.")
        return np.asarray(self.fitted_.forecast(int(ahead.max()) + 1))[ahead]


def is_trivial(model: Any) -> bool:
    return isinstance(model, MostFrequent | Mean)


def is_forecaster(model: Any) -> bool:
    return isinstance(model, Forecasts) and not can_predict(model)


def known_steps(series: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """The time steps of a series' known values, as a column; those values; and its clock. A skipped date is a step."""
    last_value = fastmine.forecast.MovingAverage(1)
    values = last_value._fit(series)[0].values
    if len(values) > 1:
        raise ValueError(f"y holds {len(values)} series. Evaluate one at a time, or give them all to compare.")
    steps = np.flatnonzero(~np.isnan(values[0]))
    return steps[:, None], values[0][steps], last_value.clock_


def usual_forecasters(all_series: list[Any]) -> dict[str, Any]:
    """With the seasonal ones if the dates of every series tell a season."""
    from fastmine.forecast.seasons import season_lengths

    has_season = all(season_lengths(None, fastmine.forecast.base.timed_series(y)[1]) for y in all_series)
    baseline = {"seasonal-naive": fastmine.forecast.SeasonalNaive()} if has_season else {}
    return baseline | catalogue.default_forecasters(has_season)


def declared_task(model: Any) -> str | None:
    try:
        return _TASK_OF_TYPE.get(get_tags(model).estimator_type)
    except (AttributeError, TypeError):  # not one of scikit-learn's kind, or a class
        return None


def choose_task(task: str | None, models: Iterable[Any], y: Any) -> str:
    """The one asked for; or else that of the models, if they agree; or else the one that the target suggests."""
    if parameters.choice("task", task, (None, *TASKS)):
        return str(task)
    declared = {declared_task(model) for model in models} - {None}
    return str(declared.pop()) if len(declared) == 1 else guess_task(raw_vector(y, "y"))[0]


def ready(model: Any, task: str, seed: int) -> Any:
    """An unfitted copy, with a seed wherever it had none, so that it is the same model wherever it runs."""
    if isinstance(model, type):
        raise TypeError(f"{model.__name__} is a class. Give a model: {model.__name__}().")
    if not (isinstance(model, Fittable) and can_predict(model)):
        raise TypeError(f"A model needs the methods fit and predict, and {name_of(model)} lacks one.")
    if declared_task(model) not in (None, task):
        raise TypeError(f"{type(model).__name__} does {declared_task(model)}, but the task is {task}.")
    copy = clone(model, safe=False)
    settings = copy.get_params() if isinstance(copy, HasParameters) else {}
    unseeded = [name for name, value in settings.items() if name.split("__")[-1] == "random_state" and value is None]
    if unseeded:
        copy.set_params(**dict.fromkeys(unseeded, seed % 2**31))
    return copy


def weight_keyword(model: Any) -> str:
    """What its `fit` calls the rows' weights. A pipeline hands them to its last step."""
    if steps := getattr(model, "steps", None):
        return f"{steps[-1][0]}__{weight_keyword(steps[-1][1])}"
    known = inspect.signature(model.fit).parameters
    if "sample_weight" not in known and all(one.kind != one.VAR_KEYWORD for one in known.values()):
        given = model.forecaster if isinstance(model, Forecasting) else model
        raise TypeError(f"{type(given).__name__} takes no sample_weight.")
    return "sample_weight"


def name_of(model: Any) -> str:
    text = flat_repr(model)
    return text if len(text) <= _LONGEST_NAME and " at 0x" not in text else type(model).__name__


def named(models: Any) -> dict[str, Any]:
    """From a dict, or a list of models or of pairs of name and model. Namesakes are numbered."""
    if isinstance(models, HasShape):
        raise parameters.ParameterError("The models come first. For the default ones, call compare(None, X, y).")
    if isinstance(models, Fittable | str) or not isinstance(models, Iterable):
        parameters.refuse("models", models, "a list or a dict of models, or None for the default ones")
    found: dict[str, Any] = {}
    for item in models.items() if isinstance(models, Mapping) else models:
        stem, model = item if isinstance(item, tuple) and len(item) == 2 else (name_of(item), item)
        name, count = str(stem), 1
        while name in found:
            count += 1
            name = f"{stem} #{count}"
        found[name] = model
    if not found:
        parameters.refuse("models", models, "at least one model, or None for the default ones")
    return found


def baseline(task: str) -> Any:
    return {"classification": MostFrequent, "regression": Mean}[task]()
