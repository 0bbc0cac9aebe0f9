"""`fastmine fit --prune`."""

from typing import Any

import click

METHODS = ("cost_complexity", "reduced_error", "pessimistic", "mdl")


def fit_and_prune(estimator: Any, X: Any, y: Any, method: str) -> Any:
    """Reduced-error pruning holds out a third of the rows, always the same ones."""
    from sklearn.model_selection import train_test_split

    if not hasattr(estimator, "pruned"):
        raise click.UsageError(f"--prune takes a decision tree, which a {type(estimator).__name__} is not.")
    rows = (X, y) if method == "cost_complexity" else ()
    if method == "reduced_error":
        X, X_held, y, y_held = train_test_split(X, y, test_size=1 / 3, random_state=0)
        rows = X_held, y_held
    return estimator.fit(X, y).pruned(method, *rows)
