"""`evaluate`: how well one model predicts rows that it has not seen."""

import copy
import functools
import statistics
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.style import counted
from fastmine.core.text import aligned, interval_name
from fastmine.evaluation import decisions, estimates, measures, text
from fastmine.evaluation.decisions import Decision, DecisionOptions
from fastmine.evaluation.docstrings import PARTS
from fastmine.evaluation.folds import Folds, make_folds
from fastmine.evaluation.models import (
    Forecasting,
    MostFrequent,
    choose_task,
    is_forecaster,
    is_trivial,
    known_steps,
    name_of,
)
from fastmine.evaluation.rows import EvaluationData, number_groups
from fastmine.evaluation.running import EvaluationJob, FoldResults, run_jobs
from fastmine.evaluation.scorers import check_scorer, lacks_a_class, with_positive_class
from fastmine.html import Displayed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PRINTED_CLASSES = 30
_MOST_CONFUSED_CLASSES = 5000


class MissingScoreError(ValueError):
    """The main score cannot be had from a model's answers."""


@fill_doc(**PARTS)
class Evaluation(Displayed):
    """A model's scores, their intervals, and the predictions behind them, as `evaluate` gives them.

    Attributes
    ----------
    model, method, scoring : str
        The names of the model, of the way that rows were held out, and of the main score.
    score : float
        The main score.
    higher_is_better : bool
        For that score.
    scores : DataFrame
        A line for each measure: its `estimate`, the `lower` and `upper` end of its interval, and `std_error`.
    fold_scores : DataFrame
        Each fold's own scores.
    folds : iterable
        Yields each fold's training and test rows. It can be scikit-learn's `cv`.
    predictions : DataFrame
        A line for each time that a row was tested, in order of `row`: its `fold`, `actual` and `predicted`.
    probabilities : DataFrame
        If they were kept, a line for each line of `predictions`, and a column for each class.
    confusion : DataFrame or None
        The number of predictions by actual class (lines) and predicted class (columns). None for numbers.
    positive_class : class label or None
        Of two classes, the one that precision, recall and the curves are about.
    threshold : float or None
        With costs, the least probability at which to predict the positive class.
    fit_seconds, predict_seconds : float
        The medians over the folds.
    size_bytes, n_leaves : int or None
        The size of the first fold's model.
    preparation : str or None
        What the table went through in each fold before another library's model took it.

    Examples
    --------
    {evaluation}
    >>> result.scores.columns.tolist()
    ['estimate', 'lower', 'upper', 'std_error']
    """

    def __init__(self, job: EvaluationJob, outcome: FoldResults, scoring: str, level: float) -> None:
        self.model, self.task = job.name, job.data.task
        self.folds, self.method = job.folds, job.folds.description
        self.level, self.positive_class, self.preparation = level, job.positive_class, outcome.preparation
        self.fit_seconds = statistics.median(outcome.fit_seconds)
        self.predict_seconds = statistics.median(outcome.predict_seconds)
        self.size_bytes, self.n_leaves = outcome.size_bytes, outcome.n_leaves
        self._classes, self._actual = job.data.classes, job.data.truth[job.folds.tested]
        self._predicted = outcome.predictions[: len(self._actual)]
        self._probabilities = outcome.probabilities if job.keeps_probabilities else None
        self._has_probabilities, self._rare_share = outcome.has_probabilities, decisions.rare_share(job.data)
        self._answers: measures.Answers | None = None
        self.threshold: float | None = None
        self._basic = {score.name: score for score in estimates.estimate(job, outcome)}
        if job.decision is not None:
            answers, costs = estimates.answers_of(job, outcome), job.decision.costs
            self._measure = functools.partial(
                estimates.estimate_decision, answers, job.folds, job.data.truth, outcome.has_probabilities, costs
            )
            self._answers = tested = answers.take(slice(len(self._actual)))
            if costs is not None:
                self.threshold = decisions.best_threshold(tested.actual, tested.scores, tested.weights, costs)
        self._choose(scoring)

    def _choose(self, scoring: str) -> None:
        if (main := self._basic.get(scoring) or self._estimates.get(scoring)) is None:
            needed = "predict_proba" if scoring in measures.OF_PROBABILITIES else "tested rows of both classes"
            raise MissingScoreError(f"{scoring} needs {needed}, which {self.model} lacks. Choose another scoring.")
        self._main, self._main_line = main, estimates.summary_line(main, self.folds, self.level)
        self.scoring, self.score = scoring, float(self._main_line["estimate"])
        self.higher_is_better = estimates.higher_is_better(scoring)

    def _scored_by(self, scoring: str) -> "Evaluation":
        """The same run, with another of its measures as the main score."""
        if scoring not in self._basic:
            _ = self._estimates  # worked out here, so that every copy shares them
        other = copy.copy(self)
        other._choose(scoring)
        return other

    @functools.cached_property
    def _estimates(self) -> dict[str, estimates.Estimate]:
        """The measures of two classes sort the rows, so they wait until they are read. A scorer keeps its name."""
        more = [] if self._answers is None else self._measure()
        return self._basic | {score.name: score for score in more if score.name not in self._basic}

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        """A line for each measure: its `estimate`, the `lower` and `upper` end of its interval, and `std_error`."""
        lines = {name: estimates.summary_line(own, self.folds, self.level) for name, own in self._estimates.items()}
        return pd.DataFrame.from_dict(lines, orient="index")

    @functools.cached_property
    def fold_scores(self) -> pd.DataFrame:
        """Each fold's own scores."""
        return pd.DataFrame({name: own.of_folds for name, own in self._estimates.items()}).rename_axis("fold")

    @functools.cached_property
    def predictions(self) -> pd.DataFrame:
        """A line for each time that a row was tested, in order of `row`: its `fold`, `actual` and `predicted`."""
        order = np.argsort(self.folds.tested, kind="stable")
        values = {"actual": self._actual[order], "predicted": self._predicted[order]}
        if self._classes is not None:
            values = {name: self._classes.take(codes) for name, codes in values.items()}
        fold = np.repeat(np.arange(len(self.folds)), self.folds.sizes)
        return pd.DataFrame({"row": self.folds.tested[order], "fold": fold[order]} | values)

    @functools.cached_property
    def probabilities(self) -> pd.DataFrame:
        """A line for each line of `predictions`, and a column for each class."""
        if self._probabilities is None:
            raise AttributeError("The probabilities were not kept. Pass probabilities=True.")
        order = np.argsort(self.folds.tested, kind="stable")
        return pd.DataFrame(np.concatenate(self._probabilities)[order], columns=self._classes)

    @functools.cached_property
    def confusion(self) -> pd.DataFrame | None:
        """The number of predictions by actual class (lines) and predicted class (columns); None for numbers."""
        if self._classes is None:
            return None
        if (count := len(self._classes)) > _MOST_CONFUSED_CLASSES:
            raise ValueError(f"A confusion matrix takes at most {_MOST_CONFUSED_CLASSES:,} classes. Use predictions.")
        counts = np.bincount(self._actual * count + self._predicted, minlength=count * count).reshape(count, count)
        return pd.DataFrame(counts, pd.Index(self._classes, name="actual"), pd.Index(self._classes, name="predicted"))

    def to_text(self) -> str:
        """The method, the scores and, for classes, the confusion matrix.

        {returns_text}

        Examples
        --------
        {evaluation}
        >>> "accuracy" in result.to_text()
        True
        """
        lines = [["", "estimate", interval_name(self.level)]]
        lines += [
            [score.Index, text.figure(score.estimate), text.interval(score.lower, score.upper)]
            for score in self.scores.itertuples()
        ]
        rows = counted(self.folds.n_rows, "row")
        title = f"{self.model}: {self.method} on {rows}{text.positive_class(self.positive_class)}"
        parts = [title, aligned(lines, left=[0])]
        if (confusion := self._confusion_up_to(_MOST_PRINTED_CLASSES)) is not None:
            parts.append(aligned([["actual \\ predicted", *confusion.columns], *confusion.itertuples()], left=[0]))
        if self.threshold is not None:
            parts.append(text.threshold(self.positive_class, self.threshold, self._has_probabilities))
        elif self._rare_share is not None and self._answers is None and self.scoring == "accuracy":
            parts.append(f"One class has only {self._rare_share:.1%} of the rows. For a better measure: scoring='AUC'")
        return "\n\n".join([*parts, *text.prepared({self.model: self.preparation})])

    def to_dict(self) -> dict[str, Any]:
        """All but the predictions and the folds.

        {returns_dict}

        Examples
        --------
        {evaluation}
        >>> import json
        >>> text = json.dumps(result.to_dict())
        """
        names = ("model", "task", "method", "level", "scoring", "positive_class", "threshold", "score", "preparation")
        costs = ("fit_seconds", "predict_seconds", "size_bytes", "n_leaves")
        found = {name: getattr(self, name) for name in (*names, *costs)} | {"scores": self.scores.to_dict("index")}
        if (confusion := self._confusion_up_to(_MOST_CONFUSED_CLASSES)) is not None:
            found |= {"classes": confusion.index.tolist(), "confusion": confusion.to_numpy().tolist()}
        return text.plain(found)

    def curve(self, kind: Literal["roc", "precision-recall", "lift", "calibration"]) -> pd.DataFrame:
        """The points of a curve for two classes.

        Parameters
        ----------
        kind : {"roc", "precision-recall", "lift", "calibration"}
            The curve.

        Returns
        -------
        DataFrame
            A line for each point.

        Examples
        --------
        {evaluation}
        >>> result.curve("roc").columns.tolist()
        ['false positive rate', 'true positive rate']
        """
        from fastmine.evaluation.curves import curve_table

        return curve_table(self, kind)

    def plot(
        self, ax: Any = None, *, curve: Literal["roc", "precision-recall", "lift", "calibration", "all"] | None = None
    ) -> "Figure":
        """Draws the confusion matrix or, for numbers, the predictions against the actual values.

        Parameters
        ----------
        {ax}
        {curve}

        {returns_figure}

        Examples
        --------
        {evaluation}
        >>> result.plot(curve="roc").savefig("roc.png")
        """
        from fastmine.evaluation.plot import draw_curves, draw_evaluation

        if curve is not None:
            return draw_curves([self], curve, ax)
        return draw_evaluation(self, ax)

    def _html(self) -> str:
        from fastmine.evaluation.html import evaluation_html

        return evaluation_html(self)

    def __repr__(self) -> str:
        return self.to_text()

    def _confusion_up_to(self, n_classes: int) -> pd.DataFrame | None:
        return self.confusion if self._classes is not None and len(self._classes) <= n_classes else None


