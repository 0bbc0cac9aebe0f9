"""The short names of the models, as the command line and `compare` use them. It imports no library."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import fastmine


class Model(NamedTuple):
    summary: str
    classifier: str | None = None  # public names of fastmine
    regressor: str | None = None
    settings: Mapping[str, Any] = {}  # where they differ from the class's defaults

    @property
    def is_cart(self) -> bool:
        return self.settings is _PRUNED

    def make(self, task: str) -> Any:
        told = {"task": task} if self.classifier == self.regressor else {}  # one class serves both
        kind = self.classifier if task == "classification" else self.regressor
        return getattr(fastmine, str(kind))(**self.settings, **told)


_PRUNED = {"prune": "auto"}  # a full tree follows the noise, and is too large to read
MODELS = {
    "tree": Model(
        "an exact binary decision tree (CART), pruned", "DecisionTreeClassifier", "DecisionTreeRegressor", _PRUNED
    ),
    "rainforest": Model(
        "the same tree beyond memory, from counts", "RainForestClassifier", "RainForestRegressor", _PRUNED
    ),
    "sliq": Model("the same tree beyond memory, with a class list", "SLIQClassifier", settings=_PRUNED),
    "sprint": Model("the same tree beyond memory, from divided lists", "SPRINTClassifier", settings=_PRUNED),
    "c45": Model("C4.5: a branch for each category, pruned", "C45Classifier"),
    "id3": Model("a branch for each category or interval (ID3)", "ID3Classifier"),
    "id4": Model("an incremental ID3 that keeps no rows", "ID4Classifier"),
    "id5r": Model("an incremental ID3 that is exact", "ID5RClassifier"),
    "chaid": Model("a tree of merged categories and significant splits", "CHAIDClassifier"),
    "prism": Model("rules that each cover one class", "PrismClassifier"),
    "model-tree": Model("a regression tree with an equation in each leaf", regressor="ModelTreeRegressor"),
    "boosting": Model(
        "gradient-boosted trees, usually the most accurate",
        "HistGradientBoostingClassifier",
        "HistGradientBoostingRegressor",
    ),
    "forest": Model("a random forest of exact trees", "RandomForestClassifier", "RandomForestRegressor"),
    "bagging": Model("the mean of trees, or of -p estimator=MODEL", "BaggingClassifier", "BaggingRegressor"),
    "adaboost": Model("boosted small trees, or -p estimator=MODEL", "AdaBoostClassifier", "AdaBoostRegressor"),
    "naive-bayes": Model("naive Bayes for mixed columns", "NaiveBayesClassifier"),
    "bayes-net": Model("a Bayesian network, tree-augmented by default", "BayesianNetworkClassifier"),
    "knn": Model(
        "nearest neighbours, on scaled columns", "KNeighborsClassifier", "KNeighborsRegressor", {"scale": "standard"}
    ),
    "linear": Model("least squares, with its tests", regressor="LinearRegression"),
    "logistic": Model("logistic regression, on scaled columns", "LogisticRegression", settings={"scale": "standard"}),
    "curve": Model("a polynomial, power, exponential or logarithmic curve", regressor="CurveRegression"),
    "genetic-rules": Model("a short, evolved list of IF-THEN rules", "GeneticRuleClassifier"),
    "classifier-system": Model("a population of evolved rules that vote", "ClassifierSystem"),
    "formula": Model("a formula found by genetic programming", regressor="SymbolicRegressor"),
    "weighted-knn": Model("nearest neighbours, on evolved weights", "GeneticFeatureWeighter", "GeneticFeatureWeighter"),
}
FORECASTERS = {
    "average": "MovingAverage",
    "smoothing": "ExponentialSmoothing",
    "brown": "Brown",
    "holt": "Holt",
    "holt-winters": "HoltWinters",
    "seasonal-naive": "SeasonalNaive",
    "auto": "AutoSmoothing",
}
_USUAL = {
    "classification": ("tree", "c45", "naive-bayes", "logistic", "knn", "forest", "adaboost", "boosting"),
    "regression": ("tree", "model-tree", "linear", "knn", "forest", "boosting"),
}


def default_models(task: str) -> dict[str, Any]:
    """One of each kind that is good without tuning."""
    return {name: MODELS[name].make(task) for name in _USUAL[task]}


def default_forecasters(has_season: bool) -> dict[str, Any]:
    """All but the seasonal baseline."""
    names = ["average", "smoothing", "brown", "holt", *(["holt-winters"] if has_season else []), "auto"]
    return {name: getattr(fastmine.forecast, FORECASTERS[name])() for name in names}
