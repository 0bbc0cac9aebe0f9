"""What pictures and web pages share: colours, and short forms of names and numbers."""

import unicodedata
from typing import Any

import numpy as np

from fastmine.tree.text import one_line

# Neighbours differ in lightness too, for readers who confuse hues.
COLOURS = ("#3b74b8", "#ee9b3a", "#3d9c7a", "#cf5560", "#9a86d1", "#8a6244", "#6cc3dd", "#e69ac6", "#b3bd4a", "#2c4468")
OTHER = "#b4bac2"  # of all the classes that have no colour of their own


def width(text: str) -> int:
    """In letters, of which a Chinese character is as wide as two."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def short(value: Any, most: int = 40) -> str:
    """One line, at most `most` letters wide. A long text loses its middle, as names often differ at the end."""
    text = one_line(str(value))
    if len(text) <= most and width(text) <= most:
        return text
    head, tail = text[: most - 1 - most // 3], text[-(most // 3) :]
    while width(head + tail) >= most:
        head, tail = (head[:-1], tail) if len(head) > 2 * len(tail) else (head, tail[1:])
    return f"{head}…{tail}"


def number(value: float, digits: int = 4) -> str:
    """To `digits` significant digits, but with all of its whole part if that is easy to read."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{number(count)} {noun if count == 1 else plural or noun + 's'}"


def commonest(weights: np.ndarray, most: int = len(COLOURS)) -> np.ndarray:
    """The indices of the `most` largest weights, in their own order."""
    return np.sort(np.argsort(-weights, kind="stable")[:most])
