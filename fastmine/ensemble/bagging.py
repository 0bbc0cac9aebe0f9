"""Bagging: the mean of copies of any learner, each fitted to its own sample of the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.ensemble.averaging import Averaging, AveragingClassifier, AveragingRegressor
from fastmine.ensemble.docstrings import PARTS
from fastmine.ensemble.sampling import draw_columns
from fastmine.tree.cart import DecisionTreeClassifier, DecisionTreeRegressor


class _Bagging(Averaging):
    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: int | float | None = None,
        max_features: int | float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool | Callable[..., float] = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    estimator: Any
    max_features: int | float
    bootstrap_features: bool

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """The columns that each member was fitted on."""
        return list(map(self._members().columns_of, range(len(self))))

    def _column_draws(self, n_columns: int) -> Callable[[int], np.ndarray | None]:
        wanted, replace = self.max_features, parameters.flag("bootstrap_features", self.bootstrap_features)
        if not parameters.is_number(wanted) or not 0 < wanted <= (n_columns if parameters.is_integer(wanted) else 1):
            parameters.refuse("max_features", wanted, f"from 1 to {n_columns} columns, or a fraction of them")
        n_draws = int(wanted) if parameters.is_integer(wanted) else max(1, int(wanted * n_columns))
        return lambda seed: draw_columns(seed, n_columns, n_draws, replace)


@fill_doc(**PARTS)
class BaggingClassifier(AveragingClassifier, _Bagging):
    """The mean probabilities of copies of a classifier, each fitted to a sample of the rows.

    Parameters
    ----------
    {bagging}

    Attributes
    ----------
    {class_members_}
    {averaging_}
    estimators_features_ : list of ndarray
        The columns that each member was fitted on.
    {oob_decision_function_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
    >>> model = fastmine.BaggingClassifier(fastmine.C45Classifier(), random_state=0).fit(X, y)
    >>> len(model.estimators_)
    10
    """

    def _learner(self) -> Any:
        return self._given_or(self.estimator, DecisionTreeClassifier())

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The mean of the members' decision functions, without any member whose sample lacked a class.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray
            In the shape that the members give.
        """
        return self._members().decisions(X, self._query_table(X))


@fill_doc(**PARTS)
class BaggingRegressor(AveragingRegressor, _Bagging):
    """The mean of copies of a regressor, each fitted to a sample of the rows.

    Parameters
    ----------
    {bagging}

    Attributes
    ----------
    {members_}
    {averaging_}
    estimators_features_ : list of ndarray
        The columns that each member was fitted on.
    {oob_prediction_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
    >>> fastmine.BaggingRegressor(random_state=0).fit(X, y).predict([[3]]).round(1)
    array([5.9])
    """

    def _learner(self) -> Any:
        return self._given_or(self.estimator, DecisionTreeRegressor())
