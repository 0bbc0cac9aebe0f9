"""What a large table changes: the default models, and how many folds are fitted at once."""

import contextlib
import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from scipy import sparse

from fastmine import catalogue
from fastmine.core import parameters
from fastmine.core.protocols import HasShape
from fastmine.evaluation.rows import EvaluationData

# The rows that a default forest's trees draw, in all and each. A regression tree searches every column, and is larger.
_FOREST_DRAWS = {"classification": 10_000_000, "regression": 5_000_000}
_TREE_DRAWS = 200_000
# With more columns, a search for neighbours compares nearly all pairs of rows. So many cells of pairs take a minute.
_FEW_COLUMNS, _MOST_PAIRED_CELLS = 12, 10**13

# Generous guesses at what a fit holds: a copy of its rows and their sorted lists, and a full tree for each member.
_BYTES_PER_CELL, _BYTES_PER_ROW, _BYTES_PER_MEMBER_ROW = 32, 256, 32
_MEMORY_SHARE = 0.5
_MEMORY_IF_UNKNOWN = 8 << 30
_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


class DefaultModels(NamedTuple):
    models: dict[str, Any]
    note: str | None  # how they differ from those for a small table


def default_models(task: str, tables: Iterable[Any]) -> DefaultModels:
    """The usual models, cut down where the largest of the tables would take them many times as long as the others."""
    models, shapes, changes = catalogue.default_models(task), list(map(_shape, tables)), []
    n_rows, forest = max(rows for rows, _ in shapes), models["forest"]
    if (n_trees := _FOREST_DRAWS[task] // max(1, min(n_rows, _TREE_DRAWS))) < forest.n_estimators:
        settings = {"n_estimators": n_trees} | ({"max_samples": _TREE_DRAWS} if n_rows > _TREE_DRAWS else {})
        forest.set_params(**settings)
        changes.append("forest has " + " and ".join(f"{name}={value}" for name, value in settings.items()))
    if any(columns > _FEW_COLUMNS and rows * rows * columns > _MOST_PAIRED_CELLS for rows, columns in shapes):
        del models["knn"]
        changes.append("knn is left out")
    note = f"For so many rows, {', and '.join(changes)}. Models that you name run in full."
    return DefaultModels(models, note if changes else None)


def _shape(X: Any) -> tuple[int, int]:
    """Whatever is no table is refused later."""
    if isinstance(X, HasShape) and len(X.shape) == 2 and all(isinstance(side, int) for side in X.shape):
        return X.shape[0], X.shape[1]
    return len(X) if isinstance(X, list | tuple) else 0, 1


def has_room_for(n_fits: int, model: Any, data: EvaluationData) -> bool:
    """Whether so many of fastmine's models can be fitted at once."""
    counts = [count for name, count in model.get_params().items() if name.rpartition("__")[2] == "n_estimators"]
    n_members = math.prod(map(int, filter(parameters.is_integer, counts)))  # a wrong one is refused by `fit`
    n_cells = data.X.nnz if sparse.issparse(data.X) else data.n_cells
    one_fit = n_cells * _BYTES_PER_CELL + data.n_rows * (_BYTES_PER_ROW + n_members * _BYTES_PER_MEMBER_ROW)
    return bool(n_fits * one_fit <= _MEMORY_SHARE * usable_memory())


def usable_memory() -> int:
    """In bytes: the machine's, or the limit of a container or of `ulimit -v`."""
    if sys.platform == "win32":
        return _MEMORY_IF_UNKNOWN
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(path.read_text()))
    return min((limit for limit in limits if limit > 0), default=_MEMORY_IF_UNKNOWN)
