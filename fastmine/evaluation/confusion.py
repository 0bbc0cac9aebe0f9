"""As much of a confusion matrix as a picture or a page has room for."""

from typing import Any, NamedTuple

import numpy as np

from fastmine.core.style import largest


class Confusion(NamedTuple):
    classes: list[str]
    counts: np.ndarray  # by actual and predicted class
    shares: np.ndarray  # of all predictions for the actual class
    omission: str  # empty if every class is there


def commonest_classes(evaluation: Any, most: int) -> Confusion:
    classes, actual, predicted = evaluation._classes, evaluation._actual, evaluation._predicted
    sizes = np.bincount(actual, minlength=len(classes))
    kept = np.sort(largest(sizes, most))
    n = len(kept)
    places = np.full(len(classes), n)
    places[kept] = np.arange(n)
    counts = np.bincount(places[actual] * (n + 1) + places[predicted], minlength=(n + 1) ** 2)
    counts = counts.reshape(n + 1, n + 1)[:n, :n]
    omission = f" (the {n} commonest of {len(classes):,} classes)" if n < len(classes) else ""
    return Confusion(list(map(str, classes[kept])), counts, counts / np.maximum(sizes[kept, None], 1), omission)
