"""Of two siblings, only the smaller is counted where the larger's counts are their parent's less the smaller's."""

from collections.abc import Callable

import numpy as np

from fastmine.out_of_core.frontier import Frontier
from fastmine.out_of_core.rainforest.rows import NodeQuery, RowStore
from fastmine_kernels.out_of_core.rainforest import passes


class Subtraction:
    """Keeps the counts of a level's classes until those of the next are made. The rows must not change meanwhile."""

    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._kept: tuple[NodeQuery, np.ndarray] | None = None
        self._families: tuple[np.ndarray, ...] = ()  # by derived set: its column, and the slots of parent and siblings

    def plan(
        self, ids: np.ndarray, ranges: np.ndarray, sets: np.ndarray, fits: Callable[[np.ndarray], bool]
    ) -> np.ndarray:
        """The nodes' AVC-sets, with the derived ones marked. Their siblings get the same bins, if that `fits`."""
        self._families = ()
        if self._kept is None:
            return sets
        query, nodes = self._kept[0], self._frontier.nodes
        lefts, order = nodes["left"][query.ids], np.argsort(ids)
        parents = np.flatnonzero((nodes["column"][query.ids] >= 0) & np.isin(lefts, ids) & np.isin(lefts + 1, ids))
        left, right = (order[np.searchsorted(ids, lefts[parents] + side, sorter=order)] for side in (0, 1))
        smaller, larger = np.where(nodes["rows"][ids[left]] < nodes["rows"][ids[right]], (left, right), (right, left))

        above, own = query.sets[:, parents], sets[:, larger]
        is_aligned = (own["low_code"] - above["low_code"]) % (1 << above["shift"].astype(int)) == 0
        has_same_range = (ranges[smaller] == ranges[larger]).all(axis=2).T  # all but a column that has just been cut
        columns, pairs = np.nonzero(is_aligned & has_same_range & (own["shift"] >= above["shift"]))
        planned = sets.copy()
        planned[columns, smaller[pairs]] = own[columns, pairs]
        planned["is_derived"][columns, larger[pairs]] = True
        if not fits(planned):
            return sets
        self._families = columns, parents[pairs], smaller[pairs], larger[pairs]
        return planned

    def count(self, rows: RowStore, query: NodeQuery) -> np.ndarray:
        """The cells of the sets that were planned last, or of some of their columns."""
        tallies = rows.count(query)
        if self._kept and self._families:
            (above, their_tallies), (columns, parents, smaller, larger) = self._kept, self._families
            siblings = query.sets[columns, smaller], query.sets[columns, larger]
            passes.subtract(above.sets[columns, parents], their_tallies, *siblings, tallies)
        has_all_columns = len(query.sets) == len(self._frontier.schema.columns)
        self._kept = (query, tallies) if has_all_columns else None
        return tallies
