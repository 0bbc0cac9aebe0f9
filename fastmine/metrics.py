"""Errors of numeric predictions, also relative to always predicting the mean; and the jackknife of any statistic."""

import math
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.table import encode_values, encode_weights
from fastmine.table.sources import take_rows

__all__ = ["jackknife", "regression_report", "relative_absolute_error", "relative_squared_error"]

_SAFE_SQUARES = 1e-250, 1e250  # a mean square outside may have overflowed, or lost digits to underflow

_DOC_PARTS = {
    "predictions": """
        y_true, y_pred : array-like of shape (n_samples,)
            The targets, and what was predicted for them.
        {sample_weight}
        baseline : float or array-like of shape (n_samples,), default=None
            What a baseline predicts, such as the training mean. None is the mean of `y_true`.
    """
}


@fill_doc(**_DOC_PARTS)
def relative_squared_error(y_true: Any, y_pred: Any, *, sample_weight: Any = None, baseline: Any = None) -> float:
    """RSE: the squared error over that of a baseline. With the default baseline, it is 1 - R-squared.

    Parameters
    ----------
    {predictions}

    Returns
    -------
    float
        0 for perfect predictions, and 1 for ones as good as the baseline.

    Examples
    --------
    >>> import fastmine
    >>> round(fastmine.metrics.relative_squared_error([1, 2, 3], [1, 2, 4]), 3)
    0.5
    """
    root = _ratio(*_measured(_root_mean_square, y_true, y_pred, sample_weight, baseline))
    return root * root


@fill_doc(**_DOC_PARTS)
def relative_absolute_error(y_true: Any, y_pred: Any, *, sample_weight: Any = None, baseline: Any = None) -> float:
    """RAE: the absolute error over that of a baseline.

    Parameters
    ----------
    {predictions}

    Returns
    -------
    float
        0 for perfect predictions, and 1 for ones as good as the baseline.

    Examples
    --------
    >>> import fastmine
    >>> fastmine.metrics.relative_absolute_error([1, 2, 3], [1, 2, 4])
    0.5
    """
    return _ratio(*_measured(_mean_absolute, y_true, y_pred, sample_weight, baseline))


@fill_doc(**_DOC_PARTS)
def regression_report(y_true: Any, y_pred: Any, *, sample_weight: Any = None, baseline: Any = None) -> pd.Series:
    """The five usual measures of a numeric prediction's error.

    Parameters
    ----------
    {predictions}

    Returns
    -------
    Series
        MAE, MSE, RMSE, RSE and RAE.

    Examples
    --------
    >>> import fastmine
    >>> fastmine.metrics.regression_report([1, 2, 3], [1, 2, 4]).round(2).to_dict()
    {'MAE': 0.33, 'MSE': 0.33, 'RMSE': 0.58, 'RSE': 0.5, 'RAE': 0.5}
    """

    def both(errors: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
        return _mean_absolute(errors, weights), _root_mean_square(errors, weights)

    (mae, rmse), (baseline_mae, baseline_rmse) = _measured(both, y_true, y_pred, sample_weight, baseline)
    root, rae = _ratio(rmse, baseline_rmse), _ratio(mae, baseline_mae)
    return pd.Series({"MAE": mae, "MSE": rmse * rmse, "RMSE": rmse, "RSE": root * root, "RAE": rae})


class Jackknife(NamedTuple):
    estimate: Any  # the statistic less its bias
    bias: Any
    variance: Any


def jackknife(statistic: Callable[[Any], Any], data: Any) -> Jackknife:
    """The bias and variance of a statistic, from its values with each row left out.

    Parameters
    ----------
    statistic : callable
        Takes rows like `data`, and returns a number or an array.
    data : array-like or frame
        The rows.

    Returns
    -------
    Jackknife
        A named tuple of `estimate`, `bias` and `variance`.

    Examples
    --------
    >>> import fastmine
    >>> import numpy as np
    >>> round(float(fastmine.metrics.jackknife(np.mean, np.array([1.0, 2.0, 6.0])).variance), 2)
    2.33
    """
    rows = range(len(data))
    if len(rows) < 2:
        raise ValueError(f"The jackknife needs at least 2 rows, but data has {len(rows)}.")
    whole, others = statistic(data), [statistic(_without(data, row)) for row in rows]
    shift = sum(other - whole for other in others) / len(rows)
    variance = sum((other - whole - shift) ** 2 for other in others) * (1 - 1 / len(rows))
    return Jackknife(whole - (len(rows) - 1) * shift, (len(rows) - 1) * shift, variance)


def _without(data: Any, row: int) -> Any:
    if type(data) is np.ndarray:
        return np.concatenate((data[:row], data[row + 1 :]))
    return take_rows(data, np.delete(np.arange(len(data)), row))


def _measured(measure: Callable[..., Any], y_true: Any, y_pred: Any, weights: Any, baseline: Any) -> tuple[Any, Any]:
    """`measure(errors, weights)` of the model and of the baseline. The weights are above 0, and add up to 1."""
    given = {"y_true": y_true, "y_pred": y_pred, "sample_weight": weights, "baseline": baseline}
    lengths = {name: len(values) for name, values in given.items() if isinstance(values, Sized)}
    n_rows = lengths.get("y_true", 0)
    if n_rows == 0 or "y_pred" not in lengths or set(lengths.values()) != {n_rows}:
        raise ValueError(f"y_true and y_pred must hold one value for each row, but the lengths are {lengths}.")
    vectors = {"y_true": y_true, "y_pred": y_pred}
    if baseline is not None:
        vectors["baseline"] = np.full(n_rows, baseline) if parameters.is_number(baseline) else baseline

    def read(check: bool) -> list[np.ndarray]:
        return [encode_values(values, n_rows, name, check=check) for name, values in vectors.items()]

    columns = read(check=weights is not None)  # without weights, every fault shows in the result
    if (weights := encode_weights(weights, n_rows)) is not None:
        kept = slice(None) if weights.all() else weights > 0
        columns, weights = [column[kept] for column in columns], weights[kept] / weights.sum()
    with np.errstate(invalid="ignore"):
        truth, errors = columns[0], columns[1] - columns[0]
        of_model = measure(errors, weights)
        np.subtract(truth, truth[0] if baseline is None else columns[2], out=errors)  # a constant's deviations are 0
        if baseline is None:
            errors -= _mean(errors, weights)
        found = of_model, measure(errors, weights)
    if not np.isfinite(found).all():
        read(check=True)
    return found


def _mean(values: np.ndarray, weights: np.ndarray | None) -> float:
    return float(values.mean() if weights is None else np.einsum("i,i", values, weights))


def _mean_absolute(errors: np.ndarray, weights: np.ndarray | None) -> float:
    """It drops the errors' signs, in place."""
    return _mean(np.abs(errors, out=errors), weights)


def _root_mean_square(errors: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is None:
        square = np.einsum("i,i", errors, errors) / len(errors)
    else:
        square = np.einsum("i,i,i", errors, errors, weights)
    largest = 0.0 if _SAFE_SQUARES[0] < square < _SAFE_SQUARES[1] else float(abs(errors).max())
    if 0 < largest < math.inf and largest != 1:
        return largest * _root_mean_square(errors / largest, weights)
    return math.sqrt(square)


def _ratio(error: float, reference: float) -> float:
    """If the baseline is perfect, a perfect model scores 0 and any other infinity."""
    if reference > 0:
        return error / reference
    return math.inf if error > 0 else 0.0
