"""C4.5 by J48's rules, one recursion at a time. `X` is float64, with NaN if missing, and codes in nominal columns."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from fastmine.reference.criteria import entropy
from fastmine.reference.pruning import estimated_errors

_MARGIN = 1e-6


@dataclass
class Node:
    weights: np.ndarray  # by class
    column: int = -1
    threshold: float = np.nan  # of a numeric test
    children: list["Node"] = field(default_factory=list)

    def preorder(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.preorder()

    def branch_of(self, values: np.ndarray) -> np.ndarray:
        return values if np.isnan(self.threshold) else np.where(np.isnan(values), np.nan, values > self.threshold)

    def predict_proba(self, row: np.ndarray) -> np.ndarray:
        total = self.weights.sum()
        branch = self.branch_of(row[self.column])
        if self.children and np.isnan(branch):
            return sum(c.predict_proba(row) * c.weights.sum() / total for c in self.children if c.weights.any())  # type: ignore[return-value]
        if self.children and self.children[int(branch)].weights.any():
            return self.children[int(branch)].predict_proba(row)
        return self.weights / total


@dataclass
class C45:
    """Rows are a vector of weights over the whole table, with 0 for those that are elsewhere."""

    X: np.ndarray
    y: np.ndarray
    n_classes: int
    n_categories: Mapping[int, int]  # of the nominal columns
    confidence: float = 0.25
    min_samples_leaf: int = 2
    min_gap: float = 0.0
    count_rows: bool = False

    def fit(self, w: np.ndarray, prune: bool = True) -> Node:
        """Every row must have a positive weight."""
        size = len(w) if self.count_rows else w.sum()
        many = np.array([self.n_categories.get(c, 0) >= 0.3 * size - _MARGIN for c in range(self.X.shape[1])])
        many &= np.isin(np.arange(len(many)), list(self.n_categories))
        root = self._grow(w, ~many | many.all())
        self._collapse(root)
        if prune:
            self._prune(root, w)
        return root

    def _tally(self, w: np.ndarray) -> np.ndarray:
        return np.bincount(self.y, w, self.n_classes)

    def _partition(self, node: Node, n_branches: int, w: np.ndarray) -> list[np.ndarray]:
        branch = node.branch_of(self.X[:, node.column])
        known = [w * (branch == index) for index in range(n_branches)]
        shares = [part.sum() / (np.sum(known) or 1) for part in known]
        return [
            part + w * np.isnan(branch) * share * (share > _MARGIN) for part, share in zip(known, shares, strict=True)
        ]

    def _gain(self, w: np.ndarray, parts: list[np.ndarray]) -> float:
        """Of the known rows, scaled by their share."""
        before, *after = (part.sum() * entropy(self._tally(part)) for part in (np.sum(parts, axis=0), *parts))
        return (before - sum(after)) / w.sum()

    def _test(self, column: int, w: np.ndarray) -> tuple[float, float, float] | None:
        """The gain, gain ratio and threshold of a column, if it can split the rows."""
        values = self.X[:, column]
        known, threshold = w * ~np.isnan(values), np.nan
        if column in self.n_categories:
            parts = [w * (values == code) for code in range(self.n_categories[column])]
            if sum(part.sum() > self.min_samples_leaf - _MARGIN for part in parts) < 2:
                return None
            gain = self._gain(w, parts)
        else:
            needed = 0.1 * known.sum() / self.n_classes
            needed = self.min_samples_leaf if needed < self.min_samples_leaf + _MARGIN else min(needed, 25)
            if self.count_rows and np.count_nonzero(known) < 2 * needed - _MARGIN:
                return None
            levels, gain, n_cuts = np.unique(values[known > 0]), 0.0, 0
            for below, above in itertools.pairwise(levels):
                sides = [w * (values <= below), w * (values > below)]
                if below + self.min_gap < above and min(map(np.sum, sides)) > needed - _MARGIN:
                    n_cuts += 1
                    if (candidate := self._gain(w, sides)) > gain + _MARGIN:
                        middle = below / 2 + above / 2
                        gain, parts, threshold = candidate, sides, values[(values <= middle) & (values < above)].max()
            gain -= np.log2(n_cuts or 1) / w.sum()
            if gain < _MARGIN:
                return None
        return gain, gain / entropy(np.array([*map(np.sum, parts), (w - known).sum()])), threshold

    def _grow(self, w: np.ndarray, in_mean: np.ndarray) -> Node:
        node = Node(self._tally(w))
        if w.sum() < 2 * self.min_samples_leaf - _MARGIN or _errors(node.weights) < _MARGIN:
            return node
        tests = {column: test for column in range(self.X.shape[1]) if (test := self._test(column, w))}
        gains, best = [gain for column, (gain, _, _) in tests.items() if in_mean[column]], 0.0
        for column, (gain, ratio, threshold) in tests.items():
            if gains and gain >= np.mean(gains) - 1e-3 and ratio > best + _MARGIN:
                best, node.column, node.threshold = ratio, column, threshold
        if best:
            parts = self._partition(node, self.n_categories.get(node.column, 2), w)
            node.children = [self._grow(part, in_mean) for part in parts]
        return node

    def _collapse(self, node: Node) -> None:
        if sum(_errors(leaf.weights) for leaf in node.preorder() if not leaf.children) >= _errors(node.weights) - 1e-3:
            node.children = []
        for child in node.children:
            self._collapse(child)

    def _estimate(self, node: Node, w: np.ndarray) -> float:
        """The estimated errors of a subtree that is given these rows."""
        if not node.children:
            return estimated_errors(w.sum(), _errors(self._tally(w)), self.confidence)
        return sum(map(self._estimate, node.children, self._partition(node, len(node.children), w)))

    def _prune(self, node: Node, w: np.ndarray) -> None:
        node.weights = self._tally(w)
        if not node.children:
            return
        for child, part in zip(node.children, self._partition(node, len(node.children), w), strict=True):
            self._prune(child, part)
        most = max(child.weights.sum() for child in node.children)
        heaviest = [child for child in node.children if child.weights.sum() > most - _MARGIN][-1]
        as_leaf, as_is, raised = (self._estimate(tree, w) for tree in (Node(node.weights), node, heaviest))
        if as_leaf < min(as_is, raised) + 0.1 + _MARGIN:
            node.children = []
        elif raised < as_is + 0.1 + _MARGIN:
            node.column, node.threshold, node.children = heaviest.column, heaviest.threshold, heaviest.children
            self._prune(node, w)


def _errors(weights: np.ndarray) -> float:
    return float(weights.sum() - weights.max())
