"""`compare`: several models on the same folds, ranked, and tested against the best."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import fastmine
from fastmine import catalogue
from fastmine.core import parameters
from fastmine.core.style import chance
from fastmine.core.text import aligned, interval_name, one_line
from fastmine.evaluation import estimates, text
from fastmine.evaluation import models as model_tools
from fastmine.evaluation.decisions import DecisionOptions
from fastmine.evaluation.evaluate import Evaluation, MissingScoreError, RawData, plan_jobs
from fastmine.evaluation.folds import coarser
from fastmine.evaluation.many_series import compare_series, is_for_many_series
from fastmine.evaluation.running import EvaluationJob, FoldResults, run_jobs
from fastmine.html import Displayed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COSTS = ("fit_seconds", "predict_seconds", "size_bytes", "n_leaves")
_COUNTS = {"rank": "Int64", "size_bytes": "Int64", "n_leaves": "Int64", "wins": "Int64"}


class Comparison(Displayed):
    """Models on one data set.

    table: a line for each model, the best first and those that failed last.
    best: the name of the first, or None if all failed.
    positive_class: of two classes, the one that precision, recall and the curves are about, or None.
    evaluations, errors: by name, for the models that ran and for those that failed.
    """

    def __init__(
        self,
        jobs: list[EvaluationJob],
        outcomes: list[FoldResults | Exception],
        scoring: str,
        level: float,
        ten_fold_check: "Comparison | None" = None,
    ) -> None:
        self._ten_fold_check = ten_fold_check
        self.task, self.folds = jobs[0].data.task, jobs[0].folds
        self.method = self.folds.description
        self.scoring, self.level = scoring, level
        self.higher_is_better = estimates.higher_is_better(scoring)
        self.positive_class = jobs[0].positive_class
        self.errors: dict[str, str] = {}
        ran = []
        for job, outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, Exception):
                self.errors[job.name] = f"{type(outcome).__name__}: {outcome}"
            else:
                try:
                    ran.append(Evaluation(job, outcome, scoring, level))
                except MissingScoreError as error:
                    self.errors[job.name] = str(error)
        ran.sort(key=lambda one: one.score, reverse=self.higher_is_better)
        self.evaluations = {one.model: one for one in ran}
        self.best = ran[0].model if ran else None

        lines = {
            one.model: {"score": one.score, "lower": one._main_line["lower"], "upper": one._main_line["upper"]}
            | {name: getattr(one, name) for name in _COSTS}
            for one in ran
        }
        p_values = estimates.against_best(list(lines), self._p_value)
        layout = ["rank", "score", "lower", "upper", "p_value", "verdict", *_COSTS, "error"]
        self.table = _ranking(lines, "score", self.higher_is_better, p_values, self.errors, level, layout)

    def to_text(self) -> str:
        head = [self.scoring, interval_name(self.level), "p-value", "", "fit", "predict", "size"]
        lines = [["", "model", *head]]
        for line in self.table.itertuples():
            scores = text.figure(line.score), text.interval(line.lower, line.upper), chance(line.p_value)
            costs = text.duration(line.fit_seconds), text.duration(line.predict_seconds), text.size(line.size_bytes)
            lines.append([text.count(line.rank), line.Index, *scores, line.verdict, *costs])
        title = f"{self.method[0].upper()}{self.method[1:]} on {self.folds.n_rows:,} rows"
        title += text.positive_class(self.positive_class)
        return "\n\n".join([title, aligned(lines, left=(1, 5)), *text.advice(self), *_failures(self.errors)])

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        names = ("task", "method", "level", "scoring", "positive_class", "higher_is_better", "best")
        lines = self.table.reset_index().to_dict("records")
        for line in lines:
            evaluation = self.evaluations.get(line["model"])
            line["scores"] = evaluation and evaluation.scores.to_dict("index")
            line["threshold"] = evaluation and evaluation.threshold
        return text.plain({name: getattr(self, name) for name in names} | {"rows": self.folds.n_rows, "models": lines})

    def plot(self, ax: Any = None, *, curve: str | None = None) -> "Figure":
        """Each model's score and interval, coloured by its verdict; or a `curve`, as in `Evaluation.plot`."""
        from fastmine.evaluation.plot import draw_comparison, draw_curves

        if curve is not None:
            return draw_curves(list(self.evaluations.values()), curve, ax)
        return draw_comparison(self, ax)

    def _html(self) -> str:
        from fastmine.evaluation.html import comparison_html

        return comparison_html(self)

    def __repr__(self) -> str:
        return self.to_text()

    def _p_value(self, first: str, second: str) -> float:
        """That `first` is the better. With very many folds, the test on ten folds must agree."""
        order = list(self.evaluations)
        if first not in order or second not in order[order.index(first) :]:
            return 1.0
        own = estimates.paired_p_value(self.evaluations[first]._main, self.evaluations[second]._main, self.folds)
        return own if self._ten_fold_check is None else max(own, self._ten_fold_check._p_value(first, second))


