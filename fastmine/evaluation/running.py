"""Fits a model to each fold and predicts the fold's test rows: on threads, or on joblib's workers."""

import contextlib
import copy
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.base import clone

from fastmine.base import is_ours, takes_prepared
from fastmine.core import extras, threads
from fastmine.core.progress import progress
from fastmine.core.protocols import HasLeaves
from fastmine.engine.training import TrainingData
from fastmine.evaluation import decisions, scorers, shortcuts
from fastmine.evaluation.folds import Folds
from fastmine.evaluation.models import ready, weight_keyword
from fastmine.evaluation.rows import EvaluationData
from fastmine.table import encode
from fastmine.tree.base import takes_tables


class EvaluationJob(NamedTuple):
    """Its fits are numbered as the folds. One more, on all rows, follows if the estimate has a share of training."""

    name: str
    model: Any
    data: EvaluationData
    folds: Folds
    scorer: Callable[..., float] | None
    seed: int
    keeps_probabilities: bool
    decision: decisions.Decision | None = None  # if the measures of two classes are wanted

    @property
    def pools_predictions(self) -> bool:
        return scorers.needs_pooling(self.scorer, self.folds, self.data.labels)

    @property
    def asks_probabilities(self) -> bool:
        return self.keeps_probabilities or (scorers.needs_probabilities(self.scorer) and self.pools_predictions)

    @property
    def positive_class(self) -> Any:
        if self.decision is None or self.data.classes is None:
            return scorers.positive_class(self.scorer)
        return scorers.plain_label(self.data.classes[self.decision.positive])

    @property
    def n_fits(self) -> int:
        return len(self.folds) + 1 if self.folds.training_share else len(self.folds)

    def rows(self, fit: int) -> tuple[np.ndarray, np.ndarray]:
        if fit == len(self.folds):
            return np.arange(self.data.n_rows), np.arange(self.data.n_rows)
        return self.folds.train(fit), self.folds.test(fit)

    @property
    def needs_one_fit(self) -> bool:
        if not (self.folds.leaves_one_out and shortcuts.leaves_one_out(self.model) and self.data.allows_shortcuts):
            return False
        return (self.scorer is None or self.pools_predictions) and not self.asks_probabilities and self.decision is None


@dataclass
class FoldResults:
    """Of consecutive fits."""

    predictions: np.ndarray  # encoded, end to end
    fit_seconds: list[float]
    predict_seconds: list[float]
    scores: list[float] = field(default_factory=list)  # the scorer's
    probabilities: list[np.ndarray] = field(default_factory=list)  # each fit's, if asked for
    size_bytes: int | None = None  # these two are the first model's
    n_leaves: int | None = None
    positive_scores: list[np.ndarray] = field(default_factory=list)  # each fit's, for a decision between two classes
    thresholds: list[float] = field(default_factory=list)  # each fit's, for a decision with costs
    has_probabilities: bool = False  # whether those scores are probabilities


def run_jobs(jobs: list[EvaluationJob], n_jobs: int | None, backend: str | None) -> list[FoldResults | Exception]:
    """The outcome of each job, or the error of its first fit that failed."""
    n_threads = threads.thread_count(n_jobs)
    if backend == "dask":
        extras.require("distributed", "dask")
    with joblib.parallel_config(backend) if backend is not None else contextlib.nullcontext():
        has_workers = not getattr(joblib.parallel.get_active_backend(prefer="threads")[0], "uses_threads", False)
        # Others' models may share a random generator or other state, so they get processes, and only on request.
        on_workers = [has_workers or (n_jobs is not None and n_threads > 1 and not is_ours(job.model)) for job in jobs]
        sent = iter(_on_workers([job for job, is_sent in zip(jobs, on_workers, strict=True) if is_sent], n_jobs))
    outcomes = [
        next(sent) if is_sent else _attempt(job, range(job.n_fits), n_threads if is_ours(job.model) else 1, n_jobs)
        for job, is_sent in zip(jobs, on_workers, strict=True)
    ]
    return list(map(_scored, jobs, outcomes))


