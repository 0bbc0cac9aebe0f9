import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import fastmine
from fastmine import CHAIDClassifier, ID3Classifier, ID4Classifier, ID5RClassifier, PrismClassifier
from fastmine.cli import main
from fastmine.reference import criteria
from fastmine.tree import incremental_state as memory
from fastmine.tree import multiway_growth as growth
from fastmine_kernels.runtime.jit import kernel
from fastmine_kernels.tree.chi_square import log_p_value

KINDS = [ID3Classifier, CHAIDClassifier, PrismClassifier, ID4Classifier, ID5RClassifier]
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


def test_prism_on_play_tennis(tennis):
    model = PrismClassifier().fit(*tennis)
    assert next(line for line in model.to_text().splitlines() if ": Yes" in line) == "Outlook = Overcast: Yes (4)"
    assert model.score(*tennis) == 1


def test_prism_gives_each_contradictory_group_its_majority():
    X, y = pd.DataFrame({"g": ["a"] * 100 + ["b"] * 10}), list("c" * 45 + "d" * 55 + "ccccdddeee")
    assert PrismClassifier().fit(X, y).predict(X[99:101]).tolist() == ["d", "c"]


def test_prism_finds_cendrowskas_nine_rules(reference_data):
    frame = fastmine.read_table(reference_data / "arff" / "contact-lenses.arff")
    rules = PrismClassifier().fit(frame.iloc[:, :-1], frame.iloc[:, -1]).rules_
    assert np.bincount(rules.best_class[:-1]).tolist() == [2, 4, 3]  # hard, none, soft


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


@pytest.mark.kernels
@pytest.mark.parametrize("kind", KINDS)
def test_a_raw_table_is_learnt_and_saved(kind, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "near": rng.choice([1700000001, 1700000002, np.nan], 900),
            "flag": rng.random(900) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 3, 900), "D"),
            "name": rng.choice(["O'Hare", "JFK", None], 900),
            "void": np.nan,
        }
    )
    y = np.where(X["near"].isna(), "none", np.where((X["near"] == 1700000002) & X["name"].isna(), "late", "soon"))
    y[(X["day"] > "2020-01-02") & X["flag"] & X["near"].isna()] = "late"
    model = kind().fit(X, y)
    fastmine.save(model, tmp_path / "model")
    for copy in (fastmine.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.to_text() == model.to_text()
        assert copy.predict(X).tolist() == y.tolist()
    assert kind().fit(X[:1], y[:1]).predict(X[:2]).tolist() == [y[0]] * 2


@pytest.mark.parametrize("kind", [ID3Classifier, PrismClassifier, ID5RClassifier])
def test_xor_of_numbers(kind):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert kind().fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize("kind", [ID4Classifier, ID5RClassifier])
@pytest.mark.usefixtures("no_first_rows")
def test_partial_fit(kind, tennis):
    X, y = tennis
    model = kind().partial_fit(X[:2], y[:2], classes=["No", "Maybe"])
    assert model.classes_.tolist() == ["Maybe", "No"]
    before = model.partial_fit(X[2:], y[2:]).to_text()
    for rows, labels in [(X.assign(Wind="Gale"), [1] * 14), (X.assign(Wind="Gale"), y[:3]), (X.assign(Wind=3), y)]:
        with pytest.raises(ValueError, match=r"Convert it|inconsistent"):
            model.partial_fit(rows, labels)
        assert model.to_text() == before
    for _ in range(20):
        model.partial_fit(X, y)
    assert model.score(X, y) == 1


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


@pytest.mark.usefixtures("no_first_rows")
@pytest.mark.parametrize("kind", [ID4Classifier, ID5RClassifier])
def test_text_may_arrive_in_a_column_that_was_empty(kind):
    X, y = pd.DataFrame({"a": list("ppqqpqpq"), "b": [None] * 3 + list("uvuvw")}), [0, 0, 1, 0, 2, 0, 2, 1]
    model = kind()
    for row, label in zip(X.to_dict("records"), y, strict=True):
        model.partial_fit(pd.DataFrame([row]), [label]).check_state()
    assert model.to_text() == kind().fit(X, y).to_text()
    with pytest.raises(ValueError, match="held numbers"):
        kind().partial_fit([[1]], [0]).partial_fit([["u"]], [1])


def test_chaid_limits_intervals_as_it_does_categories():
    with pytest.raises(ValueError, match=r"bins.*4,096"):
        CHAIDClassifier(bins=5000).fit([[0], [1]], [0, 1])


def test_id5r_finishes_a_subtree_that_takes_several_calls():
    X, y = np.random.default_rng(0).random((1700, 1500)) < 0.5, np.arange(1700) % 340
    assert ID5RClassifier().fit(X, y).to_text() == ID3Classifier().fit(X, y).to_text()


@pytest.mark.parametrize(
    ("field", "value"), [("child", 0), ("sibling", 10**6), ("column", 9), ("slot", 10**6), ("first_row", 99)]
)
def test_a_damaged_memory_is_refused(tennis, field, value, tmp_path):
    model = ID5RClassifier().fit(*tennis)
    model.memory_.links[field][1] = value
    fastmine.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="link up"):
        fastmine.load(tmp_path / "model")


