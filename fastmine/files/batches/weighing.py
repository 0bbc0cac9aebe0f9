"""The weights of the rows of a table that is seen a frame at a time. A row of weight 0 is left out."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastmine.table import encode_labels, encode_values


class Weighing(NamedTuple):
    """A row's weight is that in its `column`, times that of its class."""

    target: str
    column: str | None
    classes: np.ndarray | None
    by_class: np.ndarray | None

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        return [self.target] if self.column is None else [self.target, self.column]

    def weights(self, frame: pd.DataFrame) -> np.ndarray:
        weights = np.ones(len(frame))
        if not len(frame):
            return weights
        if self.column is not None:
            weights = encode_values(frame[self.column], len(frame), f"The weight {self.column!r}", check=False)
            if not (is_valid := (weights >= 0) & (weights < np.inf)).all():
                raise ValueError(
                    f"The weight {self.column!r} is {weights[is_valid.argmin()]:g} in some row, "
                    "but must be a finite number of at least 0. Use 0 to leave a row out."
                )
        if self.classes is not None and self.by_class is not None:
            weights = self.by_class.take(class_indices(frame[self.target], self.classes)) * weights
        return weights

    def kept(self, frame: pd.DataFrame) -> pd.DataFrame:
        weights = self.weights(frame)
        return frame if weights.all() else frame[weights > 0]

    def measure(self, frame: pd.DataFrame) -> tuple[int, float]:
        """The rows that are kept, and the greatest weight."""
        weights = self.weights(frame)
        return int(np.count_nonzero(weights)), float(weights.max(initial=0))


def greatest_weight(greatest: Iterable[float]) -> float:
    """Of a table, from those of its frames."""
    if not 0 < (weight := max(greatest)) < np.inf:
        raise ValueError(
            "The weights overflow. Divide them by a constant."
            if weight
            else "Every weight is zero. Give at least one row a positive sample_weight and class_weight."
        )
    return weight


def class_indices(y: pd.Series, classes: np.ndarray) -> np.ndarray:
    found, labels = encode_labels(y, len(y), partial=True)
    places = np.minimum(np.searchsorted(classes, found), len(classes) - 1)
    if (classes[places] != found).any():
        raise ValueError("The table changed while it was being read.")
    return places.astype(np.uint16).take(labels)
