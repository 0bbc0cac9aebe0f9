"""What bagging and forests share: members fitted to samples, their mean, and its out-of-bag estimates."""

import dataclasses
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.engine.predictor import Transform
from fastmine.engine.training import Sample, TrainingData
from fastmine.ensemble.base import Ensemble
from fastmine.ensemble.intervals import Calibration, calibrate, calibration_rows, can_calibrate
from fastmine.ensemble.members import Members
from fastmine.ensemble.packed_members import MemberCollector
from fastmine.ensemble.sampling import RowSampler, member_seeds
from fastmine.ensemble.training import trainer_for
from fastmine.table import Schema, Table, encode_labels, encode_values, encode_weights
from fastmine.table.encoding import match_columns
from fastmine.table.sources import open_source, shuffle_column
from fastmine.table.targets import frequencies
from fastmine.tree.cart import DecisionTreeRegressor

# A sample may have as many rows as the larger of these allows.
_MOST_DRAWS = 10_000_000
_MOST_DRAWS_PER_ROW = 100


class _EarlierFit(NamedTuple):
    """What a warm start goes on from."""

    members: Members
    sampler: RowSampler
    seeds: list[int]

    def check_resumable(self, data: TrainingData, sampler: RowSampler, n_members: int) -> None:
        if n_members < len(self.seeds):
            parameters.refuse("n_estimators", n_members, f"at least the {len(self.seeds)} fitted, with warm_start")
        pairs: list[Any] = [
            (self.members.classes, data.classes),
            *zip(vars(self.sampler).values(), vars(sampler).values(), strict=True),
        ]
        if not (_same_columns(self.members.schema, data.table.schema) and all(np.array_equal(*pair) for pair in pairs)):
            raise ValueError(
                "warm_start adds members on the same table, classes, weights and sampling. Set it to False."
            )


