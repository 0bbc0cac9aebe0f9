"""The result of `compare` on several data sets: ranks, their tests, and tables for a paper."""

import functools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from fastmine import __version__
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.style import chance, counted
from fastmine.core.text import aligned, one_line
from fastmine.evaluation import estimates, ranks, text
from fastmine.evaluation.comparison import Comparison, measure_named, ranking
from fastmine.evaluation.docstrings import PARTS
from fastmine.evaluation.result_table import ResultTable, Tabulated
from fastmine.files.atomic import replacing
from fastmine.html import Displayed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LAYOUT = ["rank", "mean_rank", "wins", "p_value", "verdict", "error"]


class SavedComparison:
    """What a study's file keeps of one data set: all measures with their intervals, but no predictions."""

    def __init__(self, saved: dict[str, Any], scoring: str) -> None:
        self._saved, self.scoring, self.task, self.level = saved, scoring, saved["task"], float(saved["level"])
        self.note, lines = saved.get("note"), {line["model"]: line for line in saved["models"]}
        self.preparations = {name: line["preparation"] for name, line in lines.items() if line["preparation"]}
        found = {name: line["scores"] or {} for name, line in lines.items()}
        self.errors = {name: lines[name]["error"] for name, own in found.items() if not own}
        self.errors |= {name: f"{name} has no {scoring}." for name, own in found.items() if own and scoring not in own}
        values = {name: {key: line["estimate"] for key, line in own.items()} for name, own in found.items() if own}
        self.measures = pd.DataFrame.from_dict(values, orient="index", dtype=float).rename_axis("model")

    def to_dict(self) -> dict[str, Any]:
        return self._saved

    def _ranked_by(self, scoring: str) -> "SavedComparison":
        return SavedComparison(self._saved, scoring)

    def _measure_names(self) -> list[str]:
        return list(self.measures.columns)

    def _scores(self) -> dict[str, float]:
        """The best first, as in a `Comparison`."""
        scores = {name: self.measures.at[name, self.scoring] for name in self.measures.index if name not in self.errors}
        return dict(sorted(scores.items(), key=lambda item: item[1], reverse=estimates.higher_is_better(self.scoring)))


