"""The fitted members of an ensemble, and their answers."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from fastmine import threads
from fastmine.base import Estimator, is_ours
from fastmine.ensemble.packed import PackedTrees, pack_trees
from fastmine.saveable import Saveable
from fastmine.table import Schema, Table
from fastmine.table.encoding import match_columns
from fastmine.table.prepared import Prepared
from fastmine.table.schema import Column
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
        n_threads, raw = n_threads if table.n_rows >= _ROWS_WORTH_THREADS else 1, self._raw_input(X, table)
        for batch in threads.spans(len(self.members), n_threads):
            indices = range(batch.start, batch.stop)
            yield from threads.run(
                lambda index: self._output(index, self._input_of(index, raw, table)), indices, n_threads
            )

    def decisions(self, X: Any, table: Table) -> np.ndarray:
        """The mean `decision_function` of the members that saw every class; the others' would not line up."""
        raw, classes = self._raw_input(X, table), np.asarray(self.classes)
        heard = [index for index, member in enumerate(self.members) if len(member.classes_) == len(classes)]
        if not heard:
            raise ValueError("Every sample lacked a class, so the decisions do not line up. Use predict_proba.")
        total = sum(self.members[index].decision_function(self._input_of(index, raw, table)) for index in heard)
        return np.divide(total, len(heard))

    def importances(self, weights: np.ndarray) -> np.ndarray:
        """The weighted mean of the members' `feature_importances_`."""
        total = np.zeros(len(self.schema.columns))
        for index, member in enumerate(self.members):
            total[self.columns_of(index)] += weights[index] * member.feature_importances_
        return total / total.sum() if total.any() else total

    def check_state(self) -> None:
        n_members = len(self.members)
        sound = n_members > 0 and all(isinstance(one, Estimator) and hasattr(one, "schema_") for one in self.members)
        sound = sound and isinstance(self.schema, Schema) and (self.classes is None or self.classes.ndim == 1)
        if sound and self.votes is not None:
            sound = self.votes.dtype == np.float64 and self.votes.shape == (n_members,)
            sound = sound and bool((self.votes >= 0).all() and np.isfinite(self.votes.sum()))
            sound = sound and (self.classes is None or bool(self.votes.any()))
        if sound and self.columns is not None:
            known = range(len(self.schema.columns))
            sound = len(self.columns) == n_members and all(
                own.dtype == np.int64 and own.ndim == 1 and np.isin(own, known).all() for own in self.columns
            )
        if not sound or not all(map(self._belongs, range(n_members))):
            raise ValueError("the members of the ensemble are malformed")

    def _belongs(self, index: int) -> bool:
        """Whether a member has the ensemble's task, and only its columns and classes."""
        member, names = self.members[index], [column.name for column in self._columns_seen_by(index)]
        by_name = self.schema.named and member.schema_.named
        if len(member.schema_.names) != len(names) or (by_name and member.schema_.names != names):
            return False
        if self.classes is None:
            return is_regressor(member)
        return is_classifier(member) and bool((class_numbers(self.classes, member.classes_) >= 0).all())

    def _raw_input(self, X: Any, table: Table) -> Any:
        """The ensemble's columns in their order, with the text numbered once for our own learners."""
        if all(map(self._takes_table, range(len(self.members)))):
            return None
        if not isinstance(positions := match_columns(self.schema, open_source(X)), range):
            X = take_columns(X, np.asarray(positions))
        if self.schema.nominal.any() and self._all_ours:
            return Prepared(X).take(np.arange(table.n_rows))
        return X

    def _input_of(self, index: int, raw: Any, table: Table) -> Any:
        if self._takes_table(index):
            return table if self.columns is None else table.with_columns(self.columns[index])
        return raw if self.columns is None else member_columns(raw, self.schema, self.columns[index])

    def _takes_table(self, index: int) -> bool:
        """Whether a member is a tree that would encode the rows as the ensemble does."""
        member, own = self.members[index], Schema(self._columns_seen_by(index), self.schema.named)
        return isinstance(member, TreeEstimator) and member.schema_ == own

    def _columns_seen_by(self, index: int) -> tuple[Column, ...]:
        columns = self.schema.columns
        return columns if self.columns is None else tuple(columns[column] for column in self.columns[index])

    @functools.cached_property
    def _all_ours(self) -> bool:
        return all(map(is_ours, self.members))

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
        member, usual = self.members[index], TreeRegressor if self.classes is None else TreeClassifier
        return (
            isinstance(member, usual)
            and type(member).predict is usual.predict
            and not member.tree_.spreads_holes
            and member.tree_.tie_order is None
            and member.schema_.columns == self._columns_seen_by(index)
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


def member_columns(X: Any, schema: Schema, columns: np.ndarray) -> Any:
    """Some columns of a raw table. The labels 0, 1, ... of a frame are no names, and must not pass for names."""
    chosen = take_columns(X, columns)
    if isinstance(X, pd.DataFrame) and not (schema.named and open_source(X).names):
        return chosen.set_axis([schema.names[at] for at in columns] if schema.named else range(len(columns)), axis=1)
    return chosen


def class_numbers(classes: np.ndarray, labels: Any) -> np.ndarray:
    """The place of each label among the classes, or -1."""
    return pd.Index(classes).get_indexer(np.asarray(labels).ravel())
