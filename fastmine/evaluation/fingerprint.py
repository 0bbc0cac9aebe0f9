"""A digest of data, models and settings that is the same in every process, and changes with any of them."""

import hashlib
import pickle
import sys
import types
from typing import Any

import numpy as np
import pandas as pd

_CONSTANTS = (bool, int, float, str, bytes, tuple, types.NoneType)


def fingerprint(*values: Any) -> str:
    """Raises `ValueError` for what cannot be told apart, such as an open connection."""
    digest = hashlib.sha256()
    try:
        _Describer(types.SimpleNamespace(write=digest.update)).dump(values)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(str(error)) from error
    return digest.hexdigest()


class _Describer(pickle.Pickler):
    """Pickle knows code by its name alone. This adds a library's version, and the instructions of any other code.

    What it writes is only hashed, and never loaded.
    """

    def __init__(self, file: Any) -> None:
        super().__init__(file, 4)
        self.fast = True  # no references to earlier objects, which would tell equal values apart
        self._described: set[Any] = set()

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:  # which every description below names
            return NotImplemented
        if isinstance(value, type | types.FunctionType):
            parts = self._code(value)
        elif isinstance(value, types.CodeType):
            parts = [value.co_code, value.co_consts, value.co_names]
        elif isinstance(value, pd.DataFrame):
            parts = [column for _, column in value.items()]
        elif isinstance(value, pd.Series):
            parts = [value.name, value.dtype, np.asarray(value.index), np.asarray(value)]
        elif isinstance(value, pd.CategoricalDtype):
            parts = [np.asarray(value.categories), value.ordered]
        else:
            return NotImplemented
        return tuple, (parts,)

    def _code(self, value: Any) -> list[Any]:
        package = str(value.__module__).partition(".")[0]
        version = getattr(sys.modules.get(package), "__version__", None)
        parts = [value.__module__, value.__qualname__, version]
        # A package that is being worked on changes under one version.
        is_installed = "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))
        is_released = package in (*sys.stdlib_module_names, "fastmine") or (is_installed and version is not None)
        if (is_released and "<locals>" not in value.__qualname__) or value in self._described:
            return parts
        self._described.add(value)
        if isinstance(value, type):
            members = {name: getattr(one, "fget", getattr(one, "__func__", one)) for name, one in vars(value).items()}
            kept = {name: one for name, one in members.items() if isinstance(one, (types.FunctionType, *_CONSTANTS))}
            return [*parts, value.__bases__, {name: one for name, one in kept.items() if name != "__firstlineno__"}]
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        used = [one.__name__ if isinstance(one, types.ModuleType) else one for one in used]
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return [*parts, value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used]


def _names(code: types.CodeType) -> list[str]:
    """Those that it, or a function inside it, may look up among the globals."""
    inner = [name for one in code.co_consts if isinstance(one, types.CodeType) for name in _names(one)]
    return [*code.co_names, *inner]
