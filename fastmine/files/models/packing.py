"""A model as JSON values and array bytes, and back.

None, booleans, numbers, text and lists stand for themselves. Anything else is `{tag: contents}`. Unpacking calls only
the constructors listed here and those of `Saveable` classes, and takes the arrays from the bytes in order, so a file
cannot run code or claim more memory than it has bytes for.
"""

import dataclasses
import datetime as dt
import functools
import inspect
import math
import pathlib
import zoneinfo
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.format import descr_to_dtype, dtype_to_descr

import fastmine
from fastmine.base import Transformer
from fastmine.core.saveable import RetiredPart, Saveable, is_registered
from fastmine.files.models.declared import check_declared

_PLAIN = frozenset([type(None), bool, int, float, str])
_OUTPUT_SETTING = "_sklearn_output_config"  # the tag of a transformer's arguments to `set_output`
_LONGEST_FREE = 1 << 24  # of a range, or a side of an empty array: lengths that cost a file no bytes
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}


class UnknownPartError(Exception):
    """The file names a class, field or type that this release lacks."""


class _Codec(NamedTuple):
    type: Any
    parts: Callable[[Any], Any]
    build: Callable[..., Any]


def _generator(kind: type, state: dict[str, Any]) -> Any:
    inner = state["state"]
    positions = {"MT19937": (inner.get("pos"), 624), "Philox": (state.get("buffer_pos"), 4)}
    position, limit = positions.get(state["bit_generator"], (0, 0))
    if not 0 <= position <= limit:  # NumPy would read its buffer there, unchecked
        raise ValueError("the state of a random generator is malformed")
    generator = kind(_BIT_GENERATORS[state["bit_generator"]]())
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
    return generator


def _short(span: range) -> range:
    if span[_LONGEST_FREE:]:
        raise ValueError(f"a model file holds no range of more than {_LONGEST_FREE:,} numbers")
    return span


def _timestamp(moment: np.datetime64, zone: dt.tzinfo | None) -> Any:
    return pd.Timestamp(moment) if zone is None else pd.Timestamp(moment, tz="UTC").tz_convert(zone)


def _clock(time: Any) -> tuple[Any, ...]:
    return time.hour, time.minute, time.second, time.microsecond, time.tzinfo


# The tags are part of the format. A subclass stands before its base.
_CODECS = {
    "scalar": _Codec(np.generic, lambda scalar: [np.asarray(scalar)], lambda array: array[()]),
    "tuple": _Codec(tuple, list, lambda *items: items),
    "dict": _Codec(Mapping, lambda mapping: map(list, mapping.items()), lambda *items: dict(items)),
    "set": _Codec(set, lambda items: sorted(items, key=repr), lambda *items: set(items)),
    "frozenset": _Codec(frozenset, lambda items: sorted(items, key=repr), lambda *items: frozenset(items)),
    "range": _Codec(range, lambda span: (_short(span).start, span.stop, span.step), lambda *ends: _short(range(*ends))),
    "bytes": _Codec(bytes, lambda data: [data.hex()], bytes.fromhex),
    "path": _Codec(pathlib.PurePath, lambda path: [str(path)], pathlib.Path),
    "decimal": _Codec(Decimal, lambda number: [str(number)], Decimal),
    "fraction": _Codec(Fraction, Fraction.as_integer_ratio, lambda above, below: Fraction(above, below)),
    "pandas timestamp": _Codec(pd.Timestamp, lambda moment: (moment.asm8, moment.tzinfo), _timestamp),
    "pandas timedelta": _Codec(pd.Timedelta, lambda span: [span.asm8], pd.Timedelta),
    "interval": _Codec(pd.Interval, lambda span: (span.left, span.right, span.closed), pd.Interval),
    "period": _Codec(pd.Period, lambda span: (span.ordinal, span.freqstr), lambda n, f: pd.Period(ordinal=n, freq=f)),
    "datetime": _Codec(
        dt.datetime,
        lambda moment: (moment.fold, *moment.timetuple()[:3], *_clock(moment)),
        lambda fold, *parts: dt.datetime(*parts).replace(fold=fold),
    ),
    "date": _Codec(dt.date, lambda day: day.timetuple()[:3], dt.date),
    "time": _Codec(dt.time, _clock, dt.time),
    "timedelta": _Codec(dt.timedelta, lambda span: (span.days, span.seconds, span.microseconds), dt.timedelta),
    "offset": _Codec(dt.timezone, lambda zone: [zone.utcoffset(None)], dt.timezone),
    "zone": _Codec(zoneinfo.ZoneInfo, lambda zone: [zone.key], zoneinfo.ZoneInfo),
    "random state": _Codec(
        np.random.RandomState,
        lambda generator: [generator.get_state(legacy=False)],
        lambda state: _generator(np.random.RandomState, state),
    ),
    "generator": _Codec(
        np.random.Generator,
        lambda generator: [generator.bit_generator.state],
        lambda state: _generator(np.random.Generator, state),
    ),
}


