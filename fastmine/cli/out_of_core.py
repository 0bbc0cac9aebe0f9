"""`fastmine fit` for a file that is never in memory as a whole."""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

import click

from fastmine.cli import models, row_ids

STREAMED = ("rainforest", "sliq", "sprint")
_OTHER_MODELS = ("boosting", "naive-bayes", "linear")  # that take a limit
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
    """The fitted model, and facts for the report."""
    from fastmine.files.batches.frames import all_frames
    from fastmine.files.batches.memory import size_text
    from fastmine.files.errors import find_column

    if model not in (known := ("tree", *STREAMED, *_OTHER_MODELS)):
        raise click.UsageError(f"--memory-limit takes the models {', '.join(known)}, but not {model}.")
    if prune and model in _OTHER_MODELS:
        raise click.UsageError(f"--prune takes a decision tree, which {model} is not.")
    if prune not in (None, "mdl", "pessimistic"):
        raise click.UsageError(f"--prune {prune} needs the rows in memory. Use mdl or pessimistic, or -p ccp_alpha=...")
    if model == "tree":
        model = "rainforest"
    if memory_limit is not None and "memory_limit" in models.build(model, models.tasks_of(model)[0]).get_params():
        settings += (f"memory_limit={memory_limit}",)
    likely_task = task or ("classification" if model in STREAMED else None)
    estimator, start = models.check_settings(model, likely_task, settings), time.perf_counter()
    with _opened(estimator, file, memory_limit, reading) as (frames, resources):
        if not frames.n_rows:
            raise ValueError(f"{file} has no rows.")
        target = find_column(target, frames.names)
        task, reason = (task, "as asked") if task else choose_task(model, frames, target)
        click.echo(f"Found {frames.n_rows:,} rows. Target {target!r}: {task} ({reason}).", err=True)
        left_out = row_ids.find_row_ids(
            functools.partial(all_frames, frames), frames.names, frames.n_rows, use, [target]
        )
        frames.names = [name for name in frames.names if name not in left_out]
        estimator = models.build(model, task, settings)
        n_rows = _fit_frames(estimator, frames, resources, target, drop_unlabelled)
    if task == "classification" and estimator.classes_.dtype.kind == "f" and abs(estimator.classes_).max() < 2**53:
        estimator.classes_ = estimator.classes_.astype("int64")
    if prune:
        estimator = estimator.pruned(prune)
    seconds, traffic = time.perf_counter() - start, resources.traffic.counts
    if n_dropped := frames.n_rows - n_rows:
        click.echo(f"Left out {n_dropped:,} row(s) without a target.", err=True)
    read, written = size_text(traffic["bytes_read"]), size_text(traffic["bytes_written"])
    click.echo(f"Made {round(traffic['passes'], 1):,g} passes, which read {read} and wrote {written}.", err=True)
    return estimator, {"task": task, "target": target, "rows": n_rows, "seconds": seconds}


@contextlib.contextmanager
def _opened(estimator: Any, file: str, memory_limit: Any, reading: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """The file's frames, and the resources of the fit."""
    from fastmine.files.batches.frames import open_frames
    from fastmine.files.batches.resources import open_resources
    from fastmine.out_of_core.base import OutOfCoreTree, open_training_file

    if isinstance(estimator, OutOfCoreTree):
        with open_training_file(estimator, file, reading) as opened:
            yield opened
        return
    own = {"memory_limit": memory_limit, "scratch_dir": None} | estimator.get_params()
    with open_resources(own["memory_limit"], own["scratch_dir"], estimator.n_jobs) as resources:
        yield open_frames(file, resources.budget, resources.scratch, reading), resources


def _fit_frames(estimator: Any, frames: Any, resources: Any, target: str, drop_unlabelled: bool) -> int:
    """Returns the number of rows with a target."""
    from sklearn.base import is_classifier

    from fastmine.boosting.fitting import GradientBoosting, fit_source
    from fastmine.cli.partial_fit import fit_in_batches
    from fastmine.files.batches.sources import FileSource
    from fastmine.out_of_core.base import OutOfCoreTree, TrainingFile

    if isinstance(estimator, OutOfCoreTree):
        TrainingFile(frames, resources).fit(estimator, target, drop_unlabelled)
        return int(estimator.tree_.n_node_samples[0])
    source = FileSource(frames, target, is_classifier(estimator), resources, drop_unlabelled)
    n_rows = source.n_rows  # boosting may then leave out those of weight 0
    if isinstance(estimator, GradientBoosting):
        fit_source(estimator, source, resources)
    else:
        fit_in_batches(estimator, source, resources.budget)
    return n_rows


def choose_task(model: str, frames: Any, target: str) -> tuple[str, str]:
    """Reads the target until its task is plain."""
    import pandas as pd

    from fastmine.files.batches.frames import all_frames

    seen: list[Any] = []
    for frame in all_frames(frames, [target]):
        y = pd.concat([*seen, frame[target].dropna()])
        if len(y) and (y.dtype.kind not in "fiu" or y.nunique() > _ENOUGH_VALUES):
            break
        seen = [pd.concat([y.iloc[:_ENOUGH_VALUES], y.iloc[_ENOUGH_VALUES:].drop_duplicates()])]
    if y.dtype.kind not in "fiu" and not models.only_task(model):
        return "classification", "it does not hold numbers"
    task, reason = models.choose_task(model, y)
    return task, reason.replace("it holds", "it holds at least") if y.nunique() > _ENOUGH_VALUES else reason
