"""A model without the text of the columns that it never uses, as that may be private: names or e-mail addresses."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmine.saveable import Saveable
from fastmine.table import Column, Schema

_FEW_CATEGORIES = 20


def without_unused_text(model: Any) -> Any:
    """A copy that answers, prints and exports as the model does, and shares its arrays."""
    if "schema_" not in getattr(model, "__dict__", ()):
        return model
    is_text = np.array([column.holds_text for column in model.schema_.columns])
    unused = is_text & ~_used_columns(model) if is_text.any() and _is_sound(model) else np.zeros_like(is_text)
    copy = _without_text(model, unused, {})
    if getattr(copy, "first_rows_", None) is not None:
        copy = _changed(copy, {"first_rows_": _without_ids(copy.first_rows_, copy.schema_)})
    # The learner of a wrapper, or one that was fitted before it was given to an ensemble.
    return _changed(
        copy, {name: without_unused_text(part) for name, part in vars(copy).items() if hasattr(part, "fit")}
    )


def _is_sound(model: Any) -> bool:
    """Parts that were altered by hand must not reach a kernel. They are saved as they are, and `load` refuses them."""
    try:
        for part in (*vars(model).values(), model):
            if isinstance(part, Saveable) and (part is model or not hasattr(part, "fit")):
                part.check_state()
    except Exception:  # they may be wrong in any way, and so may fail in any way
        return False
    return True


def _used_columns(model: Any) -> np.ndarray:
    """Whether each column can change an answer, or may do so once the model learns more rows."""
    used = np.zeros(len(model.schema_.columns), bool)
    if hasattr(model, "committee_"):
        for index, member in enumerate(model.committee_.members):
            used[model.committee_.columns_of(index)] |= _used_columns(member) if hasattr(member, "schema_") else True
    elif hasattr(model, "tree_"):
        used[model.tree_.feature[model.tree_.feature >= 0]] = True
        if hasattr(model, "equations_"):
            slopes = model.equations_.coefficients[:, 1:].any(axis=0)
            used[[term.column for term, counts in zip(model.equations_.terms, slopes, strict=True) if counts]] = True
        if hasattr(model, "partial_fit"):  # its counts by category serve later rows, unless categories seldom recur
            n_rows = model.tree_.weighted_n_node_samples[0]
            used |= [not _seldom_recurs(column, n_rows) for column in model.schema_.columns]
    elif hasattr(model, "rules_"):
        used[model.rules_.column] = True
    elif hasattr(model, "formula_"):
        used[model.formula_.inputs.column] = True
    elif hasattr(model, "kneighbors"):
        used = model.memory_.distance.weights > 0
    elif hasattr(model, "support_"):
        used = model.support_
    elif hasattr(model, "labels_"):  # a discretiser passes text through
        used = model.schema_.measured
    else:
        used[:] = True
        used[getattr(getattr(model, "model_", None), "id_columns", [])] = False  # naive Bayes gives those no say
    return used


def _without_text(model: Any, unused: np.ndarray, schemas: dict[int, Schema]) -> Any:
    """`schemas` holds those made so far, by the id of the original, so that members go on sharing theirs."""
    if not unused.any():
        return model
    if id(model.schema_) not in schemas:
        counted = _counted_columns(model)
        columns = [
            _blank(column, index in counted) if unused[index] else column
            for index, column in enumerate(model.schema_.columns)
        ]
        schemas[id(model.schema_)] = replace(model.schema_, columns=tuple(columns))
    schema = schemas[id(model.schema_)]
    changes: dict[str, Any] = {"schema_": schema}
    if hasattr(model, "equations_"):
        changes["equations_"] = replace(model.equations_, schema=schema)
    if hasattr(model, "committee_"):
        committee = model.committee_
        members = [
            _without_text(member, unused[committee.columns_of(index)], schemas)
            for index, member in enumerate(committee.members)
        ]
        changes["committee_"] = replace(committee, members=tuple(members), schema=schema)
    return _changed(model, changes)


def _without_ids(first_rows: Any, saved: Schema) -> Any:
    """The rows that start a stream, without the text of ids that the model itself does not hold."""
    columns = list(first_rows.schema.columns)
    for index, (column, own) in enumerate(zip(columns, saved.columns, strict=True)):
        is_id = column.holds_text and _seldom_recurs(column, len(first_rows.y))
        if is_id and own.codes.keys().isdisjoint(column.categories):
            columns[index] = _blank(column, keeps_count=True)
    return replace(first_rows, schema=replace(first_rows.schema, columns=tuple(columns)))


def _seldom_recurs(column: Column, n_rows: float) -> bool:
    return len(column.categories) > max(_FEW_CATEGORIES, n_rows / 2)


def _counted_columns(model: Any) -> set[int]:
    """Those for which the model holds codes or counts, so that their number of categories must stay."""
    if hasattr(model, "memory_") or hasattr(model, "model_"):
        return set(range(len(model.schema_.columns)))
    return {term.column for term in model.equations_.terms} if hasattr(model, "equations_") else set()


def _blank(column: Column, keeps_count: bool) -> Column:
    count = len(column.categories) if keeps_count else 0
    return replace(column, categories=tuple(f"(not saved {code:0{len(str(count))}})" for code in range(count)))


def _changed(model: Any, changes: dict[str, Any]) -> Any:
    if not changes:
        return model
    copy = object.__new__(type(model))
    copy.__dict__ = vars(model) | changes
    return copy
