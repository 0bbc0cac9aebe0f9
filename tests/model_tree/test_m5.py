import json
import re

import numpy as np
import pandas as pd
import pytest

from fastmine import ModelTreeRegressor, read_table
from fastmine.reference import model_tree as reference

pytestmark = pytest.mark.kernels

VARIANTS = ["default", "unsmoothed", "unpruned", "unpruned-unsmoothed"]
MODELS = ["cpu.min5", *(f"{name}.{variant}" for name in ("cpu", "cpu.with.vendor") for variant in VARIANTS)]


def weka_case(folder, name):
    expected = json.loads((folder / "expected" / "m5p" / f"{name}.json").read_text())
    X, options = read_table(folder / expected["data"]), expected["options"].split()
    least = int(options[options.index("-M") + 1])
    model = ModelTreeRegressor("m5p", min_samples_split=least, prune="-N" not in options, smooth="-U" not in options)
    return model, X, X.pop("class"), expected


def preorder(node):
    yield node
    for child in node.get("children", ()):
        yield from preorder(child)


@pytest.mark.parametrize("name", MODELS)
def test_m5p_is_wekas_model(reference_data, name):
    model, X, y, expected = weka_case(reference_data, name)
    np.testing.assert_allclose(model.fit(X, y).predict(X), expected["predicted"], rtol=0, atol=1e-6)
    nodes = list(preorder(expected["tree"]))
    assert model.tree_.n_node_samples.tolist() == [node["n"] for node in nodes]

    def name_of(term):
        column = model.schema_.columns[term.column]
        return frozenset(column.categories[code] for code in term.codes) if term.codes else column.name

    names = ["intercept", *map(name_of, model.equations_.terms)]
    for node, coefficients in zip(nodes, model.equations_.coefficients, strict=True):
        if "children" not in node:
            theirs = dict.fromkeys(names, 0) | {"intercept": node["intercept"]}
            for key, value in node["coefficients"].items():
                theirs[frozenset(key.partition("=")[2].split(",")) if "=" in key else key] = value
            assert dict(zip(names, coefficients, strict=True)) == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_m5p_has_wekas_cross_validated_error(reference_data, name):
    model, X, y, expected = weka_case(reference_data, name)
    folds = np.array(json.loads((reference_data / "expected" / "cv10_folds.json").read_text())[name.rpartition(".")[0]])
    errors = [model.fit(X[folds != k], y[folds != k]).predict(X[folds == k]) - y[folds == k] for k in range(10)]
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) == pytest.approx(expected["cv10"]["rmse"], abs=1e-6)


def test_the_textbook_tree_prints_as_in_the_book(reference_data):
    model, X, y, _ = weka_case(reference_data, "cpu.min5")
    lines = re.sub(r"\n[| ]* {4}", " ", model.fit(X, y).to_text()).splitlines()  # a leaf on one line
    assert [line.partition(":")[0] for line in lines] == [
        "CHMIN <= 7.5",
        "CHMIN > 7.5",
        "|   MMAX <= 28000",
        "|   MMAX > 28000",
    ]
    assert "class = -67.9242 - 0.488" in lines[-1]


@pytest.mark.parametrize("method", ["m5", "m5p"])
@pytest.mark.parametrize("seed", range(8))
def test_against_the_reference(method, seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(30, 160)
    X = np.column_stack([rng.normal(size=(n, 2)), rng.integers(0, 5, (n, 2))])
    y = np.where(X[:, 0] > 0, 3 * X[:, 1], X[:, 2]) + rng.normal(size=5)[X[:, 3].astype(int)] + rng.normal(size=n) / 3
    X[rng.random(X.shape) < 0.05 * (seed % 2)] = np.nan
    frame = pd.DataFrame(X).astype({3: "category"})
    options, smooth = {"min_samples_split": 4 + 3 * (seed % 3), "prune": seed % 4 != 3}, seed < 5
    model = ModelTreeRegressor(method, smooth=smooth, **options).fit(frame, y)
    Z = reference.attributes(X, y, [3])
    root = reference.grow(Z, y, weka=method == "m5p", **options)
    np.testing.assert_allclose(model.predict(frame), reference.fitted_values(root, Z, smooth), atol=1e-6)


def test_m5_orders_categories_by_their_mean():
    X = pd.DataFrame({"status": ["single"] * 3 + ["divorced"] * 2 + ["married"] * 3})
    y = [20, 40, 90, 60, 100, 30, 200, 130]
    model = ModelTreeRegressor("m5", min_samples_split=6, prune=False, smooth=False, leaf_model="constant").fit(X, y)
    assert model.to_text() == "status in {divorced, single}: y = 62 (5)\nstatus = married: y = 120 (3)"


@pytest.mark.parametrize(("spread", "n_leaves"), [(0.049, 2), (0.051, 4)])
def test_m5_stops_at_a_twentieth_of_the_deviation(spread, n_leaves):
    y = np.repeat([-1 - spread, -1 + spread, 1 - spread, 1 + spread], 4)
    assert ModelTreeRegressor("m5", prune=False).fit(np.arange(16)[:, None], y).get_n_leaves() == n_leaves


def test_too_many_categories_are_refused_by_name():
    X = pd.DataFrame({"code": [f"c{row}" for row in range(1500)]})
    with pytest.raises(ValueError, match=r"at most 1,000 terms.*'code'"):
        ModelTreeRegressor("m5p").fit(X, np.arange(1500))
