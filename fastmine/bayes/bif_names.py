"""Names that other programs accept in a BIF file, and the properties that keep the user's own.

pyAgrum takes only identifiers and, for states, integers. It has no quotes.
"""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import quote, unquote

_IDENTIFIER = re.compile(r"([A-Za-z_]|[0-9]+[A-DF-Za-df-z_])[\w.-]*", re.ASCII)  # 1e would start a number
_INTEGER = re.compile(r"[+-]?[0-9]+")
_KEYWORDS = {"default", "discrete", "network", "probability", "property", "table", "type", "variable"}
_KEYWORD_BEFORE_NUMBER = re.compile(r"(table|default)(?=[-.0-9eE])")  # pgmpy finds a row in a name such as table1
_SIGNS = {"<=": " le ", ">=": " ge ", "<": " lt ", ">": " gt ", "+": " plus ", "%": " percent "}
_PROPERTY = re.compile(r'property\s+fastmine_([\w.+-]+)\s*=\s*"?([^";]*?)"?\s*;')


def identifiers(names: Iterable[str], are_states: bool) -> list[str]:
    """A distinct identifier for each name, which is the name itself where that is possible."""
    fold = str if are_states else str.lower  # pgmpy ignores the case of variables
    wanted = [(name, _identifier(name, are_states)) for name in names]
    reserved = {fold(name) for name, stem in wanted if name == stem}
    found, taken = [], set()
    counts: dict[str, int] = {}
    for name, stem in wanted:
        word = stem
        while fold(word) in taken or (word != name and fold(word) in reserved):
            counts[stem] = counts.get(stem, 1) + 1
            word = f"{stem}_{counts[stem]}"
        taken.add(fold(word))
        found.append(word)
    return found


def _identifier(name: str, is_state: bool) -> str:
    if is_state and _INTEGER.fullmatch(name):
        return name
    if not _IDENTIFIER.fullmatch(name):
        name = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
        for sign, word in _SIGNS.items():
            name = name.replace(sign, word)
        name = "_".join(re.findall(r"[\w.-]+", name, re.ASCII))
    if not is_state:
        name = _KEYWORD_BEFORE_NUMBER.sub(r"\1_", name)
    return name if _IDENTIFIER.fullmatch(name) and name not in _KEYWORDS else f"_{name}"


def property_line(key: str, value: str) -> str:
    """Characters that mean something to a parser are escaped as in a URL."""
    return f"""  property fastmine_{key} = "{quote(value, safe=" !#$&'()+,:<>?@[]^|")}";"""


def read_properties(block: str) -> dict[str, str]:
    """The keys and values that `property_line` has written in a variable's block."""
    return {key: unquote(value) for key, value in _PROPERTY.findall(block)}
