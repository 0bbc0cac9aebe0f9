"""Fits a model to each fold and predicts the fold's test rows: on threads, or on joblib's workers."""

import contextlib
import copy
import pickle
import time
import traceback
import warnings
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
from fastmine.evaluation import decisions, preparation, scorers, shortcuts, sizing
from fastmine.evaluation.checkpoint import Checkpoint, CheckpointError
from fastmine.evaluation.fingerprint import fingerprint
from fastmine.evaluation.folds import Folds
from fastmine.evaluation.models import ready, weight_keyword
from fastmine.evaluation.rows import EvaluationData
from fastmine.linear import DependentColumnWarning
from fastmine.table import encode
from fastmine.tree.base import takes_tables


class EvaluationJob(NamedTuple):
    """Its fits are numbered as the folds. One more, on all rows, follows if the estimate has a share of training."""

    name: str
    model: Any
    data: EvaluationData
    folds: Folds
    scorers: dict[str, Callable[..., float]]  # of the measures that are not built in
    seed: int
    keeps_probabilities: bool
    decision: decisions.Decision | None = None  # if the measures of two classes are wanted

    @property
    def pooled(self) -> list[str]:
        """The scorers that are given all predictions together."""
        return [name for name, one in self.scorers.items() if scorers.needs_pooling(one, self.folds, self.data.labels)]

    @property
    def asks_probabilities(self) -> bool:
        return self.keeps_probabilities or any(scorers.needs_probabilities(self.scorers[name]) for name in self.pooled)

    @property
    def positive_class(self) -> Any:
        if self.decision is None or self.data.classes is None:
            return next((one for one in map(scorers.positive_class, self.scorers.values()) if one is not None), None)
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
        return len(self.pooled) == len(self.scorers) and not self.asks_probabilities and self.decision is None


@dataclass
class FoldResults:
    """Of consecutive fits."""

    predictions: np.ndarray  # encoded, end to end
    fit_seconds: list[float]
    predict_seconds: list[float]
    scores: dict[str, list[float]] = field(default_factory=dict)  # each scorer's
    probabilities: list[np.ndarray] = field(default_factory=list)  # each fit's, if asked for
    size_bytes: int | None = None  # these two are the first model's
    n_leaves: int | None = None
    positive_scores: list[np.ndarray] = field(default_factory=list)  # each fit's, for a decision between two classes
    thresholds: list[float] = field(default_factory=list)  # each fit's, for a decision with costs
    has_probabilities: bool = False  # whether those scores are probabilities
    preparation: str | None = None  # what the table went through for another library's model


class _Run:
    """A job and its finished fits. With a checkpoint, it starts from those that are there, and adds its own."""

    def __init__(self, job: EvaluationJob, checkpoint: Checkpoint | None) -> None:
        self.job, self.checkpoint = job, checkpoint
        self.parts: dict[range, FoldResults] = {}
        self.error: Exception | None = None
        if checkpoint is not None:
            try:
                self.key = _fingerprint(job)
            except ValueError as error:
                self.checkpoint = None
                warnings.warn(f"{job.name} is not kept, as a change to it would go unseen: {error}", stacklevel=2)
            else:
                self.parts = {fits: FoldResults(**fields) for fits, fields in checkpoint.read(self.key).items()}

    @property
    def missing(self) -> Sequence[int]:
        everything = range(self.job.n_fits)
        return sorted(set(everything).difference(*self.parts)) if self.parts else everything

    def keep(self, fits: range, results: FoldResults) -> None:
        if self.checkpoint is not None:
            self.checkpoint.write(self.key, fits, vars(results))
        self.parts[fits] = results

    def outcome(self) -> FoldResults | Exception:
        if self.error is not None:
            return self.error
        results = _joined([self.parts[fits] for fits in sorted(self.parts, key=lambda fits: fits.start)])
        results.preparation = preparation.description(self.job.model)
        return _scored(self.job, results)


