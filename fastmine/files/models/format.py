"""The model file: a fixed header, a JSON description of the model, and the bytes of its arrays."""

import io
import json
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32  # the same sum as zlib's, nine times as fast

from fastmine import __version__
from fastmine.core.saveable import Saveable
from fastmine.files.atomic import replacing
from fastmine.files.models.packing import Packer, UnknownPartError, Unpacker
from fastmine.files.models.unused_text import without_unused_text

FORMAT = 1
_MAGIC = b"fastmine model\r\n"
_HEADER = struct.Struct("<16sIIQ")  # magic, format, CRC-32 of all that follows the header, length of the JSON
_CHUNK_BYTES = 1 << 19
_CHANGED = "it was cut short or changed"


class ModelFileError(ValueError):
    """The file is no model, is damaged, or needs a newer fastmine."""


class _Body:
    """What follows the header. Each array is read straight into its own memory, and summed while it is in the cache."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file if file.seekable() else io.BytesIO(file.read())
        start = self._file.tell()
        self._n_unread = self._size = self._file.seek(0, os.SEEK_END) - start
        self._file.seek(start)
        self._checksum = 0

    def take(self, size: int) -> np.ndarray:
        """The next bytes."""
        if not 0 <= size <= self._n_unread:
            raise ValueError("an array is larger than the file")
        self._n_unread -= size
        data = np.empty(size, np.uint8)
        for start in range(0, size, _CHUNK_BYTES):
            chunk = data.data[start : start + _CHUNK_BYTES]
            self._checksum = crc32(chunk[: self._file.readinto(chunk)], self._checksum)
        return data

    def matches(self, checksum: int) -> bool:
        """Whether the whole body has this checksum. It reads the rest."""
        while self._n_unread:
            self.take(min(self._n_unread, _CHUNK_BYTES))
        return self._size > 0 and self._checksum == checksum


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes a fastmine model to one file, which holds data but no code.

    Parameters
    ----------
    model : estimator, forecaster or network
        One that holds another library's estimator, or a function, is refused.
    path : str or path
        The file. If writing fails, it stays as it was.

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> fastmine.save(fastmine.C45Classifier().fit(X, y), "tennis.fm")
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("The model comes first and the path second: save(model, path).")
    packer = Packer()
    packed = packer.pack(without_unused_text(model) if isinstance(model, Saveable) else model, "the model")
    if not isinstance(model, Saveable):
        raise TypeError(f"save takes one fastmine model, not a {type(model).__name__}.")
    description = json.dumps({"release": __version__, "model": packed}, separators=(",", ":")).encode()
    checksum = crc32(description)
    for buffer in packer.buffers:
        checksum = crc32(buffer, checksum)
    with replacing(path) as file:
        file.writelines([_HEADER.pack(_MAGIC, FORMAT, checksum, len(description)), description, *packer.buffers])


def load(path: str | os.PathLike[str]) -> Any:
    """Reads a model that this or an earlier release has saved. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    estimator, forecaster or network
        The model, which answers as it did when it was saved.

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> fastmine.save(fastmine.C45Classifier().fit(X, y), "tennis.fm")
    >>> fastmine.load("tennis.fm").score(X, y)
    1.0
    """
    with Path(path).expanduser().open("rb") as file:
        header = file.read(_HEADER.size)
        if not header.startswith(_MAGIC):
            raise ModelFileError(f"{path} is not a fastmine model: those come from fastmine.save or `fastmine fit`.")
        _, file_format, checksum, length = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
        if file_format > FORMAT:
            raise _too_new(path, f"it has format {file_format}")
        body = _Body(file)
        try:
            description = json.loads(body.take(length).tobytes())
            model = Unpacker(body.take).unpack(description["model"])
        except Exception as error:  # the parts may be wrong in any way, and so may fail in any way
            if not body.matches(checksum):
                raise _damaged(path, _CHANGED) from None
            if isinstance(error, UnknownPartError):
                raise _too_new(path, f"it holds {error} from release {description.get('release')}") from None
            raise _damaged(path, str(error).rstrip(".")) from error
        if not body.matches(checksum):
            raise _damaged(path, _CHANGED)
    if not isinstance(model, Saveable):
        raise _damaged(path, "it holds no model")
    return model


def is_model_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _damaged(path: Any, sign: str) -> ModelFileError:
    return ModelFileError(f"{path} is damaged: {sign}. Copy or save the model again.")


def _too_new(path: Any, sign: str) -> ModelFileError:
    return ModelFileError(f"{path} needs a newer fastmine than {__version__}: {sign}. Upgrade fastmine.")
