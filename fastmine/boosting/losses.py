"""The losses: where each starts, the scale that it is worked in, and the link from raw predictions to answers."""

import math
from typing import NamedTuple

import numpy as np

from fastmine.boosting.summary import Summary
from fastmine_kernels.boosting import losses as kernels
from fastmine_kernels.boosting.links import fill_probabilities

_LEAST_SHARE = 1e-15  # of a class
# Where a class is rare or a mean is small, hessians are tiny, and a whole Newton step would overshoot wildly.
_MAX_LOG_STEP = 10.0
# Without an L2 penalty, the trees of a rare class spend their splits on its single rows. It comes in between these.
_RARE_SHARES = 0.01, 0.02
_RARE_EVENT_SHARES = 0.1, 0.2  # the same for the rows whose count is above 0; the penalty is their mean count


class Objective(NamedTuple):
    """A loss on one table. Kernels work on targets times `y_scale`, a power of two that brings them near 1."""

    code: int
    baseline: np.ndarray  # by output
    y_scale: float = 1.0
    quantile: float = 0.5
    loss_unit: float = 1.0  # these three are the user's amounts for 1 in the kernels
    step_unit: float = 1.0
    hessian_unit: float = 1.0
    typical_hessian: float = 1.0  # in the kernels' terms
    max_step: float = math.inf
    least_l2: np.ndarray | float = 0.0  # by output, in typical rows' weights


def class_objective(class_weights: np.ndarray) -> Objective:
    """From the total weight of each class."""
    shares = class_weights / class_weights.sum()
    logs = np.log(np.maximum(shares, _LEAST_SHARE))
    least_l2 = np.interp(shares * len(shares) / 2, _RARE_SHARES, [1.0, 0.0])  # among many, a small share is not rare
    if len(logs) <= 2:
        log_odds = logs[1] - logs[0] if len(logs) == 2 else math.log(_LEAST_SHARE)
        return Objective(kernels.BINOMIAL, np.array([log_odds]), max_step=_MAX_LOG_STEP, least_l2=least_l2.max())
    # All classes step at once, so each takes less than its own Newton step, as in Friedman's paper and LightGBM.
    step = 1 - 1 / len(logs)
    return Objective(kernels.MULTINOMIAL, logs - logs.mean(), step_unit=step, max_step=_MAX_LOG_STEP, least_l2=least_l2)


def numeric_objective(loss: str, quantile: float, summary: Summary) -> Objective:
    """The summary's centre is the sample's quantile."""
    least, greatest, mean = summary.least_y, summary.greatest_y, summary.mean_y()
    check_targets(loss, least, greatest)
    if loss == "gamma":
        return Objective(kernels.GAMMA, np.log([mean]), max_step=_MAX_LOG_STEP)
    if loss == "poisson":
        unit, event_share = power_of_two_above(greatest), summary.n_nonzero / summary.n_rows
        return Objective(
            kernels.POISSON,
            np.log([mean]),
            1 / unit,
            loss_unit=unit,
            hessian_unit=unit,
            typical_hessian=mean / unit,
            max_step=_MAX_LOG_STEP,
            least_l2=np.interp(event_share, _RARE_EVENT_SHARES, [mean / unit / event_share, 0.0]),
        )
    unit = power_of_two_above(greatest / 2 - least / 2)
    if loss == "squared_error":
        return Objective(kernels.SQUARED_ERROR, np.array([mean]), 1 / unit, loss_unit=unit * unit, step_unit=unit)
    loss_unit = 2 * unit if loss == "absolute_error" else unit
    return Objective(kernels.PINBALL, np.array([summary.centre]), 1 / unit, quantile, loss_unit, step_unit=unit)


def check_targets(loss: str, least: float, greatest: float) -> None:
    if loss == "gamma" and least <= 0:
        raise ValueError(f"loss='gamma' needs a y above 0, but y goes down to {least:g}. Try loss='poisson'.")
    if loss == "poisson" and (least < 0 or greatest <= 0):
        raise ValueError(
            f"loss='poisson' needs a y of at least 0 that is not all 0, but y runs from {least:g} to {greatest:g}. "
            "Try loss='squared_error'."
        )


def power_of_two_above(value: float) -> float:
    """The least that is not below the value, within a range where its reciprocal is normal too. It is 1 for 0."""
    return math.ldexp(1.0, min(max(math.frexp(math.nextafter(value, 0))[1], -1000), 1000))


def link_of(loss: str, n_outputs: int) -> str:
    if loss == "log_loss":
        return "softmax" if n_outputs > 1 else "logit"
    return "log" if loss in ("poisson", "gamma") else "identity"


def inverse_link(link: str, raw: np.ndarray) -> np.ndarray:
    """From (rows, outputs) of raw predictions, a number for each row or (rows, classes) of probabilities."""
    if link in ("logit", "softmax"):
        probabilities = np.empty((len(raw), max(2, raw.shape[1])))
        fill_probabilities(raw, probabilities)
        return probabilities
    return np.exp(raw[:, 0]) if link == "log" else raw[:, 0]
