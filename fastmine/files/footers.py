"""The closing rows of a text file or a sheet that are no records: notes, and a row of totals."""

import itertools
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fastmine.files import numerals
from fastmine.files.errors import ReadError
from fastmine.files.opening import Format
from fastmine.files.strings import joined, shapes, trimmed

_NOTE = re.compile(r"(#|//|%|\*+)[# ]|```|\(\d+ rows?|(sources?|notes?) ?:", re.IGNORECASE)
_TOTAL = re.compile(r"\b(totals?|sum)\b", re.IGNORECASE)


def without_notes(source: Format) -> Format:
    n_rows = _count_notes(source.last_rows(), len(source.names))
    return source.without_last_rows(n_rows) if n_rows else source


def without_totals(source: Format, decimal: str | None, batch_bytes: int | None) -> Format:
    """A spreadsheet's closing row of sums would be learnt as a giant example. One that is not labelled is refused."""
    filled = ((number, cells) for number, cells in enumerate(source.last_rows(), 1) if any(cells))
    if len(rows := list(itertools.islice(filled, 2))) < 2:
        return source
    (n_rows, last), (_, above) = rows
    is_labelled = any(map(_TOTAL.search, last))
    if len(last) != len(source.names) or not (is_labelled or "" in last):
        return source
    if not is_labelled and any(cell and not _is_number(cell) for cell in last):
        return source
    numbers = {name: cell for name, cell in zip(source.names, last, strict=True) if _is_number(cell)}
    if not is_labelled:  # then it must lack the label that the row above has
        labels = [cell for at, cell in enumerate(above) if cell and not last[at] and (at == 0 or not _is_number(cell))]
        if not labels:
            return source
    shorter, sums, n_terms = source.without_last_rows(n_rows), np.zeros(len(numbers)), np.zeros(len(numbers))
    for table in shorter.tables(list(numbers), batch_bytes):
        decimal = decimal or source.decimal or numerals.decimal_mark(table, source.separator) or "."
        for at, name in enumerate(numbers):
            terms = _numbers_among(joined(table[name]), decimal)
            sums[at] += np.nansum(terms)
            n_terms[at] += np.count_nonzero(terms > 0)
    stated = _numbers_among(pa.array(numbers.values(), pa.string()), decimal)
    n_sums = np.sum(np.isclose(stated, sums, rtol=1e-4, atol=0) & (n_terms > (1 if is_labelled else 2)))
    if not n_sums or 2 * n_sums < len(numbers):
        return source
    if not is_labelled:
        raise ReadError(f"The last row ({', '.join(last)[:80]}) holds the totals of the rows above it. Delete it.")
    return shorter


def _count_notes(rows: Iterable[list[str]], width: int) -> int:
    """Of rows that come last first. A note is marked as one, or is some words under an empty row."""
    n_rows, has_words = 0, False
    for number, cells in enumerate(rows, 1):
        text = " ".join(cells).strip()
        if not text:
            n_rows = number if has_words or n_rows else 0
        elif len(cells) == width and (width == 1 or sum(map(bool, cells)) > 1):
            break
        elif _NOTE.match(text):
            n_rows = number
        elif re.search(r"[^\W\d]{2}.*[ :]|[ :].*[^\W\d]{2}", next(filter(None, cells))[:100]):
            has_words = True
        else:
            break
    return n_rows


def _is_number(cell: str, marks: str = ".,") -> bool:
    return any("number" in numerals.traits(cell, mark, "") for mark in marks)


def _numbers_among(cells: pa.Array, decimal: str | None) -> np.ndarray:
    if cells.type != pa.string():
        is_numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        return np.asarray(cells.drop_null() if is_numeric else [], float)
    cells = trimmed(cells).drop_null()
    encoded = shapes(cells).dictionary_encode()
    are_numbers = pa.array([_is_number(shape, decimal or ".") for shape in encoded.dictionary.to_pylist()], pa.bool_())
    return np.asarray(numerals.values(cells.filter(are_numbers.take(encoded.indices)), decimal, pa.float64()))
