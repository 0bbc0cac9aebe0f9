"""Gradient boosting as its users meet it."""

import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance, r2_score, roc_auc_score

import fastmine as fm
from fastmine import HistGradientBoostingClassifier as Classifier
from fastmine import HistGradientBoostingRegressor as Regressor

X, CLASSES = fm.datasets.make_agrawal(3000, 7, flip=0.1, random_state=0)
NUMBERS = (X["salary"] / 1e4 + np.sin(X["age"] / 5) + np.random.default_rng(0).normal(size=3000)).to_numpy()


def test_early_stopping_on_given_rows_scores_them_and_never_learns_from_them():
    model = Classifier(learning_rate=0.5, n_iter_no_change=3)
    model.fit(X[:2000], CLASSES[:2000], X_val=X[2000:], y_val=CLASSES[2000:])
    losses = [log_loss(CLASSES[2000:], shares) for shares in model.staged_predict_proba(X[2000:])]
    np.testing.assert_allclose(-model.validation_score_[1:], losses, 1e-9)
    assert model.n_iter_ == np.argmin(losses) + 4 < 100
    plain = Classifier(learning_rate=0.5, max_iter=model.n_iter_).fit(X[:2000], CLASSES[:2000])
    np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("scoring", ["roc_auc", lambda model, X, y: roc_auc_score(y, model.decision_function(X))])
def test_early_stopping_by_a_scorer(scoring):
    model = Classifier(max_iter=5, scoring=scoring).fit(X[:2000], CLASSES[:2000], X_val=X[2000:], y_val=CLASSES[2000:])
    assert model.validation_score_[-1] == pytest.approx(
        roc_auc_score(CLASSES[2000:], model.predict_proba(X[2000:])[:, 1])
    )
    assert len(model.train_score_) == 6


def test_a_scorer_may_bring_its_own_rows():
    def own_score(model, *_):
        return model.score(X[2000:], NUMBERS[2000:])

    model = Regressor(max_iter=2, scoring=own_score, early_stopping=True, validation_fraction=1000, warm_start=True)
    model.fit(X[:2000], NUMBERS[:2000]).set_params(max_iter=4).fit(X[:2000], NUMBERS[:2000])
    expected = [r2_score(NUMBERS[2000:], stage) for stage in model.staged_predict(X[2000:])]
    np.testing.assert_allclose(model.validation_score_[1:], expected)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize(("rate", "uses_all_rows"), [(0.8, False), (0.05, True)])
def test_by_default_a_model_that_is_still_learning_takes_in_the_held_out_rows(loss, rate, uses_all_rows):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(11_000, 4))
    y = rng.poisson(3 + 3 * (inputs[:, 0] > 0))
    shared = {"loss": loss, "learning_rate": rate, "max_leaf_nodes": 3, "max_iter": 20, "random_state": 0}
    model, held_out = (Regressor(early_stopping=stops, **shared).fit(inputs, y) for stops in ("auto", True))
    n_rows = [tree.n_node_samples[0] for tree in model.trees_]
    if uses_all_rows:
        assert n_rows == [9900] * 8 + [11_000] * 12
        np.testing.assert_array_equal(model.validation_score_, held_out.validation_score_[:9])
    else:
        assert set(n_rows) == {9900}
        np.testing.assert_array_equal(model.predict(inputs), held_out.predict(inputs))
    assert ("after 8 iterations" in model.to_text()) == uses_all_rows


def test_by_default_a_target_without_noise_is_learnt_to_the_end():
    inputs = np.random.default_rng(0).integers(20, size=(11_000, 2))
    default, whole = (Regressor(early_stopping=stops).fit(inputs, inputs[:, 0] / 10) for stops in ("auto", False))
    errors = [np.abs(model.predict(inputs) - inputs[:, 0] / 10).max() for model in (default, whole)]
    assert errors[0] < 2 * errors[1]


@pytest.mark.filterwarnings("ignore:Only one class")
def test_scorers_cope_with_held_out_rows_that_lack_a_class():
    y = np.arange(3000) % 100 == 1

    def fit(scoring):
        return Classifier(max_iter=4, scoring=scoring, n_iter_no_change=2).fit(X, y, X_val=X[::100], y_val=y[::100])

    np.testing.assert_allclose(fit("neg_log_loss").validation_score_, fit("loss").validation_score_, 1e-6)
    assert fit("roc_auc").n_iter_ == 4


