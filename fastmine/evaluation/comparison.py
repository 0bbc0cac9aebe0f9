"""The result of `compare` on one data set."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.style import chance
from fastmine.core.text import aligned, interval_name
from fastmine.evaluation import estimates, text
from fastmine.evaluation.docstrings import PARTS
from fastmine.evaluation.evaluate import Evaluation, MissingScoreError
from fastmine.evaluation.result_table import ResultTable, Tabulated
from fastmine.evaluation.running import EvaluationJob, FoldResults
from fastmine.html import Displayed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COSTS = ("fit_seconds", "predict_seconds", "size_bytes", "n_leaves")
_COUNTS = {"rank": "Int64", "size_bytes": "Int64", "n_leaves": "Int64", "wins": "Int64"}


@fill_doc(**PARTS)
class Comparison(Tabulated, Displayed):
    """Models on one data set, as `compare` gives them.

    Attributes
    ----------
    table : DataFrame
        A line for each model, the best first and those that failed last.
    best : str or None
        The name of the first model, or None if all failed.
    measures : DataFrame
        Every measure of the run (columns) for each model that is ranked (lines).
    positive_class : class label or None
        Of two classes, the one that precision, recall and the curves are about.
    evaluations, errors : dict
        By name, for the models that ran and for those that failed.
    preparations : dict
        By name, for other libraries' models that could not take the table as it is.
    note : str or None
        How the default models were cut down for a large table.

    Examples
    --------
    {comparison}
    >>> result.measures.index.tolist()
    ['tree', 'bayes', 'baseline']
    """

    def __init__(
        self,
        jobs: list[EvaluationJob],
        outcomes: list[FoldResults | Exception],
        asked: list[str],
        level: float,
        ten_fold_check: "Comparison | None" = None,
    ) -> None:
        self._ten_fold_check = ten_fold_check
        self.note: str | None = None
        self.task, self.folds = jobs[0].data.task, jobs[0].folds
        self.method = self.folds.description
        self.level, self.positive_class, self._asked = level, jobs[0].positive_class, asked
        self._ran: list[Evaluation] = []  # in the order given, which breaks ties
        self._failed: dict[str, str] = {}
        for job, outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, Exception):
                self._failed[job.name] = f"{type(outcome).__name__}: {outcome}"
            else:  # every model has the task's first measure
                self._ran.append(Evaluation(job, outcome, estimates.NAMES[self.task][0], level))
        self.preparations = {one.model: one.preparation for one in self._ran if one.preparation}
        self._rank(asked[0])

    def _rank(self, scoring: str) -> None:
        self.scoring, self.higher_is_better = scoring, estimates.higher_is_better(scoring)
        self.errors, ran = dict(self._failed), []
        for one in self._ran:
            try:
                ran.append(one._scored_by(scoring))
            except MissingScoreError as error:
                self.errors[one.model] = str(error)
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
        self.table = ranking(lines, "score", self.higher_is_better, p_values, self.errors, self.level, layout)

    @property
    def measures(self) -> pd.DataFrame:
        """Every measure of the run (columns) for each model that is ranked (lines)."""
        lines = {one.model: one.scores["estimate"].to_dict() for one in self._ran}
        return pd.DataFrame([lines[name] for name in self.evaluations], self.table.index[: len(self.evaluations)])

    def rank_by(self, measure: str) -> "Comparison":
        """The same run, ranked and tested by another of its measures. Nothing is fitted again.

        Parameters
        ----------
        measure : str
            A column of `measures`.

        Returns
        -------
        Comparison
            The new ranking.

        Examples
        --------
        {comparison}
        >>> result.rank_by("error").best
        'tree'
        """
        return self._ranked_by(measure_named(measure, self._measure_names()))

    def _ranked_by(self, scoring: str) -> "Comparison":
        other = copy.copy(self)
        other._ten_fold_check = self._ten_fold_check and self._ten_fold_check._ranked_by(scoring)
        other._rank(scoring)
        return other

    def _measure_names(self) -> list[str]:
        return list(dict.fromkeys([*self._asked, *(name for one in self._ran for name in one._estimates)]))

    def _scores(self) -> dict[str, float]:
        return {name: one.score for name, one in self.evaluations.items()}

    def _result_table(self) -> ResultTable:
        """The models by the measures that were asked for."""
        columns = {name: self._ranked_by(name)._scores() for name in dict.fromkeys([self.scoring, *self._asked])}
        scores = pd.DataFrame(columns, self.table.index, dtype=float)
        signed = scores * [1 if estimates.higher_is_better(name) else -1 for name in scores]
        return ResultTable(scores, signed == signed.max(), {})

    def to_text(self) -> str:
        """The ranking, with each model's interval and verdict.

        {returns_text}

        Examples
        --------
        {comparison}
        >>> "baseline" in result.to_text()
        True
        """
        head = [self.scoring, interval_name(self.level), "p-value", "", "fit", "predict", "size"]
        lines = [["", "model", *head]]
        for line in self.table.itertuples():
            scores = text.figure(line.score), text.interval(line.lower, line.upper), chance(line.p_value)
            costs = text.duration(line.fit_seconds), text.duration(line.predict_seconds), text.size(line.size_bytes)
            lines.append([text.count(line.rank), line.Index, *scores, line.verdict, *costs])
        title = f"{self.method[0].upper()}{self.method[1:]} on {self.folds.n_rows:,} rows"
        title += text.positive_class(self.positive_class)
        others = [self._result_table().to_text()] if len(self._asked) > 1 else []
        notes = [*self._notes(), *text.failures(self.errors)]
        return "\n\n".join([title, aligned(lines, left=(1, 5)), *others, *notes])

    def _notes(self) -> list[str]:
        return [*text.advice(self), *filter(None, [self.note]), *text.prepared(self.preparations)]

    def to_dict(self) -> dict[str, Any]:
        """The ranking, and each model's scores.

        {returns_dict}

        Examples
        --------
        {comparison}
        >>> import json
        >>> text = json.dumps(result.to_dict())
        """
        names = ("task", "method", "level", "scoring", "positive_class", "higher_is_better", "best", "note")
        lines = self.table.reset_index().to_dict("records")
        for line in lines:
            evaluation = next((one for one in self._ran if one.model == line["model"]), None)
            line["scores"] = evaluation and evaluation.scores.to_dict("index")
            line["threshold"] = evaluation and evaluation.threshold
            line["preparation"] = self.preparations.get(line["model"])
        return text.plain({name: getattr(self, name) for name in names} | {"rows": self.folds.n_rows, "models": lines})

    def plot(
        self, ax: Any = None, *, curve: Literal["roc", "precision-recall", "lift", "calibration", "all"] | None = None
    ) -> "Figure":
        """Draws each model's score and interval, coloured by its verdict.

        Parameters
        ----------
        {ax}
        {curve}

        {returns_figure}

        Examples
        --------
        {comparison}
        >>> result.plot().savefig("ranking.png")
        """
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


def measure_named(name: Any, known: Iterable[str]) -> str:
    """The measure of this name; failing that, in another case."""
    known = list(known)
    alike = [own for own in known if own.lower() == str(name).lower()]
    if not alike:
        raise parameters.ParameterError(f"The run has no {name!r}, but {', '.join(known)}. List others in scoring.")
    return name if name in alike else alike[0]


def ranking(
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
