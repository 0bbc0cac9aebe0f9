import json

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import naive_bayes
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score

import fastmine
from fastmine import BayesianNetworkClassifier, MDLPDiscretizer, NaiveBayesClassifier
from fastmine.discretize import first_rows
from fastmine.reference.naive_bayes import joint_log_probabilities, shrunk_chances
from fastmine.reference.networks import augmenting_tree

pytestmark = pytest.mark.kernels
MODELS = [NaiveBayesClassifier(), NaiveBayesClassifier(numeric="mdl"), BayesianNetworkClassifier()]


def mixed(seed, n_rows=3000, n_columns=6, n_classes=3):
    """The same table as numbers and as a frame whose odd columns are categories, with labels and weights."""
    rng = np.random.default_rng(seed)
    y, nominal = rng.integers(n_classes, size=n_rows), np.arange(n_columns) % 2 == 1
    X = rng.normal(size=(n_rows, n_columns)) + y[:, None] * rng.random(n_columns)
    X[:, nominal] = X[:, nominal].round()
    X[rng.random(X.shape) < 0.1] = np.nan
    frame = pd.DataFrame(X).add_prefix("c")
    frame = frame.astype(dict.fromkeys(frame.columns[nominal], "category"))
    return X, frame, nominal, y, rng.integers(4, size=n_rows) * rng.random(n_rows)


def arff(reference_data, name):
    X = fastmine.read_table(reference_data / "arff" / f"{name}.arff")
    return X, X.pop(X.columns[-1])


@pytest.mark.parametrize("shape", [(3000, 6, 3), (500, 71, 2), (9000, 2, 40), (200_000, 12, 2)])
def test_naive_bayes_agrees_with_the_reference(shape):
    X, frame, nominal, y, weights = mixed(0, *shape)
    expected = joint_log_probabilities(X, y, weights, nominal, X[:300], alpha=0.5)
    model = NaiveBayesClassifier(alpha=0.5).fit(frame, y, weights)
    np.testing.assert_allclose(model.predict_joint_log_proba(frame[:300]), expected, rtol=1e-11)
    np.testing.assert_allclose(model.predict_log_proba(frame[:300]), special.log_softmax(expected, axis=1), atol=1e-10)
    np.testing.assert_allclose(model.explain(frame[:300]).groupby("row").sum(), expected, rtol=1e-11)
    alone = NaiveBayesClassifier(alpha=0.5, n_jobs=1).fit(frame, y, weights)
    assert np.array_equal(alone.predict_proba(frame), model.predict_proba(frame))


@pytest.mark.parametrize("name", ["weather.nominal", "vote"])
def test_wekas_probabilities(reference_data, name):
    X, y = arff(reference_data, name)
    weka = json.loads((reference_data / "expected" / "naive_bayes" / f"{name}.json").read_text())
    model = NaiveBayesClassifier(prior_alpha=1).fit(X, y)
    found = pd.DataFrame(model.predict_proba(X), columns=model.classes_)[weka["classes"]]
    np.testing.assert_allclose(found, weka["distribution"], atol=1e-13)


