"""Ways round the limit that give up exactness: a sample, bins, and a tree for each chunk."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastmine.files.batches.frames import open_frames
from fastmine.files.batches.resources import open_resources
from fastmine.files.batches.schema_scan import BatchCollector
from fastmine.files.batches.sources import BatchSource, FileSource
from fastmine.out_of_core.study.generating import TARGET
from fastmine.table import Schema, Table, encode_like
from fastmine.tree.cart import DecisionTreeClassifier

_CELL_BYTES, _ROW_BYTES = 20, 64  # of a table and its tree in memory
_BINS, _BINNING_ROWS = 256, 1 << 16


class FittedMethod(NamedTuple):
    predict: Callable[[Any], np.ndarray]  # of a frame
    n_leaves: int
    traffic: dict[str, float]


def fit_shortcut(name: str, path: Path, limit: int, n_threads: int, max_depth: int) -> FittedMethod:
    def grow(X: np.ndarray, y: np.ndarray) -> DecisionTreeClassifier:
        return DecisionTreeClassifier(max_depth=max_depth, n_jobs=n_threads).fit(Table(schema, len(y), X), y)

    with open_resources(limit, None, 1) as resources:
        budget = resources.budget
        source = FileSource(open_frames(path, budget, resources.scratch, {}), TARGET, True, resources)
        schema = source.schema
        row_bytes = _CELL_BYTES * len(schema.columns) + _ROW_BYTES
        budget.require(row_bytes, "a row")
        n_rows, edges = min(source.n_rows, budget.left // row_bytes), None
        if name == "sampling":
            trees = [grow(*_sample(source, n_rows))]
        elif name == "chunks":
            trees = _by_chunks(source, n_rows, grow)
        else:
            sample, _ = _sample(source, min(n_rows, _BINNING_ROWS))
            edges = [_edges(values) for values in sample.T]
            trees = [grow(*_all_binned(source, edges))]
    classes = np.asarray(source.classes)

    def predict(frame: Any) -> np.ndarray:
        X, votes = encode_like(schema, frame).matrix(1), np.zeros((len(frame), len(classes)))
        table = Table(schema, len(X), X if edges is None else _binned(X.T, schema, edges).T)
        for tree in trees:
            votes[:, tree.classes_] += tree.predict_proba(table)
        return classes[votes.argmax(axis=1)]

    return FittedMethod(predict, sum(tree.get_n_leaves() for tree in trees), resources.traffic.counts)


def _edges(values: np.ndarray) -> np.ndarray:
    known = values[~np.isnan(values)]
    return np.quantile(known, np.arange(1, _BINS) / _BINS) if len(known) else known


def _binned(columns: np.ndarray, schema: Schema, edges: list[np.ndarray]) -> np.ndarray:
    """Categories and missing values stay as they are."""
    codes = columns.astype(np.float32)
    for at in np.flatnonzero(~schema.nominal):
        codes[at] = np.searchsorted(edges[at], columns[at])
    codes[np.isnan(columns)] = np.nan
    return codes


def _all_binned(source: BatchSource, edges: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A byte for each cell, unless a value is missing or a column has too many categories."""
    codes: np.ndarray = np.empty((len(edges), source.n_rows), np.uint8)
    y = np.empty(source.n_rows, np.uint16)
    for batch in source.batches():
        rows, binned = slice(batch.first_row, batch.first_row + len(batch.y)), _binned(batch.X, source.schema, edges)
        if not (binned < _BINS).all():
            codes = codes.astype(np.float32, copy=False)
        codes[:, rows], y[rows] = binned, batch.y
    return codes.T, y


def _sample(source: BatchSource, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced rows, so that all parts of a sorted file have their share."""
    X, y = source.take_rows(np.arange(n_rows) * source.n_rows // n_rows)
    return X.T, y


def _by_chunks(source: BatchSource, most_rows: int, grow: Callable[[np.ndarray, np.ndarray], Any]) -> list[Any]:
    """What `grow` makes of consecutive tables of about one size."""
    size = math.ceil(source.n_rows / math.ceil(source.n_rows / most_rows))
    trees = []
    chunks = BatchCollector((len(source.schema.columns), size), np.uint16, lambda X, y: trees.append(grow(X.T, y)))
    for batch in source.batches():
        chunks.add(batch)
    chunks.flush()
    return trees
