"""A Dask frame as training rows. Each worker keeps its partitions as shards, and answers questions about them.

A learner says what a shard holds and how it answers. Only questions and answers travel. If a worker dies, Dask builds
its shards again, so what a shard remembers between questions may only save time.
"""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastmine.core import extras, threads
from fastmine.files.batches.memory import spans_within
from fastmine.files.batches.resources import Resources
from fastmine.files.batches.schema_scan import Batch, SchemaScan, encode_frame
from fastmine.files.batches.wire import pack, unpack
from fastmine.files.errors import find_column
from fastmine.table import Schema

_GATHERED_TOGETHER = 8  # answers


class PartitionEncoder(NamedTuple):
    """How a partition becomes numbers."""

    target: str
    drop_unlabelled: bool
    schema: Schema
    classes: np.ndarray | None

    def batches(self, frame: pd.DataFrame, batch_rows: int, step: int = 1) -> Iterator[Batch]:
        """Of every `step`-th row. Each batch overwrites the last."""
        frame = _labelled(frame, self.target, self.drop_unlabelled).iloc[::step]
        buffer = np.empty(min(len(frame), batch_rows) * len(self.schema.columns))
        for rows in threads.spans(len(frame), batch_rows):
            yield encode_frame(frame.iloc[rows], rows.start, self.schema, self.target, self.classes, buffer)


class Shard:
    """Some of a worker's partitions, in the form that a learner wants. Pickling one may drop its context."""

    context: Any = None  # what several questions share, which is sent only once
    context_number = question_number = -1

    def __init__(self, encoder: PartitionEncoder, settings: Any, n_threads: int, frames: Sequence[pd.DataFrame]):
        raise NotImplementedError

    def answer(self, question: Any) -> Any:
        raise NotImplementedError

    def forget(self) -> None:
        """Drops what it has kept from earlier questions."""


class DaskSource:
    """A Dask frame, with the schema and the classes that `encode` would give. Opening it takes a pass."""

    def __init__(
        self, frame: Any, target: str, for_classes: bool, resources: Resources, drop_unlabelled: bool = False
    ) -> None:
        try:
            self.client = extras.require("distributed", "dask").get_client()
        except ValueError:
            raise ValueError(
                "A Dask frame needs a client. Start one first, with dask.distributed.Client(), "
                "or pass the path of the files instead."
            ) from None
        names = list(map(str, frame.columns))
        if len(set(names)) < len(names) or len(names) < 2:
            raise ValueError("The Dask frame needs a column besides the target, and no two with the same name.")
        target = find_column(target, names)
        self.budget, self.traffic = resources.budget, resources.traffic
        self._parts = self.client.compute(frame.to_delayed())
        self.part_sizes: list[int] = []

        whole = SchemaScan(target, for_classes)
        options = {"target": target, "drop_unlabelled": drop_unlabelled, "for_classes": for_classes}
        for answers in _gather(self, self.client.map(_scan_schema, self._parts, pure=False, **options)):
            for scan in map(unpack, answers):
                whole.merge(scan)
                self.part_sizes.append(scan.n_rows)
            self.budget.require(whole.nbytes, "the categories so far", "leave out columns of identifiers")
        if not whole.n_rows:
            raise ValueError(f"The Dask frame has no row with a value of the target {target!r}.")
        self.budget.hold(whole.nbytes, "the categories")
        self.n_rows, self.schema = whole.n_rows, whole.schema()
        self.classes, self.class_counts = whole.classes, whole.class_counts
        self._encoder = PartitionEncoder(target, drop_unlabelled, self.schema, self.classes)

    def take_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (columns, rows) and the targets of the rows with these ascending numbers."""
        starts, encoder = np.cumsum([0, *self.part_sizes]), pack(self._encoder)
        by_part = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        futures = [
            self.client.submit(_take_rows, part, chosen - start, encoder, pure=False)
            for part, chosen, start in zip(self._parts, by_part, starts[:-1], strict=True)
            if len(chosen)
        ]
        X, y = zip(*(unpack(answer) for answers in _gather(self, futures) for answer in answers), strict=True)
        return np.concatenate(X, axis=1), np.concatenate(y)

    def sample(self, step: int) -> np.ndarray:
        """The (columns, rows) of every `step`-th row of each partition, in no fixed order."""
        encoder = pack(self._encoder)
        futures = [
            _submit(self, worker, _sample, encoder, step, *(self._parts[index] for index in indices))
            for worker, indices in self._parts_by_worker().items()
        ]
        samples = [X for answers in _gather(self, futures) for answer in answers for X in unpack(answer)]
        return np.concatenate(samples, axis=1)

    @contextlib.contextmanager
    def shards(self, kind: type[Shard], settings: Any, row_bytes: int) -> Iterator["Shards"]:
        """Turns the partitions, where they are, into shards of at most the memory limit, and lets go of them."""
        n_threads, packed = self.client.nthreads(), pack((kind, self._encoder, settings))
        workers = {}
        try:
            for worker, indices in self._parts_by_worker().items():
                for span in spans_within(np.take(self.part_sizes, indices) * row_bytes, self.budget.limit):
                    parts = (self._parts[index] for index in indices[span])
                    workers[_submit(self, worker, _build_shard, packed, n_threads.get(worker, 1), *parts)] = worker
            self.traffic.add(passes=2)
            self._parts = []
            yield Shards(self, workers, max(n_threads.values(), default=1))
        finally:
            self.client.cancel(list(workers))

    def _parts_by_worker(self) -> dict[str, list[int]]:
        """The indices of the partitions that have rows, by the least loaded worker that holds them."""
        holders, all_workers = self.client.who_has(self._parts), self.client.nthreads()
        indices, loads = defaultdict(list), Counter[str]()
        for index, part in enumerate(self._parts):
            if self.part_sizes[index]:
                worker = min(holders.get(part.key) or all_workers or [""], key=loads.__getitem__)
                indices[worker].append(index)
                loads[worker] += self.part_sizes[index]
        return indices


class Shards:
    """The client's side of the shards. `workers` holds the address for each shard's future."""

    def __init__(self, source: DaskSource, workers: dict[Any, str], most_threads: int) -> None:
        self.source, self.workers = source, workers
        # The most copies of an answer in one process: one for each thread, or those gathered and their sum.
        self.n_copies = max(most_threads, min(len(workers), _GATHERED_TOGETHER) + 1)
        self._context, self._context_number = None, -1
        self._question_numbers = itertools.count()

    def ask(self, context: Any, question: Any, join: Callable[[list[Any]], Any]) -> Any:
        """Every shard's answer, reduced by `join`, which must not depend on their order."""
        sends_context = context is not self._context
        if sends_context:
            self._context = context
            self._context_number += 1
        number, packed = next(self._question_numbers), pack(question)
        waiting = list(self.workers)
        total: list[Any] = []
        while waiting:
            arguments = self._context_number, pack(context) if sends_context else None, number, packed
            futures = [_submit(self.source, self.workers[shard], _answer, shard, *arguments) for shard in waiting]
            answered: list[bool] = []
            for answers in _gather(self.source, futures):
                answered += map(bool, answers)
                if any(answers):
                    total = [join(total + [unpack(answer) for answer in answers if answer])]
            waiting = [shard for shard, done in zip(waiting, answered, strict=True) if not done]
            sends_context = True  # those were built again, and lack it
        return total[0]


