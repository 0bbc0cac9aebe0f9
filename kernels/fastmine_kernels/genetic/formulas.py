"""Formulas, and an interpreter that runs them on a block of rows at a time.

A program is (nodes, 2) in postfix order: an operation and, for a leaf, its input's number or its constant. It leaves
one value on the stack for each term. The formula is the sum of the terms with least-squares coefficients.
"""

import math

import numpy as np

from fastmine_kernels.runtime.intrinsics import lane_sum, larger, load, multiply_add, smaller, splat, store
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

INPUT, CONSTANT, SQUARE, SQRT, LOG, EXP, SIN, COS, ADD, SUB, MUL, DIV = range(12)
BLOCK = 256
_LANES = 16
_LARGEST = 1e100  # that a value may reach, so that sums of squares stay finite
_WIDEST_ANGLE = 1e5  # for which the short range reduction below is exact
_TURN = (6.2831853069365025, 2.430840202602477e-10)  # 2 pi: 33 bits of it, and the rest
_ROUNDER = 1.5 * 2**52  # a sum with it has no fraction
_SINE_SERIES = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(9, 0, -1)])


@inline
def arity(operation: float) -> int:
    return int64(operation >= SQUARE) + int64(operation >= ADD)


@helper
def _sine(values: np.ndarray, cosine: bool) -> None:
    """A series that vectorises, as the system's sine does not. It is right to about 1e-15."""
    n_wide, phase = 0, np.pi / 2 if cosine else 0.0
    for row in range(len(values)):
        n_wide += not abs(values[row]) <= _WIDEST_ANGLE
    if n_wide:
        for row in range(len(values)):
            values[row] = np.cos(values[row]) if cosine else np.sin(values[row])
        return
    for row in range(0, len(values), _LANES):  # a block has room for whole vectors
        angle = load(values, row, _LANES)
        turns = multiply_add(angle + phase, 0.5 / np.pi, _ROUNDER) - _ROUNDER
        angle = multiply_add(turns, -_TURN[1], multiply_add(turns, -_TURN[0], angle)) + phase
        angle = larger(smaller(angle, -angle + np.pi), -angle - np.pi)
        square, total = angle * angle, splat(0.0, _LANES)
        for term in range(len(_SINE_SERIES)):
            total = multiply_add(total, square, _SINE_SERIES[term])
        store(values, row, multiply_add(angle * square, total, angle))


@helper
def interpret(program: np.ndarray, inputs: np.ndarray, start: int, count: int, stack: np.ndarray) -> int:
    """Leaves the terms of `count` rows of (inputs, rows) on the stack, and returns their number."""
    depth = 0
    for node in range(len(program)):
        operation, operand = int64(program[node, 0]), program[node, 1]
        depth += 1 - arity(operation)
        top, right = stack[depth - 1], stack[depth]
        if operation == INPUT:
            source = inputs[int64(operand), start:]
            for row in range(count):
                top[row] = source[row]
        elif operation == CONSTANT:
            for row in range(count):
                top[row] = operand
        elif operation == SQUARE:
            for row in range(count):
                top[row] *= top[row]
        elif operation == SQRT:
            for row in range(count):
                top[row] = np.sqrt(abs(top[row]))
        elif operation == LOG:
            for row in range(count):
                top[row] = np.log(abs(top[row])) if top[row] else 0.0
        elif operation == EXP:
            for row in range(count):
                top[row] = np.exp(top[row])
        elif operation <= COS:
            _sine(top[:count], operation == COS)
        elif operation <= SUB:
            sign = 1.0 if operation == ADD else -1.0
            for row in range(count):
                top[row] += sign * right[row]
        elif operation == MUL:
            for row in range(count):
                top[row] *= right[row]
        else:
            for row in range(count):
                top[row] = top[row] / right[row] if right[row] else 1.0
    return depth


@kernel(reads(np.float64, 2, "A"), reads(np.int64), reads(np.int64), reads(np.float64), writes(np.float64, 2))
def read_inputs(
    block: np.ndarray, columns: np.ndarray, categories: np.ndarray, fillers: np.ndarray, inputs: np.ndarray
) -> None:
    """(inputs, rows) from (rows, columns), as `FormulaInputs` defines them."""
    for start in range(0, len(block), BLOCK):
        for index in range(len(inputs)):
            values, out = block[start : start + BLOCK, columns[index]], inputs[index, start:]
            category, filler = categories[index], fillers[index]
            for row in range(len(values)):
                value = values[row]
                known = value if category < 0 else 1.0 * (value == category)
                out[row] = filler if np.isnan(value) else known


