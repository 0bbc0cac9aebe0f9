"""From (rows, outputs) of raw predictions to (rows, classes) of probabilities, at full precision even in the tails."""

import math

import numpy as np

from fastmine_kernels.runtime.jit import kernel, reads, writes


@kernel(reads(np.float64, 2, "A"), writes(np.float64, 2), unrolls=False)
def fill_probabilities(raw: np.ndarray, probabilities: np.ndarray) -> None:
    """One output is the log-odds of the second of two classes. More go through the softmax."""
    if raw.shape[1] == 1:
        for row in range(len(raw)):
            odds, likelier = math.exp(-abs(raw[row, 0])), int(raw[row, 0] > 0)
            probabilities[row, likelier], probabilities[row, 1 - likelier] = 1 / (1 + odds), odds / (1 + odds)
        return
    for row in range(len(raw)):
        own, shares = raw[row], probabilities[row]
        top, total = own[0], 0.0
        for output in range(len(own)):
            top = own[output] if own[output] > top else top
        for output in range(len(own)):
            shares[output] = math.exp(own[output] - top)
            total += shares[output]
        for output in range(len(own)):
            shares[output] /= total
