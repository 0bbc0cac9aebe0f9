"""A forest keeps its trees in the predictor's layout alone, and gives each back to the bit."""

import pickle
import tracemalloc
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmine as fm
from fastmine.engine import binary_forest
from fastmine.engine.packed_trees import PackedTrees
from fastmine.ensemble.averaging import Averaging
from fastmine.ensemble.packed_members import MemberCollector
from fastmine.files.models.format import ModelFileError
from fastmine_kernels.engine.binary_layout import HAS_IMPURITY, LEAF_KEY, SUBSET_KEY

pytestmark = pytest.mark.kernels
RELEASES = Path(__file__).parents[1] / "files" / "released"
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=900), "sign": RNG.choice([-1.0, -0.0, 5e-324, 1.0], 900)})
X = X.assign(few=RNG.choice(list("abcd"), 900), many=RNG.geometric(0.03, 900).astype(str))
VALUES = (X["x"] + X["sign"] + (X["few"] == "b") + RNG.normal(size=900)).to_numpy()
LABELS, WEIGHTS = np.digitize(VALUES, [-1, 0, 1.5]), RNG.random(900)
X = X.mask(RNG.random(X.shape) < 0.1)


def assert_same_trees(found, expected):
    for one, other in zip(found, expected, strict=True):
        for field in fields(one):
            mine, theirs = (np.asarray(getattr(tree, field.name)) for tree in (one, other))
            assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape), field.name
            assert mine.tobytes() == theirs.tobytes(), field.name


def assert_same_members(found, expected):
    assert_same_trees([member.tree_ for member in found], [member.tree_ for member in expected])
    for one, other in zip(found, expected, strict=True):
        assert one.get_params() == other.get_params()
        assert (one.schema_, one.n_cuts_evaluated_) == (other.schema_, other.n_cuts_evaluated_)


@pytest.mark.parametrize(
    ("model", "y", "weights"),
    [
        (fm.RandomForestClassifier(5), LABELS, None),
        (fm.RandomForestClassifier(5, criterion="entropy", class_weight="balanced_subsample"), LABELS, None),
        (fm.RandomForestClassifier(3, min_samples_split=1000), LABELS, None),
        (fm.RandomForestClassifier(3), np.zeros(900, int), None),
        (fm.RandomForestRegressor(5), VALUES, None),
        (fm.RandomForestRegressor(5, min_samples_leaf=4, criterion="sdr", ccp_alpha=1e-3), VALUES, None),
        (fm.RandomForestRegressor(3, bootstrap=False, max_features=2), VALUES * 1e200, WEIGHTS),
        (fm.BaggingClassifier(n_estimators=5, max_features=2), LABELS, None),
        (fm.BaggingRegressor(n_estimators=5), VALUES.round(), WEIGHTS),
    ],
)
def test_members_come_back_exactly(model, y, weights, tmp_path, monkeypatch):
    model.set_params(random_state=0).fit(X, y, weights)
    fm.save(model, tmp_path / "model.fm")
    copies = [model, fm.load(tmp_path / "model.fm"), pickle.loads(pickle.dumps(model))]
    monkeypatch.setattr(MemberCollector, "_pack", lambda *_: None)
    whole = type(model)(**model.get_params(deep=False)).fit(X, y, weights)
    assert isinstance(whole.estimators_, tuple)
    for copy in copies:
        assert copy.members_.packed
        assert_same_trees([member.tree_ for member in copy.estimators_[::-1]], [one.tree_ for one in whole[::-1]])
        np.testing.assert_array_equal(copy.predict(X), whole.predict(X))
        if hasattr(whole, "apply"):
            np.testing.assert_array_equal(copy.apply(X), whole.apply(X), strict=True)
        if getattr(whole, "calibration_", None):
            pd.testing.assert_frame_equal(copy.predict_interval(X), whole.predict_interval(X))
    assert_same_members(list(model.estimators_), whole.estimators_)


def test_changing_a_member_leaves_the_forest_as_it_was():
    model = fm.RandomForestClassifier(3, random_state=0).fit(X, LABELS)
    sql, first = model.to_sql(), model.estimators_[0]
    assert first is model[-3]  # it is not rebuilt for each use
    first.tree_ = first.tree_.root()
    assert model.to_sql() == sql
    with pytest.raises(IndexError):
        model[3]


@pytest.mark.parametrize("name", ["RandomForestClassifier", "RandomForestRegressor", "BaggingRegressor"])
@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_an_earlier_release_s_trees_are_packed_whole(release, name, monkeypatch):
    path = RELEASES / release / f"{name}.fm"
    model = fm.load(path)
    monkeypatch.setattr(Averaging, "migrate_state", lambda _: None)
    as_saved = fm.load(path)
    assert model.members_.packed
    assert not as_saved.members_.packed
    assert_same_members(model.estimators_, as_saved.estimators_)


