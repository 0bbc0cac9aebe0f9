"""Boosting on Dask. A shard holds its rows as chunks, and one that was built again repeats the passes so far."""

import contextlib
import pickle
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from fastmine.boosting.chunks import ChunkStore, chunk_rows, even_spans, row_bytes
from fastmine.boosting.pass_learner import PassLearner
from fastmine.boosting.passes import Change, CountNodes, PassRunner, Query
from fastmine.boosting.planning import Job
from fastmine.core import threads
from fastmine.files.batches.cluster import DaskSource, Partition, PartitionEncoder, Shard
from fastmine.files.batches.wire import pack, unpack


@contextlib.contextmanager
def cluster_learner(source: DaskSource, job: Job) -> Iterator[PassLearner]:
    learner = PassLearner(job, source.budget, source.n_copies(row_bytes(job)))
    history: list[bytes] = []  # the shards' context, which is sent again only to one that is behind

    def ask(changes: Sequence[Change], query: Query) -> np.ndarray:
        source.traffic.add(passes=1)
        packed = pack((changes, query))
        answer = shards.ask(history, (len(history), packed), query.join)
        source.budget.hold(len(packed), "the record of the trees so far", "lower max_iter")
        history.append(packed)
        return answer

    with source.shards(_BinnedShard, (job, len(learner.tree.nodes)), row_bytes(job)) as shards:
        learner.ask = ask
        yield learner


class _BinnedShard(Shard):
    is_asked_often = True

    _runner: PassRunner
    _lock: threading.Lock
    _n_passes: int
    _answer: np.ndarray | None  # to the last of them

    def __init__(
        self, encoder: PartitionEncoder, settings: tuple[Job, int], n_threads: int, partitions: Sequence[Partition]
    ) -> None:
        job, n_nodes = settings
        most_rows = chunk_rows(job, sum(part.n_rows for part in partitions), n_threads)
        spans = [span for part in partitions for span in even_spans(part.first_row, part.n_rows, most_rows)]
        store = ChunkStore(job, spans, n_nodes)

        def put(partition: Partition) -> None:
            for batch in encoder.batches(partition.frame, first_row=partition.first_row):
                store.put(batch)

        threads.run(put, partitions, n_threads)
        self._hold(store, n_threads, 0, None)

    def answer(self, question: tuple[int, bytes]) -> np.ndarray | None:
        number, packed = question
        with self._lock:
            if self._n_passes < number and len(self.context) < number:
                return None
            for missed in self.context[self._n_passes : number]:
                changes, query = unpack(missed)
                if isinstance(query, CountNodes):  # of all queries, it alone is slow and changes nothing
                    query.nodes = query.nodes[:0]
                self._runner.ask(changes, query)
            if self._n_passes <= number:  # or else Dask is repeating the question
                self._answer, self._n_passes = self._runner.ask(*unpack(packed)), number + 1
            return self._answer

    def forget(self) -> None:
        """A repeated question gets the answer that it got before."""

    def __sizeof__(self) -> int:
        return sum(array.memory.nbytes for array in self._runner.store.arrays.values())

    def __getstate__(self) -> bytes:
        with self._lock:  # Dask may spill or send a shard while it works, and so needs a copy from between two passes
            return pickle.dumps((self._runner.store, self._runner.n_threads, self._n_passes, self._answer), protocol=4)

    def __setstate__(self, state: bytes) -> None:
        self._hold(*pickle.loads(state))

    def _hold(self, store: ChunkStore, n_threads: int, n_passes: int, answer: np.ndarray | None) -> None:
        self._runner, self._lock = PassRunner(store, n_threads), threading.Lock()
        self._n_passes, self._answer = n_passes, answer
