"""Trees, and means of trees, as ONNX graphs in float64.

ONNX's tree operator answers in float32, so it only finds each row's leaf. The answers are looked up after it.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from fastmine import __version__
from fastmine.core.extras import require
from fastmine.engine.tree import LEAF, TIE, Tree
from fastmine.export.cuts import threshold_tree
from fastmine.export.tree_text import branch_conditions
from fastmine.files.models.unused_text import without_unused_text
from fastmine.table import Column, Schema

_IR_VERSION, _OPSETS = 9, {"": 18, "ai.onnx.ml": 4}
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
_OUTPUTS = ("label", "probabilities", "prediction")
_MOST_BYTES = 2**31 - 1


class _OnnxGraph:
    """Values go by name. An array, given as an operand, becomes a constant."""

    def __init__(self, schema: Schema) -> None:
        self.onnx, self.schema = require("onnx", "onnx"), schema
        self.model = self.onnx.helper.make_model(
            self.onnx.helper.make_graph([], "fastmine", [], []),
            ir_version=_IR_VERSION,
            opset_imports=[self.onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            producer_name="fastmine",
            producer_version=__version__,
        )
        self.graph, self.n_bytes = self.model.graph, 0
        self.taken = {"", *_OUTPUTS, *schema.names}
        self.matrix = functools.cache(self._matrix)
        self.inputs = [self.new_name(name) if name in ("", *_OUTPUTS) else name for name in schema.names]
        if schema.all_numbers:
            self.graph.input.append(self.declared("X", np.float64, len(schema.columns)))
        else:
            for name, column in zip(self.inputs, schema.columns, strict=True):
                self.graph.input.append(self.declared(name, object if _takes_text(column) else np.float64))

    def new_name(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def declared(self, name: str, dtype: Any, *shape: int) -> Any:
        helper = self.onnx.helper
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *shape])

    def tensor(self, array: Any, name: str | None = None) -> Any:
        return self.onnx.numpy_helper.from_array(np.asarray(array), name)

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = self.new_name(f"{operator}{len(self.graph.node)}")
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
        node = self.graph.node.add(op_type=operator, input=names, output=[result], domain=domain)
        for name, value in attributes.items():
            if not isinstance(value, np.ndarray):
                node.attribute.append(self.onnx.helper.make_attribute(name, value))
            elif value.dtype.kind in "ib":  # the helper is slow on arrays, as it examines each item
                node.attribute.add(name=name, type="INTS", ints=value.astype(np.int64).tolist())
            else:
                node.attribute.add(name=name, type="STRINGS", strings=value.tolist())
        self._count(node)
        return result

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        self.graph.node.add(op_type="Identity", input=[value], output=[name])
        self.graph.output.append(self.declared(name, dtype, *shape))

    def cast(self, value: str, kind: str) -> str:
        return self("Cast", value, to=getattr(self.onnx.TensorProto, kind))

    def _constant(self, array: Any) -> str:
        self.graph.initializer.append(self.tensor(array, self.new_name(f"constant{len(self.graph.initializer)}")))
        self._count(self.graph.initializer[-1])
        return self.graph.initializer[-1].name

    def _count(self, part: Any) -> None:
        self.n_bytes += part.ByteSize() + 8
        if self.n_bytes > _MOST_BYTES:
            raise ValueError("An ONNX file holds at most 2 GB, and this model needs more. Fit fewer or smaller trees.")

    def _matrix(self, positions: tuple[int, ...], columns: tuple[Column, ...]) -> str:
        """Some of the inputs, encoded as a tree with those columns has them."""
        if self.schema.all_numbers:
            whole = positions == tuple(range(len(self.inputs)))
            return "X" if whole else self("Gather", "X", np.array(positions), axis=1)
        return self(
            "Concat", *(self("Unsqueeze", part, [1]) for part in map(self._encoded, positions, columns)), axis=1
        )

    def _encoded(self, position: int, column: Column) -> str:
        given, as_text = self.inputs[position], _takes_text(self.schema.columns[position])
        if not (column.is_nominal and self.schema.nominal[position]):
            return given
        if as_text:  # with no categories it still needs a key
            keys = {"keys_strings": [str(category) for category in column.categories] or [""]}
        elif large := [one for one in column.categories if isinstance(one, int) and abs(one) >= 2**53]:
            raise ValueError(
                f"ONNX takes the categories of {column.name!r} as float64, which cannot tell {large[0]} from its "
                "neighbours. Make them text, and fit again."
            )
        else:
            keys = {"keys_tensor": self.tensor(np.array(column.categories or [0], np.float64))}
        codes = np.arange(len(column.categories), dtype=np.float64) if column.categories else [np.nan]
        return self(
            "LabelEncoder", given, **keys, values_tensor=self.tensor(codes), default_tensor=self.tensor([np.nan])
        )


def _takes_text(column: Column) -> bool:
    return column.is_nominal and (column.holds_text or not column.categories)


def _classes_of(model: Any) -> np.ndarray | None:
    return model.classes_ if is_classifier(model) else None


def tree_onnx(model: Any) -> Any:
    model = without_unused_text(model)
    graph, classes = _OnnxGraph(model.schema_), _classes_of(model)
    answers = _answers(graph, model, np.arange(len(model.schema_.columns)), classes)
    return _finished(graph, answers, classes, TIE, model.tree_.tie_order)


def forest_onnx(forest: Any, columns: Sequence[np.ndarray]) -> Any:
    """The mean of a forest's trees, each of which sees some of its columns. They are added in their order."""
    forest = without_unused_text(forest)
    graph, classes = _OnnxGraph(forest.schema_), _classes_of(forest)
    answers = (_answers(graph, tree, own, classes) for tree, own in zip(forest.estimators_, columns, strict=True))
    total = functools.reduce(lambda total, answer: graph("Add", total, answer), answers)
    return _finished(graph, graph("Div", total, float(len(columns))), classes, 0.0, None)


