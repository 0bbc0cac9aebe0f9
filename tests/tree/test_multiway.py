"""ID3 and CHAID."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmine
from fastmine import CHAIDClassifier, ID3Classifier, ID4Classifier, ID5RClassifier
from fastmine.reference import criteria
from fastmine.reference import multiway as reference
from fastmine.tree import multiway_growth as growth
from fastmine_kernels.runtime.jit import kernel
from fastmine_kernels.tree.chi_square import log_p_value
from tests.tree.coded_tables import CRITERIA, MISSING, coded_table, nested

TENNIS_TREE = """\
Outlook = Overcast: Yes (4)
Outlook = Rain
|   Wind = Strong: No (2)
|   Wind = Weak: Yes (3)
Outlook = Sunny
|   Humidity = High: No (3)
|   Humidity = Normal: Yes (2)"""


@pytest.fixture
def tennis():
    return fastmine.datasets.load_play_tennis()


@pytest.mark.parametrize("kind", [ID3Classifier, ID5RClassifier])
@pytest.mark.parametrize("criterion", ["gain", "gain_ratio", "distance"])
def test_play_tennis(kind, criterion, tennis):
    assert kind(criterion=criterion).fit(*tennis).to_text() == TENNIS_TREE


@pytest.mark.parametrize(
    ("name", "gain", "information", "distance", "chi_square", "freedom"),
    [
        ("Outlook", 0.246750, 1.577406, 0.891345, 3.546667, 2),
        ("Temperature", 0.029223, 1.556657, 0.988158, 0.570370, 2),
        ("Humidity", 0.151836, 1.0, 0.915102, 2.8, 1),
        ("Wind", 0.048127, 0.985228, 0.974365, 0.933333, 1),
    ],
)
def test_play_tennis_measures(tennis, name, gain, information, distance, chi_square, freedom):
    X, y = tennis
    tree = ID3Classifier().fit(X[[name]], y).tree_
    assert (tree.impurity[0], tree.gains()[0]) == pytest.approx((0.940286, gain), abs=1e-6)
    parts, ones = [np.asarray(X[name] == value) for value in set(X[name])], np.ones(14)
    measures = criteria.split_information(ones, parts), criteria.distance(pd.factorize(y)[0], ones, parts)
    assert measures == pytest.approx((information, distance), abs=1e-6)
    p = stats.chi2.sf(chi_square, freedom)
    for alpha, n_leaves in ((p * 1.00001, freedom + 1), (p * 0.99999, 1)):
        chaid = CHAIDClassifier(alpha_merge=1, alpha_split=alpha).fit(X[[name]], y)
        assert chaid.get_n_leaves() == n_leaves


def test_chaid_leaves_play_tennis_whole(tennis):
    assert CHAIDClassifier().fit(*tennis).get_n_leaves() == 1


def test_hunts_cls(tennis):
    seen = []
    model = ID3Classifier(criterion=lambda tables: seen.append(tables) or max(tables)).fit(*tennis)
    assert seen[0]["Outlook"].tolist() == [[0, 4], [2, 3], [3, 2]]
    assert model.to_text().startswith("Wind = Strong\n|   Temperature = Cool")
    assert model.score(*tennis) == 1
    assert ID3Classifier(criterion=lambda tables: None).fit(*tennis).get_n_leaves() == 1
    with pytest.raises(ValueError, match="criterion chose 'Day'"):
        ID3Classifier(criterion=lambda tables: "Day").fit(*tennis)


def test_an_empty_branch_has_its_parents_shares():
    X = pd.DataFrame({"a": list("ppppqqqqqqqq"), "b": list("xxxyxxxxxxyz")})
    model = ID3Classifier().fit(X, [1, 1, 1, 0, *[0] * 8])
    assert "b is anything else: 1 (0" in model.to_text()
    assert model.predict_proba(pd.DataFrame({"a": "p", "b": ["z", "new", None]})).tolist() == [[0.25, 0.75]] * 3


def test_absent_values_of_an_ordered_column_go_with_their_neighbours():
    grade = pd.Categorical(list("aaee" * 10 + "abcdef" * 10), ordered=True)
    X = pd.DataFrame({"side": ["left"] * 40 + ["right"] * 60, "grade": grade})
    model = CHAIDClassifier().fit(X, [0, 0, 1, 1] * 10 + [2] * 60)
    assert "grade in {a, b, c}: 0" in model.to_text()
    assert "grade in {d, e, f}: 1" in model.to_text()


def test_chaid_bins_by_frequency():
    X = np.column_stack([np.arange(1000.0), np.r_[np.zeros(700), np.arange(1, 301)], np.arange(1000) % 3])
    for repeats in (1, 10):  # sorted, then counted
        model = CHAIDClassifier(bins=4).fit(X.repeat(repeats, axis=0), np.arange(1000 * repeats) % 2)
        assert list(map(list, model.cut_points_)) == [[249.5, 499.5, 749.5], [0.5, 100.5, 200.5], [0.5, 1.5]]


@pytest.mark.parametrize("seed", range(4))
def test_chaid_agrees_with_the_chaid_package(seed):
    package = pytest.importorskip("CHAID")
    rng = np.random.default_rng(seed)
    X = rng.integers(0, [6, 4, 5, 3], (1500, 4))
    y = (X[:, 0] % 3 + X[:, 1] // 2 * X[:, 2] + rng.integers(0, 5, 1500)) // 3 % (2 + seed % 2)
    types = ["nominal", "ordinal", "nominal", "ordinal"]
    theirs = package.Tree.from_numpy(
        X, y, max_depth=3, min_child_node_size=0, min_parent_node_size=2, variable_types=types
    )
    frame = pd.DataFrame(X).astype({0: "category", 2: "category"})
    ours = CHAIDClassifier(bonferroni=False, max_depth=3).fit(frame, y)
    assert len(set(zip(ours.apply(frame), theirs.node_predictions(), strict=True))) == ours.get_n_leaves() > 5
    assert len(set(theirs.node_predictions())) == ours.get_n_leaves()


@kernel()
def tail(statistic, freedom):
    return log_p_value(statistic, freedom)


def test_p_values():
    for freedom in (1, 2, 3, 10, 501):
        for statistic in (1e-6, 0.3, 2.0, 11.0, 480.0, 520.0, 1300.0):
            assert tail(statistic, freedom) == pytest.approx(stats.chi2.logsf(statistic, freedom), rel=1e-10)
    assert tail(1e6, 2) == pytest.approx(-5e5)


@pytest.mark.parametrize("kind", [ID3Classifier, CHAIDClassifier])
def test_the_unit_of_small_weights_changes_nothing(kind):
    X, y = fastmine.datasets.make_agrawal(500, 2, random_state=0)
    plain, light = (kind().fit(X, y, np.full(500, weight)).tree_ for weight in (1, 0.1))
    np.testing.assert_array_equal(plain.branch_key, light.branch_key)
    np.testing.assert_allclose(plain.weighted_n_node_samples / 10, light.weighted_n_node_samples)


@pytest.mark.parametrize("kind", [ID3Classifier, ID4Classifier, ID5RClassifier])
def test_pruning(kind, tmp_path):
    X, y = fastmine.datasets.make_agrawal(4000, 3, flip=0.1, random_state=0)
    model = kind().fit(X[:3000], y[:3000])
    fastmine.save(model.pruned("reduced_error", X[3000:], y[3000:]), tmp_path / "model")
    pruned = fastmine.load(tmp_path / "model")
    assert pruned.get_n_leaves() < model.get_n_leaves()
    assert pruned.score(X[3000:], y[3000:]) > model.score(X[3000:], y[3000:])
    if kind is not ID3Classifier:
        assert pruned.partial_fit(X, y).to_text() == model.partial_fit(X, y).to_text()


def test_chaid_limits_intervals_as_it_does_categories():
    with pytest.raises(ValueError, match=r"bins.*4,096"):
        CHAIDClassifier(bins=5000).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ID3Classifier(criterion="gini"), "criterion"),
        (ID3Classifier(bins=1), "bins"),
        (CHAIDClassifier(alpha_merge=0), "alpha_merge"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame({"id": np.arange(5000).astype(str)}), np.arange(5000) % 2)


def test_a_histogram_of_many_categories_and_classes_loses_no_category():
    codes = np.arange(17_000)
    X, y = pd.DataFrame({"shop": pd.Categorical(codes)}), codes % 520  # over 2**24 counts
    assert ID3Classifier(rare_categories="keep").fit(X, y).get_n_leaves() == len(codes)


def test_chaid_refuses_too_many_categories_that_all_matter():
    shop = np.arange(5000).repeat(3)
    with pytest.raises(ValueError, match="'shop' has 5,000 categories"):
        CHAIDClassifier().fit(pd.DataFrame({"shop": shop.astype(str)}), shop % 2)


def test_chaid_merges_many_categories_aside_and_ends_the_work_when_interrupted(monkeypatch):
    shop, waiting = np.arange(3000) % 100, []
    X, y = pd.DataFrame({"shop": shop.astype(str)}), shop % 3
    assert CHAIDClassifier().fit(X, y).get_n_leaves() == 3

    def interrupt(task):
        waiting.append(task)
        raise KeyboardInterrupt

    monkeypatch.setattr(growth.threads, "run_aside", interrupt)
    with pytest.raises(KeyboardInterrupt):
        CHAIDClassifier().fit(X, y)
    waiting[0]()
    [subtree] = [argument for argument in waiting[0].args if isinstance(argument, growth.MultiwayBuffer)]
    assert subtree.state[["n_open", "n_nodes"]].item() == (0, 1)  # the abandoned kernel gives up at the root


@pytest.mark.kernels
@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(6))
def test_id3(seed, criterion):
    codes, X, y = coded_table(seed, 120)
    weights = np.random.default_rng(seed).choice([0, 0.3, 1, 2.5], len(y)) if seed > 3 else None
    w = np.ones(len(y)) if weights is None else weights
    model = ID3Classifier(criterion=criterion).fit(X, y, weights)
    assert nested(model, codes) == reference.id3(codes[w > 0], y[w > 0], w[w > 0], criterion)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12))
def test_chaid(seed):
    codes, X, y = coded_table(seed, 250)
    ordered, least, alpha = [2, 3] if seed % 4 < 2 else [], [1, 1, 15, 1, 30][seed % 5], [0.05, 0.3][seed // 6]
    X = X.astype({f"c{column}": pd.CategoricalDtype(ordered=True) for column in ordered})
    weights = np.random.default_rng(seed).uniform(1, 2, len(y)) if seed > 8 else None
    model = CHAIDClassifier(alpha_merge=alpha, alpha_split=alpha, min_samples_leaf=least).fit(X, y, weights)
    expected = reference.chaid(
        codes, y, np.ones(len(y)) if weights is None else weights, ordered, MISSING, alpha, least
    )
    assert expected is not None
    assert nested(model, codes) == expected
