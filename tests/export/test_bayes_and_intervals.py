import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastmine as fm
from tests.export.cases import LABELS, X
from tests.export.test_ensembles import assert_sql_agrees, rows


@pytest.mark.parametrize("options", [{}, {"numeric": "mdl"}, {"alpha": 0, "priors": [0, 0.5, 0.5]}])
def test_naive_bayes(database, options):
    assert_sql_agrees(database, fm.NaiveBayesClassifier(**options).fit(X, LABELS), rows())


def test_the_priors_stand_where_every_class_is_ruled_out(database):
    table = pd.DataFrame({"a": list("xxyyy"), "b": list("uuvvv"), "c": [-1.0, 1, -2, 0, 2]})
    model = fm.NaiveBayesClassifier(alpha=0).fit(table, [0, 0, 1, 1, 1])
    assert_sql_agrees(database, model, table.assign(b=list("vuuvv"), c=[0, 1e200, 1, 5e-324, -1e200]))


@pytest.mark.parametrize("alpha", [0, 1])
def test_counts(database, alpha):
    counts = np.random.default_rng(0).poisson(0.3, (60, 8)).astype(float)
    model = fm.NaiveBayesClassifier(alpha=alpha).fit(sparse.csr_array(counts[:20]), np.arange(20) % 3)
    counts[::7, 2] = np.nan
    found = database.select(model.to_sql(database.dialect, probability_of=1), pd.DataFrame(counts).add_prefix("x"))
    np.testing.assert_allclose(found, model.predict_proba(counts)[:, 1], atol=1e-14)


def test_identifiers_stay_out_of_the_sql(database):
    table = X[["real"]].assign(email=pd.array([f"{number}@example.org" for number in range(len(X))], "string"))
    model = fm.NaiveBayesClassifier().fit(table, LABELS)
    assert "example.org" not in model.to_sql(database.dialect)
    assert_sql_agrees(database, model, table)


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="100,000 columns, and the limit is 1,600"):
        fm.NaiveBayesClassifier().fit(sparse.eye_array(2, 100_000), [0, 1]).to_sql()


@pytest.mark.parametrize("cutter", [fm.MDLPDiscretizer(), fm.BayesDiscretizer(encode="label", merge=False)])
def test_discretisers(database, cutter):
    cuts = cutter.set_output(transform="pandas").fit(X, LABELS).cut_points_[0]
    table = rows().astype({"code": "Int64"})  # as a categorical, pandas would give it to SQLite as text
    table.iloc[: 2 * len(cuts), 0] = [*cuts, *np.nextafter(cuts, np.inf)]
    expected = cutter.transform(table).astype(object)
    expected = expected.where(expected.notna(), None).to_numpy().tolist()
    assert list(map(list, database.select_rows(cutter.to_sql(database.dialect), table))) == expected
