"""Messages between processes, made small: counts are narrowed, and arrays compressed byte plane by byte plane."""

import io
import pickle
from typing import Any

import numpy as np
import pyarrow as pa

_FEW_BYTES = 256


class _Packer(pickle.Pickler):
    def reducer_override(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.nbytes < _FEW_BYTES or array.dtype.hasobject:
            return NotImplemented
        is_counts = array.dtype.kind == "i" and array.min() >= 0
        narrow = np.ascontiguousarray(array, np.min_scalar_type(array.max()) if is_counts else None)
        planes = narrow.reshape(-1, 1).view(np.uint8).T
        return _array, (pa.compress(planes.ravel(), "zstd", asbytes=True), narrow.dtype, array.dtype, array.shape)


def _array(packed: bytes, narrow: np.dtype, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    array = np.empty(shape, narrow)
    planes = np.frombuffer(pa.decompress(packed, array.nbytes, "zstd"), np.uint8).reshape(narrow.itemsize, -1)
    for plane, place in zip(planes, array.reshape(-1, 1).view(np.uint8).T, strict=True):
        place[:] = plane
    return array.astype(dtype, copy=False)


def pack(message: Any) -> bytes:
    packed = io.BytesIO()
    _Packer(packed, protocol=4).dump(message)  # the next one would make some arrays read-only
    return packed.getvalue()


unpack = pickle.loads
