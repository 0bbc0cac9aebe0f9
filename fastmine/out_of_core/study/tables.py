"""Where a study's rows come from: the generator, or the user's file. Each repeat gets other rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from fastmine.files.batches.sources import BatchSource
from fastmine.out_of_core.study.generating import GROUP_CELLS, TARGET, write_agrawal

_TEST_ROWS = 100_000
_TEST_SHARE = 0.2  # of a file, at most
_FEWEST_ROWS = 10


class Generated:
    """Rows of `make_agrawal`, with these options."""

    most_rows = np.inf

    def __init__(self, **options: Any) -> None:
        self._options = options

    def write_training(self, path: Path, n_rows: int, n_columns: int, repeat: int) -> None:
        write_agrawal(path, n_rows, n_columns, 2 * repeat, **self._options)

    def write_test(self, path: Path, n_columns: int, repeat: int) -> None:
        write_agrawal(path, _TEST_ROWS, n_columns, 2 * repeat + 1, **self._options)


class Sampled:
    """Random rows and the first columns of a file of any size. A repeat's test rows are in none of its other files."""

    def __init__(self, source: BatchSource) -> None:
        if source.n_rows < _FEWEST_ROWS:
            raise ValueError(f"A study needs at least {_FEWEST_ROWS} rows, and the file has {source.n_rows}.")
        self._source, self._n_tested = source, min(_TEST_ROWS, int(_TEST_SHARE * source.n_rows))
        self.most_rows, self.most_columns = source.n_rows - self._n_tested, len(source.schema.columns)

    def write_training(self, path: Path, n_rows: int, n_columns: int, repeat: int) -> None:
        draw = _Draw(n_rows, self.most_rows, [repeat, 1])
        chosen = ((X, y, rest[draw.among(len(rest))]) for X, y, _, rest in self._split(repeat))
        self._write(path, n_columns, chosen)

    def write_test(self, path: Path, n_columns: int, repeat: int) -> None:
        self._write(path, n_columns, ((X, y, tested) for X, y, tested, _ in self._split(repeat)))

    def _split(self, repeat: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Each batch, the places of its test rows, and those of the others."""
        draw = _Draw(self._n_tested, self._source.n_rows, [repeat, 0])
        for batch in self._source.batches():
            is_tested = draw.among(len(batch.y))
            yield batch.X, batch.y, np.flatnonzero(is_tested), np.flatnonzero(~is_tested)

    def _write(self, path: Path, n_columns: int, chosen: Iterator[tuple[np.ndarray, ...]]) -> None:
        """As the trees see them: dates and ordered categories as numbers, and other categories as short words."""
        columns = self._source.schema.columns[:n_columns]
        words = [_words(len(one.categories)) if one.is_nominal and not one.ordered else None for one in columns]
        words.append(_words(len(self._source.class_counts)))
        names = [*(f"x{at}" for at in range(n_columns)), TARGET]
        schema = pa.schema(zip(names, [pa.float64() if own is None else own.type for own in words], strict=True))
        repeating = [field.name for field in schema if field.type != pa.float64()]
        with parquet.ParquetWriter(path, schema, use_dictionary=repeating, store_schema=False) as writer:
            group: list[pa.Table] = []
            for X, y, rows in chosen:
                cells = map(_cells, [*X[:n_columns, rows], y[rows]], words)
                group.append(pa.table(list(cells), schema=schema))
                if sum(map(len, group)) * len(names) >= GROUP_CELLS:
                    writer.write_table(pa.concat_tables(group))
                    group = []
            if any(map(len, group)):
                writer.write_table(pa.concat_tables(group))


class _Draw:
    """Draws `n_wanted` of `n_rows` rows that come a batch at a time. Every such set is as likely."""

    def __init__(self, n_wanted: int, n_rows: int, seed: list[int]) -> None:
        self._n_wanted, self._n_left, self._random = n_wanted, n_rows, np.random.default_rng(seed)

    def among(self, n_next: int) -> np.ndarray:
        """Whether each of the next rows is drawn."""
        is_drawn = np.zeros(n_next, bool)
        if n_next:
            count = int(self._random.hypergeometric(self._n_wanted, self._n_left - self._n_wanted, n_next))
            is_drawn[self._random.choice(n_next, count, replace=False)] = True
            self._n_wanted, self._n_left = self._n_wanted - count, self._n_left - n_next
        return is_drawn


def _words(count: int) -> pa.Array:
    """They sort as their codes do."""
    return pa.array([f"c{code:0{len(str(count))}}" for code in range(count)], pa.string())


def _cells(values: np.ndarray, words: pa.Array | None) -> pa.Array:
    numbers = pa.array(values, from_pandas=True)  # NaN becomes null
    return numbers if words is None else words.take(numbers.cast(pa.int64()))
