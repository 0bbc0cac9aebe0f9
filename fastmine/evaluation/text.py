"""The figures of results, as text and as JSON. One that is missing is left blank."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from fastmine.core.text import one_line


def figure(value: float) -> str:
    if pd.isna(value):
        return ""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:#.4g}".rstrip(".")


def count(value: Any) -> str:
    return "" if pd.isna(value) else str(value)


def interval(lower: float, upper: float) -> str:
    return "" if pd.isna(lower) else f"{figure(lower)} to {figure(upper)}"


def duration(seconds: float) -> str:
    if pd.isna(seconds):
        return ""
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def size(n_bytes: Any) -> str:
    if pd.isna(n_bytes):
        return ""
    return f"{n_bytes / 1e3:.1f} kB" if n_bytes < 1e6 else f"{n_bytes / 1e6:,.1f} MB"


def plain(value: Any) -> Any:
    """What strict JSON can hold: None stands for a missing or infinite number."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if value is None or value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value if isinstance(value, str | int | float) else str(value)


def positive_class(label: Any) -> str:
    """The end of a title."""
    return "" if label is None else f", with {label!r} as the positive class"


def threshold(label: Any, value: float, is_probability: bool) -> str:
    if value == math.inf:
        return f"It costs least never to predict {label!r}."
    score = "probability" if is_probability else "score"
    return f"It costs least to predict {label!r} where its {score} is at least {value:.6g}."


def prepared(preparations: Mapping[str, str | None]) -> list[str]:
    """A sentence for each preparation, with the models that were given it."""
    names: dict[str, list[str]] = {}
    for name, steps in preparations.items():
        if steps:
            names.setdefault(steps, []).append(name)
    return [one_line(f"Prepared within each fold for {', '.join(own)}: {steps}.") for steps, own in names.items()]


def failures(errors: dict[str, str]) -> list[str]:
    return [one_line(f"{name} failed. {' '.join(error.split())}") for name, error in errors.items()]


def advice(comparison: Any) -> list[str]:
    """Why a comparison is not ranked by accuracy, or the best model's threshold."""
    best = comparison.evaluations.get(comparison.best)
    if best is not None and best.threshold is not None:
        return [f"With {best.model}: {threshold(best.positive_class, best.threshold, best._has_probabilities)}"]
    if best is None or best._rare_share is None or best.scoring not in ("AUC", "balanced_accuracy"):
        return []
    return [
        f"Ranked by {best.scoring}, on which guessing scores 0.5: one class has only {best._rare_share:.1%} of the "
        "rows, so accuracy hardly tells models apart."
    ]
