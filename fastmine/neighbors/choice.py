"""Chooses the search that should be fastest, from the work that a few trial queries would take."""

import numpy as np

from fastmine.neighbors import searches
from fastmine.neighbors.base_index import UNDERFLOW, new_shortlist
from fastmine.neighbors.searches import (
    ByteSweep,
    MatchSweep,
    PlainSweep,
    ProductSweep,
    SearchData,
    SearchMethod,
    TreeSearch,
    axes_of,
)
from fastmine.neighbors.space import padded
from fastmine.neighbors.tree import blocks_of, sizes_of
from fastmine_kernels.neighbors import trials as kernels
from fastmine_kernels.neighbors.distance import PANEL, Metric, Queries, ReducedMetric
from fastmine_kernels.neighbors.products import CODES
from fastmine_kernels.neighbors.tree import STACK

_FEW_POINTS, _FEW_COLUMNS = 256, 8  # among so few points, the tree is faster for so few columns
_MANY_DIRECTIONS = 15  # points that spread in so many are searched faster by products, in clusters or not
_FEW_CODES = 1 << 18  # so many are compared in the time of a short walk through the tree
_MIN_BYTE_POINTS = 4000  # with fewer, trying bytes costs more than they save
_MAX_BYTE_COLUMNS = 128
_SAMPLE = 128
_CLEARLY_SLOWER = 3  # if the first few trials take the tree this many times as long, the others are skipped


