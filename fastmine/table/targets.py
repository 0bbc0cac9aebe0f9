"""Class labels, numeric targets and row weights, checked against the table."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from fastmine.core import parameters
from fastmine.core.text import table_row
from fastmine.table.columns import factorize, kind_of, rank_text
from fastmine.table.sources import (
    RawColumn,
    arrow_text,
    as_array,
    is_frame,
    open_source,
    raw_arrow,
    raw_pandas,
    raw_series,
)

_DIRECT_LABELS = 1 << 16  # integer labels below this index a table, which beats hashing them
_MOST_NUMBERED_CLASSES = 10
_MOST_UNREPEATED_CLASSES = 5000
TASKS = ("classification", "regression")


def guess_task(y: RawColumn) -> tuple[str, int]:
    """The task that a target suggests, and its number of different values. A few whole numbers are classes."""
    found = factorize(y)[1]
    if kind_of("y", y) != "number":
        return "classification", len(found)
    few = len(found) <= min(_MOST_NUMBERED_CLASSES, max(2, len(y) // 2))
    return "classification" if few and (found.to_numpy(np.float64) % 1 == 0).all() else "regression", len(found)


def encode_labels(
    y: Any, n_rows: int, *, declared: bool = False, partial: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The classes, sorted (or as a categorical declares them, if `declared`), and each row's index among them.

    With `partial`, `y` is only a batch of the target or a list of its classes, so its labels need not repeat.
    """
    classes, indices = _number_labels(raw_vector(y, "y", n_rows), declared)
    if len(classes) > _MOST_UNREPEATED_CLASSES and not partial:
        check_classes_repeat(int(np.count_nonzero(np.bincount(indices))), n_rows)
    return classes, indices


def check_classes_repeat(n_classes: int, n_rows: int) -> None:
    """Refuses ids or amounts as classes: nothing can be learnt, and memory would grow with the square of the rows."""
    if n_classes > max(_MOST_UNREPEATED_CLASSES, n_rows / 2):
        raise ValueError(
            f"y has {n_classes:,} classes in {n_rows:,} rows, so it looks like an id or an amount. "
            "Choose another target, group the classes, or use a regressor."
        )


def _number_labels(raw: RawColumn, declared: bool) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(raw.dtype, np.dtype) and raw.dtype.kind in "iub":
        labels = np.asarray(raw)
        codes = labels.astype(np.intp, copy=False)
        if codes.view(np.uintp).max() < _DIRECT_LABELS:  # negatives look huge
            seen = np.bincount(codes) > 0
            indices = codes.astype(np.int32) if seen.all() else (np.cumsum(seen, dtype=np.int32) - 1).take(codes)
            return np.flatnonzero(seen).astype(labels.dtype), indices
    if (text := arrow_text(raw)) is not None and not text.null_count:
        indices, names = rank_text(text)
        return np.array(names, dtype=object), indices
    kind_of("y", raw)  # refuses a mixture of types
    codes, found = factorize(raw)
    _refuse_rows(codes < 0, "y is missing (NaN or None)", "Drop the rows without a target.")
    classes = np.asarray(found, dtype=raw.dtype if isinstance(raw, np.ndarray) else None)
    if isinstance(raw.dtype, pd.CategoricalDtype):
        if declared:
            return classes, codes.astype(np.int32)
        kept = np.flatnonzero(np.bincount(codes))
        kind_of("y", classes[kept])
    else:
        kept = np.arange(len(classes))
        floats = classes if classes.dtype != object else np.array([c for c in classes if isinstance(c, float)])
        if floats.dtype.kind == "f" and not (np.isfinite(floats) & (floats == np.floor(floats))).all():
            raise ValueError(
                "Unknown label type: continuous. y holds fractions or infinity, but a classifier needs class labels. "
                "Use a regressor, or convert y to text."
            )
    kept = kept[np.argsort(classes[kept])]
    indices = np.zeros(len(classes), np.int32)
    indices[kept] = np.arange(len(kept))
    return classes[kept], indices.take(codes)


def encode_values(y: Any, n_rows: int, name: str = "y", *, check: bool = True) -> np.ndarray:
    """Contiguous float64 values, finite if `check`. They may be the caller's own: do not write to them."""
    raw = raw_vector(y, name, n_rows)
    if isinstance(raw.dtype, pd.CategoricalDtype):
        raw = np.asarray(raw)
    if kind_of(name, raw) not in ("number", "boolean"):
        fix = "Convert it, or use a classifier." if name == "y" else "Convert it."
        raise ValueError(f"{name} must hold numbers, but holds values such as {np.asarray(raw, object)[0]!r}. {fix}")
    if raw.dtype == object or not isinstance(raw.dtype, np.dtype):
        raw = pd.Series(raw).to_numpy(np.float64, na_value=np.nan)
    values = np.require(np.asarray(raw), np.float64, ["C", "A"])
    if check and not (finite := np.isfinite(values)).all():
        _refuse_rows(~finite, f"{name} is missing (NaN) or infinity", "Drop or correct those rows.")
    return values


