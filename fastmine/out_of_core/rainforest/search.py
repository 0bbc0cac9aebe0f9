"""The exact best splits of some nodes, from counts.

One pass counts the nodes' AVC-sets, those of numeric columns in bins. Bounds rule out most bins. The rest are probed:
counted again in finer bins or, once they hold few values, listed. That goes on until no candidate bin is left.
"""

import itertools
from collections.abc import Callable

import numpy as np

from fastmine.files.batches.memory import spans_within
from fastmine.out_of_core.frontier import Frontier
from fastmine.out_of_core.rainforest.coding import bit_lengths, least_keys, values_of
from fastmine.out_of_core.rainforest.rows import BlockSpec, NodeQuery, Probes, RowStore
from fastmine.out_of_core.rainforest.subtraction import Subtraction
from fastmine_kernels.out_of_core.nodes import new_category_workspace
from fastmine_kernels.out_of_core.rainforest import candidates as kernels
from fastmine_kernels.out_of_core.rainforest import passes
from fastmine_kernels.out_of_core.rainforest.candidates import CANDIDATE, EVEN_BINS, ODD_BINS, WINDOW, Windows
from fastmine_kernels.out_of_core.rainforest.passes import AVC_SET, PROBE

FEWEST_BINS, MOST_BINS = 16, 4096
_FEW_CODES = 128  # so few get a bin each
_FEW_VALUES = 24  # so few are listed
_FEW_VALUES_IN_ALL = 4096  # listing them costs less than another round of probes
_PROBE_BITS = 5  # a probe has at most 2 to this power of bins
_CANDIDATE_BYTES = 300  # besides tallies
_LISTED_BYTES = 100

# The least and greatest key, and the cell of an AVC-set, of each of some windows' bins.
Locate = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

_cache_ids = itertools.count()


