"""Operations on arrays, and on named tuples of arrays, whose first axis is that of nodes."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

Record = TypeVar("Record", bound=tuple[Any, ...])


def take(record: Record, nodes: Any) -> Record:
    """Indexes each array, also those of nested tuples."""
    return type(record)(*(take(field, nodes) if isinstance(field, tuple) else field[nodes] for field in record))


def join(records: Sequence[Record]) -> Record:
    """Concatenates each array, also those of nested tuples."""
    fields = zip(*records, strict=True)
    return type(records[0])(
        *(join(parts) if isinstance(parts[0], tuple) else np.concatenate(parts) for parts in fields)
    )


def matvec(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def residual_weights(equations: np.ndarray) -> np.ndarray:
    """The vectors whose product with a row [1, terms..., target] is its residual."""
    return np.concatenate([-equations, np.ones((*equations.shape[:-1], 1))], axis=-1)
