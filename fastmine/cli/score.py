from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import decisions, models, output, plot, tables
from fastmine.cli.labelled import as_target, labelled_rows
from fastmine.cli.options import drop_unlabelled_option, model_argument
from fastmine.core.protocols import can_predict, gives_probabilities


@click.command()
@model_argument
@click.argument("file")
@click.option(
    "-t", "--target", metavar="COLUMN", help="The right answers; by default the column of the model's classes."
)
@decisions.positive_option
@decisions.threshold_option
@decisions.cost_option
@drop_unlabelled_option
@output.json_option
@plot.option("the errors")
@decisions.curve_option
@tables.reads_table
def command(
    model: Path,
    file: str,
    target: str | None,
    positive_class: Any,
    threshold: float | None,
    costs: dict[str, float] | None,
    drop_unlabelled: bool,
    as_json: bool,
    picture: Path | None,
    curve: str | None,
    reading: dict[str, Any],
) -> None:
    """Judge a saved model on labelled rows that it has not seen.

    \b
      fastmine score loans.fm loans.csv --target repaid
      fastmine score loans.fm loans.csv --positive no --threshold 0.2 --cost no=5 --json
    """
    import numpy as np

    from fastmine.evaluation.decisions import make_decision, rarer_class
    from fastmine.evaluation.fitted import evaluate_answers

    decisions.check_curve(curve, picture)
    plot.check(picture, model, file)
    estimator = fastmine.load(model)
    if not (models.is_fitted_to_table(estimator) and can_predict(estimator)):
        raise ValueError(f"{model} holds a {type(estimator).__name__}, which is not fitted or does not predict rows.")
    classes = np.asarray(models.classes_of(estimator))
    X, y = _read(estimator, classes, file, target or _find_target(estimator, classes, file, reading), reading)
    X, y = labelled_rows(X, y, drop_unlabelled)
    data = _targets(X, y, classes)
    decision = scores = None
    if len(classes) == 2 or positive_class is not None or costs:
        rarer = decisions.rarer_in_training(estimator)  # so that a threshold means the same as in `predict`
        decision = make_decision(data.classes, rarer_class(data) if rarer is None else rarer, positive_class, costs)
        positive_class = classes[decision.positive]
        scores = estimator.predict_proba(X)[:, decision.positive] if gives_probabilities(estimator) else None
    predictions = data.encode_predictions(decisions.predictor(estimator, threshold, positive_class)(X), len(X))
    result = evaluate_answers(model.name, data, predictions, decision, scores)
    if as_json:
        output.write_json(result.to_dict())
    else:
        click.echo(result.to_text())
    plot.write(picture, result, curve=curve)


def _find_target(estimator: Any, classes: Any, file: str, reading: dict[str, Any]) -> str:
    """The one column that is no input, and holds only the model's classes."""
    found = []
    if len(classes) and estimator.schema_.named:
        others = tables.read_rows(file, **reading).drop(columns=estimator.schema_.names, errors="ignore")
        known = set(classes.tolist())
        found = [name for name, column in others.items() if column.notna().any() and set(column.dropna()) <= known]
    if len(found) != 1:
        raise click.UsageError("Name the column of right answers, with --target COLUMN.")
    click.echo(f"The target is {found[0]!r}.", err=True)
    return str(found[0])


def _read(estimator: Any, classes: Any, file: str, target: str, reading: dict[str, Any]) -> tuple[Any, Any]:
    """The inputs and the target, with the types that they had in training."""
    import pandas as pd

    from fastmine.files.batches.memory import Budget
    from fastmine.files.batches.queries import query_frames

    if estimator.schema_.named and target in estimator.schema_.names:
        raise click.UsageError(f"{target!r} is one of the model's inputs, so it cannot be the target.")
    held = set(map(type, classes.tolist()))
    kind = "boolean" if held == {bool} else "number" if held <= {int, float} else "text"
    reading = reading | {"types": {target: kind} | reading["types"]}
    inputs, targets = zip(*query_frames(estimator.schema_, file, Budget("1GB"), reading, [target]), strict=True)
    return pd.concat(inputs, ignore_index=True), pd.concat(targets, ignore_index=True).iloc[:, 0]


def _targets(X: Any, y: Any, classes: Any) -> Any:
    """The rows with the model's classes, of which the file may lack some."""
    import pandas as pd

    from fastmine.evaluation.rows import EvaluationData

    if not len(classes):
        return EvaluationData(X, as_target(y, "regression"), "regression")
    codes = pd.Index(classes.tolist(), dtype=object).get_indexer(pd.Index(y, dtype=object))
    if (codes < 0).any():
        raise ValueError(
            f"The target {y.name!r} has {y[codes < 0].tolist()[0]!r}, which is none of the model's classes, such as "
            f"{classes.tolist()[0]!r}. Respell it, or leave its rows out."
        )
    data = EvaluationData(X, classes.take(codes), "classification")
    data.classes, data.truth = classes, codes
    return data