def _on_workers(jobs: list[EvaluationJob], n_jobs: int | None) -> list[FoldResults | Exception]:
    if not jobs:
        return []
    n_jobs = n_jobs or joblib.parallel.get_active_backend()[1] or -1
    n_workers = max(1, joblib.effective_n_jobs(n_jobs))
    shares = [
        threads.spans(job.n_fits, job.n_fits if job.needs_one_fit else -(-job.n_fits // n_workers)) for job in jobs
    ]
    tasks = [(job, range(span.start, span.stop)) for job, spans in zip(jobs, shares, strict=True) for span in spans]
    done = iter(joblib.Parallel(n_jobs, batch_size=1)(joblib.delayed(_attempt_on_worker)(*task) for task in tasks))
    outcomes: list[FoldResults | Exception] = []
    for spans in shares:
        parts = [next(done) for _ in spans]
        outcomes.append(next((part for part in parts if isinstance(part, Exception)), None) or _joined(parts))
    return outcomes


def _attempt_on_worker(job: EvaluationJob, fits: range) -> FoldResults | Exception:
    outcome = _attempt(job, fits, 1, None)
    if isinstance(outcome, Exception):
        try:
            pickle.loads(pickle.dumps(outcome))
        except Exception:  # it would break the pool on its way back
            return RuntimeError(f"{type(outcome).__name__}: {outcome}")
    return outcome


def _attempt(job: EvaluationJob, fits: Sequence[int], n_threads: int, n_jobs: int | None) -> FoldResults | Exception:
    try:
        job = job._replace(model=ready(job.model, job.data.task, job.seed))
        if n_jobs is not None and is_ours(job.model) and getattr(job.model, "n_jobs", 1) is None:
            job.model.set_params(n_jobs=n_jobs)
        outcome = _leave_one_out(job, n_threads) if job.needs_one_fit else None
        return outcome or _refit(job, fits, n_threads)
    except Exception as error:
        return error


def _fitter(job: EvaluationJob, n_fits: int) -> tuple[Callable[[np.ndarray], Any], Callable[[np.ndarray], Any]]:
    """Two functions of rows: for a model fitted to them, and for their inputs in the form that it takes best."""
    model, data = job.model, job.data
    if n_fits > 1 and takes_tables(model) and data.allows_shortcuts:
        table = encode(data.X, threads.thread_count(job.model.n_jobs))
        trainer = model._trainer(TrainingData(data.X, table, data.truth, data.classes, data.y), model.n_jobs)
        return trainer.fit_fold, table.with_rows

    keyword = "" if data.weights is None else weight_keyword(model)
    if takes_prepared(model):
        inputs, targets = data.prepared.take, data.numbered_y.take

        def fit_prepared(rows: np.ndarray) -> Any:
            return copy.deepcopy(model).fit(inputs(rows), targets(rows), **data.weighting(rows, keyword))

        return fit_prepared, inputs

    def fit(rows: np.ndarray) -> Any:
        fresh = clone(model, safe=False)
        fresh.fit(data.inputs(rows), data.targets(rows), **data.weighting(rows, keyword))
        return fresh

    return fit, data.inputs


def _refit(job: EvaluationJob, fits: Sequence[int], n_threads: int) -> FoldResults:
    data, start = job.data, time.perf_counter()
    fitted_to, inputs = _fitter(job, len(fits))
    shared_seconds = (time.perf_counter() - start) / len(fits)
    scorer = None if job.pools_predictions else job.scorer
    asks_probabilities = job.asks_probabilities

    def scores_of(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        assert job.decision is not None
        return decisions.positive_scores(fitted_to(train), inputs(test), len(test), data, job.decision.positive)

    def try_fold(fit: int) -> FoldResults:
        train, test = job.rows(fit)
        start = time.perf_counter()
        try:
            model = fitted_to(train)
            fit_seconds = time.perf_counter() - start + shared_seconds
            sizes = _sizes(model) if fit == 0 else ()
            X = inputs(test)
            start = time.perf_counter()
            predictions = model.predict(X)
            predict_seconds = time.perf_counter() - start
            predictions = data.encode_predictions(predictions, len(test))
            scores = [scorers.of_fold(scorer, model, data, test)] if scorer else []
            shares = [data.encode_probabilities(model, X, len(test))] if asks_probabilities else []
            found = FoldResults(predictions, [fit_seconds], [predict_seconds], scores, shares, *sizes)
            if decision := job.decision:
                found.positive_scores = [
                    shares[0][:, decision.positive].clip(0, 1)
                    if shares
                    else decisions.positive_scores(model, X, len(test), data, decision.positive)
                ]
                found.has_probabilities = decisions.has_probabilities(model)
            if decision and decision.costs is not None:
                found.thresholds = [
                    decisions.inner_threshold(scores_of, train, data, job.folds.groups, decision, job.seed)
                ]
        except Exception as error:
            error.add_note(f"While evaluating {job.name} on fold {fit}. Any row number counts that fold's rows.")
            raise
        advance(1)
        return found

    # With far fewer fits than threads, the threads do more good inside each fit.
    if 3 * len(fits) <= n_threads:
        n_threads = 1
    n_threads = threads.useful_threads(n_threads, data.n_cells, nanoseconds_each=30)
    with progress(job.name, len(fits)) as advance:
        return _joined(threads.run(try_fold, fits, n_threads))


def _leave_one_out(job: EvaluationJob, n_threads: int) -> FoldResults | None:
    data, everything = job.data, np.arange(job.data.n_rows)
    start = time.perf_counter()
    X, y = data.prepared.take(everything), data.numbered_y.take(everything)
    model: shortcuts.LeavesOneOut = clone(job.model).fit(X, y)
    fit_seconds = time.perf_counter() - start
    sizes = _sizes(model)
    start = time.perf_counter()
    if (found := model._leave_one_out(X, y)) is None:
        return None
    predict_seconds = (time.perf_counter() - start) / data.n_rows
    answers, needs_refit = (part[job.folds.tested] for part in found)
    predictions = np.empty(data.n_rows, data.truth.dtype)
    predictions[~needs_refit] = data.encode_predictions(answers[~needs_refit], int((~needs_refit).sum()))
    if needs_refit.any():
        predictions[needs_refit] = _refit(job, np.flatnonzero(needs_refit).tolist(), n_threads).predictions
    return FoldResults(predictions, [fit_seconds], [predict_seconds], [], [], *sizes)


def _joined(parts: list[FoldResults]) -> FoldResults:
    return FoldResults(
        np.concatenate([part.predictions for part in parts]),
        [seconds for part in parts for seconds in part.fit_seconds],
        [seconds for part in parts for seconds in part.predict_seconds],
        [score for part in parts for score in part.scores],
        [shares for part in parts for shares in part.probabilities],
        parts[0].size_bytes,
        parts[0].n_leaves,
        [scores for part in parts for scores in part.positive_scores],
        [threshold for part in parts for threshold in part.thresholds],
        all(part.has_probabilities for part in parts),
    )


def _scored(job: EvaluationJob, outcome: FoldResults | Exception) -> FoldResults | Exception:
    """Adds the scores that no single fold could give."""
    if isinstance(outcome, FoldResults) and job.scorer is not None and job.pools_predictions:
        answers = outcome.probabilities if scorers.needs_probabilities(job.scorer) else [outcome.predictions]
        try:
            outcome.scores = scorers.pooled_scores(job.scorer, job.data, job.folds, np.concatenate(answers))
        except Exception as error:
            return error
    return outcome


def _sizes(model: Any) -> tuple[int | None, int | None]:
    """The bytes of its pickle, counted without copying large arrays, and its leaves if it is a tree."""
    n_leaves = int(model.get_n_leaves()) if isinstance(model, HasLeaves) else None
    buffers: list[pickle.PickleBuffer] = []
    try:
        rest = pickle.dumps(model, 5, buffer_callback=buffers.append)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):  # it holds a lambda, say
        return None, n_leaves
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers), n_leaves
