"""The Shapley values of a sample of rows, for the picture and the web page that sum them up."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from fastmine.core import parameters
from fastmine.core.style import COLOURS, counted, largest, number, short
from fastmine.export.explanation import value_text
from fastmine.html import parts as html
from fastmine.html.parts import Html
from fastmine.reasons.words import of_label
from fastmine.table import Column
from fastmine.table.sources import take_rows

MOST_ROWS = 1000
_TAIL = 0.05  # the share of the rows that stand for the lowest effects, and for the highest


class ColumnEffects(NamedTuple):
    column: Column
    cells: np.ndarray  # encoded
    effects: np.ndarray

    def extreme(self, sign: int) -> tuple[float, float]:
        """The typical cell and effect of the rows that the column lowers most (-1) or raises most (1)."""
        rows = largest(sign * self.effects, max(1, round(_TAIL * len(self.effects))))
        cells = pd.Series(self.cells[rows])
        if self.column.is_nominal or cells.isna().mean() > 0.5:
            cell = cells.mode(dropna=False).iloc[0]
        else:
            cell = cells.quantile(0.5, interpolation="nearest")
        return float(cell), float(np.median(self.effects[rows]))


class Summary(NamedTuple):
    columns: list[ColumnEffects]  # by falling mean absolute effect
    subject: str  # what the effects change, such as "probability of yes"
    note: str


def summarize(model: Any, X: Any, max_columns: int, label: Any) -> Summary:
    max_columns, n_rows = parameters.integer("max_columns", max_columns, 1), model._query_table(X).n_rows
    if n_rows > MOST_ROWS:
        X = take_rows(X, np.sort(np.random.default_rng(0).choice(n_rows, MOST_ROWS, replace=False)))
    table, values = model._shapley_values(X)
    subject = model._tree_sum().unit
    if is_classifier(model):
        if label is None:
            label = model.classes_[1 if len(model.classes_) == 2 else np.abs(values).sum(axis=(0, 1)).argmax()]
        subject += f" of {short(label)}"
    values, _ = of_label(model, X, values, label)
    shown, cells = largest(np.abs(values).mean(axis=0), max_columns), table.block(slice(None))
    rest = f"; the top {len(shown)} of {table.n_columns:,} columns" if len(shown) < table.n_columns else ""
    columns = [ColumnEffects(table.schema.columns[at], cells[:, at], values[:, at]) for at in shown]
    return Summary(columns, subject, f"Shapley values of {counted(table.n_rows, 'row')}{rest}")


def summary_html(summary: Summary) -> Html:
    """A bar for each column, from its lowest effects to its highest, between the values that typically have them."""
    extremes = [(one.extreme(-1), one.extreme(1)) for one in summary.columns]
    span = 2 * max(max(-low, high) for (_, low), (_, high) in extremes) or 1
    rows = []
    for one, ((low_cell, low), (high_cell, high)) in zip(summary.columns, extremes, strict=True):
        sides = (COLOURS[0], 0.5 + low / span, -low / span), (COLOURS[3], 0.5, high / span)
        lowers = f"{_cell_text(one.column, low_cell)}: {number(low, 3)}" if low < 0 else ""
        raises = f"{_cell_text(one.column, high_cell)}: +{number(high, 3)}" if high > 0 else ""
        rows.append([one.column.name, number(np.abs(one.effects).mean(), 3), lowers, html.bar(sides), raises])
    return html.join(
        html.note(f"Effects on the {summary.subject}. {summary.note}."),
        html.table(["column", "mean size", "lowered most at", "", "raised most at"], rows, (0, 3, 4)),
    )


def _cell_text(column: Column, cell: float) -> str:
    if column.kind == "number" and not np.isnan(cell):
        return number(cell).replace(",", "")  # it may be a year
    return short(value_text(column, cell), 26)
