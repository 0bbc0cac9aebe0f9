"""The least gain that a split needs to be among the best `max_leaf_nodes - 1`."""

import numpy as np
from numpy.typing import ArrayLike


class GainFloor:
    """Best-first growth makes splits in order of priority, which is the least gain on the path to a split.

    So once enough splits for `max_leaves` are known to have some priority, none that gains less will be made. That
    holds in whatever order the nodes are searched.
    """

    def __init__(self, max_leaves: int) -> None:
        self._n_splits = max_leaves - 1
        self._best = np.empty(0)  # the highest priorities so far, in ascending order

    def raised(self, min_gain: float, priorities: ArrayLike) -> float:
        """The least gain worth growing, now that splits of these priorities have been made too."""
        self._best = np.sort(np.append(self._best, priorities))[-self._n_splits :]
        if len(self._best) < self._n_splits:
            return min_gain
        return max(min_gain, float(self._best[0]) * (1 - 1e-9))
