"""A fitted model, in the form that suits its family. Families are told by their attributes, so none is imported."""

from typing import Any

import numpy as np

from fastmine.html.parts import MOST_ROWS, Html, frame_table, heading, join, note, preformatted, share_bar, table, tag
from fastmine.judging.text import chance
from fastmine.looks import counted, largest, number, short
from fastmine.text import flat_repr

NOTEBOOK_LEAVES, PAGE_LEAVES = 100, 1000
_MOST_LISTED = 12


def model_html(model: Any, max_leaves: int = NOTEBOOK_LEAVES) -> Html:
    return join(heading(flat_repr(model).strip("<>")), _body(model, max_leaves))


def _body(model: Any, max_leaves: int) -> Html | None:
    if hasattr(model, "tree_"):
        from fastmine.html.trees import tree_html

        return tree_html(model, max_leaves)
    if hasattr(model, "committee_"):
        return _ensemble(model)
    if hasattr(model, "solution_"):
        return summary_html(model.summary())
    if hasattr(model, "forecast"):
        return join(note(f"up to {model.clock_.last}"), frame_table(model.summary()))
    if hasattr(model, "network_") or hasattr(model, "edges"):
        return _network(getattr(model, "network_", model))
    if hasattr(model, "labels_"):
        rows = list(zip(model.schema_.names, model.labels_, strict=True))
        cells = [[name, _listed(labels, "  ") if labels else "unchanged"] for name, labels in rows[:MOST_ROWS]]
        return table(["column", "intervals"], cells, (0, 1), len(rows))
    return preformatted(model.to_text()) if hasattr(model, "to_text") else None


def summary_html(summary: Any) -> Html:
    """Of a least-squares fit."""
    ends = {name: f"{name} {summary.level * 100:g}%" for name in ("lower", "upper")}
    coefficients = summary.coefficients.assign(p_value=summary.coefficients["p_value"].map(chance))
    coefficients = coefficients.rename(columns=ends | {"std_error": "standard error", "p_value": "p-value"})
    figures = (
        f"{counted(summary.n_rows, 'row')}; R² {summary.r2:.4g}, adjusted {summary.adjusted_r2:.4g}; "
        f"residual standard deviation {number(summary.residual_std)}; F {number(summary.f_statistic)}, "
        f"p-value {chance(summary.f_p_value) or 'unknown'}"
    )
    notes = [note(short(text, 400)) for text in summary.notes[:_MOST_LISTED]]
    anova = summary.anova.rename(columns={"sum_squares": "sum of squares", "mean_square": "mean square"})
    tables = [frame_table(coefficients, 4), frame_table(anova, 4)]
    return join(note(figures), preformatted(summary.equation), tables, notes)


def search_html(result: Any) -> Html:
    """Of a genetic algorithm's run."""
    effort = f"{counted(result.nit, 'generation')}, {counted(result.nfev, 'evaluation')}. {result.get('message', '')}"
    point = np.array2string(np.asarray(result.x), 90, separator=", ", threshold=100)
    return join(heading(f"Best fitness {result.fun:.6g}", effort), preformatted(f"x = {point}".replace("\n", "\n    ")))


def _ensemble(model: Any) -> Html:
    size = note(counted(len(model), "member"))
    if (shares := getattr(model, "feature_importances_", None)) is None:
        return size
    names, scale = model.schema_.names, shares.max() or 1
    rows = [[names[at], share_bar(shares[at] / scale), f"{shares[at]:.1%}"] for at in largest(shares, 20)]
    return join(size, table(["column", "importance", ""], rows, (0, 1), len(shares)))


def _network(network: Any) -> Html:
    states, parents = network.states, network.parents
    rows = [[name, _listed(parents[name]), _listed(states[name])] for name in network.variables[:MOST_ROWS]]
    return table(["variable", "parents", "states"], rows, (0, 1, 2), len(states))


def _listed(items: Any, separator: str = ", ") -> Html:
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else None
    return tag("span.wraps", separator.join(short(item, 60) for item in items[:_MOST_LISTED]), more)