def plan_sets(spec: BlockSpec, rows: np.ndarray, ranges: np.ndarray, most_bins: int) -> np.ndarray:
    """The AVC-sets (columns, nodes), as yet without cells, of nodes with these rows and (nodes, columns, 2) codes."""
    low, spread = ranges[:, :, 0].T, (ranges[:, :, 1] - ranges[:, :, 0]).T
    bits = np.clip(bit_lengths(rows) // 2, FEWEST_BINS.bit_length() - 1, most_bins.bit_length() - 1)
    binned = (spec.coding.n_segments > 0)[:, None] & (spread >= min(_FEW_CODES, most_bins))
    sets = np.zeros(low.shape, AVC_SET)
    sets["low_code"], sets["shift"] = low, np.where(binned, np.maximum(bit_lengths(spread) - bits, 0), 0)
    sets["n_bins"] = (spread >> sets["shift"]) + 1
    return sets


class LevelSearch:
    """Fills a `level`. It narrows `ranges` to the codes that the nodes hold."""

    def __init__(
        self,
        frontier: Frontier,
        spec: BlockSpec,
        rows: RowStore,
        nodes: NodeQuery,
        ranges: np.ndarray,
        n_copies: int,
        max_bytes: int,
    ) -> None:
        """Probing may take `max_bytes` bytes, and its tallies exist `n_copies` times."""
        self.frontier, self.spec, self.rows = frontier, spec, rows
        self.query, self.ranges = nodes, ranges
        self.level = frontier.level(nodes.ids)
        self.max_bytes, self._bin_bytes = max_bytes, n_copies * spec.cell_bytes
        self._missing, self._spare = np.zeros_like(self.level.lefts), np.zeros((5, frontier.stride))

    def search_columns(self, first: int, sets: np.ndarray, subtraction: Subtraction | None) -> None:
        """Searches the columns whose AVC-sets these are."""
        sizes = sets["n_bins"].ravel().astype(np.int64) + 1
        sets["first_cell"] = (np.cumsum(sizes) - sizes).reshape(sets.shape)
        self.query = self.query._replace(first_column=first, sets=sets)
        tallies = subtraction.count(self.rows, self.query) if subtraction else self.rows.count(self.query)
        level, coding = self.level, self.spec.coding
        sets = sets.ravel()

        records = np.empty(len(sets), WINDOW)
        columns, records["slot"] = np.divmod(np.arange(len(sets)), len(level.totals))
        records["column"], records["rows"] = columns + first, level.totals[records["slot"], level.width]
        records["first_bin"], records["n_bins"] = sets["first_cell"], sets["n_bins"]
        is_plain = (coding.n_codes == coding.n_segments)[records["column"]] & (sets["shift"] == 0)
        odd_codes = np.where(sets["low_code"] & 1, EVEN_BINS, ODD_BINS)  # those of sampled values, not of gaps
        records["singles"] = np.where(is_plain, odd_codes, 0)
        nominal = self.frontier.schema.nominal[records["column"]]
        if nominal.any():
            kernels.search_nominal(level, records[nominal], tallies, new_category_workspace(level))
        records, sets = records[~nominal], sets[~nominal]
        at = records["slot"], records["column"]
        missing = tallies[records["first_bin"] + records["n_bins"]]
        n_missing = missing.sum(axis=1) if self.spec.n_classes else missing[:, 0]
        self._missing[(*at, slice(missing.shape[1]))], self._missing[(*at, level.width)] = missing, n_missing
        level.splits["has_missing"][at] = n_missing > 0

        def first_codes(chosen: np.ndarray | slice, bins: np.ndarray) -> np.ndarray:
            return sets["low_code"][chosen] + (bins.astype(np.int64) << sets["shift"][chosen])

        def locate(chosen: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            columns = records["column"][chosen]
            low, end = (least_keys(coding, columns, first_codes(chosen, b)) for b in (bins, bins + 1))
            return low, end - 1, records["first_bin"][chosen] + bins

        first_bin, last_bin = self._search_windows(
            records, np.zeros((len(records), self.frontier.stride)), tallies, locate
        ).T
        self.ranges[(*at, 0)] = first_codes(slice(None), first_bin)
        self.ranges[(*at, 1)] = np.minimum(first_codes(slice(None), last_bin + 1) - 1, self.ranges[(*at, 1)])

    def _search_windows(
        self,
        records: np.ndarray,
        before: np.ndarray,
        tallies: np.ndarray,
        locate: Locate,
        cache_id: int | None = None,
        is_last: bool = True,
    ) -> np.ndarray:
        """Finds the best cuts in some windows, and returns each one's first and last bin that holds rows.

        `cache_id` names the cached values of these windows, if any. If this `is_last`, no later call needs them.
        """
        level, windows = self.level, Windows(records, before, tallies, self._missing, self._spare)
        occupied, cursor = np.zeros((len(records), 2), np.int64), np.zeros(2, np.int64)
        kernels.offer_bin_edges(level, windows, occupied)
        capacity = max(1, min(len(tallies), self.max_bytes // 6 // (_CANDIDATE_BYTES + 24 * self.frontier.stride)))
        while cursor[0] < len(records):
            candidates, below = np.empty(capacity, CANDIDATE), np.empty((capacity, self.frontier.stride))
            lowest = level.splits["score"].min(axis=1)
            candidates = candidates[: kernels.find_candidates(level, windows, lowest, cursor, candidates, below)]
            inner, probes = records.take(candidates["window"]), np.zeros(len(candidates), PROBE)
            probes["low"], probes["high"], probes["cell"] = locate(candidates["window"], candidates["bin"])
            inner["rows"], inner["singles"] = candidates["rows"], 0
            is_single = probes["low"] == probes["high"]  # such a bin needs no probe: its one value is known
            for end, is_end in enumerate([candidates["is_below"] & is_single, candidates["is_above"] & is_single]):
                level.ends[inner["slot"][is_end], inner["column"][is_end], end] = values_of(probes["low"][is_end])

            wide = np.flatnonzero(~is_single)
            inner, probes, below = inner.take(wide), probes.take(wide), below.take(wide, axis=0)
            parts = self._plan_probes(probes, inner["rows"])
            own = cache_id if cache_id is not None or len(parts) < 2 else self._cache_values(inner, probes)
            for run in parts:
                is_end = run is parts[-1] and (cache_id is None or (is_last and cursor[0] == len(records)))
                self._probe(inner[run], below[run], probes[run], own, is_end or own is None)
        return occupied

    def _plan_probes(self, probes: np.ndarray, rows: np.ndarray) -> list[slice]:
        """Gives each probe its bins, or none if its few rows are to be listed. Returns groups that fit in memory."""
        spread, row_bytes = probes["high"] - probes["low"], _LISTED_BYTES + self.spec.cell_bytes
        few_in_all = min(_FEW_VALUES_IN_ALL, self.max_bytes // 6 // row_bytes)
        is_binned = (rows > _FEW_VALUES) & (rows[rows > _FEW_VALUES].sum() > few_in_all)
        probes["shift"] = np.maximum(bit_lengths(spread) - np.clip(bit_lengths(rows) - 2, 2, _PROBE_BITS), 0)
        probes["n_bins"] = np.where(is_binned, (spread >> probes["shift"]) + 1, 0)
        binned_bytes = probes["n_bins"].astype(np.int64) * self._bin_bytes
        listed_bytes = rows.astype(np.int64) * row_bytes
        return list(spans_within(np.where(is_binned, binned_bytes, listed_bytes), self.max_bytes // 6))

    def _cache_values(self, records: np.ndarray, probes: np.ndarray) -> int | None:
        """Caches, in one pass, the values of probes whose bins do not fit at once. Returns the id, if they fit."""
        n_cached, cache_id = self._affordable(int(records["rows"].sum())), next(_cache_ids)
        whole = probes.copy()
        whole["shift"], whole["n_bins"] = 63, (probes["high"] - probes["low"] >> 63) + 1
        whole["first_bin"] = np.cumsum(whole["n_bins"]) - whole["n_bins"]
        if not n_cached or int(whole["n_bins"].sum()) * self._bin_bytes > self.max_bytes // 6:
            return None
        self.rows.probe(self.query, Probes(whole, 0, n_cached, cache_id))
        return cache_id

    def _affordable(self, n_values: int) -> int:
        """`n_values` if that many can be cached, or else 0."""
        return n_values if n_values * self.spec.value_dtype.itemsize <= self.max_bytes // 2 else 0

    def _probe(
        self, records: np.ndarray, before: np.ndarray, probes: np.ndarray, cache_id: int | None, is_last: bool
    ) -> None:
        binned = probes["n_bins"] > 0
        records["n_bins"] = probes["n_bins"]
        records["first_bin"] = probes["first_bin"] = np.cumsum(records["n_bins"]) - records["n_bins"]
        n_listed, n_counted = int(records["rows"][~binned].sum()), int(records["rows"][binned].sum())
        n_cached = self._affordable(n_counted)
        asked = next(_cache_ids) if cache_id is None else cache_id
        tallies, extremes, listed = self.rows.probe(self.query, Probes(probes, n_listed, n_cached, asked, is_last))
        if len(listed):
            self._search_listed(records[~binned], before[~binned], np.flatnonzero(~binned), listed)
        if not n_counted:
            return
        probes, extremes = probes[binned], extremes[binned]
        del listed  # frees it before the next round

        def locate(chosen: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            shifts, (least, greatest) = probes["shift"][chosen].astype(np.uint64), extremes[chosen].T
            low = probes["low"][chosen] + (bins.astype(np.uint64) << shifts)
            return np.maximum(low, least), low + np.minimum((1 << shifts) - 1, greatest - low), probes["cell"][chosen]

        self._search_windows(
            records[binned],
            before[binned],
            tallies,
            locate,
            asked if n_cached or cache_id is not None else None,
            is_last,
        )

    def _search_listed(self, records: np.ndarray, before: np.ndarray, owners: np.ndarray, listed: np.ndarray) -> None:
        """Gives each distinct value a bin."""
        order = np.argsort(listed["key"])
        order = order[np.argsort(listed["cell"][order].astype(np.min_scalar_type(owners[-1])), kind="stable")]
        keys, probes = listed["key"][order], listed["cell"][order]
        is_new = np.concatenate([[True], (keys[1:] != keys[:-1]) | (probes[1:] != probes[:-1])])
        keys, probes = keys[is_new], probes[is_new]
        tallies = self.spec.new_tallies(len(keys))
        passes.tally(np.cumsum(is_new) - 1, listed["y"][order], tallies)
        records["first_bin"] = np.searchsorted(probes, owners)
        records["n_bins"] = np.diff(records["first_bin"], append=len(keys))
        records["singles"] = EVEN_BINS | ODD_BINS

        def locate(chosen: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            found = keys[records["first_bin"][chosen] + bins]
            return found, found, bins

        self._search_windows(records, before, tallies, locate)

    def split_best(self) -> tuple[np.ndarray, np.ndarray]:
        """As `Frontier.split_best`."""
        level = self.level
        n_known = level.totals[:, level.width, None] - self._missing[:, :, level.width]
        level.ends[:, :, 1][level.splits["place"] >> 1 == n_known] = np.nan
        return self.frontier.split_best(self.query.ids, level)
