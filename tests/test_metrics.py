import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from fastmine.metrics import regression_report, relative_absolute_error, relative_squared_error

TRUTH, PREDICTED = np.array([2, 4, 5, 4, 5]), 2.2 + 0.6 * np.arange(1, 6)


def test_the_worked_example():
    expected = {"MAE": 0.64, "MSE": 0.48, "RMSE": 0.48**0.5, "RSE": 0.4, "RAE": 0.8}
    assert regression_report(TRUTH, PREDICTED).to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_relative_errors_have_no_unit(scale):
    assert relative_squared_error(TRUTH * scale, PREDICTED * scale) == pytest.approx(0.4)
    assert relative_absolute_error(TRUTH * scale, PREDICTED * scale) == pytest.approx(0.8)


def test_weights_match_scikit_learn():
    weights = {"sample_weight": [0, 1, 2, 0.5, 3]}
    scores = metrics.mean_absolute_error, metrics.mean_squared_error, metrics.r2_score
    mae, mse, r2 = (score(TRUTH, PREDICTED, **weights) for score in scores)
    report = regression_report([1e300, *TRUTH[1:]], PREDICTED, **weights)
    assert_allclose(report[["MAE", "MSE", "RSE"]], [mae, mse, 1 - r2])


def test_baselines():
    assert relative_absolute_error(TRUTH, PREDICTED, baseline=0) == pytest.approx(3.2 / 20)
    assert relative_squared_error(TRUTH, PREDICTED, baseline=PREDICTED) == pytest.approx(1)
    assert relative_squared_error([0.1] * 3, [0.1] * 3) == 0
    assert relative_squared_error([0.1] * 3, [0.2] * 3) == np.inf


@pytest.mark.parametrize(
    ("truth", "predicted", "message"), [([], [], "lengths"), ([1], [1, 2], "lengths"), ([1], [np.nan], "y_pred")]
)
def test_bad_input_is_named(truth, predicted, message):
    with pytest.raises(ValueError, match=message):
        regression_report(truth, predicted)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["y_true", "y_pred", "baseline"])
def test_a_value_that_is_not_finite_is_named(name, fault):
    given = {"y_true": [1.0, 2, 3], "y_pred": [1.0, 2, 4], "baseline": [2.0, 2, 2]} | {name: [1, fault, 3]}
    for measure in (relative_squared_error, relative_absolute_error, regression_report):
        with pytest.raises(ValueError, match=f"{name} is missing"):
            measure(**given)
