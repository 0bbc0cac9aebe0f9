"""A whole model as one SQL expression."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmine.engine.tree import LEAF, TIE, Tree
from fastmine.export.conditions import Condition
from fastmine.export.dialects import find_dialect
from fastmine.export.equation import Equation
from fastmine.export.expressions import CASE_PENDING, Sql, SqlWriter
from fastmine.export.model import ExportModel
from fastmine.export.scores import best_label, find_class, linked_sql
from fastmine.export.tree_text import branch_conditions

_DIVIDED = -1  # the leaf of a row that is divided among branches


def model_sql(model: ExportModel, dialect: str, probability_of: Any) -> str:
    database, wanted = find_dialect(dialect), find_class(model.classes, probability_of)
    return database.finished(_expression(SqlWriter(model.schema, database), model, wanted))


def tree_label(writer: SqlWriter, tree: Tree, labels: list[Sql]) -> Sql:
    """The one of `labels` that stands for the class that a tree predicts."""
    whole = tree_cases(writer, tree, lambda leaf: labels[tree.best_class[leaf]])
    if not tree.spreads_missing or tree.node_count == 1:
        return whole
    order = range(len(labels)) if tree.tie_order is None else tree.tie_order.tolist()
    scores = [(labels[label], _divided_probability(writer, tree, label)) for label in order]
    return writer.fill("COALESCE({},\n{})", whole, best_label(writer, scores, TIE), pending=5)


def tree_value(
    writer: SqlWriter, tree: Tree, column: int = 0, equation: Callable[[int], Equation] | None = None
) -> Sql:
    """A tree's number, or its probability of the class in `column`. A model tree has an `equation` for each leaf."""
    if equation is not None and any(part.shared for part in equation(0).summands):
        return _sharing_summands(writer, tree, equation)
    if equation is not None:
        return tree_cases(writer, tree, lambda leaf: writer.equation(equation(leaf)))
    whole = tree_cases(writer, tree, lambda leaf: writer.number(tree.value[leaf, 0, column]))
    if not tree.spreads_missing or tree.node_count == 1:
        return whole
    return writer.fill("COALESCE({},\n{})", whole, _divided_probability(writer, tree, column), pending=5)


def _expression(writer: SqlWriter, model: ExportModel, wanted: int | None) -> str:
    labels = [] if model.classes is None else list(map(writer.literal, model.classes))
    if model.scores:
        link = "logit" if len(model.scores) == 1 else "softmax"
        return linked_sql(writer, list(map(writer.equation, model.scores)), link, labels, wanted).text

    def answer(outcome: int) -> Sql:
        if model.equation is not None:
            return writer.equation(model.equation(outcome))
        if model.best is not None and wanted is None:
            return labels[model.best[outcome]]
        return writer.number(model.values[outcome, wanted or 0])

    if model.tree is not None and labels and wanted is None:
        return tree_label(writer, model.tree, labels).text
    if model.tree is not None:
        return tree_value(writer, model.tree, wanted or 0, model.equation).text
    tests = {rule: _all_of(writer, conditions) for rule, conditions in model.rules.items()}
    if model.votes is None:
        *rules, default = tests
        return writer.case([(tests[rule], answer(rule)) for rule in rules], answer(default), tall=True).text
    if wanted is None:
        totals = [_votes(writer, tests, votes) for votes in model.votes.T]
        return best_label(writer, list(zip(labels, totals, strict=True))).text
    totals = [_votes(writer, tests, votes) for votes in (model.votes[:, wanted], model.votes.sum(axis=1))]
    return writer.joined(totals, " / ").text


def _sharing_summands(writer: SqlWriter, tree: Tree, equation: Callable[[int], Equation]) -> Sql:
    """Writes the summands that all leaves share only once, and the tree three times: for the sum and each bound."""
    equation = functools.cache(equation)

    def own(leaf: int) -> Sql:
        summands = [summand for summand in equation(leaf).summands if not summand.shared]
        return writer.added(writer.number(equation(leaf).intercept), summands)

    shared = [summand for summand in equation(0).summands if summand.shared]
    total = writer.added(tree_cases(writer, tree, own, 9), shared)
    low = tree_cases(writer, tree, lambda leaf: writer.number(equation(leaf).low), 8)
    high = tree_cases(writer, tree, lambda leaf: writer.number(equation(leaf).high))
    total = writer.fill(writer.dialect.greatest + "({}, {})", total, low._replace(pending=low.pending + 2), pending=3)
    return writer.fill(writer.dialect.least + "({}, {})", total, high._replace(pending=high.pending + 2), pending=3)


def _all_of(writer: SqlWriter, conditions: list[Condition]) -> Sql:
    return writer.joined(list(map(writer.test, conditions)) or [Sql("TRUE")], " AND ")


def _votes(writer: SqlWriter, tests: dict[int, Sql], votes: np.ndarray) -> Sql:
    zero = writer.number(0)
    cast = [writer.case([(test, writer.number(votes[rule]))], zero) for rule, test in tests.items() if votes[rule]]
    return writer.joined(cast or [zero], "\n  + ")


