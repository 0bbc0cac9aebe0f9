"""Finds the least loss, with as few passes over the rows as will do.

A Hessian costs several passes for the gradient, so one is kept while it serves. L-BFGS (Nocedal, 1980) corrects it
from the steps since, and a new one is made once slow steps have cost as much as it would. A long table starts from the
solution and the Hessian of a sample, and then each step gains one or two digits. Where even the first Hessian is dear,
its diagonal stands in for it while the steps promise to end sooner without it.

A wide table needs many passes. Those read a copy in float32 until its minimum is found, and go on from there with the
table itself.
"""

import collections
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmine.core.progress import Advance
from fastmine.linear.logistic.hessians import DiagonalHessian, Hessian, Objective
from fastmine_kernels.linear.products import ONE

_MEMORY = 12  # steps that correct the Hessian
_FAST = 0.01  # a step that leaves less than this share of the expected gain shows that the Hessian still serves
_MAX_PATIENCE = 40  # slow steps with one Hessian
_DEAR = 8  # passes. A Hessian that costs fewer always pays
_RATE_STEPS = 3  # over which progress is measured
_MAX_HALVINGS = 60
_MAX_STEP = 30.0  # in a coefficient of standard units, as a share of 1 + the largest so far
_ROUNDING, _LEAST_GAIN = 1e-12, 1e-20  # of the loss
_SAMPLE_SHARE, _SAMPLE_ROWS, _SAMPLE_ROWS_EACH = 20, 8000, 200  # one row in so many; at least; for each coefficient
_SAMPLE_TOLERANCE = 0.03


class Point(NamedTuple):
    coefficients: np.ndarray
    loss: float  # with the penalty
    gradient: np.ndarray


class Minimum(NamedTuple):
    coefficients: np.ndarray
    loss: float  # with the penalty
    hessian: Hessian  # at the minimum only if the objective `needs_exact`
    n_rounds: int
    converged: bool


def minimize(
    objective: Objective,
    tolerance: float,
    max_rounds: int,
    advance: Advance,
    inspect: Callable[[Point, np.ndarray], None] | None = None,
) -> Minimum:
    """A round is the steps with one Hessian. `inspect` sees each step that comes from a new one.

    It ends with a step that gains less than `tolerance ** 3` of the loss. On a long table, where passes are dear, it
    also ends with one that moves no coefficient by `tolerance`, if the step after that would be far shorter still.
    """
    start, hessian = _start(objective)
    fitted = np.empty((objective.rows.n_scores, objective.rows.table.n_rows))
    unrounded, is_exact = objective, objective.has_exact_hessian
    if not is_exact and (rounded := objective.rows.rounded()):
        objective = replace(objective, rows=rounded)
    point = _evaluate(objective, start, fitted)
    is_long = hessian is not None
    history: collections.deque[tuple[np.ndarray, np.ndarray, float]] = collections.deque(maxlen=_MEMORY)
    if is_exact and not (is_long or objective.needs_exact) and objective.first_cost > _DEAR:
        # With several classes, the Hessian of the start is far cheaper than a later one.
        point, found = _try_diagonal(objective, point, tolerance, fitted if len(fitted) == 1 else fitted.copy())
        if found:
            return found
    for n_rounds in range(1, max_rounds + 1):
        is_new = hessian is None or n_rounds > 1
        hessian = objective.hessian(fitted) if hessian is None or is_new else hessian
        if is_exact:
            history.clear()
        patience = min(hessian.cost if is_exact else max(hessian.cost, 2 ** min(n_rounds, 9)), _MAX_PATIENCE)
        last_gain = np.inf
        while True:
            step = _direction(point.gradient, hessian, history, rescales=not is_exact)
            gain = -float(np.vdot(step, point.gradient))  # twice what the step is expected to gain
            if is_new and inspect:
                inspect(point, step)
            is_short = is_long and is_exact and gain < _FAST * last_gain and abs(step).max() < tolerance
            is_short &= is_new or last_gain < np.inf
            is_last = is_short or gain <= _negligible(tolerance**3, point)
            if objective is not unrounded and is_last:
                objective, point = unrounded, _evaluate(unrounded, point.coefficients, fitted)
                continue
            if is_last and (is_new or not objective.needs_exact):
                return Minimum(point.coefficients + step, point.loss - gain / 2, hessian, n_rounds, True)
            patience -= gain > _FAST * last_gain
            if patience < 0 and not (is_new or is_last):
                break
            moved = _search_line(objective, point, step, gain, fitted)
            if moved is None and objective is not unrounded:
                objective, point = unrounded, _evaluate(unrounded, point.coefficients, fitted)
                continue
            if moved is None:  # rounding hides any further gain, unless the Hessian misled
                if is_new and not history:
                    return Minimum(point.coefficients, point.loss, hessian, n_rounds, gain < 1e-8 * point.loss)
                history.clear()
                break
            _remember(history, point, moved)
            point, last_gain, is_new = moved, gain, False
            if is_last:  # but the standard errors need the Hessian from here
                break
        advance(1)
    assert hessian is not None
    return Minimum(point.coefficients, point.loss, hessian, max_rounds, False)


