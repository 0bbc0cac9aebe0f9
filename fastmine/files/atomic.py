"""Writing a file so that a failure leaves the old one, or none, but never half of one."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a draft beside `path`, which takes its place if the block completes."""
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():  # a pipe or a device must not be replaced, and a folder raises
        with given.open("wb") as file:
            yield file
        return
    target = given.resolve()  # a symbolic link stays one
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename == str(draft):
            raise type(error)(error.errno, error.strerror, str(given)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
