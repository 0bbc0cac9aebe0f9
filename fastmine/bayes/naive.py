"""Naive Bayes for mixed columns, or for counts."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from fastmine.base import Estimator, all_or_nothing
from fastmine.bayes.leave_one_out import leave_one_out_classes
from fastmine.bayes.mixed import NaiveModel
from fastmine.bayes.multinomial import CountRows, MultinomialModel
from fastmine.bayes.sql import naive_bayes_sql
from fastmine.bayes.states import listing
from fastmine.bayes.tallies import Tallies, natural_levels
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.text import aligned
from fastmine.core.threads import thread_count
from fastmine.discretize.coding import Coder, check_categories, check_cuts, choose_cuts, count_levels
from fastmine.discretize.first_rows import FEW_ROWS, FirstRows
from fastmine.discretize.transformers import interval_labels
from fastmine.engine.dataset import check_classes
from fastmine.table import Column, Schema, Table, encode, encode_labels, encode_like, encode_weights
from fastmine.table.columns import factorize, kind_of, learn_column, plain_categories
from fastmine.table.encoding import match_columns
from fastmine.table.pooling import pool_rare_categories
from fastmine.table.sources import open_source
from fastmine.table.sparse import is_sparse_matrix
from fastmine_kernels.bayes import naive as kernels

_PRINTED_COUNT_COLUMNS = 100


@fill_doc()
class NaiveBayesClassifier(ClassifierMixin, Estimator):
    """Naive Bayes on a raw table: counts for categories and booleans, and for numbers Gaussians or intervals.

    Parameters
    ----------
    numeric : {"auto", "gaussian", "mdl", "multinomial"}, default="auto"
        How numbers are modelled. "mdl" counts them in the intervals that `MDLPDiscretizer` finds. "multinomial" is for
        columns that are all counts, such as those of words. "auto" is "multinomial" for a sparse matrix without
        negative values, and otherwise "gaussian".
    priors : {"empirical", "equal"}, dict or array-like, default="empirical"
        The classes' probabilities, by class or in the order of `classes_`. None is "empirical".
    alpha : float or {"auto"}, default="auto"
        What is added to the count of each category and class. "auto" is 1, except that a column of many rare categories
        is smoothed as far as chance explains its counts.
    prior_alpha : float, default=0.0
        What is added to the count of each class, for empirical priors.
    var_smoothing : float, default=0.0
        The share of a column's own variance that is added to each class's.
    {n_jobs}

    Attributes
    ----------
    {classes_}
    class_count_, class_prior_ : ndarray of shape (n_classes,)
        The weight of each class's rows, and its prior probability.
    theta_, var_ : ndarray of shape (n_classes, n_features_in_)
        The means and variances of the Gaussians. They are NaN where a column has none.
    feature_count_, feature_log_prob_ : ndarray of shape (n_classes, n_features_in_)
        Of a multinomial model: the sum of each column, and ln P(column | class).
    cut_points_ : list of ndarray or None
        With `numeric="mdl"`, the rising cuts of each column.
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> fastmine.NaiveBayesClassifier().fit(X, y).predict_proba(X[:1]).round(2)
    array([[0.69, 0.31]])
    """

    classes_: np.ndarray
    cut_points_: list[np.ndarray] | None
    model_: NaiveModel | MultinomialModel
    first_rows_: FirstRows | None = None  # kept until they are enough to fix the intervals

    def __init__(
        self,
        *,
        numeric: Literal["auto", "gaussian", "mdl", "multinomial"] = "auto",
        priors: Any = "empirical",
        alpha: float | Literal["auto"] = "auto",
        prior_alpha: float = 0.0,
        var_smoothing: float = 0.0,
        n_jobs: int | None = None,
    ) -> None:
        self.numeric = numeric
        self.priors = priors
        self.alpha = alpha
        self.prior_alpha = prior_alpha
        self.var_smoothing = var_smoothing
        self.n_jobs = n_jobs

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forgets all earlier rows, and learns these.

        {weighted_fit}
        """
        if not self._cuts_numbers():
            return self._learn(None, X, y, None, sample_weight)
        table = self._training_table(X)
        self._learn(None, table, y, None, sample_weight)
        if table.n_rows < FEW_ROWS and table.schema.measured.any():
            without_names = pool_rare_categories(table, encode_labels(y, table.n_rows)[1], None)
            self.first_rows_ = FirstRows.of(without_names, y, sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Adds a batch, which may bring new classes and categories.

        With numeric="mdl", the first rows, usually 1,000, are kept and learnt again with each batch. Then the intervals
        are fixed.

        Parameters
        ----------
        {X}
        {y}
        classes : array-like, default=None
            Classes to name ahead of their rows.
        {sample_weight}

        {returns_self}
        """
        earlier = self if self.__sklearn_is_fitted__() else None
        if self.first_rows_ is not None or (earlier is None and self._cuts_numbers()):
            return self._learn_first_rows(earlier, X, y, classes, sample_weight)
        return self._learn(earlier, X, y, classes, sample_weight)

    @all_or_nothing
    def _learn_first_rows(
        self, earlier: "NaiveBayesClassifier | None", X: Any, y: Any, declared: Any, sample_weight: Any
    ) -> Self:
        if earlier is None or earlier.first_rows_ is None:
            table = self._training_table(X)
        else:
            rows = earlier.first_rows_.followed_by(X, y, sample_weight, type(self).__name__)
            seen = encode_labels(y, len(rows.y) - len(earlier.first_rows_.y), partial=True)[0]
            table, y, sample_weight, declared = rows.table, rows.y, rows.weights, _all_classes(seen, declared, earlier)
        self._learn(None, table, y, declared, sample_weight)
        self.first_rows_ = FirstRows.if_too_few(table, y, sample_weight, self.schema_)
        return self

    @all_or_nothing
    def _learn(self, earlier: "NaiveBayesClassifier | None", X: Any, y: Any, declared: Any, sample_weight: Any) -> Self:
        cuts_numbers, shrinks = self._cuts_numbers(), isinstance(self.alpha, str) and self.alpha == "auto"
        alpha = 1.0 if shrinks else parameters.number("alpha", self.alpha, 0, 1e100)
        var_smoothing, n_threads = parameters.number("var_smoothing", self.var_smoothing, 0), thread_count(self.n_jobs)
        table = self._read_batch(earlier, X)
        self.classes_, labels = encode_labels(y, table.n_rows, partial=earlier is not None or declared is not None)
        check_classes(len(self.classes_))
        if declared is not None or earlier is not None:
            seen, self.classes_ = self.classes_, _all_classes(self.classes_, declared, earlier)
            labels = self.classes_.searchsorted(seen).astype(np.int32).take(labels)
        weights = encode_weights(sample_weight, table.n_rows)
        self.cut_points_ = None if earlier is None else earlier.cut_points_
        if isinstance(table, CountRows):
            self.model_ = self._count(earlier, table, labels, weights, alpha)
            return self

        if earlier is None and cuts_numbers:
            self.cut_points_ = choose_cuts("mdl", table, labels, len(self.classes_), weights, n_threads)
        if self.cut_points_ is not None:
            check_categories(table.schema)
        tallies = Tallies.of(table, self._coder(), labels, len(self.classes_), weights, n_threads)
        if earlier is not None:
            tallies = tallies.plus(earlier._mixed_model().tallies, self.classes_.searchsorted(earlier.classes_))
        tallies.check_range(table.schema.names)
        nominal = table.schema.nominal
        shrunk = np.flatnonzero(tallies.have_rare_levels() & nominal).tolist() if shrinks and nominal.any() else []
        self.model_ = NaiveModel(tallies, self._priors(tallies.class_weights), alpha, var_smoothing, tuple(shrunk))
        return self

    def _read_batch(self, earlier: "NaiveBayesClassifier | None", X: Any) -> Table | CountRows:
        """Sets `schema_` too, unless the rows are sparse counts."""
        if earlier is None:
            if self.numeric in ("auto", "multinomial") and is_sparse_matrix(X):
                rows = CountRows(X)
                if self.numeric == "multinomial" or not rows.has_negatives():
                    return rows
            table = self._training_table(X)
            return CountRows(table) if self.numeric == "multinomial" else table
        if isinstance(earlier.model_, MultinomialModel):
            if "schema_" in vars(earlier):
                self.schema_ = earlier.schema_
            return earlier._count_rows(X)
        table = earlier._next_batch(X)
        self.schema_ = table.schema
        return table

    def _count(
        self,
        earlier: "NaiveBayesClassifier | None",
        rows: CountRows,
        labels: np.ndarray,
        weights: np.ndarray | None,
        alpha: float,
    ) -> MultinomialModel:
        counts = rows.count(labels, len(self.classes_), weights)
        class_weights = np.bincount(labels, weights, len(self.classes_)).astype(np.float64)
        if earlier is not None:
            places = self.classes_.searchsorted(earlier.classes_)
            for place, earlier_counts in zip(places, earlier.feature_count_, strict=True):
                counts[place] += earlier_counts
            class_weights[places] += earlier.class_count_
        if not np.isfinite(counts.sum()):
            raise ValueError("The sum of the counts overflows. Divide X or sample_weight by a constant.")
        return MultinomialModel(class_weights, counts, self._priors(class_weights), alpha)

    @functools.cached_property
    def schema_(self) -> Schema:  # type: ignore[override]
        """Made on demand for sparse counts, as naming a million columns takes longer than the fit."""
        return encode(np.zeros((1, self._model().n_columns))).schema

    @property
    def n_features_in_(self) -> int:
        return self._model().n_columns

    @property
    def feature_count_(self) -> np.ndarray:
        """Of a multinomial model: the sum of each column, by class."""
        return self._multinomial_model().counts

    @property
    def feature_log_prob_(self) -> np.ndarray:
        """Of a multinomial model: ln P(column | class), by class."""
        return self._multinomial_model().log_probs.T

    @property
    def class_count_(self) -> np.ndarray:
        return self._model().class_weights

    @property
    def class_prior_(self) -> np.ndarray:
        return self._model().priors

    @property
    def theta_(self) -> np.ndarray:
        """The means by class and column; NaN where a column has no Gaussian."""
        model = self._mixed_model()
        return np.where(model.tallies.pooled[:, 0] > 0, model.gaussians[0], np.nan)

    @property
    def var_(self) -> np.ndarray:
        model = self._mixed_model()
        return np.where(model.tallies.pooled[:, 0] > 0, model.gaussians[1], np.nan)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row.

        {predict}
        """
        best = self._scores(X, kernels.PROBABILITY).argmax(axis=1)
        return self.classes_.take(best)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each class, given a row's known values.

        {predict_proba}
        """
        return self._scores(X, kernels.PROBABILITY)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The natural logarithm of `predict_proba`.

        {predict_proba}
        """
        return self._scores(X, kernels.LOG_PROBABILITY)

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """ln P(class) + ln P(row | class).

        {predict_proba}
        """
        return self._scores(X, kernels.JOINT)

    def explain(self, X: Any) -> pd.DataFrame:
        """The terms that add up to `predict_joint_log_proba`.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        DataFrame
            The prior's term and each column's, by row and class.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.NaiveBayesClassifier().fit(X, y).explain(X[:1]).round(2)
                           No   Yes
        row term
        0   (prior)     -1.03 -0.44
            Outlook     -0.69 -1.39
            Temperature -0.98 -1.39
            Humidity    -0.34 -1.01
            Wind        -0.85 -0.45
        """
        table, model = self._query_table(X), self._model()
        terms = model.terms(table) if isinstance(model, MultinomialModel) else model.terms(table, self._coder())
        rows = X.index.to_flat_index() if isinstance(X, pd.DataFrame) else range(table.n_rows)
        index = pd.MultiIndex.from_product([rows, ["(prior)", *table.schema.names]], names=["row", "term"])
        return pd.DataFrame(terms.reshape(-1, len(self.classes_)), index, self.classes_)

    def to_text(self) -> str:
        """The priors, and each column's distribution in each class.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> print(fastmine.NaiveBayesClassifier().fit(X[["Wind"]], y).to_text())
                  No      Yes
        (prior)   0.3571  0.6429
        Wind
          Strong  0.5714  0.3636
          Weak    0.4286  0.6364
        """
        model = self._model()
        lines = [["", *self.classes_], ["(prior)", *(f"{prior:.4g}" for prior in model.priors)]]
        if isinstance(model, MultinomialModel):
            shown = np.argsort(-model.counts.sum(axis=0), kind="stable")[:_PRINTED_COUNT_COLUMNS]
            for index in np.sort(shown):
                shares = np.exp(model.log_probs[index])
                lines.append([self.schema_.names[index], *(f"{share:.4g}" for share in shares)])
            n_hidden = model.n_columns - len(shown)
            return aligned(lines) + (f"\n... and {n_hidden:,} rarer columns" if n_hidden else "")
        for index, (column, probabilities) in enumerate(zip(self.schema_.columns, model.probabilities(), strict=True)):
            lines.append([column.name])
            if len(probabilities):
                levels = zip(self._levels(index), probabilities, strict=True)
                lines += [
                    [f"  {level}", *(f"{probability:.4g}" for probability in row)]
                    for level, row in levels
                    if row[0] >= 0
                ]
            elif model.tallies.pooled[index, 0]:
                means, variances = (part[:, index] for part in model.gaussians)
                spread = Column(column.name, "number" if column.kind == "number" else "duration")
                lines += [["  mean", *map(column.describe, means)], ["  sd", *map(spread.describe, np.sqrt(variances))]]
        return aligned(lines)

    def to_sql(
        self, dialect: Literal["sqlite", "duckdb", "postgresql"] = "sqlite", *, probability_of: Any = None
    ) -> str:
        """The model as one SQL expression over the training columns.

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
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> query = f"SELECT {fastmine.NaiveBayesClassifier().fit(X, y).to_sql('duckdb')} FROM days"
        """
        self._require_fitted()
        return naive_bayes_sql(self, dialect, probability_of)

    def check_state(self) -> None:
        if isinstance(self.model_, MultinomialModel):
            schema = vars(self).get("schema_")
            fits_columns = schema is None or (schema.all_numbers and len(schema.columns) == self.model_.n_columns)
            if not fits_columns or len(self.classes_) != len(self.model_.priors):
                raise ValueError("the counts do not fit the columns or classes")
            return
        levels = natural_levels(self.schema_)
        if self.cut_points_ is not None:
            check_cuts(self.schema_, self.cut_points_)
            levels = count_levels(self.schema_, self.cut_points_)
        counts = self.model_.tallies.counts
        if levels.tolist() != list(map(len, counts)) or len(self.classes_) != len(self.model_.priors):
            raise ValueError("the tallies do not fit the columns or classes")

    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
        model = self.model_
        if not isinstance(model, NaiveModel) or self.cut_points_ is not None or model.shrunk:
            return None  # the intervals and the shrinkage depend on every row
        table, counts = self._query_table(X), self.class_count_
        labels = encode_labels(y, table.n_rows)[1]
        priors = np.array([self._priors(counts - (np.arange(len(counts)) == own)) for own in range(len(counts))])
        winners, uncertain = leave_one_out_classes(
            table, labels, model.tallies, priors, model.alpha, model.var_smoothing, thread_count(self.n_jobs)
        )
        return self.classes_.take(winners), uncertain

    def _cuts_numbers(self) -> bool:
        return bool(parameters.choice("numeric", self.numeric, ("auto", "gaussian", "mdl", "multinomial")) == "mdl")

    def _model(self) -> NaiveModel | MultinomialModel:
        self._require_fitted()
        return self.model_

    def _mixed_model(self) -> NaiveModel:
        if not isinstance(model := self._model(), NaiveModel):
            raise AttributeError("A multinomial model has no Gaussians. See feature_log_prob_.")
        return model

    def _multinomial_model(self) -> MultinomialModel:
        if not isinstance(model := self._model(), MultinomialModel):
            raise AttributeError("Only a multinomial model has this attribute. Fit with numeric='multinomial'.")
        return model

    def _coder(self) -> Coder | None:
        return None if self.cut_points_ is None else Coder(self.schema_, self.cut_points_)

    def _levels(self, index: int) -> list[Any]:
        column = self.schema_.columns[index]
        if column.is_nominal or column.kind == "boolean" or self.cut_points_ is None:
            return list(column.categories) or [False, True]
        return interval_labels(column, self.cut_points_[index])

    def _scores(self, X: Any, form: int) -> np.ndarray:
        model, n_threads = self._model(), thread_count(self.n_jobs)
        if isinstance(model, MultinomialModel):
            return model.scores(self._count_rows(X), form, n_threads)
        return model.scores(self._query_table(X), self._coder(), form, n_threads)

    def _count_rows(self, X: Any) -> CountRows:
        if not is_sparse_matrix(X):
            return CountRows(self._query_table(X))
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
                "as input."
            )
        return CountRows(X)

    def _priors(self, class_weights: np.ndarray) -> np.ndarray:
        given, labels = self.priors, self.classes_.tolist()
        smoothed = class_weights + parameters.number("prior_alpha", self.prior_alpha, 0, 1e100)
        if given is None or (isinstance(given, str) and given in ("empirical", "equal")):
            shares = (class_weights > 0).astype(float) if given == "equal" else smoothed
            return shares / shares.sum()
        wanted = f"'empirical', 'equal', or probabilities that sum to 1 for the classes {listing(labels)}"
        by_class = dict(given) if isinstance(given, Mapping | pd.Series) else None
        if by_class is None and isinstance(given, list | tuple | np.ndarray) and len(given) == len(labels):
            by_class = dict(zip(labels, given, strict=True))
        if by_class is None or set(labels) - by_class.keys():
            parameters.refuse("priors", given, wanted)
        probabilities = {
            label: parameters.number(f"priors[{label!r}]", share, 0, 1) for label, share in by_class.items()
        }
        shares = np.array([probabilities[label] for label in labels])  # a fold or a batch may lack a class
        if abs(sum(probabilities.values()) - 1) > 1e-5 or not shares.any():
            parameters.refuse("priors", given, wanted)
        return shares / shares.sum()

    def _next_batch(self, X: Any) -> Table:
        """Encodes a batch with the columns so far, widened by its new categories."""
        if isinstance(X, Table):
            return encode_like(self.schema_, X)
        n_threads, owner, tallies = thread_count(self.n_jobs), type(self).__name__, self._mixed_model().tallies
        source, columns = open_source(X), list(self.schema_.columns)
        for index, position in enumerate(match_columns(self.schema_, source, owner)):
            old, is_blank = columns[index], not (tallies.counts[index].any() or tallies.pooled[index, 0])
            if is_blank and (self.cut_points_ is None or kind_of(old.name, source.column(position)) == "category"):
                columns[index] = learn_column(old.name, source.column(position), False)[0]
            elif old.is_nominal and not is_blank:
                found = plain_categories(factorize(source.column(position))[1])
                columns[index] = old.widened(found, keep_codes=True)
        return encode_like(Schema(tuple(columns), self.schema_.named), X, n_threads, owner)

    def _used_columns(self) -> np.ndarray:
        return ~self.schema_.mask_of(self.model_.id_columns if isinstance(self.model_, NaiveModel) else [])

    def _counted_columns(self) -> set[int]:
        return set(range(len(self.schema_.columns)))


def _all_classes(seen: np.ndarray, declared: Any, earlier: NaiveBayesClassifier | None) -> np.ndarray:
    parts = [seen] if earlier is None else [seen, earlier.classes_]
    if declared is not None:
        parts.append(encode_labels(declared, len(declared), partial=True)[0])
        if undeclared := set(seen.tolist()) - set(parts[-1].tolist()):
            raise ValueError(f"y holds {min(undeclared, key=repr)!r}, which is not among classes.")
    if len({isinstance(part[0], str) for part in parts}) > 1:
        raise ValueError(
            f"y holds labels such as {seen.tolist()[0]!r}, but the classes are {listing(parts[1].tolist())}."
        )
    return np.unique(np.concatenate(parts))
