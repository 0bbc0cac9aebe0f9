"""A file of rows to predict, a batch at a time, with the types that a model was trained on."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from fastmine.core import parameters
from fastmine.core.progress import progress
from fastmine.core.protocols import DaskCollection
from fastmine.core.threads import spans
from fastmine.files.batches.cluster import check_frame, predict_partitions
from fastmine.files.batches.frames import ParquetFrames, as_path, frames_in_order, open_table, text_frames
from fastmine.files.batches.memory import Budget
from fastmine.files.batches.scratch import Scratch, Traffic
from fastmine.files.errors import find_column, refuse_infinity
from fastmine.files.formats.delimited import Delimited
from fastmine.files.formats.parquet import Parquet
from fastmine.table import Column, Schema
from fastmine.table.columns import encode_column
from fastmine.table.sources import raw_pandas

_WHOLE_SHARE = 1 / 64  # of the limit; a text file this small is parsed once, not twice
_ANSWER_BYTES = 256  # of the limit, for each number in a batch's answers, which may be written as text
_SCORE_BYTES = 64  # and for each class of each row


def predictions(
    model: Any, source: Any, probabilities: bool, memory_limit: int | str, reading: dict[str, Any], n_scores: int = 0
) -> Iterator[np.ndarray]:
    """What a fitted model's `predict_table` yields. For each row, the model works out `n_scores` numbers."""
    if parameters.flag("probabilities", probabilities) and not is_classifier(model):
        parameters.refuse("probabilities", probabilities, "False, as a regressor gives none")
    predict = model.predict_proba if probabilities else model.predict
    if isinstance(source, DaskCollection):
        check_frame(source, reading)
        return predict_partitions(predict, model.schema_, source)
    path, budget, n_outputs = as_path(source), Budget(memory_limit), len(model.classes_) if probabilities else 1
    batches = query_frames(model.schema_, path, budget, reading, (), model.scratch_dir, n_outputs, n_scores)
    return (predict(X) for X, _ in batches)


def query_frames(
    schema: Schema,
    path: Any,
    budget: Budget,
    reading: dict[str, Any],
    keep: Sequence[str] = (),
    scratch_dir: Any = None,
    n_outputs: int = 1,
    n_classes: int = 0,
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Pairs of the model's columns and of those to `keep`, which are read as text. Each record of the file is a row.

    A row gets `n_outputs` answers, for which the model may weigh `n_classes`.
    """
    reading = {"skip_empty_rows": False} | reading
    types = dict.fromkeys(keep, "text")
    if schema.named:
        types |= {column.name: _type_of(column) for column in schema.columns}
        reading = reading | {"columns": list(types)}
    n_rows = 0
    for frame in _frames(path, budget, reading | {"types": types | dict(reading.get("types") or {})}, scratch_dir):
        refuse_infinity(frame, n_rows)
        kept = frame[list(dict.fromkeys(find_column(name, list(frame.columns)) for name in keep))]
        if schema.named:
            X = frame[schema.names]
            if not n_rows:
                _warn_of_unknown_categories(X, schema)
        else:  # trained on an array, so the columns go by position
            X = frame.drop(columns=kept.columns)
        for rows in spans(len(frame), budget.limit // (_ANSWER_BYTES * n_outputs + _SCORE_BYTES * n_classes)):
            yield X.iloc[rows], kept.iloc[rows]
        n_rows += len(frame)
    if not n_rows:
        raise ValueError(f"{path} has no rows.")


def _frames(path: Any, budget: Budget, reading: dict[str, Any], scratch_dir: Any) -> Iterator[pd.DataFrame]:
    with Scratch(scratch_dir, Traffic()) as scratch:
        table = open_table(path, budget, reading, scratch_dir)
        if isinstance(table.source, Parquet):
            frames = ParquetFrames(table, table.source, budget, scratch.traffic)
            with progress("reading", frames.n_rows) as advance:
                for frame in frames_in_order(frames, budget, scratch):
                    yield frame
                    advance(len(frame))
        elif isinstance(table.source, Delimited) and table.source.file.size > budget.limit * _WHOLE_SHARE:
            yield from text_frames(table, budget)
        else:
            yield table.whole()


def _warn_of_unknown_categories(X: pd.DataFrame, schema: Schema) -> None:
    """Mostly unseen categories are the mark of an export that has respelt them, as when 007 has become 7."""
    for column in schema.columns:
        if column.is_nominal and column.categories and not column.pooled:
            known = X[column.name].iloc[:10_000].dropna()
            unseen = known[np.isnan(encode_column(column, raw_pandas(known)))]
            if 2 * len(unseen) > len(known):
                warnings.warn(
                    f"Most values of {column.name!r}, such as {unseen.tolist()[0]!r}, count as missing, because "
                    f"training saw only others, such as {column.categories[0]!r}.",
                    stacklevel=1,
                )


def _type_of(column: Column) -> str:
    if not column.is_nominal:
        return column.kind
    held = set(map(type, column.categories))
    return "boolean" if held == {bool} else "number" if held and held <= {int, float} else "text"
