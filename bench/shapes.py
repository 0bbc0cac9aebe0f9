"""Tables of the shapes that users bring and that nothing was tuned to. Each differs from the plain one in one way."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

N_SIGNALS = 5  # the first columns, on which the targets depend


class Shape(NamedTuple):
    rows: int = 100_000
    columns: int = 20
    classes: int = 3
    form: str = "array"  # or "fortran", "float32", "pandas", "polars"
    twist: str = ""  # "rare", "ties", "sorted", "missing", "text" or "weights"


SIZES = {"100": 100, "10k": 10_000, "1M": 1_000_000}
SHAPES = {
    f"{size} {form}": Shape(rows, form=form) for size, rows in SIZES.items() for form in ("array", "pandas", "polars")
} | {
    "2,000 columns": Shape(5000, 2000),
    "200 classes": Shape(classes=200),
    "1% class": Shape(classes=2, twist="rare"),
    "heavy ties": Shape(twist="ties"),
    "sorted": Shape(twist="sorted"),
    "30% missing": Shape(twist="missing"),
    "10,000 levels": Shape(form="pandas", twist="text"),
    "weights": Shape(twist="weights"),
    "float32": Shape(form="float32"),
    "Fortran order": Shape(form="fortran"),
}


class Sample(NamedTuple):
    X: Any  # as a user hands it over
    labels: np.ndarray  # classes 0, 1, ...
    target: np.ndarray  # numeric
    weights: np.ndarray | None


@functools.lru_cache(4)  # a shape, and the fewer rows of it that slow peers get
def make(shape, seed=0):
    """Normal columns, and targets that are a noisy, mildly curved function of the first five.

    For other sizes, pass `SHAPES[name]._replace(rows=...)`. Another seed draws more rows of the same population.
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((shape.rows, shape.columns))
    if shape.twist == "ties":  # three values a column, of which one fills 87% of the cells
        X = np.trunc(X / 1.5).clip(-1, 1) + 0.0
    signals = X[:, :N_SIGNALS]
    target = signals @ np.linspace(1, 0.2, signals.shape[1]) + X[:, 0] * X[:, 1] / 2 + rng.normal(0, 0.5, len(X))
    if shape.twist == "sorted":  # by the target, and every column but the signals is in order too
        order = np.argsort(target)
        X, target = X[order], target[order]
        X[:, N_SIGNALS:].sort(axis=0)
    shares = [0.99] if shape.twist == "rare" else np.arange(1, shape.classes) / shape.classes
    labels = np.searchsorted(np.quantile(target, shares), target)
    if shape.twist == "missing":
        X[rng.random(X.shape) < 0.3] = np.nan
    weights = rng.uniform(0.1, 3, len(X)) if shape.twist == "weights" else None
    return Sample(_in_form(X, shape), labels, target, weights)


def as_numbers(X):
    """For a peer that takes no text: integer codes in its place, the quickest encoding. Missing values stay."""
    text = X.select_dtypes(exclude="number").columns if isinstance(X, pd.DataFrame) else []
    return X.assign(**{name: pd.factorize(X[name], sort=True)[0] for name in text}) if len(text) else X


def _in_form(X, shape):
    if shape.form in ("pandas", "polars"):
        columns = {f"x{number}": column for number, column in enumerate(X.T.copy())}
        if shape.twist == "text":  # one signal and one column of noise, each in 10,000 levels of no telling order
            levels = np.array([f"level {number}" for number in np.random.default_rng(0).permutation(10_000)])
            for name in ("x1", f"x{shape.columns - 1}"):
                columns[name] = levels[(5000 + 5000 * np.tanh(columns[name] * 0.8)).astype(int).clip(0, 9999)]
        if shape.form == "pandas":
            return pd.DataFrame(columns)
        import polars

        return polars.DataFrame(columns)
    return np.asfortranarray(X) if shape.form == "fortran" else X.astype("f4" if shape.form == "float32" else "f8")