def is_for_brute_force(keys: np.ndarray, reduced: ReducedMetric, metric: Metric) -> bool:
    """Whether brute force clearly wins, even without trials. The tree then needs no leaves below its blocks."""
    n_points, width = keys.shape
    if n_points <= _FEW_POINTS:
        return width > _FEW_COLUMNS
    if MatchSweep.suits(keys, reduced):
        return width > _FEW_COLUMNS and keys.size <= _FEW_CODES
    if not metric.euclidean or reduced.mixed or width < _MANY_DIRECTIONS:
        return False
    n_pairs = min(n_points // 4, 2 * _SAMPLE if width <= 200 else _SAMPLE // 2)
    ends = keys[:: n_points // (4 * n_pairs)][: 4 * n_pairs].reshape(2, 2, n_pairs, width)
    steps = (ends[0] - ends[1]) * reduced.factors[:width]
    dots, squares = np.einsum("ij,ij->i", *steps), np.einsum("sij,sij->si", steps, steps)
    with np.errstate(invalid="ignore", divide="ignore"):  # in d directions, the mean squared cosine is 1 / d
        return bool((dots**2 / (squares[0] * squares[1])).mean() * _MANY_DIRECTIONS < 1)


def choose_search(data: SearchData, algorithm: str, k: int, n_threads: int) -> SearchMethod | ByteSweep:
    n_points, width = data.keys.shape
    if algorithm not in ("auto", "brute"):
        return TreeSearch(data, n_threads)
    sweeps, tries_bytes = _sweeps_for(data), _may_suit_bytes(data)
    if n_points <= _FEW_POINTS or (width <= 4 and MatchSweep not in sweeps):
        return TreeSearch(data, n_threads) if algorithm == "auto" else sweeps[0](data, n_threads)
    if algorithm == "brute" and len(sweeps) == 1 and not tries_bytes:
        return sweeps[0](data, n_threads)

    n_trials = 16 if width <= 200 else 5  # in wide tables a trial is costly, and the choice is seldom close
    trials = data.keys[data.tree.order[(2 * np.arange(n_trials) + 1) * n_points // (2 * n_trials)]]
    times, n_read = _estimate_times(data, padded(trials[1::5].copy()), k, sweeps)
    if len(sweeps) > 1 or (algorithm == "auto" and times[TreeSearch] < _CLEARLY_SLOWER * times[sweeps[0]]):
        times, n_read = _estimate_times(data, padded(trials), k, sweeps)
    best = min([*sweeps, TreeSearch] if algorithm == "auto" else sweeps, key=times.__getitem__)

    # Only a real search shows how many points bytes leave to be measured. At best it is a few for each neighbour.
    spare_time = times[best] - (1.6 + 0.18 * width) * n_read / PANEL - 300 - 35 * width
    n_affordable = spare_time / (20 + 0.8 * width)
    if tries_bytes and n_affordable > 3 * k:
        skips_blocks = n_read < 0.9 * n_points  # if not, larger ones save rounding the query for each
        search = ByteSweep(data, n_threads, searches.BLOCK * (1 if skips_blocks else 4), best, n_affordable)
        if _passes_trials(search, trials, k + 1, min(64 * k, n_points)):
            return search
    return best(data, n_threads)


def _may_suit_bytes(data: SearchData) -> bool:
    n_points, width = data.keys.shape
    is_plain = data.metric.euclidean and data.reduced.tight and not data.reduced.mixed
    return is_plain and n_points >= _MIN_BYTE_POINTS and width <= _MAX_BYTE_COLUMNS


def _passes_trials(search: ByteSweep, trials: np.ndarray, k: int, capacity: int) -> bool:
    zeros = np.zeros(len(trials))
    shortlist = new_shortlist(k, capacity, zeros + np.inf, zeros + UNDERFLOW, np.empty(0, np.int64))
    return search.try_to_fill(shortlist, Queries(trials, padded(trials), zeros, shortlist.floors), 1)


def _sweeps_for(data: SearchData) -> list[type[SearchMethod]]:
    """The kinds of brute force that may be the fastest."""
    reduced = data.reduced
    if MatchSweep.suits(data.keys, reduced):
        return [MatchSweep]
    if not data.metric.euclidean:
        return [PlainSweep]
    shares_axes = reduced.mixed and (data.tree.boxes[0, 1, reduced.caps == 1] >= CODES).any()
    return [ProductSweep, PlainSweep] if shares_axes else [ProductSweep]  # products cannot tell those categories apart


def _estimate_times(
    data: SearchData, trials: np.ndarray, k: int, sweeps: list[type[SearchMethod]]
) -> tuple[dict[type[SearchMethod], float], float]:
    """Counts what each search would read for a few of the points, and prices it in nanoseconds a query.

    Also returns the number of points that brute force would read.
    """
    tree, reduced, _, _, keys = data
    n_points, width = keys.shape
    values = np.empty((len(trials), min(n_points, max(256, 8 * k, min(n_points // 32, 2048)))))
    kernels.distances_nearby(tree, reduced, keys, trials, values)
    limits, visits = np.sort(values)[:, min(k, values.shape[1] - 1)].copy(), np.zeros(len(tree.nodes))
    kernels.count_visits(tree, reduced, trials, limits, np.empty(STACK, np.int64), visits)
    panels = visits * -(-sizes_of(tree) // PANEL)
    n_nodes = visits.sum() / len(trials)
    n_leaf_panels = panels[tree.nodes["left"] == 0].sum() / len(trials)
    n_block_panels = panels[blocks_of(tree, searches.BLOCK)].sum() / len(trials)
    n_axes = len(axes_of(data)[1]) if ProductSweep in sweeps else 0
    n_measured = 0.0
    if len(sweeps) > 1:
        n_measured = min(n_points * _share_passing(data, trials, limits), PANEL * n_block_panels)
    # These are fitted to timings of uniform, clustered, flat and heavy-tailed points.
    times: dict[type[SearchMethod], float] = {
        TreeSearch: 2.8 * width * n_nodes + 14 * n_leaf_panels + (90 + 4 * width) * k,
        PlainSweep: (7 + 1.8 * width) * n_block_panels + (110 + 20 * width) * k,
        ProductSweep: (5 + 0.22 * n_axes) * n_block_panels + 20 * n_measured + (260 + 4.5 * width) * k + 900,
        MatchSweep: 0.025 * width * n_points + (110 + 20 * width) * k,
    }
    return times, PANEL * n_block_panels


def _share_passing(data: SearchData, trials: np.ndarray, limits: np.ndarray) -> float:
    """The share of the points that the products would not rule out."""
    reduced, sample = data.reduced, padded(data.keys[:: 1 + len(data.keys) // _SAMPLE])
    sample, trials = (np.where(reduced.caps == 1, keys % CODES, keys) for keys in (sample, trials))
    with np.errstate(over="ignore"):
        values = [((np.minimum(abs(sample - key), reduced.caps) * reduced.factors) ** 2).sum(axis=1) for key in trials]
    return float(np.mean(values <= limits[:, None]))
