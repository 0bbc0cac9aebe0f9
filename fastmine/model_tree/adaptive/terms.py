"""The terms that the equations may use. Time per row grows with the square of their number, so that is bounded."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fastmine.model_tree.equations import EquationTerm
from fastmine.model_tree.training import SplitColumn, TrainingSet

_MAX_NUMBERS = 256
_MAX_INDICATORS = 64
_MIN_ROWS = 2  # an indicator must be 1 in at least this many rows
_MIN_ROWS_BESIDE_EFFECT = 30  # the same, for a category that has a random effect already


class _Indicator(NamedTuple):
    n_rows: int
    column: int
    codes: tuple[int, ...]  # one category, or none for "is missing"


def choose_terms(data: TrainingSet, with_effects: Collection[int]) -> list[EquationTerm]:
    """The numbers that are most correlated with the target, and the commonest categories and missing values."""
    numbers, indicators = [], []
    for each in data.columns:
        column = data.table.schema.columns[each.column]
        if column.is_nominal:
            indicators += _category_indicators(each, len(column.categories), each.column in with_effects)
        elif each.is_missing_indicator:
            indicators.append(_Indicator(int(np.count_nonzero(each.values)), each.column, ()))
        elif each.varies:
            numbers.append(each)

    terms = [each.term() for each in _most_correlated(numbers, data.y)]
    indicators = [each for each in indicators if _MIN_ROWS <= each.n_rows < len(data.y)]
    indicators.sort(key=lambda each: -each.n_rows)
    for _, index, codes in indicators[:_MAX_INDICATORS]:
        terms.append(EquationTerm(index, codes, if_missing=0.0 if codes else 1.0))
    return sorted(terms, key=lambda term: (term.column, not term.is_number, term.codes))


def _category_indicators(column: SplitColumn, n_categories: int, has_effects: bool) -> list[_Indicator]:
    """Missing values count as one more category. The prior makes a baseline needless, unless there are only two."""
    counts = np.bincount(np.nan_to_num(column.values, nan=n_categories).astype(np.intp), minlength=n_categories + 1)
    n_kept = 1 if np.count_nonzero(counts) == 2 else _MAX_INDICATORS
    codes = np.argsort(-counts, kind="stable")[:n_kept]
    if has_effects:
        codes = codes[counts[codes] >= _MIN_ROWS_BESIDE_EFFECT]
    return [_Indicator(counts[code], column.column, (code,) if code < n_categories else ()) for code in codes.tolist()]


def _most_correlated(numbers: list[SplitColumn], y: np.ndarray) -> list[SplitColumn]:
    if len(numbers) <= _MAX_NUMBERS:
        return numbers
    with np.errstate(invalid="ignore"):  # a constant target
        correlations = np.array([np.corrcoef(each.values / each.unit, y)[0, 1] for each in numbers])
    return [numbers[index] for index in np.argsort(-abs(correlations), kind="stable")[:_MAX_NUMBERS]]
