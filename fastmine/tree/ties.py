"""Which column wins a tie. Small nodes tie all the time, so the choice shapes much of a full tree."""

import numpy as np

_TIED = 1e-9  # of the root's cost


def column_order(scores: np.ndarray, root_cost: float) -> np.ndarray:
    """The columns from the best score at the root to the worst. Those that tie there keep the table's order."""
    scores = np.minimum(scores, 2 * root_cost)  # a column that cannot split has an infinite score
    order = np.argsort(scores)
    ranks = np.empty(len(scores), np.int64)
    ranks[order] = np.cumsum(np.diff(scores[order], prepend=0.0) > _TIED * root_cost)
    return np.argsort(ranks, kind="stable")
