"""A tree's leaves, or a list's rules, as a frame."""

import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fastmine.engine.tree import LEAF, Tree
from fastmine.export.conditions import Condition, merged
from fastmine.export.model import ExportModel
from fastmine.export.tree_text import branch_conditions
from fastmine.table import Schema


def rule_frame(model: ExportModel) -> pd.DataFrame:
    texts = rule_texts(model) if model.tree is None else dict(_leaf_texts(model.tree, model.schema))
    outcomes = np.array(list(texts))
    columns = {
        "conditions": list(texts.values()),
        "prediction": model.predictions(outcomes),
        "support": model.support[outcomes],
        "confidence": model.confidences(outcomes),
    }
    if model.votes is not None:
        columns["vote"] = model.votes[outcomes].max(axis=1)
    return pd.DataFrame(columns, pd.Index(outcomes, name="rule" if model.tree is None else "leaf"))


def rule_texts(model: ExportModel) -> dict[int, str]:
    """The conditions of each rule of a list."""
    text = functools.cache(lambda condition: condition.text(model.schema))
    texts = {rule: " and ".join(map(text, merged(tests))) or "always" for rule, tests in model.rules.items()}
    if len(texts) > 1:
        texts[next(reversed(texts))] = "otherwise"
    return texts


def _leaf_texts(tree: Tree, schema: Schema) -> Iterator[tuple[int, str]]:
    """Keeps one condition for each column on the way down, so that a deep leaf costs no more than its text."""
    waiting: dict[int, Condition] = {}
    path: dict[int, tuple[Condition, str]] = {}
    replaced: list[tuple[int, tuple[Condition, str] | None]] = []  # by depth
    for node, (depth, feature) in enumerate(zip(tree.depth.tolist(), tree.feature.tolist(), strict=True)):
        if node:
            while len(replaced) >= depth:
                column, earlier = replaced.pop()
                if earlier is None:
                    del path[column]
                else:
                    path[column] = earlier
            test = waiting.pop(node)
            earlier = path.get(test.column)
            replaced.append((test.column, earlier))
            test = test if earlier is None else earlier[0].both(test)
            path[test.column] = test, test.clause(schema)
        if feature == LEAF:
            yield node, " and ".join([text for _, text in path.values()]) or "always"
        else:
            waiting |= branch_conditions(tree, node)
