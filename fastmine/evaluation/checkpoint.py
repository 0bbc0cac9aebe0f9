"""Finished folds in an SQLite file, each under the fingerprint of all that its result depends on."""

import contextlib
import io
import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_APPLICATION_ID = 0x666D666F  # marks the file as ours


class Checkpoint:
    """Holds dicts of numbers, text, arrays and lists of those. Nothing is pickled, so reading a file runs no code."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._lock = Path(path).expanduser(), threading.Lock()
        is_new = not self.path.exists() or not self.path.stat().st_size
        with self._connected() as database:
            if is_new:
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            if database.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise sqlite3.DatabaseError("it belongs to another program")
            columns = "job, start, stop, fields, arrays, PRIMARY KEY (job, start)"
            database.execute(f"CREATE TABLE IF NOT EXISTS folds ({columns})")

    def read(self, job: str) -> dict[range, dict[str, Any]]:
        """What was written for a job, by the fits that it covers."""
        with self._connected() as database:
            query = "SELECT start, stop, fields, arrays FROM folds WHERE job = ? ORDER BY start"
            found, end = {}, 0
            for start, stop, fields, arrays in database.execute(query, [job]):
                if start >= end:  # two runs at once may have cut the fits differently
                    found[range(start, stop)], end = _decoded(fields, arrays), stop
        return found

    def write(self, job: str, fits: range, fields: dict[str, Any]) -> None:
        arrays = io.BytesIO()

        def set_aside(array: np.ndarray) -> dict[str, int]:
            place = {"array at": arrays.tell()}
            np.save(arrays, array, allow_pickle=False)
            return place

        line = job, fits.start, fits.stop, json.dumps(fields, default=set_aside), arrays.getvalue()
        with self._connected() as database:
            database.execute("INSERT OR REPLACE INTO folds VALUES (?, ?, ?, ?, ?)", line)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, contextlib.closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                yield database
        except sqlite3.DatabaseError as error:
            raise CheckpointError(f"{self.path} cannot be the checkpoint: {error}. Choose another file.") from error


class CheckpointError(ValueError):
    """It stops a comparison, where a model's error would not."""


def _decoded(fields: str, arrays: bytes) -> dict[str, Any]:
    stream = io.BytesIO(arrays)

    def restore(value: dict[str, Any]) -> Any:
        if "array at" not in value:
            return value
        stream.seek(value["array at"])
        return np.load(stream, allow_pickle=False)

    return json.loads(fields, object_hook=restore)
