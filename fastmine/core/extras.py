"""Libraries that only some features need."""

import importlib
from typing import Any


class MissingExtraError(ImportError):
    pass


def require(module: str, extra: str) -> Any:
    """Imports `module`, or says how to install the extra that holds it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs {module}, from the "{extra}" extra. In a clone of fastmine, run: pip install ".[{extra}]"'
        ) from error
