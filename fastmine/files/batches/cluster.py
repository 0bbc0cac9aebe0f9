"""A Dask frame as training rows. Each worker keeps its partitions as shards, and answers questions about them.

A learner says what a shard holds and how it answers. Only questions and answers travel. If a worker dies, Dask builds
its shards again, so what a shard remembers between questions may only save time.
"""

import asyncio
import contextlib
import copy
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastmine.core import extras, threads
from fastmine.core.protocols import DaskFrame
from fastmine.files.batches.memory import spans_within
from fastmine.files.batches.resources import Resources
from fastmine.files.batches.schema_scan import Accumulated, Batch, SchemaScan, encode_frame
from fastmine.files.batches.weighing import Weighing, greatest_weight
from fastmine.files.batches.wire import pack, unpack
from fastmine.files.errors import find_column
from fastmine.table import Schema

_GATHERED_TOGETHER = 8  # answers
_BATCH_CELLS = 1 << 19


class Partition(NamedTuple):
    first_row: int  # in the table, of the rows that are not left out
    n_rows: int
    frame: pd.DataFrame


class PartitionEncoder(NamedTuple):
    """How a partition becomes numbers."""

    target: str
    drop_unlabelled: bool
    schema: Schema
    classes: np.ndarray | None
    weighing: Weighing | None

    def kept(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = _labelled(frame, self.target, self.drop_unlabelled)
        return self.weighing.kept(frame) if self.weighing else frame

    def batches(self, frame: pd.DataFrame, batch_rows: int = 0, step: int = 1, first_row: int = 0) -> Iterator[Batch]:
        """Of every `step`-th row. Each batch overwrites the last."""
        frame, batch_rows = self.kept(frame).iloc[::step], batch_rows or _BATCH_CELLS // len(self.schema.columns) + 1
        buffer = np.empty(min(len(frame), batch_rows) * len(self.schema.columns))
        encoding = self.schema, self.target, self.classes, buffer, False, self.weighing
        for rows in threads.spans(len(frame), batch_rows):
            yield encode_frame(frame.iloc[rows], first_row + rows.start, *encoding)


class Shard:
    """Some of a worker's partitions, in the form that a learner wants. Pickling one may drop its context."""

    context: Any = None  # what several questions share, which is sent only once
    context_number = question_number = -1
    is_asked_often = False  # and so without tasks. It must then use all its threads, and bear two questions at once

    def __init__(self, encoder: PartitionEncoder, settings: Any, n_threads: int, partitions: Sequence[Partition]):
        raise NotImplementedError

    def answer(self, question: Any) -> Any:
        """Or None, to be asked again with the context as it is by now."""
        raise NotImplementedError

    def forget(self) -> None:
        """Drops what it has kept from earlier questions."""


class DaskSource:
    """A Dask frame, with the schema and the classes that `encode` would give. Opening it takes a pass."""

    greatest_weight: float | None = None  # if the rows have weights
    _weighing: Weighing | None = None

    def __init__(
        self, frame: Any, target: str, for_classes: bool, resources: Resources, drop_unlabelled: bool = False
    ) -> None:
        self.client, names = _client(), list(map(str, frame.columns))
        if len(set(names)) < len(names) or len(names) < 2:
            raise ValueError("The Dask frame needs a column besides the target, and no two with the same name.")
        self.target = target = find_column(target, names)
        self.drop_unlabelled = drop_unlabelled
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

    def n_copies(self, row_bytes: int) -> int:
        """The most copies of an answer in one process, if shards are asked often: one for each thread or each shard."""
        n_threads = self.client.nthreads().values()
        n_shards = len(n_threads) + 2 * self.n_rows * row_bytes // self.budget.limit
        return max([2 * min(n_shards, len(self.part_sizes)) + 1, *n_threads])

    def with_schema(self, schema: Schema) -> Self:
        """The same rows, with only the columns that the schema names."""
        narrowed = copy.copy(self)
        narrowed.schema = schema
        return narrowed

    def weigh(self, weighing: Weighing) -> None:
        """From now on the rows have weights, and those of weight 0 are left out."""
        packed = pack(self._encoder._replace(weighing=weighing))
        futures = [self.client.submit(_measure, part, packed, pure=False) for part in self._parts]
        sizes, greatest = zip(*(unpack(each) for answers in _gather(self, futures) for each in answers), strict=True)
        self._weighing, self.greatest_weight = weighing, greatest_weight(greatest)
        self.n_rows, self.part_sizes = sum(sizes), list(sizes)

    def reduce(self, empty: Callable[[], Accumulated]) -> Accumulated:
        """Each worker adds its batches to what `empty` makes, and those are merged here."""
        packed, n_threads = pack((self._encoder, empty)), self.client.nthreads()
        futures = [
            _submit(self, worker, _accumulate, packed, *(self._parts[index] for index in indices[thread::n_tasks]))
            for worker, indices in self._parts_by_worker().items()
            for n_tasks in [min(len(indices), n_threads.get(worker, 1))]
            for thread in range(n_tasks)
        ]
        self.traffic.add(passes=1)
        accumulators = (unpack(answer) for answers in _gather(self, futures) for answer in answers)
        return functools.reduce(lambda total, other: total.merge(other), accumulators)

    def take_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (columns, rows) and the targets that `take` gives."""
        return self.take(rows)[1:3]

    def take(self, rows: np.ndarray) -> Batch:
        """The rows with these ascending numbers."""
        starts, encoder = np.cumsum([0, *self.part_sizes]), pack(self._encoder)
        by_part = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        futures = [
            self.client.submit(_take_rows, part, chosen - start, encoder, pure=False)
            for part, chosen, start in zip(self._parts, by_part, starts[:-1], strict=True)
            if len(chosen)
        ]
        _, X, y, weights = zip(*(unpack(each) for answers in _gather(self, futures) for each in answers), strict=True)
        return Batch(0, np.concatenate(X, axis=1), np.concatenate(y), self._weighing and np.concatenate(weights))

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
        workers, extents = (
            {},
            list(zip(itertools.accumulate(self.part_sizes, initial=0), self.part_sizes, strict=False)),
        )
        try:
            for worker, indices in self._parts_by_worker().items():
                for span in spans_within(np.take(self.part_sizes, indices) * row_bytes, self.budget.limit):
                    parts, places = zip(*((self._parts[index], extents[index]) for index in indices[span]), strict=True)
                    shard = _submit(self, worker, _build_shard, packed, n_threads.get(worker, 1), pack(places), *parts)
                    workers[shard] = worker
            self.traffic.add(passes=2)
            self._parts.clear()  # for its copies too
            yield Shards(self, workers, max(n_threads.values(), default=1), kind.is_asked_often)
        finally:
            self.client.cancel(list(workers))

    @property
    def _encoder(self) -> PartitionEncoder:
        return PartitionEncoder(self.target, self.drop_unlabelled, self.schema, self.classes, self._weighing)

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


def check_frame(source: Any, reading: dict[str, Any]) -> None:
    if reading or not isinstance(source, DaskFrame):
        raise TypeError("Of Dask's collections, the source may be a DataFrame, with no options for reading it.")


def predict_partitions(predict: Callable[[Any], np.ndarray], schema: Schema, frame: Any) -> Iterator[np.ndarray]:
    """The workers predict a few partitions at a time, and only the answers travel."""
    client = _client()
    parts, names = frame.to_delayed(), schema.names if schema.named else None

    def answers() -> Iterator[bytes]:
        model = client.submit(lambda: (predict, names), pure=False)  # it is sent once
        for span in threads.spans(len(parts), 2 * sum(client.nthreads().values())):
            for future in client.map(_predict, client.compute(parts[span]), model=model, pure=False):
                yield future.result()

    return (unpack(answer) for answer in answers() if answer)


class Shards:
    """The client's side of the shards. `workers` holds the address for each shard's future."""

    def __init__(self, source: DaskSource, workers: dict[Any, str], most_threads: int, is_asked_often: bool) -> None:
        self.source, self.workers, self._is_asked_often = source, workers, is_asked_often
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
        if self._is_asked_often and not sends_context:
            at_hand = self._ask_workers(self._context_number, None, number, packed)
            total = [join(list(map(unpack, at_hand.values())))] if at_hand else []
            waiting = [shard for shard in waiting if shard.key not in at_hand]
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

    def _ask_workers(self, *arguments: Any) -> dict[Any, bytes]:
        """By their keys, the answers of the shards that are at hand. It spares the scheduling of a task for each."""
        keys = [shard.key for shard in self.workers]
        answers: dict[Any, bytes] = {}
        for found in self.source.client.run(_answer_here, keys, arguments, on_error="return").values():
            if isinstance(found, OSError):  # the worker is lost, and a task will wait for its shards to be built again
                continue
            if isinstance(found, Exception):
                raise found
            self.source.traffic.add(bytes_sent=len(arguments[-1]) + sum(map(len, found.values())))
            answers |= {key: answer for key, answer in found.items() if answer}
        return answers


def _client() -> Any:
    try:
        return extras.require("distributed", "dask").get_client()
    except ValueError:
        raise ValueError(
            "A Dask frame needs a client. Start one first, with dask.distributed.Client(), "
            "or pass the path of the files instead."
        ) from None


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
    [batch] = encoder.batches(encoder.kept(frame).iloc[rows], len(rows))
    return pack(batch)


def _measure(frame: pd.DataFrame, packed: bytes) -> bytes:
    encoder = unpack(packed)
    return pack(encoder.weighing.measure(_labelled(frame, encoder.target, encoder.drop_unlabelled)))


def _accumulate(packed: bytes, *frames: pd.DataFrame) -> bytes:
    encoder, empty = unpack(packed)
    accumulator = empty()
    for frame in frames:
        for batch in encoder.batches(frame):
            accumulator.add_batch(batch)
    return pack(accumulator)


def _predict(frame: pd.DataFrame, model: tuple[Callable[[Any], np.ndarray], list[str] | None]) -> bytes:
    predict, names = model
    if names:
        frame = frame.rename(columns=str).filter(names)
    return pack(predict(frame)) if len(frame) else b""


def _build_shard(packed: bytes, n_threads: int, places: bytes, *frames: pd.DataFrame) -> Shard:
    kind, encoder, settings = unpack(packed)
    partitions = [Partition(first, size, frame) for (first, size), frame in zip(unpack(places), frames, strict=True)]
    return kind(encoder, settings, n_threads, partitions)


async def _answer_here(keys: list[Any], arguments: tuple[Any, ...], dask_worker: Any) -> dict[Any, bytes]:
    shards = ((key, dask_worker.data[key]) for key in keys if key in dask_worker.data)
    return {key: await asyncio.to_thread(_answer, shard, *arguments) for key, shard in shards}


def _answer(shard: Shard, context_number: int, context: bytes | None, number: int, question: bytes) -> bytes:
    """The answer, or no bytes if the context was left out and the shard lacks it."""
    if context is not None:
        shard.context, shard.context_number = unpack(context), context_number
    if shard.context_number != context_number:
        return b""
    if number <= shard.question_number:  # Dask is repeating a question, and what was kept belongs to a later one
        shard.forget()
    shard.question_number = number
    answer = shard.answer(unpack(question))
    return b"" if answer is None else pack(answer)
