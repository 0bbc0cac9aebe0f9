"""Naive Bayes for mixed columns."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from fastmine import parameters, threads
from fastmine.base import Estimator, all_or_nothing
from fastmine.bayes.leaving_out import winners_without_each
from fastmine.bayes.states import listing
from fastmine.bayes.tallies import Tallies, natural_levels, read
from fastmine.discretize.coding import Coder, check_categories, check_cuts, choose_cuts, count_levels
from fastmine.discretize.transformers import interval_labels
from fastmine.progress import progress
from fastmine.saveable import Saveable
from fastmine.table import Column, Schema, Table, encode_labels, encode_like, encode_weights
from fastmine.table.columns import factorize, kind_of, learn_column, plain_categories
from fastmine.table.encoding import match_columns
from fastmine.table.sources import open_source
from fastmine.text import aligned
from fastmine.threads import thread_count
from fastmine.tree.ranked import check_classes
from fastmine_kernels.bayes import naive as kernels


@dataclass(frozen=True, eq=False)
class NaiveModel(Saveable):
    """Tallies, with the settings that they were fitted under."""

    tallies: Tallies
    priors: np.ndarray
    alpha: float
    var_smoothing: float

    @functools.cached_property
    def gaussians(self) -> tuple[np.ndarray, np.ndarray]:
        return self.tallies.gaussians(self.var_smoothing)

    @functools.cached_property
    def arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """What `kernels.score` needs of the model."""
        (means, variances), n_levels = self.gaussians, [len(own) for own in self.tallies.counts]
        chances = np.concatenate([*self.tallies.chances(self.alpha), np.ones((1, len(self.priors)))])
        with np.errstate(divide="ignore"):
            shapes = np.stack([means, math.sqrt(0.5) / np.sqrt(variances), -np.log(2 * np.pi * variances) / 2], axis=2)
            log_chances, log_priors = np.log(np.nan_to_num(chances.T, nan=1), order="C"), np.log(self.priors)
        measured = np.flatnonzero((variances > 0).all(axis=0))
        return measured, np.flatnonzero(n_levels), np.cumsum([0, *n_levels]), shapes, log_chances, log_priors

    def check_state(self) -> None:
        if self.priors.shape != self.tallies.class_weights.shape or self.priors.dtype != np.float64:
            raise ValueError("the priors do not fit the classes")


class NaiveBayesClassifier(ClassifierMixin, Estimator):
    """Naive Bayes on a raw table: counts for categories and booleans, and for numbers Gaussians or intervals.

    numeric: "gaussian", or "mdl" to count in the intervals that `MDLPDiscretizer` finds.
    priors: "empirical" (or None), "equal", or the classes' probabilities as a dict or in the order of `classes_`.
    alpha: what is added to the count of each category and class.
    prior_alpha: what is added to the count of each class, for empirical priors.
    var_smoothing: the share of a column's own variance that is added to each class's.
    n_jobs: the number of threads; None means all cores.
    """

    classes_: np.ndarray
    cut_points_: list[np.ndarray] | None
    model_: NaiveModel

    def __init__(
        self,
        *,
        numeric: str = "gaussian",
        priors: Any = "empirical",
        alpha: float = 1.0,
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._learn(None, X, y, None, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Adds a batch, which may bring new classes and categories. Intervals stay those of the first batch."""
        return self._learn(self if self.__sklearn_is_fitted__() else None, X, y, classes, sample_weight)

    @all_or_nothing
    def _learn(self, earlier: "NaiveBayesClassifier | None", X: Any, y: Any, declared: Any, sample_weight: Any) -> Self:
        cuts_numbers = parameters.choice("numeric", self.numeric, ("gaussian", "mdl")) == "mdl"
        alpha = parameters.number("alpha", self.alpha, 0, 1e100)
        var_smoothing, n_threads = parameters.number("var_smoothing", self.var_smoothing, 0), thread_count(self.n_jobs)
        table = self._training_table(X) if earlier is None else earlier._next_batch(X)
        self.schema_ = table.schema
        self.classes_, labels = encode_labels(y, table.n_rows)
        check_classes(len(self.classes_))
        if declared is not None or earlier is not None:
            seen, self.classes_ = self.classes_, _all_classes(self.classes_, declared, earlier)
            labels = self.classes_.searchsorted(seen).astype(np.int32).take(labels)
        weights = encode_weights(sample_weight, table.n_rows)
        if earlier is not None:
            self.cut_points_ = earlier.cut_points_
        elif cuts_numbers:
            self.cut_points_ = choose_cuts("mdl", table, labels, len(self.classes_), weights, n_threads)
        else:
            self.cut_points_ = None
        if self.cut_points_ is not None:
            check_categories(table.schema)
        tallies = Tallies.of(table, self._coder(), labels, len(self.classes_), weights, n_threads)
        if earlier is not None:
            tallies = tallies.plus(earlier.model_.tallies, self.classes_.searchsorted(earlier.classes_))
        tallies.check_range(table.schema.names)
        self.model_ = NaiveModel(tallies, self._priors(tallies.class_weights), alpha, var_smoothing)
        return self

    @property
    def class_count_(self) -> np.ndarray:
        return self._model().tallies.class_weights

    @property
    def class_prior_(self) -> np.ndarray:
        return self._model().priors

    @property
    def theta_(self) -> np.ndarray:
        """The means by class and column; NaN where a column has no Gaussian."""
        return np.where(self._model().tallies.pooled[:, 0] > 0, self.model_.gaussians[0], np.nan)

    @property
    def var_(self) -> np.ndarray:
        return np.where(self._model().tallies.pooled[:, 0] > 0, self.model_.gaussians[1], np.nan)

    def predict(self, X: Any) -> np.ndarray:
        best = self._scores(X, kernels.PROBABILITY).argmax(axis=1)
        return self.classes_.take(best)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._scores(X, kernels.PROBABILITY)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self._scores(X, kernels.LOG_PROBABILITY)

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """ln P(class) + ln P(row | class)."""
        return self._scores(X, kernels.JOINT)

    def explain(self, X: Any) -> pd.DataFrame:
        """The terms of `predict_joint_log_proba`: the prior's and each column's, by row and class."""
        table = self._query_table(X)
        measured, counted, firsts, shapes, log_chances, log_priors = self.model_.arguments
        block, terms = (
            read(table, self._coder(), slice(0, None)),
            np.zeros((1 + table.n_columns, table.n_rows, len(log_priors))),
        )
        table.block(slice(None))  # names an infinity
        terms[0], nothing = log_priors, np.zeros_like(log_priors)
        for column in range(table.n_columns):
            alone = measured[measured == column], counted[counted == column]
            kernels.score(block, *alone, firsts, shapes, log_chances, nothing, kernels.JOINT, terms[1 + column])
        rows = X.index.to_flat_index() if isinstance(X, pd.DataFrame) else range(table.n_rows)
        index = pd.MultiIndex.from_product([rows, ["(prior)", *table.schema.names]], names=["row", "term"])
        return pd.DataFrame(terms.swapaxes(0, 1).reshape(-1, len(log_priors)), index, self.classes_)

    def to_text(self) -> str:
        """The priors, and each column's distribution in each class."""
        model = self._model()
        lines = [["", *self.classes_], ["(prior)", *(f"{prior:.4g}" for prior in model.priors)]]
        for index, (column, chances) in enumerate(
            zip(self.schema_.columns, model.tallies.chances(model.alpha), strict=True)
        ):
            lines.append([column.name])
            if len(chances):
                levels = zip(self._levels(index), chances, strict=True)
                lines += [[f"  {level}", *(f"{chance:.4g}" for chance in row)] for level, row in levels if row[0] >= 0]
            elif model.tallies.pooled[index, 0]:
                means, variances = (part[:, index] for part in model.gaussians)
                spread = Column(column.name, "number" if column.kind == "number" else "duration")
                lines += [["  mean", *map(column.describe, means)], ["  sd", *map(spread.describe, np.sqrt(variances))]]
        return aligned(lines)

    def check_state(self) -> None:
        levels = natural_levels(self.schema_)
        if self.cut_points_ is not None:
            check_cuts(self.schema_, self.cut_points_)
            levels = count_levels(self.schema_, self.cut_points_)
        counts = self.model_.tallies.counts
        if levels.tolist() != list(map(len, counts)) or len(self.classes_) != len(self.model_.priors):
            raise ValueError("the tallies do not fit the columns or classes")

    def _leave_one_out(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
        if self.cut_points_ is not None:  # every row has a say in the intervals
            return None
        table, model, counts = self._query_table(X), self.model_, self.class_count_
        labels = encode_labels(y, table.n_rows)[1]
        priors = np.array([self._priors(counts - (np.arange(len(counts)) == own)) for own in range(len(counts))])
        winners, doubtful = winners_without_each(
            table, labels, model.tallies, priors, model.alpha, model.var_smoothing, thread_count(self.n_jobs)
        )
        return self.classes_.take(winners), doubtful

    def _model(self) -> NaiveModel:
        self._require_fitted()
        return self.model_

    def _coder(self) -> Coder | None:
        return None if self.cut_points_ is None else Coder(self.schema_, self.cut_points_)

    def _levels(self, index: int) -> list[Any]:
        column = self.schema_.columns[index]
        if column.is_nominal or column.kind == "boolean" or self.cut_points_ is None:
            return list(column.categories) or [False, True]
        return interval_labels(column, self.cut_points_[index])

    def _scores(self, X: Any, form: int) -> np.ndarray:
        table = self._query_table(X)
        arguments, coder, out = self.model_.arguments, self._coder(), np.empty((table.n_rows, len(self.classes_)))
        reads_all = coder is not None or len(arguments[0]) + len(arguments[1]) == table.n_columns

        def fill(rows: slice) -> None:
            if kernels.score(read(table, coder, rows), *arguments, form, out[rows]) or not reads_all:
                table.block(rows)  # names an infinity
            advance(rows.stop - rows.start)

        with progress("predicting", table.n_rows) as advance:
            threads.run(fill, table.row_spans(), thread_count(self.n_jobs))
        return out

    def _priors(self, class_weights: np.ndarray) -> np.ndarray:
        given, labels = self.priors, self.classes_.tolist()
        smoothed = class_weights + parameters.number("prior_alpha", self.prior_alpha, 0, 1e100)
        if given is None or (isinstance(given, str) and given in ("empirical", "equal")):
            shares = (class_weights > 0) * 1.0 if given == "equal" else smoothed
            return shares / shares.sum()
        wanted = f"'empirical', 'equal', or probabilities that sum to 1 for the classes {listing(labels)}"
        by_class = dict(given) if isinstance(given, Mapping | pd.Series) else None
        if by_class is None and isinstance(given, list | tuple | np.ndarray) and len(given) == len(labels):
            by_class = dict(zip(labels, given, strict=True))
        if by_class is None or set(labels) - by_class.keys():
            parameters.refuse("priors", given, wanted)
        chances = {label: parameters.number(f"priors[{label!r}]", share, 0, 1) for label, share in by_class.items()}
        shares = np.array([chances[label] for label in labels])  # a fold or a batch may lack a class
        if abs(sum(chances.values()) - 1) > 1e-5 or not shares.any():
            parameters.refuse("priors", given, wanted)
        return shares / shares.sum()

    def _next_batch(self, X: Any) -> Table:
        """Encodes a batch with the columns so far, widened by its new categories."""
        n_threads, owner, tallies = thread_count(self.n_jobs), type(self).__name__, self.model_.tallies
        source, columns = open_source(X), list(self.schema_.columns)
        for index, position in enumerate(match_columns(self.schema_, source, owner)):
            old, is_blank = columns[index], not (tallies.counts[index].any() or tallies.pooled[index, 0])
            if is_blank and (self.cut_points_ is None or kind_of(old.name, source.column(position)) == "category"):
                columns[index] = learn_column(old.name, source.column(position), False)[0]
            elif old.is_nominal and not is_blank:
                found = plain_categories(factorize(source.column(position))[1])
                columns[index] = old.widened(found, keep_codes=True)
        return encode_like(Schema(tuple(columns), self.schema_.named), X, n_threads, owner)


def _all_classes(seen: np.ndarray, declared: Any, earlier: NaiveBayesClassifier | None) -> np.ndarray:
    parts = [seen] if earlier is None else [seen, earlier.classes_]
    if declared is not None:
        parts.append(encode_labels(declared, len(declared))[0])
        if strangers := set(seen.tolist()) - set(parts[-1].tolist()):
            raise ValueError(f"y holds {min(strangers, key=repr)!r}, which is not among classes.")
    if len({isinstance(part[0], str) for part in parts}) > 1:
        raise ValueError(
            f"y holds labels such as {seen.tolist()[0]!r}, but the classes are {listing(parts[1].tolist())}."
        )
    return np.unique(np.concatenate(parts))
