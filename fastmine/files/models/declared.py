"""Holds the parts of a loaded object to the types that its class declares, so `check_state` need only relate them."""

import dataclasses
import functools
import inspect
from numbers import Integral, Real
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from fastmine.core.protocols import KnowsIfFitted

_ALSO: dict[Any, Any] = {int: Integral, float: Real, bool: bool | np.bool_}


def check_declared(value: Any) -> None:
    """An estimator must have all the fitted attributes that it declares. Another class may lack some."""
    kind: type = type(value)
    for name, declared in _declarations(kind).items():
        if name not in vars(value):
            if issubclass(kind, KnowsIfFitted) and not hasattr(kind, name):
                raise ValueError(f"{kind.__name__}.{name} is missing")
        elif not _fits(vars(value)[name], declared) or (name == "classes_" and value.classes_.ndim != 1):
            raise ValueError(f"{kind.__name__}.{name} has the wrong type")


@functools.cache
def _declarations(kind: type) -> dict[str, Any]:
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    pairs = (pair for base in kind.__mro__[::-1] for pair in inspect.get_annotations(base).items())
    return {name: declared for name, declared in pairs if name.endswith("_")}


def _fits(part: Any, declared: Any) -> bool:
    if type(part) is declared:  # most parts, and quickly
        return declared is not np.ndarray or part.ndim > 0
    origin, inner = get_origin(declared) or declared, get_args(declared)
    if origin in (Union, UnionType):
        return any(_fits(part, option) for option in inner)
    if origin is Any or not isinstance(origin, type):
        return True
    if not isinstance(part, _ALSO.get(origin, origin)):
        return False
    if origin is np.ndarray:
        return part.ndim > 0
    if origin is dict and inner:
        return all(_fits(key, inner[0]) and _fits(item, inner[1]) for key, item in part.items())
    if origin is list or inner[1:] == (...,):
        return not inner or inner[0] is Any or all(_fits(item, inner[0]) for item in part)
    return True
