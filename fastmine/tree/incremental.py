"""ID4 and ID5R: ID3's tree, learnt as the rows arrive."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.core.threads import thread_count
from fastmine.discretize.coding import Coder, check_categories, count_levels
from fastmine.discretize.first_rows import FEW_ROWS, FirstRows
from fastmine.discretize.learner import CRITERIA, CategoricalLearner
from fastmine.engine.dataset import check_classes
from fastmine.engine.tree import Tree
from fastmine.table import Column, Schema, Table, encode_labels, encode_like
from fastmine.table.columns import kind_of, learn_column
from fastmine.table.encoding import match_columns
from fastmine.table.sources import RawColumn, open_source
from fastmine.tree.base import TreeClassifier
from fastmine.tree.docstrings import PARTS
from fastmine.tree.incremental_state import IncrementalTreeState
from fastmine.tree.multiway_builder import build_multiway_tree


@fill_doc(**PARTS)
class _IncrementalTree(CategoricalLearner, TreeClassifier):
    memory_: IncrementalTreeState
    first_rows_: FirstRows | None = None  # kept until they are enough to fix the cut points

    def __init__(
        self,
        *,
        criterion: Literal["gain", "entropy", "gain_ratio", "distance"] = "gain",
        bins: Literal["auto", "mdl"] | int = "auto",
        rare_categories: Literal["auto", "keep"] = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.bins = bins
        self.rare_categories = rare_categories
        self.n_jobs = n_jobs

    @property
    def tree_(self) -> Tree:  # type: ignore[override]
        self._require_fitted()
        if "tree_" in vars(self):  # from `pruned`
            return vars(self)["tree_"]
        derived, ordered = self.memory_.derived, ~self.schema_.nominal
        if "tree" not in derived:
            derived["tree"] = build_multiway_tree(
                [self.memory_.flatten(ordered)], self.schema_, self.cut_points_, ordered
            )
        return derived["tree"]

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Forgets all earlier rows, and learns these in their order.

        {fit}
        """
        criterion = CRITERIA[parameters.choice("criterion", self.criterion, CRITERIA)]
        table = self._training_table(X)
        codes, labels, _, _ = self._code(table, y)
        self.memory_ = IncrementalTreeState.empty(
            criterion, count_levels(self.schema_, self.cut_points_), len(self.classes_)
        )
        self._learn(codes, labels)
        if table.n_rows < FEW_ROWS and self.schema_.measured.any():
            self.first_rows_ = FirstRows.of(encode_like(self.schema_, table), y)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learns more rows. Categories and classes may arrive at any time.

        The first rows, usually 1,000, are kept and learnt again with each batch. Then the cut points are fixed. A batch
        that is refused changes nothing.

        Parameters
        ----------
        {X}
        {y}
        classes : array-like, default=None
            Classes to name ahead of their rows.

        {returns_self}
        """
        named = [] if classes is None else [encode_labels(classes, len(classes), partial=True)[0]]
        if not self.__sklearn_is_fitted__():
            return self._start(X, y, named)
        if self.first_rows_ is not None:
            rows = self.first_rows_.followed_by(X, y, None, type(self).__name__)
            return self._start(rows.table, rows.y, [self.classes_, *named])
        table = self._widened_table(X)
        codes = Coder(table.schema, self.cut_points_).table(table, self._threads_for(table))
        found, labels = encode_labels(y, table.n_rows, partial=True)
        self._widen(table.schema, [found, *named])
        self.__dict__.pop("tree_", None)  # learning goes on from the unpruned tree
        self._learn(codes, self.classes_.searchsorted(found)[labels])
        return self

    def check_state(self) -> None:
        if not (
            np.array_equal(self.memory_.n_levels, count_levels(self.schema_, self.cut_points_))
            and self.memory_.totals.shape[1] == len(self.classes_) + 1
        ):
            raise ValueError("the tree does not fit its columns or classes")
        super().check_state()

    @all_or_nothing
    def _start(self, X: Any, y: Any, classes: list[np.ndarray]) -> Self:
        table = self._training_table(X)
        self.fit(table, y)._widen(self.schema_, classes)
        self.first_rows_ = FirstRows.if_too_few(table, y, None, self.schema_)
        return self

    def _widened_table(self, X: Any) -> Table:
        """New rows, under a schema that has their new categories too."""
        source, columns = open_source(X), list(self.schema_.columns)
        positions = match_columns(self.schema_, source, type(self).__name__)
        for index, (column, cuts) in enumerate(zip(columns, self.cut_points_, strict=True)):
            is_open = column.kind == "number" and not len(cuts)  # as a column of nothing but missing values is
            if is_open and _holds_categories(column, source.column(positions[index])) and self.memory_.is_blank(index):
                columns[index] = Column(column.name, "category")
        known = (
            self.schema_ if tuple(columns) == self.schema_.columns else replace(self.schema_, columns=tuple(columns))
        )
        table = encode_like(known, X, thread_count(self.n_jobs), exact=True)
        for index in np.flatnonzero(known.nominal).tolist():
            if not columns[index].pooled and (unknown := np.isnan(table.column(index))).any():
                raw = source.column(positions[index])
                if (unknown := unknown & ~np.asarray(pd.isna(raw))).any():
                    new = learn_column(columns[index].name, pd.Series(raw[unknown], dtype="category"), False)[0]
                    columns[index] = columns[index].widened(new.categories)
        if tuple(columns) == known.columns:
            return table
        schema = replace(self.schema_, columns=tuple(columns))
        check_categories(schema)
        return encode_like(schema, X)

    def _widen(self, schema: Schema, more_classes: list[np.ndarray]) -> None:
        classes = self.classes_
        for more in more_classes:
            if isinstance(more[0], str) != isinstance(classes[0], str):
                raise ValueError(f"y held classes such as {classes[0]!r}, but now {more[0]!r}. Convert it to match.")
            if len(new := more[classes.take(classes.searchsorted(more), mode="clip") != more]):
                classes = np.sort(np.concatenate([classes, new]))
        if schema is self.schema_ and classes is self.classes_:
            return
        check_classes(len(classes))
        missing_codes = count_levels(schema, self.cut_points_)
        new_codes = [
            np.array([*(map(new.codes.get, old.categories) if old.is_nominal else range(len(cuts) + 1)), missing_code])
            for old, new, cuts, missing_code in zip(
                self.schema_.columns, schema.columns, self.cut_points_, missing_codes, strict=True
            )
        ]
        memory = self.memory_.widened(new_codes, classes.searchsorted(self.classes_), len(classes))
        self.__dict__.update(schema_=schema, classes_=classes, memory_=memory)

    def _learn(self, codes: np.ndarray, labels: np.ndarray) -> None:
        raise NotImplementedError

    def _used_columns(self) -> np.ndarray:
        n_rows = self.tree_.weighted_n_node_samples[0]  # the counts by category serve later rows
        return super()._used_columns() | [not column.seldom_recurs(n_rows) for column in self.schema_.columns]

    def _counted_columns(self) -> set[int]:
        return set(range(len(self.schema_.columns)))


def _holds_categories(column: Column, raw: RawColumn) -> bool:
    return kind_of(column.name, raw) == "category" and not pd.isna(raw).all()


@fill_doc(**PARTS)
class ID4Classifier(_IncrementalTree):
    """Schlimmer and Fisher's ID4. Nodes keep counts, and a node that changes its test drops its subtrees.

    The tree depends on the order of the rows, and may need several passes to reach ID3's.

    Parameters
    ----------
    criterion : {"gain", "entropy", "gain_ratio", "distance"}, default="gain"
        How a node's column is chosen. "entropy" is "gain".
    {bins}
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
    >>> tree = fastmine.ID4Classifier()
    >>> for _ in range(5):
    ...     tree = tree.partial_fit(X, y)
    >>> tree.score(X, y)
    1.0
    """

    def check_state(self) -> None:
        super().check_state()
        if not self.memory_.n_rows == len(self.memory_.y):
            raise ValueError("the tree's rows are malformed")

    def _learn(self, codes: np.ndarray, labels: np.ndarray) -> None:
        with progress("learning", len(labels)) as advance:
            self.memory_.learn_by_id4(codes, labels, advance)


@fill_doc(**PARTS)
class ID5RClassifier(_IncrementalTree):
    """Utgoff's ID5R. It keeps the rows, and after each batch has the tree that ID3 would grow from all of them.

    Parameters
    ----------
    criterion : {"gain", "entropy", "gain_ratio", "distance"}, default="gain"
        How a node's column is chosen. "entropy" is "gain".
    {bins}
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
    >>> fastmine.ID5RClassifier().partial_fit(X[:7], y[:7]).partial_fit(X[7:], y[7:]).score(X, y)
    1.0
    """

    def _learn(self, codes: np.ndarray, labels: np.ndarray) -> None:
        with progress("learning", len(labels)) as advance:
            self.memory_.learn_by_id5r(codes, labels, advance)
