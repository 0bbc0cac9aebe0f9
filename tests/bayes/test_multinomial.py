import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.naive_bayes import MultinomialNB

import fastmine
from fastmine import NaiveBayesClassifier
from fastmine.bayes import multinomial
from fastmine.reference.naive_bayes import multinomial_joint_log_probabilities

pytestmark = pytest.mark.kernels


def documents(n_classes=3, n_rows=200):
    rng = np.random.default_rng(n_classes)
    y = np.arange(n_rows) % n_classes
    return rng.poisson(rng.exponential(0.2, (n_classes, 150))[y]), y


@pytest.mark.parametrize("n_classes", [1, 2, 4, 5, 11])
def test_agrees_with_the_reference(n_classes, monkeypatch):
    monkeypatch.setattr(multinomial, "_TASK_VALUES", 500)
    counts, y = documents(n_classes)
    X, weights = np.where(np.eye(200, 150), np.nan, counts), np.arange(200) % 7 / 3
    model = NaiveBayesClassifier(alpha=0.3).fit(sparse.csr_array(X), y, weights)
    expected = multinomial_joint_log_probabilities(X, y, weights, X, alpha=0.3)
    for rows in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(model.predict_joint_log_proba(rows), expected)
    np.testing.assert_allclose(model.explain(X[:5]).groupby("row").sum(), expected[:5])


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix])
@pytest.mark.parametrize("dtype", [int, bool, np.float32])
def test_sparse_counts_give_scikit_learns_model(form, dtype):
    counts, y = documents()
    X = form(counts.astype(dtype))
    ours, theirs = NaiveBayesClassifier().fit(X, y), MultinomialNB().fit(counts.astype(dtype) * 1.0, y)
    np.testing.assert_allclose(ours.feature_log_prob_, theirs.feature_log_prob_)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)


def test_batches_add_up_and_survive_saving(tmp_path):
    counts, y = documents()
    X, order = sparse.csr_array(counts), np.argsort(-y)
    fastmine.save(NaiveBayesClassifier().partial_fit(X[order[:50]], y[order[:50]]), tmp_path / "model")
    model = fastmine.load(tmp_path / "model").partial_fit(counts[order[50:]], y[order[50:]])
    np.testing.assert_allclose(model.predict_proba(X), NaiveBayesClassifier().fit(X, y).predict_proba(X))
    assert model.to_text().endswith("... and 50 rarer columns")


def test_a_matrix_too_large_to_be_dense_is_learnt_and_evaluated():
    y = np.arange(20_000) % 2
    X = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), y * 99_999)), (len(y), 100_000))
    assert NaiveBayesClassifier().fit(X, y).partial_fit(X, y).score(X, y) == 1
    assert fastmine.evaluate(NaiveBayesClassifier(), X, y, folds=3).score == 1


def test_a_frame_of_counts_is_matched_by_name():
    counts, y = documents()
    X = pd.DataFrame(counts).add_prefix("word")
    model = NaiveBayesClassifier(numeric="multinomial").partial_fit(X[:9], y[:9]).partial_fit(X.iloc[9:, ::-1], y[9:])
    np.testing.assert_allclose(model.predict_proba(X.iloc[:, ::-1]), MultinomialNB().fit(X, y).predict_proba(X))
    with pytest.raises(ValueError, match="only counts, and column 'town'"):
        model.fit(X.assign(town="Lima"), y)


def test_sparse_measurements_get_gaussians():
    counts, y = documents()
    for model, X in [(NaiveBayesClassifier(), -counts), (NaiveBayesClassifier(numeric="gaussian"), counts)]:
        np.testing.assert_array_equal(model.fit(sparse.csr_array(X), y).theta_, NaiveBayesClassifier().fit(X, y).theta_)


def test_without_smoothing_an_impossible_row_gets_the_priors():
    model = NaiveBayesClassifier(alpha=0).fit(sparse.csr_array([[1, 0], [1, 0], [0, 2]]), [0, 0, 1])
    np.testing.assert_allclose(model.predict_proba([[3, 0], [1, 1]]), [[1, 0], [2 / 3, 1 / 3]])


@pytest.mark.parametrize(
    ("value", "column", "message"),
    [(-1, 1, "'x1' holds -1 in row 1"), (np.inf, 1, "'x1' holds infinity in row 1"), (1, -7, "outside its columns")],
)
def test_a_faulty_value_is_named(value, column, message):
    model = NaiveBayesClassifier().fit(sparse.csr_array(np.eye(2)), [0, 1])
    faulty = sparse.csr_array(np.eye(2))
    faulty.data[1], faulty.indices[1] = value, column
    with pytest.raises(ValueError, match=message):
        model.predict(faulty)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(faulty, [0, 1])
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict(faulty[:1, :1])
