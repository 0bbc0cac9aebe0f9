"""Weka's ARFF format."""

import contextlib
import datetime
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.cells.dates import full_year, is_date_format
from fastmine.files.cells.strings import blanked, mapped, matches
from fastmine.files.errors import ReadError

# Commas and white space both separate. A quote that is never closed matches as a mark of its own.
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[^\s,{}%'"]+|[{}'"]""", re.ASCII)
_NEEDS_TOKENS = r"""[\s\v{}%'"]|,,|^,|,$"""  # Arrow splits the other lines, which is many times faster
_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|.)")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_FIELD = re.compile(r"'([^']*)'|([A-Za-z])\2*|%")
_STRPTIME = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d", "%": "%%"},
    **{"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "m": "%M", "ss": "%S", "s": "%S", "SSS": "%f"},
    **{"a": "%p", "EEEE": "%A", "EEE": "%a", "Z": "%z", "X": "%z", "XX": "%z", "XXX": "%z", "z": "%z", "zzz": "%z"},
}
_MOST_SPARSE_CELLS = 100_000_000
_INDEX = re.compile(r"[0-9]{1,18}")
_OMITTED = ""  # stands for a cell that a sparse row leaves out; no token is empty


class _Attribute(NamedTuple):
    name: str
    type: pa.DataType
    wanted: str  # what a cell must be, in words
    read: Callable[[str], Any]  # which raises ValueError or KeyError at another cell
    zero: Any  # what a sparse row leaves out: the number 0, the first nominal value, or the start of 1970
    declared: pa.Array | None = None


def read_arff(text: str, first_year: int | None) -> pa.Table:
    """Nominal attributes become dictionaries of their declared values, in that order."""
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    attributes = _read_header(lines, first_year)
    body = [(number, line) for number, line in lines if line.lstrip(" \t\f\v,")[:1] not in ("", "%")]
    if len(body) * len(attributes) > max(len(text), _MOST_SPARSE_CELLS):
        raise ReadError(
            f"The ARFF file has {len(body):,} rows of {len(attributes):,} attributes, but sparse rows may stand for at "
            f"most {_MOST_SPARSE_CELLS:,} cells. Keep fewer rows or attributes."
        )
    rows = pa.array([line for _, line in body], pa.large_string())
    is_odd = matches(rows, _NEEDS_TOKENS) | (pc.count_substring(rows, ",").to_numpy() != len(attributes) - 1)
    odd_rows = ["\n".join(_cells(*line, len(attributes))) for line in itertools.compress(body, is_odd)]
    rows = pc.replace_with_mask(pc.replace_substring(rows, ",", "\n"), is_odd, pa.array(odd_rows, rows.type))
    cells, numbers = pc.split_pattern(rows, "\n").flatten(), [number for number, _ in body]
    columns = (cells.take(np.arange(at, len(cells), len(attributes))) for at in range(len(attributes)))
    arrays = [_column(attribute, column, numbers) for attribute, column in zip(attributes, columns, strict=True)]
    return pa.table(arrays, names=[attribute.name for attribute in attributes])


def _fault(line: int, fault: str) -> ReadError:
    return ReadError(f"Line {line} of the ARFF file {fault}.")


