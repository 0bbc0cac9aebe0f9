"""Checks of parameters. Each returns the value, or raises an error that names the parameter and what it takes."""

import inspect
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

_MOST_CAPACITY = 100_000_000


class ParameterError(ValueError, TypeError):
    """A parameter has a wrong value or type. It is both errors, as scikit-learn's is."""


def refuse(name: str, value: Any, wanted: str) -> NoReturn:
    raise ParameterError(f"{name} must be {wanted}, not {value!r}.")


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, Integral)) and not isinstance(value, bool)  # the plain type is quicker to test


def is_number(value: Any) -> bool:
    return isinstance(value, (float, int, Real)) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # an integer beyond float64
        return False


def choice(name: str, value: Any, options: Collection[str | None]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in options:
        refuse(name, value, " or ".join(map(repr, options)))
    return value


def refuse_unknown(subject: str, given: Collection[str], function: Callable[..., Any], n_fixed: int) -> None:
    """Refuses the names that are not among a function's parameters after its first `n_fixed`."""
    known = list(inspect.signature(function).parameters)[n_fixed:]
    if unknown := set(given).difference(known):
        raise ParameterError(f"{subject} has no option {min(unknown)!r}. It takes {', '.join(known) or 'none'}.")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "True or False")
    return bool(value)


def integer(name: str, value: Any, least: int) -> int:
    if not is_integer(value) or value < least:
        refuse(name, value, f"an integer of at least {least}")
    return int(value)


def capacity(name: str, value: Any, least: int) -> int:
    """An integer that sets the length of arrays."""
    if integer(name, value, least) > _MOST_CAPACITY:
        refuse(name, value, f"at most {_MOST_CAPACITY:,}")
    return int(value)


def number(name: str, value: Any, least: float, most: float = math.inf, *, strict: bool = False) -> float:
    """A finite number in [least, most], or in (least, most) if `strict`."""
    inside = is_number(value) and _is_finite(value) and least <= value <= most
    if not inside or (strict and value in (least, most)):
        lower = f"above {least:g}" if strict else f"of at least {least:g}"
        upper = "" if most == math.inf else f" and {'below' if strict else 'at most'} {most:g}"
        refuse(name, value, f"a number {lower}{upper}")
    return float(value)


def seed(random_state: Any) -> int:
    """63 bits to key random streams with, from None, an integer, or either of NumPy's generators."""
    if is_integer(random_state) and random_state >= 0:
        return int(random_state) % 2**63
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        from sklearn.utils import check_random_state  # here, as reading a file needs no scikit-learn

        return int(check_random_state(random_state).randint(2**63, dtype=np.int64))
    refuse("random_state", random_state, "None, an integer of at least 0, or a NumPy generator")
