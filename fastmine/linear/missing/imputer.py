"""Predicts the missing numbers of new rows from their other columns.

Correlated numbers form groups. A missing number gets its conditional mean, given the numbers of its group that are
present and the few other columns that tell most about the group. Groups are small so that SQL can list their cases.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastmine.linear.normal_equations import NormalEquations
from fastmine.linear.solution import LinearSolution
from fastmine_kernels.linear.imputing import impute_group

_GROUP_SIZE = 6  # terms
_MAX_PREDICTORS = 8  # columns from outside a group
_MIN_MISSING_RATE = 0.01  # how often a column that was complete in training is taken to be missing


@dataclass
class TermGroup:
    """A normal distribution of some `terms`, whose mean is linear in the `predictors`. All are in standard units.

    A predictor that is missing itself counts as its mean.
    """

    terms: np.ndarray
    bits: np.ndarray  # of each term, in a pattern of missing ones. A number and its powers share one
    predictors: np.ndarray
    slopes: np.ndarray  # (predictors, terms)
    covariance: np.ndarray

    def regressions(self, missing: np.ndarray) -> np.ndarray:
        """For each row of `missing`, the slope of each missing term on the residual of each present one."""
        return self.by_pattern[np.bitwise_or.reduce(missing << self.bits, axis=1)]

    @functools.cached_property
    def by_pattern(self) -> np.ndarray:
        """Those slopes for each pattern."""
        lacks = (np.arange(2 << self.bits.max())[:, None] >> self.bits) & 1 == 1
        among_present = np.where(lacks[:, :, None] | lacks[:, None], np.eye(len(self.terms)), self.covariance)
        with_missing = np.where(~lacks[:, :, None] & lacks[:, None], self.covariance, 0.0)
        return np.linalg.solve(among_present, with_missing).transpose(0, 2, 1).copy()

    def by_column(self, columns: np.ndarray) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The predictors and their slopes, for each of their columns. `columns` are those of all terms."""
        owners = columns[self.predictors]
        return {at: (self.predictors[owners == at], self.slopes[owners == at]) for at in np.unique(owners).tolist()}


