"""The training rows of a fitted model, and the queries on them: nearest rows, rows within a radius, and votes."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastmine.core.saveable import Saveable
from fastmine.core.threads import thread_count, useful_threads
from fastmine.neighbors.base_index import NeighborRequest
from fastmine.neighbors.index import DenseIndex
from fastmine.neighbors.space import NeighborDistance, PointSpace
from fastmine.neighbors.sparse import SparseIndex, SparseRows
from fastmine.table import Table
from fastmine_kernels.neighbors.votes import NeighborLists, PointVotes, count_votes, list_rows

ALGORITHMS = ("auto", "kd_tree", "ball_tree", "brute")
InputRows = Table | SparseRows
Weights = Literal["uniform", "distance"] | Callable[[np.ndarray], Any] | None

_VOTE_CELLS = 1 << 20
_NO_WEIGHTS = np.empty((0, 0))
_NO_ROWS = (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


@dataclass(frozen=True)
class NeighborMemory(Saveable, tag="NeighborMemory"):
    """In every query, `exclude_self` says that the table is the training table, and no row is its own neighbour."""

    rows: np.ndarray | SparseRows
    targets: np.ndarray | None  # class numbers or values
    distance: NeighborDistance
    algorithm: str
    leaf_size: int
    k: int  # the number of neighbours that the search is tuned for
    n_jobs: int | None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def check_state(self) -> None:
        rows, targets = self.rows, self.targets
        if not (
            isinstance(self.distance, NeighborDistance)
            and (rows.suits(self.distance) if isinstance(rows, SparseRows) else _are_points(rows, self.distance))
            and self.algorithm in ALGORITHMS
            and all(isinstance(count, int) and count > 0 for count in (self.leaf_size, self.k))
        ):
            raise ValueError("the training rows are malformed")
        if targets is not None and not (
            isinstance(targets, np.ndarray)
            and targets.shape == (len(rows),)
            and (
                targets.dtype == np.float64
                or (targets.dtype == np.int32 and 0 <= targets.min() <= targets.max() < len(rows))
            )
        ):
            raise ValueError("the training targets are malformed")

    @property
    def index(self) -> Any:
        """An `DenseIndex`, which takes tables, or a `SparseIndex`, which takes sparse rows."""
        if "_index" not in vars(self):  # Python 3.11's cached_property would let only one model build at a time
            vars(self)["_index"] = self._new_index()
        return vars(self)["_index"]

    def _new_index(self) -> DenseIndex | SparseIndex:
        if isinstance(self.rows, SparseRows):
            return SparseIndex(self.rows, self.distance)
        n_threads = threads_for(self.rows.size, self.n_jobs)
        return DenseIndex(
            PointSpace(self.rows, self.distance, n_threads), self.algorithm, self.leaf_size, self.k, n_threads
        )

    def nearest(self, table: InputRows, exclude_self: bool, k: int, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        distances, indices = np.empty((table.n_rows, k)), np.empty((table.n_rows, k), np.int64)
        members, request = self.index.members, NeighborRequest(k + exclude_self, ties=False)
        self.index.visit(
            table, request, lambda found: list_rows(found, members, exclude_self, distances, indices), n_threads
        )
        return distances, indices

    def within(
        self, table: InputRows, exclude_self: bool, radius: float, n_threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        distances, indices = np.empty(table.n_rows, object), np.empty(table.n_rows, object)
        starts, members = self.index.members

        def use(found: NeighborLists) -> None:
            slots = np.arange(len(found.sizes))
            listed, owners = _ranges(slots * found.points.shape[1], found.sizes), slots.repeat(found.sizes)
            rows, lengths = found.points.take(listed), found.distances.take(listed)
            if len(starts):
                counts = starts[rows + 1] - starts[rows]
                rows = members[_ranges(starts[rows], counts)]
                lengths, owners = np.repeat(lengths, counts), np.repeat(owners, counts)
            if exclude_self:
                others = rows != found.queries[owners]
                rows, lengths, owners = rows[others], lengths[others], owners[others]
            cuts = np.searchsorted(owners, np.arange(len(found.queries) + 1)).tolist()
            for query, start, stop in zip(found.queries.tolist(), cuts, cuts[1:], strict=False):
                distances[query], indices[query] = lengths[start:stop], rows[start:stop]

        self.index.visit(table, NeighborRequest(radius=radius), use, n_threads)
        return distances, indices

    def vote(
        self,
        table: InputRows,
        exclude_self: bool,
        ks: range,
        weights: Weights,
        use: Callable[[np.ndarray, np.ndarray], None],
        n_threads: int,
    ) -> None:
        """Calls `use`, from any thread, with some queries' numbers and their votes as (query, k, class or 0)."""
        point_votes, left_out, n_outputs, unit = self._point_votes

        def tally(found: NeighborLists, row_weights: np.ndarray, first_k: int, n_ks: int) -> np.ndarray:
            votes, sums = np.empty((len(found.queries), n_ks, n_outputs)), np.empty((2, n_outputs))
            count_votes(
                found,
                point_votes,
                left_out if exclude_self else _NO_ROWS,
                row_weights,
                weights == "distance",
                first_k,
                sums,
                votes,
            )
            return votes if unit == 1 else votes * unit

        def count(found: NeighborLists) -> None:
            if callable(weights):
                distances = self._distances(found, exclude_self, ks[-1])
                votes = np.hstack([tally(found, _user_weights(weights, distances[:, :k]), k, 1) for k in ks])
                if not np.isfinite(votes).all():
                    raise ValueError("weights gave all of a row's neighbours zero weight, or one infinity or NaN.")
            else:
                votes = tally(found, _NO_WEIGHTS, ks[0], len(ks))
            use(found.queries, votes)

        self.index.visit(
            table,
            NeighborRequest(ks[-1] + exclude_self, max_queries=_VOTE_CELLS // (len(ks) * n_outputs)),
            count,
            n_threads,
        )

    def _distances(self, found: NeighborLists, exclude_self: bool, k: int) -> np.ndarray:
        """To the k nearest rows, as `nearest` gives them."""
        n = len(found.queries)
        distances, rows = np.empty((n, k + exclude_self)), np.empty((n, k + exclude_self), np.int64)
        list_rows(found._replace(queries=np.arange(n)), self.index.members, False, distances, rows)
        if not exclude_self:
            return distances
        others = rows != found.queries[:, None]
        others[others.all(axis=1), -1] = False
        return distances[others].reshape(n, k)

    @functools.cached_property
    def _point_votes(self) -> tuple[PointVotes, tuple[np.ndarray, np.ndarray, np.ndarray], int, float]:
        """The points' votes; each row's point, output and amount; the number of outputs; the unit of amounts."""
        assert self.targets is not None
        n_rows, point_of = len(self.rows), self.index.point_of
        unit = 2.0**100 if np.abs(self.targets).max() > 1e270 else 1.0  # so that no sum overflows
        if self.targets.dtype == np.float64:
            outputs, amounts = np.zeros(n_rows, np.int64), self.targets / unit
        else:
            outputs, amounts = self.targets.astype(np.int64), np.ones(n_rows)
        n_outputs = int(outputs.max()) + 1
        if len(point_of):
            codes, entries, counts = np.unique(point_of * n_outputs + outputs, return_inverse=True, return_counts=True)
            starts = np.searchsorted(codes // n_outputs, np.arange(len(self.index.members.starts)))
            point_votes = PointVotes(starts, counts, codes % n_outputs, np.bincount(entries, amounts))
        else:
            point_votes = PointVotes(np.arange(n_rows + 1), np.ones(n_rows, np.int64), outputs, amounts)
            point_of = point_votes.starts[:-1]
        return point_votes, (point_of, outputs, amounts), n_outputs, unit


def threads_for(n_cells: int, n_jobs: int | None) -> int:
    """The threads for a pass over the training rows."""
    return useful_threads(thread_count(n_jobs), n_cells, nanoseconds_each=2)


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The whole numbers from each start on, end to end."""
    offsets = (starts + counts - counts.cumsum()).repeat(counts)
    return offsets + np.arange(len(offsets))


def _are_points(rows: Any, distance: NeighborDistance) -> bool:
    return (
        isinstance(rows, np.ndarray)
        and (rows.dtype, rows.shape[1:]) == (np.float64, distance.weights.shape)
        and len(rows) > 0
        and not np.isinf(rows).any()
        and _are_codes(rows[:, distance.n_categories > 0], distance.n_categories[distance.n_categories > 0])
    )


def _are_codes(cells: np.ndarray, n_categories: np.ndarray) -> bool:
    """Whether each cell is a category's code, or is missing."""
    return not ((cells % 1 > 0) | (cells < 0) | (cells >= n_categories)).any()


def _user_weights(weights: Callable[[np.ndarray], Any], distances: np.ndarray) -> np.ndarray:
    """The user's weight for each distance."""
    row_weights = np.array(weights(distances.copy()), np.float64, order="C")
    if row_weights.shape != distances.shape or (row_weights < 0).any():
        raise ValueError("weights must return one weight of at least 0 for each distance that it is given.")
    return row_weights
