"""Pruning of a fitted estimator: the rows and options that each method takes, and alpha by cross-validation."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv, train_test_split

from fastmine.core import parameters
from fastmine.core.progress import progress
from fastmine.engine import pruning
from fastmine.engine.tree import Tree
from fastmine.table import Table, encode_labels, encode_values, encode_weights
from fastmine.table.sources import take_rows
from fastmine.table.targets import stratified_folds
from fastmine_kernels.engine.pruning import add_losses

FittedAttributes = dict[str, Any]  # the fitted attributes that pruning sets


class PruningRows(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any

    def take(self, chosen: np.ndarray) -> "PruningRows":
        X = self.X.with_rows(chosen) if isinstance(self.X, Table) else take_rows(self.X, chosen)
        weights = self.sample_weight
        return PruningRows(
            X, take_rows(self.y, chosen), weights if np.ndim(weights) == 0 else take_rows(weights, chosen)
        )

    def fit(self, model: Any) -> Any:
        if self.sample_weight is None:
            return model.fit(self.X, self.y)
        return model.fit(self.X, self.y, sample_weight=self.sample_weight)


class _PruningTargets(NamedTuple):
    y: np.ndarray  # numbers, or indices into `classes`
    weights: np.ndarray
    classes: np.ndarray | None


def prune(model: Any, method: str, rows: PruningRows, options: dict[str, Any]) -> FittedAttributes:
    function = _METHODS[parameters.choice("method", method, _METHODS)]
    parameters.refuse_unknown(f"Pruning by {method!r}", options, function, n_fixed=2)
    return function(model, rows, **options)


def fit_and_prune(model: Any, method: str, rows: PruningRows) -> Any:
    """With the default options. Reduced-error pruning holds out a third of the rows, always the same ones."""
    if method != "reduced_error":
        fitted = rows.fit(model)
        return fitted.pruned(method, *rows) if method == "cost_complexity" else fitted.pruned(method)
    n_rows = model._training_table(rows.X).n_rows
    _targets(model, rows, n_rows)  # a bad target or weight is named by its place among all the rows
    train, held_out = train_test_split(np.arange(n_rows), test_size=1 / 3, random_state=0)
    return rows.take(train).fit(model).pruned(method, *rows.take(held_out))


def _cost_complexity(
    model: Any, rows: PruningRows, alpha: float | None = None, cv: Any = 10, standard_errors: float = 0.0
) -> FittedAttributes:
    if alpha is not None:
        _refuse_rows(rows, "A given alpha")
        alpha = parameters.number("alpha", alpha, 0)
        return {"tree_": pruning.prune_by_cost(model.tree_, alpha), "ccp_alpha_": alpha}
    allowance = parameters.number("standard_errors", standard_errors, 0)
    _require_rows(rows, "Choosing alpha needs the training rows: pass X and y, or else alpha.")
    targets = _targets(model, rows, model._query_table(rows.X).n_rows)
    alphas = np.unique(np.append(pruning.pruning_path(model.tree_).alphas, 0.0))
    # Each subtree is tried at the geometric middle of its range of alpha.
    probes = np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), np.inf)
    folds, losses, sizes = _folds(cv, targets), [], []
    with progress("pruning", len(folds)) as advance:
        for train, test in folds:
            fold = rows.take(train).fit(clone(model))
            held_out = _PruningTargets(targets.y[test], targets.weights[test], targets.classes)
            by_node, unit = _node_losses(fold, fold.apply(rows.take(test).X), held_out)
            sizes.append(held_out.weights.sum())
            losses.append(pruning.losses_by_alpha(fold.tree_, by_node, probes) / sizes[-1] * unit * unit)
            advance(1)
    mean = np.average(losses, axis=0, weights=sizes)
    best = mean.argmin()
    standard_error = math.hypot(*(np.array(losses)[:, best] - mean[best])) / math.sqrt(
        len(folds) * max(len(folds) - 1, 1)
    )
    alpha = float(alphas[mean <= mean[best] + allowance * standard_error + 1e-12 * mean.max()][-1])
    state = {"ccp_alpha_": alpha, "cv_alphas_": alphas, "cv_losses_": mean}
    return state | {"tree_": pruning.prune_by_cost(model.tree_, alpha)}


def _reduced_error(model: Any, rows: PruningRows) -> FittedAttributes:
    _require_rows(rows, "Reduced-error pruning needs rows that the tree was not fitted on: pass X and y.")
    leaves = model.apply(rows.X)
    targets = _targets(model, rows, len(leaves))
    if targets.classes is not None and not pd.Index(targets.classes).isin(model.classes_).any():
        raise ValueError(f"y holds none of the classes that the tree knows, such as {model.classes_.tolist()[0]!r}.")
    return {"tree_": pruning.prune_by_losses(model.tree_, _node_losses(model, leaves, targets)[0])}


def _pessimistic(model: Any, rows: PruningRows, confidence: float = pruning.DEFAULT_CONFIDENCE) -> FittedAttributes:
    return {"tree_": pruning.prune_pessimistic(_classification_tree(model, rows), pruning.check_confidence(confidence))}


def _mdl(model: Any, rows: PruningRows) -> FittedAttributes:
    return {"tree_": pruning.prune_by_mdl(_classification_tree(model, rows))}


_METHODS: dict[str, Callable[..., FittedAttributes]] = {
    "cost_complexity": _cost_complexity,
    "reduced_error": _reduced_error,
    "pessimistic": _pessimistic,
    "mdl": _mdl,
}


def _classification_tree(model: Any, rows: PruningRows) -> Tree:
    """The tree, for a method that needs only its counts of classes."""
    if not is_classifier(model):
        raise parameters.ParameterError(
            "This method counts wrong classes. For a regression tree, use 'cost_complexity' or 'reduced_error'."
        )
    _refuse_rows(rows, "This method")
    return model.tree_


def _require_rows(rows: PruningRows, message: str) -> None:
    if rows.X is None or rows.y is None:
        raise ValueError(message)


def _refuse_rows(rows: PruningRows, subject: str) -> None:
    if any(part is not None for part in rows):
        raise ValueError(f"{subject} needs only the fitted tree. Leave out X, y and sample_weight.")


def _targets(model: Any, rows: PruningRows, n_rows: int) -> _PruningTargets:
    if is_classifier(model):
        classes, y = encode_labels(rows.y, n_rows)
        class_weight = model.get_params(deep=False).get("class_weight")
        weights = encode_weights(rows.sample_weight, n_rows, class_weight, (classes, y))
    else:
        classes, y = None, encode_values(rows.y, n_rows)
        weights = encode_weights(rows.sample_weight, n_rows)
    return _PruningTargets(y, np.ones(n_rows) if weights is None else weights, classes)


def _folds(cv: Any, targets: _PruningTargets) -> list[tuple[np.ndarray, np.ndarray]]:
    """A number of folds deals the rows out in turn, by class or value, and within those in a fixed random order."""
    places = np.arange(len(targets.y))
    if parameters.is_number(cv) or isinstance(cv, bool) or cv is None:
        rows = np.flatnonzero(targets.weights)
        if parameters.integer("cv", cv, 2) > len(rows):
            parameters.refuse("cv", cv, f"at most the number of rows, {len(rows)}")
        folds = stratified_folds(targets.y[rows], cv, np.random.default_rng(0))
        return [(rows[folds != fold], rows[folds == fold]) for fold in range(cv)]
    splits = [(places[train], places[test]) for train, test in check_cv(cv).split(places, targets.y)]
    splits = [(train, test) for train, test in splits if targets.weights[test].any()]
    if not splits:
        raise ValueError("cv holds out no row of positive weight.")
    return splits


def _node_losses(model: Any, leaves: np.ndarray, targets: _PruningTargets) -> tuple[np.ndarray, float]:
    """Each node's errors, or squared errors, on the rows that pass it, and the unit of an error."""
    tree, unit = model.tree_, 1.0
    if targets.classes is None:
        largest = max(abs(targets.y).max(), abs(tree.value).max())
        unit = math.ldexp(0.5, math.frexp(largest)[1])  # a power of two that keeps the squares in range
        answers, y = tree.value.ravel() / unit, targets.y / unit
    else:
        answers = pd.Index(targets.classes).get_indexer(pd.Index(model.classes_)).astype(float)[tree.best_class]
        y = targets.y.astype(float)
    losses = np.zeros(tree.node_count)
    add_losses(tree.parent, answers, leaves, y, targets.weights, targets.classes is None, losses)
    return losses, unit
