"""Exact, readable and fast classification and numeric prediction.

Every public name is imported on first use, so that importing the package costs nothing.
"""

import importlib
from typing import Any

__version__ = "0.4.0"

# Public names by the module that defines them.
_NAMES: dict[str, tuple[str, ...]] = {
    "tree.cart": ("DecisionTreeClassifier", "DecisionTreeRegressor"),
    "tree.multiway": ("CHAIDClassifier", "ID3Classifier"),
    "tree.incremental": ("ID4Classifier", "ID5RClassifier"),
    "rules.prism": ("PrismClassifier",),
    "bayes.classifier": ("BayesianNetworkClassifier",),
    "bayes.naive": ("NaiveBayesClassifier",),
    "bayes.network": ("BayesianNetwork",),
    "discretize.transformers": ("BayesDiscretizer", "MDLPDiscretizer"),
    "out_of_core.rainforest.estimators": ("RainForestClassifier", "RainForestRegressor"),
    "out_of_core.sliq": ("SLIQClassifier",),
    "out_of_core.sprint": ("SPRINTClassifier",),
    "tree.c45": ("C45Classifier",),
    "model_tree.regressor": ("ModelTreeRegressor",),
    "ensemble.bagging": ("BaggingClassifier", "BaggingRegressor"),
    "ensemble.forest": ("RandomForestClassifier", "RandomForestRegressor"),
    "ensemble.boosting": ("AdaBoostClassifier", "AdaBoostRegressor"),
    "boosting.estimators": ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"),
    "files.models.format": ("load", "save"),
    "files.tables": ("read_table",),
    "neighbors": ("KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"),
    "linear": ("CurveRegression", "LinearRegression"),
    "genetic.rule_list": ("GeneticRuleClassifier",),
    "genetic.symbolic": ("SymbolicRegressor",),
    "genetic.system": ("ClassifierSystem",),
    "genetic.weighter": ("GeneticFeatureWeighter",),
    "evaluation.compare": ("compare",),
    "evaluation.evaluate": ("evaluate",),
}
_SUBMODULES = ("datasets", "genetic", "forecast", "linear", "metrics", "reference")

_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"fastmine.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"fastmine.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fastmine' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
