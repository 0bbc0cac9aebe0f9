import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import clone, config_context
from sklearn.utils import estimator_checks

import fastmine
from fastmine import BayesDiscretizer, MDLPDiscretizer
from fastmine.cli import main
from fastmine.reference import discretize as reference

SEARCHES = ["auto", "all", "boundary", "skip"]


def cuts(discretizer, x, y, **options):
    return discretizer.fit(np.array(x, float)[:, None], list(y), **options).cut_points_[0].tolist()


def test_worked_examples():
    assert cuts(MDLPDiscretizer(), range(1, 7), "AAABBB") == [3.5]
    assert cuts(MDLPDiscretizer(), [40, 48, 60, 72, 80, 90], "NNYYYN") == []
    for discretizer in (BayesDiscretizer(step=1, merge=False), BayesDiscretizer(step=1), BayesDiscretizer()):
        assert cuts(discretizer, [1, 2, 3, 4, 7, 8, 9, 10], "AAAABBBB") == [5.5]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("name", ["iris", "diabetes", "segment-challenge"])
def test_mdlp_gives_wekas_cuts(reference_data, name, search):
    frame = fastmine.read_table(reference_data / "arff" / f"{name}.arff")
    expected = json.loads((reference_data / "expected" / "mdlp" / f"{name}.json").read_text())["weka"]
    model = MDLPDiscretizer(split_search=search).fit(frame.iloc[:, :-1], frame.iloc[:, -1])
    assert dict(zip(frame, map(list, model.cut_points_), strict=False)) == expected


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12))
def test_mdlp_against_the_reference(seed):
    rng = np.random.default_rng(seed)
    n = 1500 if seed % 2 else 200
    signal = rng.uniform(0, 8, n)
    y = np.where(rng.random(n) < 0.15, rng.integers(0, 3, n), signal.astype(int) % (2 + seed % 5))
    X = np.column_stack([signal.round(1), (signal + rng.normal(0, 0.3, n)).round(2 - seed % 4 // 3), signal * 0])
    X[rng.random(X.shape) < 0.05 * (seed % 3)] = np.nan
    weights = rng.choice([0, 0.7, 1.3, 4.1], n) if seed % 3 == 1 else None
    most = [None, 2, None, 4][seed % 4]
    expected = [reference.mdl_cuts(x, y, weights, most) for x in X.T]
    assert len(expected[0])
    for search in SEARCHES:
        found = MDLPDiscretizer(split_search=search, max_intervals=most).fit(X, y, weights).cut_points_
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-15)


@pytest.mark.kernels
def test_mdlp_makes_many_cuts():
    assert cuts(MDLPDiscretizer(), range(20_000), np.arange(20_000) // 100 % 2) == list(np.arange(99.5, 19_900, 100))


@pytest.mark.parametrize("seed", range(5))
def test_bayes_against_the_reference(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 3, 80)
    x = (rng.normal(y, 1) * 16).round() / 16
    assert cuts(BayesDiscretizer(step=0.125, merge=False), x, y) == reference.bayes_cuts(x, y, 0.125).tolist()


@pytest.mark.kernels
@pytest.mark.parametrize("n", [200, 2000, 50_000])
def test_bayes_leaves_no_slivers(n):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        y = rng.integers(0, 2, n)
        x = rng.normal(2 * y, 1)
        assert cuts(BayesDiscretizer(), x, y) == [pytest.approx(1, abs=3 / n**0.25)]
        assert np.log(cuts(BayesDiscretizer(), np.exp(5 * x), y)).tolist() == [pytest.approx(5, abs=15 / n**0.25)]
        assert cuts(BayesDiscretizer(), rng.normal(size=n), y) == []
        assert cuts(BayesDiscretizer(), rng.normal(0, 1 + 5 * y), y) == pytest.approx([-1.9, 1.9], abs=6 / n**0.25)


def test_bayes_counts_tied_rows():
    x, y = np.repeat([0, 0, 1, 1], [8000, 100, 300, 900]), np.repeat([0, 1, 0, 1], [8000, 100, 300, 900])
    assert cuts(BayesDiscretizer(), x, y) == [0.5]


@pytest.mark.parametrize("kind", [MDLPDiscretizer, BayesDiscretizer])
@pytest.mark.parametrize(
    "pair", [(1700000001, 1700000002), (1e-9, 3e-9), (1 + 2**-52, 1 + 2**-51), (1e308, 1.6e308), (-1e308, 1e308)]
)
def test_any_two_values_are_told_apart(kind, pair):
    X, y = np.repeat(pair, 10)[:, None], np.repeat([0, 1], 10)
    assert kind().fit_transform(X, y).ravel().tolist() == y.tolist()


@pytest.fixture
def mixed():
    size = np.where(np.arange(40) == 3, np.nan, np.arange(40))
    columns = {"size": size, "name": ["O'Hare", None] * 20, "day": pd.date_range("2020-01-01", periods=40)}
    return pd.DataFrame(columns, index=np.arange(40) * 2), np.arange(40) >= 20


@pytest.mark.parametrize("kind", [MDLPDiscretizer, BayesDiscretizer])
def test_missing_values_and_text_pass_through(kind, mixed, tmp_path):
    X, y = mixed
    fastmine.save(kind(encode="label").set_output(transform="pandas").fit(X, y), tmp_path / "model")
    query = X.assign(name=["unseen", None] * 20)
    out = fastmine.load(tmp_path / "model").transform(query[["day", "name", "size"]])
    pd.testing.assert_series_equal(out["name"], query["name"])
    assert out["size"].cat.categories.tolist() == ["(-inf, 19.5]", "(19.5, inf)"]
    assert out["size"].isna().equals(X["size"].isna())
    assert out["day"].iloc[0] == "(-inf, 2020-01-20 12:00:00]"
    assert kind().fit_transform(X, y)[38].tolist() == [1, "O'Hare", 1]
    assert kind(encode="label").set_output(transform="polars").fit_transform(X, y).row(38)[0] == "(19.5, inf)"


def test_the_choice_of_output_outlasts_cloning_and_overrides_the_global_one(mixed):
    chosen = clone(MDLPDiscretizer(encode="label").set_output(transform="pandas").set_output())
    assert chosen.fit_transform(*mixed)["size"].dtype == "category"
    with config_context(transform_output="pandas"):
        assert MDLPDiscretizer(encode="label").fit_transform(*mixed)["size"].dtype == "category"
        assert isinstance(chosen.set_output(transform="default").fit_transform(*mixed), np.ndarray)


@pytest.mark.parametrize(
    ("discretizer", "message"),
    [
        (MDLPDiscretizer(max_intervals=1), "max_intervals"),
        (MDLPDiscretizer(encode="onehot"), "encode"),
        (BayesDiscretizer(step=0), "step"),
        (BayesDiscretizer(step=1e-9), "column 'size'.*limit"),
    ],
)
def test_refusals(discretizer, message, mixed):
    with pytest.raises(ValueError, match=message):
        discretizer.fit(*mixed)


def test_command(mixed, tmp_path):
    X, y = mixed
    X.assign(id=range(40), big=[None, *y[1:]]).to_csv(tmp_path / "in.csv", index=False)
    result = CliRunner().invoke(main, ["discretize", str(tmp_path / "in.csv"), "-t", "big", "--keep", "id"])
    out = pd.read_csv(io.StringIO(result.stdout))
    assert list(out) == [*X, "id", "big"]
    assert out["size"][[0, 39]].tolist() == ["(-inf, 19.5]", "(19.5, inf)"]
    assert out["id"].tolist() == list(range(40))
    assert "size: (-inf, 19.5] (19.5, inf)" in result.stderr


def test_command_keeps_numbered_classes_and_refuses_other_formats(tmp_path):
    (tmp_path / "in.csv").write_text("x,k\n1,0\n2,\n3,1\n")
    command = ["discretize", str(tmp_path / "in.csv"), "-t", "k"]
    assert [line.rpartition(",")[2] for line in CliRunner().invoke(main, command).stdout.splitlines()] == [
        *"k0",
        "",
        "1",
    ]
    assert "not written as .arff" in CliRunner().invoke(main, [*command, "-o", str(tmp_path / "out.arff")]).stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [MDLPDiscretizer, BayesDiscretizer])
def test_frames_come_out_as_scikit_learn_asks(kind):
    estimator_checks.check_set_output_transform_pandas(kind.__name__, kind())
    estimator_checks.check_transformer_get_feature_names_out_pandas(kind.__name__, kind())