@pytest.mark.parametrize(("fraction", "n_learnt"), [(0.25, 2250), (7, 2993), (None, 3000)])
def test_a_share_of_the_rows_is_held_out(fraction, n_learnt):
    model = Regressor(max_iter=2, early_stopping=True, validation_fraction=fraction).fit(X, NUMBERS)
    assert model.trees_[0].n_node_samples[0] == n_learnt
    assert len(model.validation_score_) == (3 if fraction else 0)


def test_a_tiny_target_does_not_stop_at_once():
    usual, tiny = (Regressor(early_stopping=True, random_state=0).fit(X, NUMBERS * unit) for unit in (1, 2.0**-40))
    assert tiny.n_iter_ == usual.n_iter_ > 20


@pytest.mark.parametrize("settings", [{}, {"subsample": 0.5, "max_features": 0.5, "early_stopping": True}], ids=str)
def test_warm_start_gives_the_model_of_one_fit(settings, tmp_path):
    whole = Classifier(max_iter=9, random_state=0, **settings).fit(X, CLASSES)
    fm.save(Classifier(max_iter=4, random_state=0, warm_start=True, **settings).fit(X, CLASSES), tmp_path / "m.fm")
    resumed = fm.load(tmp_path / "m.fm").set_params(max_iter=9).fit(X, CLASSES)
    np.testing.assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))
    np.testing.assert_array_equal(resumed.validation_score_, whole.validation_score_)
    with pytest.raises(ValueError, match="max_iter must be at least the 9"):
        copy.copy(resumed).set_params(max_iter=3).fit(X, CLASSES)
    with pytest.raises(ValueError, match="warm_start needs the classes"):
        resumed.fit(X, np.arange(3000) % 3)


def test_the_last_stage_is_the_model():
    model = Classifier(max_iter=3).fit(X, X["elevel"])
    for name in ("predict", "predict_proba", "decision_function"):
        *earlier, last = getattr(model, f"staged_{name}")(X)
        assert len(earlier) == 2
        np.testing.assert_array_equal(last, getattr(model, name)(X))


def test_sampling_takes_its_share_of_rows_and_columns():
    model = Regressor(max_iter=30, subsample=0.3, max_features=0.1, max_depth=1, random_state=0).fit(X, NUMBERS)
    sizes = [tree.n_node_samples[0] for tree in model.trees_]
    assert 800 < min(sizes) < max(sizes) < 1000
    assert len({tree.feature[0] for tree in model.trees_}) > 5


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "gamma"])
def test_monotonic_constraints_hold_for_every_row(loss):
    model = Regressor(loss, max_iter=25, learning_rate=0.4, monotonic_cst={"age": -1, "salary": 1}).fit(X, NUMBERS + 5)
    for name, sign in model.monotonic_cst.items():
        steps = np.diff([model.predict(X[:60].assign(**{name: value})) for value in np.sort(X[name])[::70]], axis=0)
        assert (sign * steps >= 0).all()
        assert steps.any()


def test_quantiles_cover_their_share():
    model = Regressor("quantile", quantile=0.9, early_stopping=True, validation_fraction=None, max_leaf_nodes=5)
    predicted = model.fit(X, NUMBERS).predict(X)
    assert (predicted >= NUMBERS).mean() == pytest.approx(0.9, abs=0.01)
    assert -model.train_score_[-1] == pytest.approx(mean_pinball_loss(NUMBERS, predicted, alpha=0.9))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_median_is_learnt_where_most_targets_are_zero(sign):
    y = sign * np.maximum(X["salary"] - X["salary"].quantile(0.7), 0)
    assert Regressor("absolute_error").fit(X, y).score(X, y) > 0.99


