"""Writing a file so that a failure leaves the old one, or none, but never half of one."""

import contextlib
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# By default these end the process at once, and no `finally` runs. Windows has no SIGHUP.
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_unfinished: set[Path] = set()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a temporary file beside `path`, which takes its place if the block completes."""
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():  # a pipe or a device must not be replaced, and a folder raises
        with given.open("wb") as file:
            yield file
        return
    target = given.resolve()  # a symbolic link stays one
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with _deleted_at_end(temporary):
            with temporary.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
    except OSError as error:
        if error.filename == str(temporary):
            raise type(error)(error.errno, error.strerror, str(given)) from None
        raise


@contextlib.contextmanager
def _deleted_at_end(temporary: Path) -> Iterator[None]:
    """Deletes `temporary` when the block ends, or when a signal ends the process. A program's own handlers stay."""
    handled = []
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        handled = [number for number in _ENDING_SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    _unfinished.add(temporary)
    try:
        for number in handled:
            signal.signal(number, _delete_all_and_end)
        yield
    finally:
        _delete(temporary)
        _unfinished.remove(temporary)
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def _delete_all_and_end(number: int, _frame: object) -> None:
    for temporary in list(_unfinished):
        _delete(temporary)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # the first process of a container survives its own signal


def _delete(temporary: Path) -> None:
    with contextlib.suppress(OSError):
        temporary.unlink()
