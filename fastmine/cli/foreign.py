"""Other libraries' models on the command line, such as lightgbm.LGBMClassifier:num_leaves=7."""

import inspect
import pkgutil
import re
from typing import Any

import click

from fastmine.cli import models
from fastmine.core.protocols import Fittable, HasParameters

# They would print pages for each fold. Any setting of the user's about printing replaces these.
_QUIET: dict[str, dict[str, Any]] = {
    "lightgbm": {"verbose": -1},
    "catboost": {"verbose": 0, "allow_writing_files": False},
}
_ON_PRINTING = {"verbose", "verbosity", "silent", "logging_level"}
_CLASS_NAME = re.compile(r"([a-z_]\w*\.)+[A-Z]\w*")


def build(name: str, settings: list[str]) -> Any:
    """A model of the class, with settings such as "max_depth=3", "estimator=sklearn.svm.SVC" and "estimator__C=9".

    Classes joined by "+" make a pipeline, whose last step gets the settings.
    """
    if "+" in name:
        from sklearn.pipeline import make_pipeline

        *steps, last = name.split("+")
        return make_pipeline(*(build(step, []) for step in steps), build(last, settings))
    kind, values = _model_class(name), dict(map(_setting, settings))
    inner = {key: values.pop(key) for key in list(values) if "__" in key}
    if not _takes_any(kind) and (unknown := unlisted(name, settings)):
        advice = models.suggestion(unknown[0], _listed(kind))
        raise click.UsageError(f"{kind.__name__} has no parameter {unknown[0]!r}. {advice}")
    if _ON_PRINTING.isdisjoint(values):
        values = _QUIET.get(kind.__module__.partition(".")[0], {}) | values
    try:
        model = kind(**values)
    except TypeError as error:
        raise click.UsageError(f"{name} has parameters without defaults. Give them after a colon: {error}") from error
    return model.set_params(**inner) if inner else model


def unlisted(name: str, settings: list[str]) -> list[str]:
    """The names that the class does not declare. LightGBM and XGBoost take many such."""
    listed = _listed(_model_class(name.rpartition("+")[2]))
    return [key for key, _ in map(_setting, settings) if key.partition("__")[0] not in listed]


def _listed(kind: type) -> list[str]:
    """Its own parameters and, if it hands on any others, those of the classes that it derives from."""
    classes = kind.__mro__[:-1] if _takes_any(kind) else [kind]
    declared = [own for one in classes for own in inspect.signature(one).parameters.values()]
    return [own.name for own in declared if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)]


def _takes_any(kind: type) -> bool:
    return any(one.kind == one.VAR_KEYWORD for one in inspect.signature(kind).parameters.values())


def _model_class(name: str) -> type:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.UsageError(f"The model {name} cannot be imported: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Fittable) and issubclass(found, HasParameters)):
        raise click.UsageError(f"{name} is not a class of models in scikit-learn's style.")
    return found


def _setting(setting: str) -> tuple[str, Any]:
    key, equals, text = map(str.strip, setting.partition("="))
    if not equals:
        raise click.UsageError(f"A model's parameters are NAME=VALUE, such as max_depth=3, not {setting!r}.")
    if text.lower() in ("nan", "inf", "-inf"):
        return key.replace("-", "_"), float(text)
    return key.replace("-", "_"), build(text, []) if _CLASS_NAME.fullmatch(text) else models.value_of(text)
