"""C4.5 beside the answers of Weka's J48."""

import json

import numpy as np
import pytest

from fastmine import C45Classifier, read_table
from tests.tree.made_tables import made_table

pytestmark = pytest.mark.kernels

FILES = ["contact-lenses", "diabetes", "iris", "labor", "segment-challenge", "segment-test", "vote"]
FILES += ["weather.nominal", "weather.numeric"]


def read(reference_data, name):
    table = read_table(reference_data / "arff" / f"{name}.arff")
    return table.iloc[:, :-1], table.iloc[:, -1]


def preorder(node, depth=0):
    yield node, depth
    for child in node.get("children", ()):
        yield from preorder(child, depth + 1)


@pytest.mark.parametrize("pruning", ["pruned", "unpruned"])
@pytest.mark.parametrize("name", FILES)
def test_the_tree_is_j48s(reference_data, name, pruning):
    expected = json.loads((reference_data / "expected" / "j48" / f"{name}.{pruning}.json").read_text())
    X, y = read(reference_data, name)
    model = C45Classifier(min_gap=1e-5, prune=pruning == "pruned").fit(X, y)
    tree, nodes = model.tree_, list(preorder(expected["tree"]))

    declared = [model.classes_.tolist().index(name) for name in expected["classes"]]
    assert tree.depth.tolist() == [depth for _, depth in nodes]
    for index, (node, _) in enumerate(nodes):
        weights = tree.value[index, 0, declared] * tree.weighted_n_node_samples[index]
        np.testing.assert_allclose(weights, node["class_weights"], atol=1e-9)
        if "children" in node:
            assert X.columns[tree.feature[index]] == node["attribute"]
            np.testing.assert_equal(tree.threshold[index], node.get("threshold", np.nan))
    np.testing.assert_allclose(model.predict_proba(X)[:, declared], expected["distribution"], atol=1e-12)
    assert model.predict(X).tolist() == expected["predicted"]

    folds = np.array(json.loads((reference_data / "expected" / "cv10_folds.json").read_text())[name])
    correct = [
        (model.fit(X[folds != k], y[folds != k]).predict(X[folds == k]) == y[folds == k]).sum() for k in range(10)
    ]
    assert sum(correct) == expected["cv10"]["correct"]


# From J48 with its defaults (python-weka-wrapper3 0.3.3), on each seed's table: nodes, leaves, and the sum of the
# squares of the probabilities that it gives the training rows.
MADE = [
    (2, 1539, 1521, 1090.7333333),
    (3, 127027, 126698, 4117.1765023),
    (6, 15, 11, 840.4065947),
    (7, 810, 587, 1120.1773098),
    (10, 417, 209, 289.0422592),
    (11, 5, 3, 3765.5554009),
    (14, 25, 19, 930.4173917),
    (15, 1504, 787, 963.6090837),
    (18, 1804, 1733, 1042.7150805),
    (19, 577, 315, 3004.4541615),
    (22, 652, 346, 615.8291241),
    (23, 107, 93, 5095.4834238),
    (26, 383, 198, 402.3190360),
    (27, 78539, 78427, 4973.6140647),
]


@pytest.mark.parametrize(("seed", "n_nodes", "n_leaves", "squares"), MADE)
def test_holes_weights_and_many_categories(seed, n_nodes, n_leaves, squares):
    X, y, weights = made_table(seed, 6000 if seed % 2 else 1500)
    model = C45Classifier(min_gap=1e-5, scale_weights=False, count_rows=True, rare_categories="keep").fit(X, y, weights)
    assert (model.tree_.node_count, model.get_n_leaves()) == (n_nodes, n_leaves)
    assert (model.predict_proba(X) ** 2).sum() == pytest.approx(squares, abs=1e-6)
