"""Each row's gradient and hessian of the loss, at the raw prediction so far, and the sum of the losses.

Rows go a tile at a time through short loops that vectorise. Losses are summed in fixed point, as two integers, so that
early stopping does not depend on the order of the rows.
"""

import numpy as np

from fastmine_kernels.boosting.layout import Rows
from fastmine_kernels.runtime.elementary import bits_of, clip, exp, log, to_float, to_integer
from fastmine_kernels.runtime.jit import helper, inline

SQUARED_ERROR, PINBALL, POISSON, GAMMA, BINOMIAL, MULTINOMIAL = range(6)

TILE_ROWS = 256
WORKSPACE_ROWS = 3  # of TILE_ROWS items, and one more for each output
COARSE_UNIT, FINE_UNIT = 2.0**-12, 2.0**-42  # of the two integers
_MAX_LOSS = 2.0**18  # of a row, once scaled; so 2**32 rows cannot overflow


@inline
def _one_output(
    settings: np.void, y: np.ndarray, raw: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, loss: np.ndarray
) -> None:
    kind, scale, quantile = settings["loss"], settings["y_scale"], settings["quantile"]
    if kind == SQUARED_ERROR:
        for row in range(len(y)):
            error = raw[row] * scale - y[row] * scale
            gradient[row], hessian[row], loss[row] = error, 1.0, 0.5 * error * error
    elif kind == PINBALL:
        for row in range(len(y)):
            # A tie counts for neither side. Or else, from a baseline at the least target, all rows would look alike.
            slope = (1 - quantile) * (raw[row] > y[row]) - quantile * (raw[row] < y[row])
            gradient[row], hessian[row], loss[row] = slope, 1.0, slope * (raw[row] * scale - y[row] * scale)
    elif kind == POISSON:
        for row in range(len(y)):
            mean, actual = exp(raw[row]) * scale, y[row] * scale
            gradient[row], hessian[row], loss[row] = mean - actual, mean, mean - actual * raw[row]
    elif kind == GAMMA:
        for row in range(len(y)):
            ratio = y[row] * exp(-raw[row])
            gradient[row], hessian[row], loss[row] = 1 - ratio, ratio, raw[row] + ratio
    else:
        for row in range(len(y)):
            loss[row] = exp((1 - 2 * y[row]) * raw[row])
        for row in range(len(y)):
            sign, odds = 1 - 2 * y[row], loss[row]  # of the wrong class
            right = 1 / (1 + odds)
            gradient[row], hessian[row], loss[row] = sign * odds * right, odds * right * right, 1 + odds
        if settings["sums_loss"]:
            for row in range(len(y)):
                loss[row] = log(loss[row])


@inline
def _softmax(raw: np.ndarray, start: int, y: np.ndarray, workspace: np.ndarray, sums_loss: bool) -> None:
    """Leaves the losses in the workspace's third row, and the probabilities in those after it."""
    top, total, loss = workspace[0], workspace[1], workspace[2]
    for row in range(len(y)):
        top[row], total[row] = -np.inf, 0.0
    for output in range(len(raw)):
        own = raw[output][start:]
        for row in range(len(y)):
            top[row] = own[row] if own[row] > top[row] else top[row]
    for output in range(len(raw)):
        own, share = raw[output][start:], workspace[WORKSPACE_ROWS + output]
        for row in range(len(y)):
            share[row] = exp(own[row] - top[row])
            total[row] += share[row]
    if sums_loss:
        for row in range(len(y)):
            loss[row] = log(total[row]) + (top[row] - raw[np.uint16(y[row]), start + row])
    for output in range(len(raw)):
        share = workspace[WORKSPACE_ROWS + output]
        for row in range(len(y)):
            share[row] /= total[row]


@inline
def _weigh(rows: Rows, start: int, scale: float, values: np.ndarray) -> None:
    if len(rows.weights):
        weights = rows.weights[start:]
        for row in range(len(values)):
            values[row] *= weights[row] * scale


@inline
def _store(gradient: np.ndarray, hessian: np.ndarray, held_out: np.ndarray, out: np.ndarray, most: np.ndarray) -> None:
    most_gradient, most_hessian = most[0], most[1]
    for row in range(len(gradient)):
        own_gradient = np.float32(0.0 if held_out[row] else gradient[row])
        own_hessian = np.float32(0.0 if held_out[row] else hessian[row])
        out[2 * row], out[2 * row + 1] = own_gradient, own_hessian
        most_gradient = max(most_gradient, bits_of(np.float64(abs(own_gradient))))
        most_hessian = max(most_hessian, bits_of(np.float64(own_hessian)))
    most[0], most[1] = most_gradient, most_hessian


@inline
def _add_losses(loss: np.ndarray, held_out: np.ndarray, sums: np.ndarray) -> None:
    all_coarse = all_fine = held_coarse = held_fine = 0
    for row in range(len(loss)):
        value = clip(loss[row], -_MAX_LOSS, _MAX_LOSS)
        coarse = to_integer(value * (1 / COARSE_UNIT))
        fine = to_integer((value - to_float(coarse) * COARSE_UNIT) * (1 / FINE_UNIT))
        all_coarse += coarse
        all_fine += fine
        held_coarse += coarse if held_out[row] else 0
        held_fine += fine if held_out[row] else 0
    sums[0, 0] += all_coarse - held_coarse
    sums[0, 1] += all_fine - held_fine
    sums[1, 0] += held_coarse
    sums[1, 1] += held_fine


@helper
def compute_gradients(rows: Rows, part: int, settings: np.void, workspace: np.ndarray, totals: np.ndarray) -> None:
    """Fills in a part's `gradients`, and `totals`, an int64 array of (outputs + 2, 2).

    That gets the bits of each output's largest gradient and hessian, and then the coarse and fine sums of the losses,
    first of the training rows and then of those held out.
    """
    n_outputs, n_rows = rows.raw.shape
    scale, n_parts = settings["weight_scale"], len(rows.part_starts) - 1
    for index in range(len(totals)):
        totals[index, 0] = totals[index, 1] = 0
    for stripe in range(part * rows.stripe, n_rows, n_parts * rows.stripe):
        stop = min(stripe + rows.stripe, n_rows)
        for start in range(stripe, stop, TILE_ROWS):
            size = min(TILE_ROWS, stop - start)
            y, held_out = rows.y[start : start + size], rows.held_out[start:]
            gradient, hessian, loss = workspace[0][:size], workspace[1][:size], workspace[2][:size]
            if settings["loss"] == MULTINOMIAL:
                _softmax(rows.raw, start, y, workspace, settings["sums_loss"])
            else:
                _one_output(settings, y, rows.raw[0][start:], gradient, hessian, loss)
            for output in range(n_outputs):
                if settings["loss"] == MULTINOMIAL:
                    share = workspace[WORKSPACE_ROWS + output]
                    for row in range(size):
                        gradient[row], hessian[row] = share[row] - (y[row] == output), share[row] * (1 - share[row])
                _weigh(rows, start, scale, gradient)
                _weigh(rows, start, scale, hessian)
                _store(gradient, hessian, held_out, rows.gradients[output][2 * start :], totals[output])
            if settings["sums_loss"]:
                _weigh(rows, start, scale, loss)
                _add_losses(loss, held_out, totals[n_outputs:])
