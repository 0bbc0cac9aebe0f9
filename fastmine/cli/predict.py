import itertools
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import decisions, models, tables
from fastmine.cli.options import model_argument
from fastmine.cli.output import check_output, write_rows, writes_rows
from fastmine.core.protocols import can_predict, gives_probabilities


@click.command()
@model_argument
@click.argument("file")
@writes_rows
@click.option("--probabilities", is_flag=True, help="Add a column for the probability of each class.")
@click.option("--reasons", type=click.IntRange(1), metavar="N", help="Add the N columns that matter most to each row.")
@decisions.threshold_option
@decisions.positive_option
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column, such as an id. Repeatable.")
@click.option("--memory-limit", default="1GB", metavar="SIZE", help="A large file is read in batches that fit in this.")
@tables.reads_table
def command(
    model: Path,
    file: str,
    output: Path | None,
    as_json: bool,
    probabilities: bool,
    reasons: int | None,
    threshold: float | None,
    positive_class: str | None,
    keep: tuple[str, ...],
    memory_limit: str,
    reading: dict[str, Any],
) -> None:
    """Predict each row of a file, as CSV on standard output.

    Columns are found by name and read with the types that the model was trained on.

    \b
      fastmine predict loans.fm applicants.csv > predictions.csv
      fastmine predict loans.fm applicants.csv --probabilities --keep id -o predictions.csv
      fastmine predict loans.fm applicants.csv --reasons 3
    """
    import pandas as pd

    from fastmine.files.batches.memory import Budget
    from fastmine.files.batches.queries import query_frames

    check_output(output, [model, file])
    estimator = fastmine.load(model)
    if not (models.is_fitted_to_table(estimator) and can_predict(estimator)):
        raise ValueError(f"{model} holds a {type(estimator).__name__}, which is not fitted or does not predict rows.")
    if probabilities and not gives_probabilities(estimator):
        raise click.UsageError(f"A {type(estimator).__name__} gives no probabilities.")
    if reasons:
        models.check_reasons(estimator)
    if positive_class is not None and threshold is None:
        raise click.UsageError("--positive names the class of a --threshold. Give both, or neither.")
    predict = decisions.predictor(estimator, threshold, positive_class)

    def answer(X: Any, kept: Any) -> Any:
        results = {"prediction": predict(X)}
        if probabilities:
            shares = estimator.predict_proba(X).T
            results |= {f"P({label})": share for label, share in zip(estimator.classes_, shares, strict=True)}
        if reasons:
            label = results["prediction"] if n_classes else None  # a threshold may overrule the model's own class
            results |= {name: column.array for name, column in estimator.top_reasons(X, reasons, label).items()}
        if clash := results.keys() & set(kept.columns):
            raise click.UsageError(f"--keep cannot copy {min(clash)!r}, as the output has a column of that name.")
        return pd.DataFrame(dict(kept.items()) | results)

    n_classes = len(models.classes_of(estimator))
    n_outputs = 1 + (n_classes if probabilities else 0)
    n_scores = n_classes
    if reasons:  # each column has a Shapley value for each class
        n_outputs += 2 * min(reasons, estimator.n_features_in_)
        n_scores += estimator.n_features_in_ * max(1, n_classes)
    batches = query_frames(estimator.schema_, file, Budget(memory_limit), reading, keep, None, n_outputs, n_scores)
    write_rows(itertools.starmap(answer, batches), output, as_json)
