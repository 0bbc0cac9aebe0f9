"""An ensemble of trees as one SQL expression, in which each tree is written once."""

from typing import Any

import numpy as np

from fastmine.engine.tree import LEAF, Tree
from fastmine.export.dialects import Dialect, find_dialect
from fastmine.export.expressions import Sql, check_width
from fastmine.export.scores import best_label, find_class, linked_sql
from fastmine.export.shared_cells import SharedCellWriter
from fastmine.export.sql import tree_cases, tree_label, tree_value
from fastmine.export.tree_ensemble import TreeEnsemble


def ensemble_sql(model: TreeEnsemble, dialect: str, probability_of: Any) -> str:
    database, wanted = find_dialect(dialect), find_class(model.classes, probability_of)
    _check_size(model, database)
    thresholds = np.unique(np.concatenate([tree.threshold for tree in model.trees]))
    writer = SharedCellWriter(model.schema, database, len(thresholds))
    return database.finished(writer.with_cells(_answer(writer, model, wanted)).text)


def _check_size(model: TreeEnsemble, database: Dialect) -> None:
    """Refuses before any SQL is written, which for a large forest would take minutes."""
    n_leaves = sum(tree.n_leaves for tree in model.trees)
    if n_leaves > database.most_leaves:
        raise ValueError(
            f"This model is too large for {database.title}: its trees have {n_leaves:,} leaves, and the limit is "
            f"{database.most_leaves:,}, as preparing more takes minutes and gigabytes. Fit fewer trees, set "
            "max_leaf_nodes, or use ONNX."
        )


def _answer(writer: SharedCellWriter, model: TreeEnsemble, wanted: int | None) -> Sql:
    labels = [] if model.classes is None else list(map(writer.literal, model.classes))
    if model.baseline is not None:
        scores = []
        for column, start in enumerate(model.baseline):
            trees = model.trees[column :: len(model.baseline)]
            scores.append(writer.total([writer.number(start), *(tree_value(writer, tree) for tree in trees)]))
        return linked_sql(writer, scores, model.link, labels, wanted)
    if labels and (wanted is None or model.votes is not None):
        return _weigh_classes(writer, model, labels, wanted)
    answers = []
    for index, tree in enumerate(model.trees):
        equations = model.equations_of(index)
        answers.append(tree_value(writer, tree, wanted or 0, None if equations is None else equations.exported))
    return _mean(writer, model, answers) if model.votes is None else _weighted_median(writer, model, answers)


def _mean(writer: SharedCellWriter, model: TreeEnsemble, terms: list[Sql]) -> Sql:
    return writer.fill("({} / {})", writer.total(terms), writer.number(model.total_weight), pending=1)


def _weigh_classes(writer: SharedCellWriter, model: TreeEnsemble, labels: list[Sql], wanted: int | None) -> Sql:
    """Each tree gives a row of its own table of shares, and each class then adds up its column of the tables."""

    def answer(terms: list[list[Sql]]) -> Sql:
        shares = [_mean(writer, model, own) for own in terms]
        if wanted is None:
            return best_label(writer, list(zip(labels, shares, strict=True)))
        scores = [writer.fill("{} * {}", share, writer.number(model.vote_scale), pending=0) for share in shares]
        return linked_sql(writer, scores, "softmax", labels, wanted)

    classes = range(len(labels))
    check_width(len(model.trees), "trees", writer.dialect)
    if model.votes is not None:
        numbers = [writer.literal(label + 1) for label in classes]
        choices = [tree_label(writer, tree, numbers) for tree in model.trees]
        tables = [vote * np.eye(len(labels)) for vote in model.votes]
    elif any(tree.spreads_missing for tree in model.trees):  # a divided row ends in no one leaf
        return answer([[tree_value(writer, tree, label) for tree in model.trees] for label in classes])
    else:
        choices, tables = map(list, zip(*(_distinct_shares(writer, tree) for tree in model.trees), strict=True))

    def from_tables(rows: list[Sql]) -> Sql:
        pairs = list(zip(tables, rows, strict=True))
        return answer([[writer.item(table[:, label], row) for table, row in pairs] for label in classes])

    return writer.let(choices, from_tables, "trees")


def _distinct_shares(writer: SharedCellWriter, tree: Tree) -> tuple[Sql, np.ndarray]:
    """The place, from 1, of a row's shares of the classes among those that the tree's leaves hold; and those."""
    leaves = np.flatnonzero(tree.feature == LEAF)
    table, places = np.unique(tree.value[leaves, 0], axis=0, return_inverse=True)
    place_of = dict(zip(leaves.tolist(), places.ravel().tolist(), strict=True))
    return tree_cases(writer, tree, lambda leaf: writer.literal(place_of[leaf] + 1)), table


def _weighted_median(writer: SharedCellWriter, model: TreeEnsemble, answers: list[Sql]) -> Sql:
    """The least answer that, with those below it, has half of the votes."""
    votes = [writer.number(vote).text for vote in np.asarray(model.votes)]
    rows = writer.dialect.pairs([answer.text for answer in answers], votes)
    text = (
        "(SELECT min(answer) FROM (SELECT column1 AS answer, sum(column2) OVER (ORDER BY column1) AS reached "
        f"FROM ({rows}) AS answers) AS ranked WHERE reached >= {writer.number(model.total_weight / 2).text})"
    )
    return writer.around(text, answers, 24, 10)
