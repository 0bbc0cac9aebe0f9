"""The ways in which files spell numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.strings import characters, matches

UNITS = "$€£¥%"
NO_UNIT = ("unit", "")
_GAP = "[ '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
# Such as (300.00), 12.50-, <0.5, 1,23,456.00 and #DIV/0!
_NEARLY = rf"^(\([{UNITS}]?[\d.,]+\)|[\d.,]+-|[<>≤≥]=? ?[\d.,]+|-?\d\d?(,\d\d)+,\d{{3}}(\.\d+)?|#[A-Z/0]+[!?])$"
_BY_DECIMAL = {
    decimal: rf"(?i)^[+-]?(((\d+|[1-9]\d{{0,2}}(([{group}]|{_GAP})\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+)"
    r"(e[+-]?\d+)?|inf|infinity)$"
    for decimal, group in (".,", ",.")
}


def evident_decimal(cells: pa.Array) -> str | None:
    """The decimal mark, if the cells are mostly numbers, and more of them can be read with it than with the other."""
    point, comma = (matches(_bare(cells), _BY_DECIMAL[mark]) for mark in ".,")
    if 2 * np.sum(point | comma) > len(cells) and point.sum() != comma.sum():
        return "." if point.sum() > comma.sum() else ","
    return None


def traits(cells: pa.Array, decimal: str | None, continental: bool) -> tuple[dict[Any, np.ndarray], np.ndarray]:
    """Which cells have each trait that bears on reading them as numbers, and their values, or else 0."""
    bare, text = _bare(cells), characters(cells)
    fits = {mark: matches(bare, pattern) for mark, pattern in _BY_DECIMAL.items()}
    number, readable = fits["."] | fits[","], fits[decimal or "."]
    doubtful = number & ~readable
    if decimal is None:
        doubtful |= fits[","] & matches(bare, "[.,]" if continental else ",")
    plain = _ungrouped(bare.filter(readable), decimal)
    values, fraction = np.zeros(len(cells)), np.zeros(len(cells), bool)
    values[readable], fraction[readable] = plain.cast(pa.float64()).to_numpy(), matches(plain, r"[^-\d]")
    found: dict[Any, np.ndarray] = {
        ("unit", unit): number & matches(cells, f"[{unit}]") for unit in UNITS if unit.encode() in text
    }
    found[NO_UNIT] = number & ~np.any([*found.values(), ~number], axis=0)
    found |= {"number": number, "no number": ~number, "nearly": ~number & matches(cells, _NEARLY), "doubtful": doubtful}
    found |= {"fraction": fraction, "positive": values > 0, "long": abs(values) >= 2**53, "huge": abs(values) >= 2**63}
    return found, values


def as_python(cells: pa.Array, decimal: str | None) -> pa.Array:
    """Numbers as Python spells them."""
    return _ungrouped(_bare(cells), decimal)


def _bare(cells: pa.Array) -> pa.Array:
    """Without one currency or percent sign."""
    text = characters(cells)
    if any(unit.encode() in text for unit in UNITS):
        cells = pc.replace_substring_regex(
            cells, rf"^(?:([+-]?)[{UNITS}] ?(.*)|(.*?){_GAP}?[{UNITS}])$", r"\1\2\3", max_replacements=1
        )
    return cells if text.isascii() else pc.replace_substring(cells, "\N{MINUS SIGN}", "-")


def _ungrouped(cells: pa.Array, decimal: str | None) -> pa.Array:
    text = characters(cells)
    for mark in [*_GAP[1:-1], "+", "." if decimal == "," else ","]:
        if mark.encode() in text:
            cells = pc.replace_substring(cells, mark, "")
    return pc.replace_substring(cells, ",", ".") if decimal == "," else cells
