"""The Bayesian Interchange Format (0.15), for discrete variables."""

import gzip
import itertools
import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fastmine.bayes.graph import check_size
from fastmine.bayes.states import listing
from fastmine.files.atomic import replacing
from fastmine.files.errors import ReadError

_WORD = r'(?:[^\s{}()\[\];|,"/]++|/(?![/*]))++'
_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_SKIPPED = rf'[\s,]++|//[^\n]*+|/\*.*?\*/|property\s++(?![{{|),])(?:{_QUOTED}|[^;"{{}}])*+;'
_TOKEN = re.compile(rf"(?:{_SKIPPED})*+({_WORD}|{_QUOTED}|/\*|.|\Z)", re.DOTALL)
_NOT_NAMES = {*'{}()[];|"', "/*", ""}


def read(path: Path) -> tuple[dict[str, list[str]], list[tuple[str, str]], dict[str, np.ndarray]]:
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
    words = {name: [_word(str(state)) for state in own] for name, own in states.items()}
    lines = ["network unknown {", "}"]
    for name, own in words.items():
        lines += [f"variable {_word(name)} {{", f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};", "}"]
    for (name, given), table in zip(parents.items(), tables, strict=True):
        lines.append(f"probability ( {_word(name)}{' | ' * bool(given)}{', '.join(map(_word, given))} ) {{")
        cases = itertools.product(*(words[parent] for parent in given))
        for case, row in zip(cases, table.reshape(-1, table.shape[-1]).tolist(), strict=True):
            head = f"({', '.join(case)})" if given else "table"
            lines.append(f"  {head} {', '.join(map(repr, row))};")
        lines.append("}")
    data = "\n".join([*lines, ""]).encode()
    with replacing(path) as file:
        file.write(gzip.compress(data, 6, mtime=0) if _is_gzipped(path) else data)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _word(text: str) -> str:
    if re.fullmatch(_WORD, text) and text != "property":
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path, self.tokens, self.at = text, path, _TOKEN.findall(text), 0
        self.states: dict[str, dict[str, int]] = {}
        self.n_cells = 0

    def network(self) -> tuple[dict[str, list[str]], list[tuple[str, str]], dict[str, np.ndarray]]:
        blocks = []  # of probabilities, which may come before their variables
        while self.tokens[self.at]:
            keyword = self.expect("network", "variable", "probability")
            if keyword == "variable":
                self.variable()
                continue
            if keyword == "probability":
                blocks.append(self.at)
            self.at = self.find("}") + 1
        if not self.states:
            self.fail("there is no variable")
        tables: dict[str, np.ndarray] = {}
        edges = []
        for start in blocks:
            self.at = start
            name, *parents = self.family()
            if name in tables:
                self.fail(f"{name!r} has a second probability block")
            tables[name] = self.table(name, parents)
            edges += [(parent, name) for parent in parents]
        if absent := [name for name in self.states if name not in tables]:
            raise ReadError(f"{self.path} has no probability block for {listing(absent)}.")
        return {name: list(own) for name, own in self.states.items()}, edges, tables

    def variable(self) -> None:
        name = self.name()
        if name in self.states:
            self.fail(f"the variable {name!r} is declared twice")
        for word in ("{", "type", "discrete", "["):
            self.expect(word)
        count = self.name()
        self.expect("]")
        self.expect("{")
        states = list(self.names("}"))
        if not states or count.lstrip("0") != str(len(states)):
            self.fail(f"{name!r} declares {count} states and lists {len(states)}")
        self.states[name] = {state: number for number, state in enumerate(states)}
        if len(self.states[name]) < len(states):
            self.fail(f"{name!r} lists a state twice")
        self.expect(";")
        self.expect("}")

    def family(self) -> list[str]:
        self.expect("(")
        family = [self.name()]
        self.at += self.tokens[self.at] == "|"
        family += self.names(")")
        for name in family:
            if name not in self.states:
                self.fail(f"the variable {name!r} is not declared")
        return family

    def table(self, name: str, parents: list[str]) -> np.ndarray:
        given = [self.states[parent] for parent in parents]
        shape = *map(len, given), len(self.states[name])
        self.n_cells += math.prod(shape)
        check_size(self.n_cells, name)
        table, default = np.full(shape, np.nan), None
        self.expect("{")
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
        return table

    def case(self, parents: list[str], given: list[dict[str, int]]) -> tuple[int, ...]:
        states = list(self.names(")"))
        if len(states) != len(parents):
            self.fail(f"expected a state for each of {len(parents)} parents, but found {len(states)}")
        for parent, own, state in zip(parents, given, states, strict=True):
            if state not in own:
                self.fail(f"{parent!r} has no state {state!r}, only {listing(own)}")
        return tuple(own[state] for own, state in zip(given, states, strict=True))

    def numbers(self, name: str, count: int) -> list[float]:
        numbers = []
        for token in self.tokens[self.at : self.find(";")]:
            self.at += 1
            try:
                number = float(token)
            except ValueError:
                number = math.nan
            if not 0 <= number < 2:
                self.fail(f"expected a probability of {name!r}, or ';', but found {token!r}")
            numbers.append(number)
        self.at += 1
        if len(numbers) != count:
            self.fail(f"expected {count} probabilities of {name!r}, but found {len(numbers)}")
        return numbers

    def names(self, closing: str) -> Iterator[str]:
        while self.tokens[self.at] != closing:
            yield self.name()
        self.at += 1

    def name(self) -> str:
        token = self.tokens[self.at]
        self.at += 1
        if token in _NOT_NAMES:
            self.fail(f"expected a name, but found {self.found()}")
        return re.sub(r'\\(["\\])', r"\1", token[1:-1]) if token[0] == '"' else token

    def expect(self, *words: str) -> str:
        word = self.tokens[self.at].lower()
        self.at += 1
        if word not in words:
            self.fail(f"expected {' or '.join(map(repr, words))}, but found {self.found()}")
        return word

    def find(self, token: str) -> int:
        try:
            return self.tokens.index(token, self.at)
        except ValueError:
            self.fail(f"what starts here has no closing {token!r}")

    def found(self) -> str:
        return repr(self.tokens[self.at - 1][:40]) if self.tokens[self.at - 1] else "the end of the file"

    def fail(self, fault: str) -> NoReturn:
        """Blames the last token that was read."""
        token = next(itertools.islice(_TOKEN.finditer(self.text), max(self.at - 1, 0), None))
        line = self.text.count("\n", 0, token.start(1)) + 1
        raise ReadError(f"{self.path}, line {line}: {fault}.") from None