def _try_diagonal(
    objective: Objective, point: Point, tolerance: float, fitted: np.ndarray
) -> tuple[Point, Minimum | None]:
    """Steps until the minimum, or until their rate says that the rest would cost more than a Hessian and its steps.

    The diagonal may underrate what is left to gain along nearly collinear columns, but the penalty bounds that.
    """
    hessian, cost = DiagonalHessian(objective), objective.first_cost
    least_curvatures = np.where(objective.slots == ONE, hessian.diagonal, np.maximum(objective.penalties, 1e-100))
    history: collections.deque[tuple[np.ndarray, np.ndarray, float]] = collections.deque(maxlen=_MEMORY)
    excesses: list[float] = []  # logarithms of how many times too much is left
    while len(excesses) < 2 * cost:
        step = _direction(point.gradient, hessian, history, rescales=True)
        gain, bound = -float(np.vdot(step, point.gradient)), float((point.gradient**2 / least_curvatures).sum())
        excess = max(gain / _negligible(tolerance**3, point), bound / _negligible(tolerance**2, point))
        if excess <= 1:
            return point, Minimum(point.coefficients + step, point.loss - gain / 2, hessian, 1, True)
        excesses.append(math.log(excess))
        if len(excesses) > _RATE_STEPS:
            rate = (excesses[-1 - _RATE_STEPS] - excesses[-1]) / _RATE_STEPS
            if excesses[-1] > rate * (cost + _DEAR):
                break
        if gain <= 0 or (moved := _search_line(objective, point, step, gain, fitted)) is None:
            break
        _remember(history, point, moved)
        point = moved
    return point, None


def _negligible(share: float, point: Point) -> float:
    return max(share, _LEAST_GAIN) * (point.loss + 1e-3)


def _remember(history: collections.deque, point: Point, moved: Point) -> None:
    change, turn = moved.coefficients - point.coefficients, moved.gradient - point.gradient
    if (curvature := float(np.vdot(change, turn))) > 0:
        history.append((change, turn, curvature))


def _start(objective: Objective) -> tuple[np.ndarray, Hessian | None]:
    """The classes' shares, or the solution of a sample with its Hessian."""
    rows = objective.rows
    size = max(rows.table.n_rows // _SAMPLE_SHARE, _SAMPLE_ROWS, _SAMPLE_ROWS_EACH * objective.size)
    if rows.table.n_rows >= 4 * size:
        # The added penalty is that of a sampled row. It keeps what the sample hardly sees near zero.
        added = (objective.slots != ONE) * rows.table.n_rows / size / 4
        sample = replace(objective, rows=rows.sample(size), penalties=objective.penalties + added)
        sample = replace(sample, needs_exact=objective.has_exact_hessian)  # for a Hessian at its minimum
        found = minimize(sample, _SAMPLE_TOLERANCE, 10, lambda _: None)
        return found.coefficients, found.hessian
    start, logs = np.zeros((rows.n_scores, len(objective.slots))), np.log(rows.class_weights)
    start[:, objective.slots == ONE] = logs[1] - logs[0] if rows.n_scores == 1 else (logs - logs.mean())[:, None]
    return start, None


def _evaluate(objective: Objective, coefficients: np.ndarray, fitted: np.ndarray) -> Point:
    loss, gradient = objective.rows.loss_and_gradient(objective.on_all_slots(coefficients), fitted)
    pull = objective.penalties * coefficients
    gradient = gradient[:, objective.slots] + pull
    if len(gradient) > 1:
        gradient -= gradient.mean(axis=0)  # which is rounding
    return Point(coefficients, loss + float(np.vdot(pull, coefficients)) / 2, gradient)


def _direction(gradient: np.ndarray, hessian: Hessian, history: collections.deque, rescales: bool) -> np.ndarray:
    """Newton's step, by the two loops of L-BFGS. The parts of a Hessian may have the wrong size as a whole."""
    step, shares = -gradient, []
    for change, turn, curvature in reversed(history):
        shares.append(np.vdot(change, step) / curvature)
        step -= shares[-1] * turn
    step = hessian.solve(step)
    if rescales and history:
        _, turn, curvature = history[-1]
        step *= curvature / np.vdot(turn, hessian.solve(turn))
    for (change, turn, curvature), share in zip(history, reversed(shares), strict=True):
        step += (share - np.vdot(turn, step) / curvature) * change
    return step


def _search_line(objective: Objective, point: Point, step: np.ndarray, gain: float, fitted: np.ndarray) -> Point | None:
    """The first of ever shorter steps that lowers the loss. Where rounding hides that, the slope tells it."""
    length = min(1.0, _MAX_STEP * (1 + abs(point.coefficients).max()) / abs(step).max())
    for _ in range(_MAX_HALVINGS):
        moved = _evaluate(objective, point.coefficients + length * step, fitted)
        rise, slope = moved.loss - point.loss, np.vdot(moved.gradient, step)
        if rise < -1e-4 * length * gain or (rise <= _ROUNDING * (point.loss + 1) and abs(slope) < 0.9 * gain):
            return moved
        length *= max(0.1, min(0.5, length * gain / 2 / (abs(rise) + length * gain)))  # a parabola's lowest point
        if length * gain < _LEAST_GAIN * point.loss:
            break
    _evaluate(objective, point.coefficients, fitted)
    return None
