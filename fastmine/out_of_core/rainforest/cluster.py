"""RainForest on Dask. Each worker codes and keeps the partitions that it has, and answers questions about them.

What a worker remembers only saves time, so if it dies, Dask makes its share again and the answers are the same.
"""

import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastmine.core import extras, threads
from fastmine.core.progress import progress
from fastmine.engine.binary import TreeParams
from fastmine.engine.tree import Tree
from fastmine.files.errors import find_column
from fastmine.out_of_core.memory import Budget
from fastmine.out_of_core.rainforest import rows as answers
from fastmine.out_of_core.rainforest.coding import learn_coding, sample_step
from fastmine.out_of_core.rainforest.growth import Grower
from fastmine.out_of_core.rainforest.rows import Bench, Form, Measures, Probed, Probes, Subject
from fastmine.out_of_core.rainforest.search import runs
from fastmine.out_of_core.rainforest.stores import Held
from fastmine.out_of_core.rainforest.wire import pack, unpack
from fastmine.out_of_core.schema_scan import Batch, SchemaScan, encode_frame
from fastmine.out_of_core.scratch import Traffic
from fastmine.out_of_core.weights import Weights
from fastmine.table import Schema
from fastmine_kernels.out_of_core.rainforest.blocks import Block

_BLOCK_CELLS = 1 << 19
_GATHERED_TOGETHER = 8  # answers


class _Reading(NamedTuple):
    """How a partition becomes numbers."""

    target: str
    drop_unlabelled: bool
    schema: Schema
    classes: np.ndarray | None

    def batches(self, frame: pd.DataFrame, n_rows: int, step: int = 1) -> Iterator[Batch]:
        """Each takes the place of the last."""
        frame = _labelled(frame, self.target, self.drop_unlabelled).iloc[::step]
        room = np.empty(min(len(frame), n_rows) * len(self.schema.columns))
        for rows in threads.spans(len(frame), n_rows):
            yield encode_frame(frame.iloc[rows], rows.start, self.schema, self.target, self.classes, room)


def _labelled(frame: pd.DataFrame, target: str, drop_unlabelled: bool) -> pd.DataFrame:
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    return frame[frame[target].notna()] if drop_unlabelled else frame


def _survey(frame: pd.DataFrame, target: str, drop_unlabelled: bool, for_classes: bool) -> bytes:
    schema_scan = SchemaScan(target, for_classes)
    schema_scan.add(_labelled(frame, target, drop_unlabelled))
    return pack(schema_scan)


def _sample(packed: bytes, step: int, *frames: pd.DataFrame) -> bytes:
    reading = unpack(packed)
    return pack([batch.X for frame in frames for batch in reading.batches(frame, len(frame), step)])


def _take_rows(frame: pd.DataFrame, rows: np.ndarray, packed: bytes) -> bytes:
    reading = unpack(packed)
    chosen = _labelled(frame, reading.target, reading.drop_unlabelled).iloc[rows]
    [batch] = reading.batches(chosen, len(rows))
    return pack([batch.X, batch.y])


def _copied(blocks: Iterable[Block], n_bytes: int) -> Iterator[Block]:
    """Into few large arrays of about so many bytes, which the system maps much faster than many small ones."""
    room = np.empty(0, np.uint8)

    def copy(array: np.ndarray) -> np.ndarray:
        nonlocal room
        room = room if len(room) >= array.nbytes else np.empty(max(array.nbytes, n_bytes), np.uint8)
        own, room = room[: array.nbytes].view(array.dtype).reshape(array.shape), room[array.nbytes + 7 & -8 :]
        own[...] = array
        return own

    return (Block._make(map(copy, block)) for block in blocks)


