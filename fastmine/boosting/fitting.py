"""Fits a boosting model to a table in memory."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from fastmine.base import all_or_nothing
from fastmine.boosting import params as checks
from fastmine.boosting.base import BoostedTrees
from fastmine.boosting.learner import MAX_ROWS, TreeSize
from fastmine.boosting.losses import check_targets, link_of, power_of_two_above
from fastmine.boosting.memory import MemoryLearner
from fastmine.boosting.params import BoostingParams
from fastmine.boosting.planning import LabelledRows, plan_fit
from fastmine.boosting.summary import draw_evenly, sample_rows, summarize
from fastmine.boosting.training import Booster, Scorer
from fastmine.boosting.trees import build_trees
from fastmine.core import parameters
from fastmine.core.threads import thread_count
from fastmine.engine.dataset import check_classes
from fastmine.engine.predictor import Predictor, Transform
from fastmine.table import encode_labels, encode_like, encode_values, encode_weights
from fastmine_kernels.boosting.layout import Rows

_SCORED_TRAINING_ROWS = 10_000


class GradientBoosting(BoostedTrees):
    _losses: tuple[str, ...]

    class_weight: Any  # of a classifier
    categorical_features: Any
    validation_fraction: Any
    random_state: Any

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Grows the trees, or adds to them if `warm_start` is set.

        Parameters
        ----------
        X : array or frame
            The raw table.
        y : array or series
            The classes or numbers to predict.
        sample_weight : array, optional
            Each row's weight. A row of weight 0 is left out.
        X_val, y_val, sample_weight_val : optional
            Rows for early stopping, in place of a share of `X`.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Give both X_val and y_val, or neither.")
        params = checks.check_params(self, self._losses)
        earlier = copy.copy(self) if self.warm_start and self.__sklearn_is_fitted__() else None
        return self._fit(
            params, earlier, (X, y, sample_weight), None if X_val is None else (X_val, y_val, sample_weight_val)
        )

    @all_or_nothing
    def _fit(self, params: BoostingParams, earlier: Self | None, given: tuple[Any, ...], given_val: Any) -> Self:
        n_threads = thread_count(self.n_jobs)
        data = self._training_rows(earlier, *given)
        validation = None if given_val is None else self._validation_rows(params, *given_val)
        params = checks.with_constraints(params, self, self.schema_, self._n_classes)
        n_rows, parts = len(data.y), [data] if validation is None else [data, validation]
        stops_early = checks.stops_early(self, n_rows, validation is not None)
        n_all_rows = sum(len(part.y) for part in parts)
        if n_all_rows > MAX_ROWS:
            raise ValueError(f"X has {n_all_rows:,} rows, and boosting takes at most {MAX_ROWS:,}.")
        self.seed_ = earlier.seed_ if earlier else parameters.seed(self.random_state)

        weight_scale = 1 / power_of_two_above(
            max(1.0 if part.weights is None else part.weights.max() for part in parts)
        )
        weights = None if data.weights is None else data.weights / power_of_two_above(data.weights.max())
        labels = data.y if is_classifier(self) else np.zeros(n_rows, np.uint8)
        binning, objective = plan_fit(
            params,
            data.with_rows(sample_rows(n_rows, data.table.n_columns)),
            functools.partial(summarize, data.table, data.y, weights, n_threads=n_threads),
            np.bincount(labels, weights, self._n_classes),
            n_threads,
        )
        self.baseline_, self.link_ = objective.baseline, link_of(params.loss, len(objective.baseline))
        if earlier:
            self._check_continues(earlier, params)
            self.baseline_ = earlier.baseline_

        is_weighted = any(part.weights is not None for part in parts)
        size = TreeSize.of(params, n_rows)
        learner = MemoryLearner(binning, params, size, n_all_rows, len(self.baseline_), is_weighted, n_threads)
        rows = learner.rows
        for start, part in zip((0, n_rows), parts, strict=False):
            span = slice(start, start + len(part.y))
            learner.encode(part.table, start, n_threads)
            rows.y[span], rows.held_out[span] = part.y, start > 0
            rows.weights[span] = 1.0 if part.weights is None else part.weights
            rows.raw[:, span] = earlier._map_raw(part.table, np.asarray).T if earlier else self.baseline_[:, None]
        if stops_early and validation is None:
            rows.held_out[draw_evenly(n_rows, checks.n_held_out(self.validation_fraction, n_rows), self.seed_)] = True

        scores = (earlier._scores() if earlier else []) if stops_early else None
        scorer = self._scorer(data, validation, rows) if stops_early and self.scoring != "loss" else None
        booster = Booster(learner, objective, params, n_all_rows, weight_scale, self.seed_)
        with learner.team_assembled():
            booster.run(earlier.n_iter_ if earlier else 0, scores, scorer)
        self._adopt(booster, scores, earlier)
        return self

    @property
    def _n_classes(self) -> int:
        return len(self.classes_) if is_classifier(self) else 0

    def _adopt(self, booster: Booster, scores: list[list[float]] | None, earlier: Self | None = None) -> None:
        self.trees_ = (*(earlier.trees_ if earlier else ()), *build_trees(booster.trees, self.schema_.nominal))
        self._packed = Predictor(self.trees_, self.schema_)
        self.train_score_ = np.array([own[0] for own in scores or ()], np.float64)
        has_validation = bool(scores and len(scores[0]) == len(scores[-1]) == 2)
        self.validation_score_ = np.array([own[-1] for own in scores or () if has_validation], np.float64)

    def _scores(self) -> list[list[float]]:
        kept = [scores for scores in (self.train_score_, self.validation_score_) if len(scores)]
        return np.transpose(kept).tolist()

    def _check_continues(self, earlier: Self, params: BoostingParams) -> None:
        if params.max_iter < earlier.n_iter_:
            wanted = f"at least the {earlier.n_iter_} iterations that warm_start continues from"
            parameters.refuse("max_iter", params.max_iter, wanted)
        if self.link_ != earlier.link_ or (self._n_classes and not np.array_equal(self.classes_, earlier.classes_)):
            raise ValueError("warm_start needs the classes and the kind of loss of the last fit. Set it to False.")

    def _training_rows(self, earlier: Self | None, X: Any, y: Any, sample_weight: Any) -> LabelledRows:
        if earlier:
            table = encode_like(earlier.schema_, X, thread_count(self.n_jobs), type(self).__name__, exact=True)
        else:
            table = checks.with_categories(self._training_table(X), self.categorical_features)
        self.schema_ = table.schema
        if not is_classifier(self):
            values = encode_values(y, table.n_rows)
            return _with_weight(LabelledRows(table, values, encode_weights(sample_weight, table.n_rows)))
        self.classes_, labels = encode_labels(y, table.n_rows)
        check_classes(len(self.classes_))
        weights = encode_weights(sample_weight, table.n_rows, self.class_weight, (self.classes_, labels))
        return _with_weight(LabelledRows(table, labels, weights))

    def _validation_rows(self, params: BoostingParams, X: Any, y: Any, sample_weight: Any) -> LabelledRows:
        table = self._query_table(X)
        if not is_classifier(self):
            values = encode_values(y, table.n_rows, "y_val")
            check_targets(params.loss, values.min(), np.inf)
            return _with_weight(LabelledRows(table, values, encode_weights(sample_weight, table.n_rows)))
        classes, labels = encode_labels(y, table.n_rows, partial=True)
        known = pd.Index(self.classes_).get_indexer(pd.Index(classes))
        if (known < 0).any():
            raise ValueError(f"y_val has the class {classes.tolist()[known.argmin()]!r}, which y lacks.")
        labels = known[labels]
        weights = encode_weights(sample_weight, table.n_rows, self.class_weight, (self.classes_, labels))
        return _with_weight(LabelledRows(table, labels, weights))

    def _scorer(self, data: LabelledRows, validation: LabelledRows | None, rows: Rows) -> Scorer:
        """Calls `scoring` on a copy of the model that answers from the raw predictions so far."""
        from sklearn.metrics import check_scoring

        score = check_scoring(self, self.scoring)
        training, held_out = np.flatnonzero(~rows.held_out), np.flatnonzero(rows.held_out)
        training = training[draw_evenly(len(training), min(len(training), _SCORED_TRAINING_ROWS), self.seed_)]
        sets = [(training, data.with_rows(training))]
        if len(held_out):
            sets.append((held_out, validation or data.with_rows(held_out)))

        def score_on(chosen: np.ndarray, part: LabelledRows) -> float:
            answering: Any = copy.copy(self)
            answering._map_raw = _answering_from(rows.raw[:, chosen].T)
            weighing = {} if part.weights is None else {"sample_weight": part.weights}
            y = self.classes_[part.y] if is_classifier(self) else part.y
            return float(score(answering, part.table, y, **weighing))

        return lambda: [score_on(*each) for each in sets]


def _answering_from(raw: np.ndarray) -> Callable[[Any, Transform], np.ndarray]:
    return lambda _, finish: finish(raw.copy())


def _with_weight(rows: LabelledRows) -> LabelledRows:
    return rows if rows.weights is None else rows.with_rows(np.flatnonzero(rows.weights))