class Imputer:
    """`sources` names, for each column, the user's column that it comes from: a number and its square share one."""

    def __init__(self, solution: LinearSolution, sources: np.ndarray) -> None:
        self.solution, self.sums, self.terms = solution, solution.sums, solution.sums.terms
        self.sources = sources[self.terms.columns]  # by term
        self.covariance = NormalEquations(self.sums, solution.missing).covariance()
        n_columns = len(sources)
        self._counts = solution.missing.counts if solution.missing else np.zeros((n_columns, n_columns))
        self._n_known = (self.sums.n_rows - self._counts.diagonal())[self.terms.columns]
        self._chance_score = 2 * np.log(n_columns)  # n r² of the best of that many useless columns
        self._groups: dict[int, TermGroup] = {}
        self._packed: dict[int, tuple[np.ndarray, ...]] = {}
        self.effects = solution.coefficients / self.sums.scales[self.terms.columns] * self.covariance.deviations

    def group_of(self, term: int) -> TermGroup:
        if (label := self._labels[term]) not in self._groups:
            self._groups[label] = self._fit_group(np.flatnonzero(self._labels == label))
        return self._groups[label]

    def impute(self, block: np.ndarray) -> np.ndarray:
        """Encoded rows, with numbers measured from their origins and none of them missing."""
        filled = block - self.sums.origins[:-1]
        for term in self._incomplete_terms(block):
            if (label := self._labels[term]) not in self._packed:
                self._packed[label] = self._pack(self.group_of(term))
            impute_group(block, filled, self._units, self.sums.schema.nominal, *self._packed[label])
        return filled

    def variances(self, block: np.ndarray) -> np.ndarray:
        """Of the error that imputing puts in each prediction, in the units of the sums. It is linear in the terms."""
        forms, inflations = np.zeros((len(block), len(self.terms))), np.ones(len(block))
        for group, rows, missing in self._incomplete_groups(block):
            effects = self.effects[group.terms] * self.sums.scales[-1] * missing
            own = effects - np.einsum("ri,rij->rj", effects, group.regressions(missing))
            is_used = ~np.isnan(block[np.ix_(rows, self.terms.columns[group.predictors])])
            is_used |= self.terms.nominal[group.predictors]
            forms[np.ix_(rows, group.terms)] += own
            forms[np.ix_(rows, group.predictors)] -= is_used * (own @ group.slopes.T)
            # A regression does better on its own rows than on new ones.
            size = len(group.predictors) + len(group.terms)
            n_rows = np.where(missing, self._n_known[group.terms], np.inf).min(axis=1)
            inflations[rows] = np.maximum(inflations[rows], (n_rows + size) / np.maximum(n_rows - size, 1))
        return inflations * np.einsum("ij,ij->i", forms @ self.covariance.correlation, forms).clip(0)

    def category_values(self, terms: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """All the standardised terms of a nominal column times `slopes`: for each category, and last for missing."""
        slopes = slopes * self.covariance.scales[terms, None]
        if_missing, is_category = self.solution.fills[terms] @ slopes, ~self.terms.is_missing_level[terms]
        values = np.where(self.sums.weightless[terms, None], if_missing, slopes)[is_category]
        return np.vstack([values, if_missing]) - self.covariance.means[terms] @ slopes

    def _pack(self, group: TermGroup) -> tuple[np.ndarray, ...]:
        """As the kernel takes it."""
        by_column, nominal = group.by_column(self.terms.columns), self.sums.schema.nominal
        lines = [
            np.roll(self.category_values(terms, slopes), 1, axis=0) if nominal[column] else slopes
            for column, (terms, slopes) in by_column.items()
        ]
        firsts, predictors = np.cumsum([0, *map(len, lines)]), np.array(list(by_column), np.int64)
        slopes = np.ascontiguousarray(np.vstack([np.empty((0, len(group.terms))), *lines]))
        return self.terms.columns[group.terms], group.bits, predictors, firsts, slopes, group.by_pattern

    @functools.cached_property
    def _units(self) -> np.ndarray:
        """Of each numeric column, as the kernel takes them."""
        covariance, units = self.covariance, np.zeros((len(self.terms.firsts), 5))
        units[:, 0], units[:, 1] = self.sums.origins[:-1], self.sums.scales[:-1]
        units[self.terms.columns, 2:] = np.column_stack([covariance.means, covariance.deviations, covariance.scales])
        return units

    def _incomplete_terms(self, block: np.ndarray) -> list[int]:
        """One of each group that has missing numbers."""
        terms = self.terms.firsts[np.isnan(block).any(axis=0) & ~self.sums.schema.nominal]
        return terms[np.unique(self._labels[terms], return_index=True)[1]].tolist()

    def _incomplete_groups(self, block: np.ndarray) -> Iterator[tuple[TermGroup, np.ndarray, np.ndarray]]:
        """Each group with missing numbers, the rows that lack any, and which they lack."""
        for group in map(self.group_of, self._incomplete_terms(block)):
            missing = np.isnan(block[:, self.terms.columns[group.terms]])
            rows = np.flatnonzero(missing.any(axis=1))
            yield group, rows, missing[rows]

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        """The group of each term. The most correlated pairs join first, and sooner if they are often missing."""
        labels, numeric = self.sources.copy(), np.flatnonzero(~self.terms.nominal)
        squares, n_known = np.square(self.covariance.correlation[np.ix_(numeric, numeric)]), self._n_known[numeric]
        first, second = np.triu(squares * self.sums.n_rows > self._chance_score + 2, 1).nonzero()
        rates = 1 - n_known / self.sums.n_rows + _MIN_MISSING_RATE
        order = np.argsort(-squares[first, second] * (rates[first] + rates[second]), kind="stable")
        sizes = np.bincount(labels)
        for one, other in zip(numeric[first[order]].tolist(), numeric[second[order]].tolist(), strict=True):
            kept, joining = labels[one], labels[other]
            if kept != joining and sizes[kept] + sizes[joining] <= _GROUP_SIZE:
                labels[labels == joining] = kept
                sizes[kept] += sizes[joining]
        return labels

    def _fit_group(self, terms: np.ndarray) -> TermGroup:
        """Chooses predictors by forward selection, as long as one tells more about the group than chance would."""
        matrix, columns = self.covariance.regularised, self.terms.columns
        # A predictor that is often missing along with the group is as good as a noisy one.
        counts = self._counts[columns[terms]]
        rates = (counts.sum(axis=0) / max(counts[:, columns[terms]].trace(), 1)).clip(
            _MIN_MISSING_RATE, 1 - _MIN_MISSING_RATE
        )
        present = np.where(self.terms.nominal, 1.0, 1 - rates[columns])
        variances = matrix.diagonal() / present
        penalties = self._chance_score + 2 * len(terms) * np.bincount(self.sources, ~self.sums.weightless)

        predictors, is_free = np.empty(0, np.intp), ~np.isin(self.sources, self.sources[terms])
        for n_chosen in range(_MAX_PREDICTORS + 1):
            among = matrix[np.ix_(predictors, predictors)]
            np.fill_diagonal(among, variances[predictors])
            slopes = np.linalg.solve(among, matrix[predictors])
            left = matrix[:, terms] - matrix[predictors].T @ slopes[:, terms]
            left_variances = np.where(is_free, variances - np.einsum("ij,ij->j", slopes, matrix[predictors]), np.inf)
            shares = np.einsum("ij,ji->i", left, np.linalg.solve(left[terms], left.T)) / left_variances
            gains = np.bincount(self.sources, shares * self.sums.n_rows) - penalties
            if n_chosen == _MAX_PREDICTORS or not gains.max() > 0:
                break
            chosen = self.sources == gains.argmax()
            predictors, is_free = np.append(predictors, np.flatnonzero(chosen)), is_free & ~chosen
        bits = np.unique(self.sources[terms], return_inverse=True)[1]
        return TermGroup(terms, bits, predictors, slopes[:, terms] / present[predictors, None], left[terms])
