"""M5 and M5P by recursion, with every cut tried and every regression solved from the rows.

`X` is float64, with NaN for a missing value and codes in its `nominal` columns.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

_TIE = 1e-9
_RIDGE = 1e-8


@dataclass
class Node:
    rows: np.ndarray
    equation: np.ndarray  # the intercept, then a coefficient for each attribute
    tested: set[int]  # at or below this node, before pruning
    error: float = 0.0  # M5's expected error, or M5P's sum of squares
    n_parameters: int = 1
    children: tuple["Node", ...] = ()


def attributes(X: np.ndarray, y: np.ndarray, nominal: Collection[int] = ()) -> np.ndarray:
    """Numbers, with the mean where missing; and for categories in order of mean target, "this one or a later"."""
    made = []
    for index, column in enumerate(X.T):
        known = column[~np.isnan(column)]
        if index in nominal:
            codes = np.nan_to_num(column, nan=int(np.bincount(known.astype(int)).argmax()))
            order = sorted(np.unique(codes), key=lambda code: y[codes == code].mean())
            made += [np.isin(codes, order[first:]) for first in range(1, len(order))]
        else:
            made.append(np.nan_to_num(column, nan=known.mean()))
    return np.array(made, float).T


def best_cut(Z: np.ndarray, y: np.ndarray, weka: bool) -> tuple[int, np.ndarray] | None:
    """The attribute, and the rows that go left."""
    power, least = (0.2, max(2, len(y) // 5 + 1)) if weka else (0.5, 2)
    best, lowest = None, np.inf
    for index, column in enumerate(Z.T):
        for value in np.unique(column):
            left = column <= value
            if least <= left.sum() <= len(y) - least:
                cost = sum(side.sum() * y[side].var() ** power for side in (left, ~left))
                if cost < lowest - _TIE * len(y) * y.var() ** power:
                    best, lowest = (index, left), cost
    return best


def regress(Z: np.ndarray, y: np.ndarray, used: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The equation on the used attributes, and its residuals."""
    centred, spreads = Z[:, used] - Z[:, used].mean(axis=0), Z[:, used].std(axis=0, ddof=1)
    design = np.vstack([centred / spreads, np.sqrt(_RIDGE) * np.eye(len(used))])
    slopes = np.zeros(Z.shape[1])
    slopes[used] = np.linalg.lstsq(design, np.append(y - y.mean(), np.zeros(len(used))))[0] / spreads
    intercept = y.mean() - Z.mean(axis=0) @ slopes
    return np.append(intercept, slopes), y - intercept - Z @ slopes


def error_factor(n_rows: int, n_parameters: int, weight: int) -> float:
    return (n_rows + weight * n_parameters) / (n_rows - n_parameters) if n_rows > n_parameters else 10.0


def m5_equation(Z: np.ndarray, y: np.ndarray, used: list[int]) -> tuple[list[int], float]:
    """Drops the attribute that the squares miss least, while the expected error does not rise."""

    def expected(used: list[int]) -> float:
        return float(abs(regress(Z, y, used)[1]).mean()) * error_factor(len(y), len(used) + 1, 1)

    while used:
        options = [[other for other in used if other != one] for one in used]
        fewer = min(options, key=lambda option: (regress(Z, y, option)[1] ** 2).sum())
        if expected(fewer) > expected(used):
            break
        used = fewer
    return used, expected(used)


def m5p_equation(Z: np.ndarray, y: np.ndarray, used: list[int]) -> tuple[list[int], float]:
    """Drops attributes with outsized coefficients, and then the weakest while Akaike's measure falls."""

    def sizes(used: list[int]) -> np.ndarray:
        return abs(regress(Z, y, used)[0][1:] * Z.std(axis=0) / y.std())[used]

    def squares(used: list[int]) -> float:
        return float((regress(Z, y, used)[1] ** 2).sum())

    while used and sizes(used).max() > 1.5:
        used = np.delete(used, sizes(used).argmax()).tolist()
    full, freedom = squares(used), len(y) - len(used) - 1
    while used:
        fewer = np.delete(used, sizes(used).argmin()).tolist()
        if (squares(fewer) - squares(used)) * freedom >= 2 * full:
            break
        used = fewer
    return used, squares(used)


def grow(Z: np.ndarray, y: np.ndarray, *, weka: bool, min_samples_split: int = 4, prune: bool = True) -> Node:
    def build(rows: np.ndarray) -> Node:
        own, targets, n = Z[rows], y[rows], len(rows)
        cut = best_cut(own, targets, weka) if n >= min_samples_split and targets.std() >= 0.05 * y.std() else None
        children = (build(rows[cut[1]]), build(rows[~cut[1]])) if cut else ()
        tested = {cut[0]}.union(*(child.tested for child in children)) if cut else set()
        used, error = (m5p_equation if weka else m5_equation)(own, targets, sorted(tested))
        node = Node(rows, regress(own, targets, used)[0], tested, error, len(used) + 1)
        if not children:
            return node
        n_parameters = sum(child.n_parameters for child in children) + 1
        if weka:
            below = sum(child.error for child in children)
            as_leaf = np.sqrt(error / n) * error_factor(n, node.n_parameters, 2)
            as_subtree = np.sqrt(below / n) * error_factor(n, n_parameters, 2)
        else:
            as_leaf = error
            as_subtree = below = sum(child.error * len(child.rows) for child in children) / n
        if not (prune and (as_leaf <= as_subtree or as_leaf < 1e-5 * y.std())):
            node.children, node.error, node.n_parameters = children, below, n_parameters
        return node

    return build(np.arange(len(y)))


def fitted_values(node: Node, Z: np.ndarray, smooth: bool = True) -> np.ndarray:
    """The predictions for a node's training rows, in their order."""
    values = node.equation[0] + Z[node.rows] @ node.equation[1:]
    for child in node.children:
        mine, n, pull = np.isin(node.rows, child.rows), len(child.rows), 15 * smooth
        values[mine] = (n * fitted_values(child, Z, smooth) + pull * values[mine]) / (n + pull)
    return values
