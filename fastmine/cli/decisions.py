"""The options of a decision between two classes, which `compare`, `predict` and `score` share."""

from collections.abc import Callable
from typing import Any

import click

from fastmine.core.protocols import gives_probabilities


def _costs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float] | None:
    try:
        return {label: float(cost) for label, cost in (text.rsplit("=", 1) for text in given)} or None
    except ValueError:
        raise click.BadParameter("Give a class and a number, such as --cost yes=10.") from None


positive_option = click.option(
    "--positive", "positive_class", metavar="CLASS", help="The positive class of two; by default the rarer."
)
cost_option = click.option(
    "--cost",
    "costs",
    multiple=True,
    callback=_costs,
    metavar="CLASS=COST",
    help="The cost of getting a row of this class wrong; 1 for a class that is not named. Repeatable.",
)
threshold_option = click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="Predict the positive class where its probability is at least this.",
)
curve_option = click.option(
    "--curve",
    type=click.Choice(["roc", "precision-recall", "lift", "calibration", "all"]),
    help="What --plot draws instead, for two classes.",
)


def check_curve(curve: str | None, picture: Any) -> None:
    if curve and not picture:
        raise click.UsageError("--curve says what --plot draws. Add --plot FILE.")


def predictor(model: Any, threshold: float | None, positive_class: Any) -> Callable[[Any], Any]:
    """The model's `predict`, or one that applies the threshold."""
    if threshold is None:
        return model.predict
    from fastmine.evaluation.decisions import class_index

    if not gives_probabilities(model) or len(model.classes_) != 2:
        raise click.UsageError("--threshold needs a model that gives the probabilities of two classes.")
    if not 0 <= threshold <= 1:  # click lets NaN through
        raise click.UsageError("--threshold must be a probability, from 0 to 1.")
    labels = model.classes_.tolist()
    if positive_class is not None:
        positive = class_index(model.classes_, positive_class, "--positive")
    elif (rarer := rarer_in_training(model)) is not None:
        positive = rarer
        click.echo(f"The positive class is {labels[positive]!r}, the rarer in training.", err=True)
    else:
        raise click.UsageError(
            f"Say which class the threshold is for: --positive {labels[0]} or --positive {labels[1]}"
        )
    answers = model.classes_[[1 - positive, positive]]
    return lambda X: answers.take(model.predict_proba(X)[:, positive] >= threshold)


def rarer_in_training(model: Any) -> int | None:
    """Its place among two classes, if the model has kept their sizes or shares."""
    if getattr(model, "class_weight", None) is not None:
        return None
    counts = model.tree_.value[0].ravel() if hasattr(model, "tree_") else getattr(model, "class_count_", None)
    return None if counts is None or len(counts) != 2 else int(counts[1] <= counts[0])
