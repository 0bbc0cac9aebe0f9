"""ID3, ID4 and CHAID, straight from their definitions. `X` holds whole-number codes, and `y` class indices.

A tree is None for a leaf, or its column and a dict from each branch's codes to its subtree.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from fastmine.reference import criteria

_TIE = 1e-10


def best_column(X: np.ndarray, y: np.ndarray, w: np.ndarray, criterion: str) -> int | None:
    splits = {column: [x == code for code in np.unique(x)] for column, x in enumerate(X.T) if len(set(x)) > 1}
    if len(set(y)) == 1 or not splits:
        return None
    merits = {column: criteria.gain("entropy", y, w, parts) for column, parts in splits.items()}
    if criterion == "distance":
        merits = {column: -criteria.distance(y, w, parts) for column, parts in splits.items()}
    elif criterion == "gain_ratio":
        least = np.mean(list(merits.values())) - _TIE
        merits = {c: gain / criteria.split_information(w, splits[c]) for c, gain in merits.items() if gain >= least}
    return next(column for column, merit in merits.items() if merit >= max(merits.values()) - _TIE)


def id3(X: np.ndarray, y: np.ndarray, w: np.ndarray, criterion: str = "gain") -> Any:
    column = best_column(X, y, w, criterion)
    if column is None:
        return None
    parts = {(code,): X[:, column] == code for code in np.unique(X[:, column]).tolist()}
    return column, {codes: id3(X[part], y[part], w[part], criterion) for codes, part in parts.items()}


def id4(X: np.ndarray, y: np.ndarray) -> Any:
    """By gain. A node's counts are those of the rows that have reached it since it was made."""
    root: dict[str, Any] = {"rows": [], "column": None, "children": {}}
    for row in range(len(y)):
        node = root
        while True:
            node["rows"].append(row)
            seen, labels, ones = X[node["rows"]], y[node["rows"]], np.ones(len(node["rows"]))
            best = best_column(seen, labels, ones, "gain")
            if node["column"] is None or best_column(seen[:, [node["column"], best]], labels, ones, "gain"):
                node.update(column=best, children={})
            if best is None:
                break
            new: dict[str, Any] = {"rows": [], "column": None, "children": {}}
            node = node["children"].setdefault((int(X[row, node["column"]]),), new)

    def tree(node: dict[str, Any]) -> Any:
        branches = {codes: tree(child) for codes, child in node["children"].items()}
        return (node["column"], branches) if len(branches) > 1 else None

    return tree(root)


def p_value(table: np.ndarray) -> float:
    table = table[:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = ((table - expected) ** 2 / expected).sum()
    return float(stats.chi2.sf(statistic, (len(table) - 1) * (table.shape[1] - 1))) if statistic > 1e-20 else 1.0


def n_groupings(c: int, r: int, ordered: bool, floating: bool) -> int:
    if not ordered:
        return int(special.stirling2(c, r, exact=True))
    return math.comb(c - 2, r - 2) + r * math.comb(c - 2, r - 1) if floating else math.comb(c - 1, r - 1)


def merge_values(
    x: np.ndarray, y: np.ndarray, w: np.ndarray, ordered: bool, missing: int, alpha: float, min_rows: int
) -> tuple[float, list[tuple[int, ...]]]:
    """A column's adjusted p-value, and its groups of codes."""
    groups: list[tuple[int, ...]] = [(code,) for code in np.unique(x).tolist()]
    n_values = len(groups)

    def test(chosen: Sequence[tuple[int, ...]]) -> float:
        return p_value(np.array([np.bincount(y, w * np.isin(x, group)) for group in chosen]))

    while len(groups) > 2:
        pairs = itertools.combinations(range(len(groups)), 2)
        alike = {
            (a, b): test([groups[a], groups[b]])
            for a, b in pairs
            if not ordered or b == a + 1 or groups[b] == (missing,)
        }
        if max(alike.values()) <= alpha:
            sizes = [np.isin(x, group).sum() for group in groups]
            if min(sizes) >= min_rows:
                break
            alike = {pair: p for pair, p in alike.items() if np.argmin(sizes) in pair}
        a, b = next(pair for pair, p in alike.items() if p >= max(alike.values()) * (1 - _TIE))
        groups[a] = tuple(sorted(groups[a] + groups.pop(b)))
    if len(groups) < 2 or min(np.isin(x, group).sum() for group in groups) < min_rows:
        return math.inf, groups
    return test(groups) * n_groupings(n_values, len(groups), ordered, missing in x), groups


def chaid(
    X: np.ndarray, y: np.ndarray, w: np.ndarray, ordered: Collection[int], missing: int, alpha: float, min_rows: int = 1
) -> Any:
    """`missing` is the code of missing values, and the highest. `alpha` serves both to merge and to split."""
    found = [merge_values(x, y, w, column in ordered, missing, alpha, min_rows) for column, x in enumerate(X.T)]
    least = min(p for p, _ in found)
    if least > alpha:
        return None
    column = next(column for column, (p, _) in enumerate(found) if p <= least * (1 + _TIE))
    parts = {group: np.isin(X[:, column], group) for group in found[column][1]}
    return column, {g: chaid(X[part], y[part], w[part], ordered, missing, alpha, min_rows) for g, part in parts.items()}
