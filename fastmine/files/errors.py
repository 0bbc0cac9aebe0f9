"""What goes wrong with a table's file, in words that name the fix."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core.text import file_row


class ReadError(ValueError):
    """A file cannot be read without a guess. With an `option` of `read_table`, the text leads up to its `value`."""

    def __init__(self, text: str, option: str | None = None, value: Any = None) -> None:
        super().__init__(text if option is None else f"{text} pass {option}={value!r}.")
        self.text, self.option, self.value = text, option, value


def plain_name(name: str) -> str:
    """Text without the differences that nobody sees: spaces around it, no-break spaces, and how accents are stored."""
    return unicodedata.normalize("NFC", name.strip()).replace("\xa0", " ").replace("\u202f", " ")


def find_column(wanted: str, names: Collection[str], what: str = "column") -> str:
    """The name that `wanted` means. Letter case matters only where it tells two names apart."""
    if wanted in names:
        return wanted
    folded = {name: plain_name(name).casefold() for name in names}
    key = plain_name(wanted).casefold()
    alike = [name for name in names if folded[name] == key]
    if len(alike) == 1:
        return alike[0]
    if close := difflib.get_close_matches(key, folded.values(), n=1):
        hint = f"Did you mean {next(name for name in names if folded[name] == close[0])!r}?"
    else:
        more = " and more" if len(names) > 20 else ""
        hint = f"The {what}s are {', '.join(map(repr, list(names)[:20]))}{more}."
    raise ReadError(f"There is no {what} {wanted!r}. {hint}")


def refuse_infinity(frame: pd.DataFrame, n_above: int = 0) -> None:
    """`n_above` rows came in earlier frames."""
    for name, values in frame.select_dtypes("float").items():
        if (infinite := np.isinf(values.to_numpy())).any():
            row = file_row(n_above + infinite.argmax())
            raise ValueError(f"Column {name!r} holds infinity in {row}. Correct or empty that cell.")


def refuse_repeats(names: Collection[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ReadError(f"The file has several columns named {repeated[0]!r}. Rename all but one.")
