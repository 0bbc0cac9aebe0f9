import numpy as np
import pytest

from fastmine.core import parameters

CHECKS = {
    "choice": (lambda value: parameters.choice("p", value, ("a", None)), ["a", None], ["A", 1, ["a"], np.ones(2)]),
    "flag": (lambda value: parameters.flag("p", value), [True, np.False_], [1, "yes", None]),
    "integer": (lambda value: parameters.integer("p", value, 1), [1, np.uint8(3)], [0, 2.0, True, "2", None]),
    "number": (lambda value: parameters.number("p", value, 0), [0, np.float32(2)], [-1, np.nan, np.inf, 10**400, True]),
    "open range": (lambda value: parameters.number("p", value, 0, 1, strict=True), [0.5], [0, 1, 2]),
}


@pytest.mark.parametrize("name", CHECKS)
def test_checks_return_good_values_and_name_bad_ones(name):
    check, good, bad = CHECKS[name]
    assert [check(value) for value in good] == good
    for value in bad:
        with pytest.raises(parameters.ParameterError, match=r"p must be .*, not "):
            check(value)


@pytest.mark.parametrize("make", [int, np.random.RandomState, np.random.default_rng])
def test_seeds_repeat(make):
    assert parameters.seed(make(1)) == parameters.seed(make(1)) != parameters.seed(make(2))


def test_no_seed_differs_each_time_and_a_wrong_one_is_refused():
    assert parameters.seed(None) != parameters.seed(None)
    for wrong in (-1, 0.5, "1"):
        with pytest.raises(ValueError, match="random_state"):
            parameters.seed(wrong)
