"""Ids, names and other rare categories, in the learners that give each category a branch, a rule or a count."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import fastmine
from fastmine.reference.pooling import rare_categories
from fastmine.table import encode
from fastmine.table.pooling import pool_rare_categories

POOLING = [
    fastmine.C45Classifier(),
    fastmine.ID3Classifier(),
    fastmine.ID4Classifier(),
    fastmine.ID5RClassifier(),
    fastmine.PrismClassifier(),
    fastmine.BayesianNetworkClassifier(),
]
LEARNERS = [*POOLING, fastmine.CHAIDClassifier(), fastmine.NaiveBayesClassifier()]


def passengers(n_names, n_rows=2000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"sex": rng.choice(["f", "m"], n_rows), "deck": rng.integers(3, size=n_rows)})
    y = 2 * (X.sex == "f") - X.deck + rng.normal(size=n_rows) > 0.5
    return X.assign(name=[f"name{number}" for number in rng.permutation(n_rows) % n_names]), y


def held_out_auc(model, X, y, **options):
    return roc_auc_score(y[1000:], clone(model).fit(X[:1000], y[:1000], **options).predict_proba(X[1000:])[:, 1])


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_the_reference(seed):
    rng = np.random.default_rng(seed)
    codes = (rng.choice([8, 30, 120, 900]) * rng.random(500) ** rng.choice([1, 3])).astype(int)
    y = np.digitize(
        rng.choice([0, 0.8, 3]) * rng.normal(size=900)[codes] + rng.normal(size=500), [0, 1][: 1 + seed % 2]
    )
    column = pool_rare_categories(encode(pd.DataFrame({"c": pd.Categorical(codes)})), y, None).schema.columns[0]
    expected = rare_categories(codes, y)
    assert (set(codes) - set(column.categories), column.pooled) == (expected, bool(expected))


@pytest.mark.parametrize("n_names", [40, 400, 2000])
@pytest.mark.parametrize("model", LEARNERS, ids=repr)
def test_a_useless_column_of_text_does_no_harm(model, n_names):
    X, y = passengers(n_names)
    assert held_out_auc(model, X, y) > held_out_auc(model, X.drop(columns="name"), y) - 0.01


@pytest.mark.parametrize("model", POOLING[:2], ids=repr)
def test_heavy_weights_make_no_evidence_of_ids(model):
    (X, y), heavy = passengers(2000), {"sample_weight": np.full(1000, 300)}
    assert held_out_auc(model, X, y, **heavy) == held_out_auc(model, X.drop(columns="name"), y, **heavy)


@pytest.mark.parametrize("model", LEARNERS, ids=repr)
def test_small_categories_that_tell_the_class_are_used(model):
    X, _ = passengers(200)
    assert held_out_auc(model, X, X.name.str[4:].astype(int) % 2) > 0.95


@pytest.mark.parametrize("model", POOLING, ids=repr)
def test_only_the_categories_that_matter_are_kept(model, tmp_path):
    X, y = passengers(2000)
    X.loc[:59, "name"], y[:30], y[30:60] = ["lucky"] * 30 + ["unlucky"] * 30, True, False
    fitted = clone(model).fit(X, y)
    fastmine.save(fitted, tmp_path / "model")
    loaded = fastmine.load(tmp_path / "model")
    assert fitted.schema_.columns[2].categories == ("lucky", "unlucky")
    np.testing.assert_array_equal(loaded.predict_proba(X[60:]), fitted.predict_proba(X[60:].assign(name="new")))
    assert (
        len(clone(model).set_params(rare_categories="keep").fit(X[:200], y[:200]).schema_.columns[2].categories) == 142
    )


def test_the_other_categories_are_not_printed_as_missing_values():
    X, y = passengers(2000)
    X.loc[:59, "name"], y[:60] = "lucky", True
    assert "name is rare or missing" in fastmine.ID3Classifier().fit(X, y).to_text()


@pytest.mark.parametrize("model", [fastmine.CHAIDClassifier(), fastmine.ClassifierSystem(n_steps=2000)], ids=repr)
def test_ids_beyond_the_limit_on_categories_are_not_refused(model):
    X, y = passengers(70_000, 70_000)
    assert model.fit(X, y).score(X.assign(name="new"), y) > 0.75


def test_c45_ignores_a_column_of_rare_categories_that_would_still_give_many_branches():
    X, y = passengers(2000)
    X.loc[:239, "name"], y[:240] = [f"family{row // 20}" for row in range(240)], True
    kept = [len(clone(model).fit(X, y).schema_.columns[2].categories) for model in POOLING[:2]]
    assert kept == [0, 12]
