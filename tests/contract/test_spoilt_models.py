"""A model file with a wrong part gives a clear error or a working model. FASTMINE_FUZZ=50 tries fifty times as many."""

import contextlib
import functools

import fastmine
from tests.contract.children import EFFORT, faults_among
from tests.contract.model_files import open_up, seal, spoilt
from tests.contract.subjects import assert_same, held_to

SHOWS = ["__repr__", "_repr_html_", "to_text", "to_rules", "to_dot", "to_sql", "summary", "forecast_interval", "pruned"]
READS = ["predict", "apply", "decision_path", "kneighbors", "radius_neighbors", "predict_interval", "log_likelihood"]


def use(model, subject, X, y):
    """Does all that the model offers. It may refuse."""
    uses = [lambda: subject.answer(model, X), lambda: getattr(model, "feature_importances_", None)]
    uses += [getattr(model, name) for name in SHOWS if hasattr(model, name)]
    given = dict.fromkeys(READS, (X,)) | {"explain": (X[:1],), "sample": (5,), "partial_fit": (X, y)}
    uses += [functools.partial(getattr(model, name), *given[name]) for name in given if hasattr(model, name)]
    for each in uses:
        with contextlib.suppress(ValueError, TypeError):
            each()


@held_to()
def test_a_wrong_part_gives_an_error_or_a_working_model(subject, tmp_path):
    path, (X, y) = tmp_path / "model.fm", subject.table(20)
    fastmine.save(subject.fitted, path)
    sound = path.read_bytes()
    path.write_bytes(seal(open_up(sound)))
    assert_same(subject.answer(fastmine.load(path), subject.table()[0]), subject.expected)
    use(fastmine.load(path), subject, X, y)  # so that the child has nothing to compile

    def attempt(data):
        path.write_bytes(data)
        try:
            model = fastmine.load(path)
        except ValueError as error:
            return repr(error.__cause__) if isinstance(error.__cause__, MemoryError) else None
        return use(model, subject, X, y)

    faults = faults_among(list(spoilt(sound, 20 * EFFORT, seed=[EFFORT, *str(subject).encode()])), attempt)
    assert not faults, faults
