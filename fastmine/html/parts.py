"""The parts of every page. htpy escapes whatever is not already `Html`, so users' text can only be text."""

import functools
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

import htpy
import pandas as pd
from markupsafe import Markup

from fastmine.core.style import COLOURS, counted, number, short
from fastmine.core.text import one_line

MOST_ROWS = 60
MOST_LISTED = 12
_MOST_COLUMNS, _LONGEST_CELL = 20, 60
_MOST_LINES, _LONGEST_LINE = 200, 400
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


Html = Markup


def join(*children: Any) -> Html:
    """Text, numbers, `Html`, and lists of those. None is left out."""
    return Html(htpy.fragment[_printable(list(children))])


def tag(selector: str, *children: Any, **attributes: Any) -> Html:
    """The selector "td.note" is a cell of the class "note". Empty attributes are left out."""
    name, *classes = selector.split(".")
    given = {key: str(value) for key, value in attributes.items() if value}
    return Html(htpy.Element(name)(given, class_=classes)[_printable(list(children))])


def _printable(child: Any) -> Any:
    """Control characters, which no escaping of HTML covers, are spelt out."""
    if isinstance(child, list):
        return list(map(_printable, child))
    return child if child is None or isinstance(child, Html) else one_line(str(child))


def heading(title: Any, *notes: Any) -> Html:
    return join(tag("p.title", short(title, _LONGEST_LINE)), [note(text) for text in notes if text])


def note(text: Any) -> Html:
    return tag("p.note", text)


def bar(parts: Iterable[tuple[str, float, float]], title: str = "") -> Html:
    """From the (colour, start, length) of each part, as shares of the whole."""
    pieces = [
        tag("i", style=f"left:{start:.1%};width:{length:.1%};background:{colour}")
        for colour, start, length in parts
        if length >= 0.002
    ]
    return tag("span.bar", pieces, title=title)


def share_bar(share: float) -> Html:
    return bar([(COLOURS[0], 0, share)])


def table(head: Sequence[Any], rows: Sequence[Sequence[Any]], left: Sequence[int] = (0,), total: int = 0) -> Html:
    """The first rows of `total`. Columns are aligned to the right unless listed in `left`."""

    def line(kind: str, cells: Sequence[Any]) -> Html:
        texts = [cell if isinstance(cell, Html) else short(cell, _LONGEST_CELL) for cell in cells]
        return tag("tr", [tag(f"{kind}.left" if at in left else kind, text) for at, text in enumerate(texts)])

    body = tag("tbody", [line("td", cells) for cells in rows[:MOST_ROWS]])
    more = max(total, len(rows)) - min(len(rows), MOST_ROWS)
    return join(tag("div.scroll", tag("table", tag("thead", line("th", head)), body)), _more(more, "more row"))


def frame_table(frame: pd.DataFrame, digits: int = 6) -> Html:
    def cell(value: Any) -> Any:
        if pd.isna(value):
            return ""
        return number(value, digits) if isinstance(value, int | float) else value

    shown = frame.iloc[:MOST_ROWS, :_MOST_COLUMNS]
    rows = [[name, *map(cell, values)] for name, *values in shown.itertuples()]
    head = [frame.index.name or "", *shown.columns]
    return join(table(head, rows, total=len(frame)), _more(frame.shape[1] - _MOST_COLUMNS, "more column"))


def preformatted(text: str) -> Html:
    lines = text.split("\n", _MOST_LINES)
    shown = Html("\n").join(short(line, _LONGEST_LINE) for line in lines[:_MOST_LINES])
    return join(tag("pre", shown), _more(text.count("\n") + 1 - _MOST_LINES, "more line"))


def _more(count: int, noun: str) -> Html | None:
    return note(f"and {counted(count, noun)}") if count > 0 else None


@functools.cache
def _styles(name: str) -> Html:
    text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return tag("style", Html(re.sub(r"/\*.*?\*/|\n *", "", text)))


def fragment(*children: Any) -> Html:
    """For a notebook, which would otherwise typeset the text between two dollars."""
    return tag("div.fastmine.tex2jax_ignore.mathjax_ignore", _styles("parts.css"), *children)


def page(title: str, *children: Any) -> str:
    """A whole file. Its policy tells the browser to fetch and run nothing."""
    head = htpy.head[
        htpy.meta(charset="utf-8"),
        htpy.meta(name="viewport", content="width=device-width, initial-scale=1"),
        htpy.meta(http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title),
        _styles("page.css"),
    ]
    return f"{htpy.html(lang='en')[head, htpy.body[htpy.main[fragment(*children)]]]}\n"


def listed(items: Any, separator: str = ", ") -> Html:
    more = f" and {len(items) - MOST_LISTED:,} more" if len(items) > MOST_LISTED else None
    return tag("span.wraps", separator.join(short(item, 60) for item in items[:MOST_LISTED]), more)
