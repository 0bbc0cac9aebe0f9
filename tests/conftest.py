import os
import signal
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets and independent programs' answers."""
    folder = os.environ.get("FASTMINE_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTMINE_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder)


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits Ctrl-C ignored


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("no_skips") and (skipped := reporter.stats.get("skipped")):
        reporter.line(f"\nNo test may be skipped, but these were: {', '.join(report.nodeid for report in skipped)}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
