"""The search for a structure: over complete rows, and by structural EM over incomplete ones.

A set of arcs is a boolean matrix, by child and parent.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from fastmine.bayes import fitting
from fastmine.bayes.graph import Graph
from fastmine.bayes.inference import Inference, ProbabilityTables
from fastmine.bayes.scoring import FamilyScorer
from fastmine.core.progress import progress
from fastmine_kernels.bayes.rows import DRAW
from fastmine_kernels.bayes.scores import MAX_CELLS, best_move

StructureSearch = Callable[[FamilyScorer, np.ndarray], np.ndarray]  # from the arcs to start with, to better ones

TABU = 20
_COMPLETED_ROWS, _MAX_COMPLETIONS = 50_000, 200
_MAX_ROUNDS, _EM_STEPS, _EM_TOLERANCE = 30, 200, 1e-6


class ArcConstraints(NamedTuple):
    required: np.ndarray
    forbidden: np.ndarray
    max_parents: int


def parents_of(arcs: np.ndarray) -> list[list[int]]:
    return [np.flatnonzero(own).tolist() for own in arcs]


class _HillClimber:
    """A graph with each family's score, and the gain from adding or removing each arc (NaN if that is not allowed)."""

    def __init__(self, scorer: FamilyScorer, arcs: np.ndarray, constraints: ArcConstraints) -> None:
        self.scorer, self.constraints, self.arcs = scorer, constraints, arcs.copy()
        self._fixed = np.where(constraints.required | constraints.forbidden | np.eye(len(arcs), dtype=bool), np.nan, 0)
        self.scores, self.gains = np.empty(len(arcs)), np.empty(arcs.shape)
        self._rescore(range(len(arcs)))

    @property
    def score(self) -> float:
        return float(self.scores.sum())

    def toggle(self, child: int, parent: int, reverse: bool = False) -> None:
        self.arcs[child, parent] ^= True
        self.arcs[parent, child] |= reverse
        self._rescore([child, parent] if reverse else [child])

    def go_to(self, arcs: np.ndarray) -> None:
        changed = (arcs != self.arcs).any(axis=1).nonzero()[0].tolist()
        self.arcs = arcs.copy()
        self._rescore(changed)

    def climb(self, patience: int, advance: Callable[[float], object]) -> None:
        """Takes the best move, even downhill, until `patience` moves in a row set no record. Ends at the record.

        A pair of variables whose arc was just changed is tabu for `patience` moves, except to set a record.
        """
        tabu_until, margin = np.zeros(self.arcs.shape, np.int64), self.scorer.margin
        best, record, now, last_record = self.arcs.copy(), self.score, 0, 0
        while True:
            needed = record - self.score + margin
            child, parent, reverse = best_move(self.gains, self.arcs, tabu_until, now, needed, margin)
            gain = self.gains[child, parent] + (self.gains[parent, child] if reverse else 0)
            if child < 0 or (gain <= needed and now - last_record >= patience):
                return self.go_to(best)
            self.toggle(child, parent, reverse)
            now += 1
            advance(1)
            tabu_until[child, parent] = tabu_until[parent, child] = now + patience
            if gain > needed:
                best, record, last_record = self.arcs.copy(), self.score, now

    def _rescore(self, children: Iterable[int]) -> None:
        families = [(child, frozenset(self.arcs[child].nonzero()[0].tolist())) for child in children]
        for (child, parents), (score, gains) in zip(families, self.scorer.families(families), strict=True):
            self.scores[child], self.gains[child] = score, gains + self._fixed[child]
            if len(parents) >= self.constraints.max_parents:
                self.gains[child, ~self.arcs[child]] = np.nan


def hill_climbing(constraints: ArcConstraints, patience: int) -> StructureSearch:
    def search(scorer: FamilyScorer, start: np.ndarray) -> np.ndarray:
        climber = _HillClimber(scorer, start, constraints)
        with progress("hill climbing", 2 * len(start) + patience) as advance:  # a guess at the number of moves
            climber.climb(patience, advance)
        return climber.arcs

    return search


def k2(constraints: ArcConstraints, order: Sequence[int]) -> StructureSearch:
    """Gives each variable the best parent from those before it, for as long as that raises the score."""

    def search(scorer: FamilyScorer, _: np.ndarray) -> np.ndarray:
        climber = _HillClimber(scorer, constraints.required, constraints)
        with progress("K2", len(order)) as advance:
            for position, child in enumerate(order):
                while earlier := [parent for parent in order[:position] if not climber.arcs[child, parent]]:
                    gains = np.nan_to_num(climber.gains[child, earlier], nan=0)
                    if gains.max() <= scorer.margin:
                        break
                    climber.toggle(child, earlier[np.argmax(gains >= gains.max() - scorer.margin)])
                advance(1)
        return climber.arcs

    return search


