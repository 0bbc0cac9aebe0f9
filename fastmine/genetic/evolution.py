"""A run in progress: its arrays, how it is driven in short calls, and its checkpoint."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.optimize import OptimizeResult

from fastmine.core import threads
from fastmine.core.saveable import Saveable
from fastmine.core.style import counted
from fastmine.genetic.encodings import BitString
from fastmine.genetic.problem import Mapper, Problem
from fastmine.html import Displayed
from fastmine.html import parts as html
from fastmine_kernels.genetic import breeding, loop, selection
from fastmine_kernels.runtime.alignment import aligned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SECONDS_PER_CALL = 0.1  # between returns to Python, where Ctrl-C takes effect
_SECONDS_WORTH_THREADS = 12e-6  # for a generation
_SECONDS_WORTH_CLAIM = 2e-6
_SECONDS_WORTH_BALANCE = 200e-6  # in a shorter generation, fewer and larger claims gain more than they risk
_HISTORY = pd.Index(["best", "violation", "population_best", "population_mean"])


@dataclass(frozen=True)
class Checkpoint(Saveable, tag="Checkpoint"):
    """A run between two generations. The members come best first, and then the best point so far."""

    settings: dict[str, Any]
    seed: int
    improved: int
    genomes: np.ndarray
    loci: np.ndarray
    ranks: np.ndarray  # (2, members): violation and cost
    scores: np.ndarray
    best_point: np.ndarray
    history: np.ndarray

    def check_state(self) -> None:
        if not (0 <= self.seed < 2**63 and 0 <= self.improved <= len(self.history)):
            raise ValueError("the checkpoint is malformed")


class Result(Displayed, OptimizeResult):
    """SciPy's result, which can draw its history."""

    def plot(self, ax: Any = None) -> "Figure":
        """The best fitness and the population's mean, by generation."""
        from fastmine.genetic.plot import draw

        if "history" not in self:
            raise ValueError("Only a finished run has a history to draw.")
        return draw(self.history, ax)

    def _html(self) -> str:
        effort = f"{counted(self.nit, 'generation')}, {counted(self.nfev, 'evaluation')}. {self.get('message', '')}"
        point = np.array2string(np.asarray(self.x), 90, separator=", ", threshold=100)
        best = html.preformatted(f"x = {point}".replace("\n", "\n    "))
        return html.join(html.heading(f"Best fitness {self.fun:.6g}", effort), best)


