"""The exact best splits of some nodes, from counts.

One pass counts the nodes' AVC-sets, those of numeric columns in bins. Bounds rule out most bins. The rest are probed:
counted again in finer bins or, once they hold few values, listed. That goes on until no bin is left in doubt.
"""

import itertools
from collections.abc import Callable

import numpy as np

from fastmine.files.batches.memory import spans_within
from fastmine.out_of_core.frontier import Frontier
from fastmine.out_of_core.rainforest.coding import bit_lengths, least_keys, values_of
from fastmine.out_of_core.rainforest.rows import Form, Probes, Rows, Subject
from fastmine_kernels.out_of_core.nodes import new_subset_scratch
from fastmine_kernels.out_of_core.rainforest import candidates as kernels
from fastmine_kernels.out_of_core.rainforest import passes
from fastmine_kernels.out_of_core.rainforest.candidates import DOUBT, EVEN_BINS, ODD_BINS, WINDOW, Windows
from fastmine_kernels.out_of_core.rainforest.passes import AVC_SET, PROBE

FEWEST_BINS, MOST_BINS = 16, 4096
_FEW_CODES = 128  # so few get a bin each
_FEW_VALUES = 24  # so few are listed
_FEW_VALUES_IN_ALL = 4096  # listing them costs less than another round of probes
_PROBE_BITS = 5  # a probe has at most 2 to this power of bins
_DOUBT_BYTES = 300  # besides tallies
_LISTED_BYTES = 100

# The least and greatest key, and the cell of an AVC-set, of each of some windows' bins.
Locate = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

_families = itertools.count()


