"""A model without the text of the columns that it never uses, as that may be private: names or e-mail addresses."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmine.base import Estimator
from fastmine.core.saveable import Saveable
from fastmine.table import Column, Schema


def without_unused_text(model: Any) -> Any:
    """A copy that answers, prints and exports as the model does, and shares its arrays."""
    if not (isinstance(model, Estimator) and model.__sklearn_is_fitted__()):
        return model
    is_text = np.array([column.holds_text for column in model.schema_.columns])
    unused = is_text & ~model._used_columns() if is_text.any() and _is_sound(model) else np.zeros_like(is_text)
    copy = _without_text(model, unused, {})
    if getattr(copy, "first_rows_", None) is not None:
        copy = _changed(copy, {"first_rows_": _without_ids(copy.first_rows_, copy.schema_)})
    # The learner of a wrapper, or one that was fitted before it was given to an ensemble.
    return _changed(
        copy, {name: without_unused_text(part) for name, part in vars(copy).items() if isinstance(part, Estimator)}
    )


def _is_sound(model: Any) -> bool:
    """Parts that were altered by hand must not reach a kernel. They are saved as they are, and `load` refuses them."""
    try:
        for part in (*vars(model).values(), model):
            if isinstance(part, Saveable) and (part is model or not isinstance(part, Estimator)):
                part.check_state()
    except Exception:  # they may be wrong in any way, and so may fail in any way
        return False
    return True


def _without_text(model: Estimator, unused: np.ndarray, schemas: dict[int, Schema]) -> Any:
    """`schemas` holds those made so far, by the id of the original, so that members go on sharing theirs."""
    if not unused.any():
        return model
    if id(model.schema_) not in schemas:
        counted = model._counted_columns()
        columns = [
            _blank(column, index in counted) if unused[index] else column
            for index, column in enumerate(model.schema_.columns)
        ]
        schemas[id(model.schema_)] = replace(model.schema_, columns=tuple(columns))

    def of_member(member: Estimator, columns: np.ndarray) -> Any:
        return _without_text(member, unused[columns], schemas)

    return _changed(model, model._parts_with(schemas[id(model.schema_)], of_member))


def _without_ids(first_rows: Any, saved: Schema) -> Any:
    """The rows that start a stream, without the text of ids that the model itself does not hold."""
    columns = list(first_rows.schema.columns)
    for index, (column, own) in enumerate(zip(columns, saved.columns, strict=True)):
        is_id = column.holds_text and column.seldom_recurs(len(first_rows.y))
        if is_id and own.codes.keys().isdisjoint(column.categories):
            columns[index] = _blank(column, keeps_count=True)
    return replace(first_rows, schema=replace(first_rows.schema, columns=tuple(columns)))


def _blank(column: Column, keeps_count: bool) -> Column:
    count = len(column.categories) if keeps_count else 0
    return replace(column, categories=tuple(f"(not saved {code:0{len(str(count))}})" for code in range(count)))


def _changed(model: Any, changes: dict[str, Any]) -> Any:
    if not changes:
        return model
    copy = object.__new__(type(model))
    copy.__dict__ = vars(model) | changes
    return copy
