"""What every tree estimator does with its fitted `tree_`."""

import copy
import dataclasses
import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeGuard

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin

from fastmine.base import is_ours
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.saveable import all_within
from fastmine.core.threads import thread_count
from fastmine.engine.predictor import Transform
from fastmine.engine.training import Trainer, TrainingData
from fastmine.engine.tree import Tree
from fastmine.export.base import Exportable
from fastmine.export.conditions import class_text
from fastmine.export.model import ExportModel
from fastmine.export.tree_text import tree_text
from fastmine.html.parts import Html
from fastmine.reasons.base import HasShapleyValues
from fastmine.reasons.tree_sum import TreeSum
from fastmine.tree.docstrings import PARTS
from fastmine.tree.training import TreeTrainer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@fill_doc(**PARTS)
class TreeEstimator(Exportable, HasShapleyValues):
    _takes_tables: ClassVar[bool] = True  # its `fit` and `predict` take a `Table` for `X`

    tree_: Tree

    def get_depth(self) -> int:
        """The depth of the tree.

        Returns
        -------
        int
            The most tests on the way to a leaf.
        """
        return self._fitted_tree().max_depth

    def get_n_leaves(self) -> int:
        """The size of the tree.

        Returns
        -------
        int
            The number of leaves.
        """
        return self._fitted_tree().n_leaves

    @property
    def n_outputs_(self) -> int:
        return self._fitted_tree().n_outputs

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the fall in impurity."""
        return self._fitted_tree().compute_feature_importances()

    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The leaf that each row reaches.

        Where a prediction would divide a row with a missing value among all branches, it takes the heaviest here.

        Parameters
        ----------
        {X_query}
        {check_input}

        Returns
        -------
        ndarray of shape (n_samples,)
            Indices of nodes in `tree_`.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.DecisionTreeRegressor(max_depth=1).fit(X, y).apply([[1], [6]]).tolist()
        [1, 2]
        """
        return self._map_leaves(X, np.asarray)

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """The nodes that each row passes on its way to the leaf of `apply`.

        Parameters
        ----------
        {X_query}
        {check_input}

        Returns
        -------
        sparse matrix of shape (n_samples, n_nodes)
            1 where a row passes a node.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> fastmine.DecisionTreeRegressor(max_depth=1).fit(X, y).decision_path([[6]]).toarray().tolist()
        [[1, 0, 1]]
        """
        which, leaves = pd.factorize(self.apply(X))  # each leaf's path is listed once, and copied for its rows
        nodes, starts = self._fitted_tree().paths(leaves)
        paths = sparse.csr_matrix((np.ones_like(nodes), nodes, starts), (len(leaves), self.tree_.node_count))
        return paths if len(leaves) == len(which) else paths[which]

    def to_text(self, max_depth: int | None = None) -> str:
        """The tree, a branch a line. A leaf shows its answer and the weight of its rows.

        Parameters
        ----------
        max_depth : int, default=None
            What lies deeper is summed up in one line.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> print(fastmine.DecisionTreeRegressor(max_depth=1).fit(X, y).to_text())
        x0 <= 3.5: 4.06667 (3)
        x0 > 3.5: 9.96667 (3)
        """
        if max_depth is not None:
            parameters.integer("max_depth", max_depth, 0)
        return tree_text(self._fitted_tree(), self.schema_, self._describe_leaf, max_depth)

    def plot(self, max_leaves: int = 50) -> "Figure":
        """Draws the tree.

        Parameters
        ----------
        max_leaves : int, default=50
            Beyond so many, the subtrees that matter least are folded.

        {returns_figure}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.ID3Classifier().fit(X, y).plot().savefig("tree.png")
        """
        from fastmine.tree.plot import draw

        return draw(self, max_leaves)

    def to_onnx(self) -> Any:
        """The tree in the ONNX format. It needs the "onnx" extra.

        Returns
        -------
        onnx.ModelProto
            A model that predicts as this tree does, in float64.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> content = fastmine.DecisionTreeRegressor().fit(X, y).to_onnx().SerializeToString()
        """
        from fastmine.export.onnx import tree_onnx

        self._require_fitted()
        return tree_onnx(self)

    def pruned(
        self,
        method: Literal["cost_complexity", "reduced_error", "pessimistic", "mdl"],
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        **options: Any,
    ) -> Self:
        """A copy of this model with a smaller tree.

        {pruned}
        """
        from fastmine.tree import post_pruning  # scikit-learn's splitters are slow to import

        tree = self._fitted_tree()
        state = post_pruning.prune(self, method, post_pruning.PruningRows(X, y, sample_weight), options)
        model = copy.deepcopy(self, {id(tree): tree, id(self.schema_): self.schema_})  # those two never change
        model.__dict__.update(state)
        return model

    def check_state(self) -> None:
        if not self.tree_.fits(self.schema_):
            raise ValueError("the tree does not fit its columns")

    def _trainer(self, data: TrainingData, n_jobs: int | None) -> Trainer:
        """Prepares a table once, for the copies of this tree that an ensemble or a cross-validation fits to it."""
        return TreeTrainer(self, data, n_jobs)

    def _fitted_tree(self) -> Tree:
        self._require_fitted()
        return self.tree_

    def _tree_sum(self) -> TreeSum:
        return TreeSum.mean_of(self.tree_._predictor, isinstance(self, ClassifierMixin))

    def _map_leaves(self, X: Any, of_leaves: Transform, of_values: Transform | None = None) -> np.ndarray:
        return self._fitted_tree().map_leaves(self._query_table(X), of_leaves, thread_count(self.n_jobs), of_values)

    def _describe_leaf(self, node: int) -> str:
        raise NotImplementedError

    def _export_model(self) -> ExportModel:
        tree = self.tree_
        return ExportModel(self.schema_, tree.weighted_n_node_samples, self._describe_leaf, tree.value[:, 0], tree)

    def _size_of(self, node: int) -> str:
        weight = self.tree_.weighted_n_node_samples.item(node)
        return f"{weight:.0f}" if weight.is_integer() and weight < 1e15 else f"{weight:.6g}"

    def _used_columns(self) -> np.ndarray:
        return self.schema_.mask_of(self.tree_.feature[self.tree_.feature >= 0])

    def _html_body(self, max_leaves: int) -> Html:
        from fastmine.tree.html import tree_html

        return tree_html(self, max_leaves)


