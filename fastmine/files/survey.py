"""One pass over a text file that checks it and settles the type of each column."""

import contextlib
import itertools
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine import threads
from fastmine.files import cells
from fastmine.files.delimited import Block, Delimited, Numbers
from fastmine.files.errors import ReadError
from fastmine.files.evidence import Notation
from fastmine.files.strings import SAMPLE_ROWS, characters
from fastmine.progress import progress

_FOOTNOTES = 20  # rows
_TOTAL = re.compile(rb"(?i)total|sum")
_LARGE = 1 << 24  # bytes of a column
_NUMERIC = (None, "number", "label", "excel-date")  # the kinds whose cells may show the decimal mark


class Survey:
    """`chosen` maps the names that are wanted to the file's. With `keep`, the values stay in memory for `whole`."""

    def __init__(
        self,
        file: Delimited,
        chosen: Mapping[str, str],
        kinds: Mapping[str, str],
        notation: Notation,
        multiline: bool,
        block_bytes: int,
        keep: bool,
    ) -> None:
        self._file, self._block_bytes, self._keep, self._turn = file, block_bytes, keep, threading.Lock()
        sample = file.sample(block_bytes)
        if notation.decimal is None:
            maybe_numbers = (sample[name] for name in file.names if kinds.get(name) in _NUMERIC)
            notation = notation._replace(decimal=cells.evident_decimal(maybe_numbers))
        self._decimal = notation.decimal or "."
        self._readers = {wanted: cells.Reader(name, kinds.get(name), notation) for wanted, name in chosen.items()}
        for reader in self._readers.values():
            reader.glance(sample[reader.name])
        del sample

        self._pieces: dict[str, list[pa.Array]] = {}
        broken = self._examine(file.blocks(block_bytes), list(chosen))
        if not multiline:
            file.refuse_merged_rows(broken)
        if misled := [wanted for wanted, reader in self._readers.items() if not reader.settle()]:
            self._examine(file.blocks(block_bytes), misled)
            for wanted in misled:
                self._readers[wanted].settle()
        for wanted, name in chosen.items():
            if name in self._void:  # a separator that ends each line makes no column
                del self._readers[wanted]
        self._refuse_totals()

    def whole(self) -> pd.DataFrame:
        def convert(wanted: str) -> pd.Series:
            reader, pieces = self._readers[wanted], self._pieces.pop(wanted)
            values = (reader.categorical if (reader.given, reader.kind) == ("label", "text") else reader.series)(pieces)
            if sum(piece.nbytes for piece in pieces) > _LARGE:
                del pieces
                pa.default_memory_pool().release_unused()  # or the table would be in memory twice
            return values

        columns = threads.run(convert, list(self._readers), cells.threads_for(self.n_rows))
        return pd.DataFrame(dict(zip(self._readers, columns, strict=True)), copy=False)

    def frames(self, n_blocks: int) -> Iterator[pd.DataFrame]:
        """Reads the file again, and gives a frame for each `n_blocks` blocks."""

        numbers = self._numbers()

        def split(raw: Block) -> list[pa.Array]:
            block = self._file.tidy(self._file.cells(raw, numbers))
            with self._turn_for(block):
                return [reader.piece(block[reader.name]) for reader in self._readers.values()]

        blocks = _sparingly(split, self._file.blocks(self._block_bytes))
        while group := list(itertools.islice(blocks, n_blocks)):
            yield self._frame(list(zip(*group, strict=True)))

    def empty(self) -> pd.DataFrame:
        return self._frame([()] * len(self._readers))

    def _turn_for(self, block: pa.RecordBatch) -> contextlib.AbstractContextManager[Any]:
        """Short columns are Python's work, which goes faster if one thread does it while the others parse."""
        return self._turn if len(block) < cells.SHARED_ROWS else contextlib.nullcontext()

    def _frame(self, pieces: list[Any]) -> pd.DataFrame:
        columns = zip(self._readers.items(), pieces, strict=True)
        return pd.DataFrame({wanted: reader.series(own) for (wanted, reader), own in columns}, copy=False)

    def _numbers(self) -> Numbers:
        """Those of the first rows. A name that is a number too would hide a repeat of the header."""
        readers = [reader for reader in self._readers.values() if reader.shortcut == "number" and reader.plain_type]
        types = {reader.name: reader.plain_type for reader in readers if re.search(r"[^-+\d.,eE]", reader.name)}
        return Numbers(types, self._decimal)

    def _examine(self, blocks: Iterator[Block], chosen: list[str]) -> list[list[str]]:
        """Gathers the evidence on the chosen columns. Gives the first cells of several lines, for all columns."""
        file, readers, numbers = self._file, [self._readers[wanted] for wanted in chosen], self._numbers()

        def examine(raw: Block) -> tuple[Any, ...]:
            block = file.tidy(untidy := file.cells(raw, numbers))
            with self._turn_for(block):
                examined = [reader.examine(block[reader.name]) for reader in readers]
            void = {name for name in self._void if block[name].null_count == len(block)}
            tail = block.take(np.arange(max(0, len(block) - _FOOTNOTES), len(block)))  # a slice would keep the block
            return len(block), void, tail, file.inspect(untidy), examined

        self._pieces |= {wanted: [] for wanted in chosen}
        self._void = {name for name, heading in zip(file.names, file.headings, strict=True) if not heading}
        self.n_rows, tails = 0, list[pa.RecordBatch]()
        broken: list[list[str]] = [[] for _ in file.names]
        results = _in_threads(examine, blocks, 16) if self._keep else _sparingly(examine, blocks)
        for n_rows, void, tail, more_broken, examined in self._watched(results):
            self.n_rows, self._void = self.n_rows + n_rows, self._void & void
            if n_rows or not tails:
                tails = [tail] if n_rows >= _FOOTNOTES else [*tails[-_FOOTNOTES:], tail]
            broken = [(own + more)[:SAMPLE_ROWS] for own, more in zip(broken, more_broken, strict=True)]
            for wanted, reader, (piece, found) in zip(chosen, readers, examined, strict=True):
                reader.found.add(found)
                self._pieces[wanted] += [piece] * self._keep
        spelt = [pa.record_batch(list(map(self._spelt, tail.columns)), file.names) for tail in tails]
        tail = pa.Table.from_batches(spelt, pa.schema(dict.fromkeys(file.names, pa.string())))
        self._tail = tail[max(0, len(tail) - _FOOTNOTES) :]
        return broken

    def _spelt(self, column: pa.Array) -> pa.Array:
        """Numbers that the parser has converted, as text again."""
        is_text = column.type == pa.string()
        return column if is_text else pc.replace_substring(column.cast(pa.string()), ".", self._decimal)

    def _watched(self, blocks: Iterator[Any]) -> Iterator[Any]:
        with progress("reading", self._file.n_bytes or 0) as advance:  # the size of a compressed file tells nothing
            for block in blocks:
                yield block
                if self._file.n_bytes:
                    advance(self._block_bytes)

    def _refuse_totals(self) -> None:
        """A spreadsheet's closing row of sums would be learnt as a giant example. Footnotes may follow it."""
        readers = [
            reader for reader in self._readers.values() if reader.kind == "number" and reader.given != "excel-date"
        ]
        chunks = (chunk for column in self._tail.columns for chunk in column.chunks)
        if not readers or self.n_rows <= 3 or not any(c.null_count or _TOTAL.search(characters(c)) for c in chunks):
            return
        pieces = (reader.piece(self._tail[reader.name].combine_chunks()) for reader in readers)
        columns = (reader.series([piece]) for reader, piece in zip(readers, pieces, strict=True))
        tail = np.array([column.to_numpy(float, na_value=np.nan) for column in columns]).T
        for at in np.flatnonzero(~np.isnan(tail).all(axis=1))[-1:]:
            [row], last = self._tail[at : at + 1].to_pylist(), tail[at]
            totals = np.array([reader.found.total for reader in readers])
            several = np.array([reader.found["positive"].rows for reader in readers]) - (last > 0) > 2
            with np.errstate(all="ignore"):
                sums = np.sum(several & np.isclose(last, totals - last, rtol=1e-4, atol=0))
            if _may_be_totals(row) and 2 * sums >= np.sum(~np.isnan(last)):
                shown = ", ".join(cell or "" for cell in row.values())
                raise ReadError(f"The last row ({shown[:80]}) holds the totals of the rows above it. Delete it.")


def _may_be_totals(row: dict[str, str | None]) -> bool:
    return any(cell is None or _TOTAL.search(cell.encode()) for cell in row.values())


def _sparingly(work: Callable[[Block], Any], blocks: Iterator[Block]) -> Iterator[Any]:
    """`_in_threads` in little memory. Left alone, Arrow's allocator keeps several times what is in use."""
    for number, result in enumerate(_in_threads(work, blocks, 2)):
        if number % 4 == 3:
            pa.default_memory_pool().release_unused()
        yield result


def _in_threads(work: Callable[[Block], Any], blocks: Iterator[Block], n_each: int) -> Iterator[Any]:
    """`map(work, blocks)`. The threads fetch blocks by turns, and about `n_each` results of each wait at a time."""
    n_threads = min(threads.thread_count(None), 8)  # more would only wait for the interpreter
    numbered, turn = enumerate(blocks), threading.Lock()

    def step(_: int) -> tuple[int, Any] | None:
        with turn:
            fetched = next(numbered, None)
        return fetched and (fetched[0], work(fetched[1]))

    while results := dict(filter(None, threads.run(step, range(n_each * n_threads), n_threads))):
        yield from (results.pop(number) for number in sorted(results))