@kernel()
def compute_terms(program: np.ndarray, inputs: np.ndarray, stack: np.ndarray, terms: np.ndarray) -> None:
    for start in range(0, terms.shape[1], BLOCK):
        count = min(BLOCK, terms.shape[1] - start)
        for term in range(interpret(program, inputs, start, count, stack)):
            source, target = stack[term], terms[term, start:]
            for row in range(count):
                target[row] = source[row]


@inline
def count_safe_terms(program: np.ndarray, limits: np.ndarray, stack: np.ndarray) -> int:
    """The number of terms, or -1 if the program is unsafe, by interval arithmetic (Keijzer, 2003).

    It is unsafe if, within the inputs' (2, inputs) limits, it has a pole, leaves a function's domain or overflows.
    An operation on constants is refused too.
    """
    depth = 0
    for node in range(len(program)):
        operation, operand = int64(program[node, 0]), program[node, 1]
        depth += 1 - arity(operation)
        low, high, a, b = stack[depth - 1, 0], stack[depth - 1, 1], stack[depth, 0], stack[depth, 1]
        if operation == INPUT:
            low, high = limits[0, int64(operand)], limits[1, int64(operand)]
        elif operation == CONSTANT:
            low = high = operand
        elif low == high and (operation < ADD or a == b):
            return -1
        elif operation == SQUARE:
            least = 0.0 if low < 0 < high else min(low * low, high * high)
            low, high = least, max(low * low, high * high)
        elif operation == SQRT:
            low, high = np.sqrt(low), np.sqrt(high)
        elif operation == LOG:
            low, high = np.log(low), np.log(high)
        elif operation == EXP:
            low, high = np.exp(low), np.exp(high)
        elif operation <= COS:
            high = 1.0 if max(-low, high) <= _WIDEST_ANGLE else np.inf
            low = -1.0
        elif operation <= SUB:
            low, high = (low + a, high + b) if operation == ADD else (low - b, high - a)
        elif operation == DIV and a <= 0 <= b:
            return -1
        else:
            a, b = (1 / b, 1 / a) if operation == DIV else (a, b)
            low, high = min(low * a, low * b, high * a, high * b), max(low * a, low * b, high * a, high * b)
        if not -_LARGEST <= low <= high <= _LARGEST:
            return -1
        stack[depth - 1, 0], stack[depth - 1, 1] = low, high
    return depth


@inline
def _dot(one: np.ndarray, other: np.ndarray, count: int) -> float:
    total = splat(0.0, _LANES)
    for row in range(0, count, _LANES):
        total = multiply_add(load(one, row, _LANES), load(other, row, _LANES), total)
    return lane_sum(total)


@inline
def unexplained(
    program: np.ndarray, inputs: np.ndarray, target: np.ndarray, stack: np.ndarray, gram: np.ndarray
) -> tuple[float, int]:
    """1 - R² of the best sum of the terms, or NaN if one is redundant, and their number.

    `target` is (2, rows), padded with zeros to whole blocks: ones, and the centred target scaled to length 1.
    """
    n_terms, origins = 0, gram[-1]
    for row in range(len(gram)):
        for column in range(row + 1):
            gram[row, column] = 0.0
    for start in range(0, inputs.shape[1], BLOCK):
        count = min(BLOCK, inputs.shape[1] - start)
        n_terms = interpret(program, inputs, start, count, stack)
        for term in range(n_terms):  # row and column 0 of the lower triangle are the intercept's, the last the target's
            values = stack[term]
            if start == 0:
                origins[term] = values[0]  # near the mean, so that no digit cancels
            origin = origins[term]
            for row in range(count):
                values[row] -= origin
            for row in range(count, BLOCK):
                values[row] = 0.0
            gram[term + 1, 0] += _dot(values, target[0, start:], count)
            gram[n_terms + 1, term + 1] += _dot(values, target[1, start:], count)
            for other in range(term + 1):
                gram[term + 1, other + 1] += _dot(values, stack[other], count)
    gram[0, 0], gram[n_terms + 1, n_terms + 1] = inputs.shape[1], 1.0
    for term in range(n_terms + 1):
        origins[term] = gram[term, term]
    for pivot in range(n_terms + 1):
        if not gram[pivot, pivot] > 1e-7 * origins[pivot]:
            return np.nan, n_terms
        for row in range(pivot + 1, n_terms + 2):
            for column in range(pivot + 1, row + 1):
                gram[row, column] -= gram[row, pivot] / gram[pivot, pivot] * gram[column, pivot]
    return max(0.0, gram[n_terms + 1, n_terms + 1]), n_terms