@fill_doc(**PARTS)
class Study(Tabulated, Displayed):
    """Models on several data sets, as `compare` gives them.

    Attributes
    ----------
    table : DataFrame
        A line for each model, in order of mean rank. The baseline and any model that failed on a data set follow, and
        take no part in the ranks. `wins` counts the data sets on which a model is first.
    scores : DataFrame
        By model (lines) and data set (columns).
    measures : DataFrame
        Every measure of the run (columns), by data set and model (lines).
    best : str or None
        The name of the first model, or None if all failed.
    friedman : named tuple or None
        `chi_squared`, and Iman and Davenport's `f`, `df` and `p_value`. It needs three models and two data sets.
    comparisons : dict
        By data set.
    errors : dict
        By name, for the models that failed.

    Examples
    --------
    {study}
    >>> study.best
    'tree'
    """

    def __init__(
        self,
        comparisons: Mapping[str, Comparison | SavedComparison],
        baseline: str,
        asked: list[str],
        for_rare_class: bool = False,
    ) -> None:
        self.comparisons, self.baseline = dict(comparisons), baseline
        self._asked, self._for_rare_class = asked, for_rare_class
        first = next(iter(comparisons.values()))
        self.scoring, self.level, self.task = first.scoring, first.level, first.task
        self.higher_is_better = estimates.higher_is_better(self.scoring)
        self.errors: dict[str, str] = {}
        for data_set, one in comparisons.items():
            self.errors |= {
                name: f"On {data_set}, {why}" for name, why in one.errors.items() if name not in self.errors
            }
        scores = pd.DataFrame({name: one._scores() for name, one in comparisons.items()}, dtype=float)
        scores = scores.reindex(pd.Index(list(first._scores() | self.errors), name="model"))
        signed = ranks.comparable(scores.to_numpy() * (1 if self.higher_is_better else -1))
        self._signed = pd.DataFrame(signed, scores.index, scores.columns)  # higher is better
        entrants = self._signed.drop([baseline, *self.errors], errors="ignore")
        mean_ranks = entrants.rank(ascending=False).mean(axis=1).sort_values(kind="stable")
        self._entrants = entrants.loc[mean_ranks.index]
        self.best = next(iter(mean_ranks.index), None)
        self.friedman = ranks.friedman(entrants.to_numpy()) if len(entrants) > 2 and len(comparisons) > 1 else None
        self.table = self._table(mean_ranks)
        self.scores = scores.loc[self.table.index]

    def _table(self, mean_ranks: pd.Series) -> pd.DataFrame:
        entrants, relative = self._entrants.to_numpy(), self.task == "regression"
        wins = (self._entrants == self._entrants.max()).sum(axis=1)
        lines = {name: {"mean_rank": mean, "wins": wins[name]} for name, mean in mean_ranks.items()}
        p_values = dict(zip(lines, ranks.against_best(entrants, relative), strict=True))
        if self.baseline not in self.errors:
            lines[self.baseline] = {"mean_rank": np.nan}
            if len(entrants):
                baseline = self._signed.loc[self.baseline].to_numpy()
                p_values[self.baseline] = ranks.against_baseline(entrants, baseline, relative)
        return ranking(lines, "mean_rank", False, p_values, self.errors, self.level, _LAYOUT)

    @functools.cached_property
    def measures(self) -> pd.DataFrame:
        """Every measure of the run (columns), by data set and model (lines)."""
        return pd.concat({name: one.measures for name, one in self.comparisons.items()}, names=["data set"])

    def rank_by(self, measure: str) -> "Study":
        """The same run, ranked and tested by another measure. Nothing is fitted again.

        Parameters
        ----------
        measure : str
            One that all the data sets have.

        Returns
        -------
        Study
            The new ranking.

        Examples
        --------
        {study}
        >>> study.rank_by("error").best
        'tree'
        """
        if measure not in self._asked:
            first, *others = (one._measure_names() for one in self.comparisons.values())
            measure = measure_named(measure, [name for name in first if all(name in own for own in others)])
        comparisons = {name: one._ranked_by(measure) for name, one in self.comparisons.items()}
        return Study(comparisons, self.baseline, self._asked, self._for_rare_class and measure == self.scoring)

    def p_values(self, test: Literal["stepwise", "nemenyi", "holm"] = "stepwise") -> pd.DataFrame:
        """Tests the difference in mean rank of every pair of ranked models.

        Parameters
        ----------
        {test}

        Returns
        -------
        DataFrame
            The p-values by model and model, adjusted for all pairs.

        Examples
        --------
        {study}
        >>> study.p_values().shape
        (2, 2)
        """
        parameters.choice("test", test, tuple(ranks.POST_HOC_TESTS))
        square = ranks.all_pairs(self._entrants.to_numpy(), self.task == "regression", test)
        return pd.DataFrame(square, self._entrants.index, self._entrants.index)

    def wins_ties_losses(self, model: str | None = None) -> pd.DataFrame:
        """Counts the data sets on which a model beats, ties with and loses to each of the others.

        Parameters
        ----------
        model : str, default=None
            Its name. None is the best.

        Returns
        -------
        DataFrame
            A line for each other model.

        Examples
        --------
        {study}
        >>> study.wins_ties_losses()
                  wins  ties  losses
        model
        bayes        3     0       0
        baseline     3     0       0
        """
        ran = [name for name in self.table.index if name not in self.errors]
        model = parameters.choice("model", self.best if model is None else model, tuple(ran))
        own, others = self._signed.loc[model], self._signed.loc[ran].drop(model)
        outcomes = {"wins": others < own, "ties": others == own, "losses": others > own}
        return pd.DataFrame({name: found.sum(axis=1) for name, found in outcomes.items()})

    def summary(self) -> str:
        """The ranks and tests, the scores, and any preparations and failures.

        {returns_text}

        Examples
        --------
        {study}
        >>> "tree" in study.summary()
        True
        """
        better = "higher" if self.higher_is_better else "lower"
        title = f"Over {counted(len(self.comparisons), 'data set')}, by {self.scoring}; {better} is better"
        cells, findings = self._summary_cells(), "\n".join(map(one_line, self._findings()))
        parts = [title, aligned(cells, left=(1, len(cells[0]) - 1)), findings, self._result_table().to_text()]
        notes = "\n".join(self._preparation_notes())
        return "\n\n".join(filter(None, [*parts, notes, *text.failures(self.errors)]))

    def to_text(self) -> str:
        """The summary, and then the comparison on each data set.

        {returns_text}

        Examples
        --------
        {study}
        >>> study.to_text().startswith(study.summary())
        True
        """
        whole = {name: one for name, one in self.comparisons.items() if isinstance(one, Comparison)}
        return "\n\n".join([self.summary(), *(f"{one_line(name)}: {one.to_text()}" for name, one in whole.items())])

    def to_dict(self) -> dict[str, Any]:
        """The ranks, the tests, and every measure on each data set.

        {returns_dict}

        Examples
        --------
        {study}
        >>> import json
        >>> text = json.dumps(study.to_dict())
        """
        found = {name: getattr(self, name) for name in ("level", "scoring", "higher_is_better", "best", "baseline")}
        found |= {"release": __version__, "measures": self._asked, "for_rare_class": self._for_rare_class}
        found["friedman"] = self.friedman and self.friedman._asdict() | {"df": list(self.friedman.df)}
        data_sets = {name: comparison.to_dict() for name, comparison in self.comparisons.items()}
        return text.plain(found | {"models": self.table.reset_index().to_dict("records"), "data_sets": data_sets})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_dict()` as JSON, for `fastmine.load_study`.

        Parameters
        ----------
        path : str or path
            The file.

        Examples
        --------
        {study}
        >>> study.save("study.json")
        """
        with replacing(path) as file:
            file.write(json.dumps(self.to_dict(), indent=2).encode())

    def plot(self, ax: Any = None, *, test: Literal["stepwise", "nemenyi", "holm"] = "stepwise") -> "Figure":
        """Draws the critical-difference diagram, whose bars join the models that `p_values` does not tell apart.

        Parameters
        ----------
        {ax}
        {test}

        {returns_figure}

        Examples
        --------
        {study}
        >>> study.plot().savefig("ranks.png")
        """
        from fastmine.evaluation.study_plot import draw_study

        return draw_study(self, ax, test)

    def _html(self) -> str:
        from fastmine.evaluation.html import study_html

        return study_html(self)

    def __repr__(self) -> str:
        return self.to_text()

    def _records(self) -> dict[str, str]:
        """Each model's wins, ties and losses against the best."""
        if self.best is None:
            return {}
        return {name: f"{lost}/{tied}/{won}" for name, won, tied, lost in self.wins_ties_losses().itertuples()}

    def _mean_ranks(self) -> dict[str, str]:
        return {name: f"{mean:.2f}" for name, mean in self.table["mean_rank"].dropna().items()}

    def _summary_cells(self) -> list[list[str]]:
        columns = {"mean rank": self._mean_ranks()}
        columns |= {f"by {name}": self.rank_by(name)._mean_ranks() for name in self._asked if name != self.scoring}
        columns["first"] = {name: text.count(count) for name, count in self.table["wins"].items()}
        columns["W/T/L"] = self._records()
        lines = [["", "model", *columns, "p-value", ""]]
        for line in self.table.itertuples():
            figures = (column.get(line.Index, "") for column in columns.values())
            lines.append([text.count(line.rank), line.Index, *figures, chance(line.p_value), line.verdict])
        return lines

    def _findings(self) -> list[str]:
        found = []
        if self.best is not None:
            found.append(f"Wins, ties, losses and p-values are against {self.best}. The baseline is not ranked.")
        if self.friedman:
            chi_squared, f, (above, below), p_value = self.friedman
            figures = f"chi-squared = {chi_squared:.2f}, Iman and Davenport's F({above}, {below}) = {f:.2f}"
            found.append(f"Friedman's test: {figures}, p-value {chance(p_value)}.")
        if len(self.comparisons) < (fewest := int(np.log2(2 / (1 - self.level))) + 1):
            found.append(f"It takes at least {fewest} data sets to show that a model is worse.")
        if self._for_rare_class:
            found.append(f"Ranked by {self.scoring}: where a class is rare, accuracy hardly tells models apart.")
        return found + list({one.note: None for one in self.comparisons.values() if one.note})

    def _preparation_notes(self, name_of: Callable[[str], str] = str) -> list[str]:
        places: dict[tuple[str, str], list[str]] = {}
        for data_set, one in self.comparisons.items():
            for model_and_steps in one.preparations.items():
                places.setdefault(model_and_steps, []).append(name_of(data_set))
        alike: dict[tuple[str, str], list[str]] = {}
        for (model, steps), own in sorted(places.items()):
            alike.setdefault((steps, ", ".join(own)), []).append(model)
        cases = ({f"{', '.join(models)} (on {where})": steps} for (steps, where), models in alike.items())
        return [note for case in cases for note in text.prepared(case)]

    def _result_table(self) -> ResultTable:
        """The data sets by the models."""
        scores, signed = self.scores.T.rename_axis("data set"), self._signed.loc[self.table.index].T
        footer = {"mean rank": self._mean_ranks(), "wins/ties/losses": self._records()}
        cells = {title: [own.get(name, "") for name in scores] for title, own in footer.items() if own}
        return ResultTable(scores, signed.eq(signed.max(axis=1), axis=0) & scores.notna(), cells)


def load_study(path: str | os.PathLike[str]) -> Study:
    """Reads a study that `Study.save`, or `fastmine compare --save` or `--json`, has written.

    Parameters
    ----------
    path : str or path
        A JSON file. No code in it is run.

    Returns
    -------
    Study
        With all its measures, tests, tables and pictures, but without the predictions.

    Examples
    --------
    >>> import tempfile, fastmine
    >>> data_sets = [fastmine.datasets.make_agrawal(100, function, random_state=0) for function in (1, 2)]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fastmine.compare({"bayes": fastmine.NaiveBayesClassifier()}, data_sets).save(f"{folder}/study.json")
    ...     fastmine.load_study(f"{folder}/study.json").best
    'bayes'
    """
    content = Path(path).expanduser().read_bytes()
    try:
        saved = json.loads(content)
        comparisons = {name: SavedComparison(one, saved["scoring"]) for name, one in saved["data_sets"].items()}
        return Study(comparisons, saved["baseline"], saved["measures"], saved["for_rare_class"])
    except (ValueError, TypeError, LookupError, AttributeError, StopIteration, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is no study from Study.save or `compare --save`.") from error
