"""The columns that a model leans on most, as lines of text and as a table."""

from collections.abc import Sequence

import numpy as np

from fastmine.core.style import largest
from fastmine.core.text import one_line
from fastmine.html import parts as html
from fastmine.html.parts import Html

_COLUMNS_SHOWN = 20


def importance_lines(names: Sequence[str], shares: np.ndarray) -> list[str]:
    order = np.argsort(-shares, kind="stable")
    lines = ["Importance:", *(f"  {shares[at]:6.1%}  {one_line(names[at])}" for at in order[:_COLUMNS_SHOWN])]
    if len(rest := order[_COLUMNS_SHOWN:]):
        lines.append(f"  {shares[rest].sum():6.1%}  ({len(rest):,} more)")
    return lines


def importance_table(names: Sequence[str], shares: np.ndarray) -> Html:
    scale = shares.max() or 1
    rows = [
        [names[at], html.share_bar(shares[at] / scale), f"{shares[at]:.1%}"] for at in largest(shares, _COLUMNS_SHOWN)
    ]
    return html.table(["column", "importance", ""], rows, (0, 1), len(shares))
