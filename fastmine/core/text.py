"""Plain text for a terminal. It imports no library, so the command line may load it at once."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any


def one_line(text: str) -> str:
    """Text that cannot break a line or steer a terminal."""
    return text if text.isprintable() else repr(text)


def flat_repr(model: Any) -> str:
    """scikit-learn wraps a long list of parameters over several lines."""
    return " ".join(repr(model).split())


def aligned(rows: Sequence[Sequence[Any]], left: Collection[int] | None = None) -> str:
    """Rows of cells as lines, in columns. If `left` lists some columns, the others are aligned to the right."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in itertools.zip_longest(*cells, fillvalue="")]
    pads = [str.ljust if left is None or at in left else str.rjust for at in range(len(widths))]
    return "\n".join("  ".join(pads[at](cell, widths[at]) for at, cell in enumerate(row)).rstrip() for row in cells)


def signed_sum(terms: Iterable[tuple[float, str]], digits: int, separator: str = " ") -> str:
    """Such as `-3 + 0.5 * area`, from pairs of a number and what it multiplies, if anything."""
    parts = []
    for value, name in terms:
        part = f"{'-' if value < 0 else '+'} {abs(value):.{digits}g}"
        parts.append(f"{part} * {name}" if name else part)
    text = separator.join(parts)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def interval_name(level: float) -> str:
    return f"{100 * level:g}% interval"


def table_row(position: Any) -> str:
    """A row of an array or a frame, for a message."""
    return f"row {position} (counting from 0)"


def file_row(position: Any) -> str:
    """A row of a file's table, for a message. Empty lines are no rows."""
    return f"row {position + 1} (counting from 1, without the header)"
