"""As much of a tree as a picture or a page has space for."""

import heapq
from dataclasses import dataclass, field, replace

import numpy as np

from fastmine.core.style import COLOURS, OTHER, ClassKey, counted, number, short, width
from fastmine.engine.tree import LEAF, Tree
from fastmine.export.conditions import Condition
from fastmine.export.tree_text import branch_conditions
from fastmine.table import Schema
from fastmine.tree.base import TreeEstimator

_MAX_DEPTH = 60


@dataclass(eq=False)
class DisplayNode:
    """A node, or the branches of one that were left out."""

    index: int | None  # in the tree
    condition: str
    depth: int
    weight: float
    value: np.ndarray  # the classes' shares, or the mean
    answer: str
    folded: int  # the leaves that it stands for, if it hides any
    children: list["DisplayNode"] = field(default_factory=list)

    @property
    def rows(self) -> str:
        """The weight, with so few decimals that 1.021 cannot pass for 1,021."""
        return number(
            round(self.weight, 1 if self.weight < 100 else 0) if self.weight >= 1 else float(f"{self.weight:.2g}")
        )

    def walk(self) -> list["DisplayNode"]:
        return [self, *(node for child in self.children for node in child.walk())]


class Outline:
    """The top of a fitted tree, folded to `max_leaves`. Nodes with many mixed rows are opened first.

    A list of categories is cut short after about so many `letters`.
    """

    def __init__(self, model: TreeEstimator, max_leaves: int, letters: int) -> None:
        self._model, self._tree, self._letters = model, model._fitted_tree(), letters
        tree, exported = self._tree, model._export_model()
        self.key = None if exported.classes is None else ClassKey(exported.classes, tree.value[0, 0])
        self._equation_text = exported.equation_text
        self.has_equations = exported.equation_text is not None
        self._leaves_before = np.concatenate([[0], np.cumsum(tree.feature == LEAF)])
        self._opened = open_nodes(tree, max_leaves)
        self._tests: dict[int, Condition] = {}  # by the node that each leads to
        for node, (shown, _) in self._opened.items():
            tests = branch_conditions(tree, node)
            self._tests |= {child: tests[child] for child, _ in shown}
        columns = {test.column for test in self._tests.values()}
        self._column_digits = {column: self._bound_digits(column) for column in columns}
        means, self._digits = tree.value[[0, *self._tests], 0, 0], 4
        if self.key is None and np.ptp(means):  # and the leading digits that all means share
            self._digits += int(np.clip(np.log10(abs(means).max() / np.ptp(means)), 0, 13))
        self.root = self._display_node(0, tree.node_count)
        self.nodes = self.root.walk()
        means = np.array([node.value[0] for node in self.nodes])
        self._least, self._range = means.min(), np.ptp(means) or 1.0

    @property
    def caption(self) -> str:
        text = f"{counted(self._tree.n_leaves, 'leaf', 'leaves')}, depth {self._tree.max_depth:,}"
        if any(node.folded for node in self.nodes):
            n_ends = sum(not node.children for node in self.nodes)
            text += f"; folded to {counted(n_ends, 'end')}"
        if any(map(self._is_rounded, self._tests.values())):
            text += "; bounds are rounded"
        return text

    @property
    def headings(self) -> tuple[str, str]:
        """Of the bars and of the answers."""
        if self.key:
            return "class shares", "class"
        return "against the mean", "equation" if self.has_equations else "prediction"

    def bar(self, node: DisplayNode) -> list[tuple[str, float, float]]:
        """The (colour, start, length) of each class's share, or of the step from the root's mean, on a bar of 1."""
        if not node.weight:
            return []
        if self.key:
            shares = np.bincount(self.key.groups, node.value)
            return [part for part in zip(self.key.colours, shares.cumsum() - shares, shares, strict=True) if part[2]]
        start, end = sorted(0.98 * (mean - self._least) / self._range for mean in (self.root.value[0], node.value[0]))
        return [(self.colour(node), start, end - start + 0.02)]

    def mean(self, node: DisplayNode) -> str:
        return number(node.value[0], self._digits)

    def colour(self, node: DisplayNode) -> str:
        """That of the heaviest class, or of a mean below or above the root's."""
        if not node.weight or (not self.key and node.value[0] == self.root.value[0]):
            return OTHER
        if self.key:
            return self.key.colours[self.key.groups[self._tree.heaviest_class(node.value[None])[0]]]
        return COLOURS[int(node.value[0] > self.root.value[0])]

    def _display_node(self, node: int, end: int) -> DisplayNode:
        tree = self._tree
        shown, left_out = self._opened.get(node, ([], []))
        display = DisplayNode(
            node,
            self._text(self._tests[node]) if node else "all rows",
            int(tree.depth[node]),
            float(tree.weighted_n_node_samples[node]),
            tree.value[node, 0],
            self._answer(tree.value[node, 0], node if tree.feature[node] == LEAF else None),
            0 if shown or tree.feature[node] == LEAF else int(self._leaves_before[end] - self._leaves_before[node]),
            [self._display_node(*span) for span in shown],
        )
        if left_out:
            nodes, ends = np.transpose(left_out)
            weights = tree.weighted_n_node_samples[nodes]
            value = np.average(tree.value[nodes, 0], axis=0, weights=weights if weights.any() else None)
            leaves = int((self._leaves_before[ends] - self._leaves_before[nodes]).sum())
            text = f"{len(nodes):,} more branches"
            display.children.append(
                DisplayNode(None, text, display.depth + 1, weights.sum(), value, self._answer(value, None), leaves)
            )
        return display

    def _text(self, test: Condition) -> str:
        """A branch's condition, with a long name or list cut short."""
        column = self._model.schema_.columns[test.column]
        schema = Schema((replace(column, name=short(column.name, 36)),), True)
        if test.codes is None:
            text = test._replace(column=0).text(schema, digits=self._column_digits[test.column])
            return " ≤ ".join(text.rsplit(" <= ", 1)) if test.high < np.inf else text
        lengths = np.cumsum([width(column.describe(code)) + 2 for code in test.codes[: self._letters]])
        fitting = max(1, int(lengths.searchsorted(self._letters)))
        listed = test.codes[: max(fitting, 2)] if len(test.codes) > fitting + 1 else test.codes
        text, more = test._replace(column=0, codes=listed).text(schema), len(test.codes) - len(listed)
        return f" and {more:,} more}}".join(text.rsplit("}", 1)) if more else text

    def _is_rounded(self, test: Condition) -> bool:
        schema = self._model.schema_
        return test.codes is None and test.text(schema, digits=self._column_digits[test.column]) != test.text(schema)

    def _bound_digits(self, column: int) -> int:
        """Six, or as many more as keep a column's bounds apart, and each between the same whole numbers."""
        tests = [test for test in self._tests.values() if test.column == column]
        bounds = {bound for test in tests for bound in (test.low, test.high) if np.isfinite(bound)}
        for digits in range(6, 15):
            rounded = [float(f"{bound:.{digits}g}") for bound in bounds]
            if len(set(rounded)) == len(bounds) and np.array_equal(np.floor(rounded), np.floor(list(bounds))):
                return digits
        return 15

    def _answer(self, value: np.ndarray, leaf: int | None) -> str:
        if self.key:
            return str(self._model.classes_[self._tree.heaviest_class(value[None])[0]])
        if self._equation_text is None:
            return number(value[0], self._digits)
        return f"mean {number(value[0], self._digits)}" if leaf is None else self._equation_text(leaf, 4)


