"""`TrainingRows` that are read in batches within a memory limit, or lie on a cluster."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastmine.boosting import params as checks
from fastmine.boosting.chunks import ChunkStore, chunk_rows, even_spans, row_bytes
from fastmine.boosting.cluster import cluster_learner
from fastmine.boosting.pass_learner import PassLearner, histogram_bytes
from fastmine.boosting.passes import PassRunner
from fastmine.boosting.planning import Job, LabelledRows
from fastmine.boosting.summary import Summary
from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.files.batches.cluster import DaskSource
from fastmine.files.batches.memory import Budget, MemoryLimitError
from fastmine.files.batches.resources import Resources
from fastmine.files.batches.schema_scan import Batch
from fastmine.files.batches.sources import BatchSource, TableSource
from fastmine.table import Schema, Table

Source = BatchSource | DaskSource

_COLUMN_BYTES = 16 << 10  # for its edges and its distinct values
_SAMPLED_ROW_BYTES = 48  # besides its cells, of which there are two copies
_THREAD_BYTES = 1 << 20  # for a thread's workspace
_CATEGORY_BYTES = 300
_FEWEST_CHUNK_ROWS = 256


class SourceRows:
    """Any `validation` rows are the caller's, in memory, and follow those of the source."""

    def __init__(self, source: Source, resources: Resources, validation: LabelledRows | None = None) -> None:
        self.source, self.resources, self.validation = source, resources, validation
        self.schema, self.n_rows, self.greatest_weight = source.schema, source.n_rows, source.greatest_weight
        budget, n_columns = resources.budget, len(source.schema.columns)
        budget.hold(_COLUMN_BYTES * n_columns, "the bins")
        if isinstance(source, BatchSource):  # a thread needs this much to summarise or to bin a batch
            n_bytes = source.batch_rows * (10 * n_columns + 48) + _COLUMN_BYTES // 4 * n_columns
            source.n_threads = max(1, min(source.n_threads, budget.limit // 8 // n_bytes))
            budget.hold(source.n_threads * n_bytes, "binning the rows")

    def take(self, rows: np.ndarray) -> LabelledRows:
        n_bytes = len(rows) * (16 * len(self.schema.columns) + 200)
        self.resources.budget.hold(n_bytes, "the rows for the scorer", "lower validation_fraction")
        return _take(self.source, rows)

    def samples(self, rows: np.ndarray) -> Iterator[LabelledRows]:
        budget, n_columns = self.resources.budget, len(self.schema.columns)
        budget.require(len(rows) * (_SAMPLED_ROW_BYTES + 16), "the sample that sets the bins")
        for columns in threads.spans(n_columns, (budget.left // len(rows) - _SAMPLED_ROW_BYTES) // 16):
            yield _take(_with_columns(self.source, range(n_columns)[columns]), rows)

    def summarize(self, empty: Callable[[], Summary]) -> Summary:
        return _with_columns(self.source, empty().columns).reduce(empty)

    @contextlib.contextmanager
    def learner(self, job: Job) -> Iterator[PassLearner]:
        if isinstance(self.source, DaskSource):
            with cluster_learner(self.source, job) as learner:
                yield learner
            return
        budget, traffic = self.resources.budget, self.resources.traffic
        sources = [self.source]
        if self.validation:
            table, y, weights = self.validation
            sources.append(TableSource(table, y, self.source.classes, self.resources._replace(n_threads=1), weights))
        n_threads = threads.useful_threads(self.resources.n_threads, job.n_all_rows * row_bytes(job), 0.1)
        n_threads = max(1, min(n_threads, budget.left // 4 // (_THREAD_BYTES + 8 * histogram_bytes(job))))
        budget.hold(n_threads * _THREAD_BYTES, "the threads")
        learner = PassLearner(job, budget, n_threads)
        store = _new_store(job, len(learner.tree.nodes), n_threads, self.resources)

        def put(batch: Batch, _: int) -> None:
            store.put(batch._replace(first_row=start + batch.first_row))
            advance(len(batch.y))

        with progress("binning", job.n_all_rows) as advance:
            for start, source in zip((0, job.n_rows), sources, strict=False):  # noqa: B007
                source.scan(put)
        runner = PassRunner(store, n_threads)

        def ask(*question: Any) -> np.ndarray:
            traffic.add(passes=1)
            return runner.ask(*question)

        learner.ask, learner.make_room = ask, store.make_room
        yield learner


def _new_store(job: Job, n_nodes: int, n_threads: int, resources: Resources) -> ChunkStore:
    budget = resources.budget
    open_bytes = n_threads * (row_bytes(job) + 4 + 24 * job.is_weighted)  # for a row of each thread's open chunk
    n_affordable = max(_FEWEST_CHUNK_ROWS, budget.left // 2 // open_bytes)
    most_rows = min(chunk_rows(job, job.n_all_rows, n_threads), n_affordable)
    n_chunks = -(-job.n_all_rows // most_rows)
    budget.hold(most_rows * open_bytes + n_chunks * (32 * n_nodes + 300), "the chunks of rows")
    return ChunkStore(job, even_spans(0, job.n_all_rows, most_rows), n_nodes, resources)


def _with_columns(source: Source, columns: Any) -> Source:
    schema = source.schema
    if len(columns) == len(schema.columns):
        return source
    return source.with_schema(Schema(tuple(schema.columns[index] for index in columns), schema.named))


def _take(source: Source, rows: np.ndarray) -> LabelledRows:
    _, X, y, weights = source.take(rows)
    return LabelledRows(Table(source.schema, len(y), X.T), y, weights)


def schema_with_categories(source: Source, categorical_features: Any, budget: Budget) -> Schema:
    """That of `with_categories` on the whole table. It takes a pass if any column of numbers is chosen."""
    columns = list(source.schema.columns)
    if chosen := checks.coded_columns(source.schema, categorical_features):
        most = budget.left // 4 // _CATEGORY_BYTES
        found = _with_columns(source, chosen).reduce(functools.partial(_DistinctValues, len(chosen), most))
        for index, values in zip(chosen, found.values, strict=True):
            columns[index] = checks.as_categories(columns[index], values)[0]
            budget.hold(_CATEGORY_BYTES * len(values), "the categories")
    return Schema(tuple(columns), source.schema.named)


class _DistinctValues:
    """Of each column, up to `most` in all."""

    def __init__(self, n_columns: int, most: int) -> None:
        self.values, self.most = [np.empty(0)] * n_columns, most

    def add_batch(self, batch: Batch) -> None:
        self._add(batch.X)

    def merge(self, other: Self) -> Self:
        self._add(other.values)
        return self

    def _add(self, columns: Any) -> None:
        self.values = [np.union1d(known, new[new >= 0]) for known, new in zip(self.values, columns, strict=True)]
        if sum(map(len, self.values)) > self.most:
            raise MemoryLimitError(
                f"The columns of categorical_features have over {self.most:,} values, which is too many for "
                "memory_limit. Raise it, or leave out columns of identifiers."
            )
