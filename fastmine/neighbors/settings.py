"""Reads the parameters that describe a distance."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastmine import parameters
from fastmine.neighbors.space import SCALES, NeighborDistance
from fastmine.table import Schema

_POWERS = {"euclidean": 2.0, "l2": 2.0, "manhattan": 1.0, "cityblock": 1.0, "l1": 1.0, "chebyshev": math.inf}
_METRICS = ("minkowski", *_POWERS, "cosine", "gower")


def read_distance(schema: Schema, metric: Any, p: Any, options: Any, scale: Any, weights: Any) -> NeighborDistance:
    parameters.choice("metric", metric, _METRICS)
    parameters.choice("scale", scale, SCALES)
    allowed = {"p", "w"} if metric == "minkowski" else set()
    if options is not None and not (isinstance(options, Mapping) and options.keys() <= allowed):
        parameters.refuse("metric_params", options, "None, or for metric='minkowski' a dict with 'p' or 'w'")
    options = options or {}
    p = _POWERS.get(metric, 2.0) if metric != "minkowski" else options.get("p", p)
    if not (parameters.is_number(p) and p > 0):
        parameters.refuse("p", p, "a number above 0")
    if metric == "gower":
        p, scale = 1.0, scale or "range"

    weights = _column_weights(schema, "feature_weights", weights)
    if options.get("w") is not None:  # these multiply the powers of the differences, as in SciPy
        of_powers = _column_weights(schema, "metric_params['w']", options["w"])
        weights *= np.where(of_powers > 0, of_powers ** (1 / p), 0)
    if not weights.any():
        raise ValueError("Every column has weight zero. Give at least one a positive weight in feature_weights.")
    n_categories = [max(1, len(column.categories)) if column.is_nominal else 0 for column in schema.columns]
    kind = metric if metric in ("cosine", "gower") else "minkowski"
    return NeighborDistance(kind, float(p), scale, weights, np.array(n_categories, np.int64))


def _column_weights(schema: Schema, name: str, given: Any) -> np.ndarray:
    if given is None:
        return np.ones(len(schema.columns))
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex)):
        given = {str(column): weight for column, weight in given.items()}
        if strangers := given.keys() - set(schema.names):
            raise ValueError(f"{name} names {min(strangers)!r}, but the columns are {schema.names[:20]}.")
        given = [given.get(column, 1) for column in schema.names]
    values = np.asarray(given, dtype=object)
    if values.shape != (len(schema.columns),):
        parameters.refuse(name, given, f"a dict by column name, or {len(schema.columns)} numbers, one for each column")
    return np.array(
        [
            parameters.number(
                f"{name} for {column!r}", int(value) if isinstance(value, bool | np.bool_) else value, 0, 1e100
            )
            for column, value in zip(schema.names, values, strict=True)
        ]
    )
