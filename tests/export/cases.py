"""A table with every kind of column and awkward text, the models fitted on it, and hard rows to ask them about."""

import functools

import numpy as np
import pandas as pd
from sklearn.base import clone

import fastmine as fm
from fastmine.engine.tree import LEAF, Tree, link_nodes
from fastmine.table import Column, Schema

TOWNS = ["O'Hare", 'say "hi"', "back\\slash\\", "<b>&amp;</b>", "two\nlines", "北京", "", " pad ", "100%s {0}", "007"]
AWKWARD = 'it\'s "a" `b` \\N <i>\n名 {}'


def made_rows(n_rows, seed, missing_share):
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("1969-12-20")
    frame = pd.DataFrame(
        {
            "real": rng.normal(size=n_rows) * 100,
            "tenths": rng.integers(-30, 30, n_rows) / 10,
            "single": rng.random(n_rows).astype(np.float32),
            "order": pd.array(rng.integers(0, 50, n_rows), "Int64"),
            "p_0": pd.array(rng.random(n_rows) < 0.4, "boolean"),
            AWKWARD: rng.choice(TOWNS, n_rows),
            "grade": pd.Categorical(rng.choice(list("abcd"), n_rows), list("dcbaz"), ordered=True),
            "code": pd.Categorical(rng.choice([-3, 10, 200], n_rows)),
            "when": start + pd.to_timedelta(rng.integers(0, 2 * 10**12, n_rows), "us"),
        }
    )
    score = sum((ranks := values.rank(pct=True)) + np.sin(7 * ranks) / 2 for _, values in frame.items())
    for name in frame.columns[1:]:
        frame.loc[rng.random(n_rows) < missing_share, name] = None
    return frame, (score + rng.normal(size=n_rows) * 0.2).to_numpy(float)


X, NUMBERS = made_rows(500, 0, 0.08)
LABELS = pd.Categorical.from_codes(pd.qcut(NUMBERS, 3, labels=False), ["low's", '中"\\', "<high>"])

CLASSIFIERS = {
    "cart": fm.DecisionTreeClassifier(),
    "c45": fm.C45Classifier(),
    "c45 unpruned": fm.C45Classifier(prune=False),
    "id3": fm.ID3Classifier(),
    "chaid": fm.CHAIDClassifier(),
    "id4": fm.ID4Classifier(),
    "id5r": fm.ID5RClassifier(),
    "prism": fm.PrismClassifier(),
    "logistic": fm.LogisticRegression(),
    "genetic": fm.GeneticRuleClassifier(generations=20, population_size=60, parsimony=0.02, random_state=0),
    "system": fm.ClassifierSystem(population_size=200, n_steps=8000, bins=2, accuracy_power=2, random_state=0),
}
REGRESSORS = {
    "cart numbers": fm.DecisionTreeRegressor(),
    "model tree": fm.ModelTreeRegressor(prune=False),
    "m5": fm.ModelTreeRegressor("m5"),
    "m5p": fm.ModelTreeRegressor("m5p"),
    "linear": fm.LinearRegression(),
    "cubic": fm.CurveRegression(degree=3),
    "exponential": fm.CurveRegression("exponential"),
    "formula": fm.SymbolicRegressor(population_size=200, generations=10, parsimony=0, random_state=0),
}
MODELS = [*CLASSIFIERS, "c45 of two", "logistic of two", "pruned", *REGRESSORS]
TREES = [name for name, model in (CLASSIFIERS | REGRESSORS).items() if hasattr(model, "get_depth")]
TREES += ["c45 of two", "pruned"]


@functools.cache
def fitted(name):
    if name == "pruned":
        return fitted("id3").pruned("pessimistic")
    if name.endswith(" of two"):
        return clone(CLASSIFIERS[name.removesuffix(" of two")]).fit(X, np.median(NUMBERS) < NUMBERS)
    return CLASSIFIERS[name].fit(X, LABELS) if name in CLASSIFIERS else REGRESSORS[name].fit(X, NUMBERS)


def hard_rows(model):
    """Training rows, and new ones with missing values, unseen categories, and values at and beside each threshold."""
    new, rng = made_rows(500, 1, 0.15)[0], np.random.default_rng(2)
    new.loc[::17, AWKWARD], new.loc[::13, "real"], new.loc[::19, "grade"] = "never seen", np.nan, "z"
    new.loc[5::23, "real"] = 1e6
    if hasattr(model, "tree_"):
        tree, edges = model.tree_, X.sample(300, replace=True, random_state=0).reset_index(drop=True)
        for index, name in enumerate(X.columns[:2]):
            keys = tree.branch_key[tree.feature.repeat(np.diff(tree.branch_start)) == index]
            cuts = np.concatenate([tree.threshold[tree.feature == index], keys, [0.0]])
            cuts = rng.choice(cuts[np.isfinite(cuts)], len(edges))
            edges[name] = np.nextafter(cuts, cuts + rng.integers(-1, 2, len(edges)))
        new = pd.concat([new, edges])
    return pd.concat([X, new, X[:0].reindex([0])], ignore_index=True)


def tree_of(depth, threshold, model):
    """Gives a model a binary tree of a chosen shape on one column, x, whose leaves answer with their numbers."""
    depth, n_nodes = np.asarray(depth, np.int32), len(depth)
    splits, links, weight = np.diff(depth, append=0) > 0, link_nodes(depth), np.ones(n_nodes)
    for node in np.flatnonzero(splits)[::-1]:
        weight[node] = weight[node + 1] + weight[links.last_child[node]]
    value = np.arange(n_nodes, dtype=float)[:, None]
    if spreads := isinstance(model, fm.C45Classifier):
        model.classes_, value = np.arange(3), np.eye(3)[np.arange(n_nodes) % 5 % 3]
    model.schema_ = Schema((Column("x"),), named=True)
    model.tree_ = Tree(
        nominal=np.zeros(1, bool),
        depth=depth,
        feature=np.where(splits, 0, LEAF).astype(np.int32),
        threshold=np.where(splits, threshold, float(LEAF)),
        missing_child=np.where(np.arange(n_nodes) % 3, links.first_child, links.last_child),
        saw_missing=np.zeros(n_nodes, bool),
        branch_start=np.zeros(n_nodes + 1, np.int64),
        branch_key=np.empty(0),
        branch_child=np.empty(0, np.int32),
        value=np.ascontiguousarray(value[:, None]),
        impurity=np.zeros(n_nodes),
        n_node_samples=weight.astype(np.int32),
        weighted_n_node_samples=weight,
        spreads_missing=spreads,
    )
    return model


def ladder(thresholds, model):
    """A tree with a level for each of some rising thresholds."""
    depth = (np.arange(2 * len(thresholds) + 1) + 1) // 2
    return tree_of(depth, np.append(np.repeat(thresholds, 2), 0), model)


def complete(levels, model):
    """A tree with a leaf for each whole number below 2 ** levels."""
    depth, threshold = np.zeros(1), np.zeros(1)
    for level in range(levels):
        depth = np.concatenate([[0], depth + 1, depth + 1])
        threshold = np.concatenate([[2**level - 0.5], threshold, threshold + 2**level])
    return tree_of(depth, threshold, model)