def _tokens(number: int, line: str) -> list[str]:
    tokens = [token for token in _TOKEN.findall(line) if token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise _fault(number, "has a quote that is never closed")
    return tokens


def _unquote(token: str) -> str:
    if not token.startswith(("'", '"')):
        return token
    text = _ESCAPE.sub(lambda m: chr(int(m[1][1:], 16)) if len(m[1]) > 1 else _ESCAPED.get(m[1], m[1]), token[1:-1])
    # Java writes a rare character as the two halves of its UTF-16 form.
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _read_header(lines: Iterator[tuple[int, str]], first_year: int | None) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, line in lines:
        keyword, *rest = _tokens(number, line) or ["@relation"]
        if keyword.lower() == "@data" and attributes:
            return attributes
        if keyword.lower() == "@attribute" and len(rest) >= 2:
            attributes.append(_attribute(number, _unquote(rest[0]), rest[1].lower(), rest[2:], first_year))
        elif keyword.lower() != "@relation":
            raise _fault(number, f"should declare an attribute, but reads {line[:60]!r}")
    raise ReadError("The ARFF file has no @data line.")


def _attribute(number: int, name: str, kind: str, details: list[str], first_year: int | None) -> _Attribute:
    if kind in ("numeric", "real", "integer"):
        return _Attribute(name, pa.float64(), "a number", float, 0)
    if kind == "string":
        return _Attribute(name, pa.string(), "text", str, "")
    if kind == "date":
        form = _date_format(number, _unquote(details[0]) if details else None)
        stamps = pa.timestamp("us", "UTC" if "%z" in form else None)
        return _Attribute(name, stamps, f"a date written as {form}", lambda text: _date(text, form, first_year), 0)
    if kind != "{":
        raise _fault(number, f"gives {name!r} the type {kind!r}; numeric, nominal, string and date are supported")
    places = {_unquote(token): at for at, token in enumerate(details[:-1])}
    if details[-1:] != ["}"] or len(places) < len(details) - 1:
        raise _fault(number, f"must list each value of {name!r} once, and end with a brace")
    declared = pa.array(list(places), pa.string())
    return _Attribute(
        name, pa.int32(), "one of its declared values", places.__getitem__, 0 if places else None, declared
    )


def _date_format(number: int, java: str | None) -> str:
    def translate(field: re.Match[str]) -> str:
        if field[1] is not None:
            return field[1].replace("%", "%%") or "'"
        if field[0] not in _STRPTIME:
            raise _fault(number, f"has the date field {field[0]!r}, which is not supported")
        return _STRPTIME[field[0]]

    form = _JAVA_FIELD.sub(translate, java or "yyyy-MM-dd'T'HH:mm:ss")
    if not is_date_format(form):
        raise _fault(number, f"has the date format {java!r:.60}, which gives a field twice")
    return form


def _cells(number: int, line: str, width: int) -> list[str]:
    tokens = _tokens(number, line)
    if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
        if not re.fullmatch(r"1(\.0*)?", tokens[-2]):
            raise _fault(number, "gives its row a weight, which a table cannot hold: make the weights an attribute")
        tokens = tokens[:-3]
    if tokens[0] != "{":
        if len(tokens) != width:
            raise _fault(number, f"has {len(tokens)} values for {width} attributes")
        return tokens
    indices = tokens[1:-1:2]
    if tokens[-1] != "}" or len(tokens) % 2 or not all(_INDEX.fullmatch(at) and int(at) < width for at in indices):
        raise _fault(number, f"is no sparse row of the form {{index value, ...}} with indices below {width}")
    cells = [_OMITTED] * width
    for at, value in zip(indices, tokens[2::2], strict=True):
        cells[int(at)] = value
    return cells


def _column(attribute: _Attribute, cells: pa.Array, lines: list[int]) -> pa.Array:
    def value_of(token: str) -> Any:
        try:
            return None if token == "?" else attribute.read(_unquote(token)) if token else attribute.zero
        except (ValueError, KeyError):
            fault = f"gives {attribute.name!r} the value {_unquote(token)!r}, not {attribute.wanted}"
            raise _fault(lines[cells.index(token).as_py()], fault) from None

    if attribute.type == pa.float64():
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow is many times faster
            return blanked(cells, pc.equal(cells, "?")).cast(pa.float64())
    values = mapped(cells, value_of, attribute.type)
    return values if attribute.declared is None else pa.DictionaryArray.from_arrays(values, attribute.declared)


def _date(text: str, form: str, first_year: int | None) -> datetime.datetime:
    """Java reads an offset or the name of a zone, whichever of the two the format says."""
    text = re.sub(r"(GMT|UTC)(?=[+-]\d)", "", text)
    if "%z" in form and re.search(r"\b[A-Z]{3}\b", text):
        moment: datetime.datetime = pd.to_datetime(text, format=form.replace("%z", "%Z")).to_pydatetime()
    else:
        moment = datetime.datetime.strptime(text, form)
    return moment.replace(year=full_year(moment.year, first_year)) if first_year and "%y" in form else moment