def _finished(graph: _OnnxGraph, answers: str, classes: np.ndarray | None, tie: float, order: np.ndarray | None) -> Any:
    if classes is None:
        graph.output("prediction", graph("Reshape", answers, [-1]), np.float64)
        return graph.model
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind not in "biuf":
        labels = np.array([str(label) for label in classes], object)
    ranked = answers if order is None else graph("Gather", answers, order, axis=1)
    are_heaviest = graph("GreaterOrEqual", ranked, graph("Sub", graph("ReduceMax", ranked, [1]), tie))
    first = graph("ArgMax", graph.cast(are_heaviest, "INT32"), axis=1, keepdims=0)
    graph.output("label", graph("Gather", labels if order is None else labels[order], first), labels.dtype)
    graph.output("probabilities", answers, np.float64, len(classes))
    return graph.model


def _answers(graph: _OnnxGraph, model: Any, positions: np.ndarray, classes: np.ndarray | None) -> str:
    """(rows, classes) of one tree's probabilities, or (rows, 1) of its numbers."""
    tree, X = model.tree_, graph.matrix(tuple(positions.tolist()), model.schema_.columns)
    values = tree.value[:, 0]
    if classes is not None:  # a member of an ensemble may know other classes
        places = pd.Index(model.classes_).get_indexer(classes)
        values = np.where(places >= 0, values[:, places], 0.0)
    if tree.spreads_missing and tree.node_count > 1:
        return _divided_probabilities(graph, tree, X, values)
    is_leaf, leaves = tree.feature == LEAF, _leaves(graph, tree, X)
    if model._export_model().equation is not None:
        return _equations(graph, model.equations_, X, leaves, is_leaf)
    return graph("Gather", values[is_leaf], leaves)