def test_damaged_rules_are_refused(tennis, tmp_path):
    model = PrismClassifier().fit(*tennis)
    model.rules_ = replace(model.rules_, code=model.rules_.code + 9)
    fastmine.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="do not fit"):
        fastmine.load(tmp_path / "model")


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


@pytest.mark.parametrize("name", ["id3", "chaid", "prism", "id4", "id5r"])
def test_command_line(name, tennis, tmp_path):
    X, y = tennis
    file, model = str(tmp_path / "tennis.csv"), str(tmp_path / "model")
    pd.concat([X.assign(play=y)] * 30).to_csv(file, index=False)
    assert CliRunner().invoke(main, ["fit", file, "-t", "play", "-m", name, "-o", model]).exit_code == 0
    assert "Outlook = Overcast: Yes" in CliRunner().invoke(main, ["show", model]).stdout
    assert CliRunner().invoke(main, ["predict", model, file]).stdout.split()[1:15] == list(y)


@pytest.mark.parametrize("step", ["route", "repair"])
def test_an_interrupted_id5r_keeps_its_rows_and_drops_what_a_kernel_may_still_write(step, monkeypatch, tmp_path):
    X, y = np.random.default_rng(0).integers(4, size=(900, 5)), np.random.default_rng(1).integers(3, size=900)
    model, kernel = fastmine.ID5RClassifier().fit(X[:300], y[:300]), getattr(memory.incremental, step)
    abandoned = []

    def interrupt(pool, rows, *rest):
        abandoned.extend([pool.links, pool.totals, pool.counts, pool.sums, rows.following])
        raise KeyboardInterrupt

    monkeypatch.setattr(memory, "_LONG_CELLS", 0)
    monkeypatch.setattr(memory.incremental, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[300:600], y[300:600])
    monkeypatch.setattr(memory.incremental, step, kernel)
    for array in abandoned:
        array.view(np.uint8).fill(0)
    fastmine.save(model, tmp_path / "model")
    for own in (model, fastmine.load(tmp_path / "model")):
        assert own.partial_fit(X[600:], y[600:]).to_text() == fastmine.ID3Classifier().fit(X, y).to_text()


def test_many_branches_are_found_in_any_order_of_arrival():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"code": (codes := rng.integers(500, size=4000)).astype(str), "noise": rng.random(4000) < 0.5})
    model = fastmine.ID5RClassifier()
    for start in range(0, 4000, 1000):
        model.partial_fit(X[start : start + 1000], codes[start : start + 1000] % 3)
    assert model.to_text() == fastmine.ID3Classifier().fit(X, codes % 3).to_text()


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
    n_open, n_nodes, _ = waiting[0]()
    assert (n_open, n_nodes) == (0, 1)  # the abandoned kernel gives up at the root
