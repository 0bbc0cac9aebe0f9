from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine import PrismClassifier
from fastmine.reference import rules as reference
from fastmine.rules import prism
from tests.tree.coded_tables import MISSING, coded_table


@pytest.fixture
def tennis():
    return fastmine.datasets.load_play_tennis()


def test_prism_on_play_tennis(tennis):
    model = PrismClassifier().fit(*tennis)
    assert next(line for line in model.to_text().splitlines() if ": Yes" in line) == "Outlook = Overcast: Yes (4)"
    assert model.score(*tennis) == 1


def test_prism_gives_each_contradictory_group_its_majority():
    X, y = pd.DataFrame({"g": ["a"] * 100 + ["b"] * 10}), list("c" * 45 + "d" * 55 + "ccccdddeee")
    assert PrismClassifier().fit(X, y).predict(X[99:101]).tolist() == ["d", "c"]


def test_prism_finds_cendrowskas_nine_rules(reference_data):
    frame = fastmine.read_table(reference_data / "arff" / "contact-lenses.arff")
    model = PrismClassifier().fit(frame.iloc[:, :-1], frame.iloc[:, -1])
    assert np.bincount(model.rule_counts_[:-1].argmax(axis=1)).tolist() == [2, 4, 3]  # hard, none, soft


def test_damaged_rules_are_refused(tennis, tmp_path):
    model = PrismClassifier().fit(*tennis)
    model.rules_ = replace(model.rules_, high=model.rules_.high + 9)
    fastmine.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="do not fit"):
        fastmine.load(tmp_path / "model")


@pytest.mark.kernels
@pytest.mark.parametrize("trie", [{}, {"_TRIE_ROWS": 400}, {"_TRIE_CODES": 200}, {"_RULES_PER_CALL": 3}])
@pytest.mark.parametrize("seed", range(3))
def test_prism_is_the_same_whatever_its_trie_holds(seed, trie, monkeypatch):
    _, X, y = coded_table(seed, 400)
    monkeypatch.setattr(prism, "_MIN_NODE_ROWS", 1000)
    without = PrismClassifier().fit(X, y).to_text()
    for name, value in (trie | {"_MIN_NODE_ROWS": 1}).items():
        monkeypatch.setattr(prism, name, value)
    assert PrismClassifier().fit(X, y).to_text() == without


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(6))
def test_prism(seed):
    codes, X, y = coded_table(seed, 150)
    model = PrismClassifier().fit(X, y)
    rules, expected, covers = model.rules_, [], []
    for label, conditions in reference.prism(codes, y):
        cover = np.all([codes[:, column] == code for column, code in conditions], axis=0)
        if np.bincount(y[cover]).argmax() == label:
            expected.append(conditions)
            covers.append(cover)
    names = [[*map(int, column.categories), MISSING] for column in model.schema_.columns]
    tested = np.where(rules.negated, -1, rules.high).astype(int)
    pairs = [(column, names[column][code]) for column, code in zip(rules.column, tested, strict=True)]
    assert [pairs[a:b] for a, b in zip(rules.start[:-2], rules.start[1:-1], strict=True)] == expected
    covers = np.array([*covers, y == y])
    np.testing.assert_array_equal(model.rule_counts_, covers.astype(int) @ np.eye(y.max() + 1)[y])
    precedence = model._precedence()
    np.testing.assert_array_equal(model.apply(X), precedence[covers[precedence].argmax(axis=0)])
