"""The two estimators of gradient boosting."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from fastmine.boosting.docstrings import PARTS
from fastmine.boosting.fitting import GradientBoosting
from fastmine.boosting.losses import inverse_link
from fastmine.core.docstrings import fill_doc


@fill_doc(**PARTS)
class HistGradientBoostingClassifier(ClassifierMixin, GradientBoosting):
    """Gradient-boosted trees for classes, grown from histograms as LightGBM's are.

    It is usually the most accurate model for a table, and takes text, dates and missing values as they are.

    Parameters
    ----------
    loss : "log_loss", default="log_loss"
        For any number of classes.
    {boosting}
    {class_weight}

    Attributes
    ----------
    {classes_}
    {boosting_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(3000, random_state=0)
    >>> model = fastmine.HistGradientBoostingClassifier().fit(X[:2000], y[:2000])
    >>> model.score(X[2000:], y[2000:]) > 0.95
    True
    """

    classes_: np.ndarray
    _losses = ("log_loss",)

    def __init__(
        self,
        loss: Literal["log_loss"] = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        subsample: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: Literal["auto"] | bool = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        memory_limit: int | str | None = None,
        scratch_dir: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most likely class.

        {predict}
        """
        return self._map_raw(X, self._likeliest)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`.

        {predict_proba}
        """
        return self._map_raw(X, self._probabilities)

    def decision_function(self, X: Any) -> np.ndarray:
        """The raw prediction, before it becomes a probability.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The log-odds of the second of two classes, or else a column for each class.
        """
        return self._map_raw(X, _decisions)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each iteration.

        {staged}
        """
        return self._staged_raw(X, self._likeliest)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each iteration.

        {staged}
        """
        return self._staged_raw(X, self._probabilities)

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each iteration.

        {staged}
        """
        return self._staged_raw(X, _decisions)

    def check_state(self) -> None:
        super().check_state()
        n_classes = len(self.classes_)
        expected = ("softmax", n_classes) if n_classes > 2 else ("logit", 1)
        if not n_classes or (self.link_, len(self.baseline_)) != expected:
            raise ValueError("the trees do not fit the classes")

    def _likeliest(self, raw: np.ndarray) -> np.ndarray:
        best = raw.argmax(axis=1) if raw.shape[1] > 1 else raw[:, 0] > 0
        return self.classes_.take(best, mode="clip")

    def _probabilities(self, raw: np.ndarray) -> np.ndarray:
        return inverse_link(self.link_, raw) if len(self.classes_) > 1 else np.ones_like(raw)


def _decisions(raw: np.ndarray) -> np.ndarray:
    return raw if raw.shape[1] > 1 else raw[:, 0]


@fill_doc(**PARTS)
class HistGradientBoostingRegressor(RegressorMixin, GradientBoosting):
    """Gradient-boosted trees for numbers, grown from histograms as LightGBM's are.

    It is usually the most accurate model for a table, and takes text, dates and missing values as they are.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "quantile", "poisson", "gamma"}, default="squared_error"
        The first three give the mean, the median and a quantile. The last two give the mean of counts and of positive
        amounts, through its logarithm.
    quantile : float or None, default=None
        For that loss, the quantile between 0 and 1.
    {boosting}

    Attributes
    ----------
    {boosting_}

    Examples
    --------
    >>> import fastmine
    >>> X, _ = fastmine.datasets.make_agrawal(3000, random_state=0)
    >>> y = X.pop("commission")
    >>> model = fastmine.HistGradientBoostingRegressor(loss="quantile", quantile=0.9).fit(X, y)
    >>> bool((model.predict(X) >= y).mean() > 0.8)
    True
    """

    _losses = ("squared_error", "absolute_error", "quantile", "poisson", "gamma")

    def __init__(
        self,
        loss: Literal["squared_error", "absolute_error", "quantile", "poisson", "gamma"] = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        subsample: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: Literal["auto"] | bool = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        memory_limit: int | str | None = None,
        scratch_dir: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Any) -> np.ndarray:
        """Each row's mean, median or quantile, as `loss` has it.

        {predict}
        """
        return self._map_raw(X, self._answers)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each iteration.

        {staged}
        """
        return self._staged_raw(X, self._answers)

    def check_state(self) -> None:
        super().check_state()
        if self.link_ not in ("identity", "log") or len(self.baseline_) != 1:
            raise ValueError("the trees do not fit a numeric target")

    def _answers(self, raw: np.ndarray) -> np.ndarray:
        return inverse_link(self.link_, raw)