@fill_doc()
class Averaging(Ensemble):
    bootstrap: bool
    max_samples: int | float | None
    oob_score: bool | Callable[..., float]
    verbose: int
    warm_start: bool

    sampler_: RowSampler
    seeds_: np.ndarray

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the members, each to its own sample. With `bootstrap`, a row's weight is its chance of being drawn.

        {weighted_fit}
        """
        if not isinstance(self.verbose, bool):
            parameters.integer("verbose", self.verbose, 0)
        resumes = parameters.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        earlier = _EarlierFit(self.members_, self.sampler_, self.seeds_.tolist()) if resumes else None
        return self._fit(X, y, sample_weight, earlier)

    @all_or_nothing
    def _fit(self, X: Any, y: Any, sample_weight: Any, earlier: _EarlierFit | None) -> Self:
        learner, n_members = self._learner(), self._n_members()
        wants_oob = callable(self.oob_score) or parameters.flag("oob_score", self.oob_score)
        data = self._training_data(X, y)
        n_columns, weights = data.table.n_columns, self._row_weights(data, sample_weight)
        self.sampler_ = sampler = self._sampler(data.table.n_rows, weights)
        n_available = sampler.n_rows if weights is None else np.count_nonzero(weights)
        takes_all_rows = not sampler.replace and sampler.n_draws >= n_available
        if wants_oob and takes_all_rows:
            raise parameters.ParameterError("oob_score needs rows that are left out. Set bootstrap=True.")
        seeds, columns = [], []
        if earlier:
            earlier.check_resumable(data, sampler, n_members)
            seeds = earlier.seeds
            columns = list(map(earlier.members.columns_of, range(len(seeds))))
        new_seeds = member_seeds(parameters.seed(self.random_state), n_members)[len(seeds) :]
        trainer, columns_for = trainer_for(learner, data, self.n_jobs), cache(self._column_draws(n_columns))
        if takes_all_rows and weights is not None and not trainer.takes_weights:
            raise ValueError(f"{type(learner).__name__} takes no sample_weight. Set bootstrap=True to draw by weight.")

        # For prediction intervals, a regressor notes which of a few rows each sample leaves out.
        watched = calibration_rows(sampler) if data.classes is None and not takes_all_rows else None
        draws: dict[int, np.ndarray] = {}

        def sample_for(seed: int) -> Sample:
            if takes_all_rows and weights is not None:
                return Sample(seed, weights, columns_for(seed))
            counts = sampler.counts(seed)
            if watched is not None:
                draws[seed] = counts.take(watched)
            return Sample(seed, self._member_weights(data, counts), columns_for(seed))

        every = np.arange(n_columns)
        columns += [
            every if own is None or len(own) == n_columns else np.sort(own) for own in map(columns_for, new_seeds)
        ]
        seen = None if all(len(own) == n_columns for own in columns) else tuple(columns)
        collector = MemberCollector(self.schema_, data.classes, seen, n_members)
        if earlier:
            collector.add(0, earlier.members.members)
        with progress("fitting members", len(new_seeds), verbose=bool(self.verbose)) as advance:

            def keep(first: int, members: list[Any]) -> None:
                collector.add(len(seeds) + first, members)
                advance(len(members))

            trainer.fit_all(sample_for, new_seeds, keep)
        self.seeds_ = np.array(seeds + new_seeds, np.int64)
        self.members_ = Members(collector.finish(trainer.n_threads), self.schema_, data.classes, seen)
        if watched is not None and can_calibrate(self.members_):
            draws.update({seed: sampler.counts(seed).take(watched) for seed in seeds})  # of a warm start
            left_out = np.array([draws[seed] for seed in seeds + new_seeds]) == 0
            table, own_weights = data.table.with_rows(watched), None if weights is None else weights[watched]
            self.calibration_ = calibrate(
                self.members_, table, data.y[watched], own_weights, left_out, trainer.n_threads
            )
        if wants_oob:
            outputs = self._out_of_bag(X, data.table, self._left_out())
            self.oob_score_ = self._oob_score(data.y, outputs)
            self._keep_oob(outputs)
        return self

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each member was fitted on, as often as each was drawn."""
        self._require_fitted()
        return [np.arange(self.sampler_.n_rows).repeat(self.sampler_.counts(seed)) for seed in self.seeds_.tolist()]

    def oob_importances(self, X: Any, y: Any, n_repeats: int = 1) -> pd.Series:
        """How far the out-of-bag score drops when each column is shuffled.

        Unlike `feature_importances_`, this does not favour columns with many values.

        Parameters
        ----------
        X, y : array-like or frame
            The training rows, in their order.
        n_repeats : int, default=1
            The number of shuffles to average.

        Returns
        -------
        Series
            The drop in score, by column.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(500, function=1, random_state=0)
        >>> fastmine.RandomForestClassifier(20, random_state=0).fit(X, y).oob_importances(X, y).idxmax()
        'age'
        """
        table, n_repeats = self._query_table(X), parameters.integer("n_repeats", n_repeats, 1)
        if table.n_rows != self.sampler_.n_rows:
            raise ValueError(f"X has {table.n_rows:,} rows. Pass the {self.sampler_.n_rows:,} that were fitted.")
        if (classes := self.members_.classes) is None:
            truth = encode_values(y, table.n_rows)
        else:
            found, labels = encode_labels(y, table.n_rows, partial=True)
            if not np.array_equal(found, classes):
                raise ValueError("y has other classes than the model. Pass the target that was fitted.")
            truth = labels
        left_out, positions = self._left_out(), match_columns(self.schema_, open_source(X))
        score = self._oob_score(truth, self._out_of_bag(X, table, left_out))
        generator, drops = np.random.default_rng(self.seeds_[0]), np.zeros(table.n_columns)
        used = np.arange(table.n_rows) if self.sampler_.weights is None else np.flatnonzero(self.sampler_.weights)
        with progress("shuffling columns", n_repeats * table.n_columns) as advance:
            for column in np.tile(np.arange(table.n_columns), n_repeats):
                rows = np.arange(table.n_rows)
                rows[used] = generator.permutation(used)
                shuffled = shuffle_column(X, positions[column], rows)
                drops[column] += score - self._oob_score(
                    truth, self._out_of_bag(shuffled, self._query_table(shuffled), left_out)
                )
                advance(1)
        return pd.Series(drops / n_repeats, self.schema_.names, name="importance")

    def migrate_state(self) -> None:
        """Releases before 0.4.0 saved every tree whole."""
        old = vars(self).get("members_")
        if isinstance(old, Members) and not old.packed:
            collector = MemberCollector(old.schema, old.classes, old.columns, len(old.members))
            for index, member in enumerate(old.members):
                collector.add(index, [member])
            self.members_ = dataclasses.replace(old, members=collector.finish(1))

    def check_state(self) -> None:
        super().check_state()
        seeds = np.asarray(self.seeds_)
        if not isinstance(self.sampler_, RowSampler) or seeds.dtype != np.int64 or seeds.shape != (len(self),):
            raise ValueError("the ensemble's samples do not fit its members")
        if self.members_.votes is not None:
            raise ValueError("the members of a mean have votes")

    def _score_lines(self) -> list[str]:
        return [f"Out-of-bag score: {self.oob_score_:.4g}"] if "oob_score_" in vars(self) else []

    def _row_weights(self, data: TrainingData, sample_weight: Any) -> np.ndarray | None:
        return encode_weights(sample_weight, data.table.n_rows)

    def _member_weights(self, data: TrainingData, counts: np.ndarray) -> np.ndarray:
        """A member's weights, from how often each row was drawn."""
        return counts

    def _column_draws(self, n_columns: int) -> Callable[[int], np.ndarray | None]:
        """A function from a member's seed to its columns."""
        raise NotImplementedError

    def _sampler(self, n_rows: int, weights: np.ndarray | None) -> RowSampler:
        replace, wanted = parameters.flag("bootstrap", self.bootstrap), self.max_samples
        n_draws = available = n_rows if weights is None else int(np.count_nonzero(weights))
        if parameters.is_integer(wanted):
            n_draws = parameters.integer("max_samples", wanted, 1)
        elif wanted is not None:
            if not parameters.is_number(wanted) or not 0 < wanted < math.inf:
                parameters.refuse("max_samples", wanted, "None, a number of rows, or a fraction of them above 0")
            counted = frequencies(weights) if replace else None
            n_draws = max(1, int(min(wanted * float(available if counted is None else counted.sum()), 2**63)))
        most = max(_MOST_DRAWS, _MOST_DRAWS_PER_ROW * available) if replace else available
        if n_draws > most:
            raise parameters.ParameterError(
                f"max_samples={wanted!r} asks for {n_draws:,} rows, and at most {most:,} can be drawn. Lower it."
            )
        return RowSampler(n_rows, n_draws, replace, None if weights is None else weights.copy())

    def _mean(self, X: Any, finish: Transform = np.asarray) -> np.ndarray:
        count = len(self)
        return self.members_.total(*self._query(X), finish=lambda total: finish(np.divide(total, count, out=total)))

    def _left_out(self) -> np.ndarray:
        """By member and row, whether the row was not drawn."""
        seeds, n_threads = self.seeds_.tolist(), threads.thread_count(self.n_jobs)
        left_out = np.empty((len(seeds), self.sampler_.n_rows), bool)
        threads.run(
            lambda at: np.equal(self.sampler_.counts(seeds[at]), 0, out=left_out[at]), range(len(seeds)), n_threads
        )
        return left_out

    def _out_of_bag(self, X: Any, table: Table, left_out: np.ndarray) -> np.ndarray:
        """Each row's mean output from the members that did not see it; NaN if all did."""
        total = self.members_.total(X, table, threads.thread_count(self.n_jobs), left_out)
        with np.errstate(invalid="ignore"):
            return total / left_out.sum(axis=0, dtype=np.int32)[:, None]

    def _oob_score(self, y: np.ndarray, outputs: np.ndarray) -> float:
        weights, classes = self.sampler_.weights, self.members_.classes
        scored = ~np.isnan(outputs[:, 0]) & (True if weights is None else weights > 0)
        if not scored.any():
            raise ValueError("No row was left out of any sample. Set bootstrap=True, or raise n_estimators.")
        truth = y[scored]
        predicted = outputs[scored, 0] if classes is None else outputs[scored].argmax(axis=1)
        if callable(self.oob_score):
            if classes is not None:
                truth, predicted = classes[truth], classes[predicted]
            return float(self.oob_score(truth, predicted))
        from sklearn.metrics import accuracy_score, r2_score  # slow to import

        return float((r2_score if classes is None else accuracy_score)(truth, predicted))

    def _keep_oob(self, outputs: np.ndarray) -> None:
        raise NotImplementedError


