import io

import pytest

from fastmine.core import progress, threads


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Logger:
    """What programs put in place of standard error is often no more than this."""

    def write(self, text):
        raise AssertionError(text)


def work(monkeypatch, stderr, delay):
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stderr)
        patch.setattr(progress, "_DELAY_SECONDS", delay)
        with progress.progress("Growing", 10) as advance:
            return len(threads.run(advance, [1] * 20, 3))


def test_only_long_work_shows_a_bar(monkeypatch):
    long, short = Terminal(), Terminal()
    work(monkeypatch, long, 0)
    work(monkeypatch, short, 600)
    assert "Growing" in long.getvalue()
    assert short.getvalue() == ""


@pytest.mark.parametrize("stderr", [None, Logger()])
def test_work_goes_on_silently_without_a_terminal(monkeypatch, stderr):
    assert work(monkeypatch, stderr, 0) == 20
