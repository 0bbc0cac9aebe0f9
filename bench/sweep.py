"""Many tasks on many shapes, timed cheaply, and their summary."""

import re
import warnings
from collections.abc import Callable, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import pytest

from bench import report, shapes
from bench.measure import timed, timed_warm, wait_for_calm

SHAPES = shapes.SHAPES | {"100k array": shapes.Shape()}
# Only the signals, for work that would take too long on a million rows of the plain table.
NARROW = {"100k x 5 array": shapes.Shape(columns=5)} | {
    f"1M x 5 {form}": shapes.Shape(1_000_000, 5, form=form) for form in ("array", "pandas", "polars")
}
# A task's last pair of these shows how its time grows.
_TENFOLD = [("10k array", "100k array"), ("100k x 5 array", "1M x 5 array"), ("100k array", "1M array")]
_BUDGET = 0.03  # seconds for repeating a step


class Contestant(NamedTuple):
    """`steps(sample)` gives the calls to time by name, in order. The last one's value is the answer."""

    steps: Callable
    most_cells: float = np.inf  # on a larger table it is timed on this many cells, and charged in proportion
    charge: float = 1  # how many times its calls must be repeated to do the whole task


class Task(NamedTuple):
    shapes: Sequence[str]
    contestants: dict[str, Contestant]
    score: Callable | None = None  # of a sample and an answer; higher is better
    slack: float = 0.0  # by which a peer's score on the same rows may beat ours
    slack_with_missing: float = 0.0  # over the number of rows: in its place on a table with missing values


def table(name, packages=()):
    """The marker of a sweep beside peers."""
    return pytest.mark.table(name, packages, render=render)


def cases(tasks):
    """Parametrizes a test. The peers are one case, so that `-k fastmine` times us against their kept figures."""
    triples = [
        (name, shape, side)
        for shape in SHAPES | NARROW
        for name, task in tasks.items()
        for side in ("peers", report.OURS)
        if shape in task.shapes and (side == report.OURS or len(task.contestants) > 1)
    ]
    return pytest.mark.parametrize(("task", "shape", "contestant"), triples)


def run(measure, shrink, task, shape_name, side):
    """Times one side of a task on a shape, and checks our score against the peers'."""
    shape = (SHAPES | NARROW)[shape_name]
    shape = shape._replace(rows=max(shape.rows // shrink, min(shape.rows, 1000)))
    times, scores = {}, {}
    for name, contestant in task.contestants.items():
        if (name == report.OURS) != (side == report.OURS):
            continue
        rows = int(min(shape.rows, contestant.most_cells / shape.columns))
        sample = shapes.make(shape._replace(rows=rows))
        with warnings.catch_warnings(action="ignore"):
            try:
                steps = contestant.steps(sample)
            except pytest.skip.Exception:  # not installed, or not able
                continue
            wait_for_calm()
            for step, call in steps.items():
                seconds, answer = _time(call)
                times.setdefault(step, {})[name] = seconds * contestant.charge * shape.rows / rows
        if task.score and rows == shape.rows:
            scores[name] = float(task.score(sample, answer))
    measure.answer(times=times, scores=scores)
    if side == report.OURS and (peers := measure.of("peers")):
        slack = max(task.slack, task.slack_with_missing / shape.rows if shape.twist == "missing" else 0.0)
        assert all(scores[side] >= score - slack for score in peers["scores"].values() if scores), peers["scores"]


def _time(call):
    seconds, answer = timed_warm(call)
    laps = [seconds]
    while sum(laps) < _BUDGET:
        seconds, answer = timed(call)
        laps.append(seconds)
    return median(laps), answer


def by_step(results):
    """Seconds by "task: step", then by shape, then by contestant."""
    steps = {}
    for case, result in results.items():
        task, shape = re.fullmatch(r"(.*?), (.*)", case.row).groups()
        for step, times in result["answer"].get("times", {}).items():
            steps.setdefault(f"{task}: {step}", {}).setdefault(shape, {}).update(times)
    return steps


def growth(seconds_by_shape):
    ratios = [seconds_by_shape[b] / seconds_by_shape[a] for a, b in _TENFOLD if {a, b} <= set(seconds_by_shape)]
    return f"{ratios[-1]:.1f}" if ratios else ""


def render(results):
    """A line for each task and step, and then one for each shape on which a peer wins."""
    lines, lost = [], []
    for step, by_shape in by_step(results).items():
        ours = {shape: times.pop(report.OURS) for shape, times in by_shape.items() if report.OURS in times}
        ratios = {shape: min(by_shape[shape].values()) / ours[shape] for shape in ours if by_shape[shape]}
        compared = ["", ""]
        if worst := min(ratios, key=ratios.get, default=None):
            compared = [report.factor(geometric_mean(ratios.values())), f"{report.factor(ratios[worst])} {worst}"]
        if ours:
            lines.append([step, str(len(ours)), *compared, growth(ours)])
        for shape in (shape for shape, ratio in ratios.items() if ratio < 1):
            fastest = min(by_shape[shape], key=by_shape[shape].get)
            lost.append([f"{step}, {shape}", report.duration(ours[shape]), fastest, report.factor(ratios[shape])])
    headings = ["", "shapes", "against the fastest peer", "at worst", "time at ten times the rows"]
    return [report.markdown(headings, lines), lost and report.markdown(report.LOST, lost)]
