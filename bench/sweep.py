"""Many tasks on many shapes, timed cheaply, and a summary that keeps the rows that we lose."""

import re
import time
import warnings
from collections.abc import Callable, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import pytest

from bench import report, shapes

SHAPES = shapes.SHAPES | {"100k array": shapes.Shape()}
_TENFOLD = ("10k array", "100k array", "1M array")  # a task's largest two show how its time grows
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


def cases(tasks):
    """Parametrizes a test. The peers are one case, so that `-k fastmine` times us against their kept figures."""
    triples = [
        (name, shape, side)
        for shape in SHAPES
        for name, task in tasks.items()
        for side in ("peers", report.OURS)
        if shape in task.shapes and (side == report.OURS or len(task.contestants) > 1)
    ]
    return pytest.mark.parametrize(("task", "shape", "contestant"), triples)


def run(measure, shrink, task, shape_name, side):
    """Times one side of a task on a shape, and checks our score against the peers'."""
    shape = SHAPES[shape_name]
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
            for step, call in steps.items():
                seconds, answer = _time(call, must_warm=name == report.OURS)
                times.setdefault(step, {})[name] = seconds * contestant.charge * shape.rows / rows
        if task.score and rows == shape.rows:
            scores[name] = float(task.score(sample, answer))
    measure.answer(times=times, scores=scores)
    if side == report.OURS and (peers := measure.of("peers")):
        assert all(scores[side] >= score - task.slack for score in peers["scores"].values() if scores), peers["scores"]


def _time(call, must_warm):
    """The median of the calls after the first, which counts only for a peer too slow to repeat."""
    laps = []
    while len(laps) < 2 or sum(laps[1:]) < _BUDGET:
        start = time.perf_counter()
        answer = call()
        laps.append(time.perf_counter() - start)
        if laps[0] > 0.15 and not must_warm:
            return laps[0], answer
    return median(laps[1:]), answer


def render(results):
    """A line for each task and step, and then one for each case that a peer wins."""
    by_step = {}
    for case, result in results.items():
        task, shape = re.fullmatch(r"(.*?), (.*)", case.row).groups()
        for step, times in result["answer"].get("times", {}).items():
            by_step.setdefault(f"{task}: {step}", {}).setdefault(shape, {}).update(times)
    summary, losses = [], []
    for step, by_shape in by_step.items():
        ours = {shape: times.pop(report.OURS) for shape, times in by_shape.items() if report.OURS in times}
        fastest = {shape: min(by_shape[shape], key=by_shape[shape].get) for shape in ours if by_shape[shape]}
        ratios = {shape: by_shape[shape][peer] / ours[shape] for shape, peer in fastest.items()}
        worst = min(ratios, key=ratios.get, default=None)
        compared = (
            [report.factor(geometric_mean(ratios.values())), f"{report.factor(ratios[worst])} {worst}"]
            if ratios
            else ["", ""]
        )
        sizes = [ours[shape] for shape in _TENFOLD if shape in ours]
        growth = f"{sizes[-1] / sizes[-2]:.1f}" if len(sizes) > 1 else ""
        summary.append([step, str(len(ours)), *compared, growth])
        losses += [
            (ratio, [step, shape, report.duration(ours[shape]), fastest[shape], report.factor(ratio)])
            for shape, ratio in ratios.items()
            if ratio < 1
        ]
    headings = ["", "shapes", "against the fastest peer", "at worst", "time at ten times the rows"]
    lost = report.markdown(["lost", "shape", "fastmine", "fastest peer", "ratio"], [line for _, line in sorted(losses)])
    return [report.markdown(headings, summary), losses and lost]
