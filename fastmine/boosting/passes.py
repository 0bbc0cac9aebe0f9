"""What a pass over the chunks can do: any changes that are due, and then one query, whose answers add up."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastmine.boosting import learner
from fastmine.boosting.chunks import Chunk, ChunkStore
from fastmine.boosting.planning import Job
from fastmine.files.batches.workers import run_steps
from fastmine_kernels.boosting import passes as kernels
from fastmine_kernels.boosting import quantiles


class Workspace:
    """A thread's."""

    def __init__(self, job: Job) -> None:
        self.layout = job.binning.layout
        self.counting, self.loss = learner.new_counting_workspace(), learner.new_loss_workspace(len(job.baseline))


class ListRoot(NamedTuple):
    settings: np.ndarray

    def apply(self, chunk: Chunk, work: Workspace) -> None:
        chunk.read("held_out")
        chunk.overwrite("listed")
        kernels.list_root(chunk.rows, self.settings)


class DivideNodes(NamedTuple):
    splits: np.ndarray
    goes_left: np.ndarray

    def apply(self, chunk: Chunk, work: Workspace) -> None:
        chunk.read("by_row", "wide")
        chunk.change("listed")
        kernels.divide_nodes(chunk.rows, work.layout.n_byte_bundles, self.splits, self.goes_left)


class AddValues(NamedTuple):
    output: int
    nodes: np.ndarray
    values: np.ndarray

    def apply(self, chunk: Chunk, work: Workspace) -> None:
        chunk.read("listed")
        chunk.change("raw", self.output)
        kernels.add_values(chunk.rows, self.output, self.nodes, self.values)


class UseAllRows(NamedTuple):
    def apply(self, chunk: Chunk, work: Workspace) -> None:
        chunk.overwrite("held_out")
        chunk.rows.held_out[:] = False


Change = ListRoot | DivideNodes | AddValues | UseAllRows


class Query:
    def __init__(self, settings: np.ndarray) -> None:
        self.settings = settings

    def zeros(self, job: Job) -> np.ndarray:
        raise NotImplementedError

    def add(self, chunk: Chunk, work: Workspace, answer: np.ndarray) -> None:
        raise NotImplementedError

    def join(self, answers: list[np.ndarray]) -> np.ndarray:
        """It may overwrite the first."""
        total = answers[0]
        for answer in answers[1:]:
            total += answer
        return total


class SumWeights(Query):
    def zeros(self, job: Job) -> np.ndarray:
        return np.zeros(2, np.int64)

    def add(self, chunk: Chunk, work: Workspace, answer: np.ndarray) -> None:
        chunk.read("weights", "held_out")
        answer += learner.weight_sums(chunk.rows, self.settings["weight_scale"][0])


class ComputeGradients(Query):
    def zeros(self, job: Job) -> np.ndarray:
        return np.zeros((len(job.baseline) + 2, 2), np.int64)

    def add(self, chunk: Chunk, work: Workspace, answer: np.ndarray) -> None:
        chunk.read("y", "weights", "held_out", "raw")
        chunk.overwrite("gradients")
        totals = np.empty_like(answer)
        kernels.compute_gradients(chunk.rows, self.settings, work.loss, totals)
        answer[:] = self.join([answer, totals])

    def join(self, answers: list[np.ndarray]) -> np.ndarray:
        return learner.join_totals(np.array(answers))


class CountNodes(Query):
    def __init__(self, settings: np.ndarray, nodes: np.ndarray) -> None:
        self.settings, self.nodes = settings, nodes

    def zeros(self, job: Job) -> np.ndarray:
        return np.zeros((len(self.nodes), job.binning.layout.columns["start"][-1]))

    def add(self, chunk: Chunk, work: Workspace, answer: np.ndarray) -> None:
        chunk.read("listed", "by_row", "wide")
        chunk.read("gradients", line=int(self.settings["output"][0]))
        kernels.count_nodes(chunk.rows, work.layout, self.settings, self.nodes, work.counting, answer)


class CountResiduals(Query):
    def __init__(self, settings: np.ndarray, nodes: np.ndarray, prefixes: np.ndarray, shift: int) -> None:
        self.settings, self.nodes, self.prefixes, self.shift = settings, nodes, prefixes, shift

    def zeros(self, job: Job) -> np.ndarray:
        return np.zeros((len(self.prefixes), 256), np.int64)

    def add(self, chunk: Chunk, work: Workspace, answer: np.ndarray) -> None:
        chunk.read("listed", "gradients")
        if self.shift == quantiles.FIRST_SHIFT:
            chunk.read("y", "raw")
            chunk.change("gradients")
        quantiles.count_residuals(chunk.rows, 0, self.settings, self.nodes, self.prefixes, self.shift, answer)


class PassRunner:
    def __init__(self, store: ChunkStore, n_threads: int) -> None:
        self.store, self.n_threads = store, min(n_threads, len(store.sizes))
        self._workspaces = [(store.new_buffers(), Workspace(store.job)) for _ in range(self.n_threads)]

    def ask(self, changes: Sequence[Change], query: Query) -> np.ndarray:
        answers = [query.zeros(self.store.job) for _ in range(self.n_threads)]

        def visit(index: int, thread: int) -> Iterator[None]:
            buffers, work = self._workspaces[thread]
            chunk = Chunk(self.store, index, buffers)
            for change in changes:
                change.apply(chunk, work)
            query.add(chunk, work, answers[thread])
            chunk.close()
            yield

        run_steps(visit, range(len(self.store.sizes)), self.n_threads)
        return query.join(answers)
