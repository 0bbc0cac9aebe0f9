import inspect
import sys
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import models
from fastmine.cli.options import model_argument
from fastmine.cli.output import (
    FILE,
    check_output,
    json_option,
    opened,
    protect_model,
    verbatim_option,
    write_json,
    write_rows,
)
from fastmine.core.protocols import HasParameters, HasSummary

_FORMATS = ("text", "rules", "dot", "sql", "onnx")
_BY_SUFFIX = {".txt": "text", ".dot": "dot", ".gv": "dot", ".sql": "sql", ".onnx": "onnx"}
_BY_SUFFIX |= dict.fromkeys([".csv", ".tsv", ".json", ".jsonl", ".parquet"], "rules")


@click.command()
@model_argument
@click.option("--format", "form", type=click.Choice(_FORMATS), help="By default text, or what the output's name says.")
@click.option("-o", "--output", type=FILE, help="Write to this file instead.")
@click.option("--max-depth", type=click.IntRange(0), metavar="N", help="Show only the top N levels of a tree.")
@click.option("--dialect", metavar="NAME", help="Of the SQL: sqlite (the default), duckdb or postgresql.")
@click.option("--probability-of", metavar="CLASS", help="Make the SQL give this class's probability.")
@json_option
@verbatim_option
def command(model: Path, form: str | None, output: Path | None, as_json: bool, **options: Any) -> None:
    """Print a saved model, or export it as rules, Graphviz, SQL or ONNX.

    \b
      fastmine show loans.fm --max-depth 3
      fastmine show loans.fm --format rules
      fastmine show loans.fm --format sql --dialect postgresql
      fastmine show loans.fm -o loans.dot
      fastmine show loans.fm -o loans.onnx
    """
    options = {name: value for name, value in options.items() if value is not None}
    output = None if str(output) == "-" else output
    form = _choose_format(form, output, options)
    _check_destination(form, output, model, as_json)
    estimator = fastmine.load(model)
    shown = _render(estimator, form, options)
    if form == "rules":
        write_rows(shown.reset_index(), output, as_json)
    elif as_json:
        write_json(_facts(estimator) | {form: shown})
    else:
        with opened(output) as file:
            file.write(shown.SerializeToString() if form == "onnx" else f"{shown}\n".encode())


def _choose_format(form: str | None, output: Path | None, options: dict[str, Any]) -> str:
    named = _BY_SUFFIX.get(output.suffix.lower()) if output else None
    if form and named not in (None, form, "text"):
        raise click.UsageError(f"--format {form} does not go with the name {output}.")
    if output and output.suffix and not (form or named):
        raise click.UsageError(f"The name {output} tells no format. Add --format; for a picture, use fastmine plot.")
    return form or named or ("sql" if options.keys() - {"max_depth"} else "text")


def _check_destination(form: str, output: Path | None, model: Path, as_json: bool) -> None:
    check_output(output, [model])
    protect_model(output)
    if as_json and (form == "onnx" or (output and form != "rules")):
        raise click.UsageError("--json is for rules, and for text, dot or sql on standard output.")
    if form == "onnx" and not output and sys.stdout.isatty():
        raise click.UsageError("ONNX is binary. Name a file: -o model.onnx")


def _exporters(estimator: Any) -> dict[str, Any]:
    """The model's `to_FORMAT` methods, by format. Text is always there, but may be None."""
    methods = {form: getattr(estimator, f"to_{form}", None) for form in _FORMATS}
    if isinstance(estimator, HasSummary):
        methods["text"] = estimator.summary
    return {form: method for form, method in methods.items() if method or form == "text"}


def _render(estimator: Any, form: str, options: dict[str, Any]) -> Any:
    name, methods = type(estimator).__name__, _exporters(estimator)
    method = methods.get(form)
    if method is None and form != "text":
        raise click.UsageError(f"A {name} has no {form} format. It has: {', '.join(methods)}.")
    accepted = set(inspect.signature(method).parameters) if method else set()
    for option in options.keys() - accepted:
        if option == "probability_of" and form == "sql":
            raise click.UsageError(f"A {name} has no probabilities. Leave out --probability-of.")
        if option != "max_depth":
            raise click.UsageError(f"--{option.replace('_', '-')} is for --format sql.")
        raise click.UsageError(f"--max-depth is for trees as text or dot, and this is a {name} as {form}.")
    shown = method(**options) if method else ""
    if form == "text":
        shown = f"{models.headline(estimator)}\n{shown}"
    return shown.rstrip("\n") if isinstance(shown, str) else shown


def _facts(estimator: Any) -> dict[str, Any]:
    facts: dict[str, Any] = {"model": type(estimator).__name__}
    if isinstance(estimator, HasParameters):
        facts["parameters"] = estimator.get_params(deep=False)
    if models.is_fitted_to_table(estimator):
        facts["columns"] = {column.name: column.kind for column in estimator.schema_.columns}
        if len(classes := models.classes_of(estimator)):
            facts["classes"] = classes
    return facts
