"""`class_weight`. Growers count rows, and the counts are weighed only when a split is judged."""

from typing import Any, NamedTuple

import numpy as np

from fastmine.core import parameters
from fastmine.engine.binary import rescaled_for_sums
from fastmine.table.targets import class_weights

_WIDEST_RATIO = 1e30


class ClassWeights(NamedTuple):
    by_class: np.ndarray  # in units of `unit`
    total: float
    unit: float


def weigh_classes(class_weight: Any, classes: np.ndarray, counts: np.ndarray) -> ClassWeights | None:
    if class_weight is None:
        return None
    by_class = class_weights(class_weight, classes, counts).astype(np.float64)
    lightest, heaviest = float(by_class.min()), float(by_class.max())
    if lightest <= heaviest / _WIDEST_RATIO:
        parameters.refuse("class_weight", class_weight, "above 0 for every class: leave unwanted rows out of the table")
    by_class, unit = (by_class / heaviest, heaviest) if lightest == heaviest else rescaled_for_sums(by_class, heaviest)
    return ClassWeights(by_class, float(by_class @ counts), unit)
