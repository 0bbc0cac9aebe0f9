"""The fitted members of an ensemble, and their answers."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from fastmine.base import Estimator, is_ours
from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.core.saveable import Saveable
from fastmine.engine.predictor import PackedTrees, pack_trees
from fastmine.engine.tree import Answer, first_heaviest
from fastmine.ensemble.joined import JoinedTrees, join_trees
from fastmine.table import Schema, Table
from fastmine.table.encoding import encode_like, match_columns
from fastmine.table.prepared import Prepared
from fastmine.table.schema import Column
from fastmine.table.sources import open_source, take_columns
from fastmine.tree.base import TreeClassifier, TreeEstimator, TreeRegressor
from fastmine.tree.samples import takes_tables

_ROWS_WORTH_THREADS = 1000
_WALKS_WORTH_A_THREAD = 1 << 12
_BLOCK_CELLS = 1 << 19
_ALL_HEARD = np.empty((0, 0), bool)


@dataclass(frozen=True, eq=False, repr=False)
class Members(Saveable, tag="Committee"):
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
        if trees := self._packed or self._joined:
            return self._by_kernel(trees, X, table, n_threads, finish, heard)
        total = np.zeros((table.n_rows, self._width))
        for index, output in enumerate(self.each(X, table, n_threads)):
            np.add(total, output, out=total, where=True if heard is None else heard[index, :, None])
        return finish(total)

    def combined(self, X: Any, table: Table, n_threads: int, combine: Answer) -> np.ndarray:
        """What `combine` makes of the members' numbers, given as a (rows, members) array."""
        if trees := self._packed or self._joined:
            return self._by_kernel(trees, X, table, n_threads, combine, apart=True)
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
        if not is_classifier(member):
            return False
        has_rows = member.tree_.value[0, 0] > 0 if takes_tables(member) else slice(None)  # others were only declared
        return bool((places := class_numbers(self.classes, member.classes_)[has_rows]).size and places.min() >= 0)

    def _by_kernel(
        self,
        trees: PackedTrees | JoinedTrees,
        X: Any,
        table: Table,
        n_threads: int,
        finish: Answer,
        heard: np.ndarray | None = None,
        *,
        apart: bool = False,
    ) -> np.ndarray:
        """What `finish` makes, block by block, of the trees' outputs: their sum, or if `apart` a column for each."""
        if isinstance(trees, JoinedTrees) and trees.schema is not self.schema:
            table = encode_like(trees.schema, X, n_threads)
        width = len(self.members) if apart else self._width

        def answer(rows: slice) -> np.ndarray:
            out = np.zeros((rows.stop - rows.start, width))
            trees.add(table, rows, _ALL_HEARD if heard is None else heard[:, rows], out, int(apart))
            return finish(out)

        # A tree stays in cache for a block of rows, so the blocks are as few as the threads allow.
        most = max(1, trees.block_rows(_BLOCK_CELLS // max(table.n_columns, 2 * width)))
        n_threads = max(1, min(n_threads, table.n_rows * len(self.members) // _WALKS_WORTH_A_THREAD))
        n_blocks = n_threads * -(-table.n_rows // (most * n_threads))
        if n_blocks == 1:
            return answer(slice(0, table.n_rows))
        sample = finish(np.zeros((1, width)))
        result = np.empty((table.n_rows, *sample.shape[1:]), sample.dtype)
        spans = threads.spans(table.n_rows, -(-table.n_rows // n_blocks))

        def fill(rows: slice) -> None:
            result[rows] = answer(rows)
            advance(rows.stop - rows.start)

        with progress("predicting", table.n_rows) as advance:
            threads.run(fill, spans, n_threads)
        return result

    def _raw_input(self, X: Any, table: Table) -> Any:
        """The ensemble's columns in their order, with the text numbered once for our own learners."""
        if all(map(self._takes_table, range(len(self.members)))):
            return None
        if sparse.issparse(X):
            return X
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
            and not member.tree_.spreads_missing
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

    @functools.cached_property
    def _joined(self) -> JoinedTrees | None:
        indices = range(len(self.members))
        if len(set(map(type, self.members))) > 1 or not takes_tables(self.members[0]):
            return None
        for index, member in enumerate(self.members):
            pairs = zip(member.schema_.columns, self._columns_seen_by(index), strict=True)
            if any((own.kind, own.timezone) != (seen.kind, seen.timezone) for own, seen in pairs):
                return None  # its sample had only holes in some column
        if (classes := self.classes) is None:
            labels, votes = [np.zeros(1, np.intp)] * len(indices), None
        else:
            labels, votes = [class_numbers(classes, member.classes_) for member in self.members], self.votes
        return join_trees(self.members, list(map(self.columns_of, indices)), self.schema, labels, self._width, votes)


def member_columns(X: Any, schema: Schema, columns: np.ndarray) -> Any:
    """Some columns of a raw table. The labels 0, 1, ... of a frame are no names, and must not pass for names."""
    chosen = take_columns(X, columns)
    if isinstance(X, pd.DataFrame) and not (schema.named and open_source(X).names):
        return chosen.set_axis([schema.names[at] for at in columns] if schema.named else range(len(columns)), axis=1)
    return chosen


def class_numbers(classes: np.ndarray, labels: Any) -> np.ndarray:
    """The place of each label among the classes, or -1."""
    return pd.Index(classes).get_indexer(np.asarray(labels).ravel())
