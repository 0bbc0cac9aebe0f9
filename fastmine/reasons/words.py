"""Shapley values as the reasons for a prediction."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from fastmine.core import parameters
from fastmine.core.style import counted, largest
from fastmine.core.text import one_line
from fastmine.export.explanation import Explanation, headline, value_text
from fastmine.reasons.tree_sum import TreeSum
from fastmine.table import Table

_MOST_LINES = 8


def of_label(model: Any, X: Any, values: np.ndarray, label: Any) -> tuple[np.ndarray, np.ndarray]:
    """The (rows, columns) values of a class, by default the predicted one, and the expected value that they add to."""
    expected = model.expected_value_
    if not is_classifier(model):
        if label is not None:
            parameters.refuse("label", label, "None for a regressor")
        return values, expected.repeat(len(values))
    labels = np.atleast_1d(model.predict(X) if label is None else label)
    if labels.shape not in ((1,), (len(values),)):
        raise ValueError(f"label has shape {labels.shape}. Pass one class, or one for each of {len(values):,} rows.")
    best = np.broadcast_to(pd.Index(model.classes_).get_indexer(labels), len(values))
    if best.min() < 0:
        parameters.refuse("label", labels.tolist()[best.argmin()], "one of the model's classes_")
    if values.ndim == 3:
        return values[np.arange(len(best)), :, best], expected[best]
    signs = 2.0 * best - 1  # what speaks for the second class speaks against the first
    return values * signs[:, None] + 0.0, expected * signs  # adding 0 turns -0 into 0


def top_reasons(names: Sequence[str], effects: np.ndarray, n_reasons: int, index: Any) -> pd.DataFrame:
    sizes, rows, columns = np.abs(effects), np.arange(len(effects)), {}
    texts = pd.array(list(names), "string")  # so that a batch without reasons has the same type
    for rank in range(1, min(n_reasons, len(names)) + 1):
        best = sizes.argmax(axis=1)
        matters = sizes[rows, best] > 0
        columns[f"reason_{rank}"] = texts.take(np.where(matters, best, -1), allow_fill=True)
        columns[f"effect_{rank}"] = np.where(matters, effects[rows, best], np.nan)
        sizes[rows, best] = 0
    return pd.DataFrame(columns, index)


def explain(model: Any, total: TreeSum, X: Any, table: Table, values: np.ndarray) -> Explanation:
    prediction, probabilities, first_line = headline(model, X, model.classes_ if is_classifier(model) else None)
    [effects], [baseline] = of_label(model, X, values, None)
    order = largest(np.abs(effects), len(effects))
    shown, rest = np.split(order[effects[order] != 0], [_MOST_LINES])
    columns, row = table.schema.columns, table.block(slice(None))[0]
    subject = total.unit if probabilities is None else f"{total.unit} of {one_line(str(prediction))}"

    form = _number_format(np.abs(effects).max() or abs(baseline))
    terms = [(f"{baseline:z{form}}", f"is the average {subject}")]
    for at in shown:
        name, value = one_line(columns[at].name), value_text(columns[at], row[at])
        terms.append((f"{effects[at]:+{form}}", f"as {name} is {value}"))
    if len(rest):
        terms.append((f"{effects[rest].sum():+{form}}", f"from {counted(len(rest), 'other column')}"))
    terms.append((f"{baseline + effects.sum():z{form}}", f"is this row's {subject}"))
    width = max(len(amount) for amount, _ in terms)
    lines = [first_line, *(f"  {amount:>{width}}  {reason}" for amount, reason in terms)]
    by_name = pd.Series(effects, table.schema.names, name="effect").iloc[order]
    return Explanation(prediction, probabilities, pd.DataFrame(), float(baseline), by_name, lines)


def _number_format(size: float) -> str:
    """As many decimals as show three digits of `size`. All the terms get them, so that they read as a sum."""
    return f",.{max(0, 2 - math.floor(math.log10(size)))}f" if 1e-6 <= size < 1e12 else ".6g"
