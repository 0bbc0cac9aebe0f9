"""A training table as model trees see it, and the way back from there to the user's columns and units.

Growth sees a working table whose numeric columns have no holes. Regressions see a design: a column for each term.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmine.core import threads
from fastmine.engine.tree import LEAF, Tree, link_nodes
from fastmine.model_tree.equations import Equations, EquationTerm, pack_terms
from fastmine.table import Column, Schema, Table
from fastmine_kernels.model_tree.equations import expand

# The codes at each nominal split, in order and with NaN for a hole, and which go right.
Subsets = dict[int, tuple[np.ndarray, np.ndarray]]


class Settings(NamedTuple):
    min_rows_to_split: int
    min_rows: int
    max_depth: int
    prune: bool
    smooth: bool
    linear: bool
    n_threads: int


class Source(NamedTuple):
    """A column of the working table."""

    column: int  # of the user's
    values: np.ndarray
    hole: float  # what a hole became
    saw_missing: bool
    low: float = 0.0
    high: float = 1.0
    is_flag: bool = False  # it tells whether the user's column has a hole

    @property
    def unit(self) -> float:
        return unit_of(self.low, self.high)

    @property
    def has_slope(self) -> bool:
        """Whether the values differ by more than rounding, as 0.3 and 0.1 + 0.2 do not."""
        return self.high - self.low > 4 * math.ulp(max(self.high, -self.low))

    def term(self) -> EquationTerm:
        """The term of a numeric column."""
        origin = origin_of(self.low, self.high)
        return EquationTerm(self.column, None, origin, self.hole - origin, self.saw_missing)


class Nodes(NamedTuple):
    """A binary tree on the working table, in preorder and in the units of the design."""

    depth: np.ndarray
    source: np.ndarray  # LEAF at a leaf
    threshold: np.ndarray
    n_rows: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    coefficients: np.ndarray
    bounds: np.ndarray
    effects: np.ndarray  # (nodes, terms): each coefficient times its term's deviation


def origin_of(low: float, high: float) -> float:
    """Zero, unless the values lie so far from it that their leading digits would crowd out the rest."""
    nearest = min(max(0.0, low), high)
    return nearest if abs(nearest) > 10 * (high - low) else 0.0


def unit_of(low: float, high: float) -> float:
    """A power of two to divide by, so that squares stay in range."""
    return math.ldexp(1, max(math.frexp(max(high, -low))[1] - 1, -1022))


def numeric_source(column: int, values: np.ndarray) -> Source:
    """A numeric column with its mean in its holes."""
    holes = np.isnan(values)
    known = values[~holes] if holes.any() else values
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    unit = unit_of(low, high)
    mean = min(max(float(np.mean(known / unit)) * unit, low), high) if len(known) else 0.0
    filled = values if known is values else np.where(holes, mean, values)
    return Source(column, filled, mean, known is not values, low, high)


@dataclass(frozen=True)
class Inputs:
    table: Table
    sources: list[Source]
    y: np.ndarray  # less `y_origin`, in `y_unit`
    y_origin: float
    y_unit: float
    redundancy: float = 1.0  # the rows that it takes to give the evidence of one

    @classmethod
    def of(cls, table: Table, sources: list[Source], y: np.ndarray) -> "Inputs":
        low, high = float(y.min()), float(y.max())
        origin = origin_of(low, high)
        unit = unit_of(low - origin, high - origin)
        return cls(table, sources, (y - origin) / unit, origin, unit)

    def working_table(self) -> Table:
        schema = Schema(tuple(Column(str(index)) for index in range(len(self.sources))), named=False)
        presort = self.table.presort and self.table.presort.of(np.array([source.column for source in self.sources]))
        return Table(schema, self.table.n_rows, [source.values for source in self.sources], presort=presort)

    def _units(self, terms: list[EquationTerm]) -> np.ndarray:
        of_numbers = (self.sources[term.column].unit if term.codes is None else 1.0 for term in terms)
        return np.array([self.y_unit if term.effects else unit for term, unit in zip(terms, of_numbers, strict=True)])

    def fill_design(self, terms: list[EquationTerm], places: np.ndarray, design: np.ndarray, n_threads: int) -> None:
        """Writes each row's terms, and then its target, at its place."""
        records, members = pack_terms(terms, self.table.schema)
        units = self._units(terms)
        records["scale"] /= units
        records["if_missing"] /= units

        def fill(rows: slice) -> None:
            expand(self.table.block(rows, check=False), records, members, places[rows], design)
            design[places[rows], len(terms)] = self.y[rows]

        threads.run(fill, self.table.row_spans(), n_threads)

    def tree(self, nodes: Nodes, subsets: Subsets) -> Tree:
        links, splits = link_nodes(nodes.depth), nodes.source != LEAF
        column, hole, saw_missing, is_flag = (
            np.array([getattr(source, name) for source in self.sources])[np.maximum(nodes.source, 0)]
            for name in ("column", "hole", "saw_missing", "is_flag")
        )
        holes_right = hole > nodes.threshold
        threshold = np.where(splits, np.where(is_flag, np.inf, nodes.threshold), LEAF)
        n_branches, keys, children = np.zeros(len(splits) + 1, np.int64), [np.empty(0)], [np.empty(0, np.int32)]
        for node, (codes, goes_right) in sorted(subsets.items()):
            known = codes == codes
            heavier_right = 2 * nodes.n_rows[node + 1] <= nodes.n_rows[node]
            holes_right[node] = heavier_right if known.all() else goes_right[-1]
            saw_missing[node] &= not known.all()
            threshold[node], n_branches[node + 1] = np.nan, known.sum()
            keys.append(codes[known])
            children.append(np.where(goes_right[known], links.last_child[node], links.first_child[node]))
        with np.errstate(over="ignore"):
            impurity = nodes.variance * self.y_unit * self.y_unit
        return Tree(
            nominal=self.table.schema.nominal.copy(),
            depth=nodes.depth,
            feature=np.where(splits, column, LEAF).astype(np.int32),
            threshold=threshold,
            missing_child=np.where(holes_right, links.last_child, links.first_child),
            saw_missing=saw_missing & splits,
            branch_start=np.cumsum(n_branches),
            branch_key=np.concatenate(keys),
            branch_child=np.concatenate(children),
            value=(nodes.mean * self.y_unit + self.y_origin).reshape(-1, 1, 1),
            impurity=impurity,
            n_node_samples=nodes.n_rows.astype(np.int32),
            weighted_n_node_samples=nodes.n_rows.astype(np.float64),
        )

    def equations(self, nodes: Nodes, terms: list[EquationTerm], tree: Tree, with_sizes: bool = False) -> Equations:
        with np.errstate(over="ignore"):
            coefficients = nodes.coefficients * self.y_unit / np.concatenate([[1.0], self._units(terms)])
            coefficients[:, 0] += self.y_origin
            bounds = nodes.bounds * self.y_unit + self.y_origin
        if not np.isfinite(coefficients).all():
            raise ValueError("The target is so large beside a column that a slope overflows. Divide it by a constant.")
        used = coefficients.any(axis=0)
        used[0] = True
        kept = [term.times(self.y_unit) for term, is_used in zip(terms, used[1:], strict=True) if is_used]
        return Equations(
            schema=self.table.schema,
            terms=tuple(map(self._with_mean, kept)),
            coefficients=np.ascontiguousarray(coefficients[:, used]),
            bounds=bounds,
            importances=_importances(nodes, terms, tree),
            sizes=np.abs(nodes.effects[:, used[1:]], dtype=np.float32, order="C") if with_sizes else None,
        )

    def _with_mean(self, term: EquationTerm) -> EquationTerm:
        if term.codes is None:
            return term
        cells, n_categories = self.table.column(term.column), len(self.table.schema.columns[term.column].categories)
        missing = np.isnan(cells)
        total = term.by_category(n_categories)[cells[~missing].astype(np.intp)].sum() if term.codes else 0.0
        return replace(term, mean=float(total + term.if_missing * missing.sum()) / len(cells))


def _importances(nodes: Nodes, terms: list[EquationTerm], tree: Tree) -> np.ndarray:
    """Each column's share of the squares that the splits remove, and that the leaves' terms account for."""
    squares, leaves = nodes.variance * nodes.n_rows, nodes.source == LEAF
    gains = np.maximum(squares - np.bincount(tree.parent[1:], squares[1:], len(squares)), 0)
    effects = nodes.effects[leaves] ** 2
    # Terms that cancel cannot account for more than there is.
    excess = effects.sum(axis=1) / np.maximum(nodes.variance[leaves], 1e-300)
    by_term = (effects * (nodes.n_rows[leaves] / np.maximum(excess, 1))[:, None]).sum(axis=0)
    columns = np.concatenate([tree.feature[~leaves], np.array([term.column for term in terms], np.int32)])
    totals = np.bincount(columns, np.concatenate([gains[~leaves], by_term]), tree.n_features).astype(np.float64)
    return totals / totals.sum() if totals.any() else totals
