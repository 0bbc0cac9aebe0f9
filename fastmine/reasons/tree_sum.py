"""A model's output as a sum of trees, which is what has exact Shapley values."""

from typing import NamedTuple, NoReturn

import numpy as np

from fastmine.engine.predictor import Predictor
from fastmine.table import Table


class NoShapleyValuesError(ValueError, AttributeError):
    """Also an AttributeError, so that `hasattr(model, "expected_value_")` tells whether a model has them."""


def refuse(model: object, reason: str) -> NoReturn:
    raise NoShapleyValuesError(
        f"This {type(model).__name__} has no Shapley values, as {reason}. They need a sum of fastmine's trees with "
        "constant leaves, such as a random forest or gradient boosting."
    )


class TreeSum(NamedTuple):
    """`start + scale * (the sum of the trees)`. Trees of one output add to the items of `start` in turn."""

    predictor: Predictor
    start: np.ndarray
    scale: float
    unit: str  # what the sum is, such as "probability" or "log-odds"
    by_class: bool  # it has an output for each class; otherwise one, which for two classes is the second's

    def expected(self) -> np.ndarray:
        by_tree, width = self.predictor.shapley.expected, len(self.start)
        totals = by_tree[:, -width:].reshape(-1, width).sum(axis=0)
        return self.start + self.scale * totals

    def values(self, table: Table, n_threads: int) -> np.ndarray:
        values = self.predictor.shapley.values(table, len(self.start), self.scale, n_threads)
        return values if self.by_class else values[:, :, 0]

    @classmethod
    def mean_of(cls, predictor: Predictor, has_classes: bool) -> "TreeSum":
        unit = "probability" if has_classes else "prediction"
        return cls(predictor, np.zeros(predictor.n_outputs), 1 / len(predictor.trees), unit, has_classes)
