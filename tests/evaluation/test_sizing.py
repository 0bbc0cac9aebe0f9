import threading

import numpy as np
import pytest

import fastmine as fm
from fastmine.evaluation import sizing

X, Y = fm.datasets.make_agrawal(400, 2, random_state=0)


@pytest.mark.parametrize(
    ("task", "shape", "n_trees", "max_samples", "has_knn"),
    [
        ("classification", (100_000, 784), 100, None, True),
        ("regression", (50_000, 9), 100, None, True),
        ("regression", (100_000, 9), 50, None, True),
        ("classification", (1_000_000, 9), 50, 200_000, True),
        ("regression", (10_000_000, 9), 25, 200_000, True),
        ("regression", (1_000_000, 30), 25, 200_000, False),
    ],
)
def test_the_default_models_suit_the_largest_table(task, shape, n_trees, max_samples, has_knn):
    models, note = sizing.default_models(task, [X, np.broadcast_to(0.0, shape)])
    assert (models["forest"].n_estimators, models["forest"].max_samples) == (n_trees, max_samples)
    assert ("knn" in models) == has_knn
    assert note is None if n_trees == 100 else f"n_estimators={n_trees}" in note and ("knn" in note) != has_knn


def test_a_comparison_tells_how_its_models_were_cut_down(monkeypatch, tmp_path):
    monkeypatch.setattr("fastmine.catalogue._USUAL", {"classification": ("forest",)})
    monkeypatch.setitem(sizing._FOREST_DRAWS, "classification", 900)
    monkeypatch.setattr(sizing, "_TREE_DRAWS", 300)
    result = fm.compare(None, X, Y, 3)
    assert result.note.startswith("For so many rows, forest has n_estimators=3 and max_samples=300.")
    assert result.note == result.to_dict()["note"]
    assert result.note in result.to_text()
    assert "max_samples=300" in result._repr_html_()
    named = fm.compare({"forest": fm.RandomForestClassifier(3, max_samples=300)}, X, Y, 3)
    assert named.note is None
    assert named.evaluations["forest"].score == result.evaluations["forest"].score
    fm.compare(None, [(X, Y), (X[:99], Y[:99])], method=3).save(tmp_path / "study.json")
    assert fm.load_study(tmp_path / "study.json").summary().count("max_samples=300") == 1


def test_folds_run_one_at_a_time_if_memory_is_short(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(5000, 9))
    both_alive, fitting_threads = threading.Barrier(2, timeout=60), []

    def wait_for_the_other(model, X, y):
        return both_alive.wait()

    def note_threads(model, X, y):
        fitting_threads.append(fm.core.threads.thread_count(model.n_jobs))
        return 0

    forest = fm.RandomForestRegressor(40, max_depth=1)
    monkeypatch.setattr(sizing, "usable_memory", lambda: 20 << 20)
    fm.evaluate(fm.RandomForestRegressor(2, max_depth=1), rows, rows[:, 0], 2, scoring=wait_for_the_other, n_jobs=2)
    fm.evaluate(forest, rows, rows[:, 0], 2, scoring=note_threads, n_jobs=2)
    assert fitting_threads == [2, 2]


def test_a_container_s_limit_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(sizing, "_CONTAINER_LIMITS", [tmp_path / "absent", tmp_path / "limit"])
    (tmp_path / "limit").write_text("max\n")
    assert sizing.usable_memory() > 1 << 20
    (tmp_path / "limit").write_text("1048576\n")
    assert sizing.usable_memory() == 1 << 20