class Study(Displayed):
    """Models on several data sets.

    comparisons: by data set. scores: by model (lines) and data set (columns).
    table: a line for each model, in order of its mean rank. One that failed on any data set is not ranked.
    best: the name of the first, or None if all failed.
    """

    def __init__(self, comparisons: dict[str, Comparison]) -> None:
        self.comparisons = comparisons
        first = next(iter(comparisons.values()))
        self.scoring, self.level, self.higher_is_better = first.scoring, first.level, first.higher_is_better
        self.errors: dict[str, str] = {}
        for data_set, comparison in comparisons.items():
            self.errors = {name: f"On {data_set}, {error}" for name, error in comparison.errors.items()} | self.errors
        scores = pd.DataFrame({name: one.table["score"] for name, one in comparisons.items()}, first.table.index)
        ranks = scores.drop(list(self.errors)).rank(ascending=not self.higher_is_better)
        lines = {
            name: {"mean_rank": mean, "wins": (ranks.loc[name] == ranks.min()).sum()}
            for name, mean in ranks.mean(axis=1).sort_values(kind="stable").items()
        }
        self.best, self.scores = next(iter(lines), None), scores.loc[[*lines, *self.errors]]
        p_values = self._p_values(ranks)
        layout = ["rank", "mean_rank", "wins", "p_value", "verdict", "error"]
        self.table = _ranking(lines, "mean_rank", False, p_values, self.errors, self.level, layout)

    def to_text(self) -> str:
        lines = [["", "model", "mean rank", "wins", "p-value", ""]]
        for line in self.table.itertuples():
            mean = "" if pd.isna(line.mean_rank) else f"{line.mean_rank:.2f}"
            figures = mean, text.count(line.wins), chance(line.p_value)
            lines.append([text.count(line.rank), line.Index, *figures, line.verdict])
        parts = [f"{name}: {comparison.to_text()}" for name, comparison in self.comparisons.items()]
        return "\n\n".join([*parts, f"Over {len(parts)} data sets", aligned(lines, left=(1, 5))])

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        found = {name: getattr(self, name) for name in ("level", "scoring", "higher_is_better", "best")}
        data_sets = {name: comparison.to_dict() for name, comparison in self.comparisons.items()}
        return text.plain(found | {"models": self.table.reset_index().to_dict("records"), "data_sets": data_sets})

    def plot(self, ax: Any = None) -> "Figure":
        """Each model's mean rank, and the range of its ranks."""
        from fastmine.evaluation.plot import draw_study

        return draw_study(self, ax)

    def _html(self) -> str:
        from fastmine.evaluation.html import study_html

        return study_html(self)

    def __repr__(self) -> str:
        return self.to_text()

    def _p_values(self, ranks: pd.DataFrame) -> dict[str, float]:
        """For each model but the best: the largest of its own against the best, and Friedman's at each step down to it.

        The best was picked after seeing the scores. So, from the last upwards, a model is set aside only while those
        that remain are shown to differ. That allows for the choice, and clearly bad models cost no power.
        """
        from scipy import stats

        mean_ranks = ranks.mean(axis=1)
        so_far, p_values = 0.0, {}
        for name in mean_ranks.sort_values(ascending=False).index:
            if name == self.best:
                continue
            remaining = ranks[mean_ranks <= mean_ranks[name]].to_numpy()
            if len(remaining) > 2:
                differ = (remaining != remaining[0]).any()
                so_far = max(so_far, float(stats.friedmanchisquare(*remaining).pvalue) if differ else 1.0)
            p_values[name] = max(so_far, self._p_value(str(self.best), name))
        return p_values

    def _p_value(self, first: str, second: str) -> float:
        """Wilcoxon's signed ranks. Scores in the target's unit are compared by their relative difference."""
        from scipy import stats

        ours, theirs = np.nan_to_num(self.scores.loc[[first, second]].to_numpy(float)) / 2
        differ = abs(ours - theirs) > 1e-12 * np.minimum(abs(ours), abs(theirs))
        gaps = (ours - theirs)[differ]
        if self.comparisons[next(iter(self.comparisons))].task == "regression":
            gaps /= (abs(ours) + abs(theirs))[differ]
        return float(stats.wilcoxon(gaps).pvalue) if len(gaps) > 1 else 1.0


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
    task: str | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Any:
    """Ranks models and a trivial baseline on the same folds. Returns a `Comparison`, or a `Study` of several.

    models: a list or a dict of anyone's models, or None for fastmine's usual ones.
    X: a table; or, without `y`, a dict or a list of data sets, each (X, y) or (X, y, groups, sample_weight).
    y: without `X`, a series to forecast, or a table with a column for each, which gives a `SeriesComparison`.
    The other parameters are those of `evaluate`.
    """
    level, seed = parameters.number("level", level, 0, 1, strict=True), parameters.seed(random_state)
    several = y is None and _are_data_sets(X)
    models = None if models is None else model_tools.named(models)
    if not several and is_for_many_series(models, X, y, scoring):
        unused = {"repeats": repeats, "groups": groups, "sample_weight": sample_weight, "backend": backend}
        return compare_series(models, X if y is None else y, method, folds, test_size, scoring, level, n_jobs, unused)
    data_sets = _data_sets(X, groups, sample_weight) if several else {"": RawData(X, y, groups, sample_weight)}
    models, task = _with_baseline(models, [(one.X, one.y) for one in data_sets.values()], task)
    options = {"folds": folds, "repeats": repeats, "test_size": test_size}
    method = list(method) if isinstance(method, Iterator) else method
    plans, wanted = {}, DecisionOptions(positive_class, costs, ranks=True)
    for name, given in data_sets.items():
        try:
            plans[name], main = plan_jobs(models, given, method, options, scoring, probabilities, task, seed, wanted)
        except (ValueError, TypeError) as error:
            if several:
                error.args = (f"In the data set {name!r}: {error}",)
            raise
    found = dict(zip(plans, _comparisons(list(plans.values()), main, level, n_jobs, backend), strict=True))
    return Study(found) if several else found[""]