def takes_tables(model: Any) -> TypeGuard[TreeEstimator]:
    """Whether it is one of our trees in memory. A user's subclass may fit differently, so it gets raw rows."""
    return isinstance(model, TreeEstimator) and model._takes_tables and is_ours(model)


@fill_doc(**PARTS)
class TreeClassifier(ClassifierMixin, TreeEstimator):
    classes_: np.ndarray

    @property
    def n_classes_(self) -> int:
        return self._fitted_tree().value.shape[2]

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The class with most weight in each row's leaf.

        Parameters
        ----------
        {X_query}
        {check_input}

        Returns
        -------
        ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """
        self._require_fitted()
        return self._predict_as(X, self.classes_)

    def _predict_as(self, X: Any, names: np.ndarray) -> np.ndarray:
        """Each row's class, by its item of `names`."""
        tree = self.tree_
        best_class = tree.best_class
        return self._map_leaves(
            X,
            lambda leaves: names.take(best_class.take(leaves)),
            lambda shares: names.take(tree.heaviest_class(shares)),
        )

    def predict_proba(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The share of each class in each row's leaf.

        Parameters
        ----------
        {X_query}
        {check_input}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return self._map_leaves(X, lambda leaves: self.tree_.value[:, 0].take(leaves, axis=0), lambda shares: shares)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The natural logarithm of `predict_proba`.

        {predict_proba}
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def check_state(self) -> None:
        super().check_state()
        if self.tree_.value.shape[2] != len(self.classes_):
            raise ValueError("the tree does not fit its classes")
        if not all_within(self.tree_.value, -0.5, 1.5):  # with a margin for rounding
            raise ValueError("the tree's shares of classes are malformed")

    def _export_model(self) -> ExportModel:
        return dataclasses.replace(super()._export_model(), classes=self.classes_, best=self.tree_.best_class)

    def _describe_leaf(self, node: int) -> str:
        best = self.tree_.best_class.item(node)
        share = self.tree_.value.item(node, 0, best) if self.tree_.weighted_n_node_samples.item(node) else 1
        return class_text(self.classes_[best], self._size_of(node), share)


@fill_doc(**PARTS)
class TreeRegressor(RegressorMixin, TreeEstimator):
    def pruned(
        self,
        method: Literal["cost_complexity", "reduced_error", "pessimistic", "mdl"],
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        **options: Any,
    ) -> Self:
        """A copy of this model with a smaller tree.

        {pruned}
        """
        if type(self).predict is not TreeRegressor.predict:
            raise ValueError(
                f"These methods judge leaves by their means, which a {type(self).__name__} does not predict. "
                "Use its prune parameter."
            )
        return super().pruned(method, X, y, sample_weight, **options)

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The mean target of each row's leaf.

        Parameters
        ----------
        {X_query}
        {check_input}

        Returns
        -------
        ndarray of shape (n_samples,)
            One prediction for each row.
        """
        return self._map_leaves(X, lambda leaves: self.tree_.value.take(leaves))

    def check_state(self) -> None:
        super().check_state()
        if self.tree_.value.shape[2] != 1:
            raise ValueError("a regression tree has several values in each node")
        if self.tree_.spreads_missing:
            raise ValueError("a regression tree divides its rows among branches")

    def _describe_leaf(self, node: int) -> str:
        means = self.tree_.value
        root, spread = abs(means.item(0)), abs(means.item(min(1, len(means) - 1)) - means.item(-1))
        # Six digits, and more where the means share leading ones.
        shared = math.log10(root / spread) if root > spread > 0 else 0
        return f"{means.item(node):.{int(min(6 + shared, 17))}g} ({self._size_of(node)})"