def tree_augmented(scorer: FamilyScorer, start: np.ndarray) -> np.ndarray:
    """The last variable, the class, as everyone's parent, and among the others the tree of most mutual information."""
    n = len(start) - 1
    gains = np.array([gain[:n] for _, gain in scorer.families((child, frozenset([n])) for child in range(n))])
    sizes = scorer.n_states[:n] - 1
    information = gains + scorer.penalty * scorer.n_states[n] * np.outer(sizes, sizes)
    steps = np.round(np.triu(np.nan_to_num(information), 1) / (1e4 * scorer.margin))  # so that rounding breaks no tie
    forest = csgraph.minimum_spanning_tree(-np.maximum(steps, 0))
    arcs = np.zeros_like(start)
    arcs[:n, n] = True
    for root in np.unique(csgraph.connected_components(forest, directed=False)[1], return_index=True)[1]:
        members, parents = csgraph.breadth_first_order(forest, root, directed=False)
        arcs[members[1:], parents[members[1:]]] = True
    return arcs


class StructureLearner(NamedTuple):
    """Finds the arcs and tables for rows over the variables of `blank`. `prior` is the tables' pseudo-count."""

    blank: Graph
    rows: np.ndarray
    weights: np.ndarray | None
    equivalent_sample_size: float  # 0 for BIC
    prior: float
    rng: np.random.Generator
    n_threads: int

    def learn(self, search: StructureSearch, start: np.ndarray) -> tuple[Graph, np.ndarray]:
        """The graph and its tables."""
        for child, parents in enumerate(parents_of(start)):
            if (cells := math.prod(self.blank.n_states[member] for member in (child, *parents))) > MAX_CELLS:
                raise ValueError(
                    f"The table of {self.blank.names[child]!r} starts with {cells:,} cells, and a search takes at most "
                    f"{MAX_CELLS:,}. Give it fewer states or parents."
                )
        if self.rows.min() < 0:
            return self._sorted()._structural_em(search, start)
        return self.fit(search(self._scorer(self.rows, self.weights, 1), start))[:2]

    def fit(self, arcs: np.ndarray, completed: np.ndarray | None = None) -> tuple[Graph, np.ndarray, float]:
        """The graph of the arcs, its tables and its BIC. EM starts from the counts of `completed` rows."""
        graph = self.blank.with_parents(parents_of(arcs))
        data, prior = (
            fitting.NetworkData(graph, self.rows, self.weights, self.n_threads),
            np.full(graph.n_cells, self.prior),
        )
        if data.is_complete:
            fit = fitting.by_counting(data, prior)
        else:
            counts = (
                data.counts if completed is None else graph.count(completed, np.ones(len(completed)), self.n_threads)
            )
            start = fitting.break_symmetry(data, graph.normalise(counts + 1), self.rng)
            fit = fitting.by_em(data, start, prior, _EM_STEPS, _EM_TOLERANCE)
        return graph, fit.tables, graph.bic(fit.history[-1], data.total_weight)

    def _sorted(self) -> "StructureLearner":
        """Random completions depend on a row's position, so the rows are put in a canonical order."""
        order = np.lexsort([*([] if self.weights is None else [self.weights]), *self.rows.T])
        return self._replace(rows=self.rows[order], weights=None if self.weights is None else self.weights[order])

    def _scorer(self, rows: np.ndarray, weights: np.ndarray | None, scale: float) -> FamilyScorer:
        columns = np.ascontiguousarray(rows.T)
        return FamilyScorer(columns, self.blank.n_states, weights, scale, self.equivalent_sample_size, self.n_threads)

    def _structural_em(self, search: StructureSearch, arcs: np.ndarray) -> tuple[Graph, np.ndarray]:
        """Expected counts come from completions of the rows, drawn from their exact posteriors under the current model.

        Those counts carry a little noise, so under BIC a graph is adopted only if it does better on the rows as given.
        """
        n_copies = min(math.ceil(_COMPLETED_ROWS / len(self.rows)), _MAX_COMPLETIONS)
        copies = np.tile(self.rows, (n_copies, 1))
        weights = None if self.weights is None else np.tile(self.weights, n_copies)
        graph, tables, bic = self.fit(arcs)
        visited = {arcs.tobytes()}
        with progress("structural EM", _MAX_ROUNDS) as advance:
            for done in range(_MAX_ROUNDS):
                seed = int(self.rng.integers(2**63))
                completed = Inference(graph, copies, DRAW).run(ProbabilityTables(tables), self.n_threads, seed).filled
                np.maximum(completed, 0, out=completed)  # underflow could leave a row impossible, and so unfilled
                arcs = search(self._scorer(completed, weights, 1 / n_copies), arcs)
                if arcs.tobytes() in visited:
                    break
                visited.add(arcs.tobytes())
                candidate = self.fit(arcs, completed)
                is_first_tree = search is tree_augmented and done == 0  # TAN has a tree whatever BIC says
                if candidate[2] <= bic and not (self.equivalent_sample_size or is_first_tree):
                    break
                graph, tables, bic = candidate
                advance(1)
        return graph, tables
