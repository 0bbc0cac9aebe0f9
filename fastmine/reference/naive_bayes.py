"""Naive Bayes, a column and a class at a time. Missing values and unseen categories are NaN."""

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


def multinomial_joint_log_probabilities(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, queries: np.ndarray, alpha: float = 1.0
) -> np.ndarray:
    """The same for rows of counts, without the multinomial coefficient, which all classes share."""
    joint = []
    for label in np.unique(y):
        counts = weights[y == label] @ np.nan_to_num(X[y == label]) + alpha
        prior = weights[y == label].sum() / weights.sum()
        joint.append(np.log(prior) + np.nan_to_num(queries) @ np.log(counts / counts.sum()))
    return np.column_stack(joint)


def shrunk_chances(codes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """P(category | class) for a column of many rare categories, by empirical Bayes."""
    counts = np.array([[np.sum((codes == code) & (y == label)) for label in np.unique(y)] for code in np.unique(codes)])
    (n_categories, n_classes), sizes = counts.shape, counts.sum(axis=1, keepdims=True)
    priors = counts.sum(axis=0) / len(y)
    chi_square = ((counts - sizes * priors) ** 2 / (sizes * priors)).sum()
    correlation = (chi_square / (n_classes - 1) - (n_categories - 1)) / (len(y) - n_categories)
    prior_rows = 1 / np.clip(correlation, 1e-100, 0.5) - 1
    joint = sizes * (counts + prior_rows * priors) / (sizes + prior_rows)
    return joint / joint.sum(axis=0)
