"""The model tree estimator."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.style import screen_lines
from fastmine.core.threads import thread_count
from fastmine.export.model import ExportModel
from fastmine.linear.base import target_name
from fastmine.model_tree.adaptive.fitting import fit_adaptive
from fastmine.model_tree.equations import Equations
from fastmine.model_tree.m5 import fit_m5
from fastmine.model_tree.text import equation_text, notes_on_effects, notes_on_limits, notes_on_missing
from fastmine.model_tree.training import ModelTreeParams
from fastmine.reasons.tree_sum import TreeSum, refuse
from fastmine.table import Schema, Table, encode_values
from fastmine.tree.base import TreeRegressor
from fastmine.tree.docstrings import PARTS

_DEFAULT_MIN_SAMPLES_LEAF = {"auto": 10, "m5": 2, "m5p": 2}


@fill_doc(**PARTS)
class ModelTreeRegressor(TreeRegressor):
    """A regression tree with a linear equation in each leaf, on a raw table.

    Parameters
    ----------
    method : {"auto", "m5", "m5p"}, default="auto"
        The most accurate tree, the textbook's, or Weka's.
    min_samples_split : int, default=4
        A node with fewer rows is a leaf. For "m5p" this is Weka's -M, and never below 4.
    min_samples_leaf : int, default=None
        The fewest rows in a leaf. None means 10 for "auto", and 2 for the others.
    {max_depth}
    prune : bool, default=True
        Whether to remove the splits that are not expected to pay on new rows.
    smooth : bool, default=True
        Whether to draw each leaf's equation towards those of the nodes above it.
    leaf_model : {"linear", "constant"}, default="linear"
        "constant" gives a regression tree.
    {n_jobs}

    Attributes
    ----------
    tree_ : Tree
        The splits, as arrays over the nodes in preorder.
    equations_ : Equations
        The terms, and each node's coefficients and bounds.
    target_name_ : str
        The target's name in printed equations.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the variance that the splits and the leaves' equations account for.
    expected_value_ : ndarray
        Refused, as Shapley values need leaves that are numbers.
    n_outputs_ : int
        Always 1.
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> import numpy as np
    >>> X = np.linspace(-1, 1, 200).reshape(-1, 1)
    >>> fastmine.ModelTreeRegressor().fit(X, abs(X[:, 0])).predict([[-0.5], [0.25]]).round(2)
    array([0.5 , 0.25])
    """

    equations_: Equations
    target_name_: str

    def __init__(
        self,
        method: Literal["auto", "m5", "m5p"] = "auto",
        *,
        min_samples_split: int = 4,
        min_samples_leaf: int | None = None,
        max_depth: int | None = None,
        prune: bool = True,
        smooth: bool = True,
        leaf_model: Literal["linear", "constant"] = "linear",
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.prune = prune
        self.smooth = smooth
        self.leaf_model = leaf_model
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Grows the tree, fits its equations, and prunes it.

        {fit}
        """
        method = parameters.choice("method", self.method, _DEFAULT_MIN_SAMPLES_LEAF)
        table = self._training_table(X, declared=self._keeps_declared)
        min_samples_leaf = _DEFAULT_MIN_SAMPLES_LEAF[method] if self.min_samples_leaf is None else self.min_samples_leaf
        n_cells = table.n_rows * table.n_columns
        params = ModelTreeParams(
            min_samples_split=parameters.integer("min_samples_split", self.min_samples_split, 2),
            min_samples_leaf=parameters.integer("min_samples_leaf", min_samples_leaf, 1),
            max_depth=table.n_rows if self.max_depth is None else parameters.integer("max_depth", self.max_depth, 1),
            prune=parameters.flag("prune", self.prune),
            smooth=parameters.flag("smooth", self.smooth),
            linear=parameters.choice("leaf_model", self.leaf_model, ["linear", "constant"]) == "linear",
            n_threads=threads.useful_threads(thread_count(self.n_jobs), n_cells, nanoseconds_each=15),
        )
        values, self.target_name_ = encode_values(y, table.n_rows), target_name(y)
        if method == "auto":
            with threads.one_blas_thread():  # its matrices are small, and their rounding must not depend on n_jobs
                self.tree_, self.equations_ = fit_adaptive(table, values, params)
        else:
            self.tree_, self.equations_ = fit_m5(table, values, params, weka=method == "m5p")
        return self

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """The value of the equation in each row's leaf.

        Parameters
        ----------
        {X_query}
        {check_input}

        Returns
        -------
        ndarray of shape (n_samples,)
            One prediction for each row.
        """
        tree, table = self._fitted_tree(), self._query_table(X)

        def answer(rows: slice) -> np.ndarray:
            block = table.block(rows)
            leaves = tree.apply(Table(table.schema, len(block), block))
            return self.equations_.evaluate(block, leaves)

        return np.concatenate(threads.run(answer, table.row_spans(), thread_count(self.n_jobs)))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the variance that the splits and the leaves' equations account for."""
        self._require_fitted()
        return self.equations_.importances.copy()

    def to_text(self, max_depth: int | None = None) -> str:
        """The tree, a branch a line. A leaf shows its equation and its number of rows.

        Parameters
        ----------
        max_depth : int, default=None
            What lies deeper is summed up in one line.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> print(fastmine.ModelTreeRegressor().fit(X, y).to_text())
        y = 0.0860945 + 1.98016 * x0, kept within 1.11 to 12.99 (6)
        The equations clip x0 to [-1.62348, 8.62348].
        """
        lines = super().to_text(max_depth).split("\n")
        for notes in (notes_on_missing, notes_on_limits, notes_on_effects):
            lines += notes(self.equations_)
        return "\n".join(part for line in lines for part in screen_lines(line))

    @property
    def _keeps_declared(self) -> bool:
        return self.method == "m5p"

    def _export_model(self) -> ExportModel:
        return dataclasses.replace(
            super()._export_model(), equation=self.equations_.exported, equation_text=self._equation
        )

    def _tree_sum(self) -> TreeSum:
        refuse(self, "its leaves hold equations, whose terms explain(row) lists")

    def _describe_leaf(self, node: int) -> str:
        return f"{self._equation(node)} ({self._size_of(node)})"

    def _equation(self, node: int, digits: int = 6) -> str:
        mean, deviation = abs(self.tree_.value.flat[0]), np.sqrt(self.tree_.impurity[0])
        shared = np.log10(mean / deviation) if 0 < deviation < mean else 0  # leading digits that all targets have
        return equation_text(self.equations_, node, self.target_name_, int(min(digits + shared, 17)))

    def check_state(self) -> None:
        super().check_state()
        if not (self.equations_.schema == self.schema_ and len(self.equations_.coefficients) == self.tree_.node_count):
            raise ValueError("the equations do not fit the tree or its columns")

    def _used_columns(self) -> np.ndarray:
        has_slope = self.equations_.coefficients[:, 1:].any(axis=0)
        columns = [self.equations_.terms[index].column for index in np.flatnonzero(has_slope)]
        return super()._used_columns() | self.schema_.mask_of(columns)

    def _counted_columns(self) -> set[int]:
        return {term.column for term in self.equations_.terms}

    def _parts_with(self, schema: Schema, without_text: Callable[[Any, np.ndarray], Any]) -> dict[str, Any]:
        return {"schema_": schema, "equations_": dataclasses.replace(self.equations_, schema=schema)}
