"""The three questions that growth asks of the training rows, wherever they are. Each takes at most one pass."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fastmine.core import threads
from fastmine.out_of_core.rainforest.coding import decode
from fastmine_kernels.out_of_core.rainforest import blocks, passes
from fastmine_kernels.out_of_core.rainforest.blocks import Block, Coding
from fastmine_kernels.out_of_core.rainforest.passes import Chosen
from fastmine_kernels.runtime.intrinsics import LANES

NO_COLUMNS = slice(0, 0)
Visit = Callable[[Block, int], object]


class Form(NamedTuple):
    """What all the blocks of a fit have in common."""

    coding: Coding
    n_classes: int  # 0 for a numeric target
    n_rows: int  # in all
    block_rows: int  # at most

    @property
    def y_dtype(self) -> type:
        return np.uint16 if self.n_classes else np.float64

    @property
    def value_dtype(self) -> np.dtype:
        """Of a value in doubt."""
        return np.dtype([("key", np.uint64), ("cell", np.uint32), ("y", self.y_dtype)], align=True)

    @property
    def cell_bytes(self) -> int:
        return 4 * self.n_classes or 8 * LANES

    @property
    def row_bytes(self) -> int:
        """In a block, unless the sample has missed values of a column that has few."""
        n_segments, n_codes = self.coding.n_segments, self.coding.n_codes
        n_keyed = np.count_nonzero((n_segments > 0) & (n_segments < n_codes))
        return int(4 + np.dtype(self.y_dtype).itemsize + 2 * len(n_codes) + 8 * n_keyed)

    @property
    def bench_bytes(self) -> int:
        n_columns, n_numeric = len(self.coding.n_codes), np.count_nonzero(self.coding.n_segments)
        return int(self.block_rows * (40 + 4 * n_columns + (8 + self.value_dtype.itemsize) * n_numeric))

    def new_tallies(self, n_cells: int) -> np.ndarray:
        return np.zeros((n_cells, self.n_classes), np.int32) if self.n_classes else np.zeros((n_cells, LANES))


class Routes(NamedTuple):
    tests: np.ndarray  # a TEST record for each node so far
    branches: np.ndarray


class Subject(NamedTuple):
    """The nodes that a question is about. Answers list them in this order."""

    routes: Routes
    ids: np.ndarray
    centres: np.ndarray  # of a numeric target
    y_unit: float
    first_column: int = 0
    sets: np.ndarray = np.empty((0, 0), passes.AVC_SET)  # (columns from that one on, nodes)

    @property
    def n_cells(self) -> int:
        return int(self.sets["first_cell"][-1, -1] + self.sets["n_bins"][-1, -1] + 1)


class Probes(NamedTuple):
    """Stretches of keys to look into."""

    about: np.ndarray  # a PROBE record each
    n_listed: int  # the values that are asked for
    n_kept: int  # the values that are counted, if there is room to keep them for the next probes; or 0
    family: int  # probes of one family lie within the earlier ones, so what those kept will do for them
    is_last: bool = True  # or later probes of the family may lie beside these, so what was kept must stay


class Probed(NamedTuple):
    tallies: np.ndarray
    extremes: np.ndarray
    listed: np.ndarray


class Measures(NamedTuple):
    sums: np.ndarray
    extremes: np.ndarray


def new_measures(n_nodes: int) -> Measures:
    return Measures(np.zeros((n_nodes, 2, 2), np.int64), np.tile([math.inf, -math.inf], (n_nodes, 1)))


class Rows(Protocol):
    n_rows: int

    def count(self, subject: Subject) -> np.ndarray:
        """The cells of the subject's AVC-sets."""

    def probe(self, subject: Subject, probes: Probes) -> Probed: ...

    def measure(self, subject: Subject, scales: np.ndarray) -> Measures: ...


def join_counts(parts: Sequence[np.ndarray]) -> np.ndarray:
    for part in parts[1:]:
        np.add(parts[0], part, out=parts[0])
    return parts[0]


