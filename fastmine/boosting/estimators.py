"""The two estimators of gradient boosting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from fastmine.boosting.fitting import GradientBoosting
from fastmine.boosting.losses import inverse_link

_SHARED_PARAMETERS = """learning_rate : float, default=0.1
        The share of each leaf's Newton step that is taken.
    max_iter : int, default=100
        The most iterations. Each adds one tree, or one for each of three or more classes.
    max_leaf_nodes : int or None, default=31
        The most leaves of a tree, which grows best first.
    max_depth : int or None, default=None
        The most splits on a path.
    min_samples_leaf : int, default=20
        The fewest rows in a leaf.
    l2_regularization : float, default=0.0
        Added to each leaf's sum of hessians, which shrinks small leaves. It is at least 1 for a rare class.
    max_features : float, default=1.0
        The share of the columns that each node draws.
    subsample : float, default=1.0
        The share of the rows that each iteration draws.
    max_bins : int, default=255
        The most bins of a numeric column. A column with no more distinct values is split exactly.
    categorical_features : "from_dtype", None, mask, or list of names or positions, default="from_dtype"
        Numeric columns to take as categories. Text and categoricals always are, with any number of levels.
    monotonic_cst : list or dict of -1, 0 and 1, default=None
        The columns with which the prediction may only fall or rise, by position or by name.
    interaction_cst : "pairwise", "no_interactions" or list of sets of columns, default=None
        The columns that may stand on one path of a tree. Those in no set make one more set.
    warm_start : bool, default=False
        Whether `fit` adds trees to those of the last fit, up to `max_iter`.
    early_stopping : "auto" or bool, default="auto"
        Whether to stop once the score stalls. "auto" does with over 10,000 rows, or if `X_val` is given.
    scoring : "loss", str, callable or None, default="loss"
        The score for early stopping: minus the loss, one of scikit-learn's scorers, or None for `score`.
    validation_fraction : float, int or None, default=0.1
        The share or number of rows held out for early stopping. With None, the training rows are scored.
    n_iter_no_change : int, default=10
        The iterations without a better score after which it stops.
    tol : float, default=1e-7
        The least rise that counts as better. It shrinks with a target whose range is below 1.
    verbose : int, default=0
        Above 0, shows the progress even without a terminal.
    random_state : int, generator or None, default=None
        Seeds the rows that are held out, `subsample` and `max_features`.
    memory_limit : int, str or None, default=None
        The most that a fit may hold, such as "256MB", which never changes the model. None means 1 GB for `fit_table`
        and `predict_table`, and no limit for `fit`.
    scratch_dir : path or None, default=None
        Where the rows go that do not fit within the limit. None means a temporary folder on a disk.
    n_jobs : int or None, default=None
        The number of threads, which never changes the model. None means all cores."""

_SHARED_ATTRIBUTES = """n_iter_ : int
        The iterations that were made.
    n_trees_per_iteration_ : int
        The columns of the raw prediction.
    trees_ : tuple of Tree
        Tree i adds its leaf's value to column ``i % n_trees_per_iteration_`` of the raw prediction.
    baseline_ : ndarray of shape (n_trees_per_iteration_,)
        The raw prediction before any tree.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the gain of all splits.
    do_early_stopping_ : bool
        Whether early stopping was on.
    train_score_, validation_score_ : ndarray of shape (n_iter_ + 1,)
        The scores before the first iteration and after each. They are empty if those rows were not scored.
    is_categorical_ : ndarray of bool, or None
        Which columns are categories, if any are.
    traffic_ : dict
        After a fit within a limit: the `passes` over the rows, the `bytes_read`, `bytes_written` and `bytes_sent`."""


class HistGradientBoostingClassifier(ClassifierMixin, GradientBoosting):
    __doc__ = f"""Gradient-boosted trees for classes, grown from histograms as LightGBM's are.

    It is usually the most accurate model for a table, and takes text, dates and missing values as they are.

    Parameters
    ----------
    loss : "log_loss", default="log_loss"
        For any number of classes.
    {_SHARED_PARAMETERS}
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weights of each class's rows.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    {_SHARED_ATTRIBUTES}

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
        loss: str = "log_loss",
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
        early_stopping: str | bool = "auto",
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
        """Each row's most likely class."""
        return self._map_raw(X, self._likeliest)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        return self._map_raw(X, self._probabilities)

    def decision_function(self, X: Any) -> np.ndarray:
        """The raw prediction: the log-odds of the second of two classes, or else a column for each class."""
        return self._map_raw(X, _decisions)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each iteration."""
        return self._staged_raw(X, self._likeliest)

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each iteration."""
        return self._staged_raw(X, self._probabilities)

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each iteration."""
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


class HistGradientBoostingRegressor(RegressorMixin, GradientBoosting):
    __doc__ = f"""Gradient-boosted trees for numbers, grown from histograms as LightGBM's are.

    It is usually the most accurate model for a table, and takes text, dates and missing values as they are.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "quantile", "poisson" or "gamma", default="squared_error"
        The first three give the mean, the median and a quantile. The last two give the mean of counts and of positive
        amounts, through its logarithm.
    quantile : float or None, default=None
        For that loss, the quantile between 0 and 1.
    {_SHARED_PARAMETERS}

    Attributes
    ----------
    {_SHARED_ATTRIBUTES}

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
        loss: str = "squared_error",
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
        early_stopping: str | bool = "auto",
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
        """Each row's mean, median or quantile, as `loss` has it."""
        return self._map_raw(X, self._answers)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each iteration."""
        return self._staged_raw(X, self._answers)

    def check_state(self) -> None:
        super().check_state()
        if self.link_ not in ("identity", "log") or len(self.baseline_) != 1:
            raise ValueError("the trees do not fit a numeric target")

    def _answers(self, raw: np.ndarray) -> np.ndarray:
        return inverse_link(self.link_, raw)
