"""What is settled before the first tree, in the same way wherever the rows lie."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmine.boosting.binning import Binning, learn_binning, sample_edges
from fastmine.boosting.losses import Objective, class_objective, numeric_objective
from fastmine.boosting.params import BoostingParams
from fastmine.boosting.summary import Summary
from fastmine.table import Table


class LabelledRows(NamedTuple):
    table: Table
    y: np.ndarray  # numbers, or indices of classes
    weights: np.ndarray | None  # all above 0

    def with_rows(self, rows: np.ndarray) -> "LabelledRows":
        if len(rows) == self.table.n_rows:
            return self
        return LabelledRows(
            self.table.with_rows(rows), self.y[rows], None if self.weights is None else self.weights[rows]
        )


def plan_fit(
    params: BoostingParams,
    sample: LabelledRows,
    summarize: Callable[[functools.partial[Summary]], Summary],
    class_weights: np.ndarray,
    n_threads: int,
) -> tuple[Binning, Objective]:
    """`sample` holds the table's `sample_rows`. `summarize` passes all its rows to summaries that it makes and merges.

    `class_weights` are the classes' total weights, in the scale that the summaries get. Numbers are one class.
    """
    schema, is_numeric = sample.table.schema, params.loss != "log_loss"
    edges, few_valued = sample_edges(sample.table, params.max_bins, n_threads)
    centre = None
    if is_numeric:
        centre = float(np.quantile(sample.y, params.quantile, weights=sample.weights, method="inverted_cdf"))
    summary = summarize(functools.partial(Summary, schema, few_valued, params.max_bins, centre))
    binning = learn_binning(schema, edges, summary, params.max_bins, params.monotonic)
    if is_numeric:
        return binning, numeric_objective(params.loss, params.quantile, summary, class_weights.sum())
    return binning, class_objective(class_weights)
