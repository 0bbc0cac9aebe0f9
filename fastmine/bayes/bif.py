"""The Bayesian Interchange Format (0.15), for discrete variables."""

import gzip
import itertools
import math
import operator
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fastmine.bayes.bif_names import identifiers, property_line, read_properties
from fastmine.bayes.graph import check_size
from fastmine.bayes.states import listing
from fastmine.files.atomic import replacing
from fastmine.files.errors import ReadError

# Atomic groups, as Python before 3.11.5 matches a group with a possessive quantifier wrongly.
_WORD = r'(?>(?:[^\s{}()\[\];|,"/]++|/(?![/*]))+)'
_QUOTED = r'"(?>(?:[^"\\]++|\\.)*)"'
_SKIPPED = rf'[\s,]++|//[^\n]*+|/\*.*?\*/|property\s++(?![{{|),])(?>(?:{_QUOTED}|[^;"{{}}]++)*);'
_TOKEN = re.compile(rf"(?>(?:{_SKIPPED})*)({_WORD}|{_QUOTED}|/\*|.|\Z)", re.DOTALL)
_NOT_NAMES = {*'{}()[];|"', "/*", ""}

# pgmpy quotes nothing, so its names may hold spaces, brackets and commas. What ends its line tells where they end.
_UNQUOTED_VARIABLE = re.compile(r"([^\n{]++)\{")
_UNQUOTED_STATES = re.compile(r"([^\n]*?)\}[ \t]*+;")
_UNQUOTED_FAMILY = re.compile(r"([^\n]*?)\)\s*+\{")
_UNQUOTED_CASE = re.compile(r"([^\n]*?)\)(?=[-+\d.eE\s,]++;)")
_COMMAS = re.compile(","), re.compile(r", (?![^(\[]{0,100}[)\]])")  # the second leaves 1,000 and (0, 5] whole
_PLAIN_NUMBERS = re.compile(r"([-+\d.eE\s,]*+);")

Parts = tuple[dict[str, list[str]], list[tuple[str, str]], dict[str, np.ndarray]]


