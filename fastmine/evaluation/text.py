"""The figures of results, as text and as JSON. One that is missing is left blank."""

import math
from typing import Any

import pandas as pd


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
