"""Trees and their ensembles as ONNX graphs in float64.

ONNX's tree operator answers in float32, so it only finds each row's leaf. The answers are looked up after it.
"""

import functools
import itertools
from typing import Any

import numpy as np

from fastmine.engine.tree import LEAF, TIE, Tree
from fastmine.export.cuts import threshold_tree
from fastmine.export.onnx_graph import OnnxGraph
from fastmine.export.tree_ensemble import TreeEnsemble
from fastmine.export.tree_text import branch_conditions
from fastmine.files.models.unused_text import without_unused_text


def tree_onnx(model: Any) -> Any:
    model = without_unused_text(model)
    graph, exported = OnnxGraph(model.schema_), model._export_model()
    answers = _answers(graph, model.tree_, None if exported.equation is None else model.equations_)
    best = None if exported.classes is None else _best_class(graph, model.tree_, answers)
    return _finished(graph, answers, exported.classes, best)


def ensemble_onnx(model: TreeEnsemble) -> Any:
    """The trees are added in their order, so that sums round as in `predict`."""
    graph = OnnxGraph(model.schema)
    answers = [_answers(graph, tree, model.equations_of(index)) for index, tree in enumerate(model.trees)]
    if model.baseline is not None:
        return _boosted(graph, model, model.baseline, answers)
    if model.votes is not None and model.classes is None:
        return _finished(graph, _weighted_median(graph, answers, model.votes), None, None)
    if model.votes is not None:
        classes = np.arange(len(np.asarray(model.classes)))
        for index, (tree, vote) in enumerate(zip(model.trees, model.votes, strict=True)):
            best = graph("Unsqueeze", _best_class(graph, tree, answers[index]), [1])
            answers[index] = graph("Where", graph("Equal", best, classes), vote, 0.0)
    mean = graph("Div", _total(graph, answers), model.total_weight)
    shown = mean if model.votes is None else graph("Softmax", graph("Mul", mean, model.vote_scale), axis=1)
    return _finished(graph, shown, model.classes, None if model.classes is None else _first_greatest(graph, mean))


def _total(graph: OnnxGraph, terms: list[Any]) -> str:
    return functools.reduce(lambda total, term: graph("Add", total, term), terms)


def _boosted(graph: OnnxGraph, model: TreeEnsemble, baseline: np.ndarray, answers: list[str]) -> Any:
    sums = [_total(graph, [start, *answers[column :: len(baseline)]]) for column, start in enumerate(baseline)]
    raw = graph("Concat", *sums, axis=1)
    if model.classes is None:
        return _finished(graph, graph("Exp", raw) if model.link == "log" else raw, None, None)
    if model.link == "logit":  # the first class scores 0
        raw = graph("Mul", raw, np.arange(len(model.classes), dtype=np.float64))
    return _finished(graph, graph("Softmax", raw, axis=1), model.classes, _first_greatest(graph, raw))


def _weighted_median(graph: OnnxGraph, answers: list[str], votes: np.ndarray) -> str:
    together = graph("Concat", *answers, axis=1)
    rising, order = graph.sort_rows(together, len(answers))
    reached = graph("CumSum", graph("Gather", votes, order), 1)
    has_half = graph("GreaterOrEqual", reached, graph("Div", graph("ReduceMax", reached, [1]), 2.0))
    return graph("GatherElements", rising, graph("ArgMax", graph.cast(has_half, "INT32"), axis=1), axis=1)


def _first_greatest(graph: OnnxGraph, scores: str, tie: float = 0.0) -> str:
    are_greatest = graph("GreaterOrEqual", scores, graph("Sub", graph("ReduceMax", scores, [1]), tie))
    return graph("ArgMax", graph.cast(are_greatest, "INT32"), axis=1, keepdims=0)


def _best_class(graph: OnnxGraph, tree: Tree, shares: str) -> str:
    """The number of the class that a tree predicts."""
    if tree.tie_order is None:
        return _first_greatest(graph, shares, TIE)
    order = tree.tie_order.astype(np.int64)
    return graph("Gather", order, _first_greatest(graph, graph("Gather", shares, order, axis=1), TIE))


def _finished(graph: OnnxGraph, answers: str, classes: np.ndarray | None, best: str | None) -> Any:
    if classes is None:
        graph.output("prediction", graph("Reshape", answers, [-1]), np.float64)
        return graph.model
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind not in "biuf":
        labels = np.array([str(label) for label in classes], object)
    graph.output("label", graph("Gather", labels, best), labels.dtype)
    graph.output("probabilities", answers, np.float64, len(classes))
    return graph.model


def _answers(graph: OnnxGraph, tree: Tree, equations: Any) -> str:
    """(rows, classes) of one tree's probabilities, or (rows, 1) of its numbers."""
    X, values = graph.matrix, tree.value[:, 0]
    if tree.spreads_missing and tree.node_count > 1:
        return _divided_probabilities(graph, tree, X, values)
    is_leaf, leaves = tree.feature == LEAF, _leaves(graph, tree, X)
    if equations is not None:
        return _equations(graph, equations, X, leaves, is_leaf)
    return graph("Gather", values[is_leaf], leaves)


def _leaves(graph: OnnxGraph, tree: Tree, X: str) -> str:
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


def _equations(graph: OnnxGraph, equations: Any, X: str, leaves: str, is_leaf: np.ndarray) -> str:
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


def _divided_probabilities(graph: OnnxGraph, tree: Tree, X: str, values: np.ndarray) -> str:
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