def read(path: Path) -> Parts:
    """The states, arcs and tables in a file."""
    try:
        with (gzip.open if _is_gzipped(path) else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            text = file.read()
    except (UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        kind = "a whole gzip file of UTF-8 text" if _is_gzipped(path) else "UTF-8 text (if gzipped, name it .gz)"
        raise ReadError(f"{path} is not {kind}: {error}.") from error
    return _Parser(text, path).network()


def write(
    path: Path, states: Mapping[str, Sequence[Any]], parents: Mapping[str, Sequence[str]], tables: Sequence[np.ndarray]
) -> None:
    variables = dict(zip(states, identifiers(states, are_states=False), strict=True))
    words: dict[str, list[str]] = {}
    lines = ["network unknown {", "}"]
    for name, own in states.items():
        words[name], declaration = _declaration(name, variables[name], list(map(str, own)))
        lines += declaration
    for (name, given), table in zip(parents.items(), tables, strict=True):
        condition = f" | {', '.join(variables[parent] for parent in given)}" if given else ""
        lines.append(f"probability ( {variables[name]}{condition} ) {{")
        cases = itertools.product(*(words[parent] for parent in given))
        for case, row in zip(cases, _padded_rows(table), strict=True):
            head = f"({', '.join(case)})" if given else "table"
            lines.append(f"  {head} {', '.join(map(repr, row))};")
        lines.append("}")
    data = "\n".join([*lines, ""]).encode()
    with replacing(path) as file:
        file.write(gzip.compress(data, 6, mtime=0) if _is_gzipped(path) else data)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _declaration(name: str, variable: str, states: list[str]) -> tuple[list[str], list[str]]:
    """The identifiers of a variable's states, and the lines of its block."""
    properties = {} if variable == name else {"name": name}
    if len(states) == 1:  # pyAgrum needs two
        words = identifiers([*states, "impossible"], are_states=True)
        properties["padding"] = words[1]
    else:
        words = identifiers(states, are_states=True)
    properties |= {f"state_{word}": state for word, state in zip(words, states, strict=False) if word != state}
    head = [f"variable {variable} {{", f"  type discrete [ {len(words)} ] {{ {', '.join(words)} }};"]
    return words, [*head, *itertools.starmap(property_line, properties.items()), "}"]


def _padded_rows(table: np.ndarray) -> list[list[float]]:
    """The rows of a table, in which each variable with one state has a second that never occurs."""
    if table.shape[-1] == 1:
        table = np.concatenate([table, np.zeros_like(table)], axis=-1)
    shape = [max(size, 2) for size in table.shape]
    return np.broadcast_to(table, shape).reshape(-1, shape[-1]).tolist()


def _splits(text: str) -> list[list[str]]:
    """The ways to read a list of unquoted names."""
    return [[name.strip() for name in commas.split(text)] for commas in _COMMAS]


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path = text, path
        self.at = self.last = 0  # where the next token is looked for, and where the last one starts
        self.states: dict[str, dict[str, int]] = {}
        self.properties: dict[str, dict[str, str]] = {}
        self.parents: dict[str, list[str]] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.n_cells = 0

    def network(self) -> Parts:
        early = []  # blocks of probabilities that come before their variables
        while self.peek():
            keyword = self.expect("network", "variable", "probability")
            start = self.at
            if keyword == "network":
                self.skip_block()
            elif keyword == "variable":
                self.variable()
            elif self.are_declared(family := self.family()):
                self.table(*family)
            else:
                early.append(start)
                self.skip_block()
        if not self.states:
            self.fail("there is no variable")
        for start in early:
            self.at = start
            for name in (family := self.family()):
                if name not in self.states:
                    self.fail(f"the variable {name!r} is not declared")
            self.table(*family)
        if absent := [name for name in self.states if name not in self.tables]:
            raise ReadError(f"{self.path} has no probability block for {listing(absent)}.")
        return self.under_own_names()

    def under_own_names(self) -> Parts:
        """The network with the names that the properties keep, and without the states that only pad."""
        names, states = {}, {}
        for variable, properties in self.properties.items():
            names[variable] = name = properties.get("name", variable)
            if name in states:
                raise ReadError(f"{self.path} gives two variables the name {name!r}.")
            words = list(self.states[variable])
            if words[1:] == [properties.get("padding")]:
                words.pop()
            states[name] = [properties.get(f"state_{word}", word) for word in words]
        edges, tables = [], {}
        for variable, table in self.tables.items():
            name, parents = names[variable], [names[parent] for parent in self.parents[variable]]
            edges += [(parent, name) for parent in parents]
            tables[name] = table[tuple(slice(len(states[member])) for member in (*parents, name))]
        return states, edges, tables

    def variable(self) -> None:
        start = self.at
        names = self.names("{")
        if names is None or len(names) != 1:
            self.at = start
            unquoted = self.match(_UNQUOTED_VARIABLE)
            if unquoted is None:
                self.fail("expected the name of a variable, and '{'")
            names = [unquoted.strip()]
        [name] = names
        if name in self.states:
            self.fail(f"the variable {name!r} is declared twice")
        for word in ("type", "discrete", "["):
            self.expect(word)
        count = self.token()
        self.expect("]")
        self.expect("{")
        states = self.declared_states(name, count)
        self.states[name] = {state: number for number, state in enumerate(states)}
        if len(self.states[name]) < len(states):
            self.fail(f"{name!r} lists a state twice")
        self.expect("}")
        self.properties[name] = read_properties(self.text[start : self.at])

    def declared_states(self, name: str, count: str) -> list[str]:
        start = self.at
        states = self.names("}")
        if states is not None and self.token() != ";":
            states = None
        if states and str(len(states)) == count.lstrip("0"):
            return states
        self.at = start
        if unquoted := self.match(_UNQUOTED_STATES):
            for states in _splits(unquoted):
                if any(states) and str(len(states)) == count.lstrip("0"):
                    return states
        if states is None:
            self.fail(f"expected the states of {name!r}, and '}};'")
        self.fail(f"{name!r} declares {count} states and lists {len(states)}")

    def family(self) -> list[str]:
        """A variable and its parents."""
        self.expect("(")
        start = self.at
        name, bar, parents = (self.match(_UNQUOTED_FAMILY) or "").partition("|")
        unquoted = [[name.strip(), *given] for given in (_splits(parents) if bar else [[]])]
        for family in unquoted:
            if name and self.are_declared(family):
                return family
        end, self.at = self.at, start
        if words := self.names(")", ignored="|"):
            self.expect("{")
            return words
        if not name:
            self.fail(f"expected a name, but found {self.found()}")
        self.at = end
        return unquoted[0]

    def are_declared(self, names: list[str]) -> bool:
        return all(name in self.states for name in names)

    def table(self, name: str, *parents: str) -> None:
        if name in self.tables:
            self.fail(f"{name!r} has a second probability block")
        given = [self.states[parent] for parent in parents]
        shape = *map(len, given), len(self.states[name])
        self.n_cells += math.prod(shape)
        check_size(self.n_cells, name)
        table, default = np.full(shape, np.nan), None
        while (keyword := self.expect("(", "table", "default", "}")) != "}":
            if keyword == "default":
                default = self.numbers(name, shape[-1])
                continue
            case = self.case(parents, given) if keyword == "(" else ()
            if not math.isnan(table[case].max() if keyword == "(" else np.fmax.reduce(table, axis=None)):
                self.fail(f"a row of {name!r} is given twice")
            if keyword == "(":
                table[case] = self.numbers(name, shape[-1])
            else:  # the variable's own state changes slowest
                table[...] = np.moveaxis(np.reshape(self.numbers(name, table.size), (shape[-1], *shape[:-1])), 0, -1)
        absent = np.isnan(table[..., 0])
        if default is not None:
            table[absent] = default
        elif absent.any():
            states = [list(own)[number] for own, number in zip(given, np.argwhere(absent)[0], strict=True)]
            self.fail(f"{name!r} has no row for ({', '.join(states)})" if parents else f"{name!r} has no table")
        self.parents[name], self.tables[name] = list(parents), table

    def case(self, parents: Sequence[str], given: list[dict[str, int]]) -> tuple[int, ...]:
        """The numbers of the parents' states that head a row."""
        start = self.at
        if unquoted := self.match(_UNQUOTED_CASE):
            for split in _splits(unquoted):
                if len(split) == len(given) and all(map(operator.contains, given, split)):
                    return tuple(map(operator.getitem, given, split))
        self.at = start
        states = self.names(")")
        if states is None:
            self.fail(f"expected a state of each of {listing(parents)}, but found {self.found()}")
        if len(states) != len(parents):
            self.fail(f"expected a state for each of {len(parents)} parents, but found {len(states)}")
        for parent, own, state in zip(parents, given, states, strict=True):
            if state not in own:
                self.fail(f"{parent!r} has no state {state!r}, only {listing(own)}")
        return tuple(map(operator.getitem, given, states))

    def numbers(self, name: str, count: int) -> list[float]:
        plain = self.match(_PLAIN_NUMBERS)  # most rows have no comment, and need not be read token by token
        numbers = []
        tokens = iter(self.token, ";") if plain is None else plain.replace(",", " ").split()
        for token in tokens:
            try:
                number = float(token)
            except ValueError:
                number = math.nan
            if not 0 <= number < 2:
                self.fail(f"expected a probability of {name!r}, or ';', but found {_described(token)}")
            numbers.append(number)
        if len(numbers) != count:
            self.fail(f"expected {count} probabilities of {name!r}, but found {len(numbers)}")
        return numbers

    def names(self, closing: str, ignored: str | None = None) -> list[str] | None:
        """The words and quoted names up to `closing`, or None if anything else comes first."""
        names = []
        for token in iter(self.token, closing):
            if token == ignored:
                continue
            if token in _NOT_NAMES:
                return None
            names.append(re.sub(r'\\(["\\])', r"\1", token[1:-1]) if token[0] == '"' else token)
        return names

    def skip_block(self) -> None:
        start = self.last
        for token in iter(self.token, "}"):
            if not token:
                self.last = start
                self.fail("what starts here has no closing '}'")

    def expect(self, *words: str) -> str:
        word = self.token().lower()
        if word not in words:
            self.fail(f"expected {' or '.join(map(repr, words))}, but found {self.found()}")
        return word

    def match(self, pattern: re.Pattern[str]) -> str | None:
        """Moves past a pattern that starts here, and returns its group."""
        found = pattern.match(self.text, self.at)
        if found is None:
            return None
        self.last, self.at = found.start(1), found.end()
        return found[1]

    def token(self) -> str:
        """The next one, which is empty at the end of the file."""
        return self.match(_TOKEN) or ""

    def peek(self) -> str:
        start, token = self.at, self.token()
        self.at = start
        return token

    def found(self) -> str:
        return _described(self.text[self.last : self.at])

    def fail(self, fault: str) -> NoReturn:
        """Blames the last token that was read."""
        line = self.text.count("\n", 0, self.last) + 1
        raise ReadError(f"{self.path}, line {line}: {fault}.") from None


def _described(token: str) -> str:
    return repr(token[:40]) if token else "the end of the file"
