"""Text that spells dates or times in ISO 8601's extended form, which nothing else resembles."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastmine.core.spellings import decoded

_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_FORMS = {  # a column keeps to one
    re.compile(rf"{_DAY}({_CLOCK})?"): pa.timestamp("us"),
    re.compile(rf"{_DAY}{_CLOCK}(Z|[+-]\d\d(:?\d\d)?)"): pa.timestamp("us", "UTC"),
    re.compile(r"\d\d:[0-5]\d:[0-5]\d(\.\d+)?"): pa.duration("us"),
}


def find_times(raw: np.ndarray | pd.Series) -> pd.Series | None:
    """The dates or durations that a column of text spells, if all its known cells do. A categorical spells none."""
    if raw.dtype.kind not in "OUST" or isinstance(raw.dtype, pd.CategoricalDtype) or not starts_with_time(raw):
        return None
    try:
        return read_times(raw)
    except (ValueError, TypeError):
        return None


def starts_with_time(raw: np.ndarray | pd.Series) -> bool:
    """Whether the first known cell is text that looks like a date or time."""
    return _form_of(_first_known(raw)) is not None


def has_any_time(texts: pd.Index) -> bool:
    return any(map(_form_of, texts.tolist()))


def read_times(raw: np.ndarray | pd.Series) -> pd.Series:
    """Text as dates or durations, with empty text as missing. The ValueError quotes a cell that is neither."""
    cells = raw if isinstance(raw.dtype, pd.StringDtype) else np.asarray(raw, object)
    coded = pa.chunked_array(pa.array(cells, pa.large_string(), from_pandas=True)).combine_chunks().dictionary_encode()
    texts = pc.if_else(pc.equal(coded.dictionary, ""), None, coded.dictionary)
    form = _form_of(_first_known(raw)) or next(iter(_FORMS))
    if len(strays := texts.filter(pc.invert(pc.match_substring_regex(texts, f"^{form.pattern}$")))):
        raise ValueError(repr(strays[0].as_py()))
    texts = pc.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1")
    if pa.types.is_duration(_FORMS[form]):
        return pa.array(pd.to_timedelta(texts.to_pandas())).take(coded.indices).to_pandas()
    try:
        return texts.cast(_FORMS[form]).take(coded.indices).to_pandas()
    except pa.ArrowInvalid as error:  # such as 30 February
        stray = pd.to_datetime(texts.drop_null().to_pandas(), format="ISO8601", errors="coerce", utc=True).isna()
        raise ValueError(repr(texts.drop_null()[int(stray.argmax())].as_py())) from error


def _form_of(cell: Any) -> re.Pattern[str] | None:
    cell = decoded(cell) if isinstance(cell, bytes) else cell
    return next((form for form in _FORMS if form.fullmatch(cell)), None) if isinstance(cell, str) else None


def _first_known(raw: np.ndarray | pd.Series) -> Any:
    """The first cell that is neither missing nor empty. It looks little further than it must."""
    cells: Any = raw.array if isinstance(raw, pd.Series) else raw
    if len(cells) and isinstance(first := cells[0], str) and first:
        return first
    start = 0
    while start < len(cells):
        some = cells[start : (start := 4 * start + 64)]
        known = some[~pd.isna(some)]
        if len(known) and isinstance(known[0], str | bytes) and not known[0]:
            known = known[known != known[0]]
        if len(known):
            return known[0]
    return None