@fill_doc(**PARTS)
def evaluate(
    model: Any,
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
) -> Evaluation:
    """Fits copies of a model to some rows, and scores them on the others.

    Parameters
    ----------
    model : estimator or forecaster
        From any library. It is not changed.
    X : array-like, sparse matrix or frame, default=None
        The raw table. A forecaster takes just its series.
    y : array-like of shape (n_samples,), default=None
        The target.
    {options}

    Returns
    -------
    Evaluation
        The scores, their intervals, and the predictions behind them.

    Examples
    --------
    {evaluation}
    >>> result.scoring, round(result.score, 2)
    ('accuracy', 0.88)
    """
    level = parameters.number("level", level, 0, 1, strict=True)
    options = {"folds": folds, "repeats": repeats, "test_size": test_size}
    models, seed = {name_of(model): model}, parameters.seed(random_state)
    given, wanted = RawData(X, y, groups, sample_weight), DecisionOptions(positive_class, costs)
    [job], [name, *_] = plan_jobs(models, given, method, options, scoring, probabilities, task, seed, wanted)
    [outcome] = run_jobs([job], n_jobs, backend)
    if isinstance(outcome, Exception):
        raise outcome
    return Evaluation(job, outcome, name, level)


class RawData(NamedTuple):
    """A data set, as the user gave it."""

    X: Any
    y: Any
    groups: Any = None
    sample_weight: Any = None


