"""Makes `pytest bench` keep each case's result and write the finished tables into docs/benchmarks.md.

A test marked `table` is a table. Its parameter `contestant` picks the column, and its other parameters the row.
"""

import os
from collections import defaultdict
from pathlib import Path

import pytest

from bench import report
from bench.measure import Measure, Results

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold the peers' BLAS back
    os.environ.pop(name, None)

ROOT = Path(__file__).parent.parent
_cases = defaultdict(list)  # by table, whether or not this run selects them
_tables_run = {}


def pytest_addoption(parser):
    parser.addoption("--shrink", type=int, default=1, help="a trial run on 1/SHRINK of the rows; writes no page")
    parser.addoption("--seconds", type=float, default=2.0, help="the time to spend on repeating each case")
    parser.addoption("--missing", action="store_true", help="run only the cases that have no result yet")


def pytest_configure(config):
    config.addinivalue_line("markers", "table(name, packages=(), against=None, render=None): see bench/report.py")
    config.option.benchmark_quiet = True  # our own tables follow


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    made = yield
    for item in made if isinstance(made, list) else ():
        if table := _table_of(item):
            _cases[table.name].append(_case_of(item))
    return made


def pytest_collection_modifyitems(config, items):
    if config.getoption("missing"):
        items[:] = [item for item in items if not (_table_of(item) and _results(config).get(_case_of(item)))]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    outcome = yield
    if table := _table_of(item):
        _tables_run[table.name] = table
        results, case = _results(item.config), _case_of(item)
        if outcome.failed:
            results.drop(case)  # the time of a wrong answer is no result
        elif outcome.skipped and not results.get(case):
            results.put(case, {"answer": {}})
        elif outcome.passed and call.when == "call":
            results.put(case, item.funcargs["measure"].result | {"setting": report.setting(table.packages)})
    return outcome


def pytest_terminal_summary(terminalreporter, config):
    for name, table in _tables_run.items():
        results = {case: _results(config).get(case) for case in _cases[name]}
        text = report.render(table, {case: result for case, result in results.items() if result})
        terminalreporter.section(name)
        terminalreporter.line(text)
        if missing := sum(result is None for result in results.values()):
            terminalreporter.line(f"The page is left as it is until the other {missing} cases have run (--missing).")
        elif config.getoption("shrink") == 1:
            report.publish(ROOT / "docs" / "benchmarks.md", name, text)


@pytest.fixture
def measure(request):
    return Measure(request, _case_of(request.node), _results(request.config))


@pytest.fixture
def shrink(request):
    """The number to divide a workload's rows by: 1, except in a trial run."""
    return request.config.getoption("shrink")


def _table_of(item):
    marker = item.get_closest_marker("table")
    return marker and report.Table(*marker.args, **marker.kwargs)


def _case_of(item):
    parameters = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    contestant = parameters.pop("contestant", "fastmine")
    row = ", ".join(map(str, parameters.values())) or item.function.__doc__.splitlines()[0].rstrip(".")
    return report.Case(_table_of(item).name, row, contestant)


def _results(config):
    return Results(ROOT / ".benchmarks" / f"shrink-{config.getoption('shrink')}")
