import pytest
from sklearn.utils.estimator_checks import check_estimator

import fastmine

KINDS = [kind + task for kind in ("Bagging", "RandomForest", "AdaBoost") for task in ("Classifier", "Regressor")]
RANDOM = {f"check_sample_weight_equivalence_on_{data}_data": "rows are drawn at random" for data in ("dense", "sparse")}


@pytest.mark.parametrize("kind", KINDS)
def test_scikit_learns_checks(kind):
    excused = {} if kind == "AdaBoostClassifier" else RANDOM
    check_estimator(getattr(fastmine, kind)(n_estimators=6), expected_failed_checks=excused, on_skip=None)
