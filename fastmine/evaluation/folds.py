"""Which rows each model learns from, and which rows test it."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from fastmine.core import parameters
from fastmine.table.targets import stratified_folds

_MOST_INFORMATIVE_FOLDS = 20
_PARTS = 10


@runtime_checkable
class Splitter(Protocol):
    """A cross-validator in scikit-learn's style."""

    def split(self, *data: Any) -> Iterable[tuple[Any, Any]]: ...


@dataclass(frozen=True, eq=False)
class Folds:
    """Iterating yields the training and test rows of each fold, so this can be scikit-learn's `cv`."""

    description: str
    n_rows: int
    tested: np.ndarray  # the test rows of all folds, end to end
    starts: np.ndarray  # where each fold's begin, and where the last ends
    trains: list[np.ndarray] | None = None  # None: every fold learns from all the rows that it does not test
    groups: np.ndarray | None = None  # each row's, numbered from 0
    training_share: float = 0.0  # of an estimate, which comes from a model's own training rows
    jackknife: bool = False
    has_one_model = False  # whether the folds are only parts of one model's test

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((self.train(fold), self.test(fold)) for fold in range(len(self)))

    def test(self, fold: int) -> np.ndarray:
        return self.tested[self.starts[fold] : self.starts[fold + 1]]

    def train(self, fold: int) -> np.ndarray:
        return _others(self.test(fold), self.n_rows) if self.trains is None else self.trains[fold]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def leaves_one_out(self) -> bool:
        return self.trains is None and len(self) == len(self.tested) == self.n_rows

    @functools.cached_property
    def overlap(self) -> float:
        """Test rows over distinct training rows, which measures how much the folds' scores move together."""
        if self.trains is None:
            return len(self.tested) / (len(self) * self.n_rows - len(self.tested))
        return len(self.tested) / sum(count_distinct(train) for train in self.trains)


class _Parts(Folds):
    """One model answers for all of these, so no interval needs widening."""

    overlap = 0.0
    has_one_model = True


def random_parts(units: np.ndarray) -> Folds:
    """Parts of one model's test, whose spread gives the intervals. Rows of the same unit stay together."""
    distinct, numbers = np.unique(units, return_inverse=True)
    parts = np.random.default_rng(0).permutation(len(distinct))[numbers] % _PARTS
    return _Parts("tested", len(units), np.argsort(parts, kind="stable"), np.append(0, np.bincount(parts).cumsum()))


def count_distinct(rows: np.ndarray) -> int:
    seen = np.zeros(rows.max() + 1, bool)
    seen[rows] = True
    return int(np.count_nonzero(seen))


def make_folds(
    method: Any, X: Any, y: Any, labels: np.ndarray | None, groups: np.ndarray | None, seed: int, **options: Any
) -> Folds:
    """`labels` are class numbers, or None for a numeric target. Options that are None take the method's default."""
    n_rows, given = len(y), {name: value for name, value in options.items() if value is not None}
    if n_rows < 2:
        raise ValueError("There is only 1 row, and a model must be tested on rows that it has not seen.")
    if groups is None and _is_leave_one_out(method):
        method = "leave_one_out"  # it would list every fold's training rows
    if parameters.is_integer(method) and "folds" not in given:
        method, given = "auto", given | {"folds": method}
    if not isinstance(method, str):
        if given:
            raise parameters.ParameterError(f"{min(given)} has no effect on folds that are given. Leave it out.")
        return _checked(_given(method, X, y, groups), groups)

    name = method.lower().replace("-", "_")
    name = parameters.choice("method", _OTHER_NAMES.get(name, name), _METHODS)
    if name == "stratified" and labels is None:
        parameters.refuse("method", method, "'kfold' or another that needs no classes, as the target holds numbers")
    parameters.refuse_unknown(f"method={method!r}", given, _METHODS[name], n_fixed=2)
    strata = np.zeros(n_rows, np.uint8) if labels is None else labels.astype(np.min_scalar_type(labels.max()))
    if groups is not None:
        strata = np.bincount(groups, strata) / np.bincount(groups)
        if len(strata) < 2:
            raise ValueError("All rows are in one group, so none is left to test on.")
    folds = _METHODS[name](strata, np.random.default_rng(seed), **given)
    return folds if groups is None else _of_groups(folds, groups)


def _is_leave_one_out(method: Any) -> bool:
    if isinstance(method, str) or not isinstance(method, Splitter):
        return False
    from sklearn.model_selection import LeaveOneOut  # slow to import, and only a splitter needs it

    return type(method) is LeaveOneOut