def _same_columns(earlier: Schema, new: Schema) -> bool:
    """A loaded model has no categories for a column that it did not use."""
    if (earlier.names, earlier.named) != (new.names, new.named):
        return False
    pairs = zip(earlier.columns, new.columns, strict=True)
    return all(old in (column, dataclasses.replace(column, categories=())) for old, column in pairs)


@fill_doc()
class AveragingClassifier(ClassifierMixin, Averaging):
    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the members' probabilities, or their share of the votes if they give none.

        {predict_proba}
        """
        return self._mean(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The natural logarithm of `predict_proba`.

        {predict_proba}
        """
        with np.errstate(divide="ignore"):
            return np.log(self._mean(X))

    def predict(self, X: Any) -> np.ndarray:
        """The class with the greatest mean probability.

        {predict}
        """
        return self.classes_.take(self._mean(X, lambda means: means.argmax(axis=1)))

    def _keep_oob(self, outputs: np.ndarray) -> None:
        self.oob_decision_function_ = outputs


@fill_doc()
class AveragingRegressor(RegressorMixin, Averaging):
    calibration_: Calibration | None = None

    def predict(self, X: Any) -> np.ndarray:
        """The mean of the members' predictions.

        {predict}
        """
        return self._mean(X)[:, 0]

    def _bags_cart(self) -> bool:
        return type(getattr(self, "estimator", None)) in (type(None), DecisionTreeRegressor)

    @available_if(_bags_cart)
    def predict_interval(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """Predicts each row, with bounds for a new target there.

        Parameters
        ----------
        {X_query}
        level : float, default=0.95
            The share of new rows, drawn as the training rows were, whose targets should lie within their bounds.

        Returns
        -------
        DataFrame
            Each row's `prediction`, `lower` and `upper`.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[row] for row in range(60)], [row + row % 7 for row in range(60)]
        >>> fastmine.RandomForestRegressor(random_state=0).fit(X, y).predict_interval([[30]], level=0.9).round()
           prediction  lower  upper
        0        32.0   27.0   35.0
        """
        level = parameters.number("level", level, 0, 1, strict=True)
        if not can_calibrate(self._members()):
            raise ValueError(
                "predict_interval needs members that are fastmine's DecisionTreeRegressor, without prune, and that "
                "each see every column. Use the default estimator and max_features, or RandomForestRegressor."
            )
        if self.calibration_ is None:
            raise ValueError(
                "predict_interval needs out-of-bag errors, and this model has none: too few rows were left out of its "
                "samples, or it was fitted before fastmine 0.4.0. Fit it again, with bootstrap=True and enough members."
            )
        X, table, n_threads = self._query(X)
        predicted = self.members_.total(X, table, n_threads) / len(self)
        bounds = predicted + self.calibration_.bounds(self.members_, table, level, n_threads)
        bounds = np.maximum(bounds, np.minimum(predicted, self.calibration_.least))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(np.hstack([predicted, bounds]), index, ["prediction", "lower", "upper"], copy=False)

    def _keep_oob(self, outputs: np.ndarray) -> None:
        self.oob_prediction_ = outputs[:, 0]
