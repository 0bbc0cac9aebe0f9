"""What every tree estimator does with its fitted `tree_`."""

import copy
import dataclasses
import math
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeGuard

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin

from fastmine.base import is_ours
from fastmine.core import parameters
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
from fastmine.tree.training import TreeTrainer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TreeEstimator(Exportable, HasShapleyValues):
    _takes_tables: ClassVar[bool] = True  # its `fit` and `predict` take a `Table` for `X`

    tree_: Tree

    def get_depth(self) -> int:
        return self._fitted_tree().max_depth

    def get_n_leaves(self) -> int:
        return self._fitted_tree().n_leaves

    @property
    def n_outputs_(self) -> int:
        return self._fitted_tree().n_outputs

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the fall in impurity."""
        return self._fitted_tree().compute_feature_importances()

    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The index in `tree_` of each row's leaf. Input is always checked.

        Where a prediction would divide a row with a missing value among all branches, it takes the heaviest here.
        """
        return self._map_leaves(X, np.asarray)

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """A (rows, nodes) matrix that marks the nodes that each row passes on its way to the leaf of `apply`."""
        which, leaves = pd.factorize(self.apply(X))  # each leaf's path is listed once, and copied for its rows
        nodes, starts = self._fitted_tree().paths(leaves)
        paths = sparse.csr_matrix((np.ones_like(nodes), nodes, starts), (len(leaves), self.tree_.node_count))
        return paths if len(leaves) == len(which) else paths[which]

    def to_text(self, max_depth: int | None = None) -> str:
        """The tree, a branch a line, down to `max_depth`. A leaf shows its answer and the weight of its rows."""
        if max_depth is not None:
            parameters.integer("max_depth", max_depth, 0)
        return tree_text(self._fitted_tree(), self.schema_, self._describe_leaf, max_depth)

    def plot(self, max_leaves: int = 50) -> "Figure":
        """The tree as a picture. Beyond `max_leaves`, the subtrees that matter least are folded."""
        from fastmine.tree.plot import draw

        return draw(self, max_leaves)

    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` that predicts as this tree does, in float64. It needs the "onnx" extra."""
        from fastmine.export.onnx import tree_onnx

        self._require_fitted()
        return tree_onnx(self)

    def pruned(self, method: str, X: Any = None, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """A copy of this model with a smaller tree.

        "cost_complexity": with the training rows, `cv=10` and `standard_errors=0`; or with `alpha` and no rows.
        "reduced_error": with held-out rows.
        "pessimistic" (with `confidence=0.25`) and "mdl": for classes, with no rows.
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


class TreeClassifier(ClassifierMixin, TreeEstimator):
    classes_: np.ndarray

    @property
    def n_classes_(self) -> int:
        return self._fitted_tree().value.shape[2]

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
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
        """The share of each of `classes_` in each row's leaf."""
        return self._map_leaves(X, lambda leaves: self.tree_.value[:, 0].take(leaves, axis=0), lambda shares: shares)

    def predict_log_proba(self, X: Any) -> np.ndarray:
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


class TreeRegressor(RegressorMixin, TreeEstimator):
    def pruned(self, method: str, X: Any = None, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """A copy of this model with a smaller tree: by "cost_complexity" or by "reduced_error"."""
        if type(self).predict is not TreeRegressor.predict:
            raise ValueError(
                f"These methods judge leaves by their means, which a {type(self).__name__} does not predict. "
                "Use its prune parameter."
            )
        return super().pruned(method, X, y, sample_weight, **options)

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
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
