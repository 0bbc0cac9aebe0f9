"""How each database spells names, text and exact numbers, how it reads a column, and how deep it lets one nest."""

import math
import string
from decimal import Decimal
from typing import ClassVar

from fastmine.core import parameters
from fastmine.table import Column

COMPARISONS = {">": "{} > {}", "<=": "{} <= {}"}  # of a cell with a threshold
_OFFSET = "replace(ltrim(substr({0}, 17), ' :.0123456789'), ':', '')"  # of ISO text, such as +0100
_LONG = 20_000  # bytes
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Dialect:
    """Standard SQL. The limits are those measured under default settings, less room for the query around."""

    title: str
    most_pending: int  # symbols on the parser's stack
    most_height: int  # operators and brackets above a value
    limit: str
    most_terms = 1600  # that are added strictly in order
    most_bytes = 10**9  # of a statement: SQLite's SQLITE_MAX_SQL_LENGTH, and a little below PostgreSQL's message
    greatest, least = "greatest", "least"
    most_leaves = 500_000  # in an ensemble; to plan so many, DuckDB takes 5 GB and PostgreSQL half of that
    fence = ""  # ends a subquery, so that its columns are not copied to each place that uses them
    advice = ""  # a comment above a long expression
    has_lists = False
    many_comparisons: ClassVar[dict[str, str]] = COMPARISONS  # for a model with many distinct thresholds
    same_names = "differs only in case"  # when it takes two quoted names for one
    # A column of each kind as the model encodes it, with NULL where it is missing. Text is read without the column's
    # collation. "padded text" keeps the spaces at its end, and "decimal" reads a 4-byte float as the digits it prints.
    readings: ClassVar[dict[str, str]]

    def name_key(self, name: str) -> str:
        """What the database tells names apart by."""
        return name.translate(_ASCII_LOWER)

    def name(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def text(self, text: str) -> str:
        if "\0" in text:
            raise ValueError(f"SQL cannot spell {text!r}, which holds a NUL character. Remove it, and fit again.")
        return "'" + text.replace("'", "''") + "'"

    def folded(self, text: str) -> str:
        """What the reading "folded text" makes of a category."""
        return self.text(text.strip(" ").translate(_ASCII_LOWER))

    def number(self, value: float) -> str:
        raise NotImplementedError

    def threshold(self, value: float) -> str:
        """A number whose last bit decides."""
        return self.number(value)

    def item(self, values: list[float], place: str) -> str:
        """The one of some numbers that stands at a place, counted from 1."""
        raise NotImplementedError

    def pairs(self, firsts: list[str], seconds: list[str]) -> str:
        """A query whose rows are pairs of values, named column1 and column2."""
        return "VALUES\n" + ",\n".join(f"({first}, {second})" for first, second in zip(firsts, seconds, strict=True))

    def finished(self, text: str) -> str:
        """A whole model's SQL, with any advice. Raises if it is too long."""
        if (size := len(text.encode())) > self.most_bytes:
            raise ValueError(
                f"This model is too long for {self.title}: its SQL has {size:,} bytes, and the limit is "
                f"{self.most_bytes:,}. Fit a smaller model."
            )
        return text if size < _LONG else self.advice + text

    def column_name(self, column: Column) -> str:
        if not column.name or "\0" in column.name:
            raise ValueError(f"SQL cannot name the column {column.name!r}. Rename it, and fit again.")
        return self.name(column.name)

    def read(self, column: Column, kind: str) -> str:
        if kind not in self.readings:
            raise ValueError(
                f"{self.title} has no type for the {kind}s in {column.name!r}. Make them numbers, and fit again."
            )
        return self.readings[kind].format(self.column_name(column))


def _as_time(sql_type: str) -> str:
    """A column of that type, or of text that spells it, or is empty."""
    return f"CASE WHEN CAST({{0}} AS TEXT) <> '' THEN CAST({{0}} AS {sql_type}) END"


class SQLite(Dialect):
    title, most_pending, most_height = "SQLite", 85, 950
    limit = "its parser's stack holds 100 symbols before version 3.46"
    most_terms = 200  # it counts an expression's height again for each subquery around it
    greatest, least = "max", "min"
    fence = " LIMIT 1 OFFSET 0"
    # It looks for an operator's constant among all the earlier ones, in quadratic time, but not for a function's.
    many_comparisons: ClassVar = {">": "min({0}, {1}) < {0}", "<=": "min({0}, {1}) = {0}"}
    readings: ClassVar = {
        **dict.fromkeys(["text", "padded text"], "{} COLLATE BINARY"),
        "folded text": "lower(trim({}))",
        "integer": "{}",
        # A cast alone makes 0 of text that is no number, such as '' or 'NA' from a CSV file.
        **dict.fromkeys(["number", "decimal", "boolean"], "CASE {0} WHEN CAST({0} AS NUMERIC) THEN {0} * 1.0 END"),
        # SQLite's own functions round to milliseconds, so the fraction of a second is read apart.
        "date": "((strftime('%s', substr({0}, 1, 19) || ltrim(substr({0}, 20), '.0123456789')) * 1000000"
        " + round(CAST('0' || substr({0}, 20, 7) AS REAL) * 1e6)) / 1e6)",
        # They know the offset +01:00, but neither +0100 nor +01.
        "zoned date": "(((strftime('%s', substr({0}, 1, 16))"
        f" - substr({_OFFSET}, 1, 3) * 3600 - (substr({_OFFSET}, 1, 1) || substr({_OFFSET}, 4, 2)) * 60) * 1000000"
        " + (substr({0}, 17, 1) = ':') * round(CAST(substr({0}, 18, 9) AS REAL) * 1e6)) / 1e6)",
    }

    def name(self, name: str) -> str:
        """In double quotes, the name of an absent column would silently become text."""
        return "`" + name.replace("`", "``") + "`"

    def number(self, value: float) -> str:
        """SQLite misreads about one shortest decimal in 7,000 by a bit. Seventeen digits leave it a margin."""
        text = f"{value:.17g}"
        return f"{text}.0" if text.lstrip("-").isdigit() else text

    def item(self, values: list[float], place: str) -> str:
        """It has no arrays, so the numbers are fields of one width in a text."""
        texts = list(map(self.number, values))
        width = max(map(len, texts))
        fields = "".join(text.ljust(width) for text in texts)
        return f"CAST(substr('{fields}', {place} * {width} - {width - 1}, {width}) AS REAL)"

    def threshold(self, value: float) -> str:
        """As arithmetic on whole numbers, which every build of SQLite does alike."""
        short = Decimal(repr(float(value)))
        numerator, denominator = float(value).as_integer_ratio()
        if short == value and abs(numerator) < 10**9 and denominator <= 256:
            return repr(float(value))
        places = -int(short.as_tuple().exponent)
        if 0 < places <= 18 and abs(digits := int(short.scaleb(places))) < 2**53:
            return f"{digits} / 1e{places}"
        fraction, exponent = math.frexp(value)
        n_whole, rest = divmod(abs(exponent - 53), 62)
        factors = [f"CAST({int(fraction * 2**53)} AS REAL)", str(2**rest), *[str(2**62)] * n_whole]
        return (" * " if exponent > 53 else " / ").join(factors)


class DuckDB(Dialect):
    title, most_pending, most_height = "DuckDB", 9_000, 950
    limit = "its max_expression_depth is 1,000"
    has_lists = True  # which it plans faster than a long subquery
    readings: ClassVar = {
        **dict.fromkeys(["text", "padded text"], 'CAST({} AS TEXT) COLLATE "C"'),
        "folded text": "lower(trim(CAST({} AS TEXT) COLLATE \"C\", ' '))",
        "integer": "{}",
        # NaN would count as greater than every number.
        **dict.fromkeys(["number", "decimal", "boolean"], "NULLIF(CAST({} AS DOUBLE), 'NaN')"),
        "date": f"(epoch_us({_as_time('TIMESTAMP')}) / 1e6)",
        "zoned date": f"(epoch_us({_as_time('TIMESTAMPTZ')}) / 1e6)",
        "duration": "(epoch_us(CAST(NULLIF(CAST({} AS TEXT), '') AS INTERVAL)) / 1e6)",  # a TIME has no direct cast
    }

    def folded(self, text: str) -> str:
        """Its `lower` knows all alphabets."""
        return super().folded(text) if text.isascii() else f"lower({super().folded(text)})"

    def number(self, value: float) -> str:
        """Without an exponent it would be a DECIMAL."""
        text = repr(float(value))
        return text if "e" in text else f"{text.removesuffix('.0')}e0"

    def item(self, values: list[float], place: str) -> str:
        return f"CAST('{values}' AS DOUBLE[])[{place}]"

    def pairs(self, firsts: list[str], seconds: list[str]) -> str:
        listed = ",\n".join(firsts)
        return f"SELECT unnest([\n{listed}]) AS column1, unnest([{', '.join(seconds)}]) AS column2"


class PostgreSQL(Dialect):
    title, most_pending, most_height = "PostgreSQL", 9_000, 3_500
    limit = "its max_stack_depth of 2 MB holds about 4,000 operators"
    advice = "/* Run SET jit = off first, or PostgreSQL may spend minutes compiling this. */\n"
    fence, same_names = " OFFSET 0", "has the same first 63 bytes"
    readings: ClassVar = {
        "text": '{}::text COLLATE "C"',
        "padded text": 'CASE WHEN {0} IS NOT NULL THEN concat({0}) COLLATE "C" END',  # a cast would strip a char(n)
        "folded text": 'lower(trim({}::text COLLATE "C"))',
        "integer": "{}",
        "number": "NULLIF({}::float8, 'NaN')",
        "decimal": "NULLIF({}::text::float8, 'NaN')",
        "boolean": "{}::integer::float8",
        **{
            kind: f"((EXTRACT(EPOCH FROM {_as_time(sql_type)}) * 1000000)::float8 / 1e6)"
            for kind, sql_type in {"date": "timestamp", "zoned date": "timestamptz", "duration": "interval"}.items()
        },
    }

    def name_key(self, name: str) -> str:
        return name.encode()[:63].decode(errors="ignore")

    def text(self, text: str) -> str:
        """An escaped string means the same whatever standard_conforming_strings is."""
        plain = super().text(text)
        return "E" + plain.replace("\\", "\\\\") if "\\" in text else plain

    def number(self, value: float) -> str:
        return f"{self.threshold(value)}::float8"

    def item(self, values: list[float], place: str) -> str:
        return f"('{{{', '.join(map(self.threshold, values))}}}'::float8[])[{place}]"

    def threshold(self, value: float) -> str:
        return repr(float(value)).removesuffix(".0")


DIALECTS = {"sqlite": SQLite(), "duckdb": DuckDB(), "postgresql": PostgreSQL()}


def find_dialect(name: str) -> Dialect:
    plain = {"postgres": "postgresql"}.get(name.lower(), name.lower()) if isinstance(name, str) else name
    return DIALECTS[parameters.choice("dialect", plain, DIALECTS)]
