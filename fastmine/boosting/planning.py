"""What is settled before the first tree, in the same way wherever the rows lie."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from fastmine.boosting.binning import Binning, SampledColumns, learn_binning, sample_columns
from fastmine.boosting.learner import TreeLearner, TreeSize
from fastmine.boosting.losses import Objective, class_objective, numeric_objective, power_of_two_above
from fastmine.boosting.params import BoostingParams
from fastmine.boosting.summary import Summary, draw_evenly, sample_rows
from fastmine.engine.predictor import Predictor
from fastmine.table import Schema, Table


class LabelledRows(NamedTuple):
    table: Table
    y: np.ndarray  # numbers, or indices of classes
    weights: np.ndarray | None  # all above 0

    @property
    def greatest_weight(self) -> float | None:
        return None if self.weights is None else float(self.weights.max())

    def with_rows(self, rows: np.ndarray) -> "LabelledRows":
        if len(rows) == self.table.n_rows:
            return self
        return LabelledRows(
            self.table.with_rows(rows), self.y[rows], None if self.weights is None else self.weights[rows]
        )


class Job(NamedTuple):
    """What a learner needs to know to take in the rows."""

    schema: Schema
    binning: Binning
    params: BoostingParams
    n_rows: int
    n_all_rows: int  # with the validation rows that the user gave, which come last
    n_drawn: int  # of the first `n_rows`, to be held out
    seed: int
    is_weighted: bool
    baseline: np.ndarray
    earlier: Predictor | None  # the trees that a warm start continues from

    @property
    def tree_size(self) -> TreeSize:
        return TreeSize.of(self.params, self.n_rows)

    def held_out(self, rows: slice) -> np.ndarray:
        mask = np.full(rows.stop - rows.start, rows.start >= self.n_rows)
        if self.n_drawn:
            mask[draw_evenly(self.n_rows, self.n_drawn, self.seed, rows) - rows.start] = True
        return mask

    def first_raw(self, table: Table, n_threads: int = 1) -> np.ndarray:
        """The raw predictions before any new tree, which broadcast to (outputs, rows)."""
        if self.earlier is None:
            return self.baseline[:, None]
        return self.earlier.accumulate(table, n_threads, self.baseline, np.asarray).T


class TrainingRows(Protocol):
    """In memory, in a file or on a cluster. Rows are chosen by their ascending numbers."""

    schema: Schema
    n_rows: int
    greatest_weight: float | None  # None without weights
    validation: LabelledRows | None

    def take(self, rows: np.ndarray) -> LabelledRows: ...

    def samples(self, rows: np.ndarray) -> Iterable[LabelledRows]:
        """The same for one span of the columns after another."""

    def summarize(self, empty: Callable[[], Summary]) -> Summary:
        """Passes all the rows to summaries that it makes and merges."""

    def learner(self, job: Job) -> contextlib.AbstractContextManager[TreeLearner]: ...


def plan_fit(params: BoostingParams, rows: TrainingRows, n_classes: int, n_threads: int) -> tuple[Binning, Objective]:
    def study(sample: LabelledRows) -> tuple[SampledColumns, float | None]:
        centre = None
        if not n_classes:
            centre = float(np.quantile(sample.y, params.quantile, weights=sample.weights, method="inverted_cdf"))
        return sample_columns(sample.table, params.max_bins, n_threads), centre

    schema, weight_scale = rows.schema, 1 / power_of_two_above(rows.greatest_weight or 1.0)
    sampled = sample_rows(rows.n_rows, len(schema.columns))
    spans, centres = zip(*map(study, rows.samples(sampled)), strict=True)
    columns = SampledColumns(*map(np.concatenate, zip(*spans, strict=True)))
    settings = columns.few_valued, params.max_bins, centres[0], n_classes, weight_scale
    summary = rows.summarize(functools.partial(Summary, schema, *settings))
    binning = learn_binning(schema, columns, summary, params.max_bins, params.monotonic)
    if n_classes:
        return binning, class_objective(summary.class_weights())
    return binning, numeric_objective(params.loss, params.quantile, summary)
