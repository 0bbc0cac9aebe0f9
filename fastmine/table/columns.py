"""One raw column as numbers."""

import datetime
import itertools
from decimal import Decimal
from numbers import Number, Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.core.spellings import decoded, normal_form
from fastmine.table.schema import Column, Kind
from fastmine.table.sources import RawColumn, arrow_text, is_real
from fastmine.table.times import find_times, read_times

_KIND_OF_DTYPE: dict[str, Kind] = {
    **dict.fromkeys("fiu", "number"),
    "b": "boolean",
    "M": "date",
    "m": "duration",
}
_KIND_OF_OBJECTS: dict[str, Kind] = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "empty"], "number"),
    **dict.fromkeys(["string", "bytes", "interval"], "category"),
    **dict.fromkeys(["date", "datetime", "datetime64", "period"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64", "time"], "duration"),
    "boolean": "boolean",
}
_FIRST_ROWS = 4096  # which mostly show every declared category
_QUICKLY_HASHED = 2000  # texts that Arrow or a dict hashes in the time that pandas takes to start numbering a column
_PLURALS = {"number": "numbers", "boolean": "booleans", "date": "dates", "duration": "durations", "category": "text"}


def learn_column(name: str, raw: RawColumn, declared: bool) -> tuple[Column, np.ndarray]:
    """Describes and encodes a training column. Categories are those seen, sorted, unless `declared` keeps a list."""
    if is_real(raw.dtype):
        return Column(name), _as_array(raw)
    if (times := find_times(raw)) is not None:
        raw = times
    if (text := arrow_text(raw)) is not None:
        codes, texts = rank_text(text)
        return Column(name, "category", tuple(texts)), _recode(codes, np.arange(len(texts)), len(texts))
    kind = kind_of(name, raw)
    if kind != "category":
        values, timezone = _as_numbers(name, raw, kind)
        if raw.dtype == object and np.isnan(values).all():  # nothing tells its kind, so later rows may hold any
            return Column(name, "category"), values
        return Column(name, kind, timezone=timezone), values
    codes, found = factorize(raw)
    is_declared = isinstance(raw.dtype, pd.CategoricalDtype)
    ordered = isinstance(raw.dtype, pd.CategoricalDtype) and bool(raw.dtype.ordered)
    kept = np.arange(len(found))
    first_codes = codes[: min(_FIRST_ROWS, 200 * len(found))]
    if is_declared and not declared and not _seen(first_codes, len(found)).all():
        kept = np.flatnonzero(_seen(codes, len(found)))
    seen = found if len(kept) == len(found) else found[kept]  # taking from an index is slow, even if it is short
    if not (ordered or (is_declared and declared)) and ((order := sorted_order(seen)) != np.arange(len(kept))).any():
        kept, seen = kept[order], seen[order]
    categories = plain_categories(seen)
    new_codes = np.full(len(found), -1)
    new_codes[kept] = np.arange(len(kept))
    return Column(name, kind, tuple(categories), ordered), _recode(codes, new_codes, len(kept))


def _as_array(raw: RawColumn) -> np.ndarray:
    return raw.to_numpy() if isinstance(raw, pd.Series) else raw  # `np.asarray` is several times slower on a series


def rank_text(text: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the distinct texts, with -1 for a missing value, and those texts, sorted."""
    coded = text.combine_chunks().dictionary_encode()
    order = pc.array_sort_indices(coded.dictionary)
    places = np.full(len(order) + 1, -1, np.int32)
    places[order.to_numpy()] = np.arange(len(order))
    codes = coded.indices.fill_null(-1) if coded.null_count else coded.indices
    return places.take(codes.to_numpy()), coded.dictionary.take(order).to_pylist()


def _seen(codes: np.ndarray, n_categories: int) -> np.ndarray:
    return np.bincount(codes + np.intp(1), minlength=n_categories + 1)[1:] > 0


def encode_column(column: Column, raw: RawColumn, exact: bool = False) -> np.ndarray:
    """Encodes new rows as the training rows were. An unseen category becomes a missing value.

    Unless `exact`, text that spells just one category in another way, as LYON does Lyon, counts as that category.
    """
    if column.kind == "number" and is_real(raw.dtype):
        return _as_array(raw)
    # Arrow hashes all the categories for each call, which only enough rows repay if the categories are many.
    suits_arrow = column.holds_text and len(column.categories) < _QUICKLY_HASHED + 4 * len(raw)
    if suits_arrow and (text := arrow_text(raw)) is not None:
        found = pc.index_in(text.cast(pa.large_binary()), column.utf8, skip_nulls=True)
        codes = found.to_numpy().astype(_code_type(len(column.categories)))  # a null becomes NaN
        return codes if exact or found.null_count == text.null_count else _with_respellings(column, raw, codes)
    suits_dict = column.holds_text and raw.dtype == object and len(raw) < _QUICKLY_HASHED
    if suits_dict and pd.api.types.infer_dtype(cells := _as_array(raw)) in ("string", "empty"):
        looked_up = map(column.codes.get, cells, itertools.repeat(np.nan))
        codes = np.fromiter(looked_up, _code_type(len(column.categories)), len(cells))
        return codes if exact else _with_respellings(column, cells, codes)
    kind = kind_of(column.name, raw)
    if column.is_nominal:
        return _encode_categories(column, raw, kind, exact)
    if isinstance(raw.dtype, pd.CategoricalDtype):
        return encode_column(column, np.asarray(raw))
    if kind == "category" and column.kind in ("date", "duration"):
        try:
            raw = read_times(raw)
        except ValueError as error:
            raise _changed_kind(column, f"the text {error}") from error
        kind = kind_of(column.name, raw)
    if kind == column.kind or {kind, column.kind} == {"number", "boolean"}:
        values, timezone = _as_numbers(column.name, raw, kind)
        if (timezone is None) != (column.timezone is None) and not np.isnan(values).all():
            raise _changed_kind(column, f"dates {'with' if timezone else 'without'} a time zone")
        return values
    if pd.isna(raw).all():
        return np.full(len(raw), np.nan)
    raise _changed_kind(column, _PLURALS[kind])


def _encode_categories(column: Column, raw: RawColumn, kind: Kind, exact: bool) -> np.ndarray:
    codes, found = factorize(raw)
    new_codes = np.fromiter(map(column.codes.get, plain_categories(found), itertools.repeat(-1)), np.intp)
    if not exact and (unseen := new_codes < 0).any():
        new_codes[unseen] = [_respelt_code(column, value) for value in found[unseen].tolist()]
    if column.categories and (new_codes < 0).all() and (codes >= 0).any():  # there are values, but none is known
        if raw.dtype.kind in "Mm":
            raise _changed_kind(column, _PLURALS[kind])
        if _is_text(found) != column.holds_text:
            raise _changed_kind(column, "numbers" if column.holds_text else "text")
    return _recode(codes, new_codes, len(column.categories))


def _with_respellings(column: Column, raw: RawColumn, codes: np.ndarray) -> np.ndarray:
    """The codes of a column of text, with those of its other spellings filled in."""
    unseen = np.isnan(codes)
    if unseen.any() and column.codes_by_normal_form and not pd.isna(raw[unseen]).all():
        places, texts = factorize(raw[unseen])
        meant = np.array([_respelt_code(column, text) for text in texts.tolist()], np.intp)
        codes[unseen] = _recode(places, meant, len(column.categories))
    return codes


def _respelt_code(column: Column, value: Any) -> int:
    """The code of the category that an unseen value stands for, or -1."""
    value = _plain(value) if isinstance(value, bytes) else value
    if isinstance(value, str) and column.codes_by_normal_form:
        return column.codes_by_normal_form.get(normal_form(value), -1)
    return -1


def kind_of(name: str, raw: RawColumn) -> Kind:
    dtype = raw.dtype
    if dtype.kind in _KIND_OF_DTYPE:
        return _KIND_OF_DTYPE[dtype.kind]
    if isinstance(dtype, pd.PeriodDtype):
        return "date"
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype) or dtype.kind in "UST":
        return "category"
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: split {name!r} into its real and imaginary parts.")
    known = np.asarray(raw, dtype=object)
    inferred = pd.api.types.infer_dtype(known, skipna=True)
    if inferred not in _KIND_OF_OBJECTS or inferred == "date":
        known = known[~pd.isna(known)]  # missing values of one type hide the type of the other values
        inferred = pd.api.types.infer_dtype(known)
    if inferred in _KIND_OF_OBJECTS:
        return _KIND_OF_OBJECTS[inferred]
    strays = [value for value in known if not isinstance(value, Real | Decimal | np.bool_)]
    if not strays:
        return "number"
    if 2 * sum(isinstance(value, str) for value in known) > len(known):
        strays = [value for value in known if not isinstance(value, str)] or strays
    raise TypeError(
        f"Column {name!r} holds {strays[0]!r} among values of another type, or of no supported type. Each argument "
        "must be all strings, all numbers or all dates: correct the stray values, or convert the column to text."
    )


def factorize(raw: RawColumn) -> tuple[np.ndarray, pd.Index]:
    """Codes, with -1 for a missing value, and the distinct values that they point to."""
    if isinstance(raw, pd.Series) and isinstance(raw.dtype, pd.CategoricalDtype):
        return raw.array.codes, raw.dtype.categories
    codes, found = pd.factorize(raw if isinstance(raw, pd.Series) else raw.astype(_hashable(raw.dtype), copy=False))
    return codes, pd.Index(found)


def _hashable(dtype: np.dtype) -> Any:
    if dtype.kind in "UST":
        return object
    return np.float64 if dtype.kind == "f" else dtype.newbyteorder("=")


def sorted_order(values: pd.Index) -> np.ndarray:
    try:
        return values.argsort()
    except TypeError:  # a categorical may mix numbers and text
        return values.map(repr).argsort()


def plain_categories(values: pd.Index) -> list[Any]:
    """Categories as values that a model file can hold: bytes, intervals, periods and the like become their text."""
    if (text := arrow_text(values)) is not None:
        return text.to_pylist()  # several times faster than by way of pandas
    plain = values.tolist()
    if isinstance(values.dtype, pd.StringDtype) or values.dtype in (np.int64, np.float64):
        return plain
    return list(map(_plain, plain))


def _plain(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, bytes):
        return decoded(value)
    return value if isinstance(value, str | int | float) else str(value)


def _is_text(values: pd.Index) -> bool:
    return not all(isinstance(value, Number | np.bool_) for value in values)


def _code_type(n_categories: int) -> type:
    return np.float32 if n_categories < 2**24 else np.float64


def _recode(codes: np.ndarray, new_codes: np.ndarray, n_categories: int) -> np.ndarray:
    """`new_codes[codes]` as floats, with NaN where either is -1."""
    dtype = _code_type(n_categories)
    if np.array_equal(new_codes, np.arange(len(new_codes))) and codes.min(initial=0) >= 0:
        return codes.astype(dtype)
    lookup: np.ndarray = np.full(len(new_codes) + 1, np.nan, dtype)
    lookup[:-1] = np.where(new_codes < 0, np.nan, new_codes)
    return lookup.take(codes)


def _as_numbers(name: str, raw: RawColumn, kind: Kind) -> tuple[np.ndarray, str | None]:
    if is_real(raw.dtype) or raw.dtype == np.bool_:
        return _as_array(raw), None
    series = pd.Series(raw, copy=False)
    if kind in ("number", "boolean"):
        return series.to_numpy(np.float64, na_value=np.nan), None
    timezone = None
    if kind == "date":
        if isinstance(series.dtype, pd.PeriodDtype):  # a period stands for its start
            series = series.dt.start_time
        elif series.dtype == object:
            series = series.map(lambda date: date.start_time if isinstance(date, pd.Period) else date)
        try:
            moments = pd.DatetimeIndex(series)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Column {name!r} mixes time zones: use pandas.to_datetime(..., utc=True).") from error
        if moments.tz is not None:
            timezone, moments = _zone_name(moments.tz), moments.tz_convert(None)
        times = moments.to_numpy().astype("datetime64[us]")
    else:
        if series.dtype.kind != "m":
            series = series.astype(object).map(lambda time: str(time) if isinstance(time, datetime.time) else time)
        times = pd.TimedeltaIndex(series).to_numpy().astype("timedelta64[us]")
    return np.where(np.isnat(times), np.nan, times.view(np.int64) / 1e6), timezone


def _zone_name(zone: datetime.tzinfo) -> str:
    if isinstance(zone, datetime.timezone):
        return str(datetime.timezone(zone.utcoffset(None)))  # its own name may be any text
    return getattr(zone, "key", getattr(zone, "zone", "UTC"))


def _changed_kind(column: Column, found: str) -> ValueError:
    trained = "categories" if column.is_nominal else _PLURALS[column.kind]
    if column.categories:
        trained += f" such as {column.categories[0]!r}"
    if column.kind == "date":
        trained += f" {'with' if column.timezone else 'without'} a time zone"
    return ValueError(f"Column {column.name!r} held {trained} in training, but now holds {found}. Convert it to match.")