def _submit(source: DaskSource, worker: str, task: Callable[..., Any], *arguments: Any) -> Any:
    """Unless it names a worker, Dask may run a task anywhere and send it the whole shard."""
    source.traffic.add(bytes_sent=sum(len(argument) for argument in arguments if isinstance(argument, bytes)))
    return source.client.submit(task, *arguments, workers=[worker], allow_other_workers=True, pure=False)


def _gather(source: DaskSource, futures: list[Any]) -> Iterator[list[bytes]]:
    for span in threads.spans(len(futures), _GATHERED_TOGETHER):
        answers = source.client.gather(futures[span])
        source.traffic.add(bytes_sent=sum(map(len, answers)))
        yield answers


# The rest runs on the workers.


def _labelled(frame: pd.DataFrame, target: str, drop_unlabelled: bool) -> pd.DataFrame:
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    return frame[frame[target].notna()] if drop_unlabelled else frame


def _scan_schema(frame: pd.DataFrame, target: str, drop_unlabelled: bool, for_classes: bool) -> bytes:
    scan = SchemaScan(target, for_classes)
    scan.add(_labelled(frame, target, drop_unlabelled))
    return pack(scan)


def _sample(packed: bytes, step: int, *frames: pd.DataFrame) -> bytes:
    encoder = unpack(packed)
    return pack([batch.X for frame in frames for batch in encoder.batches(frame, len(frame), step)])


def _take_rows(frame: pd.DataFrame, rows: np.ndarray, packed: bytes) -> bytes:
    encoder = unpack(packed)
    chosen = _labelled(frame, encoder.target, encoder.drop_unlabelled).iloc[rows]
    [batch] = encoder.batches(chosen, len(rows))
    return pack([batch.X, batch.y])


def _build_shard(packed: bytes, n_threads: int, *frames: pd.DataFrame) -> Shard:
    kind, encoder, settings = unpack(packed)
    return kind(encoder, settings, n_threads, frames)


def _answer(shard: Shard, context_number: int, context: bytes | None, number: int, question: bytes) -> bytes:
    """The answer, or no bytes if the context was left out and the shard lacks it."""
    if context is not None:
        shard.context, shard.context_number = unpack(context), context_number
    if shard.context_number != context_number:
        return b""
    if number <= shard.question_number:  # Dask is repeating a question, and what was kept belongs to a later one
        shard.forget()
    shard.question_number = number
    return pack(shard.answer(unpack(question)))
