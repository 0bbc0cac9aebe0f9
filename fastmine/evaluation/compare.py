"""`compare`: several models on the same folds, ranked, and tested against the best."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

import fastmine
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.protocols import HasShape
from fastmine.evaluation import models as model_tools
from fastmine.evaluation.checkpoint import Checkpoint
from fastmine.evaluation.comparison import Comparison
from fastmine.evaluation.decisions import DecisionOptions
from fastmine.evaluation.docstrings import PARTS
from fastmine.evaluation.evaluate import RawData, plan_jobs
from fastmine.evaluation.folds import coarser
from fastmine.evaluation.many_series import SeriesComparison, compare_series, is_for_many_series
from fastmine.evaluation.running import EvaluationJob, run_jobs
from fastmine.evaluation.scorers import lacks_a_class
from fastmine.evaluation.sizing import default_models
from fastmine.evaluation.study import Study


class _Options(TypedDict, total=False):
    """The keywords of `compare`, for its overloads."""

    method: Any
    folds: int | None
    repeats: int | None
    test_size: float | None
    groups: Any
    sample_weight: Any
    scoring: Any
    positive_class: Any
    costs: Any
    probabilities: bool
    level: float
    task: Literal["classification", "regression"] | None
    random_state: Any
    n_jobs: int | None
    backend: str | None
    checkpoint: str | os.PathLike[str] | None


_DataSets = Mapping[Any, Sequence[Any]] | Sequence[Sequence[Any]]
_Series = HasShape | Sequence[float]


@overload  # spelt out, as Jedi does not complete the keys of _Options
def compare(
    models: Any,
    X: Any,
    y: Any,
    method: Any = "auto",
    *,
    folds: int | None = None,
    repeats: int | None = None,
    test_size: float | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    scoring: Any = None,
    positive_class: Any = None,
    costs: Any = None,
    probabilities: bool = False,
    level: float = 0.95,
    task: Literal["classification", "regression"] | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    backend: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Comparison: ...
@overload
def compare(models: Any = None, *, X: Any, y: Any, **options: Unpack[_Options]) -> Comparison: ...
@overload
def compare(models: Any = None, X: _DataSets = ..., **options: Unpack[_Options]) -> Study: ...
@overload
def compare(models: Any = None, X: _Series = ..., **options: Unpack[_Options]) -> Comparison | SeriesComparison: ...
@overload
def compare(models: Any = None, *, y: Any, **options: Unpack[_Options]) -> Comparison | SeriesComparison: ...
@fill_doc(**PARTS)
def compare(
    models: Any = None,
    X: Any = None,
    y: Any = None,
    method: Any = "auto",
    *,
    folds: int | None = None,
    repeats: int | None = None,
    test_size: float | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    scoring: Any = None,
    positive_class: Any = None,
    costs: Any = None,
    probabilities: bool = False,
    level: float = 0.95,
    task: Literal["classification", "regression"] | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    backend: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Comparison | Study | SeriesComparison:
    """Ranks models and a trivial baseline on the same folds, and tests which are worse than the best.

    Parameters
    ----------
    models : list or dict of estimators, default=None
        Models of any library, with their names if in a dict. None is fastmine's usual ones.
    X : table, or dict or list of data sets
        The raw table. Without `y`, several data sets, each (X, y) or (X, y, groups, sample_weight).
    y : array-like, default=None
        The target. Without `X`, a series to forecast, or a table with a column for each series.
    {options}
    checkpoint : str or path, default=None
        A file that keeps each finished fold. A later call takes from it those with the same rows, model and settings,
        and so resumes an interrupted run.

    Returns
    -------
    Comparison, Study or SeriesComparison
        For one data set, for several, or for many series.

    Examples
    --------
    {comparison}
    >>> result.best
    'tree'
    """
    level, seed = parameters.number("level", level, 0, 1, strict=True), parameters.seed(random_state)
    several = y is None and _are_data_sets(X)
    models = None if models is None else model_tools.named(models)
    if not several and is_for_many_series(models, X, y, scoring):
        unused = {"repeats": repeats, "groups": groups, "sample_weight": sample_weight, "backend": backend}
        unused["checkpoint"] = checkpoint
        return compare_series(models, X if y is None else y, method, folds, test_size, scoring, level, n_jobs, unused)
    data_sets = _data_sets(X, groups, sample_weight) if several else {"": RawData(X, y, groups, sample_weight)}
    models, found_task, note = _with_baseline(models, [(one.X, one.y) for one in data_sets.values()], task)
    options = {"folds": folds, "repeats": repeats, "test_size": test_size}
    method = list(method) if isinstance(method, Iterator) else method
    wanted = DecisionOptions(positive_class, costs, ranks=True)

    def plan(name: str, scoring: Any) -> tuple[list[EvaluationJob], list[str]]:
        try:
            return plan_jobs(models, data_sets[name], method, options, scoring, probabilities, found_task, seed, wanted)
        except (ValueError, TypeError) as error:
            if several:
                error.args = (f"In the data set {name!r}: {error}",)
            raise

    plans = [plan(name, scoring) for name in data_sets]
    if len({asked[0] for _, asked in plans}) > 1:  # only some have a rare class, and ranks need one measure for all
        takes_auc = all(asked[0] != "balanced_accuracy" and _suits_auc(jobs[0]) for jobs, asked in plans)
        plans = [plan(name, "AUC" if takes_auc else "balanced_accuracy") for name in data_sets]
    asked, saved = plans[0][1], None if checkpoint is None else Checkpoint(checkpoint)
    found = list(_comparisons([jobs for jobs, _ in plans], asked, level, n_jobs, backend, saved))
    for comparison in found:
        comparison.note = note
    if not several:
        return found[0]
    for_rare_class = scoring is None and asked[0] in ("AUC", "balanced_accuracy")
    return Study(dict(zip(data_sets, found, strict=True)), next(iter(models)), asked, for_rare_class)


def _suits_auc(job: EvaluationJob) -> bool:
    return job.decision is not None and not lacks_a_class(job.folds, job.data.truth)


def _comparisons(
    plans: list[list[EvaluationJob]],
    asked: list[str],
    level: float,
    n_jobs: int | None,
    backend: str | None,
    checkpoint: Checkpoint | None,
) -> Iterator[Comparison]:
    """Runs the jobs of all data sets together, which keeps a cluster busy."""
    checks = []
    for jobs in plans:
        folds = coarser(jobs[0].folds, jobs[0].data.labels, jobs[0].seed)
        checks.append([job._replace(folds=folds, keeps_probabilities=False) for job in jobs] if folds else [])
    pairs = list(zip(checks, plans, strict=True))
    outcomes = iter(run_jobs([job for check, jobs in pairs for job in (*check, *jobs)], n_jobs, backend, checkpoint))
    for check, jobs in pairs:
        ten_fold_check = Comparison(check, [next(outcomes) for _ in check], asked, level) if check else None
        yield Comparison(jobs, [next(outcomes) for _ in jobs], asked, level, ten_fold_check)


def _are_data_sets(X: Any) -> bool:
    if not isinstance(X, Mapping | list | tuple):
        return False
    parts = X.values() if isinstance(X, Mapping) else X
    return len(parts) > 0 and all(isinstance(part, tuple | list) and len(part) in (2, 3, 4) for part in parts)


def _data_sets(given: Any, groups: Any, sample_weight: Any) -> dict[str, RawData]:
    if groups is not None or sample_weight is not None:
        raise ValueError("Give each data set its own groups and weights: (X, y, groups, sample_weight).")
    pairs = given.items() if isinstance(given, Mapping) else ((f"data set {n}", one) for n, one in enumerate(given, 1))
    return {str(name): RawData(*parts) for name, parts in pairs}


def _with_baseline(
    models: dict[str, Any] | None, data: list[tuple[Any, Any]], task: str | None
) -> tuple[dict[str, Any], str, str | None]:
    """The baseline, which wins a tie, and the other models; their task; and any note on the default ones."""
    name = "baseline"
    while name in (models or ()):
        name = f"trivial {name}"
    if models is None and all(X is None and y is not None for X, y in data):
        models = model_tools.usual_forecasters([y for _, y in data])
    if models and any(map(model_tools.is_forecaster, models.values())):
        return {name: fastmine.forecast.MovingAverage(1)} | models, "regression", None
    task, *others = {model_tools.choose_task(task, (models or {}).values(), y) for _, y in data}
    if others:
        raise ValueError("Some targets look like classes and some like numbers. Compare them apart, or give the task.")
    models, note = (models, None) if models else default_models(task, [X for X, _ in data])
    return {name: model_tools.baseline(task)} | models, task, note
