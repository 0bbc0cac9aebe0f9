"""The default method: splits chosen for the equations that they allow, and kept if the evidence favours them.

The tree grows a level at a time. Kernels pass over the rows of a batch of nodes, and NumPy solves its equations.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.engine.builder import midpoints
from fastmine.engine.dataset import build_dataset
from fastmine.engine.tree import LEAF, Tree, link_nodes
from fastmine.model_tree import absent, effects, shrinkage
from fastmine.model_tree.copies import distinct_rows, redundancy
from fastmine.model_tree.equations import Equations, EquationTerm
from fastmine.model_tree.influence import Winsorizer
from fastmine.model_tree.inputs import Inputs, Nodes, Settings, Source, Subsets, numeric_source
from fastmine.model_tree.reach import bounds_around, loosened, with_limits
from fastmine.model_tree.shrinkage import Priors, Ridge, padded, residual_weights, times
from fastmine.table import Table
from fastmine_kernels.engine.structure import survivors
from fastmine_kernels.model_tree import search
from fastmine_kernels.model_tree.products import WIDE
from fastmine_kernels.runtime.alignment import aligned

FEW_CATEGORIES = 10  # a column with more must show that they differ by more than chance
MAX_NUMBERS = 256  # terms of each kind in the equations
MAX_INDICATORS = 64
_LEAST_INDICATED = 2  # rows
_LEAST_BESIDE_EFFECT = 30  # rows, for a category that has an effect already
_EXACT = 1e-12  # a share of a node's squares that is not worth explaining
_FINALISTS = 3  # columns whose estimated gain is worked out in full
_TRIAL_STRENGTH = 10.0  # of the prior, in rows, while finalists are compared
_PATIENCE = 6.0  # growth stops once the splits on the way down have lost this much evidence
_DUST = 1e-10  # a term that explains less of a node's deviation holds nothing but rounding
_BATCH_CELLS = 1 << 19
_LONG_CELLS = 1 << 23

Record = TypeVar("Record", bound=tuple[Any, ...])


class _Open(NamedTuple):
    """Nodes that wait to be fitted. Below the root, each left child is followed by its sibling."""

    spans: np.ndarray
    credit: np.ndarray  # the evidence that the pair must make up for, negative
    price: np.ndarray  # of the split that made the pair
    usual: np.ndarray  # by term: its largest scale above the node, unless tests of its own column narrowed it


class _Done(NamedTuple):
    start: np.ndarray
    worth: np.ndarray  # of the split that made the node: the pair's evidence less its price
    means: np.ndarray  # by term
    nodes: Nodes


def fit_adaptive(table: Table, y: np.ndarray, settings: Settings) -> tuple[Tree, Equations]:
    matrix, sources = table.matrix(settings.n_threads, "F"), []
    for index, column in enumerate(table.schema.columns):
        cells = matrix[:, index]
        sources.append(Source(index, cells, np.nan, True) if column.is_nominal else numeric_source(index, cells))
    sources += [
        Source(source.column, np.isnan(matrix[:, source.column]), 1.0, False, is_flag=True)
        for source in sources
        if source.saw_missing and source.hole == source.hole
    ]
    inputs = replace(Inputs.of(table, sources, y), redundancy=redundancy(matrix, y))
    many = [index for index, column in enumerate(table.schema.columns) if len(column.categories) > FEW_CATEGORIES]
    more_terms, values, useful = _study_many_categories(inputs, matrix, many, settings)
    rest = _without(inputs, set(many) - useful)
    for index in useful:
        rest.sources[index] = effects.without_rare_categories(sources[index])
    if values:
        rest = replace(rest, y=inputs.y - sum(values))
    nodes, subsets, terms = _fit(rest, settings, {term.column for term in more_terms})
    tree = inputs.tree(nodes, subsets)
    leaves = tree.map_leaves(table, lambda leaves: leaves, settings.n_threads)
    if values:
        nodes = effects.with_effects(nodes, tree, leaves, inputs.y, values)
        tree = inputs.tree(nodes, subsets)
    equations = loosened(inputs.equations(nodes, terms + more_terms, tree, with_sizes=True), matrix, y)
    return tree, with_limits(equations, inputs, matrix, leaves, y)


def _without(inputs: Inputs, columns: Collection[int]) -> Inputs:
    """The inputs with some nominal columns made constant."""
    blank = np.zeros(len(inputs.y))
    sources = [source._replace(values=blank) if source.column in columns else source for source in inputs.sources]
    return replace(inputs, sources=sources)


def _study_many_categories(
    inputs: Inputs, matrix: np.ndarray, many: list[int], settings: Settings
) -> tuple[list[EquationTerm], list[np.ndarray], set[int]]:
    """The effects of the `many` columns, their values by row, and the columns that matter more than by chance.

    They are judged on the residuals of a tree that sees none of them.
    """
    if not many:
        return [], [], set()
    table = inputs.table
    blind = replace(_without(inputs, many), y_origin=0.0, y_unit=1.0)
    nodes, subsets, terms = _fit(blind, settings._replace(prune=True, smooth=True), set())
    tree = blind.tree(nodes, subsets)
    leaves = tree.map_leaves(table, lambda leaves: leaves, settings.n_threads)
    equations = blind.equations(nodes, terms, tree)
    residuals, design = inputs.y.copy(), np.empty((len(equations.terms), table.n_rows))
    for rows in table.row_spans():
        residuals[rows] -= equations.evaluate(matrix[rows], leaves[rows])
        design[:, rows] = equations.design(matrix[rows])[:, 1:].T
    distinct, sources = distinct_rows(matrix, inputs.y), [inputs.sources[index] for index in many]
    numbers = [inputs.sources[term.column] for term in terms if term.codes is None]
    with_slopes = effects.changing_slopes(sources, numbers, residuals, distinct)
    terms, values = effects.fit_effects(sources, residuals, design, distinct)
    useful = with_slopes | {term.column for term in terms}
    return (terms, values, useful) if settings.linear else ([], [], useful)


def _fit(inputs: Inputs, settings: Settings, with_effects: set[int]) -> tuple[Nodes, Subsets, list[EquationTerm]]:
    terms = _choose_terms(inputs, with_effects) if settings.linear else []
    grower = _Grower(inputs, terms, settings)
    with progress("growing", len(inputs.y)) as advance:
        done = grower.grow(advance)

    order = np.lexsort((done.nodes.depth, done.start))
    nodes, worth = _take(done.nodes, order), done.worth[order]
    parent = link_nodes(nodes.depth).parent
    pruned, kept = np.zeros(len(order), bool), np.empty(len(order), bool)
    if settings.prune:
        below = np.zeros(len(order))
        for child in range(len(order) - 1, 0, -1):  # each of a pair brings half of its worth
            below[parent[child]] += worth[child] / 2 + max(below[child], 0)
        pruned = below <= 0
    survivors(parent, pruned, kept)
    nodes = _take(nodes._replace(source=np.where(pruned, LEAF, nodes.source)), kept)
    keys = zip(done.start[order][kept].tolist(), nodes.depth.tolist(), nodes.source.tolist(), strict=True)
    subsets = {node: grower.subsets[key] for node, key in enumerate(keys) if key in grower.subsets}
    tree = inputs.tree(nodes, subsets)
    if settings.smooth:
        absent.borrow_effects(nodes, done.means[order][kept], terms, tree)
    absent.drop_unreachable(nodes, terms, tree)
    return nodes, subsets, terms


def _choose_terms(inputs: Inputs, with_effects: set[int]) -> list[EquationTerm]:
    """The numbers, or those that go most closely with the target; and the commonest categories and holes."""
    numbers, indicators, n_rows = [], [], len(inputs.y)
    for source in inputs.sources:
        column = inputs.table.schema.columns[source.column]
        if column.is_nominal:
            size = len(column.categories)
            counts = np.bincount(np.nan_to_num(source.values, nan=size).astype(np.intp), minlength=size + 1)
            codes = np.argsort(-counts, kind="stable")[: 1 if np.count_nonzero(counts) == 2 else MAX_INDICATORS]
            if source.column in with_effects:
                codes = codes[counts[codes] >= _LEAST_BESIDE_EFFECT]
            indicators += [(counts[code], source.column, (code,) if code < size else ()) for code in codes.tolist()]
        elif source.is_flag:
            indicators.append((np.count_nonzero(source.values), source.column, ()))
        elif source.has_slope:
            numbers.append(source)
    if len(numbers) > MAX_NUMBERS:
        with np.errstate(invalid="ignore"):  # a constant target
            closeness = [abs(np.corrcoef(source.values / source.unit, inputs.y)[0, 1]) for source in numbers]
        numbers = [numbers[index] for index in np.argsort(np.negative(closeness), kind="stable")[:MAX_NUMBERS]]
    indicators = sorted(
        (each for each in indicators if _LEAST_INDICATED <= each[0] < n_rows), key=lambda each: -each[0]
    )
    terms = [source.term() for source in numbers]
    terms += [EquationTerm(column, codes, 0.0, float(not codes)) for _, column, codes in indicators[:MAX_INDICATORS]]
    return sorted(terms, key=lambda term: (term.column, term.codes is not None, term.codes))


def _take(record: Record, chosen: Any) -> Record:
    return type(record)(*(array[chosen] for array in record))


def _join(records: Sequence[Record]) -> Record:
    return type(records[0])(*map(np.concatenate, zip(*records, strict=True)))


class _Grower:
    def __init__(self, inputs: Inputs, terms: list[EquationTerm], settings: Settings) -> None:
        self.settings, self.working, self.n_rows = settings, inputs.working_table(), len(inputs.y)
        self.nominal = inputs.table.schema.nominal[[source.column for source in inputs.sources]]
        self.is_indicator = np.array([term.codes is not None for term in terms], bool)
        self.size, self.redundancy = len(terms) + 2, inputs.redundancy
        self.width = self.size + -self.size % WIDE
        number = {term.column: item for item, term in enumerate(terms, 1) if term.codes is None}
        self.own_terms = [number.get(index, 0) for index in range(len(inputs.sources))]
        self.subsets: dict[tuple[int, int, int], tuple[np.ndarray, np.ndarray]] = {}  # by start, depth and source

        n_rows, numbers = self.n_rows, np.arange(self.n_rows)
        design = aligned((n_rows, self.width), np.float64, np.zeros)
        inputs.fill_design(terms, numbers, design[:, 1:], settings.n_threads)
        ranked = build_dataset(self.working, 0, settings.n_threads).columns.lists
        lists = np.empty((len(ranked) + 1, n_rows), np.int64)
        for own, words in zip(lists, [*ranked, numbers << 32 | numbers], strict=True):  # so that Ctrl-C is heard
            own[:] = words
        local = aligned(design.shape, np.float64)
        room = local, np.empty(n_rows), np.empty(n_rows, np.uint32), np.empty(n_rows, np.int64)
        self.rows = search.Rows(design, self.size - 1, lists, *room, min(settings.min_rows, n_rows))

    def grow(self, advance: Callable[[float], object]) -> _Done:
        done: list[_Done] = []
        tasks: list[tuple[_Open, Priors | None]] = [
            (_Open(np.array([[0, self.n_rows]]), np.zeros(1), np.zeros(1), np.zeros((1, self.size - 2))), None)
        ]
        depth, n_open = 0, self.n_rows
        while tasks:
            n_threads = self.settings.n_threads if 2 * len(tasks) > self.settings.n_threads else 1
            results = threads.run(lambda task: self._step(*task, depth), tasks, n_threads)  # noqa: B023
            done += [result[0] for result in results]
            level, priors = _join([result[1] for result in results]), _join([result[2] for result in results])
            sizes = np.diff(level.spans)[:, 0]
            cells = np.cumsum((sizes + 4 * self.width).reshape(-1, 2).sum(axis=1)) * self.width
            edges = 2 * np.flatnonzero(np.diff(cells // _BATCH_CELLS, prepend=-1, append=-1))
            tasks = [(_take(level, part), _take(priors, part)) for part in map(slice, edges[:-1], edges[1:])]
            advance(n_open - sizes.sum())
            depth, n_open = depth + 1, sizes.sum()
        starts, worths, means, nodes = zip(*done, strict=True)
        return _Done(np.concatenate(starts), np.concatenate(worths), np.concatenate(means), _join(nodes))

    def _step(self, batch: _Open, priors: Priors | None, depth: int) -> tuple[_Done, _Open, Priors]:
        """Fits some nodes, and splits those that are promising. Returns them, and their children with their priors."""
        settings, spans, count = self.settings, batch.spans, len(batch.spans)
        means, products = np.zeros((count, self.width)), np.zeros((count, self.width, self.width))
        ranges = np.empty((count, 2))
        self._share(
            lambda part: search.centre(self.rows, spans[part], means[part], products[part], ranges[part]), spans
        )
        means, products = means[:, : self.size], products[:, : self.size, : self.size]
        n_rows, scale = spans[:, 1] - spans[:, 0], shrinkage.scales(products, self.is_indicator)
        usual = np.maximum(batch.usual, scale)
        narrow, squares = shrinkage.is_narrow(scale, usual), np.diagonal(products, axis1=1, axis2=2).copy()
        if priors is None:
            priors = shrinkage.priors_without_parent(means, products / self.redundancy, scale)
        winsorizer = Winsorizer(self.rows, spans, products, self.redundancy)
        fits = winsorizer.fit(Ridge(priors, means, products / self.redundancy))
        seen = products / self.redundancy
        worth = fits.evidence.reshape(-1, 2).sum(axis=1).repeat(2) - batch.price if depth else np.zeros(1)
        fits = shown = shrinkage.doubt(fits, priors.equations, seen, scale, usual)
        if not settings.smooth:
            alone = Ridge(shrinkage.priors_without_parent(means, seen, scale), means, seen).fit(seen)
            shown = shrinkage.doubt(alone, 0.0, seen, scale, usual)
        equations = shown.equations.copy()
        equations[:, 0] -= products[:, 0, -1] / n_rows  # undoes the mean move, which would bias a skewed target
        nodes = _describe(depth, means, squares, ranges, equations, self.is_indicator)

        winsorizer.reduce_leverage()
        weights = residual_weights(fits.equations)
        products[:, -1] = products[:, :, -1] = sums = times(products, weights)
        products[:, -1, -1] = (sums * weights).sum(axis=1)
        credit = np.minimum(batch.credit + worth, 0)
        promising = np.flatnonzero(
            (n_rows >= max(settings.min_rows_to_split, 2 * settings.min_rows))
            & (depth < settings.max_depth)
            & ((credit > -_PATIENCE) | (not settings.prune))
            & (products[:, -1, -1] > _EXACT * nodes.variance * n_rows)
            & (ranges[:, 0] < ranges[:, 1])
        )
        spans, products, scale = spans[promising], products[promising], scale[promising]
        fits, relevance, whole = _take(fits, promising), priors.relevance[promising], seen[promising]
        heirs = shrinkage.priors_below(means[promising], whole, fits.equations, fits.changes, relevance, scale)
        weights = padded(weights[promising], self.width)
        self._share(lambda part: search.leave_residuals(self.rows, spans[part], weights[part], np.empty(WIDE)), spans)
        found, sources, cuts, price = self._search(spans, products, scale, heirs.roots)

        split, spans = promising[found], spans[found]
        nodes.source[split], nodes.threshold[split] = sources, self._note_splits(spans, sources, cuts, depth)
        self._share(lambda part: search.route(self.rows, spans[part], sources[part], cuts[part]), spans)
        middle = spans[:, 0] + cuts
        halves = np.stack([spans[:, 0], middle, middle, spans[:, 1]], axis=1).reshape(-1, 2)
        tested = np.arange(1, self.size - 1) == np.take(self.own_terms, sources)[:, None]
        usual = np.where(tested & ~narrow[split], 0.0, usual[split])
        children = _Open(halves, credit[split].repeat(2), price.repeat(2), usual.repeat(2, axis=0))
        return _Done(batch.spans[:, 0], worth, means[:, 1:-1], nodes), children, _take(heirs, found.repeat(2))

    def _search(
        self, spans: np.ndarray, products: np.ndarray, scale: np.ndarray, roots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The nodes that can be split and, for each of those, the column, the cut and the price in evidence."""
        n_rows, squares = products[:, 0, 0], products[:, -1, -1] * self.redundancy
        gains, cuts, prices = self._screen(spans, products, scale)
        merits = np.where(cuts > 0, gains / squares * n_rows / 2 - prices, -np.inf)
        found = np.flatnonzero(cuts.any(axis=0))
        best = _leaders(merits[:, found].T, _FINALISTS)
        nodes = found.repeat(best.shape[1])
        sources = best.ravel()
        tried, at, whole = cuts[sources, nodes], spans[nodes], products[nodes]

        smaller = np.zeros((len(nodes), self.width, self.width))
        self._share(
            lambda part: search.side_products(self.rows, at[part], sources[part], tried[part], smaller[part]), at
        )
        smaller = smaller[:, : self.size, : self.size]
        left = np.where((2 * tried <= n_rows[nodes])[:, None, None], smaller, whole - smaller)
        sides = np.stack([left, whole - left], axis=1)
        basis = shrinkage.with_intercept(roots)[nodes, None]
        pulls = times(basis.mT, sides[:, :, :-1, -1])
        system = basis.mT @ sides[:, :, :-1, :-1] @ basis + _TRIAL_STRENGTH * np.eye(self.size - 1)
        steps = np.linalg.solve(system, pulls[..., None])[..., 0]
        merits = (steps * pulls).sum(axis=(1, 2)) / squares[nodes] * n_rows[nodes] / 2 - prices[sources, nodes]
        winners = _leaders(np.where(tried > 0, merits, -np.inf).reshape(best.shape), 1)[:, 0]
        winners += best.shape[1] * np.arange(len(found))

        weights = padded(residual_weights(times(basis[winners], steps[winners])), self.width)
        at, sources, tried = at[winners], sources[winners], tried[winners]
        self._share(
            lambda part: search.settle(self.rows, at[part], sources[part], weights[part], np.empty(WIDE), tried[part]),
            at,
        )
        return found, sources, tried, prices[sources, found]

    def _screen(self, spans: np.ndarray, products: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
        """By column and node: the estimated gain, its cut (0 if there is none), and the price of such a split.

        The price is the log of the number of choices: of a column, and of a side for each category.
        """
        n_rows, shape = products[:, :1, :1], (len(self.own_terms), len(spans))
        precisions = np.zeros((len(spans), self.width, self.width))
        inverse = np.linalg.inv(shrinkage.correlations(products, scale, 1 / n_rows + 1e-9))
        precisions[:, 1 : self.size - 1, 1 : self.size - 1] = inverse / n_rows / scale[:, :, None] / scale[:, None]
        wide_products = np.zeros_like(precisions)
        wide_products[:, : self.size, : self.size] = products
        gains, cuts, n_common = np.full(shape, -1.0), np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        most = int(n_rows.max(initial=0)) + 1

        def screen(source: int) -> None:
            if self.nominal[source]:
                keys, orders = np.empty(most), np.empty((4, most), np.int64)
                search.order_categories(self.rows, spans, source, keys, orders, n_common[source])
            own, room = self.own_terms[source], np.zeros((5, self.width))
            search.screen(self.rows, spans, source, own, wide_products, precisions, room, gains[source], cuts[source])

        threads.run(screen, range(shape[0]), self._threads_for(spans))
        return gains, cuts, math.log(shape[0]) + math.log(2) * np.maximum(n_common - 2, 0)

    def _note_splits(self, spans: np.ndarray, sources: np.ndarray, cuts: np.ndarray, depth: int) -> np.ndarray:
        """The thresholds of numeric splits. Nominal ones go into `subsets`."""
        lists, starts = self.rows.lists, spans[:, 0]

        def values(starts: Any, sources: np.ndarray, words: np.ndarray) -> np.ndarray:
            return self.working.cells(lists[-1, starts + (words & 0xFFFFFFFF)] >> 32, sources)

        for node in np.flatnonzero(self.nominal[sources]):
            words = lists[sources[node], slice(*spans[node])]
            firsts = np.flatnonzero(np.diff(words >> 32, prepend=-1))
            firsts = firsts[np.argsort(words[firsts])]
            codes = values(starts[node], sources[node].repeat(len(firsts)), words[firsts])
            self.subsets[starts[node], depth, sources[node]] = codes, firsts >= cuts[node]
        return midpoints(*(values(starts, sources, lists[sources, starts + cuts - back]) for back in (1, 0)))

    def _threads_for(self, spans: np.ndarray) -> int:
        return self.settings.n_threads if np.diff(spans).sum() * self.width > _BATCH_CELLS // 4 else 1

    def _share(self, task: Callable[[slice], None], spans: np.ndarray) -> None:
        n_threads = self._threads_for(spans)
        parts = threads.spans(len(spans), -(-len(spans) // (2 * n_threads - 1)))
        if np.diff(spans).sum() * max(self.width, len(self.own_terms)) > _LONG_CELLS:  # no node can pause
            threads.run(lambda part: threads.run_aside(lambda: task(part)), parts, n_threads)
        else:
            threads.run(task, parts, n_threads)


def _leaders(merits: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest merits in each row, in their order there. The earliest wins a tie."""
    handicap = 1e-9 * np.arange(merits.shape[1]) * abs(merits.max(axis=1, keepdims=True))
    return np.sort(np.argsort(handicap - merits, axis=1, kind="stable")[:, :count], axis=1)


def _describe(
    depth: int,
    means: np.ndarray,
    squares: np.ndarray,
    ranges: np.ndarray,
    equations: np.ndarray,
    is_indicator: np.ndarray,
) -> Nodes:
    """Fitted nodes as leaves."""
    count, n_rows = len(means), squares[:, 0]
    variances = squares / n_rows[:, None]
    equations = equations * (ranges[:, :1] < ranges[:, 1:])  # equal targets need no equation
    # A constant term goes into the intercept, but a category that is absent keeps its inherited effect for new rows.
    slopes = equations[:, 1:] * ((variances[:, 1:-1] > 0) | (is_indicator & (means[:, 1:-1] == 0)))
    slopes[(slopes**2 * variances[:, 1:-1] < _DUST**2 * variances[:, -1:]) & (variances[:, 1:-1] > 0)] = 0
    intercepts = means[:, -1] + equations[:, 0] - (slopes * means[:, 1:-1]).sum(axis=1)
    return Nodes(
        depth=np.full(count, depth, np.int32),
        source=np.full(count, LEAF),
        threshold=np.zeros(count),
        n_rows=n_rows.astype(np.int64),
        mean=means[:, -1],
        variance=variances[:, -1],
        coefficients=np.column_stack([intercepts, slopes]),
        bounds=bounds_around(ranges),
        effects=slopes * np.sqrt(variances[:, 1:-1]),
    )
