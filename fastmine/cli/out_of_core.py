"""`fastmine fit` for a file that is never in memory as a whole."""

import functools
import time
from typing import Any

import click

from fastmine.cli import models, row_ids

STREAMED = ("rainforest", "sliq", "sprint")
_ENOUGH_VALUES = 1000  # of a numeric target, to tell the task by


def fit(
    file: str,
    target: str,
    model: str,
    settings: tuple[str, ...],
    task: str | None,
    prune: str | None,
    use: tuple[str, ...],
    drop_unlabelled: bool,
    memory_limit: str | None,
    reading: dict[str, Any],
) -> tuple[Any, dict[str, Any]]:
    """The fitted tree, and facts for the report."""
    from fastmine.files.batches.frames import all_frames
    from fastmine.files.batches.memory import size_text
    from fastmine.files.errors import find_column
    from fastmine.out_of_core.base import open_training_file

    if model not in ("tree", *STREAMED):
        raise click.UsageError(f"--memory-limit takes the models tree, {', '.join(STREAMED)}, but not {model}.")
    if prune not in (None, "mdl", "pessimistic"):
        raise click.UsageError(f"--prune {prune} needs the rows in memory. Use mdl or pessimistic, or -p ccp_alpha=...")
    if model == "tree":
        model = "rainforest"
    if memory_limit is not None:
        settings += (f"memory_limit={memory_limit}",)
    estimator, start = models.build(model, task or "classification", settings), time.perf_counter()
    with open_training_file(estimator, file, reading) as opened:
        frames = opened.frames
        if not frames.n_rows:
            raise ValueError(f"{file} has no rows.")
        target = find_column(target, frames.names)
        task, reason = (task, "as asked") if task else _choose_task(model, frames, target)
        click.echo(f"Found {frames.n_rows:,} rows. Target {target!r}: {task} ({reason}).", err=True)
        left_out = row_ids.find_row_ids(
            functools.partial(all_frames, frames), frames.names, frames.n_rows, use, [target]
        )
        frames.names = [name for name in frames.names if name not in left_out]
        estimator = models.build(model, task, settings)
        opened.fit(estimator, target, drop_unlabelled)
    if task == "classification" and estimator.classes_.dtype.kind == "f" and abs(estimator.classes_).max() < 2**53:
        estimator.classes_ = estimator.classes_.astype("int64")
    if prune:
        estimator = estimator.pruned(prune)
    seconds, traffic = time.perf_counter() - start, estimator.traffic_
    if n_dropped := frames.n_rows - int(estimator.tree_.n_node_samples[0]):
        click.echo(f"Left out {n_dropped:,} row(s) without a target.", err=True)
    read, written = size_text(traffic["bytes_read"]), size_text(traffic["bytes_written"])
    click.echo(f"Made {traffic['passes']:.3g} passes, which read {read} and wrote {written}.", err=True)
    return estimator, {"task": task, "target": target, "rows": frames.n_rows - n_dropped, "seconds": seconds}


def _choose_task(model: str, frames: Any, target: str) -> tuple[str, str]:
    """Reads the target until its task is plain."""
    import pandas as pd

    from fastmine.files.batches.frames import all_frames

    seen: list[Any] = []
    for frame in all_frames(frames, [target]):
        y = pd.concat([*seen, frame[target].dropna()])
        if len(y) and (y.dtype.kind not in "fiu" or y.nunique() > _ENOUGH_VALUES):
            break
        seen = [pd.concat([y.iloc[:_ENOUGH_VALUES], y.iloc[_ENOUGH_VALUES:].drop_duplicates()])]
    if y.dtype.kind not in "fiu" and models.MODELS[model].regressor:
        return "classification", "it does not hold numbers"
    task, reason = models.choose_task(model, y)
    return task, reason.replace("it holds", "it holds at least") if y.nunique() > _ENOUGH_VALUES else reason
