"""`fastmine fit --prune`."""

from typing import Any

import click

from fastmine.catalogue import MODELS
from fastmine.core.protocols import Prunable

METHODS = ("none", "auto", "cost_complexity", "reduced_error", "pessimistic", "mdl")
_PRUNE_THEMSELVES = ("c45", "model-tree")  # their parameter `prune` is a flag


def plan(model: str, choice: str | None) -> tuple[tuple[str, ...], str | None]:
    """What `--prune` means for a model: settings of its parameters, and a method to prune by once it is fitted."""
    method = None if choice in ("none", "auto") else choice
    if choice is not None and MODELS[model].is_cart:
        return ("prune=auto" if choice == "auto" else "prune=none",), method
    if method is None and choice is not None and model in _PRUNE_THEMSELVES:
        return (f"prune={choice == 'auto'}",), None
    if choice == "auto":
        raise click.UsageError(f"{model} has no pruning of its own. For a tree, choose from {', '.join(METHODS[2:])}.")
    return (), method


def fit_and_prune(estimator: Any, X: Any, y: Any, method: str) -> Any:
    from fastmine.tree import post_pruning

    if not isinstance(estimator, Prunable):
        raise click.UsageError(f"--prune takes a decision tree, which a {type(estimator).__name__} is not.")
    return post_pruning.fit_and_prune(estimator, method, post_pruning.PruningRows(X, y, None))