def _padded_rows(n_rows: int, n_words: int) -> np.ndarray:
    """Rows of zeros, each on cache lines of its own."""
    return aligned((n_rows, -(-n_words // 8) * 8), np.int64, np.zeros)


class Evolution:
    def __init__(self, problem: Problem, plan: loop.LoopSettings, size: int, n_threads: int) -> None:
        self.problem, self.plan, self.size = problem, plan, size
        self.n_threads = 1 if problem.has_own_threads else n_threads
        encoding, length = problem.encoding, plan.code.length
        genomes = _padded_rows(2 * size, encoding.genome_words)
        bounds = _padded_rows(*plan.code.bounds.shape).view(np.float64)
        bounds[:, : plan.code.bounds.shape[1]] = plan.code.bounds
        loci = np.zeros((2 * size, length if plan.operators.inversion_rate else 0), np.int64)
        points = _padded_rows(1 + (size if plan.keeps_points else self.n_threads), encoding.point_words)
        self.run = loop.LoopState(
            breeding.GenomePool(genomes, genomes.view(np.float64), bounds, loci),
            selection.new_ranking(size),
            counters=np.zeros(loop.FAILED_SLOT + 1, np.int64),
            points=points,
            values=points.view(np.float64),
            workspace=_padded_rows(
                self.n_threads, length if plan.code.kind == breeding.PERMUTATION else length // 32 + 2
            ),
            broods=aligned((self.n_threads, len(breeding.Brood._fields), breeding.BROOD_SIZE), np.int64, np.zeros),
            evaluations=np.zeros((size, 2)),
            scores=np.full((2 * size + 1, 2), np.nan),
            history=np.zeros((0, len(_HISTORY))),
        )
        self._genomes, self._best_point = genomes[:, : encoding.genome_words], points[-1, : encoding.point_words]
        self._children_per_call, self._seconds_per_child = 1, 0.0

    @property
    def generation(self) -> int:
        """The last one that is finished. The initial population is generation 0."""
        return int(self.run.counters[loop.FINISHED]) - 1

    @property
    def halt(self) -> int:
        return int(self.run.counters[loop.HALT])

    @property
    def between_generations(self) -> bool:
        return bool(self.run.counters[loop.CLAIMED] == self.size * (self.generation + 1))

    def initialize(self, x0: Any) -> None:
        breeding.initialize(self.plan.code, self.run.pool, self.run.ranking.slots[self.size :], self.plan.seed)
        if x0 is not None:
            given = self.problem.encoding.genomes(x0)
            if len(given) > self.size:
                raise ValueError(f"x0 holds {len(given)} points, but population_size is only {self.size}.")
            self._genomes[self.size :][: len(given)] = given
        self.run.counters[loop.OPENED] = self.size

    def advance(self, last: int, mapper: Mapper) -> None:
        """Works for a short while, and not beyond generation `last`."""
        size, claimed, compiled = self.size, int(self.run.counters[loop.CLAIMED]), self.problem.compiled
        limit = min(claimed + (self._children_per_call if compiled else size), (last + 1) * size)
        if len(self.run.history) <= limit // size:
            history = np.zeros((2 * (limit // size) + 1, len(_HISTORY)))
            history[: len(self.run.history)] = self.run.history
            self.run = self.run._replace(history=history)
        if not compiled:
            n_threads = threads.useful_threads(self.n_threads, self._genomes.size, nanoseconds_each=4)
            self._evolve(0, limit, n_threads, leads=False)
            self.problem.evaluate(self.run.points[:size], self.run.evaluations, mapper)
            self._evolve(0, limit, 1, leads=True)
            return
        count, cost = limit - claimed, self._seconds_per_child
        worthwhile = size * cost >= _SECONDS_WORTH_THREADS and count * cost >= 20 * _SECONDS_WORTH_THREADS
        n_threads = self.n_threads if worthwhile else 1
        start = time.perf_counter()
        self._evolve(compiled.function.address, limit, n_threads, leads=True)
        seconds = time.perf_counter() - start + 1e-9
        self._seconds_per_child = seconds * n_threads / count
        most = 32 * count**2  # the time of a few children says little about the others
        self._children_per_call = max(self.n_threads, min(most, int(_SECONDS_PER_CALL * count / seconds)))
        if self.halt == loop.FAILED:  # C cannot carry the exception, so the same point is tried again from Python
            self.problem.evaluate(self._decode(self.run.counters[loop.FAILED_SLOT :]), self.run.evaluations[:1], map)
            raise RuntimeError("A Numba function raised an exception, but not again when it was given the same point.")

    def _evolve(self, compiled: int, limit: int, n_threads: int, *, leads: bool) -> None:
        is_brief = 0 < self.size * self._seconds_per_child < _SECONDS_WORTH_BALANCE
        shares = n_threads if is_brief else 2 * n_threads - 1
        max_claim = (limit - int(self.run.counters[loop.CLAIMED])) // shares
        min_claim = 1 + int(_SECONDS_WORTH_CLAIM / self._seconds_per_child) if self._seconds_per_child else 1
        arguments = self.plan, self.run, compiled, self.problem.encoding.width, threads.yield_address()

        def work(thread: int) -> None:
            loop.evolve(*arguments, thread, shares, min_claim, max_claim, limit, leads and thread == 0)

        threads.run(work, range(n_threads), n_threads)

    def _decode(self, slots: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(slots), self.run.points.shape[1]), np.int64)
        breeding.decode_all(self.plan.code, self.run.pool, slots, rows, rows.view(np.float64))
        return rows

    def result(self) -> OptimizeResult:
        run, encoding, members = self.run, self.problem.encoding, self.run.ranking.slots[: self.size]
        objective, violation = run.scores[-1].tolist()
        result = Result(
            x=encoding.points(run.points[-1:])[0],
            fun=objective,
            feasible=violation == 0,
            violation=violation,
            nit=self.generation,
            nfev=self.size * (self.generation + 1),
            population=encoding.points(self._decode(members)),
            population_fun=run.scores[members, 0],
        )
        if isinstance(encoding, BitString):
            result.strings = encoding.strings(self._genomes[members])
        if self.plan.selection.method != selection.TOURNAMENT:
            result.selection_chances = np.diff(run.ranking.wheel, prepend=0) / run.ranking.wheel[-1]
        return result

    def history(self) -> pd.DataFrame:
        index = pd.RangeIndex(self.generation + 1, name="generation")
        return pd.DataFrame(self.run.history[: len(index)].copy(), index, _HISTORY, copy=False)

    def checkpoint(self, settings: dict[str, Any]) -> Checkpoint:
        run, members = self.run, self.run.ranking.slots[: self.size]
        return Checkpoint(
            settings,
            self.plan.seed,
            int(run.counters[loop.IMPROVED]),
            self._genomes[members],
            run.pool.loci[members],
            np.array([run.ranking.violation[members], run.ranking.cost[members]]),
            run.scores[[*members, -1]],
            self._best_point,
            run.history[: self.generation + 1],
        )

    def restore(self, saved: Checkpoint) -> None:
        """Resumes a run that had the same settings."""
        run, size, finished = self.run, self.size, len(saved.history)
        shapes = [
            (saved.genomes, self._genomes[:size].shape),
            (saved.loci, run.pool.loci[:size].shape),
            (saved.best_point, self._best_point.shape),
            (saved.ranks, (2, size)),
            (saved.scores, (size + 1, 2)),
            (saved.history, (finished, len(_HISTORY))),
        ]
        if any(array.shape != shape for array, shape in shapes):
            raise ValueError("The checkpoint's arrays do not fit this run. Delete it to start anew.")
        self._genomes[:size] = saved.genomes
        run.pool.loci[:size] = saved.loci
        self._best_point[:] = saved.best_point
        run.ranking.violation[:size], run.ranking.cost[:size] = saved.ranks
        run.scores[[*range(size), -1]] = saved.scores
        are_permutations = (np.sort(run.pool.loci[:size]) == np.arange(run.pool.loci.shape[1])).all()
        encoding = self.problem.encoding
        are_valid = encoding.holds_genomes(self._genomes[:size]) and encoding.can_read(self._best_point)
        if not (finished and are_permutations and are_valid):
            raise ValueError("The checkpoint holds genomes that do not belong to this encoding.")
        run.counters[[loop.CLAIMED, loop.EVALUATED, loop.OPENED]] = finished * size
        run.counters[[loop.FINISHED, loop.IMPROVED]] = finished, saved.improved
        self.run = run._replace(history=np.array(saved.history, np.float64, order="C"))
        self.plan = self.plan._replace(seed=int(saved.seed))
        self._evolve(0, finished * size, 1, leads=True)  # opens the next generation