def _join_extremes(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([np.min(parts, axis=0)[:, 0], np.max(parts, axis=0)[:, 1]], axis=1)


def join_probed(parts: Sequence[Probed]) -> Probed:
    tallies, extremes, listed = zip(*parts, strict=True)
    as_bytes = np.concatenate([values.view(np.uint8) for values in listed])  # as NumPy joins records slowly
    return Probed(join_counts(tallies), _join_extremes(extremes), as_bytes.view(listed[0].dtype))


def join_measures(parts: Sequence[Measures]) -> Measures:
    return Measures(join_counts([part.sums for part in parts]), _join_extremes([part.extremes for part in parts]))


class Bench:
    """One thread's room for a block, and for what is picked from it."""

    def __init__(self, form: Form) -> None:
        self.form, n_rows, self.n_columns = form, form.block_rows, len(form.coding.n_codes)
        n_numeric = np.count_nonzero(form.coding.n_segments)
        self._codes = np.empty(self.n_columns * n_rows, np.min_scalar_type(form.coding.hole))
        self._keys = np.empty((n_numeric + 1) * n_rows, np.uint64)
        self._y: np.ndarray = np.empty(n_rows, form.y_dtype)
        self._nodes = np.empty(n_rows, np.int32)
        self._key_row, self._segments = np.empty(self.n_columns, np.int32), np.empty(blocks.TILE, np.uint64)
        rows, slots = np.empty((2, n_rows), np.uint32)
        self.chosen = Chosen(rows, slots, np.empty_like(self._y), np.empty(passes.TILE, np.uint32))
        self.values = np.empty(n_numeric * n_rows, form.value_dtype)

    def block(self, n_rows: int) -> Block:
        codes, keys = self._codes[: self.n_columns * n_rows], self._keys[: len(self._keys) // len(self._y) * n_rows]
        return Block(
            codes.reshape(-1, n_rows), keys.reshape(-1, n_rows), self._key_row, self._y[:n_rows], self._nodes[:n_rows]
        )

    def code(self, X: np.ndarray, y: np.ndarray, nodes: np.ndarray | int = 0) -> Block:
        block = self.block(len(y))
        block.y[:], block.nodes[:] = y, nodes
        n_keyed = blocks.code_rows(self.form.coding, np.ascontiguousarray(X), block, self._segments)
        return block._replace(keys=block.keys[:n_keyed])


class Blocks:
    """Rows that this process scans a block at a time, with a thread at each bench."""

    def __init__(self, benches: list[Bench], n_rows: int) -> None:
        self.benches, self.form, self.n_rows = benches, benches[0].form, n_rows
        self._family, self._kept = -1, np.empty(0)

    def scan(self, routes: Routes, columns: slice, visit: Visit) -> None:
        """Calls `visit(block, bench's number)` with rows that have reached their leaves. It needs only some columns."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def count(self, subject: Subject) -> np.ndarray:
        self.forget()
        tallies = [self.form.new_tallies(subject.n_cells) for _ in self.benches]
        columns = slice(subject.first_column, subject.first_column + len(subject.sets))

        def visit(block: Block, chosen: Chosen, bench: int) -> None:
            passes.count(block.codes[columns], self.form.coding.hole, subject.sets, chosen, tallies[bench])

        self._scan_chosen(subject, columns, visit, centred=True)
        return join_counts(tallies)

    def probe(self, subject: Subject, probes: Probes) -> Probed:
        about, form = probes.about, self.form
        gaps: np.ndarray = np.diff(about["cell"].astype(np.int64), prepend=-1, append=subject.n_cells)
        first_probe = np.arange(len(about) + 1, dtype=np.int32).repeat(gaps)
        n_parts = 1 if probes.family == self._family else len(self.benches)
        tallies = [form.new_tallies(int(about["n_bins"].sum())) for _ in range(n_parts)]
        extremes = [np.tile(np.array([2**64 - 1, 0], np.uint64), (len(about), 1)) for _ in range(n_parts)]
        listed, n_listed = np.empty((n_parts, probes.n_listed), form.value_dtype), [0] * n_parts

        def take(values: np.ndarray, part: int) -> np.ndarray:
            room = tallies[part], extremes[part], listed[part, n_listed[part] :]
            n_counted, n_more = passes.probe(values, first_probe, about, *room)
            n_listed[part] += n_more
            return values[:n_counted]

        if probes.family == self._family and not probes.is_last:
            for span in threads.spans(len(self._kept), len(self.benches[0].values)):
                copy = self.benches[0].values[: span.stop - span.start]
                copy.view(np.uint8)[:] = self._kept[span].view(np.uint8)
                take(copy, 0)
        elif probes.family == self._family:
            self._kept = take(self._kept, 0)
        else:
            self._sift(subject, probes, take)
        return join_probed([Probed(tallies[i], extremes[i], listed[i, : n_listed[i]]) for i in range(n_parts)])

    def measure(self, subject: Subject, scales: np.ndarray) -> Measures:
        parts = [new_measures(len(subject.ids)) for _ in self.benches]
        self._scan_chosen(
            subject, NO_COLUMNS, lambda _, chosen, bench: passes.measure(chosen, subject.centres, scales, *parts[bench])
        )
        return join_measures(parts)

    def extract(self, subject: Subject, visit: Callable[[np.ndarray, np.ndarray, np.ndarray, int], object]) -> None:
        """Calls `visit(X, y, slots, bench's number)` with the subject's rows, a block at a time, in order of slot."""

        def sort(block: Block, chosen: Chosen, bench: int) -> None:
            order = np.argsort(chosen.slots.astype(np.min_scalar_type(len(subject.ids))), kind="stable")
            rows = chosen.rows[order]
            visit(decode(self.form.coding, block, rows), block.y[rows], chosen.slots[order], bench)

        self.forget()
        self._scan_chosen(subject, slice(0, len(self.form.coding.n_codes)), sort)

    def forget(self) -> None:
        self._family, self._kept = -1, np.empty(0)

    def _route(self, block: Block, routes: Routes) -> Block:
        blocks.route(self.form.coding, block, *routes)
        return block

    def _sift(self, subject: Subject, probes: Probes, take: Callable[[np.ndarray, int], np.ndarray]) -> None:
        """Hands over the values in the probes' cells, and keeps those that `take` returns."""
        self.forget()
        in_doubt = np.zeros(subject.n_cells, np.bool_)
        in_doubt[probes.about["cell"]] = True
        places = np.flatnonzero(np.logical_or.reduceat(in_doubt, subject.sets["first_cell"][:, 0]))
        columns, sets = places + subject.first_column, subject.sets[places]
        kept, lock, n_bytes = np.empty(probes.n_kept, self.form.value_dtype), threading.Lock(), 0

        def visit(block: Block, chosen: Chosen, bench: int) -> None:
            nonlocal n_bytes
            values = self.benches[bench].values
            values = values[: passes.sift(self.form.coding, block, columns, sets, chosen, in_doubt, values)]
            counted = take(values, bench).view(np.uint8)
            with lock:
                start, n_bytes = n_bytes, n_bytes + len(counted)
            if n_bytes <= kept.nbytes:
                kept.view(np.uint8)[start : start + len(counted)] = counted

        self._scan_chosen(subject, slice(columns[0], columns[-1] + 1), visit, centred=True)
        if n_bytes <= kept.nbytes and probes.is_last:
            self._family, self._kept = probes.family, kept[: n_bytes // kept.itemsize]

    def _scan_chosen(
        self, subject: Subject, columns: slice, visit: Callable[[Block, Chosen, int], object], centred: bool = False
    ) -> None:
        first = int(subject.ids.min())
        slot_of = np.full(subject.ids.max() - first + 2, -1, np.int32)
        slot_of[subject.ids - first] = np.arange(len(subject.ids))

        def choose(block: Block, bench: int) -> None:
            room = self.benches[bench].chosen
            if n_rows := passes.choose_rows(block, first, slot_of, room):
                slots, y = room.slots[:n_rows], room.y[:n_rows]
                if subject.y_unit != 1:
                    y /= subject.y_unit
                if centred and not self.form.n_classes:
                    y -= subject.centres.take(slots)
                visit(block, Chosen(room.rows[:n_rows], slots, y, room.cells), bench)

        self.scan(subject.routes, columns, choose)
