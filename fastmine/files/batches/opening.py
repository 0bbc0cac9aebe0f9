"""From the arguments of `fit_table` to a source of training rows."""

from typing import Any

from fastmine.core import parameters
from fastmine.core.protocols import DaskCollection
from fastmine.files.batches.cluster import DaskSource, check_frame
from fastmine.files.batches.frames import as_path, open_frames
from fastmine.files.batches.resources import Resources
from fastmine.files.batches.sources import FileSource


def open_source(
    source: Any, target: str, for_classes: bool, resources: Resources, drop_unlabelled: bool, reading: dict[str, Any]
) -> FileSource | DaskSource:
    if isinstance(source, DaskCollection):
        return open_cluster(source, target, for_classes, resources, drop_unlabelled, reading)
    check_target(target, drop_unlabelled)
    frames = open_frames(as_path(source), resources.budget, resources.scratch, reading)
    return FileSource(frames, target, for_classes, resources, drop_unlabelled)


def open_cluster(
    frame: Any, target: str, for_classes: bool, resources: Resources, drop_unlabelled: bool, reading: dict[str, Any]
) -> DaskSource:
    check_target(target, drop_unlabelled)
    check_frame(frame, reading)
    return DaskSource(frame, target, for_classes, resources, drop_unlabelled)


def check_target(target: Any, drop_unlabelled: Any) -> None:
    if not isinstance(target, str):
        parameters.refuse("target", target, "the name of a column")
    parameters.flag("drop_unlabelled", drop_unlabelled)
