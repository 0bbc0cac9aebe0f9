"""The compiled checks of a tree against their plain definition, on sound trees and on ones with a wrong number."""

import collections
import dataclasses
import math

import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine.engine.tree import LEAF

pytestmark = pytest.mark.kernels

INDICES = ("depth", "feature", "missing_child", "branch_start", "branch_child")


def links_up(tree):
    n_nodes, depth, starts = tree.node_count, tree.depth.tolist(), tree.branch_start.tolist()
    if (
        depth[0]
        or min(depth[1:]) < 1
        or starts != sorted(starts)
        or (starts[0], starts[-1]) != (0, len(tree.branch_key))
    ):
        return False
    for node, (level, following) in enumerate(zip(depth, [*depth[1:], 0], strict=True)):
        targets = tree.branches(node)[1].tolist()
        if tree.feature[node] != LEAF:
            targets.append(tree.missing_child[node])
            if following != level + 1 or not 0 <= tree.feature[node] < tree.n_features:
                return False
        elif following > level:
            return False
        if not all(node < target < n_nodes for target in targets):
            return False
    return True


def fits(tree, schema):
    children, latest = collections.defaultdict(list), {}
    for node, level in enumerate(tree.depth.tolist()):
        children[latest.get(level - 1)].append(node)
        latest[level] = node
    for node in range(tree.node_count):
        own, (keys, targets) = children[node], tree.branches(node)
        reached = set(targets.tolist())
        if own:
            column = schema.columns[tree.feature[node]]
            reached.add(tree.missing_child[node])
            if not math.isnan(tree.threshold[node]):
                reached |= {own[0], own[-1]}
                if column.is_nominal or len(keys):
                    return False
            if column.is_nominal and not all(0 <= key < len(column.categories) for key in keys):
                return False
        if reached != set(own):
            return False
    return True


def with_a_wrong_number(tree, rng):
    name = rng.choice([name for name in (*INDICES, "threshold", "branch_key") if getattr(tree, name).size])
    array = getattr(tree, name).copy()
    at = rng.integers(len(array))
    if name in INDICES:
        array[at] = rng.choice([array[at] + rng.integers(-2, 3), rng.choice(array), -(2**31), 2**31 - 1])
    else:
        array[at] = rng.choice([np.nan, -1, 0, 3, 4])
    return dataclasses.replace(tree, **{name: array})


@pytest.mark.parametrize("learner", ["DecisionTreeClassifier", "ID3Classifier", "CHAIDClassifier"])
def test_the_checks_agree_with_their_definition(learner):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.choice(list("pqrs"), 300), "b": rng.choice(list("tuv"), 300), "c": rng.normal(size=300)})
    y = (X["a"].map(ord) + X["b"].map(ord) * (X["c"] > 0)) % 3
    X = X.mask(rng.random(X.shape) < 0.02)
    model = getattr(fastmine, learner)().fit(X, y)
    assert model.tree_.fits(model.schema_)
    verdicts = collections.Counter()
    for _ in range(600):
        tree = with_a_wrong_number(model.tree_, rng)
        if links_up(tree):
            verdict = fits(tree, model.schema_)
            assert tree.fits(model.schema_) == verdict
        else:
            verdict = None
            with pytest.raises(ValueError, match="do not link up"):
                tree.fits(model.schema_)
        verdicts[verdict] += 1
    assert len(verdicts) == 3


@pytest.mark.parametrize(("missing_child", "is_valid"), [(1, False), (2, True), (3, False)])
def test_only_missing_values_reach_the_middle_child_of_a_threshold(missing_child, is_valid):
    model = fastmine.ID3Classifier().fit(pd.DataFrame({"a": list("pqr"), "b": 0.0}), [0, 1, 2])
    tree = dataclasses.replace(
        model.tree_,
        feature=np.int32([1, LEAF, LEAF, LEAF]),
        threshold=np.float64([0, LEAF, LEAF, LEAF]),
        missing_child=np.int32([missing_child, -1, -1, -1]),
        branch_start=np.zeros(5, np.int64),
        branch_key=np.empty(0),
        branch_child=np.empty(0, np.int32),
    )
    assert tree.fits(model.schema_) == is_valid
