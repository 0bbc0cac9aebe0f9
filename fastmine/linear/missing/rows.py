"""Rows with missing numbers: their imputed values, and the errors of those."""

import functools

import numpy as np
from scipy import sparse

from fastmine.core import threads
from fastmine.linear.missing.design import MANY_MISSING, DesignMatrix, symmetric
from fastmine_kernels.linear.conditional import Team, find_variances, impute_rows, new_team, team_with


class IncompleteRows:
    """`lines` are those of the design's incomplete columns. A *place* is an index among them."""

    def __init__(self, design: DesignMatrix, weights: np.ndarray, lines: np.ndarray) -> None:
        self.design, self.weights, self.lines = design, weights, lines
        self.pair_counts = design.pairs(np.ones(len(weights)))  # of the rows that lack both of two places
        self.errors = np.zeros((len(lines), len(lines)))  # the weighted sum of the imputed values' covariances

    @functools.cached_property
    def missing(self) -> sparse.csr_array:
        """1 where a row lacks a place."""
        return self.design.by_cell(np.ones(len(self.design.places)))

    @functools.cached_property
    def missing_weights(self) -> np.ndarray:
        return self.design.pairs(self.weights).diagonal()

    def lacking(self, place: int) -> np.ndarray:
        """The rows that lack it."""
        return self._by_place.indices[slice(*self._by_place.indptr[place : place + 2])].astype(np.int64, copy=False)

    @functools.cached_property
    def _by_place(self) -> sparse.csc_array:
        return self.missing.tocsc()

    def impute(
        self, precision: np.ndarray, slopes: np.ndarray, deviations: np.ndarray, ridges: np.ndarray
    ) -> np.ndarray:
        """Moves the missing values of each row to where a normal density is highest, given its other values.

        The arguments are by place, and in units of the `deviations`. A row times `slopes` is the gradient of minus the
        log density. The rows' sums of products grow by the result on the `lines`, plus its transpose.
        """
        design, slopes = self.design, self.design.on_slots(slopes)
        self._precision, self._deviations = precision, deviations

        def add(rows: slice, changes: np.ndarray, errors: np.ndarray) -> None:
            starts, places = design.holes(rows)
            own = design.cells[rows], design.marks[rows], starts, places, self.weights[rows]
            impute_rows(*own, design.columns, deviations, precision, slopes, changes, errors, self._team(starts))

        changes, errors = design.add_up(add, design.spans, slopes.shape, precision.shape)
        # Less the ridge, which would otherwise grow with each iteration.
        self.errors = (symmetric(errors) - np.diag(ridges * self.missing_weights)) * np.outer(deviations, deviations)
        return changes[:, design.slots]

    def variances(self, slopes: np.ndarray) -> sparse.csr_array:
        """Of the error that imputing puts in each row's equation, divided among the places that it lacks."""
        design, slopes, parts = self.design, slopes * self._deviations, np.empty(len(self.design.places))

        def fill(rows: slice) -> None:
            starts, places = design.holes(rows)
            find_variances(starts, places, self._precision, slopes, parts, self._team(starts))

        threads.run(fill, design.spans, design.n_threads)
        return design.by_cell(parts)

    def _team(self, starts: np.ndarray) -> Team:
        """The kernels' workspace for a span. They invert small blocks side by side, but a large one needs LAPACK."""
        places = self.design.places[starts[0] : starts[1]]
        if len(places) <= MANY_MISSING:
            return new_team(starts)
        return team_with(places, np.linalg.inv(self._precision[np.ix_(places, places)]))
