"""A linear equation as text, in the user's own names and units. It depends on nothing but the columns."""

from collections.abc import Iterable
from typing import NamedTuple

from fastmine.core.text import signed_sum
from fastmine.table import Column

NEW_LINE = "\n    "
_LINE_WIDTH = 100
_DAY = 86400.0


class Term(NamedTuple):
    """`coefficient * (x - origin) ** power` for encoded values x, or `coefficient` for the categories `codes`."""

    column: Column
    coefficient: float
    codes: tuple[int, ...] = ()
    origin: float = 0.0
    power: int = 1
    missing: bool = False  # the coefficient is for the rows where the column is missing


def format_equation(target: str, intercept: float, terms: Iterable[Term], digits: int = 6, separator: str = " ") -> str:
    """Such as `price = 3 + 0.5 * area - 2 * [town = Ely]`, without the terms whose coefficient is zero."""
    parts = [(intercept, "")] + [_in_user_units(term) for term in terms]
    parts = [part for part in parts if part[0] != 0] or [(0.0, "")]
    return f"{target} = {signed_sum(parts, digits, separator)}"


def on_one_line_if_short(wrapped: str) -> str:
    """Of an equation whose separator is `NEW_LINE`."""
    flat = wrapped.replace(NEW_LINE, " ")
    return flat if len(flat) <= _LINE_WIDTH else wrapped


def readable_origin(column: Column, value: float) -> float:
    """An origin that is near `value` and short to print: for a date, midnight UTC."""
    return value // _DAY * _DAY if column.kind == "date" else value


def label(term: Term) -> str:
    """What the coefficient multiplies. Dates count in days, and durations in seconds."""
    column, origin = term.column, term.origin
    if term.missing:
        return f"[{column.name} is missing]"
    if column.is_nominal:
        values = ", ".join(column.describe(code) for code in term.codes)
        return f"[{column.name} = {values}]" if len(term.codes) == 1 else f"[{column.name} in {{{values}}}]"
    if column.kind == "date":
        text = f"days({column.name} - {column.describe(origin)})"
    else:
        text = f"seconds({column.name})" if column.kind == "duration" else column.name
        if origin != 0:
            text = f"({text} {'-' if origin > 0 else '+'} {repr(abs(float(origin))).removesuffix('.0')})"
    return text if term.power == 1 else f"{text}^{term.power}"


def _in_user_units(term: Term) -> tuple[float, str]:
    counts_days = term.column.kind == "date" and not term.missing
    return term.coefficient * (_DAY**term.power if counts_days else 1), label(term)
