"""PRISM, straight from its definition. `X` holds whole-number codes, and `y` class indices."""

import numpy as np


def prism(X: np.ndarray, y: np.ndarray) -> list[tuple[int, list[tuple[int, int]]]]:
    """Each rule's class, and the column and code of each condition. Classification information rises with the share."""
    rules = []
    for label in np.unique(y).tolist():
        left = np.ones(len(y), bool)
        while (y[left] == label).any():
            covered = left
            conditions: list[tuple[int, int]] = []
            while (y[covered] != label).any():
                options = {
                    (c, code): covered & (x == code) for c, x in enumerate(X.T) for code in np.unique(x[covered])
                }
                merits = {
                    pair: (np.mean(y[rows] == label), rows.sum())
                    for pair, rows in options.items()
                    if (rows != covered).any()
                }
                if not merits:
                    conditions = conditions or list(options)
                    break
                conditions.append(max(merits, key=merits.__getitem__))
                covered = options[conditions[-1]]
            rules.append((label, conditions))
            left = left & ~covered
    return rules