Span = tuple[int, int]  # a subtree's first node, and the node after its last


def open_nodes(tree: Tree, max_leaves: int) -> dict[int, tuple[list[Span], list[Span]]]:
    """For each node that is opened, the branches that are shown and those that are left out."""
    weights, opened = tree.weighted_n_node_samples, {}
    spare = max_leaves - 1  # leaves that can still be added
    waiting = [(0.0, 0, tree.node_count)]
    while waiting:
        _, node, end = heapq.heappop(waiting)
        if tree.feature[node] == LEAF or (not spare and tree.n_leaves > max_leaves) or tree.depth[node] >= _MAX_DEPTH:
            continue
        children = node + np.flatnonzero(tree.parent[node:end] == node)
        spans = list(zip(children.tolist(), [*children[1:].tolist(), end], strict=True))
        count = len(spans)
        if count > spare + 1:  # a wide node leaves space for what lies below it
            count = spare if (tree.feature[children] == LEAF).all() else max(spare // 2, min(spare, 3))
        ranks = np.argsort(-weights[children], kind="stable")
        shown, left_out = ([spans[index] for index in np.sort(part)] for part in (ranks[:count], ranks[count:]))
        opened[node] = shown, left_out
        spare -= len(shown) if left_out else len(shown) - 1
        for child, after in shown:
            heapq.heappush(waiting, (-float(weights[child]) * float(tree.impurity[child]), child, after))
    return opened
