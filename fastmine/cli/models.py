"""How a command chooses a model by its name, and sets it up."""

import ast
import contextlib
import difflib
import inspect
import re
from collections.abc import Collection, Iterable
from typing import Any

import click

from fastmine.catalogue import MODELS
from fastmine.cli.output import json_option, write_json
from fastmine.core.protocols import GivesShapleyValues, HasLeaves
from fastmine.core.text import flat_repr

TASKS = ("classification", "regression")
_WORDS = {"none": None, "true": True, "false": False}
_SIZES = {  # whoever sets one of these has chosen the size of the tree, so it is not pruned by default
    *("max_depth", "max_leaf_nodes", "min_samples_split", "min_samples_leaf"),
    *("min_weight_fraction_leaf", "min_impurity_decrease", "ccp_alpha"),
}


class _Names(click.Choice):
    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        return f"There is no model {value!r}. {suggestion(str(value), MODELS)}"


NAMES = _Names(list(MODELS), case_sensitive=False)


def suggestion(wrong: str, known: Collection[str]) -> str:
    """The names that contain or resemble a wrong one, or else all."""
    wrong = wrong.lower()
    close = [name for name in known if wrong in name] or difflib.get_close_matches(wrong, known, n=1)
    return f"Did you mean {' or '.join(close)}?" if close else f"There are {', '.join(known)}."


def tasks_of(name: str) -> list[str]:
    return [task for task, kind in zip(TASKS, (MODELS[name].classifier, MODELS[name].regressor), strict=True) if kind]


def check_settings(name: str, task: str | None, settings: Collection[str]) -> Any:
    """Refuses, before a long read, settings that suit the model in none of its tasks. Returns it in one that suits."""
    *others, last = [task] if task else tasks_of(name)[::-1]
    for other in others:
        with contextlib.suppress(click.UsageError):
            return build(name, other, settings)
    return build(name, last, settings)


def listing() -> str:
    width = max(map(len, MODELS))
    return "\b\nModels:\n" + "\n".join(f"  {name:{width}}  {model.summary}" for name, model in MODELS.items())


def only_task(name: str) -> str | None:
    model = MODELS[name]
    if model.classifier and model.regressor:
        return None
    return "classification" if model.classifier else "regression"


def choose_task(name: str, y: Any) -> tuple[str, str]:
    """The task that suits a model and a target, and the reason."""
    from fastmine.table.targets import guess_task

    if task := only_task(name):
        return task, f"{name} does nothing else"
    task, count = guess_task(y)
    if y.dtype.kind not in "fiu":
        return "classification", f"it holds {count:,} classes"
    if task == "classification":
        return "classification", f"it holds just {count} whole numbers; --task regression overrides this"
    return "regression", f"it holds {count:,} different numbers; --task classification overrides this"


def build(name: str, task: str, settings: Collection[str] = ()) -> Any:
    if task not in tasks_of(name):
        raise click.UsageError(f"The model {name} does no {task}.")
    estimator = MODELS[name].make(task)
    if MODELS[name].is_cart and not _SIZES.isdisjoint(map(_key, settings)):
        estimator.set_params(prune=None)
    return configure(estimator, settings)


def configure(estimator: Any, settings: Iterable[str]) -> Any:
    """Sets parameters from texts such as "max_depth=3"."""
    for setting in settings:
        known = estimator.get_params()
        _, equals, text = setting.partition("=")
        key = _key(setting)
        if not equals:
            raise click.UsageError(f"--param takes NAME=VALUE, such as max_depth=3, not {setting!r}.")
        if key not in known:
            raise click.UsageError(f"{type(estimator).__name__} has no parameter {key!r}. {suggestion(key, known)}")
        value = _member(estimator, text.strip()) if key == "estimator" else value_of(text.strip())
        estimator.set_params(**{key: value})
    return estimator


def check_reasons(model: Any) -> None:
    if not isinstance(model, GivesShapleyValues):
        raise click.UsageError(f"--reasons is for trees and their ensembles, and this is a {type(model).__name__}.")


def is_fitted_to_table(model: Any) -> bool:
    """Whether it has a `schema_`. A model file may also hold a forecaster, a network or an unfitted estimator."""
    from fastmine.base import Estimator

    return isinstance(model, Estimator) and model.__sklearn_is_fitted__()


def classes_of(estimator: Any) -> Any:
    """Those of a fitted classifier, or none."""
    from sklearn.base import is_classifier

    return estimator.classes_ if is_classifier(estimator) else ()


def headline(estimator: Any) -> str:
    """A fitted model in one line."""
    name = flat_repr(estimator)
    if isinstance(estimator, HasLeaves):
        n_leaves = estimator.get_n_leaves()
        return f"{name} with {n_leaves:,} {'leaf' if n_leaves == 1 else 'leaves'} and depth {estimator.get_depth()}"
    return name


def _member(ensemble: Any, name: str) -> Any:
    from sklearn.base import is_regressor

    if name not in MODELS:
        raise click.UsageError(f"estimator takes the name of a model, such as c45, not {name!r}.")
    task = "regression" if is_regressor(ensemble) else "classification"
    return build(name, task, ["prune=none"] if MODELS[name].is_cart else [])  # an ensemble averages the noise away


def _key(setting: str) -> str:
    return setting.partition("=")[0].strip().replace("-", "_")


def value_of(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)


@click.command()
@click.argument("name", required=False, type=NAMES, metavar="[MODEL]")
@json_option
def command(name: str | None, as_json: bool) -> None:
    """List the models, or the parameters of one.

    \b
      fastmine models
      fastmine models c45
    """
    if name is None and not as_json:
        click.echo(listing().removeprefix("\b\n"))
        return
    estimators = {each: {task: build(each, task) for task in tasks_of(each)} for each in ([name] if name else MODELS)}
    if as_json or name is None:
        write_json(
            [
                {"model": each, "task": task, "class": type(own).__name__, "parameters": own.get_params(deep=False)}
                for each, by_task in estimators.items()
                for task, own in by_task.items()
            ]
        )
        return
    for task, estimator in estimators[name].items():
        click.secho(f"{name}, for {task}: fastmine.{type(estimator).__name__}", bold=True)
        # The sections after the parameters are for Python programs.
        described = re.split(r"\n+(?:Attributes|Examples)\n-+\n", inspect.getdoc(estimator) or "")[0]
        click.echo(f"\n{described}\n\nDefaults:")
        click.echo("".join(f"  -p {key}={value}\n" for key, value in estimator.get_params(deep=False).items()))