def plan_jobs(
    models: dict[str, Any],
    given: RawData,
    method: Any,
    options: dict[str, Any],
    scoring: Any,
    probabilities: bool,
    task: str | None,
    seed: int,
    wanted: DecisionOptions,
) -> tuple[list[EvaluationJob], list[str]]:
    """A job for each model, all with the same folds, and the names of the scores, the main one first."""
    X, y, groups, sample_weight = given
    if any(map(is_forecaster, models.values())):
        if (X is None) == (y is None) or not all(map(is_forecaster, models.values())):
            raise ValueError("Forecasters take one series and no X, so they can be compared only with each other.")
        X, y, clock = known_steps(X if y is None else y)
        models = {name: Forecasting(model, clock) for name, model in models.items()}
        method = "rolling" if isinstance(method, str) and method == "auto" else method
    data = EvaluationData(X, y, choose_task(task, models.values(), y), sample_weight)
    if parameters.flag("probabilities", probabilities) and data.classes is None:
        parameters.refuse("probabilities", probabilities, "False, as the target holds numbers")
    numbered = None if groups is None else number_groups(groups, data.n_rows)
    folds = make_folds(method, data.X, data.y, data.labels, numbered, seed, **options)
    if data.weights is not None and not data.weights[folds.tested].any():
        raise ValueError("Every row that is tested has a sample_weight of 0.")
    asked, has_own_scorer = _scorers(_default_scoring(data, folds, wanted) if scoring is None else scoring, data.task)
    built_in = {name for name, scorer in asked.items() if scorer is None}
    if (name := min(built_in.intersection(measures.OF_COSTS), default=None)) and wanted.costs is None:
        raise parameters.ParameterError(f"The score {name!r} needs costs, such as costs={{'yes': 10, 'no': 1}}.")
    # Leaving one out, they would cost the models their shortcuts. A scorer of the user's has its own positive class.
    is_welcome = (probabilities or (wanted.ranks and not folds.leaves_one_out)) and not has_own_scorer
    decision = None
    if wanted.given or built_in.intersection(measures.NAMES) or (is_welcome and _has_two_classes(data)):
        decision = _decision(data, wanted, asked.keys() - built_in)
    positive = decision.positive if decision and wanted.given else None
    scorers = {name: with_positive_class(scorer, data, positive) for name, scorer in asked.items() if scorer}
    if folds.leaves_one_out and data.classes is not None:
        # Among classes of equal size, the class of the row that is left out is always the rarest.
        fixed = MostFrequent((data.classes, np.bincount(data.truth, data.weights)))
        models = {own: fixed if is_trivial(model) else model for own, model in models.items()}
    jobs = [
        EvaluationJob(own, model, data, folds, scorers, seed, bool(probabilities), decision)
        for own, model in models.items()
    ]
    return [job._replace(data=data.without_inputs()) if is_trivial(job.model) else job for job in jobs], list(asked)