class _Share:
    """Some of a worker's partitions, coded."""

    subject: Subject

    def __init__(self, packed: bytes, n_threads: int, *frames: pd.DataFrame) -> None:
        reading, self.form = unpack(packed)
        self.n_threads, local = n_threads, threading.local()

        def code(frame: pd.DataFrame) -> list[Block]:
            local.bench = getattr(local, "bench", None) or Bench(self.form)
            coded = (local.bench.code(batch.X, batch.y) for batch in reading.batches(frame, self.form.block_rows))
            return list(_copied(coded, len(frame) * self.form.row_bytes * 33 // 32))

        self.blocks = list(itertools.chain.from_iterable(threads.run(code, frames, n_threads)))
        self._forget()

    def _forget(self) -> None:
        self.rows = Held([Bench(self.form) for _ in range(self.n_threads)], self.blocks)
        self.subject_number = self.question_number = -1

    def __sizeof__(self) -> int:
        """Dask goes by this to leave the share where it is, and to spill it."""
        return sum(array.nbytes for block in self.blocks for array in block)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.form, self.n_threads, self.blocks

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.form, self.n_threads, blocks = state
        self.blocks = [Block._make(np.require(array, requirements=["A", "W"]) for array in block) for block in blocks]
        self._forget()


def _answer(share: _Share, subject_number: int, subject: bytes | None, number: int, question: bytes) -> bytes:
    """The answer, or nothing if the share does not know the subject that was left out."""
    if subject is not None:
        share.subject, share.subject_number = unpack(subject), subject_number
    if share.subject_number != subject_number:
        return b""
    if number <= share.question_number:  # Dask asks again, and what was kept has moved on
        share.rows.forget()
    share.question_number = number
    method, *arguments = unpack(question)
    return pack(getattr(share.rows, method)(share.subject, *arguments))


def _size_of(messages: Sequence[Any]) -> int:
    return sum(len(message) for message in messages if isinstance(message, bytes))


class Cluster:
    """A Dask frame, surveyed. It then stands for its rows: see `Rows`."""

    def __init__(
        self, frame: Any, target: str, for_classes: bool, drop_unlabelled: bool, budget: Budget, traffic: Traffic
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
        self.budget, self.traffic = budget, traffic
        self._shares: dict[Any, str] = {}  # and the worker of each
        self._parts = self.client.compute(frame.to_delayed())
        self.schema_scan, self._sizes = SchemaScan(target, for_classes), []
        for parts in self._gather(self._map(_survey, self._parts, target, drop_unlabelled, for_classes)):
            for schema_scan in map(unpack, parts):
                self.schema_scan.merge(schema_scan)
                self._sizes.append(schema_scan.n_rows)
            budget.require(self.schema_scan.nbytes, "the categories so far", "leave out columns of identifiers")
        if not self.schema_scan.n_rows:
            raise ValueError(f"The Dask frame has no row with a value of the target {target!r}.")
        budget.hold(self.schema_scan.nbytes, "the categories")
        self.n_rows, self.schema = self.schema_scan.n_rows, self.schema_scan.schema()
        self._reading = _Reading(target, drop_unlabelled, self.schema, self.schema_scan.classes)
        self._subject: Subject | None = None
        self._subject_number, self._family, self._numbers = 0, -1, itertools.count()

    def take_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (columns, rows) and the targets of the rows with these ascending numbers."""
        starts, reading = np.cumsum([0, *self._sizes]), pack(self._reading)
        by_part = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        futures = [
            self.client.submit(_take_rows, part, own - start, reading, pure=False)
            for part, own, start in zip(self._parts, by_part, starts[:-1], strict=True)
            if len(own)
        ]
        X, y = zip(*(unpack(part) for parts in self._gather(futures) for part in parts), strict=True)
        return np.concatenate(X, axis=1), np.concatenate(y)

    def grow(self, plan: TreeParams, weights: Weights | None, n_threads: int) -> tuple[Tree, int]:
        """The tree, and the number of splits evaluated."""
        n_columns = len(self.schema.columns)
        step = sample_step(self.n_rows, n_columns, self.budget.limit)
        owned, reading = self._places_by_worker(), pack(self._reading)
        samples = self._gather(
            [self._submit(worker, _sample, reading, step, *self._parts_at(places)) for worker, places in owned.items()]
        )
        sample = np.concatenate([X for parts in samples for part in parts for X in unpack(part)], axis=1)
        block_rows = max(1, min(_BLOCK_CELLS // n_columns, max(self._sizes)))
        form = Form(learn_coding(self.schema, sample), len(self.schema_scan.class_counts), self.n_rows, block_rows)
        try:
            most_threads = self._share_out(owned, form)
            n_copies = max(most_threads, min(len(self._shares), _GATHERED_TOGETHER) + 1)
            grower = Grower(plan, weights, self.schema, form, self, self.budget, n_copies)
            nodes = grower.open_root(self, self.schema_scan.class_counts)
            with progress("growing", grower.frontier.work_in(nodes.ids)) as advance:
                grower.grow_by_reading(self, nodes, advance)
        finally:
            self.client.cancel(list(self._shares))
        return grower.finish(n_threads), grower.frontier.n_evaluated

    def count(self, subject: Subject) -> np.ndarray:
        self.traffic.add(passes=1)
        return self._ask(answers.join_counts, subject, "count")

    def probe(self, subject: Subject, probes: Probes) -> Probed:
        self.traffic.add(passes=probes.family != self._family)
        self._family = probes.family if probes.n_kept or not probes.is_last else -1
        return self._ask(answers.join_probed, subject, "probe", probes)

    def measure(self, subject: Subject, scales: np.ndarray) -> Measures:
        self.traffic.add(passes=1)
        return self._ask(answers.join_measures, subject, "measure", scales)

    def _places_by_worker(self) -> dict[str, list[int]]:
        """Those of the partitions that have rows, by a worker that holds them."""
        holders, everyone = self.client.who_has(self._parts), self.client.nthreads()
        owned, loads = defaultdict(list), Counter[str]()
        for place, part in enumerate(self._parts):
            if self._sizes[place]:
                worker = min(holders.get(part.key) or everyone or [""], key=loads.__getitem__)
                owned[worker].append(place)
                loads[worker] += self._sizes[place]
        return owned

    def _parts_at(self, places: list[int]) -> list[Any]:
        return [self._parts[place] for place in places]

    def _share_out(self, owned: dict[str, list[int]], form: Form) -> int:
        """Makes shares of at most the memory limit, where their partitions are. Returns a worker's most threads."""
        n_threads, packed = self.client.nthreads(), pack((self._reading, form))
        for worker, places in owned.items():
            for run in runs(np.take(self._sizes, places) * form.row_bytes, self.budget.limit):
                parts = self._parts_at(places[run])
                self._shares[self._submit(worker, _Share, packed, n_threads.get(worker, 1), *parts)] = worker
        self.traffic.add(passes=2)
        self._parts = []
        return max(n_threads.values(), default=1)

    def _ask(self, join: Callable[[Sequence[Any]], Any], subject: Subject, *question: Any) -> Any:
        is_new = subject is not self._subject
        self._subject, self._subject_number = subject, self._subject_number + is_new
        asked, shares = (next(self._numbers), pack(question)), list(self._shares)
        total: list[Any] = []
        while shares:
            arguments = self._subject_number, pack(subject) if is_new else None, *asked
            futures = [self._submit(self._shares[share], _answer, share, *arguments) for share in shares]
            answered: list[bool] = []
            for parts in self._gather(futures):
                answered += map(bool, parts)
                total = [join([*total, *map(unpack, filter(None, parts))])] if any(parts) else total
            shares, is_new = [share for share, done in zip(shares, answered, strict=True) if not done], True
        return total[0]

    def _submit(self, worker: str, task: Callable[..., Any], *arguments: Any) -> Any:
        """Unless it names a worker, Dask may run a task anywhere and send it the whole share."""
        self.traffic.add(bytes_sent=_size_of(arguments))
        return self.client.submit(task, *arguments, workers=[worker], allow_other_workers=True, pure=False)

    def _map(self, task: Callable[..., bytes], data: list[Any], *arguments: Any) -> list[Any]:
        self.traffic.add(bytes_sent=_size_of(arguments) * len(data))
        return self.client.map(task, data, *([argument] * len(data) for argument in arguments), pure=False)

    def _gather(self, futures: list[Any]) -> Iterator[list[bytes]]:
        for span in threads.spans(len(futures), _GATHERED_TOGETHER):
            parts = self.client.gather(futures[span])
            self.traffic.add(bytes_sent=_size_of(parts))
            yield parts
