"""Which column wins a tie. Small nodes tie all the time, so the choice shapes much of a full tree."""

import numpy as np

# Shares of the root's cost. Columns that gain less than the first count as tied, which spares a full scan of each.
WEAK_GAIN = 1e-3
_TIED = 1e-9


def column_order(scores: np.ndarray, root_cost: float) -> np.ndarray:
    """The columns from the best score at the root to the worst. Those that tie there keep the table's order."""
    scores = np.minimum(scores, root_cost * (1 - WEAK_GAIN))
    order = np.argsort(scores)
    ranks = np.empty(len(scores), np.int64)
    ascending = scores[order]
    ranks[order[0]] = 0
    ranks[order[1:]] = np.cumsum(ascending[1:] - ascending[:-1] > _TIED * root_cost)
    return np.argsort(ranks, kind="stable")
