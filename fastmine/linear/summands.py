"""A solution as the summands of an equation, from which its SQL and its explanations are made."""

from collections.abc import Iterator

import numpy as np

from fastmine.export.equation import Cell, Lookup, Step, Summand, less
from fastmine.linear.imputer import Group, Imputer
from fastmine.linear.solution import LinearSolution
from fastmine.table import Schema

Steps = tuple[Step, ...]


def summands_of(
    solution: LinearSolution, imputer: Imputer | None, schema: Schema, design: list[tuple[int, Steps]]
) -> list[Summand]:
    """First each column, with its mean if it is missing. Then how far the imputed numbers are from those means.

    `design` has, for each column of the solution, its column of the `schema` and the steps from there.
    """
    sums, terms, summands = solution.sums, solution.sums.terms, []
    typicals = np.bincount(terms.columns, solution.coefficients * solution.means, len(design))
    for place, (index, curve) in enumerate(design):
        column, first, cell = schema.columns[index], terms.firsts[place], Cell(index)
        if not solution.coefficients[terms.columns == place].any():
            continue
        if column.is_nominal:
            effects = solution.coefficients[first:][: len(column.categories)].tolist()
            lookup = Lookup(index, effects, solution.hole_effects[place])
            summands.append(Summand(column.name, (lookup,), typical=typicals[place]))
            continue
        slope, value = solution.coefficients[first], (cell, *curve, *less(sums.origins[place]))
        mean = (imputer.covariance.means if imputer else solution.means)[first] / sums.scales[place]
        if curve:  # the logarithm of zero must not pass for a missing value
            summands.append(Summand(column.name, (slope, cell, mean, *value, "if_hole", "mul")))
        else:
            summands.append(Summand(column.name, (slope, *value, mean, "fill", "mul")))
    if imputer is not None:
        writer = _Imputation(imputer, design)
        for index in np.flatnonzero(~schema.nominal).tolist():
            parts = writer.parts(index)
            summands += [
                Summand(schema.names[index], (Cell(index), *part, 0.0, "if_hole"), typical=0.0) for part in parts
            ]
    return summands


class _Imputation:
    """The steps of `Imputer.impute`, times the coefficients."""

    def __init__(self, imputer: Imputer, design: list[tuple[int, Steps]]) -> None:
        self.imputer, self.design = imputer, design

    def parts(self, index: int) -> Iterator[Steps]:
        """What is added where one of the user's numeric columns is missing."""
        imputer = self.imputer
        own = np.flatnonzero(imputer.sources == index)
        if offset := imputer.solution.offsets[imputer.terms.columns[own]].sum():
            yield (offset,)
        if not imputer.effects[own].any():
            return
        group = imputer.group_of(own[0])
        is_own = imputer.sources[group.terms] == index
        effects = imputer.effects[group.terms] * is_own
        if len(group.predictors):
            yield self._linear(group.predictors, group.slopes @ effects)
        for place in np.flatnonzero(~is_own):
            term = group.terms[place]
            others = sorted(set(imputer.sources[group.terms].tolist()) - {index, imputer.sources[term]})
            residual = self._linear(np.append(term, group.predictors), np.append(1, -group.slopes[:, place]))
            slope = self._slope(group, effects, place, is_own, others)
            yield (Cell(int(imputer.sources[term])), 0.0, *slope, *residual, "mul", "if_hole")

    def _slope(self, group: Group, effects: np.ndarray, place: int, missing: np.ndarray, others: list[int]) -> Steps:
        """Of a present term of the group, which depends on which of the `others` are missing too."""
        if not others:
            return (float(effects @ group.regressions(missing[None])[0, :, place]),)
        other, *rest = others
        if_missing = self._slope(group, effects, place, missing | (self.imputer.sources[group.terms] == other), rest)
        return (Cell(other), *if_missing, *self._slope(group, effects, place, missing, rest), "if_hole")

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