def _leaves(graph: _OnnxGraph, tree: Tree, X: str) -> str:
    """The place of each row's leaf among the leaves."""
    cuts, leaves = threshold_tree(tree), np.flatnonzero(tree.feature == LEAF)
    places = graph(
        "TreeEnsembleRegressor",
        X,
        n_targets=1,
        nodes_treeids=np.zeros_like(cuts.column),
        nodes_nodeids=np.arange(len(cuts.column)),
        nodes_modes=np.where(cuts.column == LEAF, b"LEAF", b"BRANCH_LEQ"),
        nodes_featureids=np.maximum(cuts.column, 0),
        nodes_values_as_tensor=graph.tensor(cuts.threshold),
        nodes_truenodeids=np.maximum(cuts.if_true, 0),
        nodes_falsenodeids=np.maximum(cuts.if_false, 0),
        nodes_missing_value_tracks_true=cuts.missing_is_true,
        target_treeids=np.zeros_like(leaves),
        target_nodeids=leaves,
        target_ids=np.zeros_like(leaves),
        target_weights_as_tensor=graph.tensor(np.arange(len(leaves), dtype=np.float64)),
    )
    return graph("Reshape", graph.cast(places, "INT64"), [-1])


def _equations(graph: _OnnxGraph, equations: Any, X: str, leaves: str, is_leaf: np.ndarray) -> str:
    coefficients, bounds = equations.coefficients[is_leaf].T, equations.bounds[is_leaf].T
    total = graph("Gather", coefficients[0], leaves)
    for term, slopes in zip(equations.terms, coefficients[1:], strict=True):
        cell = graph("Gather", X, term.column, axis=1)
        is_missing, n_categories = graph("IsNaN", cell), len(equations.schema.columns[term.column].categories)
        if term.limits:
            cell = graph("Min", graph("Max", cell, term.limits[0]), term.limits[1])
        if term.codes is None:
            known: Any = graph("Sub", cell, float(term.origin))
        else:
            codes = graph.cast(graph("Where", is_missing, 0.0, cell), "INT64")
            known = graph("Gather", term.by_category(n_categories), codes) if term.codes else 0.0
        value = graph("Where", is_missing, float(term.if_missing), known)
        total = graph("Add", total, graph("Mul", graph("Gather", slopes, leaves), value))
    total = graph("Min", graph("Max", total, graph("Gather", bounds[0], leaves)), graph("Gather", bounds[1], leaves))
    return graph("Unsqueeze", total, [1])


def _divided_probabilities(graph: _OnnxGraph, tree: Tree, X: str, values: np.ndarray) -> str:
    """For a tree that divides rows with missing values: each row's share in every node, a level at a time."""
    ranges, weight = np.empty((tree.node_count, 2)), tree.weighted_n_node_samples
    for node in np.flatnonzero(tree.feature != LEAF).tolist():
        for child, test in branch_conditions(tree, node).items():  # each category has a branch of its own
            ranges[child] = (test.low, test.high) if test.codes is None else (test.codes[0] - 1, test.codes[0])
    levels = np.split(np.argsort(tree.depth, kind="stable"), np.cumsum(np.bincount(tree.depth))[:-1])
    shares = total = ""
    for above, nodes in itertools.pairwise(levels):
        parents = tree.parent[nodes]
        cells = graph("Gather", X, tree.feature[parents], axis=1)
        passes = graph("And", graph("Greater", cells, ranges[nodes, 0]), graph("LessOrEqual", cells, ranges[nodes, 1]))
        fractions = np.divide(weight[nodes], weight[parents], out=np.zeros(len(nodes)), where=weight[nodes] > 0)
        parts = graph("Where", graph("IsNaN", cells), fractions, graph.cast(passes, "DOUBLE"))
        shares = graph("Mul", graph("Gather", shares, above.searchsorted(parents), axis=1), parts) if shares else parts
        reached = graph("MatMul", shares, values[nodes] * (tree.feature[nodes] == LEAF)[:, None])
        total = graph("Add", total, reached) if total else reached
    return total
