"""Members that are CART's trees, kept in the predictor's binary layout and in no other form."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from fastmine.core import parameters
from fastmine.core.saveable import Saveable, all_within, has_form
from fastmine.engine.binary_forest import BinaryForest, ForestJoiner, pack_whole
from fastmine.engine.packed_trees import PackedTrees
from fastmine.engine.tree import LEAF, Tree
from fastmine.ensemble.alignment import align_columns
from fastmine.table import Column, Schema
from fastmine.tree.cart import DecisionTreeClassifier, DecisionTreeRegressor

_OWN_NUMBERS = ("random_state", "n_cuts_evaluated_")
_PLAIN = (type(None), bool, int, float, str)


@dataclass(frozen=True, eq=False, repr=False)
class PackedMembers(Sequence[Any], Saveable, tag="PackedMembers"):
    """A sequence that rebuilds each member, exactly, when it is asked for. Changing a member changes nothing here."""

    forest: BinaryForest  # on the ensemble's columns
    templates: tuple[Any, ...]  # what members have in common: each is a member, cut back to its root
    numbers: np.ndarray  # by member: the index of its template, and then its `_OWN_NUMBERS`
    nominal: np.ndarray  # by column of the ensemble
    columns: tuple[np.ndarray, ...] | None  # those that each member sees, unless all see all

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        return f"<{len(self):,} x {type(self.templates[0]).__name__}, with {len(self.forest.nodes):,} nodes in all>"

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return tuple(map(self.__getitem__, chosen))
        last, member = vars(self).get("_last", (None, None))  # so that a loop over `estimators_[0].tree_` is quick
        if last != chosen:
            member = self._rebuild(chosen, self.trees[chosen])
            vars(self)["_last"] = chosen, member
        return member

    def __iter__(self) -> Iterator[Any]:
        return map(self._rebuild, range(len(self)), self.trees)

    def __add__(self, others: Sequence[Any]) -> tuple[Any, ...]:
        return *self, *others

    @property
    def trees(self) -> PackedTrees:
        """On the ensemble's columns."""
        return PackedTrees(self.forest, self.nominal)

    @property
    def outlines(self) -> tuple[Any, ...]:
        """Each member's template."""
        return tuple(map(self.templates.__getitem__, self.numbers[:, 0].tolist()))

    def with_templates(self, change: Callable[[Any, int], Any]) -> "PackedMembers":
        """`change` takes a template, and the index of one of its members."""
        firsts = np.unique(self.numbers[:, 0], return_index=True)[1].tolist()
        return replace(self, templates=tuple(map(change, self.templates, firsts)))

    def fits(self, schema: Schema, classes: np.ndarray | None, columns: tuple[np.ndarray, ...] | None) -> bool:
        """Whether these are members of an ensemble with such valid parts."""
        if not (self.forest.fits(schema) and np.array_equal(self.nominal, schema.nominal)):
            return False
        if columns is None or self.columns is None:
            valid = columns is self.columns and all(_lines_up(one, schema, classes, None) for one in self.templates)
        else:
            valid = len(self.columns) == len(columns) and all(
                has_form(self.columns[index], np.int64, len(own))
                and np.array_equal(own, self.columns[index])
                and _lines_up(template, schema, classes, own)
                and np.isin(self.forest.tested_columns(index), own).all()
                for index, (template, own) in enumerate(zip(self.outlines, columns, strict=True))
            )
        values = self.forest.values
        if classes is None:
            return valid and values.shape[1] == 1
        return valid and values.shape[1] == len(classes) and all_within(values, -0.5, 1.5)

    def check_state(self) -> None:
        valid = (
            has_form(self.numbers, np.int64, self.forest.n_trees, 1 + len(_OWN_NUMBERS))
            and np.array_equal(np.unique(self.numbers[:, 0]), range(len(self.templates)))
            and has_form(self.nominal, np.bool_, self.nominal.size)
            and all(_is_cart(template) and template.__sklearn_is_fitted__() for template in self.templates)
        )
        if not valid:
            raise ValueError("the members of the ensemble are malformed")

    def _rebuild(self, index: int, tree: Tree) -> Any:
        which, *own = self.numbers[index].tolist()
        if self.columns is not None:
            seen = self.columns[index]
            feature = np.where(tree.feature == LEAF, LEAF, np.searchsorted(seen, tree.feature)).astype(np.int32)
            tree = replace(tree, feature=feature, nominal=self.nominal[seen])
        member = object.__new__(type(self.templates[which]))
        member.__dict__ = vars(self.templates[which]) | dict(zip(_OWN_NUMBERS, own, strict=True), tree_=tree)
        return member


