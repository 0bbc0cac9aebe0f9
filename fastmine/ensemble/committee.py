"""The fitted members of an ensemble, and their answers."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from fastmine import threads
from fastmine.ensemble.packed import PackedTrees, pack_trees
from fastmine.saveable import Saveable
from fastmine.table import Schema, Table
from fastmine.table.encoding import match_columns
from fastmine.table.sources import open_source, take_columns
from fastmine.tree.base import TreeClassifier, TreeEstimator, TreeRegressor
from fastmine.tree.model import Answer, first_heaviest

_ROWS_WORTH_THREADS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Committee(Saveable):
    """A member's output has a column for each class, or one for a number.

    For classes it is the member's probabilities or, if there are `votes`, its vote for the class that it predicts.
    """

    members: tuple[Any, ...]
    schema: Schema
    classes: np.ndarray | None
    columns: tuple[np.ndarray, ...] | None = None  # those that each member sees, unless all see all
    votes: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def columns_of(self, index: int) -> np.ndarray:
        return np.arange(len(self.schema.columns)) if self.columns is None else self.columns[index]

    def total(
        self, X: Any, table: Table, n_threads: int, heard: np.ndarray | None = None, finish: Answer = np.asarray
    ) -> np.ndarray:
        """The members' outputs, added in their order. `heard` tells by member and row which to include.

        `finish` turns some rows' totals into their answers, so that the totals of all need not be held at once.
        """
        if self._packed:
            return self._packed.outputs(table, n_threads, finish, heard)
        total = np.zeros((table.n_rows, self._width))
        for index, output in enumerate(self.each(X, table, n_threads)):
            np.add(total, output, out=total, where=True if heard is None else heard[index, :, None])
        return finish(total)

    def combined(self, X: Any, table: Table, n_threads: int, combine: Answer) -> np.ndarray:
        """What `combine` makes of the members' numbers, given as a (rows, members) array."""
        if self._packed:
            return self._packed.outputs(table, n_threads, combine, apart=True)
        return combine(np.hstack(list(self.each(X, table, n_threads))))

    def each(self, X: Any, table: Table, n_threads: int) -> Iterator[np.ndarray]:
        """Each member's output, by its own methods."""
        n_threads = n_threads if table.n_rows >= _ROWS_WORTH_THREADS else 1
        for batch in threads.spans(len(self.members), n_threads):
            indices = range(batch.start, batch.stop)
            yield from threads.run(
                lambda index: self._output(index, self.input_of(index, X, table)), indices, n_threads
            )

    def input_of(self, index: int, X: Any, table: Table) -> Any:
        """The rows as a member takes them: encoded already, if it is a tree that would encode them alike."""
        member = self.members[index]
        own = table if self.columns is None else table.with_columns(self.columns[index])
        if isinstance(member, TreeEstimator) and member.schema_ == own.schema:
            return own
        positions = match_columns(self.schema, open_source(X))
        if self.columns is None and isinstance(positions, range):
            return X
        return take_columns(X, np.take(positions, self.columns_of(index)))

    def importances(self, weights: np.ndarray) -> np.ndarray:
        """The weighted mean of the members' `feature_importances_`."""
        total = np.zeros(len(self.schema.columns))
        for index, member in enumerate(self.members):
            total[self.columns_of(index)] += weights[index] * member.feature_importances_
        return total / total.sum() if total.any() else total

    def check_state(self) -> None:
        n_members = len(self.members)
        sound = n_members > 0 and all(hasattr(member, "schema_") for member in self.members)
        sound = sound and isinstance(self.schema, Schema) and (self.classes is None or self.classes.ndim == 1)
        if sound and self.votes is not None:
            sound = self.votes.dtype == np.float64 and self.votes.shape == (n_members,)
        if sound and self.columns is not None:
            known = range(len(self.schema.columns))
            sound = len(self.columns) == n_members and all(
                own.dtype == np.int64 and own.ndim == 1 and np.isin(own, known).all() for own in self.columns
            )
        if not sound:
            raise ValueError("the members of the ensemble are malformed")

    @property
    def _width(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def _output(self, index: int, X: Any) -> np.ndarray:
        member = self.members[index]
        if self.classes is None:
            return np.asarray(member.predict(X), np.float64).reshape(-1, 1)
        if self.votes is None and hasattr(member, "predict_proba"):
            shares, places = member.predict_proba(X), class_numbers(self.classes, member.classes_)
            output = np.zeros((len(shares), self._width))
            output[:, places[places >= 0]] = shares[:, places >= 0]  # a learner may list declared classes without rows
            return output
        return self._vote(index, class_numbers(self.classes, member.predict(X)))

    def _vote(self, index: int, choices: np.ndarray) -> np.ndarray:
        return (choices[:, None] == np.arange(self._width)) * (1.0 if self.votes is None else self.votes[index])

    def _answers_by_leaf(self, index: int) -> bool:
        """Whether a member's answer is the value of the one leaf that a row of the ensemble's table reaches."""
        member, columns = self.members[index], self.schema.columns
        usual = TreeRegressor if self.classes is None else TreeClassifier
        own = columns if self.columns is None else tuple(columns[column] for column in self.columns[index])
        return (
            isinstance(member, usual)
            and type(member).predict is usual.predict
            and not member.tree_.spreads_holes
            and member.tree_.tie_order is None
            and member.schema_.columns == own
            and np.array_equal(getattr(member, "classes_", 0), 0 if self.classes is None else self.classes)
        )

    @functools.cached_property
    def _packed(self) -> PackedTrees | None:
        indices = range(len(self.members))
        if not all(map(self._answers_by_leaf, indices)):
            return None

        def outputs(index: int, values: np.ndarray) -> np.ndarray:
            voting = self.votes is not None and self.classes is not None
            return self._vote(index, first_heaviest(values)) if voting else values

        trees, columns = [member.tree_ for member in self.members], list(map(self.columns_of, indices))
        return pack_trees(trees, columns, self.schema, outputs, threads.thread_count(self.members[0].n_jobs))


def class_numbers(classes: np.ndarray, labels: Any) -> np.ndarray:
    """The place of each label among the classes, or -1."""
    return pd.Index(classes).get_indexer(np.asarray(labels).ravel())
