import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from fastmine.base import Estimator, all_or_nothing


class Means(Estimator):
    def __init__(self, n_jobs=None):
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X, failure=None):
        self.means_ = self._training_table(X).matrix(1).mean(axis=0)
        if failure:
            raise failure
        return self

    def transform(self, X):
        return self._query_table(X).matrix(1) - self.means_


FRAME = pd.DataFrame({"a": [1, 3], "b": ["x", "y"]})


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failed_fit_changes_nothing(failure):
    fresh, fitted = Means(), Means().fit(FRAME)
    for model in (fresh, fitted):
        with pytest.raises(failure):
            model.fit(np.ones((2, 5)), failure)
    with pytest.raises(NotFittedError, match="Means is not fitted"):
        fresh.transform(FRAME)
    assert fitted.transform(FRAME).tolist() == [[-1, -0.5], [1, 0.5]]


def test_a_new_fit_forgets_the_old_one():
    model = Means()
    assert not hasattr(model, "n_features_in_")
    assert model.fit(FRAME) is model
    assert pickle.loads(pickle.dumps(model)).feature_names_in_.tolist() == ["a", "b"]
    model.leftover_ = 1
    model.fit(np.ones((2, 5)))
    assert model.n_features_in_ == 5
    assert not hasattr(model, "feature_names_in_")
    assert not hasattr(model, "leftover_")
