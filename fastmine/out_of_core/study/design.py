"""Which runs make a study: each factor varies in turn, while the others keep their first values."""

import functools
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from fastmine.files.temporary import disk_folder
from fastmine.out_of_core.study.generating import write_agrawal
from fastmine.out_of_core.study.trials import MEASURES, Trial, run_in_process

FACTORS = ("rows", "columns", "memory_limit", "workers")
HEADINGS = ("varied", "method", *FACTORS, *MEASURES, "error")
_TINY_ROWS, _TEST_ROWS = 5000, 100_000


def settings(levels: dict[str, Sequence[int]]) -> list[tuple[str, dict[str, int]]]:
    """Pairs of the factor that varies and the value of each."""
    base = {factor: levels[factor][0] for factor in FACTORS}
    varied = [factor for factor in FACTORS if len(set(levels[factor])) > 1] or [FACTORS[0]]
    return [(factor, base | {factor: value}) for factor in varied for value in sorted(set(levels[factor]))]


def run_study(
    levels: dict[str, Sequence[int]], methods: Sequence[str], max_depth: int, scratch_dir: Any, **generator: Any
) -> Generator[dict[str, Any], None, None]:
    """Yields the results one by one, under `HEADINGS`. `generator` holds the options of `make_agrawal`."""
    with tempfile.TemporaryDirectory(dir=scratch_dir or disk_folder(), prefix="fastmine-study-") as folder:

        @functools.cache
        def generated(n_rows: int, n_columns: int, seed: int = 0) -> Path:
            path = Path(folder, f"{n_rows}-{n_columns}-{seed}.parquet")
            write_agrawal(path, n_rows, n_columns, seed, **generator)
            return path

        run = functools.cache(run_in_process)
        tiny = generated(_TINY_ROWS, levels["columns"][0])
        for method in {"rainforest" if method == "dask" else method for method in methods}:
            run(Trial(method, tiny, tiny, tiny, 1 << 30, 1, max_depth))  # compiling would swell the footprint
        for varied, setting in settings(levels):
            n_rows, n_columns, limit, workers = setting.values()
            tiny, test = generated(_TINY_ROWS, n_columns), generated(_TEST_ROWS, n_columns, 1)
            for method in methods:
                result = run(Trial(method, generated(n_rows, n_columns), tiny, test, limit, workers, max_depth))
                yield dict.fromkeys(HEADINGS) | {"varied": varied, "method": method} | setting | result
