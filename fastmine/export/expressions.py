"""The parts of a model as SQL: cells, conditions and equations, each of which knows how deeply it nests."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmine.core.spellings import normal_form
from fastmine.export.conditions import Condition
from fastmine.export.dialects import COMPARISONS, Dialect
from fastmine.export.equation import Cell, Equation, Lookup, Operation, Summand
from fastmine.table import Column, Schema

_GROUP = 16  # operands in one bracket: a long chain is a deep expression, and DuckDB plans it in cubic time
_MOST_NAMES = 1600  # each is a column of a subquery, and PostgreSQL allows 1,664
_FEW_ITEMS = 2
CASE_PENDING = 6  # CASE, its operand, the earlier branches, WHEN, the test, THEN


class Sql(NamedTuple):
    text: str
    pending: int = 4  # the most symbols that a parser holds while it reads the text
    height: int = 3  # of its operators and brackets


# Upper bounds on the nesting of any dialect's reading of a column, with a test on it.
_PLAIN, _DATE = Sql("", 12, 26), Sql("", 32, 34)


class SqlWriter:
    outside = 0  # symbols that the parser may already hold when it reaches a tree

    def __init__(self, schema: Schema, dialect: Dialect) -> None:
        self.schema, self.dialect = schema, dialect
        self.comparisons = COMPARISONS
        self._cells: dict[tuple[int, str | None], Sql] = {}
        self._kinds = list(map(_kind, schema.columns))
        self._spellings = Counter(map(dialect.name_key, schema.names))
        self._numbers, self._stem = itertools.count(), "p_"
        while any(name.lower().startswith(self._stem) for name in schema.names):  # a name would hide the column
            self._stem += "_"

    def around(self, text: str, parts: Sequence[Sql], pending: int, height: int = 2) -> Sql:
        """Text that nests some parts `pending` symbols and `height` operators deeper. Raises if that is too deep."""
        sql = Sql(text, pending + max(part.pending for part in parts), height + max(part.height for part in parts))
        if sql.pending > self.dialect.most_pending or sql.height > self.dialect.most_height:
            raise ValueError(
                f"This model is too deep for {self.dialect.title}: {self.dialect.limit}. "
                "Fit a shallower model, or choose another dialect."
            )
        return sql

    def fill(self, template: str, *parts: Sql, pending: int) -> Sql:
        return self.around(template.format(*(part.text for part in parts)), parts, pending)

    def joined(self, parts: list[Sql], separator: str, opening: str = "(") -> Sql:
        """A chain of one operator, or the operands of `greatest(`, as a shallow tree of brackets."""
        pending = 3 if opening == "(" else 5
        while len(parts) > 1:
            groups = [parts[start : start + _GROUP] for start in range(0, len(parts), _GROUP)]
            parts = [
                self.around(f"{opening}{separator.join(part.text for part in group)})", group, pending, len(group))
                if len(group) > 1
                else group[0]
                for group in groups
            ]
        return parts[0]

    def total(self, terms: list[Sql]) -> Sql:
        """A sum from left to right, which rounds as `predict` does and so breaks ties alike.

        A longer sum than a database can nest is added in parts.
        """
        if len(terms) == 1:
            return terms[0]
        if self.dialect.has_lists:
            listed = ",\n".join(term.text for term in terms)
            return self.around(f"list_sum([{listed}])", terms, 6)
        if len(terms) > (size := self.dialect.most_terms):
            parts = [self.total(terms[start : start + size]) for start in range(0, len(terms), size)]
            return self.joined(parts, "\n+ ")
        return self.around("(" + "\n+ ".join(term.text for term in terms) + ")", terms, 3, len(terms))

    def greatest(self, parts: list[Sql]) -> Sql:
        return self.joined(parts, ", ", f"{self.dialect.greatest}(")

    def clipped(self, value: Sql, low: float, high: float) -> Sql:
        for function, bound in (self.dialect.greatest, low), (self.dialect.least, high):
            if math.isfinite(bound):
                value = self.fill(function + "({}, {})", value, self.number(bound), pending=3)
        return value

    def new_name(self) -> Sql:
        return Sql(f"{self._stem}{next(self._numbers)}")

    def let(self, values: list[Sql], body: Callable[[list[Sql]], Sql], what: str) -> Sql:
        """What `body` makes of names for some numbers, so that each is written and worked out only once.

        what: the things that the numbers stand for, in case they are too many.
        """
        check_width(len(values), what, self.dialect)
        if not self.dialect.has_lists:
            names = [self.new_name() for _ in values]
            return self.subquery(list(zip(names, values, strict=True)), body(names), what)
        name, listed = self.new_name().text, ",\n".join(value.text for value in values)
        result = body([Sql(f"{name}[{place + 1}]") for place in range(len(values))])
        return self.around(f"[{result.text} FOR {name} IN [[\n{listed}]]][1]", [result, *values], 8, 6)

    def subquery(self, named: list[tuple[Sql, Sql]], body: Sql, what: str) -> Sql:
        """`body`, with the given pairs of a name and its value."""
        check_width(len(named), what, self.dialect)
        listed = ",\n".join(f"{value.text} AS {name.text}" for name, value in named)
        text = f"(SELECT {body.text}\nFROM (SELECT\n{listed}{self.dialect.fence}) AS named)"
        deeper = [value._replace(pending=value.pending + 6) for _, value in named]
        return self.around(text, [body, *deeper], 5, 4)

    def item(self, values: np.ndarray, place: Sql) -> Sql:
        """The one of some numbers that stands at a place, counted from 1."""
        if len(nonzero := np.flatnonzero(values)) > _FEW_ITEMS:
            return self.around(self.dialect.item(values.tolist(), place.text), [place], 8, 5)
        branches = [(place._replace(text=f"{place.text} = {at + 1}"), self.number(values[at])) for at in nonzero]
        return self.case(branches, self.number(0))

    def case(self, branches: Sequence[tuple[Sql, Sql]], otherwise: Sql, *, tall: bool = False) -> Sql:
        if not branches:
            return otherwise
        lines = [*(f"WHEN {test.text} THEN {answer.text}" for test, answer in branches), f"ELSE {otherwise.text}"]
        parts = [otherwise, *(part for branch in branches for part in branch)]
        text = "\n  ".join(["CASE", *lines]) + "\nEND" if tall else " ".join(["CASE", *lines, "END"])
        return self.around(text, parts, CASE_PENDING)

    def number(self, value: float) -> Sql:
        if not math.isfinite(value):
            raise ValueError(f"The model holds the number {value}, which SQL cannot spell.")
        return Sql(self.dialect.number(value))

    def literal(self, value: Any) -> Sql:
        """A class or a category."""
        if isinstance(value, bool | np.bool_):
            return Sql(str(value).upper())
        if isinstance(value, int | np.integer):
            return Sql(str(value))
        if isinstance(value, float | np.floating):
            return self.number(float(value))
        return Sql(self.dialect.text(str(value)))

    def cell(self, index: int, reading: str | None = None) -> Sql:
        """A column, in one of the dialect's readings: by default that of its kind."""
        if (index, reading) not in self._cells:
            column = self.schema.columns[index]
            if self._spellings[self.dialect.name_key(column.name)] > 1:
                raise ValueError(
                    f"{self.dialect.title} cannot tell the column {column.name!r} from another that "
                    f"{self.dialect.same_names}. Rename one, and fit again."
                )
            text = self.dialect.read(column, reading or self._kinds[index])
            self._cells[index, reading] = (_DATE if column.kind == "date" else _PLAIN)._replace(text=text)
        return self._cells[index, reading]

    def is_among(self, index: int, codes: Sequence[int]) -> Sql:
        """Whether a column holds one of some categories. For a missing value it is NULL."""
        categories = self.schema.columns[index].categories
        literals: dict[Sql, list[str]] = {}
        for cell, literal in self._matches(index, [categories[code] for code in codes]):
            literals.setdefault(cell, []).append(literal)
        return self.joined([_among(*pair) for pair in literals.items()] or [Sql("FALSE")], " OR ")

    def category_number(self, index: int) -> Sql:
        """The place of a cell's category, from 1. A missing value or an unseen category comes after the last."""
        categories = self.schema.columns[index].categories
        branches: dict[Sql, list[str]] = {}
        for place, (cell, literal) in enumerate(self._matches(index, categories), 1):
            branches.setdefault(cell, []).append(f"WHEN {literal} THEN {place}")
        number = self.literal(len(categories) + 1)
        for cell, own in branches.items():  # this form of CASE reads its cell only once
            number = self.around(f"CASE {cell.text} {' '.join(own)} ELSE {number.text} END", [cell, number], 4)
        return number

    def interval(self, index: int, cuts: np.ndarray, answers: list[Sql], if_missing: Sql) -> Sql:
        """The answer for the interval that a number lies in. Each interval includes its upper end."""
        tests = [self.test(Condition(index, high=cut)) for cut in [*cuts.tolist(), math.inf]]
        return self.case(list(zip(tests, answers, strict=True)), if_missing)

    def test(self, condition: Condition) -> Sql:
        """True for the rows that pass, and false or NULL for the rest. It can stand beside an AND."""
        index, low, high, codes, missing, others = condition
        column, cell = self.schema.columns[index], self.cell(index)
        if column.is_nominal:
            everything = range(len(column.categories))
            if condition.takes_no_value:
                codes = ()
            elif codes is None:
                codes = tuple(everything)
            if not missing:
                return self.is_among(index, codes)
            failing = codes if others else sorted(set(everything).difference(codes))  # as an unseen category must pass
            return cell._replace(text=f"({self.is_among(index, failing).text}) IS NOT TRUE")
        if condition.takes_no_value:
            return cell._replace(text=f"{cell.text} IS NULL" if missing else "FALSE")
        ends = [(">", low), ("<=", high)]
        tests = [
            self.comparisons[sign].format(self._cell_for(index, [end]).text, self.dialect.threshold(end))
            for sign, end in ends
            if math.isfinite(end)
        ]
        text = " AND ".join(tests) or f"{cell.text} IS NOT NULL"
        return cell._replace(text=f"({text} OR {cell.text} IS NULL)" if missing else text)

    def added(self, first: Sql, summands: list[Summand]) -> Sql:
        return self.joined([first, *(summand.run(self._load, self._apply) for summand in summands)], " + ")

    def equation(self, equation: Equation) -> Sql:
        total = self.added(self.number(equation.intercept), equation.summands)
        total = self.clipped(total, equation.low, equation.high)
        return self.fill("exp({})", total, pending=3) if equation.exponential else total

    def _cell_for(self, index: int, numbers: Sequence[Any]) -> Sql:
        """A column, to compare with some numbers. A stored 5.1 must equal the 5.1 of training, even in 4 bytes."""
        is_decimal = self._kinds[index] == "number" and not all(map(_has_few_bits, numbers))
        return self.cell(index, "decimal" if is_decimal else None)

    def _matches(self, index: int, categories: Sequence[Any]) -> Iterator[tuple[Sql, str]]:
        """For each category, a reading of the column and the literal that it then equals.

        Like `predict`, it ignores letter case and outer spaces, except where those tell two categories apart.
        """
        column = self.schema.columns[index]
        if column.holds_text:
            for text in map(str, categories):
                if column.codes_by_normal_form.get(normal_form(text), -1) >= 0:
                    yield self.cell(index, "folded text"), self.dialect.folded(text)
                else:
                    yield self.cell(index), self.dialect.text(text)
        elif len(categories):
            cell = self._cell_for(index, categories)
            for one in categories:
                yield cell, self.dialect.threshold(one) if isinstance(one, float) else str(int(one))

    def _load(self, step: float | Cell | Lookup) -> Sql:
        if not isinstance(step, Lookup):
            return self.cell(step.column) if isinstance(step, Cell) else self.number(step)
        groups: dict[float, list[int]] = {}
        for code, value in enumerate(step.values):
            if value != step.if_missing:
                groups.setdefault(value, []).append(code)
        branches = [(self.is_among(step.column, codes), self.number(value)) for value, codes in groups.items()]
        return self.case(branches, self.number(step.if_missing))

    def _apply(self, operation: Operation, *operands: Sql) -> Sql:
        return self.fill(operation.sql, *operands, pending=operation.pending)


def check_width(count: int, what: str, dialect: Dialect) -> None:
    if count > _MOST_NAMES:
        raise ValueError(
            f"This model is too wide for {dialect.title}: its SQL needs a subquery with {count:,} {what}, and the "
            f"limit is {_MOST_NAMES:,}. Fit a model with fewer {what}."
        )


def _among(cell: Sql, literals: list[str]) -> Sql:
    listed = ", ".join(literals)
    return cell._replace(text=f"{cell.text} = {listed}" if len(literals) == 1 else f"{cell.text} IN ({listed})")


def _has_few_bits(value: float) -> bool:
    """Whether it is a whole number, a float32 or halfway between two, which a decimal fraction hardly ever is."""
    return math.ldexp(math.frexp(value)[0], 40).is_integer()


def _kind(column: Column) -> str:
    if not column.is_nominal:
        return "zoned date" if column.timezone else column.kind
    if column.holds_text or not column.categories:
        return "padded text" if any(str(category).endswith(" ") for category in column.categories) else "text"
    held = set(map(type, column.categories))
    if held == {bool}:
        return "boolean"
    return "number" if float in held else "integer"
