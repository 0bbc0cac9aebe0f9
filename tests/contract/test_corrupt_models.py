"""A model file with a wrong part gives a clear error or a working model. FASTMINE_FUZZ=50 tries fifty times as many."""

import functools

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import ClassifierMixin

import fastmine
from fastmine import genetic
from fastmine.files.models.format import ModelFileError
from tests.contract.children import EFFORT, faults_among, is_refusal
from tests.contract.model_files import corrupted, open_up, seal
from tests.contract.subjects import Subject, held_to

pytestmark = pytest.mark.kernels
SHOWS = ["__repr__", "_repr_html_", "to_text", "to_rules", "to_dot", "to_sql", "summary", "forecast_interval"]
READS = ["predict", "apply", "decision_path", "kneighbors", "radius_neighbors", "predict_interval", "log_likelihood"]


def refusals_of(uses):
    """The errors that fastmine itself raises. Any other is a fault."""
    refusals = []
    for use in uses:
        try:
            use()
        except (ValueError, TypeError) as error:
            if not is_refusal(error):
                raise
            refusals.append(error)
    return refusals


def use_all(model, subject, X, y):
    """Does all that the model offers. Returns the refusals."""
    uses = [lambda: subject.answer(model, X), lambda: getattr(model, "feature_importances_", None)]
    uses += [getattr(model, name) for name in SHOWS if hasattr(model, name)]
    given = dict.fromkeys(READS, (X,)) | {"explain": (X[:1],), "sample": (5,), "partial_fit": (X, y)}
    if hasattr(model, "expected_value_"):
        given["shap_values"] = (X[:3],)
    elif hasattr(model, "estimators_"):  # an ensemble explains itself by Shapley values, and this one has none
        del given["explain"]
    uses += [functools.partial(getattr(model, name), *given[name]) for name in given if hasattr(model, name)]
    if hasattr(model, "pruned") and not isinstance(model, fastmine.ModelTreeRegressor):
        uses += [lambda: model.pruned("cost_complexity", alpha=0.01), lambda: model.pruned("reduced_error", X, y)]
        if isinstance(model, ClassifierMixin):
            uses += [lambda: model.pruned("pessimistic"), lambda: model.pruned("mdl")]
    return refusals_of(uses)


def assert_no_faults(path, name, use):
    """Corrupts the file at `path` in many ways, and calls `use` on what still loads. Only that may refuse."""
    sound = seal(open_up(path.read_bytes()))
    assert sound[32:].replace(b" ", b"") == path.read_bytes()[32:].replace(b" ", b"")
    assert use(fastmine.load(path)) == []  # which also leaves the child nothing to compile

    def attempt(data):
        path.write_bytes(data)
        try:
            model = fastmine.load(path)
        except ModelFileError as error:
            return repr(error.__cause__) if isinstance(error.__cause__, MemoryError) else None
        use(model)
        return None

    faults = faults_among(list(corrupted(sound, 12 * EFFORT, seed=[EFFORT, *name.encode()])), attempt)
    assert not faults, faults


@held_to()
def test_a_wrong_part_gives_an_error_or_a_working_model(subject, tmp_path):
    fastmine.save(subject.fitted, tmp_path / "model")
    X, y = subject.table(20)
    assert_no_faults(tmp_path / "model", str(subject), lambda model: use_all(model, subject, X, y))


@pytest.mark.parametrize(
    ("name", "member"), [("AdaBoostClassifier", "C45Classifier"), ("BaggingRegressor", "ModelTreeRegressor")]
)
def test_corrupt_ensembles_of_other_trees(name, member, tmp_path):
    subject = Subject(name, {"estimator": Subject(member).make(), "n_estimators": 2})
    test_a_wrong_part_gives_an_error_or_a_working_model(subject, tmp_path)


def test_corrupt_sparse_neighbours(tmp_path):
    X, subject = sparse.random(60, 3000, 0.003, "csr", random_state=0), Subject("KNeighborsRegressor")
    fastmine.save(subject.fit(X, np.arange(60)), tmp_path / "model")
    assert b"SparseRows" in (tmp_path / "model").read_bytes()
    assert_no_faults(tmp_path / "model", "sparse", lambda model: use_all(model, subject, X, None))


@pytest.mark.parametrize("encoding", [genetic.Permutation(6), genetic.Bits(70), genetic.Symbolic(["abc"] * 4)])
def test_a_corrupt_checkpoint(encoding, tmp_path):
    def run(generations, path):
        algorithm = genetic.GeneticAlgorithm(encoding, population_size=8, generations=generations, random_state=0)
        algorithm.minimize(lambda point: len(set(point[:3])), checkpoint=path, resume=True)

    def resume(checkpoint):
        fastmine.save(checkpoint, tmp_path / "resumed")
        return refusals_of([lambda: run(4, tmp_path / "resumed")])

    run(2, tmp_path / "run")
    assert_no_faults(tmp_path / "run", type(encoding).__name__, resume)
