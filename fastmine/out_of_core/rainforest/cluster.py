"""RainForest on Dask: each shard holds its rows as coded blocks, and counts them when asked."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.binary import TreeParams
from fastmine.engine.tree import Tree
from fastmine.files.batches.cluster import DaskSource, PartitionEncoder, Shard, Shards
from fastmine.out_of_core.rainforest.coding import learn_coding, sample_step
from fastmine.out_of_core.rainforest.growth import Grower
from fastmine.out_of_core.rainforest.rows import (
    Bench,
    Form,
    Measures,
    Probed,
    Probes,
    Subject,
    join_counts,
    join_measures,
    join_probed,
)
from fastmine.out_of_core.rainforest.stores import Held
from fastmine.out_of_core.weights import ClassWeights
from fastmine_kernels.out_of_core.rainforest.blocks import Block

_BLOCK_CELLS = 1 << 19


def grow_on_cluster(
    source: DaskSource, plan: TreeParams, weights: ClassWeights | None, n_threads: int
) -> tuple[Tree, int]:
    """The tree, and the number of splits evaluated."""
    n_columns = len(source.schema.columns)
    sample = source.sample(sample_step(source.n_rows, n_columns, source.budget.limit))
    block_rows = max(1, min(_BLOCK_CELLS // n_columns, max(source.part_sizes)))
    form = Form(learn_coding(source.schema, sample), len(source.class_counts), source.n_rows, block_rows)
    with source.shards(_CodedShard, form, form.row_bytes) as shards:
        rows = ClusterStore(shards)
        grower = Grower(plan, weights, source.schema, form, rows, source.budget, shards.n_copies)
        nodes = grower.open_root(rows, source.class_counts)
        with progress("growing", grower.frontier.work_in(nodes.ids)) as advance:
            grower.grow_by_reading(rows, nodes, advance)
    return grower.finish(n_threads), grower.frontier.n_evaluated


class ClusterStore:
    """`Rows` that passes each question on to the shards."""

    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self.n_rows, self.traffic = shards.source.n_rows, shards.source.traffic
        self._family = -1

    def count(self, subject: Subject) -> np.ndarray:
        self.traffic.add(passes=1)
        return self.shards.ask(subject, (Held.count, ()), join_counts)

    def probe(self, subject: Subject, probes: Probes) -> Probed:
        if probes.family != self._family:
            self.traffic.add(passes=1)
        self._family = probes.family if probes.n_kept or not probes.is_last else -1
        return self.shards.ask(subject, (Held.probe, (probes,)), join_probed)

    def measure(self, subject: Subject, scales: np.ndarray) -> Measures:
        self.traffic.add(passes=1)
        return self.shards.ask(subject, (Held.measure, (scales,)), join_measures)


class _CodedShard(Shard):
    def __init__(self, encoder: PartitionEncoder, form: Form, n_threads: int, frames: Sequence[pd.DataFrame]) -> None:
        benches: dict[int, Bench] = {}

        def code(frame: pd.DataFrame) -> list[Block]:
            thread = threading.get_ident()
            if thread not in benches:
                benches[thread] = Bench(form)
            coded = (benches[thread].code(batch.X, batch.y) for batch in encoder.batches(frame, form.block_rows))
            return list(_copied(coded, len(frame) * form.row_bytes * 33 // 32))

        self._hold(form, n_threads, list(itertools.chain.from_iterable(threads.run(code, frames, n_threads))))

    def answer(self, question: tuple[Callable[..., Any], tuple[Any, ...]]) -> Any:
        method, arguments = question
        return method(self.rows, self.context, *arguments)

    def forget(self) -> None:
        self.rows.forget()

    def _hold(self, form: Form, n_threads: int, blocks: list[Block]) -> None:
        self.rows = Held([Bench(form) for _ in range(n_threads)], blocks)

    def __sizeof__(self) -> int:
        """Dask goes by this to leave the shard where it is, and to spill it."""
        return sum(array.nbytes for block in self.rows.blocks for array in block)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.rows.form, len(self.rows.benches), self.rows.blocks

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        form, n_threads, blocks = state
        writable = [Block._make(np.require(array, requirements=["A", "W"]) for array in block) for block in blocks]
        self._hold(form, n_threads, writable)


def _copied(blocks: Iterable[Block], n_bytes: int) -> Iterator[Block]:
    """Copies into a few arrays of about `n_bytes`, which the system maps much faster than many small ones."""
    free = np.empty(0, np.uint8)

    def copy(array: np.ndarray) -> np.ndarray:
        nonlocal free
        if len(free) < array.nbytes:
            free = np.empty(max(array.nbytes, n_bytes), np.uint8)
        copied = free[: array.nbytes].view(array.dtype).reshape(array.shape)
        copied[...] = array
        free = free[(array.nbytes + 7) // 8 * 8 :]  # the next one is aligned too
        return copied

    return (Block._make(map(copy, block)) for block in blocks)
