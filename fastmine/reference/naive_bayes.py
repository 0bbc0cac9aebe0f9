"""Naive Bayes, a column and a class at a time. A hole is NaN, and so is a category that training did not see."""

import numpy as np


def joint_log_probabilities(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, nominal: np.ndarray, queries: np.ndarray, alpha: float = 1.0
) -> np.ndarray:
    """ln P(class) + ln P(query | class), by query and class, with empirical priors."""
    classes = np.unique(y)
    joint = np.tile(np.log([weights[y == label].sum() / weights.sum() for label in classes]), (len(queries), 1))
    for column, asked in enumerate(queries.T):
        known = ~np.isnan(X[:, column]) & (weights > 0)
        levels = np.unique(X[known, column])
        for index, label in enumerate(classes):
            values, own = X[known & (y == label), column], weights[known & (y == label)]
            if nominal[column]:
                for level in levels:
                    chance = (own[values == level].sum() + alpha) / (own.sum() + alpha * len(levels))
                    joint[asked == level, index] += np.log(chance)
            else:
                mean = np.average(values, weights=own)
                variance = np.average((values - mean) ** 2, weights=own)
                joint[:, index] -= np.nan_to_num((asked - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
    return joint
