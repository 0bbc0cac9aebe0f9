"""Every public estimator, with the rules that it is excused from and why. The tests beside this file do the rest."""

import copy
import functools
import inspect
from dataclasses import dataclass, field

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from sklearn.base import ClassifierMixin, RegressorMixin, clone

import fastmine
from fastmine import forecast


@functools.cache
def _raw_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": 1 + rng.random(n_rows) * 9,
            "age": rng.integers(18, 80, n_rows),
            "depth": rng.integers(4, 400, n_rows) / 4,
            "town": rng.choice(["Oslo", "Lima", "São Paulo"], n_rows),
            "grade": pd.Categorical(rng.choice(["a", "b", "c"], n_rows)),
            "member": rng.random(n_rows) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=n_rows), "D"),
        }
    )
    numbers = abs(X["size"] - 4) * 3 + X["age"] / 6 + (X["town"] == "Lima") * 6 + rng.normal(size=n_rows)
    for name in ("depth", "town", "grade", "joined"):
        X[name] = X[name].mask(rng.random(n_rows) < 0.08)
    return X, numbers.to_numpy()


def takes_weights(model):
    return "sample_weight" in inspect.signature(model.fit).parameters


def predicts_numbers(model):
    return isinstance(model, RegressorMixin)


def predicts_classes(model):
    return isinstance(model, ClassifierMixin)


