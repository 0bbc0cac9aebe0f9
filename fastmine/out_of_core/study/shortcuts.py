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
from fastmine.tree.cart import DecisionTreeClassifier

_CELL_BYTES, _ROW_BYTES = 20, 64  # of a table and its tree in memory
_BINS, _BINNING_ROWS = 256, 1 << 16


class FittedMethod(NamedTuple):
    predict: Callable[[Any], np.ndarray]  # of a frame of numbers
    n_leaves: int
    traffic: dict[str, float]


def fit_shortcut(name: str, path: Path, limit: int, n_threads: int, max_depth: int) -> FittedMethod:
    def grow(X: np.ndarray, y: np.ndarray) -> DecisionTreeClassifier:
        return DecisionTreeClassifier(max_depth=max_depth, n_jobs=n_threads).fit(X, y)

    with open_resources(limit, None, 1) as resources:
        budget = resources.budget
        source = FileSource(open_frames(path, budget, resources.scratch, {}), TARGET, True, resources)
        row_bytes = _CELL_BYTES * len(source.schema.columns) + _ROW_BYTES
        budget.require(row_bytes, "a row")
        n_rows, edges = min(source.n_rows, budget.left // row_bytes), None
        if name == "sampling":
            trees = [grow(*_sample(source, n_rows))]
        elif name == "chunks":
            trees = _by_chunks(source, n_rows, grow)
        else:
            sample, _ = _sample(source, min(n_rows, _BINNING_ROWS))
            edges = np.quantile(sample, np.arange(1, _BINS) / _BINS, axis=0).T
            codes, y = np.empty((len(edges), source.n_rows), np.uint8), np.empty(source.n_rows, np.uint16)
            for first, X, labels, _ in source.batches():
                codes[:, first : first + len(labels)], y[first : first + len(labels)] = _binned(X, edges), labels
            trees = [grow(codes.T, y)]
    classes = np.asarray(source.classes)

    def predict(frame: Any) -> np.ndarray:
        X, votes = frame.to_numpy(np.float64), np.zeros((len(frame), len(classes)))
        for tree in trees:
            votes[:, tree.classes_] += tree.predict_proba(X if edges is None else _binned(X.T, edges).T)
        return classes[votes.argmax(axis=1)]

    return FittedMethod(predict, sum(tree.get_n_leaves() for tree in trees), resources.traffic.counts)


def _binned(columns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.array([np.searchsorted(cuts, values) for cuts, values in zip(edges, columns, strict=True)], np.uint8)


def _sample(source: BatchSource, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced rows, which in a generated file are a random sample."""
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
