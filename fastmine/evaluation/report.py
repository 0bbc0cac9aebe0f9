"""A comparison as one page: the ranking, the errors, and the best model that people can read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastmine import __version__
from fastmine.bayes.classifier import BayesianNetworkClassifier
from fastmine.bayes.naive import NaiveBayesClassifier
from fastmine.core.protocols import HasLeaves
from fastmine.core.style import counted, short
from fastmine.evaluation import html as evaluation
from fastmine.evaluation import text
from fastmine.evaluation.comparison import Comparison
from fastmine.evaluation.curves_html import curves_html
from fastmine.evaluation.models import ready
from fastmine.evaluation.study import Study
from fastmine.export.base import Exportable
from fastmine.html import PAGE_LEAVES, model_html
from fastmine.html.parts import Html, join, note, page, tag
from fastmine.reasons.base import ExplainedByShapleyValues
from fastmine.reasons.summary import summarize, summary_html

_BASELINE = "baseline"
_MOST_DETAILED = 20  # models whose errors are shown
_MOST_COLUMNS = 12  # whose effects are shown
_READABLE = (Exportable, NaiveBayesClassifier | BayesianNetworkClassifier)  # in order of preference


def report(result: Comparison | Study, models: Mapping[str, Any], data: Mapping[str, Any], seed: int) -> str:
    """`models` are those that were compared, and `data` holds (X, y, ...) under each data set's name."""
    names = {file: Path(file).name for file in data}  # the page may travel, and the folders are nobody's business
    if len(set(names.values())) < len(names):
        names = {file: file for file in data}
    if isinstance(result, Study):
        title = f"Models for {counted(len(data), 'data set')}"
        body = [tag("h1", title), evaluation.study_html(result, names.__getitem__)]
        for name, one in result.comparisons.items():
            assert isinstance(one, Comparison)
            body += [
                tag("h2.apart", _title(names[name], data[name][1])),
                _sections(one, models, data[name], seed, "h3"),
            ]
    else:
        [(name, rows)] = data.items()
        title = _title(names[name], rows[1])
        body = [tag("h1", title), _sections(result, models, rows, seed, "h2")]
    return page(title, body, tag("footer", note(f"Made by fastmine {__version__}, with the seed {seed}.")))


def _title(file: str, y: Any) -> str:
    return f"Predicting {short(y.name, 60)} in {short(file, 60)}"


def _sections(comparison: Comparison, models: Mapping[str, Any], rows: Any, seed: int, level: str) -> Html:
    evaluations = list(comparison.evaluations.values())[:_MOST_DETAILED]
    errors = [
        tag("details.more", tag("summary", short(one.model, 60)), evaluation.errors_html(one), open=not rank and "open")
        for rank, one in enumerate(evaluations)
    ]
    curves = curves_html(evaluations)
    verdicts = "Each model is tested against the best, on the same folds."
    return join(
        tag("p.lead", _finding(comparison)),
        note(f"{evaluation.method_of(comparison)}."),
        [
            tag(level, "Ranking"),
            note(f"{evaluation.ranked_by(comparison)}. {verdicts}"),
            evaluation.ranking_html(comparison),
        ],
        [tag(level, "Curves"), curves] if curves else None,
        [tag(level, "Errors"), note("On rows that the models had not seen."), errors],
        _reasons(comparison, models, rows, seed, level),
        [tag(level, "The best readable model"), _readable(comparison, models, rows, seed)],
    )


def _finding(comparison: Comparison) -> Html:
    best, table = comparison.best, comparison.table
    if best is None:
        return join("Every model failed.")
    score = f"{comparison.scoring} {text.figure(table.at[best, 'score'])}"
    if best == _BASELINE:
        return join(f"No model beats the baseline, which ignores the columns and has {score}.")
    close = [short(name, 60) for name in table.index[1:][table["verdict"].iloc[1:].isin(["best", "not shown worse"])]]
    return join(
        [tag("b", short(best, 60)), f" ranks first, with {score}"],
        f" against the baseline's {text.figure(table.at[_BASELINE, 'score'])}"
        if _BASELINE in comparison.evaluations
        else None,
        f". Not shown to be worse: {', '.join(close)}." if close else ". Every other model is worse.",
    )


def _reasons(comparison: Comparison, models: Mapping[str, Any], rows: Any, seed: int, level: str) -> Html | None:
    """What drives the best model, if that is an ensemble with Shapley values."""
    best = comparison.best
    if best is None or not isinstance(models.get(best), ExplainedByShapleyValues):
        return None
    model = ready(models[best], comparison.task, seed).fit(*rows[:2])
    if not hasattr(model, "expected_value_"):
        return None
    return join(
        tag(level, "The best model's reasons"),
        tag("p", tag("b", short(best, 60)), " is fitted here to all the rows."),
        summary_html(summarize(model, rows[0], _MOST_COLUMNS, None)),
    )


def _readable(comparison: Comparison, models: Mapping[str, Any], rows: Any, seed: int) -> Html:
    ran = [name for name in comparison.evaluations if name in models]
    name = next((name for kind in _READABLE for name in ran if isinstance(models[name], kind)), None)
    if name is None:
        return note("No tree, rule list, equation or Bayesian model is among those that ran.")
    model, line = ready(models[name], comparison.task, seed).fit(*rows[:2]), comparison.table.loc[name]
    standing = f" has rank {line['rank']}, with {comparison.scoring} {text.figure(line['score'])}."
    fitted = " Here it is fitted to all the rows."
    if isinstance(model, HasLeaves):
        fitted += " Click a branch to fold or unfold it."
    return join(tag("p", tag("b", short(name, 60)), standing, fitted), tag("div.card", model_html(model, PAGE_LEAVES)))
