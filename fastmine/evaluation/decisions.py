"""A decision between two classes: which is positive, what mistakes cost, and the threshold that costs least.

A model's score for a row is its probability of the positive class or, failing that, its decision function. The row is
called positive if the score is at least the threshold.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.protocols import gives_probabilities
from fastmine.evaluation.rows import EvaluationData

RARE_SHARE = 0.2  # below it, accuracy mostly measures the commoner class
_INNER_FOLDS = 5


class DecisionOptions(NamedTuple):
    """As the user gave them."""

    positive_class: Any = None
    costs: Any = None
    ranks: bool = False  # whether models are compared, so that the default score must tell them apart

    @property
    def given(self) -> bool:
        return self.positive_class is not None or self.costs is not None


class Decision(NamedTuple):
    positive: int  # an index into the classes
    costs: np.ndarray | None = None  # by actual and predicted class, the negative one first


def make_decision(classes: np.ndarray | None, default: int, positive_class: Any, costs: Any) -> Decision:
    if classes is None or len(classes) != 2:
        held = "numbers" if classes is None else f"{len(classes):,} class(es)"
        raise ValueError(f"A positive class, costs and scores such as AUC need two classes. The target holds {held}.")
    positive = default if positive_class is None else class_index(classes, positive_class, "The positive class")
    if costs is None:
        return Decision(positive)
    order = [1 - positive, positive]
    return Decision(positive, _cost_matrix(costs, classes)[np.ix_(order, order)])


def rarer_class(data: EvaluationData) -> int:
    return int(np.count_nonzero(data.truth) <= data.n_rows / 2)


def rare_share(data: EvaluationData) -> float | None:
    """The share of the rarer of two classes, if it is rare."""
    if data.classes is None or len(data.classes) != 2:
        return None
    share = float(np.average(data.truth == rarer_class(data), weights=data.weights))
    return share if share < RARE_SHARE else None


def class_index(classes: np.ndarray, label: Any, role: str) -> int:
    """The label may also be a class written as text, as on the command line."""
    labels = classes.tolist()
    found = [at for at, own in enumerate(labels) if np.ndim(label) == 0 and (own == label or str(own) == label)]
    if not found:
        raise parameters.ParameterError(f"{role} must be {' or '.join(map(repr, labels))}, not {label!r}.")
    return found[0]


def _cost_matrix(costs: Any, classes: np.ndarray) -> np.ndarray:
    """By actual and predicted class, in the order of `classes`."""
    wanted = "a dict of what it costs to miss each class, or a 2 x 2 matrix by actual and predicted class"
    if isinstance(costs, Mapping):
        missed = {class_index(classes, label, "A class with a cost"): cost for label, cost in costs.items()}
        table: Any = [[0, missed.get(0, 1)], [missed.get(1, 1), 0]]
    elif isinstance(costs, pd.DataFrame):
        lines, columns = ([class_index(classes, own, "A class with a cost") for own in axis] for axis in costs.axes)
        table = costs.to_numpy()[np.ix_(np.argsort(lines), np.argsort(columns))]
    else:
        table = costs
    try:
        matrix = np.array(table, np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (2, 2) or not np.isfinite(matrix).all():
        parameters.refuse("costs", costs, wanted)
    if matrix[0, 1] <= matrix[0, 0] or matrix[1, 0] <= matrix[1, 1]:
        raise parameters.ParameterError("A mistake must cost more than the right answer. Give gains as negative costs.")
    return matrix


def positive_scores(model: Any, X: Any, n_rows: int, data: EvaluationData, positive: int) -> np.ndarray:
    """The higher, the likelier the positive class. A model that gives only classes scores 0 or 1."""
    assert data.classes is not None
    if has_probabilities(model):
        return data.encode_probabilities(model, X, n_rows)[:, positive].clip(0, 1)
    if hasattr(model, "decision_function") and len(getattr(model, "classes_", ())) == 2:
        scores = np.ravel(model.decision_function(X))
        if len(scores) != n_rows or not np.isfinite(scores).all():
            raise ValueError("The model's decision_function did not give a finite number for each row.")
        return scores if model.classes_[1] == data.classes[positive] else -scores
    return (data.encode_predictions(model.predict(X), n_rows) == positive).astype(np.float64)


def has_probabilities(model: Any) -> bool:
    return gives_probabilities(model) and hasattr(model, "classes_")


def best_threshold(actual: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, costs: np.ndarray) -> float:
    """The threshold with the least cost on these rows, midway between two of their scores."""
    values, places = np.unique(scores, return_inverse=True)
    extra = (costs[:, 1] - costs[:, 0])[actual.astype(np.intp)]  # of calling a row positive
    extra = np.bincount(places, extra if weights is None else extra * weights)
    first = int(np.argmin(np.append(np.cumsum(extra[::-1])[::-1], 0)))  # the lowest score that is called positive
    if first == 0:
        return 0.0 if values[0] >= 0 else -np.inf
    if first == len(values):
        return 1.0 if values[-1] < 1 else np.inf
    middle = values[first - 1] / 2 + values[first] / 2
    return float(middle if middle > values[first - 1] else values[first])


def inner_threshold(
    scores_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
    train: np.ndarray,
    data: EvaluationData,
    groups: np.ndarray | None,
    decision: Decision,
    seed: int,
) -> float:
    """The best threshold by a cross-validation within a fold's training rows, so that its test rows play no part.

    `scores_of(train, test)` fits a model to some rows and scores others.
    """
    assert decision.costs is not None
    actual = data.truth[train] == decision.positive
    # A group stays in one inner fold, and so do the copies of a row in a bootstrap sample.
    units = np.unique(train if groups is None else groups[train], return_inverse=True)[1]
    if (n_units := units.max() + 1) < 2:
        raise ValueError(
            "A threshold is chosen within each fold's training rows, which need at least 2 rows or groups."
        )
    order = np.lexsort((np.random.default_rng(seed).random(n_units), np.bincount(units, actual)))
    inner = np.argsort(order)[units] % _INNER_FOLDS  # dealt in turn, so that each gets its share of positives
    scores = np.empty(len(train))
    for fold in range(min(n_units, _INNER_FOLDS)):
        scores[inner == fold] = scores_of(train[inner != fold], train[inner == fold])
    return best_threshold(actual, scores, None if data.weights is None else data.weights[train], decision.costs)
