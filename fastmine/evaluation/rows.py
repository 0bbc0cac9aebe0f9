"""A data set, from which folds are cut: as it was given, or with its text numbered once for fastmine's models."""

import copy
import functools
import math
from collections.abc import Sized
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import indexable

from fastmine.core.protocols import HasShape, gives_probabilities
from fastmine.core.text import table_row
from fastmine.evaluation.fingerprint import fingerprint
from fastmine.table import encode_labels, encode_values, encode_weights
from fastmine.table.columns import factorize, sorted_order
from fastmine.table.prepared import Prepared, PreparedColumn
from fastmine.table.sources import take_rows
from fastmine.table.targets import raw_vector


class EvaluationData:
    """`truth` holds the targets: numbers, or indices into `classes`."""

    def __init__(self, X: Any, y: Any, task: str, sample_weight: Any = None) -> None:
        if not isinstance(X, HasShape | Sized) or isinstance(X, str):
            raise TypeError(f"X must be an array or a data frame in memory, not {type(X).__name__}.")
        self.n_rows = X.shape[0] if isinstance(X, HasShape) else len(X)
        self.X, self.y, self.task = indexable(X)[0], raw_vector(y, "y", self.n_rows), task
        if not self.n_rows:
            raise ValueError("X has no rows.")
        self.weights = encode_weights(sample_weight, self.n_rows)
        self.classes: np.ndarray | None = None
        if task == "classification":
            self.classes, self.truth = encode_labels(self.y, self.n_rows)
        else:
            self.truth = encode_values(self.y, self.n_rows)

    @property
    def labels(self) -> np.ndarray | None:
        return None if self.classes is None else self.truth

    def inputs(self, rows: np.ndarray) -> Any:
        return take_rows(self.X, rows)

    def targets(self, rows: np.ndarray) -> Any:
        return self.y.take(rows)

    def weighting(self, rows: np.ndarray, keyword: str = "sample_weight") -> dict[str, np.ndarray]:
        """The argument that weights some rows, if they have weights."""
        return {} if self.weights is None else {keyword: self.weights[rows]}

    def without_inputs(self) -> "EvaluationData":
        blank = copy.copy(self)
        blank.X = np.zeros((self.n_rows, 1), bool)
        return blank

    @functools.cached_property
    def allows_shortcuts(self) -> bool:
        """Not with weights, nor with categories such as Lyon and LYON: a fold that has seen one takes both for it."""
        return self.weights is None and not self.prepared.has_respellings

    @functools.cached_property
    def prepared(self) -> Prepared:
        return Prepared(self.X)

    @functools.cached_property
    def numbered_y(self) -> PreparedColumn:
        return PreparedColumn("y", self.y)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.X, self.y, self.task, self.weights)

    @property
    def n_cells(self) -> int:
        return math.prod(getattr(self.X, "shape", [self.n_rows]))

    def encode_predictions(self, predictions: Any, n_rows: int) -> np.ndarray:
        """In the form of `truth`. Raises unless there is a class or a finite number for each row."""
        found = np.asarray(predictions)
        if found.shape not in ((n_rows,), (n_rows, 1)):
            raise ValueError(f"The model was asked for {n_rows} predictions, and gave an array of shape {found.shape}.")
        found = found.reshape(n_rows)
        if self.classes is None:
            found = found.astype(np.float64, copy=False)
            answers, faulty = found, ~np.isfinite(found)
        else:
            answers = self._class_index.get_indexer(pd.Index(found, dtype=_own_dtype(found))).astype(np.int32)
            faulty = answers < 0
        if faulty.any():
            wanted = "a finite number" if self.classes is None else "one of the classes"
            raise ValueError(f"The model predicted {found[faulty][:1].tolist()[0]!r}, which is not {wanted}.")
        return answers

    def encode_probabilities(self, model: Any, X: Any, n_rows: int) -> np.ndarray:
        """A column for each class, of zeros for those that the model never saw."""
        if not (gives_probabilities(model) and hasattr(model, "classes_")):
            raise TypeError(f"Probabilities are needed, and {type(model).__name__} lacks predict_proba or classes_.")
        own, shares = pd.Index(model.classes_, dtype=_own_dtype(np.asarray(model.classes_))), model.predict_proba(X)
        if np.shape(shares) != (n_rows, len(own)) or not np.isfinite(shares).all():
            raise ValueError("The model did not give a finite probability for each row and class.")
        return np.column_stack([shares, np.zeros(n_rows)])[:, own.get_indexer(self._class_index)]

    @functools.cached_property
    def _class_index(self) -> pd.Index:
        assert self.classes is not None
        index = pd.Index(self.classes, dtype=_own_dtype(self.classes))
        index.get_indexer(index)  # builds its hash table, which threads must not do at once
        return index


def number_groups(groups: Any, n_rows: int) -> np.ndarray:
    """Each row's group, numbered in sorted order."""
    codes, found = factorize(raw_vector(groups, "groups", n_rows))
    if (codes < 0).any():
        raise ValueError(f"groups is missing in {table_row(codes.argmin())}. Give every row a group, or drop the row.")
    used = np.flatnonzero(np.bincount(codes))
    numbers = np.empty(len(found), np.intp)
    numbers[used[sorted_order(found[used])]] = np.arange(len(used))
    return numbers.take(codes)


def _own_dtype(labels: np.ndarray) -> Any:
    """Keeps pandas from converting text, and lets True match 1."""
    if labels.dtype.kind in "OUST":
        return object
    return np.int64 if labels.dtype == bool else None
