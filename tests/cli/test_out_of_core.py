import io
import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastmine
from fastmine.cli import experiment, main
from fastmine.files.batches.resources import open_resources
from fastmine.files.batches.sources import TableSource
from fastmine.out_of_core.study import generating
from fastmine.out_of_core.study.plot import draw
from fastmine.out_of_core.study.tables import Sampled
from fastmine.table import encode


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_generate_writes_the_rows_of_make_agrawal(name, monkeypatch):
    monkeypatch.setattr(generating, "GROUP_CELLS", 5000)
    run(f"generate -n 2.5k --function 2 --flip 0.1 --noise 0.05 --seed 4 --columns 11 -o {name}")
    X, y = fastmine.datasets.make_agrawal(2500, 2, flip=0.1, noise=0.05, random_state=4)
    frame = fastmine.read_table(name)
    assert list(frame) == [*X, "noise1", "noise2", "group"]
    np.testing.assert_array_equal(frame[list(X)].to_numpy(float), X.to_numpy(float))
    assert frame["group"].tolist() == y.tolist()


@pytest.mark.parametrize("model", ["sliq", "sprint"])
def test_fit_and_predict_within_a_limit(model):
    run("generate -n 3000 --flip 0.05 -o a.csv")
    options = "a.csv -t GROUP -p max_depth=5 --drop hyears --type car=text --prune mdl"
    run(f"fit {options} -o whole.fm")
    assert "20 categories" in run(f"fit {options} -m {model} --memory-limit 1MB -o streamed.fm").output
    assert fastmine.load("streamed.fm").to_text() == fastmine.load("whole.fm").to_text()
    whole = run("predict whole.fm a.csv --probabilities --keep age").stdout
    assert run("predict streamed.fm a.csv --probabilities --keep age --memory-limit 1MB").stdout == whole
    assert len(pd.read_csv(io.StringIO(whole))) == 3000


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("fit a.parquet -t group -m sliq --memory-limit 9KB -o m.fm", 1, "Raise it to at least"),
        ("fit a.parquet -t group -m knn --memory-limit 1GB -o m.fm", 2, "but not knn"),
        ("fit a.parquet -t group -m sliq --prune reduced_error -o m.fm", 2, "needs the rows in memory"),
        ("fit a.parquet -t group -m boosting --memory-limit 1GB --prune mdl -o m.fm", 2, "which boosting is not"),
        ("fit a.parquet -t loan -m linear --memory-limit 400KB -o m.fm", 1, "Raise it to at least"),
        ("fit a.parquet -t loan -m linear --memory-limit 1GB --plot m.png -o m.fm", 2, "Leave out --plot"),
        ("generate -n many -o b.csv", 2, "is no count"),
        ("generate -o b.txt", 1, "must end in .parquet or .csv"),
        ("experiment --columns 3 -o study", 1, "at least 9"),
        ("experiment a.parquet -o study", 2, "with --target"),
        ("experiment -t group -o study", 2, "--target is for a study of a FILE"),
        ("experiment a.parquet -t group --flip 0 -o study", 2, "--flip is for a study without"),
        ("experiment a.parquet -t salary -o study", 1, "holds many numbers"),
        ("experiment a.parquet -t group --rows 801 -o study", 2, "at most 800"),
        ("experiment a.parquet -t group --drop age --columns 9 -o study", 2, "at most 8"),
    ],
)
def test_refusals(line, code, message, tmp_path):
    run("generate -o a.parquet")
    assert message in run(line, code).output
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]


def test_experiment(tmp_path):
    (tmp_path / "scratch").mkdir()
    methods = ",".join(method for method in experiment.METHODS if method not in ("sliq", "rainforest"))
    run(
        f"experiment --rows 20k --columns 9 --memory-limit 4MB,1KB --workers 1 --max-depth 6 --methods {methods} "
        "--scratch-dir scratch -o study"
    )
    results = pd.read_csv("study/results.csv").set_index(["memory_limit", "method"])
    ample, refused = results.loc[4 << 20], results.loc[1 << 10].drop("memory")
    assert ample.loc["sprint", ["accuracy", "leaves"]].tolist() == ample.loc["memory", ["accuracy", "leaves"]].tolist()
    assert (ample["accuracy"] > 0.85).all()
    assert ample.loc["chunks", "leaves"] > ample.loc["memory", "leaves"]
    assert ample.loc["sampling", "accuracy"] != ample.loc["memory", "accuracy"]
    assert refused["error"].str.contains("too small").all()
    assert (tmp_path / "study" / "memory_limit.png").read_bytes().startswith(b"\x89PNG")
    assert not list((tmp_path / "scratch").iterdir())


def test_experiment_on_a_raw_file_with_repeats(tmp_path):
    random = np.random.default_rng(0)
    town, size = random.integers(2, size=9000), random.normal(size=9000)
    size[::9] = np.nan
    dear = np.where(np.isnan(size), town, size > 0) ^ (random.random(9000) < 0.02)
    frame = pd.DataFrame(
        {"group": size, "town": np.where(town, "Nice", "Metz"), "price": np.where(dear, "dear", "low")}
    )
    frame.sort_values("price").reset_index(drop=True).to_csv("homes.csv", index_label="id")
    line = "--rows 3k --memory-limit 8MB --workers 1 --max-depth 4 --methods memory,binning --repeats 2 -o study"
    assert "Left out the column 'id'" in run(f"experiment homes.csv -t price {line}").output
    results = pd.read_csv("study/results.csv")
    assert results[["repeat", "columns"]].to_numpy().tolist() == [[1, 2], [1, 2], [2, 2], [2, 2]]
    assert results["accuracy"].between(0.95, 0.995).all()
    assert results.groupby("method")["accuracy"].nunique().tolist() == [2, 2]
    bars = draw(results, "rows").axes[4].containers[0].lines[2][0].get_segments()[0][:, 1]
    assert bars == pytest.approx(sorted(100 * results["accuracy"][::2]))


