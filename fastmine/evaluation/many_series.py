"""`compare` for forecasters on many series."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import fastmine
from fastmine import catalogue
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.style import chance
from fastmine.core.text import aligned, interval_name, one_line
from fastmine.evaluation import estimates, text
from fastmine.evaluation.docstrings import PARTS
from fastmine.evaluation.models import is_forecaster
from fastmine.html import Displayed

if TYPE_CHECKING:
    from fastmine.evaluation.backtest import Backtest, Scores

    from matplotlib.figure import Figure

_COLUMNS = ["rank", "score", "lower", "upper", "p_value", "verdict", "coverage", "seconds", "error"]


@fill_doc(**PARTS)
class SeriesComparison(Displayed):
    """Forecasters on many series, ranked by their mean MASE.

    Attributes
    ----------
    table : DataFrame
        A line for each model, the best first and those that failed last.
    scores : DataFrame
        The MASE of each series (lines) and model (columns). It is NaN for a series that is too short or constant.
    best : str or None
        The name of the first model, or None if all failed.
    errors : dict
        By name, for the models that failed.
    season_length : int
        The lag of the baseline, and of MASE's scale.

    Examples
    --------
    {many_series}
    >>> result.best
    'holt'
    """

    scoring, higher_is_better = "MASE", False

    def __init__(self, backtest: "Backtest", found: dict[str, "Scores"], errors: dict[str, str], level: float) -> None:
        from scipy import stats

        self.errors, self.level, self.season_length = errors, level, backtest.season_length
        self.method = f"rolling origin, {backtest.n_folds} x {backtest.steps:,} ahead"
        scores = pd.DataFrame({name: one.mase for name, one in found.items()}, backtest.labels())
        means = scores.mean().sort_values(kind="stable")
        self.scores, self.best = scores[means.index], next(iter(means.index), None)
        self.n_series = int(scores.notna().any(axis=1).sum())

        margins = stats.t.ppf((1 + level) / 2, self.n_series - 1) * self.scores.sem()
        table = pd.DataFrame({"score": means, "lower": (means - margins).clip(0), "upper": means + margins})
        table["rank"] = means.rank(method="min")
        table["p_value"] = pd.Series(estimates.against_best(list(means.index), self._p_value), dtype=float)
        verdicts = [table["p_value"] < 1 - level, table["rank"] == 1]
        table["verdict"] = np.select(verdicts, ["worse", "best"], "not shown worse")
        table["coverage"] = pd.Series({name: one.coverage for name, one in found.items()})
        table["seconds"] = pd.Series({name: one.seconds for name, one in found.items()})
        table = table.reindex(pd.Index([*means.index, *errors], name="model"), columns=_COLUMNS)
        table["error"] = [errors.get(name, "") for name in table.index]
        self.table = table.fillna({"verdict": "failed"}).astype({"rank": "Int64"})

    def to_text(self) -> str:
        """The ranking, with each model's interval and verdict.

        {returns_text}

        Examples
        --------
        {many_series}
        >>> "MASE" in result.to_text()
        True
        """
        lines = [["", "model", self.scoring, interval_name(self.level), "p-value", "", "coverage", "time"]]
        for line in self.table.itertuples():
            scores = text.figure(line.score), text.interval(line.lower, line.upper), chance(line.p_value)
            coverage = "" if pd.isna(line.coverage) else f"{line.coverage:.1%}"
            lines.append(
                [text.count(line.rank), line.Index, *scores, line.verdict, coverage, text.duration(line.seconds)]
            )
        notes = [one_line(f"{name} failed. {' '.join(error.split())}") for name, error in self.errors.items()]
        if n_left_out := len(self.scores) - self.n_series:
            notes.append(f"Left out, as too short or constant before the tested values: {n_left_out:,} series.")
        return "\n\n".join([self._title(), aligned(lines, left=(1, 5)), *notes])

    def to_dict(self) -> dict[str, Any]:
        """The ranking, and each model's scores.

        {returns_dict}

        Examples
        --------
        {many_series}
        >>> import json
        >>> text = json.dumps(result.to_dict())
        """
        names = ("method", "level", "scoring", "higher_is_better", "season_length", "n_series", "best")
        models = self.table.reset_index().to_dict("records")
        return text.plain({name: getattr(self, name) for name in names} | {"models": models})

    def plot(self, ax: Any = None) -> "Figure":
        """Draws each model's mean MASE and its interval, coloured by its verdict.

        Parameters
        ----------
        {ax}

        {returns_figure}

        Examples
        --------
        {many_series}
        >>> result.plot().savefig("ranking.png")
        """
        from fastmine.evaluation.plot import draw_scores

        return draw_scores(self, self._title(), ax)

    def _html(self) -> str:
        from fastmine.html.parts import preformatted

        return preformatted(self.to_text())

    def __repr__(self) -> str:
        return self.to_text()

    def _title(self) -> str:
        season = f"a season of {self.season_length:,}" if self.season_length > 1 else "no season"
        return f"{self.method.capitalize()} on {self.n_series:,} series, with {season}"

    def _p_value(self, first: str, second: str) -> float:
        """The paired t-test over the series."""
        from scipy import stats

        gaps = (self.scores[first] - self.scores[second]).dropna()
        if len(gaps) < 2 or abs(gaps.mean()) <= 1e-9 * self.scores[second].mean():
            return 1.0
        return float(2 * stats.t.sf(abs(gaps.mean()) / gaps.sem(), len(gaps) - 1)) if gaps.sem() else 0.0


def is_for_many_series(models: dict[str, Any] | None, X: Any, y: Any, scoring: Any) -> bool:
    """Whether `compare` was given forecasters and several series, or was asked for MASE."""
    if (X is None) == (y is None):
        return False
    if not (X is None if models is None else all(map(is_forecaster, models.values()))):
        return False
    from fastmine.forecast.series import read_series

    return _is_mase(scoring) or len(read_series(X if y is None else y).values) > 1


def compare_series(
    models: dict[str, Any] | None,
    y: Any,
    method: Any,
    folds: int | None,
    test_size: float | None,
    scoring: Any,
    level: float,
    n_jobs: int | None,
    unused: dict[str, Any],
) -> SeriesComparison:
    """`unused` are the options of `compare` that series have no use for, and must be None."""
    from fastmine.evaluation.backtest import Backtest

    for name, value in unused.items():
        if value is not None:
            raise ValueError(f"{name} does not apply to a comparison on many series. Leave it out.")
    if parameters.is_integer(method) and folds is None:
        method, folds = "rolling", method
    parameters.choice("method", method, ("auto", "rolling"))
    if scoring is not None and not _is_mase(scoring):
        parameters.refuse("scoring", scoring, "'MASE' for many series, as each has its own unit")

    backtest = Backtest(y)
    season_length = _season_length(models or {}, backtest)
    backtest.plan(season_length, folds, test_size)
    models = models or catalogue.default_forecasters(season_length > 1)
    baseline = "baseline"
    while baseline in models:
        baseline = f"trivial {baseline}"

    found, errors = {}, {}
    for name, model in ({baseline: fastmine.forecast.SeasonalNaive(season_length)} | models).items():
        try:
            found[name] = backtest.score(model, level, n_jobs)
        except Exception as error:  # anyone's model may raise anything, and keeps its line
            errors[name] = f"{type(error).__name__}: {error}"
    return SeriesComparison(backtest, found, errors, level)


def _is_mase(scoring: Any) -> bool:
    return isinstance(scoring, str) and scoring.upper() == "MASE"


def _season_length(models: dict[str, Any], backtest: "Backtest") -> int:
    """That which the models were given, if they agree; or else that of the dates, or 1."""
    from fastmine.forecast.seasons import season_lengths

    given = [getattr(model, "season_length", 1) for model in models.values()]
    distinct = {length for length in given if parameters.is_integer(length) and length > 1}
    return (*season_lengths(distinct.pop() if len(distinct) == 1 else None, backtest.clock), 1)[0]
