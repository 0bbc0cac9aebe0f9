"""Holds the parts of a loaded object to the types that its class declares, so `check_state` need only relate them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from numbers import Integral, Real
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from fastmine.core.protocols import KnowsIfFitted

Test = Callable[[Any], bool]

_ALSO: dict[Any, Any] = {int: Integral, float: Real, bool: bool | np.bool_}


def check_declared(value: Any) -> None:
    """An estimator must have all the fitted attributes that it declares. Another class may lack some."""
    kind: type = type(value)
    parts = vars(value)
    for name, fits in _tests_of_parts(kind).items():
        if name not in parts:
            if not hasattr(kind, name) and issubclass(kind, KnowsIfFitted):
                raise ValueError(f"{kind.__name__}.{name} is missing")
        elif not fits(parts[name]) or (name == "classes_" and value.classes_.ndim != 1):
            raise ValueError(f"{kind.__name__}.{name} has the wrong type")


@functools.cache
def _tests_of_parts(kind: type) -> dict[str, Test]:
    """Made once for each class, as reading a type takes much longer than testing a part."""
    if dataclasses.is_dataclass(kind):
        return {field.name: _test_of(field.type) for field in dataclasses.fields(kind)}
    pairs = (pair for base in kind.__mro__[::-1] for pair in inspect.get_annotations(base).items())
    return {name: _test_of(declared) for name, declared in pairs if name.endswith("_")}


def _test_of(declared: Any) -> Test:
    origin, inner = get_origin(declared) or declared, get_args(declared)
    if origin in (Union, UnionType):
        options = list(map(_test_of, inner))
        return lambda part: any(fits(part) for fits in options)
    if origin is Any or not isinstance(origin, type):
        return lambda _: True
    if origin is np.ndarray:
        return lambda part: isinstance(part, np.ndarray) and part.ndim > 0
    if origin is dict and inner:
        key_fits, item_fits = map(_test_of, inner)
        return lambda part: isinstance(part, dict) and all(map(key_fits, part)) and all(map(item_fits, part.values()))
    if inner and inner[0] is not Any and (origin is list or inner[1:] == (...,)):
        item_fits = _test_of(inner[0])
        container: Any = origin
        return lambda part: isinstance(part, container) and all(map(item_fits, part))
    kinds = origin, _ALSO.get(origin, origin)
    return lambda part: isinstance(part, kinds)
