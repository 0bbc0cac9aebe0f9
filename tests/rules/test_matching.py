from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine.reference import genetic as reference
from fastmine.rules.matching import RuleMatcher
from fastmine.rules.rule_list import RuleList, ValueRange
from fastmine.table import Column, Schema, Table
from tests.files.test_released_models import RELEASES, fitted

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("n_rows", "n_rules"), [(1, 1), (70, 30), (8300, 140)])
def test_matching_agrees_with_the_reference(n_rows, n_rules):
    rng = np.random.default_rng(0)
    X, y = rng.choice([0, 1, 2, 3, np.nan], (n_rows, 4)), rng.integers(3, size=n_rows)
    schema = Schema((Column("a", "category", tuple("wxyz")), *(Column(name, "number") for name in "bcd")), True)

    def random_range():
        column = rng.choice([0, 1, 3])
        ends = [-np.inf, 0, 1, 2.5, np.inf] if column else [-1, 0, 1, 2, 3]
        return ValueRange(column, *sorted(rng.choice(ends, 2)), rng.random() < 0.5)

    rules = [[random_range() for _ in range(1 + rule % 3)] for rule in range(n_rules - 1)] + [[]]
    passed, table = reference.match(rules, X), Table(schema, n_rows, X)
    precedence, votes = np.append(rng.permutation(n_rules - 1), n_rules - 1), rng.integers(3, size=(n_rules, 2))
    matcher = RuleMatcher(RuleList.of(rules), precedence)
    bits = matcher.bit_sets(table, np.arange(n_rows), 1).view(np.uint8)
    np.testing.assert_array_equal(np.unpackbits(bits, axis=1, count=n_rows, bitorder="little"), passed)
    np.testing.assert_array_equal(matcher.first_passed(table, 1), precedence[passed[precedence].argmax(axis=0)])
    np.testing.assert_array_equal(matcher.count(table, y, 3, 2), passed @ np.eye(3)[y])
    np.testing.assert_array_equal(matcher.vote(table, votes, np.copy, 1), passed.T @ votes)


def test_a_rule_may_name_any_of_very_many_categories():
    shop = np.append(np.arange(70_000), [69_999] * 500)
    X, y = pd.DataFrame({"shop": pd.Categorical(shop)}), shop == 69_999
    model = fastmine.GeneticRuleClassifier(generations=5, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/PrismClassifier.fm")), ids=lambda path: path.parent.name)
def test_the_coded_rules_of_a_released_prism_become_ranges(path: Path, tmp_path):
    fastmine.save(fastmine.load(path), tmp_path / "model")
    assert fastmine.load(tmp_path / "model").to_text() == fitted("PrismClassifier").to_text()