def _branch_tests(writer: SqlWriter, tree: Tree, node: int) -> dict[int, Sql]:
    """Tests of which each row passes one. The last is for the child that takes all that the others do not."""
    conditions, column = branch_conditions(tree, node), int(tree.feature[node])
    rest = _DIVIDED if tree.spreads_missing else int(tree.missing_child[node])
    own = conditions.pop(rest, Condition.only_missing(column))._replace(missing=True)
    if tree.nominal[column]:
        own = Condition.all_but(column, (code for condition in conditions.values() for code in condition.codes or ()))
    return {child: writer.test(condition) for child, condition in (conditions | {rest: own}).items()}


def _nestings(tree: Tree) -> list[int]:
    """How many CASEs must lie in one another below each node, if its deepest child continues the same CASE."""
    nesting, second = (tree.feature != LEAF).astype(int).tolist(), [0] * tree.node_count
    first = second.copy()
    for node, parent in zip(range(tree.node_count - 1, -1, -1), tree.parent[::-1].tolist(), strict=True):
        if nesting[node]:
            nesting[node] = max(first[node], second[node] + 1)
        if node:
            second[parent] = max(second[parent], min(first[parent], nesting[node]))
            first[parent] = max(first[parent], nesting[node])
    return [*nesting, 0]  # the last is that of _DIVIDED


def tree_cases(writer: SqlWriter, tree: Tree, answer: Callable[[int], Sql], outside: int = 5) -> Sql:
    """A tree of any depth as CASEs that nest at most log2(leaves) deep, which also bounds the recursion.

    Where even that is too deep for the parser, a CASE is merged into the one around it, by repeating its test.
    The parser already holds up to `outside` symbols, as for a COALESCE.
    """
    answers = {leaf: answer(leaf) for leaf in np.flatnonzero(tree.feature == LEAF).tolist()} | {_DIVIDED: Sql("NULL")}
    if tree.node_count == 1:
        return answers[0]
    parts = [*answers.values(), *map(writer.cell, np.unique(tree.feature[tree.feature != LEAF]).tolist())]
    available = writer.dialect.most_pending - max(part.pending for part in parts) - outside - 2  # for an AND
    available -= writer.outside
    nesting, lines = _nestings(tree), ["CASE"]
    most_levels = min(max(available // CASE_PENDING, 1), nesting[0])

    def chain(node: int, level: int, given: list[str]) -> None:
        indent = "  " * level
        while node not in answers:
            tests = _branch_tests(writer, tree, node)
            node = max(reversed(tests), key=nesting.__getitem__)
            del tests[node]
            for child, test in tests.items():
                opening = f"{indent}WHEN {' AND '.join([*given, test.text])} THEN"
                if child in answers:
                    lines.append(f"{opening} {answers[child].text}")
                elif level < most_levels:
                    lines.append(f"{opening} CASE")
                    chain(child, level + 1, [])
                    lines.append(f"{indent}END")
                else:
                    chain(child, level, [*given, test.text])
        opening = f"WHEN {' AND '.join(given)} THEN" if given else "ELSE"
        lines.append(f"{indent}{opening} {answers[node].text}")

    chain(0, 1, [])
    return writer.around("\n".join([*lines, "END"]), parts, CASE_PENDING * most_levels + 2, 2 * nesting[0])


def _divided_probability(writer: SqlWriter, tree: Tree, label: int) -> Sql:
    """The probability of one class, where a row with a missing value goes down every branch by its share of the weight.

    A node is the sum of its children, each times the part of the row that goes there. Subtrees without the class are
    left out.
    """
    weight, value = tree.weighted_n_node_samples.tolist(), tree.value[:, 0, label].tolist()
    is_leaf, zero, one = (tree.feature == LEAF).tolist(), writer.number(0), writer.number(1)
    sums: dict[int, Sql] = {}
    for node in np.flatnonzero(tree.feature != LEAF)[::-1].tolist():
        children = branch_conditions(tree, node)
        if not any(child in sums or (is_leaf[child] and value[child]) for child in children):
            continue
        tests = _branch_tests(writer, tree, node)
        is_missing, terms = tests[_DIVIDED], []
        for child in children:
            if child in sums:
                part = writer.case(
                    [(tests[child], one), (is_missing, writer.number(weight[child] / weight[node]))], zero
                )
                below = sums.pop(child)
                parts = [below, part._replace(pending=part.pending + 2)]
                terms.append(writer.around(f"{below.text} * {part.text}", parts, 0, 1))
        if leaves := [child for child in children if is_leaf[child] and value[child]]:
            mean = sum(value[leaf] * weight[leaf] / weight[node] for leaf in leaves)
            branches = [(tests[leaf], writer.number(value[leaf])) for leaf in leaves]
            terms.append(writer.case([*branches, (is_missing, writer.number(mean))], zero))
        deepest, *others = sorted(terms, key=lambda term: -term.pending)
        if others:  # a parser holds only the bracket while it reads the first operand
            rest = writer.joined(others, "\n + ")
            parts = [deepest, rest._replace(pending=rest.pending + 2)]
            deepest = writer.around(f"({deepest.text}\n + {rest.text})", parts, 1)
        sums[node] = deepest
    return sums.get(0, zero)
