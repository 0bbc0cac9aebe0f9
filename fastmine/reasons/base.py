"""The methods of the models that are sums of trees."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastmine.base import Estimator
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.threads import thread_count
from fastmine.export.explanation import Explanation, one_row, require_one_row
from fastmine.reasons import words
from fastmine.reasons.summary import summarize
from fastmine.reasons.tree_sum import TreeSum
from fastmine.table import Table, encode_like

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@fill_doc()
class HasShapleyValues(Estimator):
    def shap_values(self, X: Any) -> np.ndarray:
        """What each column adds to each row's output: exact, path-dependent Shapley values.

        With `expected_value_`, a row's values add up to `predict_proba` or `predict` for a tree, a forest or bagging,
        and to the raw prediction for boosting: `decision_function`, or a regressor's answer before its link.

        Parameters
        ----------
        X : table
            Raw rows, as for `predict`.

        Returns
        -------
        ndarray
            Of shape (rows, columns), or (rows, columns, classes) if the output has a column for each class. The
            columns are in the order of training.

        Examples
        --------
        >>> import fastmine
        >>> tree = fastmine.DecisionTreeRegressor().fit([[0, 5], [1, 5]], [10, 30])
        >>> tree.expected_value_, tree.shap_values([[1, 5]])
        (array([20.]), array([[10.,  0.]]))
        """
        return self._shapley_values(X)[1]

    @property
    def expected_value_(self) -> np.ndarray:
        """The mean output over the training rows, from which `shap_values` count. It has an item for each output."""
        self._require_fitted()
        return self._tree_sum().expected()

    def top_reasons(self, X: Any, n_reasons: int = 3, label: Any = None) -> pd.DataFrame:
        """The columns with the largest Shapley values in each row, for or against its predicted class or number.

        Parameters
        ----------
        X : table
            Raw rows, as for `predict`.
        n_reasons : int, default=3
            How many, if the model has so many columns.
        label : class, or a class for each row, default=None
            Whose values to give. None is each row's predicted class.

        Returns
        -------
        DataFrame
            A line for each row: `reason_1` is a column's name and `effect_1` its Shapley value, then come `reason_2`
            and so on. Both are missing once no column with an effect is left.

        Examples
        --------
        >>> import fastmine
        >>> tree = fastmine.DecisionTreeRegressor().fit([[0, 5], [1, 5]], [10, 30])
        >>> tree.top_reasons([[1, 5]], 1)
          reason_1  effect_1
        0       x0      10.0
        """
        n_reasons = parameters.integer("n_reasons", n_reasons, 1)
        effects, _ = words.of_label(self, X, self.shap_values(X), label)
        return words.top_reasons(
            self.schema_.names, effects, n_reasons, X.index if isinstance(X, pd.DataFrame) else None
        )

    def plot_shap(self, X: Any, max_columns: int = 12, label: Any = None, ax: Any = None) -> "Figure":
        """Draws the Shapley values of some rows, as a swarm of dots for each column, coloured by the column's values.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            Rows with the training columns. Of more than 1,000, a fixed sample is drawn.
        max_columns : int, default=12
            Those with the largest mean absolute values are drawn.
        label : class label, default=None
            Whose values to draw. None is the second of two classes or, of more, the one whose values are largest.
        {ax}

        {returns_figure}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> fastmine.DecisionTreeClassifier(max_depth=4).fit(X, y).plot_shap(X).savefig("reasons.png")
        """
        from fastmine.reasons.plot import draw

        return draw(type(self).__name__, summarize(self, X, max_columns, label), ax)

    def _shapley_values(self, X: Any) -> tuple[Table, np.ndarray]:
        self._require_fitted()
        total, n_threads = self._tree_sum(), thread_count(self.n_jobs)
        schema = total.predictor.schema
        if schema is None or schema is self.schema_:
            table = self._query_table(X)
        else:  # an ensemble's members may know categories that it does not
            table = encode_like(schema, X, n_threads, type(self).__name__)
        return table, total.values(table, n_threads)

    def _tree_sum(self) -> TreeSum:
        """Of a fitted model. It calls `tree_sum.refuse` if the model is no such sum."""
        raise NotImplementedError


@fill_doc()
class ExplainedByShapleyValues(HasShapleyValues):
    def explain(self, row: Any) -> Explanation:
        """The columns that matter most to the prediction of one row, by their Shapley values.

        Parameters
        ----------
        {row}

        Returns
        -------
        Explanation
            The prediction, and each column's share in `effects`. It prints as a few lines.

        Examples
        --------
        >>> import fastmine
        >>> forest = fastmine.RandomForestRegressor(bootstrap=False).fit([[0, 5], [1, 5]], [10, 30])
        >>> forest.explain([1, 5]).effects.to_dict()
        {'x0': 10.0, 'x1': 0.0}
        """
        X = one_row(row)
        require_one_row(self._query_table(X))
        return words.explain(self, self._tree_sum(), X, *self._shapley_values(X))