def lay_out(form: Form, rows: np.ndarray, ranges: np.ndarray, most_bins: int) -> np.ndarray:
    """The AVC-sets (columns, nodes), as yet without cells, of nodes with these rows and (nodes, columns, 2) codes."""
    low, spread = ranges[:, :, 0].T, (ranges[:, :, 1] - ranges[:, :, 0]).T
    bits = np.clip(bit_lengths(rows) // 2, FEWEST_BINS.bit_length() - 1, most_bins.bit_length() - 1)
    binned = (form.coding.n_segments > 0)[:, None] & (spread >= min(_FEW_CODES, most_bins))
    sets = np.zeros(low.shape, AVC_SET)
    sets["low_code"], sets["shift"] = low, np.maximum(bit_lengths(spread) - bits, 0) * binned
    sets["n_bins"] = (spread >> sets["shift"]) + 1
    return sets


class Search:
    """Fills a `level`. It narrows `ranges` to the codes that the nodes hold."""

    def __init__(
        self, frontier: Frontier, form: Form, rows: Rows, nodes: Subject, ranges: np.ndarray, n_copies: int, room: int
    ) -> None:
        """Probing may take `room` bytes, and its tallies exist `n_copies` times."""
        self.frontier, self.form, self.rows, self.subject, self.ranges = frontier, form, rows, nodes, ranges
        self.level, self.room, self._bin_bytes = frontier.level(nodes.ids), room, n_copies * form.cell_bytes
        self._holes, self._spare = np.zeros_like(self.level.lefts), np.zeros((5, frontier.stride))

    def take_columns(self, first: int, sets: np.ndarray) -> None:
        """Searches the columns whose AVC-sets these are."""
        sizes = sets["n_bins"].ravel().astype(np.int64) + 1
        sets["first_cell"] = (np.cumsum(sizes) - sizes).reshape(sets.shape)
        self.subject = self.subject._replace(first_column=first, sets=sets)
        tallies, level, coding, sets = self.rows.count(self.subject), self.level, self.form.coding, sets.ravel()

        about = np.empty(len(sets), WINDOW)
        columns, about["slot"] = np.divmod(np.arange(len(sets)), len(level.totals))
        about["column"], about["rows"] = columns + first, level.totals[about["slot"], level.width]
        about["first_bin"], about["n_bins"] = sets["first_cell"], sets["n_bins"]
        is_plain = (coding.n_codes == coding.n_segments)[about["column"]] & (sets["shift"] == 0)
        about["singles"] = np.where(sets["low_code"] & 1, EVEN_BINS, ODD_BINS) * is_plain  # the odd codes
        nominal = self.frontier.schema.nominal[about["column"]]
        if nominal.any():
            kernels.divide_nominal(level, about[nominal], tallies, new_subset_scratch(level))
        about, sets = about[~nominal], sets[~nominal]
        at = about["slot"], about["column"]
        holes = tallies[about["first_bin"] + about["n_bins"]]
        n_missing = holes.sum(axis=1) if self.form.n_classes else holes[:, 0]
        self._holes[(*at, slice(holes.shape[1]))], self._holes[(*at, level.width)] = holes, n_missing
        level.splits["has_missing"][at] = n_missing > 0

        def first_codes(windows: np.ndarray | slice, bins: np.ndarray) -> np.ndarray:
            return sets["low_code"][windows] + (bins.astype(np.int64) << sets["shift"][windows])

        def locate(windows: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            columns = about["column"][windows]
            low, end = (least_keys(coding, columns, first_codes(windows, b)) for b in (bins, bins + 1))
            return low, end - 1, about["first_bin"][windows] + bins

        first_bin, last_bin = self._resolve(about, np.zeros((len(about), self.frontier.stride)), tallies, locate).T
        self.ranges[(*at, 0)] = first_codes(slice(None), first_bin)
        self.ranges[(*at, 1)] = np.minimum(first_codes(slice(None), last_bin + 1) - 1, self.ranges[(*at, 1)])

    def _resolve(
        self,
        about: np.ndarray,
        before: np.ndarray,
        tallies: np.ndarray,
        locate: Locate,
        family: int | None = None,
        is_last: bool = True,
    ) -> np.ndarray:
        """Finds the best cuts in some windows, and returns each one's first and last bin that holds rows.

        Their values were kept for the `family`, if any, which has no use for others if this `is_last`.
        """
        level, windows = self.level, Windows(about, before, tallies, self._holes, self._spare)
        occupied, cursor = np.zeros((len(about), 2), np.int64), np.zeros(2, np.int64)
        kernels.offer_edges(level, windows, occupied)
        capacity = max(1, min(len(tallies), self.room // 6 // (_DOUBT_BYTES + 24 * self.frontier.stride)))
        while cursor[0] < len(about):
            doubts, below = np.empty(capacity, DOUBT), np.empty((capacity, self.frontier.stride))
            lowest = level.splits["score"].min(axis=1)
            doubts = doubts[: kernels.find_doubts(level, windows, lowest, cursor, doubts, below)]
            inner, probes = about.take(doubts["window"]), np.zeros(len(doubts), PROBE)
            probes["low"], probes["high"], probes["cell"] = locate(doubts["window"], doubts["bin"])
            inner["rows"], inner["singles"], is_single = doubts["rows"], 0, probes["low"] == probes["high"]
            for end, is_end in enumerate([doubts["is_below"] & is_single, doubts["is_above"] & is_single]):
                level.ends[inner["slot"][is_end], inner["column"][is_end], end] = values_of(probes["low"][is_end])

            wide = np.flatnonzero(~is_single)
            inner, probes, below = inner.take(wide), probes.take(wide), below.take(wide, axis=0)
            spread, rows = probes["high"] - probes["low"], inner["rows"]
            few_in_all = min(_FEW_VALUES_IN_ALL, self.room // 6 // (_LISTED_BYTES + self.form.cell_bytes))
            is_binned = (rows > _FEW_VALUES) & (rows[rows > _FEW_VALUES].sum() > few_in_all)
            probes["shift"] = np.maximum(bit_lengths(spread) - np.clip(bit_lengths(rows) - 2, 2, _PROBE_BITS), 0)
            probes["n_bins"] = ((spread >> probes["shift"]) + 1) * is_binned
            listed_bytes = ~is_binned * rows.astype(np.int64) * (_LISTED_BYTES + self.form.cell_bytes)
            parts = list(
                spans_within(probes["n_bins"].astype(np.int64) * self._bin_bytes + listed_bytes, self.room // 6)
            )
            own = family if family is not None or len(parts) < 2 else self._keep(inner, probes)
            for run in parts:
                is_end = run is parts[-1] and (family is None or (is_last and cursor[0] == len(about)))
                self._probe(inner[run], below[run], probes[run], own, is_end or own is None)
        return occupied

    def _keep(self, about: np.ndarray, probes: np.ndarray) -> int | None:
        """Has one pass keep the values of probes whose bins do not fit at once. Returns their family, if they fit."""
        whole, n_kept, family = probes.copy(), self._affordable(int(about["rows"].sum())), next(_families)
        whole["shift"], whole["n_bins"] = 63, (probes["high"] - probes["low"] >> 63) + 1
        whole["first_bin"] = np.cumsum(whole["n_bins"]) - whole["n_bins"]
        if not n_kept or int(whole["n_bins"].sum()) * self._bin_bytes > self.room // 6:
            return None
        self.rows.probe(self.subject, Probes(whole, 0, n_kept, family))
        return family

    def _affordable(self, n_values: int) -> int:
        """So many values, if there is room to keep them, or else 0."""
        return n_values if n_values * self.form.value_dtype.itemsize <= self.room // 2 else 0

    def _probe(
        self, about: np.ndarray, before: np.ndarray, probes: np.ndarray, family: int | None, is_last: bool
    ) -> None:
        binned = probes["n_bins"] > 0
        about["n_bins"] = probes["n_bins"]
        about["first_bin"] = probes["first_bin"] = np.cumsum(about["n_bins"]) - about["n_bins"]
        n_listed, n_counted = int(about["rows"][~binned].sum()), int(about["rows"][binned].sum())
        n_kept, asked = self._affordable(n_counted), next(_families) if family is None else family
        tallies, extremes, listed = self.rows.probe(self.subject, Probes(probes, n_listed, n_kept, asked, is_last))
        if len(listed):
            self._resolve_listed(about[~binned], before[~binned], np.flatnonzero(~binned), listed)
        if not n_counted:
            return
        probes, extremes, listed = probes[binned], extremes[binned], listed[:0].copy()

        def locate(windows: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            shifts, (least, greatest) = probes["shift"][windows].astype(np.uint64), extremes[windows].T
            low = probes["low"][windows] + (bins.astype(np.uint64) << shifts)
            return np.maximum(low, least), low + np.minimum((1 << shifts) - 1, greatest - low), probes["cell"][windows]

        self._resolve(
            about[binned], before[binned], tallies, locate, asked if n_kept or family is not None else None, is_last
        )

    def _resolve_listed(self, about: np.ndarray, before: np.ndarray, owners: np.ndarray, listed: np.ndarray) -> None:
        """Gives each distinct value a bin."""
        order = np.argsort(listed["key"])
        order = order[np.argsort(listed["cell"][order].astype(np.min_scalar_type(owners[-1])), kind="stable")]
        keys, probes = listed["key"][order], listed["cell"][order]
        is_new = np.concatenate([[True], (keys[1:] != keys[:-1]) | (probes[1:] != probes[:-1])])
        keys, probes = keys[is_new], probes[is_new]
        tallies = self.form.new_tallies(len(keys))
        passes.tally(np.cumsum(is_new) - 1, listed["y"][order], tallies)
        about["first_bin"] = np.searchsorted(probes, owners)
        about["n_bins"] = np.diff(about["first_bin"], append=len(keys))
        about["singles"] = EVEN_BINS | ODD_BINS

        def locate(windows: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            found = keys[about["first_bin"][windows] + bins]
            return found, found, bins

        self._resolve(about, before, tallies, locate)

    def settle(self) -> tuple[np.ndarray, np.ndarray]:
        """As `Frontier.settle`."""
        level = self.level
        n_known = level.totals[:, level.width, None] - self._holes[:, :, level.width]
        level.ends[:, :, 1][level.splits["place"] >> 1 == n_known] = np.nan
        return self.frontier.settle(self.subject.ids, level)