def _has_two_classes(data: EvaluationData) -> bool:
    return data.classes is not None and len(data.classes) == 2


def _default_scoring(data: EvaluationData, folds: Folds, wanted: DecisionOptions) -> str | None:
    if wanted.costs is not None and _has_two_classes(data):
        return "cost"
    if not wanted.ranks or decisions.rare_share(data) is None or len(np.unique(data.truth[folds.tested])) < 2:
        return None
    # Pooled over folds that lack a class, AUC would mostly compare the scales of different models.
    return "balanced_accuracy" if lacks_a_class(folds, data.truth) else "AUC"


def _decision(data: EvaluationData, wanted: DecisionOptions, scorer_names: set[str]) -> Decision:
    """The rarer class is positive, unless a scorer of scikit-learn's such as "f1" takes the label 1."""
    labels = [] if data.classes is None else data.classes.tolist()
    takes_one = scorer_names & {"f1", "precision", "recall", "average_precision", "jaccard"} and 1 in labels
    default = labels.index(1) if takes_one else decisions.rarer_class(data)
    return decisions.make_decision(data.classes, default, wanted.positive_class, wanted.costs)


def _scorers(scoring: Any, task: str) -> tuple[dict[str, Callable[..., float] | None], bool]:
    """One score or several, by name; and whether any is a function of the user's."""
    several = scoring.values() if isinstance(scoring, Mapping) else scoring
    given = list(several) if isinstance(scoring, Mapping | list | tuple) else [scoring]
    if not given:
        parameters.refuse("scoring", scoring, "at least one score")
    found = [_scorer(one, task) for one in given]
    for at, name in enumerate(map(str, scoring if isinstance(scoring, Mapping) else ())):
        own, scorer = found[at]
        # The name of a built-in measure tells whether higher is better, so no other may take it or leave it.
        if name != own and (scorer is None or name in (*estimates.NAMES[task], *measures.NAMES)):
            raise parameters.ParameterError(f"{name!r} cannot name {own!r}, as built-in scores keep their names.")
        found[at] = name, scorer
    if len(dict(found)) < len(found):
        raise parameters.ParameterError("Two of the scores have the same name. Give each once, or name them in a dict.")
    return dict(found), any(map(callable, given))


def _scorer(scoring: Any, task: str) -> tuple[str, Callable[..., float] | None]:
    """A score's name, and its function unless it is built in."""
    if scoring is None:
        return "accuracy" if task == "classification" else "RMSE", None
    built_in = {name.lower(): name for name in estimates.NAMES[task]}
    if callable(scoring):
        check_scorer(scoring)
        name = getattr(scoring, "__name__", "score")
        taken = any(name in names for names in estimates.NAMES.values())
        return name if name.isidentifier() and not taken else "score", scoring
    if isinstance(scoring, str) and scoring.lower() in built_in:
        return built_in[scoring.lower()], None

    from sklearn.metrics import get_scorer, get_scorer_names

    if task == "classification" and isinstance(scoring, str) and scoring not in get_scorer_names():
        built_in |= {name.lower(): name for name in measures.NAMES}
        if scoring.lower() in built_in:
            return built_in[scoring.lower()], None
    if scoring not in get_scorer_names() or scoring == "accuracy":
        wanted = f"{', '.join(map(repr, built_in.values()))}, or a scikit-learn scorer or its name, for {task}"
        parameters.refuse("scoring", scoring, wanted)
    return scoring, get_scorer(scoring)
