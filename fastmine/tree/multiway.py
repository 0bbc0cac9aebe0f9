"""ID3 and CHAID: trees that give each value of a column, or each group of like values, its own branch."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.discretize.coding import count_levels
from fastmine.discretize.learner import CRITERIA, CategoricalLearner
from fastmine.table import Table
from fastmine.table.pooling import pool_rare_categories
from fastmine.table.targets import frequencies
from fastmine.tree.base import TreeClassifier
from fastmine.tree.multiway_builder import Piece, build_multiway_tree
from fastmine.tree.multiway_growth import Grower
from fastmine_kernels.engine import criteria
from fastmine_kernels.tree.chi_square import ChiSquare
from fastmine_kernels.tree.multiway import ANY_COLUMN, LEAF, Gain, Rules

_NO_LIMIT = 1 << 31


class _Multiway(CategoricalLearner, TreeClassifier):
    max_depth: int | None
    min_samples_split: int

    def _grow(self, X: Any, y: Any, sample_weight: Any, criterion: int, grow: Callable[[Grower], list[Piece]]) -> None:
        depth = _NO_LIMIT if self.max_depth is None else parameters.integer("max_depth", self.max_depth, 1)
        least = parameters.integer("min_samples_split", self.min_samples_split, 2)
        rules = Rules(criterion, min(depth, _NO_LIMIT), min(least, _NO_LIMIT), 0)
        codes, labels, given, n_threads = self._code(X, y, sample_weight)
        n_levels, ordered, weights = count_levels(self.schema_, self.cut_points_), self._ordered(), frequencies(given)
        pieces = grow(Grower(codes, n_levels, ordered, labels, len(self.classes_), weights, rules, n_threads))
        self.tree_ = build_multiway_tree(pieces, self.schema_, self.cut_points_, ordered)
        if given is not None and weights is not None:
            self.tree_ = self.tree_.rescaled(given.sum() / weights.sum(), 1, 1)

    def _ordered(self) -> np.ndarray:
        return ~self.schema_.nominal


class ID3Classifier(_Multiway):
    """Quinlan's ID3: a branch for each value of the best column, until the rows agree or no column tells them apart.

    criterion: "gain" (or "entropy"), "gain_ratio", "distance", or a function that chooses, as in Hunt's CLS. It gets a
        dict from the name of each column that can split the node to its (values, classes) array of weights, and returns
        a name, or None for a leaf.
    bins: how numbers become intervals: "auto", "mdl", or a number of intervals of equal frequency.
    max_depth, min_samples_split: limits on growth.
    rare_categories: "auto" counts ids, names and other categories too rare to learn from as missing; "keep" does not.
    n_jobs: the number of threads; None means all cores.
    """

    def __init__(
        self,
        *,
        criterion: str | Callable[[dict[str, np.ndarray]], str | None] = "gain",
        bins: str | int = "auto",
        max_depth: int | None = None,
        min_samples_split: int = 2,
        rare_categories: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.bins = bins
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.rare_categories = rare_categories
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if callable(chooser := self.criterion):
            self._grow(X, y, sample_weight, criteria.ENTROPY, lambda grower: self._ask(chooser, grower))
        else:
            criterion = CRITERIA[parameters.choice("criterion", self.criterion, CRITERIA)]
            self._grow(X, y, sample_weight, criterion, lambda grower: grower.grow(Gain(ANY_COLUMN)))
        return self

    def _ask(self, chooser: Callable[[dict[str, np.ndarray]], str | None], grower: Grower) -> list[Piece]:
        names, (width, labels, weights, _) = self.schema_.names, grower.classes

        def choose(rows: np.ndarray, depth: int) -> int:
            y = labels[rows]
            if len(rows) < grower.rules.min_rows_to_split or depth >= grower.rules.max_depth or (y == y[0]).all():
                return LEAF
            tables = {}
            for name, codes in zip(names, grower.table.codes[rows].T, strict=True):
                present, value = np.unique(codes, return_inverse=True)
                if len(present) > 1:
                    cells = np.bincount(
                        value * width + y, weights[rows] if len(weights) else None, len(present) * width
                    )
                    tables[name] = cells.reshape(-1, width)
            chosen = chooser(dict(tables)) if tables else None
            if chosen is not None and not (isinstance(chosen, str) and chosen in tables):
                raise ValueError(f"criterion chose {chosen!r}, but must return None or one of {list(tables)}.")
            return LEAF if chosen is None else names.index(chosen)

        return grower.grow_by_choice(choose)


class CHAIDClassifier(_Multiway):
    """Kass's CHAID: merges the values of each column that do not differ, and splits on the most significant column.

    Numbers, dates and ordered categoricals merge only with their neighbours. Holes may join any group.

    alpha_merge: two groups merge while the chi-square p-value of their difference is above this.
    alpha_split: a node splits if a column's adjusted p-value is at most this.
    bonferroni: whether to multiply a p-value by the number of ways to merge the column into that many groups.
    bins: how numbers become intervals: a number of intervals of equal frequency, "mdl" or "auto".
    max_depth, min_samples_split: limits on growth.
    min_samples_leaf: a group with fewer rows joins the one that is most like it.
    n_jobs: the number of threads; None means all cores.
    """

    _most_categories = 4096  # every pair of them is compared

    def __init__(
        self,
        *,
        alpha_merge: float = 0.05,
        alpha_split: float = 0.05,
        bonferroni: bool = True,
        bins: str | int = 10,
        max_depth: int | None = None,
        min_samples_split: int = 2,
        min_samples_leaf: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha_merge = alpha_merge
        self.alpha_split = alpha_split
        self.bonferroni = bonferroni
        self.bins = bins
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        test = ChiSquare(
            _log_level("alpha_merge", self.alpha_merge),
            _log_level("alpha_split", self.alpha_split),
            parameters.flag("bonferroni", self.bonferroni),
            min(parameters.integer("min_samples_leaf", self.min_samples_leaf, 1), _NO_LIMIT),
            abandoned=np.zeros(1, np.int64),
        )
        try:
            self._grow(X, y, sample_weight, criteria.ENTROPY, lambda grower: grower.grow(test))
        finally:
            test.abandoned[0] = 1  # after Ctrl-C, a kernel may still be running
        return self

    def _pooled(self, table: Table, labels: np.ndarray, weights: np.ndarray | None) -> Table:
        """The adjusted p-value guards against many categories, so only a column beyond the limit needs this."""
        return pool_rare_categories(table, labels, weights, max_categories=self._most_categories)

    def _ordered(self) -> np.ndarray:
        return np.array([column.ordered or not column.is_nominal for column in self.schema_.columns])


def _log_level(name: str, alpha: Any) -> float:
    if not (parameters.is_number(alpha) and 0 < alpha <= 1):
        parameters.refuse(name, alpha, "a number above 0 and at most 1")
    return math.log(alpha)