@pytest.mark.parametrize("priors", [None, [0.2, 0.3, 0.5]])
@pytest.mark.parametrize("order", "CF")
def test_scikit_learns_probabilities(priors, order):
    X, _, _, y, weights = mixed(1, n_columns=37)
    X = np.nan_to_num(X).copy(order)
    ours = NaiveBayesClassifier(priors=priors).fit(X, y, weights)
    theirs = naive_bayes.GaussianNB(priors=priors, var_smoothing=0).fit(X, y, weights)
    for name in ("theta_", "var_", "class_prior_", "class_count_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)
    codes = pd.DataFrame(X.clip(0, 2).astype(int))
    ours.fit(codes.astype("category"), y, weights)
    theirs = naive_bayes.CategoricalNB(class_prior=priors).fit(codes, y, weights)
    np.testing.assert_allclose(ours.predict_proba(codes), theirs.predict_proba(codes), atol=1e-12)


def test_play_tennis(reference_data):
    X, y = arff(reference_data, "weather.nominal")
    day = X[(X["temperature"] == "cool") & (X["outlook"] == "rainy")].tail(1).assign(outlook="sunny", humidity="high")
    assert NaiveBayesClassifier(alpha=0).fit(X, y).predict_proba(day)[0, 0] == pytest.approx(0.795417, abs=1e-6)


def test_an_unseen_category_gives_the_prior():
    X = [["a"], ["a"], ["b"]]
    for priors, expected in [("empirical", 2 / 3), ("equal", 0.5), ({"b": 0.9, "a": 0.1}, 0.1)]:
        model = NaiveBayesClassifier(priors=priors).fit(X, list("aab"))
        assert model.predict_proba([["c"]])[0] == pytest.approx([expected, 1 - expected])


def test_scales_offsets_and_constants():
    X, y = np.array([[0, 0], [0.1, 1e7], [1, 0], [1.1, 1e7]]), [0, 0, 1, 1]
    assert NaiveBayesClassifier().fit(X, y).predict_proba([[0.05, 0]])[0, 0] > 0.999999
    assert NaiveBayesClassifier().fit(1e9 + np.arange(4)[:, None], y).var_.tolist() == [[0.25], [0.25]]
    constant = NaiveBayesClassifier().fit(np.full((3000, 2), 0.1), [0, 0, 1] * 1000, np.tile([0.1, 0.3, 0.2], 1000))
    np.testing.assert_allclose(constant.predict_proba([[0.1, 5]]), [[2 / 3, 1 / 3]])
    spikes = NaiveBayesClassifier().fit([[1e-9], [3e-9]], [0, 1])
    assert spikes.predict_proba([[1.1e-9], [2.9e-9], [1e300]]).round(12).tolist() == [[1, 0], [0, 1], [0.5, 0.5]]
    for extreme in (1e200, 1e-200):
        with pytest.raises(ValueError, match="'x0' is beyond the range"):
            NaiveBayesClassifier().fit(X * extreme, y)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("column", ["x", "constant", "flag"])
def test_infinity_is_named(model, column):
    X = pd.DataFrame({"x": [1.0, 2, 3, 5], "constant": 1.0, "flag": [True, False] * 2})
    faulty = X.assign(**{column: [1, 1, -np.inf, 1]})
    with pytest.raises(ValueError, match=f"'{column}' holds infinity in row 2"):
        model.fit(faulty, [0, 0, 1, 1])
    with pytest.raises(ValueError, match=f"'{column}' .*inf.* in row 2"):
        model.fit(X, [0, 0, 1, 1]).predict(faulty)


def test_batches_add_up_to_one_fit():
    _, frame, _, y, weights = mixed(2)
    frame["word"] = np.where(y == 2, "late", np.where(y == 1, "b", None))
    frame["c1"] = frame["c1"].astype(str)
    model, order = NaiveBayesClassifier(), np.argsort(y, kind="stable")  # classes and categories come one by one
    for batch in np.array_split(order, 7):
        model.partial_fit(frame.iloc[batch], y[batch], sample_weight=weights[batch])
    whole = NaiveBayesClassifier().fit(frame, y, weights)
    np.testing.assert_allclose(model.predict_joint_log_proba(frame), whole.predict_joint_log_proba(frame))
    with pytest.raises(ValueError, match="labels such as 'x'"):
        model.partial_fit(frame[:1], ["x"])
    assert model.class_count_.sum() == pytest.approx(weights.sum())


def test_a_column_that_was_empty_when_cut_takes_later_categories_but_no_numbers(monkeypatch):
    monkeypatch.setattr(first_rows, "_MOST_ROWS", 0)
    model = NaiveBayesClassifier(numeric="mdl").partial_fit(pd.DataFrame({"x": [None] * 2, "word": None}), [0, 1])
    model.partial_fit(pd.DataFrame({"x": [0.1, 0.2], "word": ["p", "q"]}), [0, 1])
    assert model.predict_proba(pd.DataFrame({"x": [0.1], "word": "q"}))[0] == pytest.approx([1 / 3, 2 / 3])


def test_intervals_are_the_discretisers(reference_data):
    X, y = arff(reference_data, "labor")
    cut = MDLPDiscretizer(encode="label").set_output(transform="pandas").fit_transform(X, y)
    expected = NaiveBayesClassifier().fit(cut, y).predict_proba(cut)
    np.testing.assert_allclose(NaiveBayesClassifier(numeric="mdl").fit(X, y).predict_proba(X), expected)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_raw_tables_are_printed_and_saved(model, tmp_path):
    _, frame, _, y, _ = mixed(3, 300)
    frame = frame.assign(day=pd.date_range("2020-01-01", periods=300), flag=y == 1, empty=None, same="x")
    fastmine.save(model.fit(frame, np.array(["p", "q", "r"])[y]), tmp_path / "m.fm")
    loaded = fastmine.load(tmp_path / "m.fm")
    assert np.array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert (loaded.predict(frame)[y == 1] == "q").all()
    assert all(name in loaded.to_text() for name in frame)
    loaded.classes_ = loaded.classes_[:2]
    fastmine.save(loaded, tmp_path / "m.fm")
    with pytest.raises(ValueError, match="damaged"):
        fastmine.load(tmp_path / "m.fm")


def test_a_given_naive_structure_is_naive_bayes(reference_data):
    X, y = arff(reference_data, "weather.nominal")
    network = BayesianNetworkClassifier([("y", name) for name in X], alpha=1).fit(X, y)
    holed = X.mask(np.eye(14, 4, dtype=bool))
    np.testing.assert_allclose(
        network.predict_proba(holed), NaiveBayesClassifier(prior_alpha=1).fit(X, y).predict_proba(holed)
    )
    with pytest.raises(ValueError, match="'outlok', 'y'"):
        BayesianNetworkClassifier([("y", "outlok")]).fit(X, y)


def test_the_tree_agrees_with_the_reference(reference_data):
    X, y = arff(reference_data, "vote")
    X, y = X.dropna(), y[X.dropna().index]
    rows = np.column_stack([pd.factorize(column)[0] for column in [*(X[name] for name in X), y]])
    expected = {(X.columns[a], X.columns[b]) for a, b in augmenting_tree(rows, [2] * 17)}
    assert set(BayesianNetworkClassifier().fit(X, y).network_.edges) == expected | {(y.name, name) for name in X}


def test_a_constant_class_is_not_vetoed_by_one_stray_value():
    X, y = load_digits(return_X_y=True)
    ours, theirs = (cross_val_score(model, X, y).mean() for model in (NaiveBayesClassifier(), naive_bayes.GaussianNB()))
    assert ours > theirs
    narrow = NaiveBayesClassifier().fit([[0], [0], [-1e-6], [1e-6], [1e3], [2e3]], list("aabbcc"))
    assert narrow.predict([[0], [1e-6]]).tolist() == ["a", "b"]


def test_a_row_that_a_refitted_network_rules_out_is_refused():
    X = pd.DataFrame({"a": list("xxyy"), "b": list("ppqq")})
    model = BayesianNetworkClassifier().fit(X, [0, 0, 1, 1])
    model.network_.fit(X.assign(**{"class": [0, 0, 1, 1]}), "mle")
    with pytest.raises(ValueError, match=r"in row 2 .* is impossible"):
        model.predict_proba(X.assign(a="x"))


def test_a_structure_that_can_be_read_only_once_is_refused():
    with pytest.raises(ValueError, match="structure must be a list"):
        BayesianNetworkClassifier(iter([("y", "x0")])).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("structure", ["tan", "learn"])
def test_networks_beat_naive_bayes_where_columns_depend(reference_data, structure):
    X = fastmine.read_table(reference_data / "tables" / "adult.parquet")
    y, train, test = X.pop(X.columns[-1]), slice(32561), slice(32561, None)
    scores = [
        m.fit(X[train], y[train]).score(X[test], y[test]) for m in (MODELS[1], BayesianNetworkClassifier(structure))
    ]
    assert scores[1] > scores[0] + 0.01 > 0.84


@pytest.mark.parametrize("effect", [0, 0.5, 3])
def test_rare_categories_are_shrunk_as_in_the_reference(effect):
    rng = np.random.default_rng(4)
    shop = np.arange(600) % 60
    y = np.digitize(effect * rng.normal(size=60)[shop] + rng.normal(size=600), [0, 1])
    X = pd.DataFrame({"shop": pd.Categorical(shop)})
    expected = np.log(shrunk_chances(shop, y)[shop] * np.bincount(y) / 600)
    np.testing.assert_allclose(NaiveBayesClassifier().fit(X, y).predict_joint_log_proba(X), expected)
    in_batches = NaiveBayesClassifier().partial_fit(X[:7], y[:7]).partial_fit(X[7:], y[7:])
    np.testing.assert_allclose(in_batches.predict_joint_log_proba(X), expected)
    textbook = naive_bayes.CategoricalNB().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(NaiveBayesClassifier(alpha=1).fit(X, y).predict_proba(X), textbook)


def test_ids_have_no_say_even_in_the_training_rows():
    _, frame, _, y, _ = mixed(5, 200)
    named = frame.assign(email=[f"p{row % 195}@example.org" for row in range(200)])
    model = NaiveBayesClassifier().fit(named, y)
    assert model.model_.id_columns == [6]
    assert "example.org" not in model.to_text()
    expected = NaiveBayesClassifier().fit(frame, y).predict_joint_log_proba(frame)
    np.testing.assert_allclose(model.predict_joint_log_proba(named), expected)
