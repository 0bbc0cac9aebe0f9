"""What commands share about tables: the options for reading one, and a description of it."""

import csv
import functools
import itertools
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

from fastmine.core.text import one_line

_SHOWN_COLUMNS = 40
_FEW_LABELS, _COMPARED_LABELS = 60, 100_000
_SEPARATORS = {"tab": "\t", r"\t": "\t", "spaces": r"\s+"}
_READING = {
    "names": click.option("--names", metavar="A,B,...", help="A name for each column of a file without a header."),
    "na_values": click.option(
        "--na-values", multiple=True, metavar="[COLUMN=]CODE", help="A code for a missing value. Repeatable."
    ),
    "sheet": click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several."),
    "separator": click.option("--separator", metavar="CHAR", help="The separator of cells, 'tab' or 'spaces'."),
    "decimal": click.option("--decimal", metavar="MARK", help="The decimal mark: '.' or ','."),
    "date_format": click.option("--date-format", metavar="FORMAT", help="How dates are written, such as %d/%m/%Y."),
    "first_year": click.option("--first-year", type=int, metavar="YEAR", help="The earliest that two digits may mean."),
    "header_line": click.option("--header-line", type=int, metavar="N", help="The line with the names; 0 if none."),
    "encoding": click.option(
        "--encoding", default="utf-8", metavar="NAME", help="The text encoding; utf-8 by default."
    ),
    "escape": click.option(
        "--escape", metavar="CHAR", help="What precedes a quote inside a cell: \\ or another quote."
    ),
    "multiline": click.option(
        "--multiline/--no-multiline", default=True, help="Whether a cell may have several lines."
    ),
}


def reads_table(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of `read_table` to a command, which receives them as the dict `reading`."""

    @functools.wraps(command)
    def gather(types: tuple[str, ...], **options: Any) -> None:
        reading = {name: options.pop(name) for name in _READING}
        reading["separator"] = _SEPARATORS.get(reading["separator"], reading["separator"])
        reading["names"] = reading["names"] and [name.strip() for name in next(csv.reader([reading["names"]]))]
        reading["na_values"] = _missing_codes(reading["na_values"])
        if not all("=" in setting for setting in types):
            raise click.UsageError("--type takes COLUMN=TYPE, such as zip=text.")
        reading["types"] = dict(setting.rsplit("=", 1) for setting in types)
        command(reading=reading, **options)

    for option in reversed(_READING.values()):
        gather = option(gather)
    text = "Read a column as number, text, boolean, date, duration, label, caseless or excel-date. Repeatable."
    return click.option("--type", "types", multiple=True, metavar="COLUMN=TYPE", help=text)(gather)


def _missing_codes(settings: tuple[str, ...]) -> list[str] | dict[str, list[str]]:
    by_column: dict[str, list[str]] = {}
    for setting in settings:
        name, _, code = setting.rpartition("=")
        by_column.setdefault(name, []).append(code)
    if "" in by_column and len(by_column) > 1:
        raise click.UsageError("Give each of --na-values as COLUMN=CODE, or none of them.")
    return by_column.get("", by_column)


def read_rows(file: str, **reading: Any) -> Any:
    from fastmine import read_table
    from fastmine.files.errors import refuse_infinity

    frame = read_table(file, **reading)
    if frame.empty:
        raise ValueError(f"{file} has no rows.")
    refuse_infinity(frame)
    return frame


def column_facts(frame: Any, schema: Any) -> list[dict[str, Any]]:
    """How each column was understood. The `frame` is None if the table was never in memory."""
    from fastmine.core import threads

    def facts(column: Any) -> dict[str, Any]:
        values = None if frame is None else frame[column.name]
        return {
            "name": column.name,
            "kind": column.kind,
            "summary": _summary(values, column),
            "missing": None if values is None else int(values.isna().sum()),
        }

    return threads.run(facts, schema.columns, threads.thread_count(None))


def describe_columns(columns: list[dict[str, Any]]) -> str:
    """The facts of the first columns."""
    shown = columns[:_SHOWN_COLUMNS]
    width = max(len(one_line(column["name"])) for column in shown)
    lines = [
        f"  {one_line(column['name']):{width}}  {column['summary']}"
        + (f"; {column['missing']:,} missing" if column["missing"] else "")
        for column in shown
    ]
    if len(shown) < len(columns):
        lines.append(f"  and {len(columns) - len(shown):,} more")
    return "\n".join(lines)


def refuse_near_duplicates(frame: Any, types: dict[str, str]) -> None:
    """Stops at labels such as Yes and yes, which a model would learn as two, unless `types` settles their column."""
    texts = (name for name, dtype in frame.dtypes.items() if dtype.kind == "O")
    refuse_near_duplicate_labels({name: frame[name].dropna().unique() for name in texts}, len(frame), types)


def refuse_near_duplicate_labels(labels: Mapping[str, Any], n_rows: int, types: dict[str, str]) -> None:
    """The same for the distinct labels of each column. Ids and free text, which seldom recur, are left alone."""
    from fastmine.core.spellings import near_duplicates
    from fastmine.files.errors import plain_name

    settled = {plain_name(name).casefold() for name, kind in types.items() if kind != "caseless"}
    pairs = {
        name: pair
        for name, own in labels.items()
        if name.casefold() not in settled and len(own) <= min(max(_FEW_LABELS, n_rows / 2), _COMPARED_LABELS)
        for pair in itertools.islice(near_duplicates(own), 1)
    }
    if pairs:
        found = "; ".join(f"{name!r} holds both {one!r} and {other!r}" for name, (one, other) in pairs.items())
        raise ValueError(
            f"Column {found}. If they mean the same, add {type_flags(pairs, 'caseless')}. "
            f"If they differ, add {type_flags(pairs, 'label')}"
        )


def type_flags(names: Iterable[str], kind: str) -> str:
    return " ".join(f"--type {shlex.quote(f'{name}={kind}')}" for name in names)


def _summary(values: Any, column: Any) -> str:
    if column.is_nominal:
        examples = ", ".join(one_line(str(category))[:20] for category in column.categories[:3])
        if len(column.categories) > 3:
            examples += ", ..."
        return f"{len(column.categories):,} categories: {examples}"
    if column.kind == "boolean" or values is None or values.isna().all():
        return f"{column.kind}s"
    known = values.dropna() if values.dtype == object else values
    ends = (f"{end:.6g}" if column.kind == "number" else str(end) for end in (known.min(), known.max()))
    ends = (end.removeprefix("0 days ").removesuffix(" 00:00:00") for end in ends)
    return f"{column.kind}s from {' to '.join(ends)}"
