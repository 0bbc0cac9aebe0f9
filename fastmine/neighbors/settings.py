"""Reads the parameters that describe a distance."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.neighbors.space import SCALES, NeighborDistance
from fastmine.table import Schema

_POWERS = {"euclidean": 2.0, "l2": 2.0, "manhattan": 1.0, "cityblock": 1.0, "l1": 1.0, "chebyshev": math.inf}
_LOG_REACH = math.log(1e250)  # of the factor by which a small p may stretch or shrink a distance
_METRICS = ("minkowski", *_POWERS, "cosine", "gower")


def read_distance(schema: Schema, metric: Any, p: Any, options: Any, scale: Any, weights: Any) -> NeighborDistance:
    parameters.choice("metric", metric, _METRICS)
    parameters.choice("scale", scale, ("auto", *SCALES))
    allowed = {"p", "w"} if metric == "minkowski" else set()
    if options is not None and not (isinstance(options, Mapping) and options.keys() <= allowed):
        parameters.refuse("metric_params", options, "None, or for metric='minkowski' a dict with 'p' or 'w'")
    options = options or {}
    p = _POWERS.get(metric, 2.0) if metric != "minkowski" else options.get("p", p)
    if not (parameters.is_number(p) and p > 0):
        parameters.refuse("p", p, "a number above 0")
    if metric == "gower":
        p = 1.0
        scale = "standard" if scale == "standard" else "range"
    elif scale == "auto":  # numbers alone keep their units, as in scikit-learn
        scale = "standard" if schema.measured.any() and not schema.all_numbers else None

    weights = _column_weights(schema, "feature_weights", weights)
    if options.get("w") is not None:  # these multiply the powers of the differences, as in SciPy
        of_powers = _column_weights(schema, "metric_params['w']", options["w"])
        if abs(np.log(of_powers[of_powers > 0])).max(initial=0) > p * _LOG_REACH:
            parameters.refuse("metric_params['w']", options["w"], f"nearer to 1, as p={p:g} takes it to the power 1/p")
        weights *= np.where(of_powers > 0, of_powers ** (1 / p), 0)
    if not weights.any():
        raise ValueError("Every column has weight zero. Give at least one a positive weight in feature_weights.")
    if p < (least := math.log(np.count_nonzero(weights)) / _LOG_REACH):  # n equal differences add up to n^(1/p) of one
        parameters.refuse("p", p, f"above {1.01 * least:.3g} for this many columns, or the distances overflow")
    n_categories = np.zeros(len(weights), np.int64)
    n_categories[schema.nominal] = [max(1, len(schema.columns[j].categories)) for j in np.flatnonzero(schema.nominal)]
    kind = metric if metric in ("cosine", "gower") else "minkowski"
    return NeighborDistance(kind, float(p), scale, weights, n_categories)


def _column_weights(schema: Schema, name: str, given: Any) -> np.ndarray:
    if given is None:
        return np.ones(len(schema.columns))
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex)):
        given = {str(column): weight for column, weight in given.items()}
        if unknown := given.keys() - set(schema.names):
            raise ValueError(f"{name} names {min(unknown)!r}, but the columns are {schema.names[:20]}.")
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