class _Batch(NamedTuple):
    members: Sequence[Any]
    forest: BinaryForest | None


class MemberCollector:
    """Takes an ensemble's members from any thread, and packs them as they come, so that few whole trees are alive.

    If any member does not suit the layout, the result is a tuple of them all.
    """

    def __init__(
        self, schema: Schema, classes: np.ndarray | None, columns: tuple[np.ndarray, ...] | None, n_members: int
    ) -> None:
        self._schema, self._classes, self._columns = schema, classes, columns
        self._joiner, self._lock = ForestJoiner(len(schema.columns), n_members), threading.Lock()
        self._waiting: dict[int, _Batch] = {}  # for earlier ones, by the index of its first member
        self._templates: list[Any] = []
        self._template_indices: dict[tuple[Any, ...], int] = {}
        self._numbers: list[list[int]] = []
        self._unpacked: list[Any] = []  # from the first that could not be packed

    def add(self, first: int, members: Sequence[Any]) -> None:
        """Consecutive members, from the index `first` on."""
        if isinstance(members, PackedMembers):
            batch = _Batch(members.with_templates(self._with_all_categories), members.forest)
        else:
            batch = _Batch(members, self._pack(first, members))
        with self._lock:
            self._waiting[first] = batch
            while ready := self._waiting.pop(len(self._numbers) + len(self._unpacked), None):
                if not self._unpacked and ready.forest and self._joiner.add(ready.forest):
                    self._note(ready.members)
                else:
                    self._unpacked += ready.members

    def finish(self, n_threads: int) -> PackedMembers | tuple[Any, ...]:
        if not self._numbers:
            return tuple(self._unpacked)
        forest, numbers = self._joiner.finish(n_threads), np.array(self._numbers, np.int64)
        packed = PackedMembers(forest, tuple(self._templates), numbers, self._schema.nominal.copy(), self._columns)
        return packed + self._unpacked if self._unpacked else packed

    def _with_all_categories(self, template: Any, index: int) -> Any:
        """A loaded model has none for a column that it did not use, and which a warm start's members may."""
        own = copy.copy(template)
        own.schema_ = replace(own.schema_, columns=_seen(self._schema, self._columns and self._columns[index]))
        return own

    def _pack(self, first: int, members: Sequence[Any]) -> BinaryForest | None:
        schema, trees = self._schema, []
        for index, member in enumerate(members, first):
            own = None if self._columns is None else self._columns[index]
            if self._unpacked or not (_lines_up(member, schema, self._classes, own) and _has_numbers(member)):
                return None
            trees.append(member.tree_ if own is None else align_columns(member.tree_, member.schema_, own, schema))
        return pack_whole(trees, schema)

    def _note(self, members: Sequence[Any]) -> None:
        if isinstance(members, PackedMembers):
            pairs = zip(members.outlines, members.numbers[:, 1:].tolist(), strict=True)
        else:
            pairs = zip(members, ([vars(one)[name] for name in _OWN_NUMBERS] for one in members), strict=True)
        for member, own in pairs:
            # The template keeps its parts alive, so their ids stay their own.
            key = (
                type(member),
                *(
                    (name, type(part), part if type(part) in _PLAIN else id(part))
                    for name, part in vars(member).items()
                    if name not in (*_OWN_NUMBERS, "tree_")
                ),
            )
            which = self._template_indices.setdefault(key, len(self._templates))
            if which == len(self._templates):
                self._templates.append(copy.copy(member))
                self._templates[which].tree_ = member.tree_.root()
            self._numbers.append([which, *own])


def _is_cart(member: Any) -> bool:
    return type(member) in (DecisionTreeClassifier, DecisionTreeRegressor)


def _has_numbers(member: Any) -> bool:
    return all(parameters.is_integer(own := vars(member).get(name)) and 0 <= own < 2**63 for name in _OWN_NUMBERS)


def _seen(schema: Schema, columns: Any) -> tuple[Column, ...]:
    return schema.columns if columns is None else tuple(schema.columns[index] for index in columns)


def _lines_up(member: Any, schema: Schema, classes: np.ndarray | None, columns: np.ndarray | None) -> bool:
    """Whether it is CART's tree with just the ensemble's classes, and its `columns` and their categories."""
    if not _is_cart(member) or (classes is None) != (type(member) is DecisionTreeRegressor):
        return False
    if columns is not None and not (np.diff(columns) > 0).all():
        return False
    seen = _seen(schema, columns)
    has_columns = member.schema_.columns is seen or member.schema_.columns == seen
    return has_columns and (classes is None or member.classes_ is classes or np.array_equal(member.classes_, classes))
