"""The largest and smallest values, in the data and in the parameters, give a model or a clear error."""

import re

import numpy as np
import pytest

from tests.contract.children import faults_among, is_refusal
from tests.contract.subjects import held_to, predicts_numbers, takes_weights

pytestmark = pytest.mark.kernels
TOP = np.finfo(float).max
ENDLESS = {"generations", "n_steps"}  # asking for so many is no mistake


def fault_of(subject, model, cause, X, y, **options):
    """An error must be fastmine's own, and must name its `cause`, which is a pattern."""
    try:
        answer = subject.answer(subject.fit(X, y, model, **options), X)
        getattr(model, "to_text", str)()
    except (ValueError, TypeError) as error:
        if not (is_refusal(error) and re.search(cause, str(error))):
            raise
        return None
    if not hasattr(model, "transform") and np.isnan(answer[-1]).any():
        return "the answer is NaN"
    return None


@held_to("numbers")
def test_extreme_data(subject):
    assert len(subject.expected)  # so that the child has nothing to compile
    X, y = subject.table(60)
    signs, steps = np.where(np.arange(60) % 2, 1, -1), np.arange(60)
    columns = {"huge": signs * TOP, "spread": signs * 10.0 ** (steps * 10 - 290), "tiny": steps * 5e-324}
    columns["adjacent"] = 1 + steps % 3 * np.finfo(float).eps
    cases = [
        (f"a {name} column", {"cause": "'size'", "X": X.assign(size=values), "y": y})
        for name, values in columns.items()
    ]
    if predicts_numbers(subject.make()):
        cases += [
            (f"a {name} target", {"cause": r"\by\b|target", "X": X, "y": values}) for name, values in columns.items()
        ]
    if takes_weights(subject.make()):
        weighted = {"cause": "weight", "X": X, "y": y}
        cases += [(f"{name} weights", weighted | {"sample_weight": abs(columns[name])}) for name in columns]
    faults = faults_among(cases, lambda given: fault_of(subject, subject.make(), **given))
    assert not faults, faults


@held_to("parameters")
def test_extreme_parameters(subject):
    assert len(subject.expected)
    X, y = subject.table(60)
    names = sorted(subject.make().get_params(deep=False).keys() - ENDLESS)
    cases = [(f"{name}={value}", (name, value)) for name in names for value in (2**62, 2**70, 1e308, 5e-324)]

    def attempt(setting):
        name, value = setting
        return fault_of(subject, subject.make(**{name: value}), name, X, y)

    faults = faults_among(cases, attempt)
    assert not faults, faults
