"""The state of an incremental tree: a pool of linked nodes, each with its counts or its rows."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from fastmine.core import threads
from fastmine.core.saveable import Saveable
from fastmine.discretize.learner import CRITERIA, first_levels
from fastmine.engine.builder import NodeChunk, lengthened
from fastmine_kernels.engine import criteria
from fastmine_kernels.engine.building import NODE
from fastmine_kernels.engine.search.best import SPLIT
from fastmine_kernels.tree import incremental
from fastmine_kernels.tree.incremental import FREE, LINKS, NODES, NONE, ROWS, SLOTS, NodePool, StoredRows
from fastmine_kernels.tree.multiway import LEAF

MAX_COUNTS = 1 << 29
_UNUSED = np.array((FREE, 0, LEAF, NONE, NONE, NONE, NONE, False), LINKS)
_MIN_ROWS_FOR_A_SLOT = 32
_MAX_ROWS_TO_RECOUNT = 128  # that an ID4 node counts again for each new row, before it takes a slot
_LONG_CELLS = 1 << 21  # with more cells, the rebuilding of one subtree may keep Ctrl-C waiting


@functools.cache
def _terms() -> np.ndarray:
    terms = np.empty(1 << 17)
    criteria.fill_terms(criteria.ENTROPY, terms, slice(0, len(terms)))
    return terms


@dataclass(eq=False, repr=False)
class IncrementalTreeState(Saveable, tag="TreeMemory"):
    """The arrays of `NodePool` and `StoredRows`, with spare capacity. Between kernels they describe a whole tree."""

    criterion: int
    n_levels: np.ndarray
    links: np.ndarray
    totals: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    n_rows: int  # that are kept; ID4's may be free
    codes: np.ndarray
    y: np.ndarray
    following: np.ndarray

    def __post_init__(self) -> None:
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):
                setattr(self, name, np.require(array, requirements=["C", "W", "A", "E"]))
        self.derived: dict[str, Any] = {}  # from the tree as it is now

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @classmethod
    def empty(cls, criterion: int, n_levels: np.ndarray, n_classes: int) -> "IncrementalTreeState":
        links, totals = np.array([_UNUSED]), np.zeros((1, n_classes + 1))
        links["parent"] = NONE
        counts, sums = np.zeros((0, first_levels(n_levels)[-1], n_classes + 1)), np.zeros((0, len(n_levels), 3))
        rows = np.empty((0, len(n_levels)), np.uint16), np.empty(0, np.uint16), np.empty(0, np.int32)
        return cls(criterion, n_levels, links, totals, counts, sums, 0, *rows)

    def learn_by_id4(self, codes: np.ndarray, y: np.ndarray, advance: Callable[[float], object]) -> None:
        self.derived.clear()
        max_rows, labels, row = min(self._slot_rows // 8, _MAX_ROWS_TO_RECOUNT), y.astype(np.uint16), 0
        while row < len(y):
            pool = self._reserve(1, n_slots=2, n_rows=len(self.n_levels) + 1)
            first = row
            row = incremental.learn_by_id4(pool, self._rows(), codes, labels, row, max_rows)
            advance(row - first)

    def learn_by_id5r(self, codes: np.ndarray, y: np.ndarray, advance: Callable[[float], object]) -> None:
        self.derived.clear()
        start, stop = self.n_rows, self.n_rows + len(y)
        if stop >= 2**31:
            raise ValueError(f"ID5R keeps every row, and the limit is {2**31 - 1:,}.")
        if stop > len(self.y):
            kept = ("codes", "y", "following")
            vars(self).update({name: lengthened(getattr(self, name), max(stop, 2 * start)) for name in kept})
        self.codes[start:stop], self.y[start:stop], self.following[start:stop] = codes, y, NONE
        with self._keeping_the_rows():
            self.n_rows, row = stop, start
            while row < stop:
                first = row
                row = incremental.route(self._reserve(1), self._rows(), row)
                advance(row - first)
        self.repair()

    def repair(self) -> None:
        """Finishes ID5R's work on the rows that have arrived."""
        by_code = np.full(self.n_levels.max() + 1, NONE)
        worth_a_slot = max(_MIN_ROWS_FOR_A_SLOT, 2 * self._slot_rows)
        while self.links["stale"][0]:
            step = functools.partial(
                incremental.repair, self._reserve(len(by_code)), self._rows(), worth_a_slot, by_code
            )
            if self.n_rows * len(self.n_levels) <= _LONG_CELLS:
                step()
            else:
                with self._keeping_the_rows():
                    threads.run_aside(step)

    @contextlib.contextmanager
    def _keeping_the_rows(self) -> Iterator[None]:
        """If work is cut short, ID5R's rows go back to a bare root, from which the next `repair` grows the same tree.

        A kernel that was abandoned writes only to the arrays that this replaces.
        """
        try:
            yield
        except BaseException:
            bare = self.empty(self.criterion, self.n_levels, self.totals.shape[1] - 1)
            bare.links["first_row"], bare.links["stale"] = self.n_rows - 1, True
            bare.totals[0] = *np.bincount(self.y[: self.n_rows], minlength=bare.totals.shape[1] - 1), self.n_rows
            following = np.arange(NONE, len(self.y) - 1, dtype=np.int32)
            self.__dict__ = vars(replace(bare, n_rows=self.n_rows, codes=self.codes, y=self.y, following=following))
            raise

    def flatten(self, ordered: np.ndarray) -> NodeChunk:
        self.repair()
        size = 2 * len(self.links)  # with the empty leaves
        nodes, values = np.empty(size, NODE), np.empty((size, self.totals.shape[1] - 1))
        stack, branches = np.empty((2, size, 2), np.int32)
        n_nodes, n_branches = incremental.flatten(self._pool, ordered, stack, nodes, values, branches)
        return NodeChunk((0, 0), nodes[:n_nodes], values[:n_nodes], branches[:n_branches])

    def widened(
        self, new_codes: Sequence[np.ndarray], new_labels: np.ndarray, n_classes: int
    ) -> "IncrementalTreeState":
        """A copy with room for more categories and classes, given what each old code and label becomes."""
        n_levels = np.array([codes[-1] for codes in new_codes], np.int64)
        first, new_first = first_levels(self.n_levels), first_levels(n_levels)
        new_code, items = np.concatenate(new_codes), np.append(new_labels, n_classes)
        _check_size(len(self.counts), new_first[-1], n_classes + 1)
        totals = np.zeros((len(self.totals), n_classes + 1))
        counts = np.zeros((len(self.counts), new_first[-1], n_classes + 1))
        totals[:, items] = self.totals
        counts[:, (new_code + new_first[:-1].repeat(self.n_levels + 1))[:, None], items] = self.counts
        links, codes = self.links.copy(), self.codes.copy()
        below = np.flatnonzero(links["parent"] >= 0)
        links["code"][below] = new_code[first[links["column"][links["parent"][below]]] + links["code"][below]]
        for column in np.flatnonzero(n_levels != self.n_levels).tolist():
            codes[:, column] = new_codes[column][codes[:, column]]
        changed = {"links": links, "totals": totals, "counts": counts, "codes": codes}
        changed |= {"y": new_labels.astype(np.uint16)[self.y], "sums": self.sums.copy()}
        return replace(self, n_levels=n_levels, following=self.following.copy(), **changed)  # type: ignore[arg-type]

    def is_blank(self, column: int) -> bool:
        """Whether every row so far has lacked a value in a column."""
        first, missing_code = first_levels(self.n_levels)[column], self.n_levels[column]
        return not self.counts[:, first : first + missing_code].any() and bool(
            (self.codes[: self.n_rows, column] == missing_code)[self._in_use()].all()
        )

    @property
    def _slot_rows(self) -> int:
        """The number of rows whose cells are as many as a slot's counts."""
        return self.counts.shape[1] * self.counts.shape[2] // len(self.n_levels)

    def _in_use(self) -> np.ndarray:
        """Which rows some node keeps."""
        marks = np.zeros(self.n_rows + 1, bool)  # NONE marks the last
        marks[self.links["first_row"][self.links["parent"] != FREE]] = marks[self.following[: self.n_rows]] = True
        return marks[:-1]

    def _rows(self) -> StoredRows:
        return StoredRows(self.codes[: self.n_rows], self.y[: self.n_rows], self.following)

    @functools.cached_property
    def _pool(self) -> NodePool:
        slots = self.links["slot"]
        unused_slots = np.bincount(slots[slots >= 0], minlength=len(self.counts)) == 0
        is_free = self.links["parent"] == FREE, unused_slots, ~self._in_use()
        free = [lengthened(np.flatnonzero(mask)[::-1], len(mask)) for mask in is_free]
        n_free, splits = np.array([mask.sum() for mask in is_free]), np.zeros(len(self.n_levels), SPLIT)
        kept = self.links, self.totals, self.counts, self.sums
        shortcuts = np.zeros(1 << len(self.links).bit_length(), np.int32)
        spare = free[NODES], free[SLOTS], free[ROWS], n_free
        return NodePool(self.criterion, first_levels(self.n_levels), _terms(), *kept, *spare, shortcuts, splits)

    def _reserve(self, n_nodes: int, n_slots: int = 1, n_rows: int = 0) -> NodePool:
        """The pool, enlarged until it has that many free nodes, slots and rows."""
        n_free = self._pool.n_free
        longer: dict[str, Any] = {}
        if n_free[NODES] < n_nodes:
            longer["links"] = np.concatenate([self.links, np.full(len(self.links) + n_nodes + 64, _UNUSED)])
            longer["totals"] = lengthened(self.totals, len(longer["links"]))
        if n_free[ROWS] < n_rows:
            capacity = 2 * self.n_rows + n_rows + 64
            longer |= {"codes": lengthened(self.codes, capacity), "y": lengthened(self.y, capacity), "n_rows": capacity}
            longer["following"] = np.append(self.following, np.full(capacity - len(self.y), NONE, np.int32))
        if n_free[SLOTS] < n_slots:
            _check_size(len(self.counts) + n_slots, *self.counts.shape[1:])
            n_slots = min(2 * len(self.counts) + 8, MAX_COUNTS // (self.counts.shape[1] * self.counts.shape[2]))
            longer |= {"counts": lengthened(self.counts, n_slots), "sums": lengthened(self.sums, n_slots)}
        if longer:
            del self._pool
            vars(self).update(longer)
        return self._pool

    def check_state(self) -> None:
        """Every index is in range, and nothing is linked to twice, so that no kernel can stray or loop."""
        n_columns, n_nodes, n_slots, capacity = len(self.n_levels), len(self.links), len(self.counts), len(self.y)
        stride = self.totals.shape[-1]
        wanted = {
            "n_levels": (np.int64, (n_columns,)),
            "links": (LINKS, (n_nodes,)),
            "totals": (np.float64, (n_nodes, stride)),
            "counts": (np.float64, (n_slots, first_levels(self.n_levels)[-1], stride)),
            "sums": (np.float64, (n_slots, n_columns, 3)),
            "codes": (np.uint16, (capacity, n_columns)),
            "y": (np.uint16, (capacity,)),
            "following": (np.int32, (capacity,)),
        }
        for name, (dtype, shape) in wanted.items():
            if (getattr(self, name).dtype, getattr(self, name).shape) != (dtype, shape):
                raise ValueError(f"the tree's {name} array has the wrong type or shape")
        live = np.flatnonzero(self.links["parent"] != FREE)
        links, parent = self.links[live], self.links["parent"]

        def each_once(indices: Sequence[np.ndarray], least: int, limit: int) -> bool:
            used = np.concatenate(indices)
            used = used[used != NONE]
            return bool(((least <= used) & (used < limit)).all()) and len(np.unique(used)) == len(used)

        is_valid = (
            self.criterion in CRITERIA.values()
            and isinstance(self.criterion, int)
            and isinstance(self.n_rows, int)
            and 0 <= self.n_rows <= capacity
            and parent[0] == NONE == links["sibling"][0]
            and ((links["parent"][1:] >= 0) & (links["parent"][1:] < n_nodes)).all()
            and each_once([links["child"], links["sibling"]], 1, n_nodes)
            and each_once([self.links["slot"]], 0, n_slots)
            and each_once([links["first_row"], self.following[: self.n_rows]], 0, self.n_rows)
            and (parent[links["child"]] == live)[links["child"] != NONE].all()
            and (parent[links["sibling"]] == links["parent"])[links["sibling"] != NONE].all()
            and ((self.links["column"] == LEAF) | (self.links["column"].astype(np.uint32) < n_columns)).all()
            and ((tested := self.links["column"][links["parent"][1:]]) >= 0).all()
            and (links["code"][1:].astype(np.uint32) <= self.n_levels[tested]).all()
            and (self.codes <= self.n_levels).all()
            and (self.y < stride - 1).all()
            and all(
                0 <= counts.min(initial=0) <= counts.max(initial=0) < 2**53 for counts in (self.totals, self.counts)
            )
        )
        if not is_valid:
            raise ValueError("the tree's nodes do not link up")


def _check_size(n_slots: int, n_codes: int, stride: int) -> None:
    if n_slots * n_codes * stride > MAX_COUNTS:
        raise ValueError(
            f"The tree needs counts of {n_codes:,} values in {n_slots:,} nodes, past the limit of {MAX_COUNTS:,}. "
            "Drop the columns with the most categories, or group their values."
        )