def _fingerprint(job: EvaluationJob) -> str:
    """Of all that decides a fit's results. The job's name does not."""
    try:
        model = ready(job.model, job.data.task, job.seed)
    except Exception:  # it fails again when it runs, and is reported then
        return ""
    folds = job.folds.tested, job.folds.starts, job.folds.trains, job.folds.groups
    return fingerprint(model, job.data.fingerprint, folds, job.scorers, job.seed, job.keeps_probabilities, job.decision)


def run_jobs(
    jobs: list[EvaluationJob], n_jobs: int | None, backend: str | None, checkpoint: Checkpoint | None = None
) -> list[FoldResults | Exception]:
    """The outcome of each job, or the error of its first fit that failed.

    Another library's model that refuses the table is run again behind each preparation, until it takes one.
    """
    runs = [_Run(job, checkpoint) for job in jobs]
    _finish(runs, n_jobs, backend)
    untried = {
        at: preparation.preparations(run.job.model, run.job.data)
        for at, run in enumerate(runs)
        if preparation.may_be_refusal(run.error)
    }
    while again := [at for at, ways in untried.items() if ways and preparation.may_be_refusal(runs[at].error)]:
        for at in again:
            runs[at] = _Run(jobs[at]._replace(model=untried[at].pop(0)), checkpoint)
        _finish([runs[at] for at in again], n_jobs, backend)
    return [run.outcome() for run in runs]


def _finish(runs: list[_Run], n_jobs: int | None, backend: str | None) -> None:
    n_threads, runs = threads.thread_count(n_jobs), [run for run in runs if run.missing]
    if backend == "dask":
        extras.require("distributed", "dask")
    with joblib.parallel_config(backend) if backend is not None else contextlib.nullcontext():
        has_workers = not getattr(joblib.parallel.get_active_backend(prefer="threads")[0], "uses_threads", False)
        # Others' models may share a random generator or other state, so they get processes, and only on request.
        wants_workers = n_jobs is not None and n_threads > 1
        if sent := [run for run in runs if has_workers or (wants_workers and not is_ours(run.job.model))]:
            _on_workers(sent, n_jobs)
    # Every fold would warn, of coefficients that nobody sees.
    with warnings.catch_warnings(action="ignore", category=DependentColumnWarning):
        for run in runs:
            if run not in sent:
                run.error = _attempt(run, run.missing, n_threads if is_ours(run.job.model) else 1, n_jobs)