def test_a_file_gives_exact_random_samples_apart_from_its_test_rows(tmp_path):
    table = encode(pd.DataFrame({"row": np.arange(5000), "odd": ["no", "yes", None, "yes"] * 1250}))
    with open_resources("64KB", None, 1) as resources:
        rows = Sampled(TableSource(table, np.arange(5000) % 2, np.arange(2), resources))
        for repeat in range(2):
            rows.write_test(tmp_path / f"test{repeat}.parquet", 2, repeat)
        rows.write_training(tmp_path / "all.parquet", 4000, 2, 0)
        rows.write_training(tmp_path / "some.parquet", 500, 1, 0)
    test, other, rest, some = (pd.read_parquet(f"{name}.parquet") for name in ("test0", "test1", "all", "some"))
    assert sorted([*test["x0"], *rest["x0"]]) == list(range(5000))
    assert (some.shape, set(some["x0"]) < set(rest["x0"])) == ((500, 2), True)
    assert abs(some["x0"].mean() - 2500) < 250
    assert 100 < len(set(test["x0"]) & set(other["x0"])) < 300
    assert rest["x1"].fillna("").tolist() == [["c0", "c1", "", "c1"][int(row) % 4] for row in rest["x0"]]


def test_experiment_on_dask():
    run("experiment --rows 6k --columns 9 --memory-limit 8MB --workers 2 --max-depth 3 --methods memory,dask -o study")
    memory, dask = pd.read_csv("study/results.csv").itertuples()
    assert (dask.accuracy, dask.leaves) == (memory.accuracy, memory.leaves)
    assert dask.bytes_moved > memory.bytes_moved


@pytest.mark.parametrize(("target", "task"), [("loan", "regression"), ("elevel", "classification")])
def test_a_limit_alone_picks_rainforest_and_the_task(target, task):
    run("generate -n 3000 -o a.parquet")
    run(f"fit a.parquet -t {target} -p max_depth=3 -o whole.fm")
    assert task in run(f"fit a.parquet -t {target} -p max_depth=3 --memory-limit 8MB -o streamed.fm").output
    assert fastmine.load("streamed.fm").to_text() == fastmine.load("whole.fm").to_text()


@pytest.mark.parametrize(
    ("target", "setting"), [("elevel", "subsample=0.8"), ("loan", "loss=quantile -p quantile=0.3")]
)
def test_boosting_within_a_limit(target, setting):
    X, _ = fastmine.datasets.make_agrawal(3000, random_state=0)
    X.assign(id=range(3000), **{target: X[target].mask(X.index % 10 == 0)}).to_csv("a.csv", index=False)
    options = f"a.csv -t {target} -m boosting -p max_iter=3 -p random_state=0 -p {setting} --drop-unlabelled"
    run(f"fit {options} -o whole.fm")
    output = run(f"fit {options} --memory-limit 16MB -o streamed.fm").output
    assert "Left out the column 'id'" in output
    assert "Left out 300 row(s)" in output
    assert run("predict streamed.fm a.csv").stdout == run("predict whole.fm a.csv").stdout


@pytest.mark.parametrize("n_rows", [500, 50_000])
@pytest.mark.parametrize(("model", "target"), [("naive-bayes", "group"), ("linear", "loan")])
def test_partial_fit_within_a_limit(model, target, n_rows):
    """The file is sorted by its classes, and its last row has a category of its own."""
    X, y = fastmine.datasets.make_agrawal(n_rows, random_state=0)
    frame = X.assign(group=y, car="make " + X["car"].astype(str)).sort_values(["group", "car"], ignore_index=True)
    frame.loc[n_rows - 1, "car"] = "antique"
    frame.to_parquet("a.parquet", row_group_size=4000)
    run(f"fit a.parquet -t {target} -m {model} -o whole.fm")
    assert "Warning" not in run(f"fit a.parquet -t {target} -m {model} --memory-limit 16MB -o streamed.fm").output
    streamed, whole, X = fastmine.load("streamed.fm"), fastmine.load("whole.fm"), frame.drop(columns=target)
    assert streamed.to_text() == whole.to_text()
    method = "predict" if model == "linear" else "predict_proba"
    np.testing.assert_allclose(getattr(streamed, method)(X), getattr(whole, method)(X), rtol=1e-9)


def test_intervals_are_chosen_from_all_of_a_sorted_file():
    x = np.arange(60_000) / 1000
    pd.DataFrame({"x": x, "y": np.where(x // 10 % 2, "odd", "even")}).to_parquet("a.parquet", row_group_size=4000)
    run("fit a.parquet -t y -m naive-bayes -p numeric=mdl --memory-limit 8MB -o m.fm")
    np.testing.assert_allclose(fastmine.load("m.fm").cut_points_[0], [10, 20, 30, 40, 50], atol=0.05)
