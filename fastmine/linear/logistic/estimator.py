"""Binary and multinomial logistic regression."""

import dataclasses
from typing import Any, Literal, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin

from fastmine.base import all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.text import one_line
from fastmine.core.threads import thread_count
from fastmine.export.base import Exportable
from fastmine.export.explanation import Explanation, explain, one_row, require_one_row
from fastmine.export.model import ExportModel
from fastmine.html.parts import Html
from fastmine.linear.base import target_name
from fastmine.linear.logistic.equations import equation_of, equation_text
from fastmine.linear.logistic.fitting import Settings, fit_rows
from fastmine.linear.logistic.solution import LogisticSolution, in_user_units
from fastmine.linear.logistic.sparse import sparse_scores, sparse_table
from fastmine.linear.logistic.summary import LogisticSummary, summarize
from fastmine.linear.notes import warn_of_dependence
from fastmine.linear.printing import NEW_LINE, on_one_line_if_short
from fastmine.linear.robust import is_robust
from fastmine.table import encode_labels, encode_weights
from fastmine.table.targets import class_weights
from fastmine_kernels.linear.logistic import find_likeliest
from fastmine_kernels.linear.products import ONE

_SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky", "sag", "saga")  # "liblinear" also penalises the intercept


@fill_doc()
class LogisticRegression(ClassifierMixin, Exportable):
    """Logistic regression with an L2 penalty, or without one and with its tests.

    A nominal column gets a coefficient for each category. A column with missing values gets one for being missing, and
    a missing number otherwise counts as the column's mean.

    Parameters
    ----------
    penalty : "l2" or None, default="l2"
        None is the same as an infinite `C`.
    C : float, default=1.0
        The inverse of the penalty's strength. With `np.inf` there is none, and `summary` has tests.
    l1_ratio : float, default=0.0
        Only 0 is supported, which is the L2 penalty.
    dual : bool, default=False
        Only False is supported.
    tol : float, default=1e-4
        The last step moves no standardised column's coefficient by this much, or gains under `tol ** 3` of the loss.
    fit_intercept : bool, default=True
        Whether there is an intercept. It has no penalty.
    intercept_scaling : float, default=1
        Only 1 is supported.
    {class_weight}
    random_state : int, RandomState or None, default=None
        Changes nothing, as nothing is drawn.
    solver : {"lbfgs", "newton-cg", "newton-cholesky", "sag", "saga"}, default="lbfgs"
        Changes nothing, as the loss has one minimum.
    max_iter : int, default=100
        The most Hessians to make. Each serves for several steps.
    verbose : int, default=0
        Show the progress bar, even without a terminal.
    warm_start : bool, default=False
        Changes nothing, as the loss has one minimum.
    {n_jobs}
    scale : "auto", "standard" or None, default="auto"
        "standard" penalises the coefficients of standardised columns, so that units do not matter. "auto" does so
        unless the table is all numbers without a missing one, which keep their units as in scikit-learn.
    all_categories : bool, default=False
        Give every category a coefficient. Otherwise a column with few rows for each of its many categories, such as an
        identifier, is left out unless it tells about the class.
    cov_type : "nonrobust" or "HC3", default="nonrobust"
        The standard errors in `summary`.

    Attributes
    ----------
    {classes_}
    coef_ : ndarray of shape (1, n_terms) or (n_classes, n_terms)
        In the columns' own units. `terms_` names the entries.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        One for each row of `coef_`.
    n_iter_ : ndarray of shape (1,)
        The number of Hessians that were used.
    terms_ : ndarray of shape (n_terms,)
        The name of each column of `coef_`.
    dependent_ : dict
        Without a penalty, the terms that got no coefficient, each with the earlier ones that it combines.
    ignored_ : list of str
        The columns of many categories that told too little to get coefficients.
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> model = fastmine.LogisticRegression(penalty=None).fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
    >>> model.to_text(3)
    'log odds(y = yes) = -2.27 + 0.908 * x0'
    """

    classes_: np.ndarray
    solution_: LogisticSolution
    n_iter_: np.ndarray
    target_name_: str

    def __init__(
        self,
        penalty: Literal["l2"] | None = "l2",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: Literal["lbfgs", "newton-cg", "newton-cholesky", "sag", "saga"] = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        scale: Literal["auto", "standard"] | None = "auto",
        all_categories: bool = False,
        cov_type: Literal["nonrobust", "HC3"] = "nonrobust",
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.scale = scale
        self.all_categories = all_categories
        self.cov_type = cov_type

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A row of weight 2 counts as two rows. Without a penalty, separated classes raise a `SeparationError`.

        {weighted_fit}
        """
        settings = self._settings()
        table = (sparse_table(X) if np.inf > settings.C else None) or self._training_table(X)
        classes, labels = encode_labels(y, table.n_rows)
        weights, unit = self._weights(sample_weight, classes, labels)
        if weights is not None and not weights.all():
            used = np.flatnonzero(weights)
            present, labels = np.unique(labels[used], return_inverse=True)
            table, weights = table.with_rows(used), weights[used]
            classes, labels = classes[present], labels.astype(np.int32)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}, in the rows with weight. It needs two.")
        solution, n_rounds = fit_rows(table, classes, labels, weights, unit, settings, thread_count(self.n_jobs))
        if solution.dependent:
            warn_of_dependence(solution.terms.names, solution.dependent)
        self.schema_, self.classes_, self.solution_ = solution.schema, classes, solution
        self.n_iter_, self.target_name_ = np.array([n_rounds], np.int32), target_name(y)
        return self

    @property
    def coef_(self) -> np.ndarray:
        coefficients, terms = self._in_user_units(), self.solution_.terms
        return terms.for_every_column(coefficients[:, terms.slots])

    @property
    def intercept_(self) -> np.ndarray:
        return self._in_user_units()[:, ONE]

    @property
    def terms_(self) -> np.ndarray:
        """The name of each column of `coef_`."""
        self._require_fitted()
        terms = self.solution_.terms
        return terms.for_every_column(terms.names, np.array(terms.schema.names, object))

    @property
    def dependent_(self) -> dict[str, list[str]]:
        """Without a penalty, the terms that got no coefficient, each with the earlier ones that it combines."""
        self._require_fitted()
        names = self.solution_.terms.names
        return {names[term]: names[others].tolist() for term, others in self.solution_.dependent.items()}

    @property
    def ignored_(self) -> list[str]:
        """The columns of many categories that told too little to get coefficients."""
        self._require_fitted()
        return list(self.solution_.ignored)

    def decision_function(self, X: Any) -> np.ndarray:
        """With two classes, the log odds of the second. Otherwise a score for each class.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The scores.
        """
        self._require_fitted()
        solution = self.solution_
        if (scores := sparse_scores(solution, X)) is None:
            table = self._query_table(X)
            scores = solution.standardizer.scores(table, solution.coefficients, thread_count(self.n_jobs))
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class.

        {predict}
        """
        self._require_fitted()
        solution = self.solution_
        if (scores := sparse_scores(solution, X)) is None:
            table = self._query_table(X)
            classes = solution.standardizer.likeliest(table, solution.coefficients, thread_count(self.n_jobs))
        else:
            classes = np.empty(len(scores), np.int64)
            find_likeliest(scores.T.copy(), classes)
        return self.classes_.take(classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class.

        {predict_proba}
        """
        scores = self.decision_function(X)
        return special.expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else special.softmax(scores, axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of each class's probability.

        {predict_proba}
        """
        scores = self.decision_function(X)
        return special.log_expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else special.log_softmax(scores, axis=1)

    def summary(self, level: float = 0.95) -> LogisticSummary:
        """The coefficients, odds ratios and deviance. Without a penalty, also z tests and intervals.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level of the intervals.

        Returns
        -------
        LogisticSummary
            It prints as a table, and has each figure as an attribute.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> model = fastmine.LogisticRegression(penalty=None).fit(X[["salary", "loan"]], y)
        >>> model.summary().coefficients["z"].round(1).to_dict()
        {'intercept': -9.5, 'salary': -10.4, 'loan': 14.3}
        """
        self._require_fitted()
        level = parameters.number("level", level, 0, 1, strict=True)
        first = f"{self.target_name_} = {self.classes_[0]}"
        title = self.to_text() if len(self.classes_) == 2 else f"The log odds of each class against {first}"
        return summarize(self.solution_, self.classes_, title, level)

    def to_text(self, digits: int = 6) -> str:
        """The log odds of each later class against the first, in the names and units of the training table.

        Parameters
        ----------
        digits : int, default=6
            Significant digits of each coefficient.

        Returns
        -------
        str
            An equation for each class but the first.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.LogisticRegression().fit(X[["Wind"]], y).to_text(2)
        'log odds(PlayTennis = Yes) = 0.56 - 0.33 * [Wind = Strong] + 0.33 * [Wind = Weak]'
        """
        self._require_fitted()
        digits = parameters.integer("digits", digits, 1)
        texts = [self._log_odds(label, 0, digits, NEW_LINE)[1] for label in range(1, len(self.classes_))]
        return "\n".join(map(on_one_line_if_short, texts))

    def explain(self, row: Any) -> Explanation:
        """What each column of one row adds to the log odds of the predicted class, against the next likeliest.

        Parameters
        ----------
        row : dict, Series, array-like or frame
            One row with the training columns.

        Returns
        -------
        Explanation
            Its `baseline` and `effects` add up to those log odds.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.LogisticRegression().fit(X, y).explain(X.iloc[0]).effects.round(2).to_dict()
        {'Humidity': 0.61, 'Outlook': 0.5, 'Wind': -0.36, 'Temperature': 0.31}
        """
        X = one_row(row)
        table = self._query_table(X)
        require_one_row(table)
        label, other = np.argsort(-self.predict_log_proba(table)[0], kind="stable")[:2].tolist()
        coefficients, text = self._log_odds(label, other)
        equation = equation_of(self.solution_, coefficients)
        model = ExportModel.of_equation(self.schema_, equation, one_line(text), self.solution_.weight)
        return explain(self, dataclasses.replace(model, classes=self.classes_), X, table.block(slice(None))[0])

    def _export_model(self) -> ExportModel:
        scores = [equation_of(self.solution_, own) for own in self.solution_.coefficients]
        text = "; ".join(self._log_odds(label, 0)[1] for label in range(1, len(self.classes_)))
        model = ExportModel.of_equation(self.schema_, scores[0], one_line(text), self.solution_.weight)
        return dataclasses.replace(model, classes=self.classes_, scores=scores)

    def _log_odds(self, label: int, other: int, digits: int = 6, separator: str = " ") -> tuple[np.ndarray, str]:
        """Their coefficients for one class against another, and their equation as text."""
        rows, is_binary = self.solution_.coefficients, len(self.classes_) == 2
        coefficients = (label - other) * rows[0] if is_binary else rows[label] - rows[other]
        against = "" if is_binary else f" against {self.classes_[other]}"
        target = f"log odds({self.target_name_} = {self.classes_[label]}{against})"
        return coefficients, equation_text(self.solution_, coefficients, target, digits, separator)

    def _in_user_units(self) -> np.ndarray:
        self._require_fitted()
        return in_user_units(self.solution_.standardizer, self.solution_.coefficients)

    def _html_body(self, max_leaves: int) -> Html:
        return self.summary()._html()

    def _weights(self, sample_weight: Any, classes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray | None, float]:
        """Those of the rows times those of their classes, divided by their mean; and that mean."""
        weights, class_weight = encode_weights(sample_weight, len(labels)), self.class_weight
        if weights is not None and isinstance(class_weight, str):  # scikit-learn balances the weights, not the rows
            totals = np.bincount(labels, weights)
            by_class = class_weights(class_weight, classes, totals / totals[totals > 0].min())
            class_weight = dict(zip(classes.tolist(), by_class.tolist(), strict=True))
        weights = encode_weights(weights, len(labels), class_weight, (classes, labels))
        if weights is None:
            return None, 1.0
        unit = float(weights.sum() / np.count_nonzero(weights))
        return weights / unit, unit

    def _settings(self) -> Settings:
        if not (self.l1_ratio is None or (parameters.is_number(self.l1_ratio) and self.l1_ratio == 0)):
            parameters.refuse("l1_ratio", self.l1_ratio, "0, as only the L2 penalty is supported")
        if parameters.flag("dual", self.dual):
            parameters.refuse("dual", self.dual, "False")
        if not (parameters.is_number(self.intercept_scaling) and self.intercept_scaling == 1):
            parameters.refuse("intercept_scaling", self.intercept_scaling, "1, as the intercept has no penalty")
        parameters.choice("solver", self.solver, _SOLVERS)
        parameters.flag("warm_start", self.warm_start)
        if not (self.random_state is None or isinstance(self.random_state, np.random.RandomState)):
            parameters.integer("random_state", self.random_state, 0)
        # "deprecated" is what scikit-learn's `get_params` gives.
        penalty = "l2" if self.penalty == "deprecated" else parameters.choice("penalty", self.penalty, ("l2", None))
        is_infinite = parameters.is_number(self.C) and np.inf == self.C
        C = np.inf if is_infinite else parameters.number("C", self.C, 0, strict=True)
        settings = Settings(
            C=C if penalty else np.inf,
            intercept=parameters.flag("fit_intercept", self.fit_intercept),
            scale=parameters.choice("scale", self.scale, ("auto", "standard", None)),
            all_categories=parameters.flag("all_categories", self.all_categories),
            robust=is_robust(self.cov_type),
            tolerance=min(parameters.number("tol", self.tol, 0), 0.1),
            max_iter=parameters.integer("max_iter", self.max_iter, 1),
            verbose=self.verbose is True or bool(parameters.integer("verbose", self.verbose or 0, 0)),
        )
        if settings.robust and np.inf > settings.C:
            parameters.refuse("C", self.C, "inf when cov_type is 'HC3', as a penalised model has no standard errors")
        return settings

    def check_state(self) -> None:
        super().check_state()
        n_scores = 1 if len(self.classes_) == 2 else len(self.classes_)
        fits = self.classes_.ndim == 1 and len(self.classes_) > 1 and len(self.solution_.coefficients) == n_scores
        if not fits or self.solution_.schema != self.schema_:
            raise ValueError("the columns or classes of the logistic regression do not match its solution")
