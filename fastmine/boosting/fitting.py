"""Fits a boosting model to a table in memory, in a file or on a cluster."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from fastmine.base import all_or_nothing
from fastmine.boosting import params as checks
from fastmine.boosting.base import BoostedTrees
from fastmine.boosting.learner import MAX_ROWS
from fastmine.boosting.losses import check_targets, link_of, power_of_two_above
from fastmine.boosting.memory import TableRows
from fastmine.boosting.params import BoostingParams
from fastmine.boosting.planning import Job, LabelledRows, TrainingRows, plan_fit
from fastmine.boosting.scoring import Scorer
from fastmine.boosting.sources import SourceRows, schema_with_categories
from fastmine.boosting.training import Booster
from fastmine.boosting.trees import ListedTree, build_trees
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.threads import thread_count
from fastmine.engine.dataset import check_classes
from fastmine.engine.predictor import Predictor
from fastmine.files.batches.cluster import DaskSource
from fastmine.files.batches.opening import open_source
from fastmine.files.batches.queries import predictions
from fastmine.files.batches.resources import Resources, open_resources
from fastmine.files.batches.scratch import Scratch, Traffic
from fastmine.files.batches.sources import FileSource, TableSource
from fastmine.files.batches.weighing import Weighing
from fastmine.files.errors import find_column
from fastmine.table import Schema, encode_labels, encode_like, encode_values, encode_weights
from fastmine.table.targets import class_weights

_FILE_MEMORY_LIMIT = "1GB"
_LEAST_GREATEST_WEIGHT = 1e-300  # that can still be scaled to 1


@fill_doc()
class GradientBoosting(BoostedTrees):
    _losses: tuple[str, ...]

    class_weight: Any  # of a classifier
    categorical_features: Any
    validation_fraction: Any
    random_state: Any
    memory_limit: int | str | None
    scratch_dir: Any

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
        {X}
        {y}
        {sample_weight}
        X_val, y_val, sample_weight_val : array-like or frame, default=None
            Rows for early stopping, in place of a share of `X`.

        {returns_self}
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Give both X_val and y_val, or neither.")
        given_val = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit(self._checked_params(), self._earlier(), (X, y, sample_weight), given_val)

    def fit_table(
        self,
        source: Any,
        target: str,
        *,
        sample_weight: str | None = None,
        drop_unlabelled: bool = False,
        **reading: Any,
    ) -> Self:
        """Gives the model of `fit`, to the bit, from a table that is never in memory as a whole.

        Parameters
        ----------
        source : str, path or Dask frame
            A Parquet file or folder, a CSV file, or a frame whose rows stay on the workers of the current client.
        target : str
            The column to predict.
        sample_weight : str, default=None
            The column of the rows' weights.
        drop_unlabelled : bool, default=False
            Whether to leave out the rows without a target, which are otherwise an error.
        **reading
            The options of `read_table`, for a file.

        {returns_self}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> X.assign(group=y).to_parquet("loans.parquet")
        >>> fastmine.HistGradientBoostingClassifier(memory_limit="64MB").fit_table("loans.parquet", "group").n_iter_
        100
        """
        if not (sample_weight is None or isinstance(sample_weight, str)):
            parameters.refuse("sample_weight", sample_weight, "None or the name of a column")
        with self._resources() as resources:
            rows = open_source(source, target, is_classifier(self), resources, drop_unlabelled, reading)
            return self._fit_source(self._earlier(), rows, resources, sample_weight)

    def predict_table(self, source: Any, *, probabilities: bool = False, **reading: Any) -> Iterator[np.ndarray]:
        """Predicts the rows of a file or a Dask frame in their order, a batch at a time.

        Parameters
        ----------
        source : str, path or Dask frame
            A file is read within `memory_limit`.
        probabilities : bool, default=False
            Whether a classifier gives `predict_proba` in place of `predict`.
        **reading
            The options of `read_table`, for a file.

        Yields
        ------
        ndarray
            The predictions for one batch.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> X.to_parquet("applicants.parquet")
        >>> model = fastmine.HistGradientBoostingClassifier().fit(X, y)
        >>> sum(len(batch) for batch in model.predict_table("applicants.parquet"))
        1000
        """
        self._require_fitted()
        return predictions(self, source, probabilities, self._file_memory_limit, reading, len(self.baseline_))

    @property
    def _file_memory_limit(self) -> int | str:
        return _FILE_MEMORY_LIMIT if self.memory_limit is None else self.memory_limit

    def _checked_params(self) -> BoostingParams:
        return checks.check_params(self, self._losses)

    def _earlier(self) -> Self | None:
        return copy.copy(self) if self.warm_start and self.__sklearn_is_fitted__() else None

    def _resources(self) -> contextlib.AbstractContextManager[Resources]:
        self._checked_params()  # a wrong one must not wait for a pass over the data
        return open_resources(self._file_memory_limit, self.scratch_dir, self.n_jobs)

    @all_or_nothing
    def _fit(self, params: BoostingParams, earlier: Self | None, given: tuple[Any, ...], given_val: Any) -> Self:
        data = self._training_rows(earlier, *given)
        validation = None if given_val is None else self._validation_rows(params, *given_val)
        if self.memory_limit is None:
            Scratch(self.scratch_dir, Traffic()).check()  # unused here, but a wrong parameter is always refused
            self._boost(params, earlier, TableRows(data, validation, thread_count(self.n_jobs)))
            return self
        with self._resources() as resources:
            classes = self.classes_ if self._n_classes else None
            source = TableSource(data.table, data.y, classes, resources, data.weights)
            self._boost(params, earlier, SourceRows(source, resources, validation))
            self.traffic_ = dict(resources.traffic.counts)
        return self

    @all_or_nothing
    def _fit_source(
        self, earlier: Self | None, source: FileSource | DaskSource, resources: Resources, weight: str | None = None
    ) -> Self:
        if weight is not None:
            weight = find_column(weight, source.schema.names)
            source.schema = Schema(tuple(column for column in source.schema.columns if column.name != weight), True)
            if not source.schema.columns:
                raise ValueError("The table has no column besides the target and the weights.")
        if not earlier:
            source.schema = schema_with_categories(source, self.categorical_features, resources.budget)
        elif sorted(earlier.schema_.names) == sorted(source.schema.names):
            source.schema = earlier.schema_
        else:
            raise ValueError("warm_start needs the columns of the last fit. Set it to False.")
        self.schema_, by_class = source.schema, None
        if source.classes is not None:
            self.classes_ = source.classes
            if self.class_weight is not None:
                by_class = class_weights(self.class_weight, source.classes, source.class_counts)
        if weight is not None or by_class is not None:
            source.weigh(Weighing(source.target, weight, source.classes, by_class))
        self._boost(self._checked_params(), earlier, SourceRows(source, resources))
        self.traffic_ = dict(resources.traffic.counts)
        return self

    def _boost(self, params: BoostingParams, earlier: Self | None, rows: TrainingRows) -> None:
        n_threads, n_rows, validation = thread_count(self.n_jobs), rows.n_rows, rows.validation
        params = checks.with_constraints(params, self, self.schema_, self._n_classes)
        stops_early = checks.stops_early(self, n_rows, validation is not None)
        n_drawn = checks.n_held_out(self.validation_fraction, n_rows) if stops_early and not validation else 0
        n_all_rows = n_rows + (len(validation.y) if validation else 0)
        if n_all_rows > MAX_ROWS:
            raise ValueError(f"X has {n_all_rows:,} rows, and boosting takes at most {MAX_ROWS:,}.")
        if (rows.greatest_weight or 1.0) < _LEAST_GREATEST_WEIGHT:
            raise ValueError(f"Every sample_weight is below {_LEAST_GREATEST_WEIGHT}. Multiply them by a large number.")
        self.seed_ = earlier.seed_ if earlier else parameters.seed(self.random_state)

        binning, objective = plan_fit(params, rows, self._n_classes, n_threads)
        self.baseline_, self.link_ = objective.baseline, link_of(params.loss, len(objective.baseline))
        if earlier:
            self._check_continues(earlier, params)
            self.baseline_ = earlier.baseline_

        weights = [rows.greatest_weight, *([validation.greatest_weight] if validation else [])]
        job = Job(
            self.schema_,
            binning,
            params,
            n_rows,
            n_all_rows,
            n_drawn,
            self.seed_,
            any(weights),
            self.baseline_,
            Predictor(earlier.trees_, self.schema_) if earlier else None,
        )
        scores = (earlier._scores() if earlier else []) if stops_early else None
        scorer = Scorer(self, rows, job, n_threads) if stops_early and self.scoring != "loss" else None
        weight_scale = 1 / power_of_two_above(max(weight or 1.0 for weight in weights))
        with rows.learner(job) as learner:
            booster = Booster(learner, objective, params, n_all_rows, weight_scale, self.seed_)
            may_use_all = self.early_stopping == "auto" and n_drawn > 0 and not (self.warm_start or scorer)
            booster.run(earlier.n_iter_ if earlier else 0, scores, scorer, may_use_all)
        self._adopt(booster.trees, scores, earlier)

    @property
    def _n_classes(self) -> int:
        return len(self.classes_) if is_classifier(self) else 0

    def _adopt(self, trees: list[ListedTree], scores: list[list[float]] | None, earlier: Self | None) -> None:
        self.trees_ = (*(earlier.trees_ if earlier else ()), *build_trees(trees, self.schema_.nominal))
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
            table = checks.with_categories(self._training_table(X), X, self.categorical_features)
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


def fit_source(model: GradientBoosting, source: FileSource, resources: Resources) -> None:
    """`fit_table`, for a caller that has opened the file itself."""
    model._checked_params()
    model._fit_source(None, source, resources)


def _with_weight(rows: LabelledRows) -> LabelledRows:
    return rows if rows.weights is None else rows.with_rows(np.flatnonzero(rows.weights))
