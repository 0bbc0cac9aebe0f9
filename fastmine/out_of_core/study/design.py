"""Which runs make a study: each factor varies in turn, while the others keep their first values."""

import functools
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from fastmine.files.temporary import disk_folder
from fastmine.out_of_core.study.tables import Generated, Sampled
from fastmine.out_of_core.study.trials import MEASURES, Trial, run_in_process

FACTORS = ("rows", "columns", "memory_limit", "workers")
HEADINGS = ("varied", "method", *FACTORS, *MEASURES, "error", "repeat")
_TINY_ROWS = 5000


def settings(levels: dict[str, Sequence[int]]) -> list[tuple[str, dict[str, int]]]:
    """Pairs of the factor that varies and the value of each."""
    base = {factor: levels[factor][0] for factor in FACTORS}
    varied = [factor for factor in FACTORS if len(set(levels[factor])) > 1] or [FACTORS[0]]
    return [(factor, base | {factor: value}) for factor in varied for value in sorted(set(levels[factor]))]


def run_study(
    rows: Generated | Sampled,
    levels: dict[str, Sequence[int]],
    methods: Sequence[str],
    max_depth: int,
    repeats: int,
    scratch_dir: Any,
) -> Generator[dict[str, Any], None, None]:
    """Yields the results one by one, under `HEADINGS`.

    A repeat runs every setting before the next starts, so that a slow spell of the machine widens the error bars and
    does not shift one point.
    """
    for repeat in range(repeats):
        with tempfile.TemporaryDirectory(dir=scratch_dir or disk_folder(), prefix="fastmine-study-") as folder:
            files, run = _Files(rows, Path(folder), repeat), functools.cache(run_in_process)
            if not repeat:  # compiling would swell the footprint
                tiny = files.tiny(max(levels["columns"]))
                for method in {"rainforest" if method == "dask" else method for method in methods}:
                    run(Trial(method, tiny, tiny, tiny, 1 << 30, 1, max_depth))
            for varied, setting in settings(levels):
                n_rows, n_columns, limit, workers = setting.values()
                paths = files.training(n_rows, n_columns), files.tiny(n_columns), files.test(n_columns)
                for method in methods:
                    result = run(Trial(method, *paths, limit, workers, max_depth)) | {"repeat": repeat + 1}
                    yield dict.fromkeys(HEADINGS) | {"varied": varied, "method": method} | setting | result


class _Files:
    """Those of one repeat. Each is written when it is first needed."""

    def __init__(self, rows: Generated | Sampled, folder: Path, repeat: int) -> None:
        self._rows, self._folder, self._repeat = rows, folder, repeat

    def training(self, n_rows: int, n_columns: int, name: str = "train") -> Path:
        if not (path := self._folder / f"{name}-{n_rows}-{n_columns}.parquet").exists():
            self._rows.write_training(path, n_rows, n_columns, self._repeat)
        return path

    def tiny(self, n_columns: int) -> Path:
        return self.training(int(min(_TINY_ROWS, self._rows.most_rows)), n_columns, "tiny")

    def test(self, n_columns: int) -> Path:
        if not (path := self._folder / f"test-{n_columns}.parquet").exists():
            self._rows.write_test(path, n_columns, self._repeat)
        return path
