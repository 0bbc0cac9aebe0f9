"""The fitted members of an ensemble, and their answers."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from fastmine.base import Estimator, is_ours
from fastmine.core import threads
from fastmine.core.protocols import HasLeaves, gives_probabilities
from fastmine.core.saveable import Saveable
from fastmine.engine.binary_forest import MAX_SIZE
from fastmine.engine.predictor import Predictor, Transform
from fastmine.engine.training import class_numbers
from fastmine.ensemble import alignment
from fastmine.ensemble.packed_members import PackedMembers
from fastmine.model_tree.regressor import ModelTreeRegressor
from fastmine.table import Schema, Table
from fastmine.table.encoding import encode_like, match_columns
from fastmine.table.prepared import Prepared
from fastmine.table.schema import Column
from fastmine.table.sources import open_source, take_columns
from fastmine.tree.base import TreeClassifier, TreeEstimator, TreeRegressor, takes_tables

_BLOCK_LEAVES = 1 << 20  # rows times members


@dataclass(frozen=True, eq=False, repr=False)
class Members(Saveable, tag="Committee"):
    """A member's output has a column for each class, or one for a number.

    For classes it is the member's probabilities or, if there are `votes`, its vote for the class that it predicts.
    """

    members: tuple[Any, ...] | PackedMembers
    schema: Schema
    classes: np.ndarray | None
    columns: tuple[np.ndarray, ...] | None = None  # those that each member sees, unless all see all
    votes: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def packed(self) -> PackedMembers | None:
        return self.members if isinstance(self.members, PackedMembers) else None

    @functools.cached_property
    def outlines(self) -> tuple[Any, ...]:
        """What tells each member's class, parameters, columns and classes, though perhaps not its tree."""
        return self.packed.outlines if self.packed else tuple(self.members)

    def columns_of(self, index: int) -> np.ndarray:
        return np.arange(len(self.schema.columns)) if self.columns is None else self.columns[index]

    def total(
        self, X: Any, table: Table, n_threads: int, mask: np.ndarray | None = None, finish: Transform = np.asarray
    ) -> np.ndarray:
        """The members' outputs, added in their order. `mask` tells by member and row which to include.

        `finish` turns some rows' totals into their answers, so that the totals of all need not be held at once.
        """
        if predictor := self._predictor:
            return predictor.total(self._table_for(predictor, X, table, n_threads), n_threads, finish, mask)
        total = np.zeros((table.n_rows, self._width))
        for index, output in enumerate(self.each(X, table, n_threads)):
            np.add(total, output, out=total, where=True if mask is None else mask[index, :, None])
        return finish(total)

    def combined(self, X: Any, table: Table, n_threads: int, combine: Transform) -> np.ndarray:
        """What `combine` makes of the members' numbers, given as a (rows, members) array."""
        if predictor := self._predictor:
            return predictor.combine(self._table_for(predictor, X, table, n_threads), n_threads, combine)
        return combine(np.hstack(list(self.each(X, table, n_threads))))

    def each(self, X: Any, table: Table, n_threads: int) -> Iterator[np.ndarray]:
        """Each member's output, by its own methods."""
        n_threads = threads.useful_threads(n_threads, table.n_rows, nanoseconds_each=500)
        raw = self._raw_input(X, table)
        for batch in threads.spans(len(self.members), n_threads):
            indices = range(batch.start, batch.stop)
            yield from threads.run(
                lambda index: self._output(index, self._input_of(index, raw, table)), indices, n_threads
            )

    def decisions(self, X: Any, table: Table) -> np.ndarray:
        """The mean `decision_function` of the members that saw every class; the others' would not line up."""
        raw, classes = self._raw_input(X, table), np.asarray(self.classes)
        complete = [index for index, member in enumerate(self.members) if len(member.classes_) == len(classes)]
        if not complete:
            raise ValueError("Every sample lacked a class, so the decisions do not line up. Use predict_proba.")
        total = sum(self.members[index].decision_function(self._input_of(index, raw, table)) for index in complete)
        return np.divide(total, len(complete))

    def leaves(self, table: Table, n_threads: int) -> np.ndarray:
        """The `apply` of trees that see every column, side by side."""
        if not (self.packed and self._predictor):
            return np.column_stack([member.apply(table) for member in self.members])
        numbers = self.packed.forest.node_numbers
        return self._predictor.map_places(table, n_threads, lambda places, _: numbers.take(places.T).astype(np.int64))

    def map_leaf_moments(
        self, table: Table, n_threads: int, answer: Callable[..., np.ndarray], mask: np.ndarray | None
    ) -> np.ndarray:
        """For regression trees on all columns: `answer(means, impurities, rows)` of the leaves that some rows reach.

        The first two are by member and row, and mean nothing where `mask` leaves a member out.
        """
        if self.packed and self._predictor:
            read = self.packed.forest.means_and_impurities
            return self._predictor.map_places(table, n_threads, lambda places, rows: answer(*read(places), rows), mask)

        def answer_block(rows: slice) -> np.ndarray:
            block, moments = table.with_rows(np.arange(rows.start, rows.stop)), []
            for member in self.members:
                leaves = member.tree_.apply(block)
                moments.append((member.tree_.value.take(leaves), member.tree_.impurity.take(leaves)))
            return answer(*np.stack(moments, axis=1), rows)

        blocks = threads.spans(table.n_rows, 1 + _BLOCK_LEAVES // len(self.members))
        return np.concatenate(threads.run(answer_block, blocks or [slice(0, 0)], n_threads))

    def leaf_counts(self) -> list[int] | None:
        """By member, if all are trees: ours, or scikit-learn's."""
        if self.packed:
            return (np.diff(self.packed.forest.edges) // 2 + 1).tolist()
        are_trees = all(isinstance(member, HasLeaves) for member in self.members)
        return [member.get_n_leaves() for member in self.members] if are_trees else None

    def used_columns(self) -> np.ndarray:
        if self.packed:
            return self.schema.mask_of(self.packed.forest.tested_columns())
        used = np.zeros(len(self.schema.columns), bool)
        for index, member in enumerate(self.members):
            used[self.columns_of(index)] |= member._used_columns() if isinstance(member, Estimator) else True
        return used

    def with_schema(self, schema: Schema, change: Callable[[Any, np.ndarray], Any]) -> "Members":
        """`change` gives a member that schema too, given the columns that it sees."""
        if self.packed:
            packed = self.packed.with_templates(lambda template, index: change(template, self.columns_of(index)))
            return replace(self, members=packed, schema=schema)
        members = tuple(change(member, self.columns_of(index)) for index, member in enumerate(self.members))
        return replace(self, members=members, schema=schema)

    @functools.cached_property
    def importances(self) -> np.ndarray:
        """The mean of the members' `feature_importances_`, weighted by their votes if they have any."""
        weights = self.votes if self.votes is not None and self.votes.any() else np.ones(len(self.members))
        total = np.zeros(len(self.schema.columns))
        for index, member in enumerate(self.members):
            total[self.columns_of(index)] += weights[index] * member.feature_importances_
        return total / total.sum() if total.any() else total

    def check_state(self) -> None:
        n_members = len(self.members)
        valid = n_members > 0 and all(
            isinstance(one, Estimator) and one.__sklearn_is_fitted__() for one in self.outlines
        )
        valid = valid and isinstance(self.schema, Schema) and (self.classes is None or self.classes.ndim == 1)
        if valid and self.votes is not None:
            valid = self.votes.dtype == np.float64 and self.votes.shape == (n_members,)
            valid = valid and bool((self.votes >= 0).all() and np.isfinite(self.votes.sum()))
            valid = valid and (self.classes is None or bool(self.votes.any()))
        if valid and self.columns is not None:
            known = range(len(self.schema.columns))
            valid = len(self.columns) == n_members and all(
                own.dtype == np.int64 and own.ndim == 1 and np.isin(own, known).all() for own in self.columns
            )
        if valid and self.packed:
            valid = self.votes is None and self.packed.fits(self.schema, self.classes, self.columns)
        if not (valid and (self.packed or all(map(self._belongs, range(n_members))))):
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
        places = class_numbers(self.classes, member.classes_)
        if takes_tables(member):
            places = places[member.tree_.value[0, 0] > 0]  # without the classes that were only declared
        return bool(places.size and places.min() >= 0)

    def _table_for(self, predictor: Predictor, X: Any, table: Table, n_threads: int) -> Table:
        """The rows, encoded anew if the members know categories that the ensemble does not."""
        schema = predictor.schema
        return table if schema is None or schema is self.schema else encode_like(schema, X, n_threads)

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
        member, own = self.outlines[index], Schema(self._columns_seen_by(index), self.schema.named)
        return isinstance(member, TreeEstimator) and member.schema_ == own

    def _columns_seen_by(self, index: int) -> tuple[Column, ...]:
        columns = self.schema.columns
        return columns if self.columns is None else tuple(columns[column] for column in self.columns[index])

    @functools.cached_property
    def _all_ours(self) -> bool:
        return all(map(is_ours, self.outlines))

    @property
    def _width(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def _output(self, index: int, X: Any) -> np.ndarray:
        member = self.members[index]
        if self.classes is None:
            return np.asarray(member.predict(X), np.float64).reshape(-1, 1)
        if self.votes is None and gives_probabilities(member):
            shares, places = member.predict_proba(X), class_numbers(self.classes, member.classes_)
            output = np.zeros((len(shares), self._width))
            output[:, places[places >= 0]] = shares[:, places >= 0]  # a learner may list declared classes without rows
            return output
        choices = class_numbers(self.classes, member.predict(X))
        return np.where(choices[:, None] == np.arange(self._width), 1.0 if self.votes is None else self.votes[index], 0)

    def _suits_predictor(self, index: int) -> bool:
        """Whether a member's tree, and any equations, can stand in for it on the ensemble's table."""
        member, seen = self.members[index], self._columns_seen_by(index)
        if not isinstance(member, TreeEstimator):
            return False
        if member.schema_.columns != seen:
            # A column may be of another kind to a member whose sample had only missing values in it.
            pairs = zip(member.schema_.columns, seen, strict=True)
            return takes_tables(member) and all((a.kind, a.timezone) == (b.kind, b.timezone) for a, b in pairs)
        return takes_tables(member) or type(member).predict in (TreeClassifier.predict, TreeRegressor.predict)

    @functools.cached_property
    def _predictor(self) -> Predictor | None:
        """One predictor for all the members, if they are trees."""
        if self.packed:
            return Predictor(self.packed.trees, self.schema, packed=self.packed.forest)
        members, indices = self.members, range(len(self.members))
        if not all(map(self._suits_predictor, indices)):
            return None
        equations = [member.equations_ for member in members if isinstance(member, ModelTreeRegressor)]
        size = sum(member.tree_.node_count + len(member.tree_.branch_key) for member in members)
        if 0 < len(equations) < len(members) or size > MAX_SIZE:
            return None
        places = list(map(self.columns_of, indices))
        schema, trees = alignment.aligned_trees(members, places, self.schema, self.classes)
        return Predictor(
            trees,
            schema,
            votes=None if self.classes is None else self.votes,
            leaf_models=alignment.leaf_equations(equations, places, schema) if equations else None,
            n_threads=threads.thread_count(members[0].n_jobs),
        )


def member_columns(X: Any, schema: Schema, columns: np.ndarray) -> Any:
    """Some columns of a raw table. The labels 0, 1, ... of a frame are no names, and must not pass for names."""
    chosen = take_columns(X, columns)
    if isinstance(X, pd.DataFrame) and not (schema.named and open_source(X).names):
        return chosen.set_axis([schema.names[at] for at in columns] if schema.named else range(len(columns)), axis=1)
    return chosen