@pytest.mark.parametrize("name", ["RandomForestClassifier", "BaggingRegressor"])
def test_a_kept_file_of_packed_trees_gives_them_back(name):
    """The later file is the earlier one, saved again. It holds the details' guesses to what they were."""
    earlier, later = (fm.load(RELEASES / release / f"{name}.fm") for release in ("0.3.0", "0.4.0"))
    assert_same_trees([member.tree_ for member in later], [member.tree_ for member in earlier])


def test_a_warm_start_may_change_parameters_and_use_a_column_whose_text_was_not_saved(tmp_path):
    rows, y = X[["x", "few"]], (X["x"] > 0) * 9 + (X["few"] == "a")
    stumps = fm.RandomForestRegressor(2, max_depth=1, warm_start=True, random_state=0).fit(rows, y)
    fm.save(stumps, tmp_path / "model.fm")
    model = fm.load(tmp_path / "model.fm")
    assert not model.schema_.columns[1].categories
    fm.save(model.set_params(n_estimators=4, max_depth=4).fit(rows, y), tmp_path / "model.fm")
    model, deep = fm.load(tmp_path / "model.fm"), fm.RandomForestRegressor(4, max_depth=4, random_state=0).fit(rows, y)
    assert_same_members(model.estimators_, stumps.estimators_ + deep[2:])
    np.testing.assert_array_equal(model.predict(rows), sum(member.predict(rows) for member in model.estimators_) / 4)


def test_trees_that_outgrow_the_layout_are_kept_whole(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(3000, 400))  # large enough to be grown one by one
    model = fm.RandomForestClassifier(6, max_depth=2, random_state=0)
    packed = model.fit(rows, rows[:, 0] > 0).estimators_
    assert len(packed.forest.columns) > 8
    monkeypatch.setattr(binary_forest, "MAX_COLUMNS", 8)
    assert isinstance(model.fit(rows, rows[:, 0] > 0).estimators_, tuple)
    assert_same_members(model.estimators_, packed)


@pytest.mark.parametrize("kind", [fm.RandomForestClassifier, fm.RandomForestRegressor])
def test_a_node_takes_under_24_bytes_in_use_and_on_disk(kind, tmp_path):
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(4000, 3)), rng.normal(size=4000)
    y = y > 0 if kind is fm.RandomForestClassifier else y
    kind(2).fit(rows, y).predict(rows)  # loads the kernels
    tracemalloc.start()
    model = kind(20, random_state=0).fit(rows, y)
    model.predict(rows)
    in_use = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    fm.save(model, tmp_path / "model.fm")
    n_nodes = sum(member.tree_.node_count for member in model.estimators_)
    assert max(in_use, (tmp_path / "model.fm").stat().st_size) < 24 * n_nodes


@pytest.fixture(scope="module")
def forest():
    return fm.RandomForestClassifier(2, random_state=0).fit(X, LABELS)


@pytest.mark.parametrize(
    ("kind", "field", "wrong"),
    [
        *(("leaf", "key", key) for key in (0, LEAF_KEY + 10**6, LEAF_KEY + HAS_IMPURITY)),
        *(
            ("leaf", field, wrong)
            for field, wrong in [("left", 0), ("column", 4), ("missing_left", 0), ("nominal", -1)]
        ),
        *(("threshold", "left", left) for left in (0, 1, 10**6)),
        *(("threshold", field, wrong) for field, wrong in [("key", LEAF_KEY - 1), ("column", 2), ("nominal", -1)]),
        *(("subset", "key", key) for key in (8, SUBSET_KEY, SUBSET_KEY + 10**8)),
        *(("subset", field, wrong) for field, wrong in [("column", 0), ("nominal", 0), ("nominal", 1)]),
    ],
)
def test_a_file_with_a_wrong_node_is_refused(forest, kind, field, wrong, tmp_path):
    members, nodes = forest.members_, forest.estimators_.forest.nodes.copy()
    is_leaf, is_subset = nodes["key"] >= LEAF_KEY, (nodes["nominal"] != 0) & (nodes["column"] == 2)
    chosen = {"leaf": is_leaf, "subset": is_subset, "threshold": ~is_leaf & (nodes["nominal"] == 0)}[kind]
    nodes[field][np.flatnonzero(chosen)[5]] = wrong
    packed = replace(members.members, forest=replace(members.members.forest, nodes=nodes))
    model = pickle.loads(pickle.dumps(forest))
    model.members_ = replace(members, members=packed)
    fm.save(model, tmp_path / "model.fm")
    with pytest.raises(ModelFileError, match="nodes do not link up"):
        fm.load(tmp_path / "model.fm")


@pytest.mark.parametrize("n_words", [1, 5000])
def test_any_details_give_valid_trees(forest, n_words):
    details = np.random.default_rng(0).integers(2**64, size=n_words, dtype=np.uint64)
    garbled = replace(forest.estimators_.forest, details=details, first_details=np.array([0, -7]))
    for tree, member in zip(
        PackedTrees(garbled, forest.schema_.nominal), pickle.loads(pickle.dumps(forest)), strict=True
    ):
        member.tree_ = tree
        tree.check_state()
        member.check_state()
