"""Model files that are whole, with a correct checksum, but hold one wrong part."""

import functools
import json
import math
import operator
import struct
import zlib

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

HEADER = struct.Struct("<16sIIQ")
ODD_VALUES = [None, True, -1, 0, 1.5, 10**9, 10**30, math.nan, "", "text", [], [[]], {"tuple": []}, {"dict": []}]
ODD_VALUES += [{"range": [0, 10**12, 1]}, {"same": 0}, {"same": 3}, np.zeros(2), np.zeros((10**9, 0))]


def open_up(data):
    """The file's description, with each array in the place of its name."""
    length = HEADER.unpack_from(data)[3]
    position = HEADER.size + length

    def restore(node):
        nonlocal position
        if node.keys() != {"array"}:
            return node
        description, shape, order = node["array"]
        dtype = descr_to_dtype(_plain(description))
        array = np.frombuffer(data, dtype, math.prod(shape), position).reshape(shape, order=order)
        position += array.nbytes
        return array

    return json.loads(data[HEADER.size : HEADER.size + length], object_hook=restore)


def _plain(node):
    if isinstance(node, dict):
        return tuple(_plain(node["tuple"]))
    return list(map(_plain, node)) if isinstance(node, list) else node


def _tagged(value):
    if isinstance(value, tuple):
        return {"tuple": list(map(_tagged, value))}
    return list(map(_tagged, value)) if isinstance(value, list) else value


def seal(description):
    buffers = []

    def name(array):
        order = "F" if np.isfortran(array) else "C"
        buffers.append(array.tobytes(order))
        return {"array": [_tagged(dtype_to_descr(array.dtype)), array.shape, order]}

    text = json.dumps(description, default=name).encode()
    body = text + b"".join(buffers)
    return HEADER.pack(b"fastmine model\r\n", 1, zlib.crc32(body), len(text)) + body


def places(node, path=()):
    """The path to each part, but only to the first and last items of a long list."""
    yield path
    if isinstance(node, dict):
        for key, part in node.items():
            yield from places(part, (*path, key))
    elif isinstance(node, list):
        for at in range(len(node)) if len(node) <= 4 else (0, len(node) - 1):
            yield from places(node[at], (*path, at))


def pick(options, rng):
    return options[rng.integers(len(options))]


def other_array(array, rng):
    array = array.copy()
    if array.size and rng.random() < 0.6:
        cells = array[pick(array.dtype.names, rng)] if array.dtype.names else array
        if cells.dtype.kind in "iuf":
            top = np.finfo(cells.dtype).max if cells.dtype.kind == "f" else np.iinfo(cells.dtype).max
            values = [-1, -2, 0, 1, 2, len(array), cells.max() + 1, 10**9, -(10**9), top]
            value = pick(values + [np.nan, np.inf, -np.inf, 0.5] * (cells.dtype.kind == "f"), rng)
        else:
            value = pick(cells.ravel(), rng)
        cells.flat[pick([0, -1, rng.integers(cells.size), slice(None)], rng)] = np.array(value).astype(cells.dtype)
        return array
    array = np.atleast_1d(array)
    shapes = [array[:0], array[:-1], array[..., :-1], array[..., :0], array[::-1], array[None], array[..., None]]
    shapes += [array.ravel(), np.concatenate([array, array]), np.concatenate([array, array], -1), array.T]
    types = ("i1", "i4", "i8", "u8", "f4", "f8", "?", "U3") if array.dtype.kind in "iufb" else ()
    return pick([*shapes, *map(array.astype, types), np.asfortranarray(array)], rng)


def other(part, rng):
    """Something that might stand in the place of `part`."""
    if rng.random() < 0.8:
        if isinstance(part, np.ndarray):
            with np.errstate(all="ignore"):
                return other_array(part, rng)
        if isinstance(part, bool):
            return not part
        if isinstance(part, int | float):
            return pick([part + 1, part - 1, -part, 0, part * 1000, 10**9, 2**63, math.inf, float(part)], rng)
        if isinstance(part, list) and part:
            return pick([part[:-1], part[1:], part[::-1], part * 2, part[:1] * len(part)], rng)
        if isinstance(part, dict) and len(part) > 1:
            dropped = pick(list(part), rng)
            return {key: value for key, value in part.items() if key != dropped}
    return pick(ODD_VALUES, rng)


def changed(node, path, rng):
    """A copy with another part at `path`, and that part."""
    if not path:
        return (new := other(node, rng)), new
    copy = node.copy()
    copy[path[0]], new = changed(node[path[0]], path[1:], rng)
    return copy, new


def corrupted(data, count, seed):
    """Pairs of an account of the change and the changed file. Arrays, which kernels index by, get half of them."""
    description, rng = open_up(data), np.random.default_rng(seed)
    paths = list(places(description["model"], ("model",)))
    arrays = [path for path in paths if isinstance(functools.reduce(operator.getitem, path, description), np.ndarray)]
    for number in range(count):
        path = pick(arrays if number % 2 else paths, rng)
        wrong, new = changed(description, path, rng)
        account = f"{new.dtype!s:.9}{new.shape} {new.ravel()[:4]}" if isinstance(new, np.ndarray) else repr(new)
        yield f"{number} {'.'.join(str(key) for key in path[3:] if key != 'object')} = {account:.60}", seal(wrong)