class Packer:
    def __init__(self) -> None:
        self.buffers: list[Any] = []
        self._packed: dict[int, tuple[int, Any]] = {}  # a part that many trees share is written once

    def pack(self, value: Any, where: str) -> Any:
        if type(value) in _PLAIN:
            return value
        if type(value) is list:
            return [item if type(item) in _PLAIN else self.pack(item, where) for item in value]
        if type(value) is np.ndarray or is_registered(value):
            if id(value) in self._packed:
                return {"same": self._packed[id(value)][0]}
            packed = self._array(value, where) if type(value) is np.ndarray else self._object(value)
            self._packed[id(value)] = len(self._packed), value  # kept alive, so that its id stays its own
            return packed
        if type(value) is tuple or not isinstance(value, tuple):  # a named tuple would come back without its names
            for tag, codec in _CODECS.items():
                if isinstance(value, codec.type):
                    return {tag: self.pack(list(codec.parts(value)), where)}
        raise TypeError(
            f"Cannot save {where}: {_describe(value)} is not part of fastmine, and a model file holds no code. "
            "Use pickle or joblib for this model."
        )

    def _array(self, array: np.ndarray, where: str) -> Any:
        if array.dtype.kind in "OT":
            return {"objects": [array.dtype.kind, array.shape, self.pack(array.ravel().tolist(), where)]}
        if array.dtype.hasobject:
            raise TypeError(f"Cannot save {where}: its records hold Python objects.")
        order: Any = "F" if np.isfortran(array) else "C"
        self.buffers.append(array.ravel(order).view(np.uint8).data)
        return {"array": [self.pack(dtype_to_descr(array.dtype), where), array.shape, order]}

    def _object(self, value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            given, fitted = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, {}
        else:
            given = value.get_params(deep=False)
            fitted = {name: part for name, part in vars(value).items() if _is_state(name)}
            if isinstance(value, Transformer) and value._chosen_output:
                fitted[_OUTPUT_SETTING] = {"transform": value._chosen_output}
        owner, tags = type(value).__name__, value.field_tags
        parts = [
            {tags.get(name, name): self.pack(part, f"{owner}.{name}") for name, part in group.items()}
            for group in (given, fitted)
        ]
        return {"object": [value.file_tag, *parts]}


class Unpacker:
    """`take` gives the next so many bytes of the arrays, and refuses more than there are."""

    def __init__(self, take: Callable[[int], np.ndarray]) -> None:
        self._take = take
        self._built: list[Any] = []

    def unpack(self, packed: Any) -> Any:
        if type(packed) in _PLAIN:
            return packed
        if type(packed) is list:
            return [item if type(item) in _PLAIN else self.unpack(item) for item in packed]
        [(tag, contents)] = packed.items()
        if tag == "same":
            return self._built[contents]
        if tag in _CODECS:
            return _CODECS[tag].build(*self.unpack(contents))
        if tag == "object":
            value = self._object(*contents)
        elif tag == "array":
            value = self._array(*contents)
        elif tag == "objects":
            value = self._cells(*contents)
        else:
            raise UnknownPartError(f"a value of type {tag!r}")
        if isinstance(value, np.ndarray) and not value.size and max(value.shape) > _LONGEST_FREE:
            raise ValueError("an empty array has an absurd shape")
        self._built.append(value)
        return value

    def _array(self, description: Any, shape: list[int], order: Any) -> np.ndarray:
        dtype = descr_to_dtype(self.unpack(description))
        data = self._take(dtype.itemsize * math.prod(map(int, shape)))
        array = np.frombuffer(data, dtype).reshape(shape, order=order)  # refuses dtypes that hold pointers
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))

    def _cells(self, kind: str, shape: list[int], items: list[Any]) -> np.ndarray:
        array = np.fromiter(map(self.unpack, items), object, len(items)).reshape(shape)
        return array.astype("T") if kind == "T" else array

    def _object(self, name: str, given: dict[str, Any], fitted: dict[str, Any]) -> Any:
        if name in Saveable.retired:
            if given.keys() != set(Saveable.retired[name]) or fitted:
                raise ValueError(f"the state of {name} is malformed")
            return RetiredPart({key: self.unpack(part) for key, part in given.items()})
        kind = _saveable_class(name)  # first, since importing it registers the classes of its parts
        if names := {tag: field for field, tag in kind.field_tags.items()}:
            given, fitted = ({names.get(tag, tag): part for tag, part in group.items()} for group in (given, fitted))
        if unknown := given.keys() - _parameters(kind):
            raise UnknownPartError(f"{name}.{min(unknown)}")
        state = fitted.keys() - {_OUTPUT_SETTING}
        if not all(map(_is_state, state)):
            raise ValueError(f"the state of {name} is malformed")
        value = kind(**kind.migrate_fields({key: self.unpack(part) for key, part in given.items()}))
        for key, part in fitted.items():
            if key == _OUTPUT_SETTING:
                value.set_output(**self.unpack(part))
            else:
                vars(value)[key] = self.unpack(part)
        if state or dataclasses.is_dataclass(kind):  # an unfitted model has no state
            value.migrate_state()
            check_declared(value)
            value.check_state()
        return value


@functools.cache
def _parameters(kind: type) -> frozenset[str]:
    return frozenset(inspect.signature(kind).parameters)


def _is_state(attribute: str) -> bool:
    return attribute.endswith("_") and not attribute.startswith("__")


def _saveable_class(name: str) -> Any:
    if name in Saveable.registry:
        return Saveable.registry[name]
    public = dir(fastmine)
    for public_name in [name] if name in public else ["forecast", *public]:
        if name not in Saveable.registry:
            getattr(fastmine, public_name)  # imports it
    if name not in Saveable.registry:
        raise UnknownPartError(f"a {name}")
    return Saveable.registry[name]


def _describe(value: Any) -> str:
    if callable(value) and (name := getattr(value, "__name__", None)):
        return f"the callable {name}"
    return f"{type(value).__module__.partition('.')[0]}'s {type(value).__name__}"
