"""What pictures and web pages share: colours, and short forms of names and numbers."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.text import one_line

# Neighbours differ in lightness too, for readers who confuse hues.
COLOURS = ("#3b74b8", "#ee9b3a", "#3d9c7a", "#cf5560", "#9a86d1", "#8a6244", "#6cc3dd", "#e69ac6", "#b3bd4a", "#2c4468")
OTHER = "#b4bac2"  # of all the classes that have no colour of their own
VERDICT_COLOURS = {"best": COLOURS[0], "not shown worse": COLOURS[6], "worse": "#9aa2ad", "failed": OTHER}
_MOST_PANELS = 60
_SCREEN_WIDTH = 100  # in letters
_LEAST_TEXT_WIDTH = 40  # after a line's margin


def width(text: str) -> int:
    """In letters, of which a Chinese character is as wide as two."""
    if text.isascii():
        return len(text)
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def short(value: Any, most: int = 40) -> str:
    """One line, at most `most` letters wide. A long text loses its middle, as names often differ at the end."""
    text = one_line(str(value))
    if len(text) <= most and width(text) <= most:
        return text
    head, tail = text[: most - 1 - most // 3], text[-(most // 3) :]
    while width(head + tail) >= most:
        if len(head) > 2 * len(tail):
            head = head[:-1]
        else:
            tail = tail[1:]
    return f"{head}…{tail}"


def terms(text: str) -> list[str]:
    """The pieces of an equation that are best kept on one line."""
    return re.split(r"(?= [+-] \d(?![\d.]*\))| kept within)", text)  # but not inside "(year - 1900)"


def wrap(text: str, letters: int, most: int) -> list[str]:
    """At most `most` lines of so many letters, broken between the terms of a sum, or else between words."""
    text, lines = one_line(text), [""]
    if most == 1:
        return [short(text, letters)]
    for piece in terms(text):
        words = [piece] if width(piece) <= letters else re.split(r"(?<![≤>=])(?= )", piece)
        for word in words:
            if lines[-1] and width(lines[-1] + word) > letters:
                lines.append("")
            lines[-1] += word if lines[-1] else short(word.strip(), letters)
    return lines if len(lines) <= most else [*lines[: most - 1], lines[most - 1] + " …"]


def screen_lines(line: str) -> list[str]:
    """A line as lines that fit a screen. Those after the first keep its margin of bars and spaces, and are indented."""
    if width(line) <= _SCREEN_WIDTH:
        return [line]
    text = line.lstrip("| ")
    margin = line.removesuffix(text)
    first, *rest = wrap(text, max(_SCREEN_WIDTH - len(margin) - 4, _LEAST_TEXT_WIDTH), len(text))
    return [margin + first, *(f"{margin}    {each}" for each in rest)]


def percent(share: float) -> str:
    """A share below 1 never rounds to 100%."""
    return f"{share if share >= 1 else min(share, 0.99):.0%}"


def number(value: float, digits: int = 4) -> str:
    """To `digits` significant digits, but with all of its whole part if that is easy to read."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:,.{digits}g}"


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{number(count)} {noun if count == 1 else plural or noun + 's'}"


def largest(values: np.ndarray, most: int) -> np.ndarray:
    """Their indices, the largest first."""
    return np.argsort(-values, kind="stable")[:most]


class ClassKey:
    """A colour for each class or, if they are too many, for the commonest; the others then share one."""

    def __init__(self, classes: np.ndarray, weights: np.ndarray) -> None:
        own = np.sort(largest(weights, len(COLOURS)))
        self.names, self.colours = [str(name) for name in classes[own]], list(COLOURS[: len(own)])
        self.groups = np.full(len(classes), len(own))  # by class, the index of its name and colour
        self.groups[own] = np.arange(len(own))
        if len(own) < len(classes):
            self.names.append(counted(len(classes) - len(own), "other"))
            self.colours.append(OTHER)


def positions_of(parameter: str, wanted: Any, names: Any) -> list[int]:
    """Where a name, or each of a list of names, stands among `names`."""
    places = {name: place for place, name in enumerate(names)}
    is_one = isinstance(wanted, str) or not np.iterable(wanted) or (isinstance(wanted, tuple) and wanted in places)
    wanted = [wanted] if is_one else list(wanted)
    if not 0 < len(wanted) <= _MOST_PANELS or any(name not in places for name in wanted):
        listed = ", ".join(map(repr, list(places)[:10]))
        if len(places) > 10:
            listed += ", ..."
        parameters.refuse(parameter, wanted, f"from 1 to {_MOST_PANELS} of {listed}")
    return [places[name] for name in wanted]


def chance(p_value: float) -> str:
    if pd.isna(p_value):
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
