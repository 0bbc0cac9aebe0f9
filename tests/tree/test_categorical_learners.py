"""What holds for all the learners that work on categories and intervals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastmine
from fastmine import CHAIDClassifier, ID3Classifier, ID4Classifier, ID5RClassifier, PrismClassifier
from fastmine.cli import main

KINDS = [ID3Classifier, CHAIDClassifier, PrismClassifier, ID4Classifier, ID5RClassifier]


@pytest.fixture
def tennis():
    return fastmine.datasets.load_play_tennis()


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


@pytest.mark.parametrize("name", ["id3", "chaid", "prism", "id4", "id5r"])
def test_command_line(name, tennis, tmp_path):
    X, y = tennis
    file, model = str(tmp_path / "tennis.csv"), str(tmp_path / "model")
    pd.concat([X.assign(play=y)] * 30).to_csv(file, index=False)
    assert CliRunner().invoke(main, ["fit", file, "-t", "play", "-m", name, "-o", model]).exit_code == 0
    assert "Outlook = Overcast: Yes" in CliRunner().invoke(main, ["show", model]).stdout
    assert CliRunner().invoke(main, ["predict", model, file]).stdout.split()[1:15] == list(y)


@pytest.mark.kernels
@pytest.mark.parametrize("kind", [ID3Classifier, CHAIDClassifier, PrismClassifier])
def test_threads_and_row_order_change_nothing(kind):
    X, y = fastmine.datasets.make_agrawal(16_000, 4, flip=0.02, random_state=0)
    assert kind(n_jobs=1).fit(X, y).to_text() == kind(n_jobs=3).fit(X[::-1], y[::-1]).to_text()
