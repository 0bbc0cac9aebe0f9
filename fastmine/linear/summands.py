"""A solution as the summands of an equation, from which its SQL and its explanations are made."""

from collections.abc import Iterator

import numpy as np

from fastmine.export.equation import Cell, Lookup, Step, Summand, less
from fastmine.linear.missing.imputer import Imputer, TermGroup
from fastmine.linear.solution import Correction, LinearSolution
from fastmine.table import Schema

Steps = tuple[Step, ...]


def summands_of(
    solution: LinearSolution, imputer: Imputer | None, schema: Schema, design: list[tuple[int, Steps]]
) -> list[Summand]:
    """First each column, with its mean if it is missing. Then how far imputed numbers are from those, and corrections.

    `design` has, for each column of the solution, its column of the `schema` and the steps from there.
    """
    sums, summands = solution.sums, []
    typicals = np.bincount(sums.terms.columns, solution.coefficients * solution.means, len(design))
    means = imputer.covariance.means if imputer else solution.means
    for place, steps in _column_steps(solution, solution, means, design):
        typical = typicals[place] if sums.schema.nominal[place] else None
        summands.append(Summand(schema.names[design[place][0]], steps, typical=typical))

    def add_if_missing(index: int, steps: Steps) -> None:
        summands.append(Summand(schema.names[index], (Cell(index), *steps, 0.0, "if_missing"), typical=0.0))

    if imputer is not None:
        for index in np.flatnonzero(~schema.nominal).tolist():
            for steps in _Imputation(imputer, design).parts(index):
                add_if_missing(index, steps)
    for place, correction in solution.corrections.items():
        parts = [steps for _, steps in _column_steps(solution, correction, solution.means, design)]
        add_if_missing(design[place][0], _sum([(correction.base,), *parts]))
    return summands


def _column_steps(
    solution: LinearSolution, equation: LinearSolution | Correction, means: np.ndarray, design: list[tuple[int, Steps]]
) -> Iterator[tuple[int, Steps]]:
    """The place of each column that has a coefficient, and what it adds."""
    sums, terms = solution.sums, solution.sums.terms
    for place in np.unique(terms.columns[equation.coefficients != 0]).tolist():
        (index, curve), column, first = design[place], sums.schema.columns[place], terms.firsts[place]
        slopes, mean = equation.coefficients[first:], means[first] / sums.scales[place]
        value = (Cell(index), *curve, *less(sums.origins[place]))
        if column.is_nominal:
            yield place, (Lookup(index, slopes[: len(column.categories)].tolist(), equation.missing_effects[place]),)
        elif curve:  # the logarithm of zero must not pass for a missing value
            yield place, (slopes[0], Cell(index), mean, *value, "if_missing", "mul")
        else:
            yield place, (slopes[0], *value, mean, "fill", "mul")


class _Imputation:
    """The steps of `Imputer.impute`, times the coefficients."""

    def __init__(self, imputer: Imputer, design: list[tuple[int, Steps]]) -> None:
        self.imputer, self.design = imputer, design

    def parts(self, index: int) -> Iterator[Steps]:
        """What is added where one of the user's numeric columns is missing."""
        imputer = self.imputer
        own = np.flatnonzero(imputer.sources == index)
        if not imputer.effects[own].any():
            return
        group = imputer.group_of(own[0])
        is_own = imputer.sources[group.terms] == index
        effects = imputer.effects[group.terms] * is_own
        if len(group.predictors):
            yield self._linear(group.predictors, group.slopes @ effects)
        for place in np.flatnonzero(~is_own).tolist():
            term = group.terms[place]
            others = sorted(set(imputer.sources[group.terms].tolist()) - {index, imputer.sources[term]})
            residual = self._linear(np.append(term, group.predictors), np.append(1, -group.slopes[:, place]))
            slope = self._slope(group, effects, place, is_own, others)
            yield (Cell(int(imputer.sources[term])), 0.0, *slope, *residual, "mul", "if_missing")

    def _slope(
        self, group: TermGroup, effects: np.ndarray, place: int, missing: np.ndarray, others: list[int]
    ) -> Steps:
        """Of a present term of the group, which depends on which of the `others` are missing too."""
        if not others:
            return (float(effects @ group.regressions(missing[None])[0, :, place]),)
        other, *rest = others
        if_missing = self._slope(group, effects, place, missing | (self.imputer.sources[group.terms] == other), rest)
        return (Cell(other), *if_missing, *self._slope(group, effects, place, missing, rest), "if_missing")

    def _linear(self, terms: np.ndarray, slopes: np.ndarray) -> Steps:
        """The sum of some standardised terms times their slopes. All terms of a nominal column must be among them."""
        imputer, sums, columns = self.imputer, self.imputer.sums, self.imputer.terms.columns[terms]
        parts: list[Steps] = []
        for place in dict.fromkeys(columns.tolist()):
            (index, curve), own, own_slopes = self.design[place], terms[columns == place], slopes[columns == place]
            if sums.schema.nominal[place]:
                *values, if_missing = imputer.category_values(own, own_slopes[:, None])[:, 0].tolist()
                parts.append((Lookup(index, values, if_missing),))
                continue
            mean, scale = imputer.covariance.means[own[0]] / sums.scales[place], imputer.covariance.scales[own[0]]
            centred = (Cell(index), *curve, *less(sums.origins[place]), *less(mean))
            parts.append((*centred, own_slopes[0] * scale * sums.scales[place], "mul", 0.0, "fill"))
        return _sum(parts)


def _sum(parts: list[Steps]) -> Steps:
    """By halves, which nests least."""
    half = len(parts) // 2
    return (*_sum(parts[:half]), *_sum(parts[half:]), "add") if half else parts[0]