@dataclass
class Subject:
    """An estimator of tables, with settings that make it quick."""

    name: str
    settings: dict = field(default_factory=dict)
    exempt: dict = field(default_factory=dict)  # the reason, by rule
    columns: tuple | None = None  # of the raw table, if it cannot take them all
    variant: str = ""

    def __str__(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    def make(self, **settings):
        model = getattr(forecast if self.name in forecast.__all__ else fastmine, self.name)()
        seed = {"random_state": 0} if "random_state" in model.get_params() else {}
        return clone(model.set_params(**seed | self.settings | settings))

    def table(self, n_rows=150, seed=0):
        """A fresh raw table and its target."""
        X, numbers = _raw_table(n_rows, seed)
        X = X[list(self.columns or X.columns)].copy()
        if predicts_numbers(self.make()):
            return X, numbers.copy()
        return X, np.array(["low", "mid", "high"])[np.digitize(numbers, [15, 22])]

    def fit(self, X, y, model=None, **options):
        return (self.make() if model is None else model).fit(X, y, **options)

    def answer(self, model, X):
        method = next(name for name in ("predict_proba", "predict", "transform", "kneighbors") if hasattr(model, name))
        result = getattr(model, method)(X)
        return np.asarray(result[0] if method == "kneighbors" else result)

    @functools.cached_property
    def fitted(self):
        """Shared among the tests, which must not change it."""
        return self.fit(*self.table())

    @functools.cached_property
    def expected(self):
        return self.answer(self.fitted, self.table()[0])


class Forecaster(Subject):
    """Each column is a series."""

    def fit(self, X, y, model=None):
        return (self.make() if model is None else model).fit(X)

    def answer(self, model, X):
        return np.asarray(copy.copy(model).update_predict(X))


class Network(Subject):
    """The first column is queried, given the rest."""

    def make(self, **settings):
        states = {"town": ["Lima", "Oslo", "São Paulo"], "grade": ["a", "b", "c"], "member": [False, True]}
        return fastmine.BayesianNetwork(states, [("town", "grade"), ("town", "member")], **settings)

    def fit(self, X, y, model=None):
        return (self.make() if model is None else model).fit(X)

    def answer(self, model, X):
        return model.query_many("town", nw.from_native(X).drop("town").to_native()).to_numpy()


def excused(reason, *rules):
    return dict.fromkeys(rules, reason)


NO_TARGET = excused("it learns without a target", "target", "grid search")
DRAWS_ROWS = excused("it draws rows at random, by their positions", "row order", "weights as rows")
EVOLVES = excused("its random search starts from rows that it draws by position", "row order")
PASSES_TEXT = excused("it passes categories through as they are", "unseen")
FORMULA = EVOLVES | excused("a formula such as sin(x) means another thing in other units", "units")
DISTANCES = excused("distances are in the columns' units unless `scale` is given", "units")
SERIES = NO_TARGET | {
    **excused("the rows are times", "row order", "rows apart"),
    "units": "its answers are in the units of the series",
    "scikit-learn": "it takes series, not X and y",
    "categories": "a series holds numbers",
}
STATES = NO_TARGET | {
    **excused("its variables are named states, not numbers", "numbers", "units"),
    "categories": "its states are declared, so an unknown one is a mistake",
    "absent column": "a variable without a column is unobserved",
    "unfitted": "it has uniform tables until it is fitted",
    "parameters": "they are checked when it is built, and it has no set_params",
    "scikit-learn": "it takes a frame, not X and y",
}
NUMBERS = ("size", "age", "depth")
FEW = {"n_estimators": 4}
SMALL_BOOSTING = {"max_iter": 5, "learning_rate": 0.5}

SUBJECTS = [
    Subject("DecisionTreeClassifier"),
    Subject("DecisionTreeRegressor"),
    Subject("C45Classifier"),
    Subject("ID3Classifier"),
    Subject("CHAIDClassifier"),
    Subject("PrismClassifier"),
    Subject("ID4Classifier", exempt={"row order": "it discards subtrees as the rows arrive"}),
    Subject("ID5RClassifier"),
    Subject("MDLPDiscretizer", exempt=PASSES_TEXT),
    Subject("BayesDiscretizer", exempt=PASSES_TEXT),
    Subject("SLIQClassifier"),
    Subject("SPRINTClassifier"),
    Subject("RainForestClassifier"),
    Subject("RainForestRegressor"),
    Subject("ModelTreeRegressor"),
    Subject("ModelTreeRegressor", {"method": "m5"}, variant="m5"),
    Subject("ModelTreeRegressor", {"method": "m5p"}, variant="m5p"),
    Subject("LinearRegression"),
    Subject("LogisticRegression"),
    Subject("CurveRegression", columns=NUMBERS, exempt={"categories": "a curve is a function of numbers"}),
    Subject("NearestNeighbors", exempt=NO_TARGET | DISTANCES),
    Subject("KNeighborsClassifier", exempt=DISTANCES),
    Subject("KNeighborsRegressor", {"n_neighbors": "auto", "scale": "range"}),
    Subject("NaiveBayesClassifier"),
    Subject("NaiveBayesClassifier", {"numeric": "mdl"}, variant="mdl"),
    Subject("BayesianNetworkClassifier"),
    Subject("BayesianNetworkClassifier", {"structure": "learn"}, variant="learn"),
    Subject("GeneticRuleClassifier", {"population_size": 30, "generations": 6}, EVOLVES),
    Subject("ClassifierSystem", {"population_size": 200, "n_steps": 2000}, EVOLVES),
    Subject("SymbolicRegressor", {"population_size": 50, "generations": 4}, FORMULA),
    Subject("GeneticFeatureWeighter", {"population_size": 3, "generations": 1}, EVOLVES),
    Subject("BaggingClassifier", FEW, DRAWS_ROWS),
    Subject("BaggingRegressor", FEW, DRAWS_ROWS),
    Subject("RandomForestClassifier", FEW, DRAWS_ROWS),
    Subject("RandomForestRegressor", FEW, DRAWS_ROWS),
    Subject("AdaBoostClassifier", {"n_estimators": 6}),
    Subject("AdaBoostRegressor", {"n_estimators": 6}, DRAWS_ROWS),
    Subject("HistGradientBoostingClassifier", SMALL_BOOSTING),
    Subject("HistGradientBoostingRegressor", SMALL_BOOSTING),
    Network("BayesianNetwork", exempt=STATES, columns=("town", "grade", "member")),
    Forecaster("MovingAverage", exempt=SERIES, columns=NUMBERS),
    Forecaster("ExponentialSmoothing", exempt=SERIES, columns=NUMBERS),
    Forecaster("Brown", exempt=SERIES, columns=NUMBERS),
    Forecaster("Holt", exempt=SERIES, columns=NUMBERS),
    Forecaster("HoltWinters", {"season_length": 4}, exempt=SERIES, columns=NUMBERS),
    Forecaster("SeasonalNaive", {"season_length": 4}, exempt=SERIES, columns=NUMBERS),
    Forecaster("AutoSmoothing", {"season_length": 4}, exempt=SERIES, columns=NUMBERS),
]


def held_to(*rules, where=lambda model: True):
    """Runs a test on each subject that is excused from none of the rules."""
    chosen = [each for each in SUBJECTS if not each.exempt.keys() & rules and where(each.make())]
    return pytest.mark.parametrize("subject", chosen, ids=str)


def assert_same(actual, expected, tolerance=0):
    if actual.dtype.kind == "f" and tolerance:
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
    else:
        assert pd.DataFrame(actual).equals(pd.DataFrame(expected))
