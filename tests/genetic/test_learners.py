import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score

import fastmine
from fastmine import ClassifierSystem, GeneticFeatureWeighter, GeneticRuleClassifier, SymbolicRegressor
from fastmine.genetic.formula import FUNCTIONS, term_values
from fastmine.reference import genetic as reference
from fastmine.rules.rule_list import RuleList
from fastmine_kernels.genetic import formulas

pytestmark = pytest.mark.kernels
QUICK = [
    GeneticRuleClassifier(population_size=30, generations=6, random_state=0),
    ClassifierSystem(population_size=200, n_steps=2000, random_state=0),
    SymbolicRegressor(population_size=50, generations=4, random_state=0),
    GeneticFeatureWeighter(population_size=3, generations=1, random_state=0),
]
each_learner = pytest.mark.parametrize("learner", QUICK, ids=lambda learner: type(learner).__name__)


def raw_table(n_rows=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(18, 80, n_rows), "home town": rng.choice(["Oslo", "Lima", "Pune"], n_rows)})
    X["noise"], X["member"] = rng.normal(size=n_rows), rng.random(n_rows) < 0.5
    X["joined"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=n_rows), "D")
    X.loc[::9, "noise"], X["empty"] = np.nan, np.nan
    return X, ((X["age"] > 40) & (X["home town"] == "Lima")).astype(int)


@each_learner
def test_nothing_to_learn(learner):
    X = np.ones((12, 2))
    assert type(learner)(**learner.get_params()).fit(X, [3] * 12).predict(X) == pytest.approx(3)


def test_the_rule_list_finds_a_planted_rule():
    X, y = raw_table()
    model = GeneticRuleClassifier(random_state=0).fit(X, y)
    assert model.to_text() == f"IF age > 40.5 AND home town = Lima THEN 1 ({y.sum()})\nELSE 0 ({400 - y.sum()})"


def test_bit_counts_agree_with_the_fitted_rules():
    X, _ = raw_table(333)
    y = np.random.default_rng(1).integers(3, size=333)
    model = GeneticRuleClassifier(max_rules=7, parsimony=0, generations=10, random_state=0).fit(X, y)
    assert 4 <= model.n_rules_ <= 7
    np.testing.assert_array_equal(pd.crosstab(model.apply(X), y), model.rule_counts_)


def test_the_system_learns_the_multiplexer():
    X = (np.arange(2048)[:, None] >> np.arange(11)) & 1
    y = X[np.arange(2048), 3 + X[:, :3] @ [4, 2, 1]]
    model = ClassifierSystem(n_steps=30_000, random_state=0).fit(X[::-1], y[::-1])
    assert model.score(X, y) == 1
    assert (model.rule_counts_[:16].sum(axis=1) == 128).all()  # the strongest rules are as general as can be


@pytest.mark.parametrize("name", ["vote", "diabetes"])
def test_the_system_is_near_c45(reference_data, name):
    table = fastmine.read_table(reference_data / "arff" / f"{name}.arff")
    X, y, folds = table.iloc[:, :-1], table.iloc[:, -1], StratifiedKFold(5, shuffle=True, random_state=0)
    system, tree = (
        cross_val_score(model, X, y, cv=folds).mean()
        for model in (ClassifierSystem(n_steps=20_000, random_state=0), fastmine.C45Classifier())
    )
    assert system > tree - 0.03


@pytest.mark.parametrize("scale", [1, 300, 1e9])
def test_the_interpreter_agrees_with_the_reference(scale):
    X = np.random.default_rng(0).normal(size=(700, 2)) * [scale, 1]
    X[:3] = 0
    nodes = [
        0,
        "sin",
        0,
        "cos",
        1,
        "exp",
        0,
        "log",
        0,
        "sqrt",
        1,
        0,
        "div",
        1,
        2.5,
        "sub",
        "square",
        1,
        1,
        "mul",
        "add",
    ]
    leaves = {int: formulas.INPUT, float: formulas.CONSTANT}
    program = np.array([(FUNCTIONS[node], 0) if node in FUNCTIONS else (leaves[type(node)], node) for node in nodes])
    np.testing.assert_allclose(term_values(program, X.T.copy()), reference.terms(nodes, X), rtol=1e-14, atol=2e-15)


def test_a_law_is_recovered_in_any_units():
    X = pd.DataFrame(np.random.default_rng(0).uniform(1e3, 9e3, (300, 3)), columns=["mass", "speed", "other"])
    model = SymbolicRegressor(generations=25, random_state=0).fit(X, 0.5 * X["mass"] * X["speed"] ** 2)
    assert len(model.formula_.program) == 4
    assert model.predict(10 * X) == pytest.approx(500 * X["mass"] * X["speed"] ** 2)


