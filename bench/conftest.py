"""Makes `pytest bench` keep each case's result and write the finished tables into docs/benchmarks.

A test marked `table` is a table. Its parameter `contestant` picks the column, and its other parameters the row.
"""

import os
from collections import defaultdict

import pytest

from bench import report, summary
from bench.measure import Measure, Results

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold the peers' BLAS back
    os.environ.pop(name, None)

_tables, _cases = {}, defaultdict(list)  # by the table's name, whether or not this run selects them
_seconds_spent = defaultdict(float)  # on each table that it does


def pytest_addoption(parser):
    parser.addoption("--shrink", type=int, default=1, help="a trial run on 1/SHRINK of the rows; writes no page")
    parser.addoption("--seconds", type=float, default=0.5, help="the time to spend on repeating each case")
    parser.addoption("--missing", action="store_true", help="run only the cases that have no result yet")


def pytest_configure(config):
    config.addinivalue_line("markers", "table(name, ...): see bench/report.py")
    config.option.benchmark_quiet = True  # our own tables follow


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    made = yield
    for item in made if isinstance(made, list) else ():
        if table := _table_of(item):
            _tables[table.name] = table
            _cases[table.name].append(_case_of(item))
    return made


def pytest_collection_modifyitems(config, items):
    if config.getoption("missing"):
        items[:] = [item for item in items if not (_table_of(item) and _results(config).get(_case_of(item)))]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    outcome = yield
    if table := _table_of(item):
        _seconds_spent[table.name] += call.duration
        results, case = _results(item.config), _case_of(item)
        if outcome.failed:
            results.drop(case)  # the time of a wrong answer is no result
        elif outcome.skipped and not results.get(case):
            results.put(case, {"answer": {}})
        elif outcome.passed and call.when == "call":
            results.put(case, item.funcargs["measure"].result | {"setting": report.setting(table.packages)})
    return outcome


def pytest_terminal_summary(terminalreporter, config):
    pages, is_trial = report.published(), config.getoption("shrink") > 1
    for name, seconds in _seconds_spent.items():
        known = {case: result for case in _cases[name] if (result := _results(config).get(case))}
        terminalreporter.section(f"{name} ({seconds:.0f} s)")
        terminalreporter.line(text := report.render(_tables[name], known))
        if name not in pages:
            terminalreporter.line(f"No page in {report.PAGES} has the marker <!-- table {name} -->.")
        elif missing := len(_cases[name]) - len(known):
            terminalreporter.line(f"The page is left as it is until the other {missing} cases have run (--missing).")
        elif not is_trial:
            report.publish(pages[name][0], name, text)
    if _seconds_spent and not is_trial:
        summary.update()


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
    return Results(report.ROOT / ".benchmarks" / f"shrink-{config.getoption('shrink')}")
