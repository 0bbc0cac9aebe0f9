"""A file as inputs and a target, for `fit` and `compare`."""

from typing import Any

import click

from fastmine.cli import tables
from fastmine.core.text import file_row


def read_labelled(
    file: str, target: str, drop: tuple[str, ...], drop_unlabelled: bool, reading: dict[str, Any]
) -> tuple[Any, Any]:
    """A file's inputs and its target."""
    frame = tables.read_rows(file, **with_target(reading, target, drop))
    tables.refuse_near_duplicates(frame, reading["types"])
    return _split(frame, target, drop_unlabelled)


def with_target(reading: dict[str, Any], target: str, drop: tuple[str, ...]) -> dict[str, Any]:
    """The options that read the target as labels, and skip the dropped columns."""
    if target.casefold() in map(str.casefold, drop):
        raise click.UsageError(f"{target!r} cannot be both the target and dropped.")
    return reading | {"types": {target: "label"} | reading["types"] | dict.fromkeys(drop, "skip")}


def as_target(y: Any, task: str) -> Any:
    if task == "regression" and y.dtype.kind not in "fiub":
        raise ValueError(f"The target {y.name!r} does not hold numbers, which regression needs: it has {y.iloc[0]!r}.")
    if task == "classification" and y.dtype.kind == "f":
        return y.astype("int64" if (y % 1 == 0).all() and y.abs().max() < 2**53 else str)
    return y


def _split(frame: Any, target: str, drop_unlabelled: bool) -> tuple[Any, Any]:
    from fastmine.files.errors import find_column

    y = frame.pop(find_column(target, list(frame.columns)))
    if frame.columns.empty:
        raise ValueError(f"There is no column besides the target {y.name!r}. If there should be, give --separator.")
    return labelled_rows(frame, y, drop_unlabelled)


def labelled_rows(frame: Any, y: Any, drop_unlabelled: bool) -> tuple[Any, Any]:
    unlabelled = y.isna().to_numpy()
    if unlabelled.all():
        raise ValueError(f"The target {y.name!r} is missing in every row.")
    if not unlabelled.any():
        return frame, y
    if not drop_unlabelled:
        raise ValueError(
            f"The target {y.name!r} is missing in {unlabelled.sum():,} row(s), "
            f"first in {file_row(unlabelled.argmax())}. Fill them in, or add --drop-unlabelled."
        )
    click.echo(f"Left out {unlabelled.sum():,} row(s) without a target.", err=True)
    return frame[~unlabelled], y[~unlabelled]
