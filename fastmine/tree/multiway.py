"""ID3 and CHAID: trees that give each value of a column, or each group of like values, its own branch."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.discretize.coding import count_levels
from fastmine.discretize.learner import CRITERIA, CategoricalLearner
from fastmine.engine.grower import grow_depth_first
from fastmine.engine.tree import LEAF
from fastmine.table import Table
from fastmine.table.pooling import pool_rare_categories
from fastmine.table.targets import frequencies
from fastmine.tree.base import TreeClassifier
from fastmine.tree.docstrings import PARTS
from fastmine.tree.multiway_builder import build_multiway_tree
from fastmine.tree.multiway_growth import MultiwayPolicy
from fastmine_kernels.engine import criteria
from fastmine_kernels.tree.chi_square import ChiSquare
from fastmine_kernels.tree.multiway import ANY_COLUMN, InformationGain, MultiwayLimits

_NO_LIMIT = 1 << 31

Chooser = Callable[[dict[str, np.ndarray]], str | None]


class _Multiway(CategoricalLearner, TreeClassifier):
    max_depth: int | None
    min_samples_split: int

    def _grow(self, X: Any, y: Any, sample_weight: Any, criterion: int, method: InformationGain | ChiSquare) -> None:
        depth = _NO_LIMIT if self.max_depth is None else parameters.integer("max_depth", self.max_depth, 1)
        least = parameters.integer("min_samples_split", self.min_samples_split, 2)
        limits = MultiwayLimits(criterion, min(depth, _NO_LIMIT), min(least, _NO_LIMIT), max_children=0)
        codes, labels, given, n_threads = self._code(X, y, sample_weight)
        n_levels, ordered = count_levels(self.schema_, self.cut_points_), self._ordered()
        weights = frequencies(given)
        policy = MultiwayPolicy(
            codes, n_levels, ordered, labels, len(self.classes_), weights, limits, method, n_threads
        )
        self._grow_nodes(policy, n_threads)
        self.tree_ = build_multiway_tree(policy.chunks, self.schema_, self.cut_points_, ordered, n_threads)
        if given is not None and weights is not None:
            self.tree_ = self.tree_.rescaled(given.sum() / weights.sum(), 1, 1)

    def _grow_nodes(self, policy: MultiwayPolicy, n_threads: int) -> None:
        grow_depth_first(policy, policy.root, n_threads)

    def _ordered(self) -> np.ndarray:
        return ~self.schema_.nominal


@fill_doc(**PARTS)
class ID3Classifier(_Multiway):
    """Quinlan's ID3: a branch for each value of the best column, until the rows agree or no column tells them apart.

    Parameters
    ----------
    criterion : {"gain", "entropy", "gain_ratio", "distance"} or callable, default="gain"
        How a node's column is chosen. "entropy" is "gain". A function chooses as in Hunt's CLS: it gets a dict from the
        name of each column that can split the node to its (values, classes) array of weights, and returns a name, or
        None for a leaf.
    {bins}
    {max_depth}
    min_samples_split : int, default=2
        The fewest rows in a node that splits.
    {rare_categories}
    {n_jobs}

    Attributes
    ----------
    {class_tree_}
    {cut_points_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> fastmine.ID3Classifier().fit(X, y).get_depth()
    2
    """

    def __init__(
        self,
        *,
        criterion: Literal["gain", "entropy", "gain_ratio", "distance"] | Chooser = "gain",
        bins: Literal["auto", "mdl"] | int = "auto",
        max_depth: int | None = None,
        min_samples_split: int = 2,
        rare_categories: Literal["auto", "keep"] = "auto",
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
        """Cuts the numbers into intervals, and grows the tree.

        {weighted_fit}
        """
        if callable(self.criterion):
            criterion = criteria.ENTROPY
        else:
            criterion = CRITERIA[parameters.choice("criterion", self.criterion, CRITERIA)]
        self._grow(X, y, sample_weight, criterion, InformationGain(ANY_COLUMN))
        return self

    def _grow_nodes(self, policy: MultiwayPolicy, n_threads: int) -> None:
        if callable(self.criterion):
            policy.grow_by_choice(functools.partial(_ask, self.criterion, self.schema_.names, policy))
        else:
            super()._grow_nodes(policy, n_threads)


def _ask(chooser: Chooser, names: Sequence[str], policy: MultiwayPolicy, rows: np.ndarray, depth: int) -> int:
    """The column, or LEAF, that the user's function chooses for a node."""
    classes, limits = policy.classes, policy.limits
    y = classes.y[rows]
    if len(rows) < limits.min_rows_to_split or depth >= limits.max_depth or (y == y[0]).all():
        return LEAF
    weights = classes.weights[rows] if len(classes.weights) else None
    tables = {}
    for name, codes in zip(names, policy.table.codes[rows].T, strict=True):
        present, value = np.unique(codes, return_inverse=True)
        if len(present) > 1:
            counts = np.bincount(value * classes.width + y, weights, len(present) * classes.width)
            tables[name] = counts.reshape(-1, classes.width)
    chosen = chooser(dict(tables)) if tables else None
    if chosen is not None and not (isinstance(chosen, str) and chosen in tables):
        raise ValueError(f"criterion chose {chosen!r}, but must return None or one of {list(tables)}.")
    return LEAF if chosen is None else names.index(chosen)


@fill_doc(**PARTS)
class CHAIDClassifier(_Multiway):
    """Kass's CHAID: merges the values of each column that do not differ, and splits on the most significant column.

    Numbers, dates and ordered categoricals merge only with their neighbours. Missing values may join any group.

    Parameters
    ----------
    alpha_merge : float, default=0.05
        Two groups merge while the chi-square p-value of their difference is above this.
    alpha_split : float, default=0.05
        A node splits if a column's adjusted p-value is at most this.
    bonferroni : bool, default=True
        Whether to multiply a p-value by the number of ways to merge the column into that many groups.
    bins : {"auto", "mdl"} or int, default=10
        How numbers become intervals: so many of equal frequency, or as for `ID3Classifier`.
    {max_depth}
    min_samples_split : int, default=2
        The fewest rows in a node that splits.
    min_samples_leaf : int, default=1
        A group with fewer rows joins the one that is most like it.
    {n_jobs}

    Attributes
    ----------
    {class_tree_}
    {cut_points_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
    >>> tree = fastmine.CHAIDClassifier(max_depth=1).fit(X, y)
    >>> X.columns[tree.feature_importances_.argmax()]
    'loan'
    """

    _most_categories = 4096  # every pair of them is compared

    def __init__(
        self,
        *,
        alpha_merge: float = 0.05,
        alpha_split: float = 0.05,
        bonferroni: bool = True,
        bins: Literal["auto", "mdl"] | int = 10,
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
        """Cuts the numbers into intervals, and grows the tree.

        {weighted_fit}
        """
        test = ChiSquare(
            _log_level("alpha_merge", self.alpha_merge),
            _log_level("alpha_split", self.alpha_split),
            parameters.flag("bonferroni", self.bonferroni),
            min(parameters.integer("min_samples_leaf", self.min_samples_leaf, 1), _NO_LIMIT),
            abandoned=np.zeros(1, np.int64),
        )
        try:
            self._grow(X, y, sample_weight, criteria.ENTROPY, test)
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
