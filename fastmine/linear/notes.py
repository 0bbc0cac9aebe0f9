"""What the regressions say of the terms and columns that they leave out."""

import warnings
from typing import Any

import numpy as np

_MAX_NAMED = 10


class DependentColumnWarning(UserWarning):
    """A column is constant, or a combination of earlier ones, so its coefficient was set to zero.

    Examples
    --------
    >>> import warnings
    >>> import fastmine
    >>> with warnings.catch_warnings(action="ignore", category=fastmine.linear.DependentColumnWarning):
    ...     fastmine.LinearRegression().fit([[1, 2], [2, 4], [4, 8]], [1, 2, 3]).dependent_
    {'x1': ['x0']}
    """


def warn_of_dependence(names: np.ndarray, dependent: dict[int, list[int]]) -> None:
    warnings.warn(" ".join(dependence_notes(names, dependent, _MAX_NAMED)), DependentColumnWarning, stacklevel=5)


def dependence_notes(names: np.ndarray, dependent: dict[int, list[int]], most: int | None = None) -> list[str]:
    sentences = []
    for term, others in list(dependent.items())[:most]:
        cause = f"a combination of {listed(names[others])}" if others else "constant"
        sentences.append(f"{names[term]!r} is {cause}, so it has no coefficient.")
    if len(sentences) < len(dependent):
        sentences.append(f"See dependent_ for {len(dependent) - len(sentences)} more.")
    return sentences


def ignored_notes(ignored: tuple[str, ...]) -> list[str]:
    return [f"Left out, for having many categories that explain little: {listed(ignored)}."] if ignored else []


def listed(names: Any) -> str:
    rest = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(map(repr, names[:_MAX_NAMED])) + rest
