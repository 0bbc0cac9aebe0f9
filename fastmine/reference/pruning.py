"""Pruning by recursion. A tree is the list of each node's children, and a pruned one the list of its leaves."""

import math
from collections.abc import Sequence
from statistics import NormalDist


def estimated_errors(weight: float, errors: float, confidence: float) -> float:
    """C4.5's upper confidence limit on the errors of a leaf."""
    if weight < 1e-6:
        return 0.0
    if errors < 1:
        flawless = weight * (1 - confidence ** (1 / weight))
        return flawless + errors * (estimated_errors(weight, 1, confidence) - flawless)
    if errors + 0.5 >= weight:
        return max(weight, errors)
    z, f, n = -NormalDist().inv_cdf(confidence), (errors + 0.5) / weight, weight
    return n * (f + z**2 / (2 * n) + z * math.sqrt(f / n - f**2 / n + z**2 / (4 * n**2))) / (1 + z**2 / n)


def cheapest(
    children: Sequence[Sequence[int]],
    as_leaf: Sequence[float],
    of_test: Sequence[float] | None = None,
    margin: float = 1e-9,
    node: int = 0,
) -> tuple[float, list[int]]:
    """The cost and the leaves of the best subtree, where a leaf may cost `margin` more than what it replaces.

    Every method is this, with its own costs: held-out losses, estimated errors, code lengths, or impurity plus alpha.
    """
    below = [cheapest(children, as_leaf, of_test, margin, child) for child in children[node]]
    cost = sum(cost for cost, _ in below) + (0 if of_test is None else of_test[node])
    if not below or as_leaf[node] <= cost + margin:
        return as_leaf[node], [node]
    return cost, [leaf for _, leaves in below for leaf in leaves]
