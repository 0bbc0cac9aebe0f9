"""Weka's ARFF format."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.files.dates import full_year, is_date_format
from fastmine.files.errors import ReadError
from fastmine.files.strings import blanked, matches

# Commas and white space both separate. A quote that is never closed matches as a mark of its own.
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[^\s,{}%'"]+|[{}'"]""", re.ASCII)
_NEEDS_TOKENS = re.compile(r"""[\s\v{}%'"]|,,|^,|,$""", re.ASCII)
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
    kind: str
    details: list[str]  # the nominal values, or the date format


def read_arff(text: str, first_year: int | None) -> pa.Table:
    """Nominal attributes become dictionaries of their declared values, in that order."""
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    attributes = _read_header(lines)
    body = [(number, line) for number, line in lines if line and line[0] != "%"]
    if len(body) * len(attributes) > max(len(text), _MOST_SPARSE_CELLS):
        raise ReadError(
            f"The ARFF file has {len(body):,} rows of {len(attributes):,} attributes, but sparse rows may stand for at "
            f"most {_MOST_SPARSE_CELLS:,} cells. Keep fewer rows or attributes."
        )
    numbers, columns = _split_plainly(body, len(attributes)) or _split(body, len(attributes))
    arrays = [
        _column(attribute, cells, numbers, first_year) for attribute, cells in zip(attributes, columns, strict=True)
    ]
    return pa.table(arrays, names=[attribute.name for attribute in attributes])


def _split_plainly(body: list[tuple[int, str]], width: int) -> tuple[list[int], Iterable[pa.Array]] | None:
    """As `_split`, but by Arrow, if every line is just so many values between commas."""
    lines = pa.array([line for _, line in body], pa.large_string())
    if matches(lines, _NEEDS_TOKENS.pattern).any():
        return None
    rows = pc.split_pattern(lines, ",")
    if (rows.value_lengths().to_numpy() != width).any():
        return None
    cells = rows.flatten()
    return [number for number, _ in body], (cells.take(np.arange(at, len(cells), width)) for at in range(width))


def _split(body: list[tuple[int, str]], width: int) -> tuple[list[int], Iterable[pa.Array]]:
    """The numbers of the lines that hold a row, and the tokens of each column."""
    numbers, rows = [], []
    for number, line in body:
        if tokens := _tokens(number, line) if _NEEDS_TOKENS.search(line) else line.split(","):
            numbers.append(number)
            rows.append(_cells(number, tokens, width))
    columns = zip(*rows, strict=True) if rows else [()] * width
    return numbers, (pa.array(cells, pa.large_string()) for cells in columns)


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


def _read_header(lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, line in lines:
        keyword, *rest = _tokens(number, line) or ["@relation"]
        if keyword.lower() == "@data" and attributes:
            return attributes
        if keyword.lower() == "@attribute" and len(rest) >= 2:
            attributes.append(_attribute(number, _unquote(rest[0]), rest[1].lower(), rest[2:]))
        elif keyword.lower() != "@relation":
            raise _fault(number, f"should declare an attribute, but reads {line[:60]!r}")
    raise ReadError("The ARFF file has no @data line.")


def _attribute(number: int, name: str, kind: str, details: list[str]) -> _Attribute:
    if kind in ("numeric", "real", "integer"):
        return _Attribute(name, "numeric", [])
    if kind == "string":
        return _Attribute(name, kind, [])
    if kind == "date":
        return _Attribute(name, kind, [_date_format(number, _unquote(details[0]) if details else None)])
    if kind != "{":
        raise _fault(number, f"gives {name!r} the type {kind!r}; numeric, nominal, string and date are supported")
    values = [_unquote(token) for token in details[:-1]]
    if details[-1:] != ["}"] or len(set(values)) < len(values):
        raise _fault(number, f"must list each value of {name!r} once, and end with a brace")
    return _Attribute(name, "nominal", values)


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


def _cells(number: int, tokens: list[str], width: int) -> list[str]:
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


def _column(attribute: _Attribute, cells: pa.Array, lines: list[int], first_year: int | None) -> pa.Array:
    """An omitted cell is Weka's zero: the number 0, the first nominal value, or the start of 1970."""
    if attribute.kind == "numeric":
        with contextlib.suppress(pa.ArrowInvalid):
            if not pc.is_nan(numbers := blanked(cells, pc.equal(cells, "?")).cast(pa.float64())).true_count:
                return numbers
    encoded = cells.dictionary_encode()
    codes, tokens = encoded.indices.to_numpy(), encoded.dictionary.to_numpy(zero_copy_only=False)
    missing, omitted = tokens == "?", tokens == _OMITTED
    texts = pd.Series([_unquote(token) for token in tokens], dtype=object)
    if attribute.kind == "nominal":
        values = pd.Series(pd.Index(attribute.details, dtype=object).get_indexer(texts)).mask(omitted, 0)
        values, wanted = values.where((values >= 0) & (values < len(attribute.details))), "one of its declared values"
    elif attribute.kind == "numeric":
        values, wanted = texts.mask(omitted, "0").map(_number).astype(float), "a number"
        missing |= (texts == "NaN").to_numpy()
    elif attribute.kind == "date":
        [form] = attribute.details
        values = _dates(texts, form, first_year)
        values, wanted = values.mask(omitted, pd.Timestamp(0, tz=values.dt.tz)), f"a date written as {form}"
    else:
        values, wanted = texts, "text"
    if (wrong := values.isna().to_numpy() & ~missing).any():
        at = int(wrong.argmax())
        raise _fault(lines[np.argmax(codes == at)], f"gives {attribute.name!r} the value {texts[at]!r}, not {wanted}")
    column = pa.array(values.mask(missing), pa.string() if attribute.kind == "string" else None).take(codes)
    if attribute.kind == "nominal":
        return pa.DictionaryArray.from_arrays(column.cast(pa.int32()), pa.array(attribute.details, pa.string()))
    return column


def _dates(texts: pd.Series, form: str, first_year: int | None) -> pd.Series:
    """Java reads an offset or the name of a zone, whichever of the two the format says."""
    is_zoned = "%z" in form
    if is_zoned:
        texts = texts.str.replace(r"(GMT|UTC)(?=[+-]\d)", "", regex=True)
    values = pd.to_datetime(texts, format=form, errors="coerce", utc=is_zoned)
    if is_zoned:
        values = values.fillna(pd.to_datetime(texts, format=form.replace("%z", "%Z"), errors="coerce", utc=True))
    if first_year is not None and "%y" in form:
        known = values.dropna()
        values[known.index] = [day + pd.DateOffset(years=full_year(day.year, first_year) - day.year) for day in known]
    return values


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