def test_many_categories_help_if_they_matter_and_do_no_harm_otherwise():
    rng = np.random.default_rng(1)
    shops, x = rng.integers(600, size=12_000), rng.normal(size=12_000)
    y = x + rng.normal(size=600)[shops] + rng.normal(size=12_000)
    table = pd.DataFrame({"x": x, "shop": shops.astype(str), "useless": rng.integers(900, size=12_000).astype(str)})
    table["id"] = np.arange(12_000).astype(str)

    def score(*columns):
        model = Regressor().fit(table.loc[:8999, columns], y[:9000])
        return r2_score(y[9000:], model.predict(table.loc[9000:, columns]))

    useful = score("x", "shop")
    assert useful > 0.58  # of 0.67 at best, and 0.33 without the shop
    assert score("x", "shop", "useless", "id") > useful - 0.01


def test_a_rare_class_gets_sound_probabilities():
    rng = np.random.default_rng(2)
    table = rng.normal(size=(60_000, 5))
    y = rng.random(60_000) < 1 / (1 + np.exp(8 - 1.5 * table[:, 0]))
    shares = Classifier(random_state=0).fit(table[:30_000], y[:30_000]).predict_proba(table[30_000:])
    assert log_loss(y[30_000:], shares) < 0.009  # whole Newton steps give several times as much
    assert roc_auc_score(y[30_000:], shares[:, 1]) > 0.7


def test_rare_events_get_sound_rates_in_any_unit():
    rng = np.random.default_rng(3)
    table = rng.normal(size=(12_000, 5))
    y = rng.poisson(np.exp(table[:, 0] - 5)).astype(float)
    rates, tiny = (
        Regressor("poisson").fit(table[:4000], y[:4000] * unit).predict(table[4000:]) for unit in (1, 2**-20)
    )
    assert mean_poisson_deviance(y[4000:], rates) < 0.12  # 0.15 without a penalty
    np.testing.assert_allclose(tiny * 2**20, rates, 1e-3)


def test_one_huge_target_leaves_the_others_their_precision():
    y = np.where(np.arange(3000) == 0, 1e8, X["salary"] / 1e5)
    model = Regressor(min_samples_leaf=1, learning_rate=0.5, max_iter=60).fit(X, y)
    assert np.median(abs(model.predict(X) - y)) < 0.01


def test_it_shows_itself():
    model = Classifier(max_iter=5, early_stopping=True, random_state=0).fit(X, CLASSES)
    lines = model.to_text().splitlines()
    assert lines[0] == "Gradient boosting: 5 iterations, 5 trees of 31.0 leaves on average"
    assert lines[2].startswith("Log loss on the held-out rows: ")
    assert {lines[4].split()[1], lines[5].split()[1]} == {"loan", "salary"}
    np.testing.assert_array_equal(model.plot_learning_curve().axes[0].lines[1].get_ydata(), -model.validation_score_)
    assert len(model.plot(3).axes[0].patches) == 3
    assert "lower min_samples_leaf" in Regressor().fit(X[:30], NUMBERS[:30]).to_text()


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (Regressor("poisson"), {"y": -NUMBERS}, "needs a y of at least 0"),
        (Regressor("gamma"), {"y": NUMBERS * 0}, "needs a y above 0"),
        (Regressor("quantile"), {}, "quantile must be a number above 0"),
        (Regressor(max_bins=256), {}, "max_bins must be"),
        (Regressor(subsample=0), {}, "subsample must be"),
        (Regressor(interaction_cst=[["wage"]]), {}, "interaction_cst holds 'wage'"),
        (Regressor(categorical_features=[True]), {}, "a mask of 9 columns"),
        (Regressor(early_stopping=True, validation_fraction=3000), {}, "less than all the rows"),
        (Regressor(early_stopping=False), {"X_val": X, "y_val": NUMBERS}, "only for early stopping"),
        (Regressor(), {"X_val": X}, "both X_val and y_val"),
        (Regressor(learning_rate=1e6), {}, "Lower the learning_rate"),
        (Classifier(), {"y": CLASSES, "X_val": X[:1], "y_val": ["other"]}, "y_val has the class 'other'"),
        (Classifier(monotonic_cst={"age": 1}), {"y": np.arange(3000) % 3}, "y has 3 classes"),
    ],
)
def test_refusals(model, given, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": NUMBERS} | given)