def _comparisons(
    plans: list[list[EvaluationJob]], scoring: str, level: float, n_jobs: int | None, backend: str | None
) -> Iterator[Comparison]:
    """Runs the jobs of all data sets together, which keeps a cluster busy."""
    checks = []
    for jobs in plans:
        folds = coarser(jobs[0].folds, jobs[0].data.labels, jobs[0].seed)
        checks.append([job._replace(folds=folds, keeps_probabilities=False) for job in jobs] if folds else [])
    pairs = list(zip(checks, plans, strict=True))
    outcomes = iter(run_jobs([job for check, jobs in pairs for job in (*check, *jobs)], n_jobs, backend))
    for check, jobs in pairs:
        ten_fold_check = Comparison(check, [next(outcomes) for _ in check], scoring, level) if check else None
        yield Comparison(jobs, [next(outcomes) for _ in jobs], scoring, level, ten_fold_check)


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
) -> tuple[dict[str, Any], str]:
    """The baseline, which wins a tie, and the other models; and their task."""
    name = "baseline"
    while name in (models or ()):
        name = f"trivial {name}"
    if models is None and all(X is None and y is not None for X, y in data):
        models = model_tools.usual_forecasters([y for _, y in data])
    if models and any(map(model_tools.is_forecaster, models.values())):
        return {name: fastmine.forecast.MovingAverage(1)} | models, "regression"
    task, *others = {model_tools.choose_task(task, (models or {}).values(), y) for _, y in data}
    if others:
        raise ValueError("Some targets look like classes and some like numbers. Compare them apart, or give the task.")
    return {name: model_tools.baseline(task)} | (models or catalogue.default_models(task)), task


def _ranking(
    lines: dict[str, dict[str, Any]],
    key: str,
    higher_is_better: bool,
    p_values: dict[str, float],
    errors: dict[str, str],
    level: float,
    layout: list[str],
) -> pd.DataFrame:
    """A table of the lines, which are in order, with their ranks and verdicts, and then the failures."""
    ranks = pd.Series([line[key] for line in lines.values()]).rank(method="min", ascending=not higher_is_better)
    records = []
    for (name, line), rank in zip(lines.items(), ranks, strict=True):
        p_value = p_values.get(name, np.nan)
        if p_value < 1 - level:
            verdict = "worse"
        elif rank == 1:
            verdict = "best"
        else:
            verdict = "not shown worse"
        records.append(line | {"rank": rank, "p_value": p_value, "verdict": verdict, "error": ""})
    records += [{"verdict": "failed", "error": error} for error in errors.values()]
    table = pd.DataFrame(records, pd.Index([*lines, *errors], name="model"), layout)
    return table.astype({name: dtype for name, dtype in _COUNTS.items() if name in layout})


def _failures(errors: dict[str, str]) -> list[str]:
    return [one_line(f"{name} failed. {' '.join(error.split())}") for name, error in errors.items()]
