"""Tables that need no file or network: the Agrawal generator and PlayTennis."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc

__all__ = ["agrawal_chunks", "load_play_tennis", "make_agrawal"]

_Columns = dict[str, np.ndarray]

# Each column's least and greatest value. Money is in dollars; hvalue is also scaled by (9 - zipcode).
_RANGES = {
    "salary": (20_000, 150_000),
    "commission": (10_000, 75_000),
    "age": (20, 80),
    "elevel": (0, 4),
    "car": (1, 20),
    "zipcode": (0, 8),
    "hvalue": (50_000, 150_000),
    "hyears": (1, 30),
    "loan": (0, 500_000),
}
_NOMINAL = ("elevel", "car", "zipcode")
_WHOLE = ("age", "hyears", *_NOMINAL)
_GROUPS = ("A", "B")
_CHUNK_ROWS = 1 << 15

_DOC_PARTS = {
    "settings": """
        function : int, default=7
            Which of the ten rules decides the group.
        flip : float, default=0.0
            The chance that a label is swapped.
        noise : float, default=0.0
            After labelling, each numeric value moves by up to this fraction of its range.
        as_frame : bool, default=True
            A frame has elevel, car and zipcode as categoricals, and the groups "A" and "B". With False, the same rows
            are a float64 array, and the groups 0 and 1.
        {random_state}
    """
}


@fill_doc(**_DOC_PARTS)
def make_agrawal(
    n_rows: int = 1000,
    function: int = 7,
    *,
    flip: float = 0.0,
    noise: float = 0.0,
    as_frame: bool = True,
    random_state: Any = None,
) -> tuple[Any, Any]:
    """Loan applicants and their groups, by one of the ten functions of Agrawal, Imielinski and Swami.

    Given a seed, a shorter table is the start of a longer one.

    Parameters
    ----------
    n_rows : int, default=1000
        The number of applicants.
    {settings}

    Returns
    -------
    X : DataFrame or ndarray of shape (n_rows, 9)
        The applicants.
    y : Series or ndarray of shape (n_rows,)
        Their groups.

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(500, function=2, flip=0.05, random_state=0)
    >>> X.columns.tolist()
    ['salary', 'commission', 'age', 'elevel', 'car', 'zipcode', 'hvalue', 'hyears', 'loan']
    """
    chunks = agrawal_chunks(n_rows, function, flip=flip, noise=noise, as_frame=False, random_state=random_state)
    X, y = np.empty((n_rows, len(_RANGES))), np.empty(n_rows, np.int64)
    for start, chunk in zip(range(0, n_rows, _CHUNK_ROWS), chunks, strict=True):
        X[start : start + _CHUNK_ROWS], y[start : start + _CHUNK_ROWS] = chunk
    return _framed(X, y, 0) if parameters.flag("as_frame", as_frame) else (X, y)


@fill_doc(**_DOC_PARTS)
def agrawal_chunks(
    n_rows: int,
    function: int = 7,
    *,
    flip: float = 0.0,
    noise: float = 0.0,
    as_frame: bool = True,
    random_state: Any = None,
    chunk_rows: int = _CHUNK_ROWS,
) -> Iterator[tuple[Any, Any]]:
    """The rows of `make_agrawal` in pieces, for tables that do not fit in memory.

    Parameters
    ----------
    n_rows : int
        The number of applicants in all.
    {settings}
    chunk_rows : int
        The rows in each piece but the last.

    Yields
    ------
    tuple
        A piece's `X` and `y`.

    Examples
    --------
    >>> import fastmine
    >>> [len(X) for X, y in fastmine.datasets.agrawal_chunks(2500, chunk_rows=1000)]
    [1000, 1000, 500]
    """
    parameters.integer("n_rows", n_rows, 1)
    parameters.integer("chunk_rows", chunk_rows, 1)
    parameters.number("flip", flip, 0, 1)
    parameters.number("noise", noise, 0, 1)
    parameters.flag("as_frame", as_frame)
    if not parameters.is_integer(function) or not 1 <= function <= 10:
        parameters.refuse("function", function, "an integer from 1 to 10")
    # One stream for each purpose, read row by row, so that neither the chunks nor an option shifts another's draws.
    values, flips, shifts = np.random.default_rng(parameters.seed(random_state)).spawn(3)

    def chunk(start: int) -> tuple[Any, Any]:
        size = min(chunk_rows, n_rows - start)
        columns = _applicants(values.random((size, len(_RANGES))))
        y = (_in_group_a(function, columns) == (flips.random(size) < flip)).astype(np.int64)
        if noise:
            _perturb(columns, noise * shifts.uniform(-1, 1, (size, len(_RANGES))))
        X = np.column_stack(list(columns.values()))
        return _framed(X, y, start) if as_frame else (X, y)

    return map(chunk, range(0, n_rows, chunk_rows))


def _applicants(draws: np.ndarray) -> _Columns:
    columns = {
        name: low + (np.floor(draw * (high - low + 1)) if name in _WHOLE else draw * (high - low))
        for (name, (low, high)), draw in zip(_RANGES.items(), draws.T, strict=True)
    }
    columns["commission"] *= columns["salary"] < 75_000
    columns["hvalue"] *= 9 - columns["zipcode"]
    return columns


def _in_group_a(function: int, columns: _Columns) -> np.ndarray:
    salary, commission, hvalue, loan = (columns[name] / 1000 for name in ("salary", "commission", "hvalue", "loan"))
    elevel = columns["elevel"]
    age_band = np.digitize(columns["age"], (40, 60))
    disposable = 2 * (salary + commission) / 3

    def within(values: np.ndarray, *range_by_age: tuple[int, int]) -> np.ndarray:
        low, high = np.transpose(range_by_age)
        return (low[age_band] <= values) & (values <= high[age_band])

    def typical(income: np.ndarray) -> np.ndarray:
        return within(income, (50, 100), (75, 125), (25, 75))

    def schooled() -> np.ndarray:
        return within(elevel, (0, 1), (1, 3), (2, 4))

    rules = (
        lambda: age_band != 1,
        lambda: typical(salary),
        schooled,
        lambda: np.where(schooled(), within(salary, (25, 75), (50, 100), (50, 100)), typical(salary)),
        lambda: np.where(
            typical(salary),
            within(loan, (100, 300), (200, 400), (300, 500)),
            within(loan, (200, 400), (300, 500), (100, 300)),
        ),
        lambda: typical(salary + commission),
        lambda: disposable - loan / 5 > 20,
        lambda: disposable - 5 * elevel > 20,
        lambda: disposable - 5 * elevel - loan / 5 > 10,
        lambda: disposable - 5 * elevel + hvalue * np.maximum(0, columns["hyears"] - 20) / 50 > 10,
    )
    return rules[function - 1]()


def _perturb(columns: _Columns, shifts: np.ndarray) -> None:
    scales = {"commission": columns["commission"] > 0, "hvalue": 9 - columns["zipcode"]}
    for (name, bounds), shift in zip(_RANGES.items(), shifts.T, strict=True):
        if name not in _NOMINAL:
            low, high = (bound * scales.get(name, 1) for bound in bounds)
            moved = np.clip(columns[name] + shift * (high - low), low, high)
            columns[name] = np.round(moved) if name in _WHOLE else moved


def _framed(X: np.ndarray, y: np.ndarray, first_row: int) -> tuple[pd.DataFrame, pd.Series]:
    def typed(name: str, values: np.ndarray) -> Any:
        low, high = _RANGES[name]
        if name in _NOMINAL:
            return pd.Categorical.from_codes(values.astype(np.int8) - low, np.arange(low, high + 1))
        return values.astype(np.int64 if name in _WHOLE else np.float64)

    index = pd.RangeIndex(first_row, first_row + len(y))
    columns = {name: typed(name, values) for name, values in zip(_RANGES, X.T, strict=True)}
    groups = pd.Series(pd.Categorical.from_codes(y, _GROUPS), index, name="group")
    return pd.DataFrame(columns, index, copy=False), groups


_PLAY_TENNIS = """
    Outlook  Temperature Humidity Wind   PlayTennis
    Sunny    Hot         High     Weak   No
    Sunny    Hot         High     Strong No
    Overcast Hot         High     Weak   Yes
    Rain     Mild        High     Weak   Yes
    Rain     Cool        Normal   Weak   Yes
    Rain     Cool        Normal   Strong No
    Overcast Cool        Normal   Strong Yes
    Sunny    Mild        High     Weak   No
    Sunny    Cool        Normal   Weak   Yes
    Rain     Mild        Normal   Weak   Yes
    Sunny    Mild        Normal   Strong Yes
    Overcast Mild        High     Strong Yes
    Overcast Hot         Normal   Weak   Yes
    Rain     Mild        High     Strong No
"""


def load_play_tennis() -> tuple[pd.DataFrame, pd.Series]:
    """Quinlan's fourteen days of weather, under Mitchell's names.

    Returns
    -------
    X : DataFrame of shape (14, 4)
        The weather, as text.
    y : Series of shape (14,)
        Whether tennis was played.

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> X.columns.tolist()
    ['Outlook', 'Temperature', 'Humidity', 'Wind']
    """
    names, *rows = (line.split() for line in _PLAY_TENNIS.strip().splitlines())
    X = pd.DataFrame(rows, columns=names)
    y = X.pop("PlayTennis")
    return X, y
