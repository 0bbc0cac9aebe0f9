"""RainForest on Dask: each shard holds its rows as coded blocks, and counts them when asked."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.binary import TreeParams
from fastmine.engine.tree import Tree
from fastmine.files.batches.cluster import DaskSource, Partition, PartitionEncoder, Shard, Shards
from fastmine.out_of_core.rainforest.coding import learn_coding, sample_step
from fastmine.out_of_core.rainforest.growth import RainForestGrower
from fastmine.out_of_core.rainforest.rows import (
    BlockSpec,
    BlockWorkspace,
    NodeQuery,
    ProbeResult,
    Probes,
    TargetSums,
    join_counts,
    join_probe_results,
    join_target_sums,
)
from fastmine.out_of_core.rainforest.stores import MemoryStore
from fastmine.out_of_core.weights import ClassWeights
from fastmine_kernels.out_of_core.rainforest.blocks import CodedBlock

_BLOCK_CELLS = 1 << 19


def grow_on_cluster(
    source: DaskSource, params: TreeParams, weights: ClassWeights | None, n_threads: int
) -> tuple[Tree, int]:
    """The tree, and the number of splits evaluated."""
    n_columns = len(source.schema.columns)
    sample = source.sample(sample_step(source.n_rows, n_columns, source.budget.limit))
    block_rows = max(1, min(_BLOCK_CELLS // n_columns, max(source.part_sizes)))
    spec = BlockSpec(learn_coding(source.schema, sample), len(source.class_counts), source.n_rows, block_rows)
    with source.shards(_CodedShard, spec, spec.row_bytes) as shards:
        rows = ClusterStore(shards)
        grower = RainForestGrower(params, weights, source.schema, spec, rows, source.budget, shards.n_copies)
        nodes = grower.open_root(rows, source.class_counts)
        with progress("growing", grower.frontier.remaining_work(nodes.ids)) as advance:
            grower.grow_by_reading(rows, nodes, advance)
    return grower.finish(n_threads), grower.frontier.n_evaluated


class ClusterStore:
    """`RowStore` that passes each question on to the shards."""

    is_local = False

    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self.n_rows, self.traffic = shards.source.n_rows, shards.source.traffic
        self._cache_id = -1

    def count(self, query: NodeQuery) -> np.ndarray:
        self.traffic.add(passes=1)
        return self.shards.ask(query, (MemoryStore.count, ()), join_counts)

    def probe(self, query: NodeQuery, probes: Probes) -> ProbeResult:
        if probes.cache_id != self._cache_id:
            self.traffic.add(passes=1)
        self._cache_id = probes.cache_id if probes.n_cached or not probes.is_last else -1
        return self.shards.ask(query, (MemoryStore.probe, (probes,)), join_probe_results)

    def measure(self, query: NodeQuery, scales: np.ndarray) -> TargetSums:
        self.traffic.add(passes=1)
        return self.shards.ask(query, (MemoryStore.measure, (scales,)), join_target_sums)


class _CodedShard(Shard):
    def __init__(
        self, encoder: PartitionEncoder, spec: BlockSpec, n_threads: int, partitions: Sequence[Partition]
    ) -> None:
        workspaces: dict[int, BlockWorkspace] = {}

        def code(partition: Partition) -> list[CodedBlock]:
            frame, thread = partition.frame, threading.get_ident()
            if thread not in workspaces:
                workspaces[thread] = BlockWorkspace(spec)
            coded = (workspaces[thread].code(batch.X, batch.y) for batch in encoder.batches(frame, spec.block_rows))
            return list(_copied(coded, len(frame) * spec.row_bytes * 33 // 32))

        self._hold(spec, n_threads, list(itertools.chain.from_iterable(threads.run(code, partitions, n_threads))))

    def answer(self, question: tuple[Callable[..., Any], tuple[Any, ...]]) -> Any:
        method, arguments = question
        return method(self.rows, self.context, *arguments)

    def forget(self) -> None:
        self.rows.forget()

    def _hold(self, spec: BlockSpec, n_threads: int, blocks: list[CodedBlock]) -> None:
        self.rows = MemoryStore([BlockWorkspace(spec) for _ in range(n_threads)], blocks)

    def __sizeof__(self) -> int:
        """Dask goes by this to leave the shard where it is, and to spill it."""
        return sum(array.nbytes for block in self.rows.blocks for array in block)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.rows.spec, len(self.rows.workspaces), self.rows.blocks

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        spec, n_threads, blocks = state
        writable = [CodedBlock._make(np.require(array, requirements=["A", "W"]) for array in block) for block in blocks]
        self._hold(spec, n_threads, writable)


def _copied(blocks: Iterable[CodedBlock], n_bytes: int) -> Iterator[CodedBlock]:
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

    return (CodedBlock._make(map(copy, block)) for block in blocks)