@pytest.mark.parametrize("seed", range(4))
def test_the_text_is_the_formula(seed):
    X, y = make_friedman1(400, 5, random_state=seed)
    model = SymbolicRegressor(population_size=200, generations=15, functions=list(FUNCTIONS), random_state=seed).fit(
        X, y
    )
    names = vars(np) | {f"x{index}": column for index, column in enumerate(X.T)}
    np.testing.assert_allclose(eval(model.to_text(digits=17), names), model.predict(X), atol=1e-7)
    assert len(model.formula_.program) <= 40
    assert model.score(*make_friedman1(400, 5, random_state=9)) > 0.7


def test_damaged_state_is_refused():
    X, y = raw_table()
    formula, rules = SymbolicRegressor(generations=1).fit(X, y).formula_, RuleList.of([[(0, 0, 1, False)]])
    for damaged in (
        dataclasses.replace(formula, program=np.array([[formulas.ADD, 0.0]])),
        dataclasses.replace(formula, program=np.array([[formulas.INPUT, 99.0]]), coefficients=np.ones(1)),
        dataclasses.replace(rules, start=np.array([0, 5])),
    ):
        with pytest.raises(ValueError, match="malformed"):
            damaged.check_state()


def test_weights_rescue_neighbours_from_noise():
    X = np.random.default_rng(0).random((900, 12))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5)
    model = GeneticFeatureWeighter(generations=12, random_state=0).fit(X[:300], y[:300])
    assert set(np.argsort(model.weights_)[-2:]) == {0, 1}
    assert model.score(X[300:], y[300:]) > 0.88 > 0.8 > model.baseline_score_


def test_columns_are_selected_for_another_learner():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), range(5, 65), list("abcd"))
    model = GeneticFeatureWeighter(
        LinearRegression(), method="select", population_size=10, generations=5, random_state=0
    )
    pd.testing.assert_frame_equal(model.fit_transform(X, X["b"] - X["d"]), X[["b", "d"]])


def test_a_rule_list_uses_booleans():
    X = pd.DataFrame({"member": np.arange(80) % 3 == 0, "age": np.arange(80)})
    y = X["member"] & (X["age"] > 40)
    model = GeneticRuleClassifier(random_state=0).fit(X, y)
    assert model.score(X, y) == 1
    assert "member = " in model.to_text()


@pytest.mark.parametrize("told", [{}, {"estimator": fastmine.KNeighborsClassifier()}])
def test_a_weighter_of_classes_gets_stratified_folds(told):
    y = np.arange(60) // 20
    model = GeneticFeatureWeighter(population_size=2, generations=0, **told)
    assert cross_val_score(model, y[:, None], y, cv=3).tolist() == [1, 1, 1]


def test_a_weighter_can_be_scored_by_its_probabilities():
    y = np.arange(40) % 2
    model = GeneticFeatureWeighter(population_size=2, generations=0)
    assert cross_val_score(model, y[:, None], y, cv=2, scoring="roc_auc", error_score="raise").tolist() == [1, 1]


def test_weights_do_not_depend_on_the_unit_of_the_target():
    X = np.random.default_rng(0).random((60, 4))
    model = GeneticFeatureWeighter(population_size=6, generations=3, task="regression", random_state=0)
    assert len({model.fit(X, X[:, 1] * 2.0**power).to_text() for power in (-700, 0, 700)}) == 1


@pytest.mark.filterwarnings("ignore:R.2 score")
def test_a_weighter_without_any_score_says_so():
    X = np.random.default_rng(0).random((4, 2))
    with pytest.raises(ValueError, match="no finite score"):
        GeneticFeatureWeighter(LinearRegression(), population_size=2, generations=0).fit(X, X[:, 0])


@pytest.mark.parametrize("size", [1e-300, 1e-200, 1e60, 1e150, 1e307])
def test_a_formula_uses_columns_of_any_size(size):
    X = np.random.default_rng(0).uniform(1, 2, (200, 3))
    y = X[:, 1] ** 2 + X[:, 2]
    model = fastmine.SymbolicRegressor(population_size=200, generations=10, random_state=0).fit(X * [1, size, 1], y)
    assert model.score(X * [1, size, 1], y) > 0.999
    assert f"x1 / {size:g}" in model.to_text()


def test_the_default_rule_list_has_room_for_many_classes():
    y = np.arange(1200) % 24
    model = fastmine.GeneticRuleClassifier(population_size=50, generations=20, random_state=0)
    assert model.fit(y[:, None], y).score(y[:, None], y) > 0.9


def test_the_default_classifier_system_grows_with_the_classes():
    X = np.random.default_rng(0).random((2000, 8))
    y = (X[:, :3] * 3).astype(int) @ [9, 3, 1]
    grown, small = (fastmine.ClassifierSystem(population_size=size, random_state=0).fit(X, y) for size in (None, 1000))
    assert grown.n_rules_ > 1000 > small.n_rules_
