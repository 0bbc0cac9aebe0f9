"""The one form in which an ensemble of trees hands itself to SQL and ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastmine.base import Estimator
from fastmine.engine.tree import Tree
from fastmine.table import Schema


@dataclass(frozen=True)
class TreeEnsemble:
    """Trees with the same columns, categories and classes. The ensemble answers in one of three ways.

    With a `baseline`, it is gradient boosting: tree i adds to raw score `i % len(baseline)`; `link` is applied last.
    With `votes`, it is AdaBoost: a weighted vote for a class, or a weighted median. Otherwise it is the trees' mean.
    """

    schema: Schema
    trees: Sequence[Tree]
    classes: np.ndarray | None
    equations: Sequence[Any] | None = None  # each model tree's `Equations`
    votes: np.ndarray | None = None
    baseline: np.ndarray | None = None
    link: str = "identity"

    @property
    def total_weight(self) -> float:
        """What the trees' sum is divided by. The votes are added in order, as `predict` adds them."""
        return float(len(self.trees) if self.votes is None else np.cumsum(self.votes)[-1])

    @property
    def vote_scale(self) -> float:
        """AdaBoost's probabilities are the softmax of the classes' shares of the votes, times this."""
        n_classes = len(np.asarray(self.classes))
        return n_classes / max(1, n_classes - 1) ** 2

    def equations_of(self, index: int) -> Any:
        return None if self.equations is None else self.equations[index]


class ExportableEnsemble(Estimator):
    def to_sql(
        self, dialect: Literal["sqlite", "duckdb", "postgresql"] = "sqlite", *, probability_of: Any = None
    ) -> str:
        """The ensemble as one SQL expression over the training columns. One too large for the database is refused.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgresql"}, default="sqlite"
            The database that will run it.
        probability_of : class label, default=None
            The class whose probability to give. None gives what `predict` does.

        Returns
        -------
        str
            An expression to put after SELECT.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> forest = fastmine.RandomForestRegressor(3, max_depth=2).fit(X, y)
        >>> query = f"SELECT {forest.to_sql('duckdb')} FROM readings"
        """
        from fastmine.export.ensemble_sql import ensemble_sql

        self._require_fitted()
        return ensemble_sql(self._tree_ensemble(), dialect, probability_of)

    def to_onnx(self) -> Any:
        """An ensemble of trees in the ONNX format. It needs the "onnx" extra.

        Returns
        -------
        onnx.ModelProto
            A model that predicts as this one does, in float64.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> content = fastmine.RandomForestRegressor(3).fit(X, y).to_onnx().SerializeToString()
        """
        from fastmine.export.onnx import ensemble_onnx
        from fastmine.files.models.unused_text import without_unused_text

        self._require_fitted()
        return ensemble_onnx(without_unused_text(self)._tree_ensemble())

    def _tree_ensemble(self) -> TreeEnsemble:
        raise NotImplementedError
