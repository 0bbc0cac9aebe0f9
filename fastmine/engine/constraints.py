"""Monotonic constraints, as every learner that has them takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmine.core import parameters
from fastmine.table import Schema


def monotonic_signs(monotonic_cst: Any, schema: Schema) -> np.ndarray | None:
    """By column, 1 where the prediction may only rise, -1 where it may only fall, or 0. None if all are 0."""
    if monotonic_cst is None:
        return None
    n_columns = len(schema.columns)
    if isinstance(monotonic_cst, Mapping):
        if unknown := [name for name in monotonic_cst if name not in schema.names]:
            raise parameters.ParameterError(f"monotonic_cst names {unknown[0]!r}, which is not a column of X.")
        given = [monotonic_cst.get(name, 0) for name in schema.names]
    else:
        given = np.asarray(monotonic_cst, object).tolist()
    if not (isinstance(given, list) and len(given) == n_columns and all(map(_is_sign, given))):
        wanted = f"None, a list of -1, 0 or 1 for each of the {n_columns} columns, or a dict of those by name"
        parameters.refuse("monotonic_cst", monotonic_cst, wanted)
    for column, sign in zip(schema.columns, given, strict=True):
        if sign and column.is_nominal and not column.ordered:
            raise parameters.ParameterError(
                f"monotonic_cst constrains {column.name!r}, whose categories have no order. "
                "Make it an ordered categorical, or give it 0."
            )
    return np.array(given, np.int8) if any(given) else None


def _is_sign(value: Any) -> bool:
    return parameters.is_number(value) and value in (-1, 0, 1)
