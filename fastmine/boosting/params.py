"""The estimators' parameters, checked and in the form that training wants."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.engine.constraints import monotonic_signs
from fastmine.table import Column, Schema, Table
from fastmine.table.columns import learn_column
from fastmine.table.encoding import with_times_as_text

_UNLIMITED = 1 << 62
_MAX_LEARNING_RATE = 1e10
_MAX_INTERACTING = {"no_interactions": 1, "pairwise": 2}
_ROWS_TO_STOP_EARLY = 10_000


class BoostingParams(NamedTuple):
    loss: str
    quantile: float
    learning_rate: float
    max_iter: int
    max_leaf_nodes: int
    max_depth: int
    min_samples_leaf: int
    l2_regularization: float
    max_features: float
    subsample: float
    max_bins: int
    n_iter_no_change: int
    tol: float
    verbose: bool
    monotonic: np.ndarray | None = None  # by column
    interactions: np.ndarray = np.empty((0, 0), bool)  # (sets, columns)
    max_interacting: int = _UNLIMITED


def check_params(model: Any, losses: tuple[str, ...]) -> BoostingParams:
    """Those that need no table."""
    if parameters.integer("max_bins", model.max_bins, 2) > 255:
        parameters.refuse("max_bins", model.max_bins, "an integer from 2 to 255")
    if not (isinstance(model.early_stopping, bool | np.bool_) or model.early_stopping == "auto"):
        parameters.refuse("early_stopping", model.early_stopping, "'auto', True or False")
    if parameters.is_integer(model.validation_fraction):
        parameters.integer("validation_fraction", model.validation_fraction, 1)
    elif model.validation_fraction is not None:
        parameters.number("validation_fraction", model.validation_fraction, 0, 1, strict=True)
    parameters.flag("warm_start", model.warm_start)
    if not (model.scoring is None or callable(model.scoring) or _names_score(model.scoring)):
        parameters.refuse("scoring", model.scoring, "'loss', the name of a scorer, a function or None")
    loss = parameters.choice("loss", model.loss, losses)
    if (quantile := model.get_params().get("quantile")) is not None or loss == "quantile":
        parameters.number("quantile", quantile, 0, 1, strict=True)
    return BoostingParams(
        loss=loss,
        quantile=float(quantile) if loss == "quantile" else 0.5,
        learning_rate=parameters.number("learning_rate", model.learning_rate, 0, _MAX_LEARNING_RATE, strict=True),
        max_iter=parameters.capacity("max_iter", model.max_iter, 1),
        max_leaf_nodes=_limit("max_leaf_nodes", model.max_leaf_nodes, 2),
        max_depth=_limit("max_depth", model.max_depth, 1),
        min_samples_leaf=min(parameters.integer("min_samples_leaf", model.min_samples_leaf, 1), _UNLIMITED),
        l2_regularization=parameters.number("l2_regularization", model.l2_regularization, 0),
        max_features=_share("max_features", model.max_features),
        subsample=_share("subsample", model.subsample),
        max_bins=int(model.max_bins),
        n_iter_no_change=parameters.integer("n_iter_no_change", model.n_iter_no_change, 1),
        tol=parameters.number("tol", model.tol, 0),
        verbose=bool(model.verbose) and (model.verbose is True or parameters.integer("verbose", model.verbose, 0) > 0),
    )


def _names_score(scoring: Any) -> bool:
    if not isinstance(scoring, str) or scoring == "loss":
        return isinstance(scoring, str)
    from sklearn.metrics import get_scorer_names

    return scoring in get_scorer_names()


def _limit(name: str, value: Any, least: int) -> int:
    return _UNLIMITED if value is None else min(parameters.integer(name, value, least), _UNLIMITED)


def _share(name: str, value: Any) -> float:
    if not (parameters.is_number(value) and 0 < value <= 1):
        parameters.refuse(name, value, "a share above 0 and at most 1")
    return float(value)


def with_constraints(params: BoostingParams, model: Any, schema: Schema, n_classes: int) -> BoostingParams:
    monotonic = monotonic_signs(model.monotonic_cst, schema)
    if monotonic is not None and n_classes > 2:
        parameters.refuse("monotonic_cst", model.monotonic_cst, f"None, as y has {n_classes} classes and not two")
    given, sets = model.interaction_cst, np.empty((0, len(schema.columns)), bool)
    if isinstance(given, str) and given in _MAX_INTERACTING:
        return params._replace(monotonic=monotonic, interactions=sets, max_interacting=_MAX_INTERACTING[given])
    if given is not None:
        if not (_is_list(given) and all(_is_list(members) and len(list(members)) for members in given)):
            parameters.refuse("interaction_cst", given, "None, 'pairwise', 'no_interactions' or lists of columns")
        masks = [_mask_of("interaction_cst", members, schema) for members in given]
        sets = np.array([*masks, ~np.any([np.zeros(len(schema.columns), bool), *masks], axis=0)])
    return params._replace(monotonic=monotonic, interactions=sets)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _mask_of(name: str, columns: Iterable[Any], schema: Schema) -> np.ndarray:
    mask = np.zeros(len(schema.columns), bool)
    for column in columns:
        if isinstance(column, str) and column in schema.names:
            mask[schema.names.index(column)] = True
        elif parameters.is_integer(column) and 0 <= column < len(mask):
            mask[column] = True
        else:
            raise parameters.ParameterError(
                f"{name} holds {column!r}, which is neither a column's name nor a position below {len(mask)}."
            )
    return mask


def with_categories(table: Table, X: Any, categorical_features: Any) -> Table:
    """The table of X in which the chosen columns of numbers, or of dates held as text, are categories too."""
    table = with_times_as_text(table, X, _chosen_columns(table.schema, categorical_features))
    if not (chosen := coded_columns(table.schema, categorical_features)):
        return table
    columns, cells = list(table.schema.columns), list(map(table.column, range(table.n_columns)))
    for index in chosen:
        values = table.block(slice(None), slice(index, index + 1))[:, 0]
        columns[index], cells[index] = as_categories(columns[index], values)
    return Table(Schema(tuple(columns), table.schema.named), table.n_rows, cells)


def as_categories(column: Column, values: np.ndarray) -> tuple[Column, np.ndarray]:
    """A negative number counts as missing."""
    return learn_column(column.name, pd.Series(np.where(values >= 0, values, np.nan), dtype="category"), False)


def _chosen_columns(schema: Schema, categorical_features: Any) -> list[int]:
    if categorical_features is None or (isinstance(categorical_features, str) and categorical_features == "from_dtype"):
        return []
    if not _is_list(categorical_features):
        parameters.refuse("categorical_features", categorical_features, "'from_dtype', None, a mask, or columns")
    given, columns = list(categorical_features), schema.columns
    if given and all(isinstance(item, bool | np.bool_) for item in given):
        if len(given) != len(columns):
            parameters.refuse("categorical_features", categorical_features, f"a mask of {len(columns)} columns")
        given = np.flatnonzero(given).tolist()
    return np.flatnonzero(_mask_of("categorical_features", given, schema)).tolist()


def coded_columns(schema: Schema, categorical_features: Any) -> list[int]:
    """The columns of numbers that are to be taken as categories."""
    chosen, columns = _chosen_columns(schema, categorical_features), schema.columns
    for index in chosen:
        if columns[index].kind not in ("number", "category", "boolean"):
            raise parameters.ParameterError(
                f"categorical_features names {columns[index].name!r}, a column of {columns[index].kind}s. "
                "Convert it to a categorical of text first."
            )
    return [index for index in chosen if columns[index].kind == "number"]


def stops_early(model: Any, n_rows: int, has_validation_rows: bool) -> bool:
    if isinstance(model.early_stopping, str):
        return has_validation_rows or n_rows > _ROWS_TO_STOP_EARLY
    if has_validation_rows and not model.early_stopping:
        raise parameters.ParameterError("X_val is only for early stopping, but early_stopping is False.")
    return bool(model.early_stopping)


def n_held_out(validation_fraction: Any, n_rows: int) -> int:
    if validation_fraction is None:
        return 0
    is_count = parameters.is_integer(validation_fraction)
    size = int(validation_fraction if is_count else np.ceil(validation_fraction * n_rows))
    if size >= n_rows:
        parameters.refuse("validation_fraction", validation_fraction, f"less than all the rows (n_samples={n_rows})")
    return size
