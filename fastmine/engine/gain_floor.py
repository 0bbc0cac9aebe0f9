"""What spares a tree with `max_leaf_nodes` from being grown in full, in whatever order its nodes are searched."""

import numpy as np
from numpy.typing import ArrayLike


class GainFloor:
    """Best-first growth reaches a split no sooner than its priority, the least gain on the way to it, allows.

    So once enough splits for `max_leaves` are known to be reached at some gain, no smaller gain is worth growing.
    """

    def __init__(self, max_leaves: int) -> None:
        self._n_splits, self._best = max_leaves - 1, np.empty(0)

    def raised(self, min_gain: float, priorities: ArrayLike) -> float:
        """The least gain worth growing, now that splits of these priorities have been made too."""
        self._best = np.sort(np.append(self._best, priorities))[-self._n_splits :]
        return max(min_gain, float(self._best[0]) * (1 - 1e-9)) if len(self._best) == self._n_splits else min_gain