def coarser(folds: Folds, labels: np.ndarray | None, seed: int) -> Folds | None:
    """Ten folds in place of so many that their models are nearly one, and cannot show how much a learner varies."""
    if folds.trains is not None or folds.overlap >= 1 / _MOST_INFORMATIVE_FOLDS:
        return None
    groups = folds.groups
    if groups is None and len(folds) < folds.n_rows == len(folds.tested) == count_distinct(folds.tested):
        groups = np.repeat(np.arange(len(folds)), folds.sizes)[np.argsort(folds.tested)]  # rows may belong together
    n_units = folds.n_rows if groups is None else int(groups.max()) + 1
    return make_folds(min(10, n_units), None, range(folds.n_rows), labels, groups, seed)


# Each method shares out units, which are rows or groups. `strata` holds one number for each.


def stratified(strata: np.ndarray, random: np.random.Generator, folds: int = 10, repeats: int = 1) -> Folds:
    n_units, repeats = len(strata), parameters.integer("repeats", repeats, 1)
    if parameters.integer("folds", folds, 2) > n_units:
        parameters.refuse("folds", folds, f"at most the number of rows or groups, {n_units}")
    tested = np.concatenate(
        [np.argsort(stratified_folds(strata, folds, random), kind="stable") for _ in range(repeats)]
    )
    sizes = np.tile(n_units // folds + (np.arange(folds) < n_units % folds), repeats)
    name = f"{folds}-fold cross-validation"
    if strata.any():
        name = f"stratified {name}"
    if repeats > 1:
        name = f"{repeats} x {name}"
    return Folds(name, n_units, tested, _starts(sizes))


def _kfold(strata: np.ndarray, random: np.random.Generator, folds: int = 10, repeats: int = 1) -> Folds:
    return stratified(np.zeros(len(strata), np.uint8), random, folds, repeats)


def _subsampling(strata: np.ndarray, random: np.random.Generator, repeats: int = 10, test_size: Any = 1 / 3) -> Folds:
    n_units, n_test = len(strata), _test_size(test_size, len(strata))
    tests = []
    for _ in range(parameters.integer("repeats", repeats, 1)):
        units = random.permutation(n_units)
        evenly = (np.arange(n_test) * n_units + random.integers(n_units)) // n_test
        tests.append(np.sort(units[np.argsort(strata[units], kind="stable")][evenly]))
    name = "holdout" if repeats == 1 else f"{repeats} random holdouts"
    return _folds(f"{name} of {n_test / n_units:.0%}", n_units, tests)


def _holdout(strata: np.ndarray, random: np.random.Generator, test_size: Any = 1 / 3) -> Folds:
    return _subsampling(strata, random, 1, test_size)


def _leave_one_out(strata: np.ndarray, random: np.random.Generator) -> Folds:
    return Folds("leave-one-out", len(strata), np.arange(len(strata)), np.arange(len(strata) + 1))


def _jackknife(strata: np.ndarray, random: np.random.Generator) -> Folds:
    return replace(_leave_one_out(strata, random), description="jackknife", jackknife=True)


def _bootstrap(strata: np.ndarray, random: np.random.Generator, repeats: int = 50) -> Folds:
    n_units, repeats = len(strata), parameters.integer("repeats", repeats, 1)
    trains: list[np.ndarray] = []
    tests = []
    while len(trains) < repeats:
        drawn = np.sort(random.integers(n_units, size=n_units))
        if len(left_out := _others(drawn, n_units)):
            trains.append(drawn)
            tests.append(left_out)
    return _folds(f"out-of-bag bootstrap, {repeats} samples", n_units, tests, trains)


def _bootstrap632(strata: np.ndarray, random: np.random.Generator, repeats: int = 50) -> Folds:
    folds = _bootstrap(strata, random, repeats)
    return replace(folds, description=f".632 bootstrap, {repeats} samples", training_share=0.368)


def _rolling(strata: np.ndarray, random: np.random.Generator, folds: int = 10, test_size: Any = None) -> Folds:
    units, folds = np.arange(len(strata)), parameters.integer("folds", folds, 1)
    ahead = max(1, len(units) // (2 * folds)) if test_size is None else _test_size(test_size, len(units))
    if folds * ahead >= len(units):
        raise ValueError(f"{folds} folds of {ahead} leave none of {len(units)} rows or groups to learn from.")
    origins = range(len(units) - folds * ahead, len(units), ahead)
    tests, trains = [units[at : at + ahead] for at in origins], [units[:at] for at in origins]
    return _folds(f"rolling origin, {folds} x {ahead:,} ahead", len(units), tests, trains)


_METHODS: dict[str, Callable[..., Folds]] = {
    "auto": stratified,
    "holdout": _holdout,
    "subsampling": _subsampling,
    "kfold": _kfold,
    "stratified": stratified,
    "repeated": functools.partial(stratified, repeats=10),
    "leave_one_out": _leave_one_out,
    "bootstrap": _bootstrap,
    "bootstrap632": _bootstrap632,
    "jackknife": _jackknife,
    "rolling": _rolling,
}
_OTHER_NAMES = {"k_fold": "kfold", "loo": "leave_one_out", ".632": "bootstrap632", "rolling_origin": "rolling"}


def _test_size(size: Any, n_units: int) -> int:
    is_share = parameters.is_number(size) and 0 < size < 1
    count = math.ceil(size * n_units * (1 - 1e-12)) if is_share else size
    if not (parameters.is_integer(count) and 0 < count < n_units):
        parameters.refuse("test_size", size, f"a share or a count that leaves some of the {n_units} to learn from")
    return int(count)


def _of_groups(folds: Folds, groups: np.ndarray) -> Folds:
    """Folds of groups as folds of their rows."""
    members, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    firsts = _starts(sizes)

    def rows_of(chosen: np.ndarray) -> np.ndarray:
        places = _starts(sizes[chosen])
        return np.sort(members[np.repeat(firsts[chosen] - places[:-1], sizes[chosen]) + np.arange(places[-1])])

    tests = [rows_of(folds.test(fold)) for fold in range(len(folds))]
    trains = None if folds.trains is None else list(map(rows_of, folds.trains))
    of_rows = _folds(f"{folds.description}, by group", len(groups), tests, trains)
    return replace(of_rows, groups=groups, training_share=folds.training_share, jackknife=folds.jackknife)


def _given(method: Any, X: Any, y: Any, groups: np.ndarray | None) -> Folds:
    """From a splitter, from pairs of training and test rows, or from each row's fold."""
    n_rows, name = len(y), "the given folds"
    wanted = f"a method's name, a splitter, pairs of training and test rows, or a fold for each of the {n_rows} rows"
    if isinstance(method, Splitter):
        name = type(method).__name__
        method = method.split(X, y) if groups is None else method.split(X, y, groups)
    if not isinstance(method, Iterable) or not len(parts := list(method)):
        parameters.refuse("method", method, wanted)
    if np.isscalar(parts[0]):
        if len(parts) != n_rows:
            raise parameters.ParameterError(f"method must be {wanted}, but has {len(parts)} items.")
        fold_of = np.unique(parts, return_inverse=True)[1]
        return Folds(name, n_rows, np.argsort(fold_of, kind="stable"), _starts(np.bincount(fold_of)))
    rows = np.arange(n_rows)
    try:
        trains, tests = zip(*((rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in parts), strict=True)
    except (IndexError, TypeError, ValueError) as error:
        raise parameters.ParameterError(f"method must be {wanted}: {error}.") from error
    return _folds(name, n_rows, list(tests), list(trains))


def _checked(folds: Folds, groups: np.ndarray | None) -> Folds:
    units, noun = (np.arange(folds.n_rows), "row") if groups is None else (groups, "group")
    learns_from_rest = True
    for fold, (train, test) in enumerate(folds):
        if not (len(train) and len(test)):
            raise ValueError(f"Fold {fold} has no rows to {'test' if len(train) else 'learn from'}.")
        if np.isin(units[test], units[train], kind="table").any():
            raise ValueError(f"Fold {fold} has a {noun} among both its training and its test rows. Keep them apart.")
        learns_from_rest &= np.array_equal(train, _others(test, folds.n_rows))
    return replace(folds, groups=groups, trains=None if learns_from_rest else folds.trains)


def _folds(name: str, n_rows: int, tests: list[np.ndarray], trains: list[np.ndarray] | None = None) -> Folds:
    return Folds(name, n_rows, np.concatenate(tests), _starts([len(test) for test in tests]), trains)


def _starts(sizes: Any) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])


def _others(rows: np.ndarray, n_rows: int) -> np.ndarray:
    kept = np.ones(n_rows, bool)
    kept[rows] = False
    return np.flatnonzero(kept)
