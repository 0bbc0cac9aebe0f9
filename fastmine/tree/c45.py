"""C4.5, by the rules of Weka's J48."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.threads import thread_count
from fastmine.engine.dataset import check_classes
from fastmine.engine.pruning import check_confidence
from fastmine.table import encode_labels, encode_weights
from fastmine.table.columns import sorted_order
from fastmine.table.pooling import pool_rare_categories, pools
from fastmine.table.sources import take_rows
from fastmine.table.targets import frequencies
from fastmine.tree.base import TreeClassifier
from fastmine.tree.c45_growth import C45Options, grow_c45
from fastmine.tree.docstrings import PARTS

_MAX_WEIGHT = 1e300  # in all, so that w log w stays finite
_MAX_RARE_SHARE = 0.5  # the gain ratio copes with a column whose rows are mostly in common categories
_MAX_KEPT = 10  # beside rare categories, whose rows would be spread too thinly over more branches


@fill_doc(**PARTS)
class C45Classifier(TreeClassifier):
    """Quinlan's C4.5 on a raw table: gain ratio, a branch for each category, and missing values shared among them.

    Parameters
    ----------
    confidence : float, default=0.25
        Above 0 and at most 0.5. A smaller one prunes more.
    min_samples_leaf : int, default=2
        The weight that at least two branches of a test must have. A weight counts as so many rows.
    prune : bool, default=True
        Whether to replace subtrees by leaves, or by their heaviest branches, where that promises no more errors.
    min_gap : float, default=0.0
        No cut separates values that are this close. With 1e-5, the tree of unweighted rows is that of Weka's J48.
    scale_weights : bool, default=True
        Whether weights that average less than 1 are scaled up to that. J48 does not scale them.
    count_rows : bool, default=False
        Whether to count rows and not weight where J48 does: in the least size of a cut, and in judging whether a column
        has many categories.
    rare_categories : {"auto", "keep"}, default="auto"
        "auto" counts rare categories as missing in a column that is mostly such, as ids and names are. J48 keeps them.
    {n_jobs}

    Attributes
    ----------
    {class_tree_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> fastmine.C45Classifier().fit(X, y).get_n_leaves()
    5
    """

    def __init__(
        self,
        *,
        confidence: float = 0.25,
        min_samples_leaf: int = 2,
        prune: bool = True,
        min_gap: float = 0.0,
        scale_weights: bool = True,
        count_rows: bool = False,
        rare_categories: Literal["auto", "keep"] = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.confidence = confidence
        self.min_samples_leaf = min_samples_leaf
        self.prune = prune
        self.min_gap = min_gap
        self.scale_weights = scale_weights
        self.count_rows = count_rows
        self.rare_categories = rare_categories
        self.n_jobs = n_jobs

    _keeps_declared = True

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grows the tree, and prunes it.

        {weighted_fit}
        """
        options = C45Options(
            confidence=check_confidence(self.confidence),
            min_weight=parameters.integer("min_samples_leaf", self.min_samples_leaf, 1),
            prune=parameters.flag("prune", self.prune),
            min_gap=parameters.number("min_gap", self.min_gap, 0),
            count_rows=parameters.flag("count_rows", self.count_rows),
        )
        scale_weights = parameters.flag("scale_weights", self.scale_weights)
        table = self._training_table(X, declared=True)
        declared, labels = encode_labels(y, table.n_rows, declared=True)
        check_classes(len(declared))
        order = sorted_order(pd.Index(declared))  # scikit-learn's scorers take the classes to be sorted
        self.classes_, tie_order = declared[order], np.argsort(order)
        labels, given = tie_order.take(labels), encode_weights(sample_weight, table.n_rows)
        if given is not None and given.sum() > _MAX_WEIGHT:
            raise ValueError(f"sample_weight adds up to more than {_MAX_WEIGHT:g}. In C4.5, a weight counts rows.")
        if given is not None and not given.all():  # a weightless row must bring no category and no threshold
            kept = np.flatnonzero(given)
            table, labels, given = self._training_table(take_rows(X, kept), declared=True), labels[kept], given[kept]
        if pools(self.rare_categories):
            table = pool_rare_categories(table, labels, given, max_rare_share=_MAX_RARE_SHARE, max_kept=_MAX_KEPT)
            self.schema_ = table.schema
        weights = frequencies(given) if scale_weights else given
        tree = grow_c45(table, labels, weights, len(declared), options, thread_count(self.n_jobs))
        if given is not None and weights is not None:
            tree = tree.rescaled(given.sum() / weights.sum(), 1, 1)
        self.tree_ = tree if (np.diff(order) > 0).all() else replace(tree, tie_order=tie_order)
        return self
