import json

import pytest
from click.testing import CliRunner

import fastmine
from fastmine.cli import compare, foreign, main
from fastmine.evaluation import folds


@pytest.fixture
def loans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = fastmine.datasets.make_agrawal(300, 2, random_state=0)
    X.assign(repaid=y).to_csv("loans.csv", index=False)
    X.assign(good=y)[:150].to_csv("early.csv", index=False)
    return fastmine.read_table("loans.csv")


def run(line, code=0):
    result = CliRunner().invoke(main, ["compare", *line.split()])
    assert result.exit_code == code, result.output
    return result


def scores(line):
    return {model["model"]: model["score"] for model in json.loads(run(f"{line} --json").stdout)["models"]}


@pytest.mark.parametrize("target", ["repaid", "salary"])
def test_the_default_models_score_as_in_python(loans, target):
    expected = fastmine.compare(None, loans.drop(columns=target), loans[target], 3)
    assert not expected.errors
    assert scores(f"loans.csv --target {target} --folds 3") == expected.table["score"].to_dict()


def test_models_with_settings_and_anyones_classes(loans):
    X, y = loans.drop(columns=["repaid", "zipcode"]), loans["repaid"]
    model = fastmine.DecisionTreeClassifier(max_depth=2, criterion="entropy")
    expected = fastmine.evaluate(model, X, y, "holdout", test_size=2, groups=loans["zipcode"], random_state=3)
    names = "tree:max_depth=2,criterion=entropy", "sklearn.naive_bayes.GaussianNB:var_smoothing=0.1"
    found = scores(
        f"loans.csv -t repaid -m {names[0]} -m {names[1]} --method holdout --test-size 2 --group zipcode --seed 3"
    )
    assert set(found) == {*names, "baseline"}
    assert found[names[0]] == expected.score


def test_a_model_that_fails_is_shown(loans):
    text = run("loans.csv -t repaid -m tree -m linear -m tree:max_depth=0").stdout
    assert "linear failed. TypeError: LinearRegression does regression" in text
    assert "max_depth must be" in text
    assert "nan" not in text.lower()
    assert "Every model failed" in run("loans.csv -t repaid -m tree:max_depth=0", 1).output


def test_the_target_sets_the_task_unless_no_model_does_it(loans):
    assert "c45 failed. TypeError" in run("loans.csv -t salary -m tree -m c45 --folds 2").stdout
    assert "regression (the models do nothing else)" in run("loans.csv -t elevel -m linear --folds 2").stderr


def test_workers_give_the_same_scores(loans):
    distributed = pytest.importorskip("distributed")
    line = "loans.csv -t repaid -m tree --folds 2 --jobs 2"
    expected = scores(line)
    assert scores(f"{line} --backend loky") == expected
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, scheduler_kwargs=no_dashboard) as cluster:
        assert scores(f"{line} --scheduler {cluster.scheduler_address}") == expected
        assert cluster.scheduler.n_tasks > 0
        assert "cannot go with" in run(f"{line} --scheduler {cluster.scheduler_address} --backend loky", 2).output
    assert scores(f"{line} --jobs 1 --backend dask") == expected


def test_several_files(loans):
    found = json.loads(run("loans.csv early.csv -t repaid -t good -m tree --json").stdout)
    assert {name: one["rows"] for name, one in found["data_sets"].items()} == {"loans.csv": 300, "early.csv": 150}
    assert found["best"] == "tree"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("loans.csv -t repaid -m forrest", "no model 'forrest'"),
        ("loans.csv -t repaid -m nowhere.Model", "cannot be imported"),
        ("loans.csv -t repaid -m A=tree -m A=c45", "would be called 'A'"),
        ("loans.csv -t repaid -m math.pi", "not a class"),
        ("loans.csv -t repaid -m sklearn.svm.SVC:gama=1", "Did you mean gamma"),
        ("loans.csv -t repaid -m sklearn.pipeline.Pipeline", "without defaults"),
        ("loans.csv -t repaid -t age", "once for each"),
        ("loans.csv early.csv -t repaid -t salary", "Compare them apart"),
    ],
)
def test_mistakes(loans, line, message):
    assert message in run(line, 2).output


def test_the_help_lists_every_method():
    assert [name.replace("-", "_") for name in compare.METHODS] == list(folds._METHODS)


@pytest.mark.filterwarnings("always")
def test_the_folds_do_not_warn_of_a_dependent_column(loans):
    loans.assign(months=12 * loans.age).to_csv("twice.csv", index=False)
    assert "Warning" not in run("twice.csv -t salary -m linear").output


def test_a_study_writes_its_table_and_resumes(loans, tmp_path):
    line = "loans.csv early.csv -t repaid -t good -m sklearn.naive_bayes.GaussianNB --folds 2 --scoring F1,accuracy"
    printed = run(f"{line} --checkpoint folds.db --save study.json --table scores.tex").stdout
    study = fastmine.load_study("study.json")
    assert printed.startswith(study.summary())
    assert (study.scoring, study.to_latex()) == ("F1", (tmp_path / "scores.tex").read_text())
    assert json.loads(run(f"{line} --checkpoint folds.db --json").stdout) == study.to_dict()  # with the same times
    assert "would overwrite" in run(f"{line} --table loans.csv", 2).output
    assert "would overwrite" in run(f"{line} --checkpoint loans.csv", 2).output


def test_any_parameter_of_another_library(loans):
    pytest.importorskip("lightgbm")
    names = [f"lightgbm.LGBMClassifier:n_estimators=9,n_jobs=1{more}" for more in ("", ",min_data_in_leaf=999")]
    found = scores(f"loans.csv -t repaid --folds 2 -m {names[0]} -m {names[1]}")
    assert found[names[0]] > found[names[1]] == found["baseline"]
    assert "does not list min_data_in_leaf" in run(f"loans.csv -t repaid --folds 2 -m {names[1]}").stderr


def test_a_parameter_may_be_a_model():
    settings = ["estimator=sklearn.neural_network.MLPClassifier", "estimator__hidden_layer_sizes=(3,4)"]
    assert foreign.build("sklearn.multiclass.OneVsRestClassifier", settings).estimator.hidden_layer_sizes == (3, 4)


def test_labels_and_pipelines(loans):
    scaled = "sklearn.preprocessing.StandardScaler+sklearn.svm.SVC:C=9"
    found = scores(f"loans.csv -t repaid --folds 2 -m Scaled={scaled} -m Raw=sklearn.svm.SVC:C=9")
    assert found["Scaled"] > found["Raw"]
    assert foreign.build(*compare._parse(scaled))[-1].C == 9


def test_a_warning_of_every_fold_is_shown_once(loans, recwarn):
    assert run("loans.csv -t repaid -m sklearn.svm.SVC:max_iter=1 --folds 3").stderr.count("Warning: Solver") == 1
