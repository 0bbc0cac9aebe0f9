"""`monotonic_cst`: which columns a prediction may only rise with, or only fall with."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.parameters import ParameterError
from fastmine.table import Schema


def monotonic_signs(monotonic_cst: Any, schema: Schema) -> np.ndarray | None:
    """1 (rising), -1 (falling) or 0 (free) for each column, as int8, or None if every column is free.

    `monotonic_cst` is None, a sign for each column, or a dict of signs by column name or position.
    """
    if monotonic_cst is None:
        return None
    signs = np.zeros(len(schema.columns), np.int8)
    for index, sign in _by_position(monotonic_cst, schema).items():
        column = schema.columns[index]
        if not parameters.is_number(sign) or sign not in (-1, 0, 1):
            parameters.refuse(f"monotonic_cst for {column.name!r}", sign, "1 (rising), -1 (falling) or 0 (free)")
        if sign and column.is_nominal and not column.ordered:
            raise ParameterError(
                f"monotonic_cst constrains {column.name!r}, whose categories have no order. Leave it free, or give "
                "it one: pd.Categorical(values, categories=[...], ordered=True)."
            )
        signs[index] = sign
    return signs if signs.any() else None


def check_two_classes(n_classes: int) -> None:
    """A constraint is on the probability of the second class, which says nothing of a third."""
    if n_classes > 2:
        raise ParameterError(
            f"monotonic_cst needs a numeric target or two classes, but y has {n_classes:,}. "
            "Leave it out, or predict one class against the rest."
        )


def keep_constraints_on(member: Any, columns: np.ndarray, schema: Schema) -> None:
    """Narrows the `monotonic_cst`, if it has one, of a member of an ensemble that sees only some of the columns."""
    if (given := getattr(member, "monotonic_cst", None)) is not None:
        signs = monotonic_signs(given, schema)
        member.monotonic_cst = None if signs is None else signs[columns].tolist()


def _by_position(monotonic_cst: Any, schema: Schema) -> dict[int, Any]:
    if isinstance(monotonic_cst, Mapping | pd.Series):
        return {_position(key, schema): sign for key, sign in monotonic_cst.items()}
    signs = np.asarray(monotonic_cst, dtype=object)
    if signs.ndim != 1:
        parameters.refuse("monotonic_cst", monotonic_cst, "None, a list of 1, -1 or 0, or a dict of them by column")
    if len(signs) != len(schema.columns):
        raise ParameterError(
            f"monotonic_cst has {len(signs):,} items, but X has {len(schema.columns):,} columns. "
            f"Give one for each, or a dict such as {{{schema.names[0]!r}: 1}}."
        )
    return dict(enumerate(signs))


def _position(key: Any, schema: Schema) -> int:
    if key in schema.names:
        return schema.names.index(key)
    if parameters.is_integer(key) and 0 <= key < len(schema.columns):
        return int(key)
    close = difflib.get_close_matches(str(key), schema.names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    if not schema.named:
        hint = f" X has no column names, so use positions from 0 to {len(schema.columns) - 1}."
    raise ParameterError(f"monotonic_cst names {key!r}, which is not a column of X.{hint}")