def encode_weights(
    sample_weight: Any, n_rows: int, class_weight: Any = None, labels: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray | None:
    """Each row's weight times that of its class, or None if neither is given. `labels` is from `encode_labels`."""
    weights = None
    if sample_weight is not None:
        given = np.full(n_rows, sample_weight) if parameters.is_number(sample_weight) else sample_weight
        weights = encode_values(given, n_rows, "sample_weight")
        _refuse_rows(weights < 0, "sample_weight is negative", "Use 0 to leave a row out.")
    if class_weight is not None and labels is not None:
        classes, indices = labels
        by_class = class_weights(class_weight, classes, np.bincount(indices, minlength=len(classes))).take(indices)
        weights = by_class if weights is None else by_class * weights
    if weights is not None:
        with np.errstate(over="ignore"):
            total = weights.sum()
        if total == 0:
            raise ValueError("Every weight is zero. Give at least one row a positive sample_weight and class_weight.")
        if total == np.inf:
            raise ValueError("The sum of sample_weight overflows. Divide the weights by a constant.")
    return weights


def frequencies(weights: np.ndarray | None) -> np.ndarray | None:
    """Weights as numbers of rows, which a test of significance needs: scaled up if they average less than 1."""
    if weights is None:
        return None
    total, n_rows = float(weights.sum()), np.count_nonzero(weights)
    return weights.copy() if n_rows <= total <= 1e50 else weights / total * np.clip(total, n_rows, 1e50)


def class_weights(class_weight: Any, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The weight of a row of each class, where `counts` are the classes' rows."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
    if not isinstance(class_weight, Mapping):
        parameters.refuse("class_weight", class_weight, "None, 'balanced' or a dict from class to weight")
    labels = classes.tolist()
    unknown = class_weight.keys() - set(labels)
    # A fold may lack a class, so an unknown label is a mistake only if some class also has no weight.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {min(unknown, key=repr)!r}, but the classes are {labels[:20]}.")
    return np.array([parameters.number(f"class_weight[{c!r}]", class_weight.get(c, 1), 0) for c in labels])


def raw_vector(data: Any, name: str, n_rows: int | None = None) -> RawColumn:
    if data is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(data, str):
        raise ValueError(f"{name} must hold one value per row, not a column's name. Give X.pop({data!r}).")
    if sparse.issparse(data):
        raise TypeError(f"{name} is sparse. Pass a dense vector.")
    if isinstance(data, pd.Series | pd.Categorical | pd.Index):
        raw = raw_pandas(data if type(data) is pd.Series else pd.Series(data, copy=False))
    elif isinstance(data, pa.Array | pa.ChunkedArray):
        raw = raw_arrow(data)
    elif not isinstance(data, np.ndarray) and nw.dependencies.is_into_series(data):
        raw = raw_series(nw.from_native(data, series_only=True))
    else:
        raw = data if is_frame(data) else as_array(data, name)
        if len(raw.shape) == 2 and raw.shape[1] == 1 and name == "y":
            message = "A column-vector y was passed when a 1d array was expected. Its one column is used."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
            raw = open_source(raw).column(0)
    if len(raw.shape) != 1:
        several = " Several outputs are not supported: fit one model for each." if name == "y" else ""
        raise ValueError(f"{name} must hold one value per row, but its shape is {raw.shape}.{several}")
    if n_rows not in (None, len(raw)):
        raise ValueError(f"X has {n_rows} rows but {name} has {len(raw)}: inconsistent numbers of samples.")
    return raw


def _refuse_rows(faulty: np.ndarray, fault: str, fix: str) -> None:
    if faulty.any():
        raise ValueError(f"{fault} in {np.count_nonzero(faulty)} row(s), first in {table_row(faulty.argmax())}. {fix}")


def stratified_folds(strata: np.ndarray, n_folds: int, random: np.random.Generator) -> np.ndarray:
    """Each row's fold. Rows are dealt out in turn, in order of `strata`, and at random among equals."""
    rows = random.permutation(len(strata))
    fold_of = np.empty(len(rows), np.min_scalar_type(n_folds))
    in_turn = np.tile(np.arange(n_folds, dtype=fold_of.dtype), math.ceil(len(rows) / n_folds))
    fold_of[rows[np.argsort(strata[rows], kind="stable")]] = in_turn[: len(rows)]
    return fold_of