def _on_workers(runs: list[_Run], n_jobs: int | None) -> None:
    backend, configured = joblib.parallel.get_active_backend()
    n_jobs = n_jobs or configured or -1
    n_workers = max(1, joblib.effective_n_jobs(n_jobs))

    def shares(run: _Run) -> list[Sequence[int]]:
        fits = run.missing
        size = 1 if run.checkpoint else -(-len(fits) // n_workers)  # a fit is saved only once it has come back
        return [fits] if run.job.needs_one_fit else [fits[span] for span in threads.spans(len(fits), size)]

    tasks = [(at, run.job, fits) for at, run in enumerate(runs) for fits in shares(run)]
    at_once = any(run.checkpoint for run in runs) and backend.supports_return_generator
    pool = joblib.Parallel(n_jobs, batch_size=1, return_as="generator_unordered" if at_once else "list")
    errors = {}
    for at, first, parts, error in pool(joblib.delayed(_attempt_on_worker)(*task) for task in tasks):
        for fits, results in parts.items():
            runs[at].keep(fits, results)
        if error is not None:
            errors[at, first] = error
    for at, first in sorted(errors, reverse=True):
        runs[at].error = errors[at, first]


def _attempt_on_worker(
    at: int, job: EvaluationJob, fits: Sequence[int]
) -> tuple[int, int, dict[range, FoldResults], Exception | None]:
    run = _Run(job, None)
    error = _attempt(run, fits, 1, None)
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:  # it would break the pool on its way back
        kind = ValueError if preparation.may_be_refusal(error) else RuntimeError
        error = kind(f"{type(error).__name__}: {error}")
    return at, fits[0], run.parts, error


def _attempt(run: _Run, fits: Sequence[int], n_threads: int, n_jobs: int | None) -> Exception | None:
    try:
        job = run.job._replace(model=ready(run.job.model, run.job.data.task, run.job.seed))
        if n_jobs is not None and is_ours(job.model) and getattr(job.model, "n_jobs", 1) is None:
            job.model.set_params(n_jobs=n_jobs)
        if len(fits) == job.n_fits and job.needs_one_fit and (results := _leave_one_out(job, n_threads)):
            run.keep(range(job.n_fits), results)
        else:
            _refit(job, fits, n_threads, run.keep)
    except CheckpointError:
        raise
    except Exception as error:
        if preparation.may_be_refusal(error) and not is_ours(run.job.model):
            traceback.clear_frames(error.__traceback__)  # or each would hold on to a copy of the rows
        return error
    return None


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

    encodes = is_ours(model) or preparation.description(model) is not None
    inputs = data.prepared.take if encodes and data.prepared.has_times_among_text else data.inputs

    def fit(rows: np.ndarray) -> Any:
        fresh = clone(model, safe=False)
        fresh.fit(inputs(rows), data.targets(rows), **data.weighting(rows, keyword))
        return fresh

    return fit, inputs


def _refit(job: EvaluationJob, fits: Sequence[int], n_threads: int, keep: Callable[[range, FoldResults], None]) -> None:
    data, start = job.data, time.perf_counter()
    fitted_to, inputs = _fitter(job, len(fits))
    shared_seconds = (time.perf_counter() - start) / len(fits)
    of_folds = {name: scorer for name, scorer in job.scorers.items() if name not in job.pooled}
    asks_probabilities = job.asks_probabilities

    def scores_of(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        assert job.decision is not None
        return decisions.positive_scores(fitted_to(train), inputs(test), len(test), data, job.decision.positive)

    def try_fold(fit: int) -> None:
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
            scores = {name: [scorers.of_fold(scorer, model, data, test)] for name, scorer in of_folds.items()}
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
        keep(range(fit, fit + 1), found)
        advance(1)

    # With far fewer fits than threads, the threads do more good inside each fit.
    if 3 * len(fits) <= n_threads:
        n_threads = 1
    n_threads = threads.useful_threads(n_threads, data.n_cells, nanoseconds_each=30)
    if n_threads > 1 and not sizing.has_room_for(min(n_threads, len(fits)), job.model, data):
        n_threads = 1  # each fit then has all the threads
    with progress(job.name, len(fits)) as advance:
        threads.run(try_fold, fits, n_threads)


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
        _refit(
            job,
            np.flatnonzero(needs_refit).tolist(),
            n_threads,
            lambda fits, one: predictions.put(fits, one.predictions),
        )
    return FoldResults(predictions, [fit_seconds], [predict_seconds], {}, [], *sizes)


def _joined(parts: list[FoldResults]) -> FoldResults:
    return FoldResults(
        np.concatenate([part.predictions for part in parts]),
        [seconds for part in parts for seconds in part.fit_seconds],
        [seconds for part in parts for seconds in part.predict_seconds],
        {name: [score for part in parts for score in part.scores[name]] for name in parts[0].scores},
        [shares for part in parts for shares in part.probabilities],
        parts[0].size_bytes,
        parts[0].n_leaves,
        [scores for part in parts for scores in part.positive_scores],
        [threshold for part in parts for threshold in part.thresholds],
        all(part.has_probabilities for part in parts),
    )


def _scored(job: EvaluationJob, results: FoldResults) -> FoldResults | Exception:
    """Adds the scores that no single fold could give."""
    for name in job.pooled:
        scorer = job.scorers[name]
        answers = results.probabilities if scorers.needs_probabilities(scorer) else [results.predictions]
        try:
            results.scores[name] = scorers.pooled_scores(scorer, job.data, job.folds, np.concatenate(answers))
        except Exception as error:
            return error
    return results


def _sizes(model: Any) -> tuple[int | None, int | None]:
    """The bytes of its pickle, counted without copying large arrays, and its leaves if it is a tree."""
    n_leaves = int(model.get_n_leaves()) if isinstance(model, HasLeaves) else None
    buffers: list[pickle.PickleBuffer] = []
    try:
        rest = pickle.dumps(model, 5, buffer_callback=buffers.append)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):  # it holds a lambda, say
        return None, n_leaves
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers), n_leaves
