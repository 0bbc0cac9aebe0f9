"""The tests of a least-squares fit as HTML."""

from typing import Any

from fastmine.core.style import chance, counted, number, short
from fastmine.html.parts import MOST_LISTED, Html, frame_table, join, note, preformatted


def summary_html(summary: Any) -> Html:
    ends = {name: f"{name} {summary.level * 100:g}%" for name in ("lower", "upper")}
    coefficients = summary.coefficients.assign(p_value=summary.coefficients["p_value"].map(chance))
    coefficients = coefficients.rename(columns=ends | {"std_error": "standard error", "p_value": "p-value"})
    figures = (
        f"{counted(summary.n_rows, 'row')}; R² {summary.r2:.4g}, adjusted {summary.adjusted_r2:.4g}; "
        f"residual standard deviation {number(summary.residual_std)}; F {number(summary.f_statistic)}, "
        f"p-value {chance(summary.f_p_value) or 'unknown'}"
    )
    anova = summary.anova.rename(columns={"sum_squares": "sum of squares", "mean_square": "mean square"})
    tables = [frame_table(coefficients, 4), frame_table(anova, 4)]
    return join(note(figures), preformatted(summary.equation), tables, _notes(summary.notes))


def logistic_summary_html(title: str, coefficients: Any, figures: list[str], notes: tuple[str, ...]) -> Html:
    if "p_value" in coefficients:
        coefficients = coefficients.assign(p_value=coefficients["p_value"].map(chance))
    if coefficients.index.nlevels > 1:
        coefficients = coefficients.set_axis([f"{label}: {term}" for label, term in coefficients.index])
    names = {"std_error": "standard error", "p_value": "p-value", "odds_ratio": "odds ratio"}
    table = frame_table(coefficients.rename(columns=names), 4)
    return join(note("; ".join(figures)), preformatted(title), table, _notes(notes))


def _notes(notes: tuple[str, ...]) -> list[Html]:
    return [note(short(text, 400)) for text in notes[:MOST_LISTED]]
