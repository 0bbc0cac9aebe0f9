"""Bayesian networks, kept in BIF files or, under any other name, in model files."""

from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import row_ids, tables
from fastmine.cli.models import is_fitted_to_table
from fastmine.cli.options import drop_option
from fastmine.cli.output import FILE, check_output, write_rows, writes_rows

_writes_network = click.option(
    "-o", "--output", required=True, type=FILE, help="The network to write: NAME.bif, NAME.bif.gz or a model file."
)
_seed = click.option(
    "--seed", "random_state", type=click.IntRange(0), default=0, help="For random draws; 0 by default."
)


@click.group()
def command() -> None:
    """Learn, fit, query and sample Bayesian networks.

    \b
      fastmine network learn patients.csv -o patients.bif
      fastmine network query patients.bif disease fever=high cough=no
    """


@command.command()
@click.argument("file")
@_writes_network
@click.option("--method", type=click.Choice(["hill_climbing", "k2"]), default="hill_climbing", show_default=True)
@click.option("--score", type=click.Choice(["bic", "bdeu"]), default="bic", show_default=True)
@click.option("--require", "required", nargs=2, multiple=True, metavar="PARENT CHILD", help="Repeatable.")
@click.option("--forbid", "forbidden", nargs=2, multiple=True, metavar="PARENT CHILD", help="Repeatable.")
@click.option("--max-parents", type=click.IntRange(0), metavar="N")
@click.option("--prior", type=float, default=0.5, show_default=True, help="A pseudo-count for each cell of the tables.")
@drop_option
@row_ids.use_option
@_seed
@tables.reads_table
def learn(
    file: str, output: Path, drop: tuple[str, ...], use: tuple[str, ...], reading: dict[str, Any], **options: Any
) -> None:
    """Find arcs and tables for the columns of a file.

    \b
      fastmine network learn patients.csv --require disease fever -o patients.bif
    """
    _check_output(output, [file])
    reading["types"] |= dict.fromkeys(drop, "skip")
    frame = tables.read_rows(file, **reading)
    tables.refuse_near_duplicates(frame, reading["types"])
    named = [name for arc in (*options["required"], *options["forbidden"]) for name in arc]
    frame = row_ids.without_row_ids(frame, [*use, *named])
    _write(fastmine.BayesianNetwork.learn(frame, **options), frame, output)


@command.command()
@click.argument("network", type=FILE)
@click.argument("file")
@_writes_network
@click.option("--method", default="auto", metavar="NAME", help="auto, mle, bayes, em, gradient, gibbs or gaussian.")
@click.option("--max-iter", type=click.IntRange(1), metavar="N")
@click.option("--prior", type=float, help="A pseudo-count for each cell of the tables.")
@_seed
@tables.reads_table
def fit(network: Path, file: str, output: Path, reading: dict[str, Any], **options: Any) -> None:
    """Fit a network's tables to the rows of a file.

    \b
      fastmine network fit patients.bif patients.csv --prior 1 -o refitted.bif
    """
    _check_output(output, [network, file])
    model = _read(network)
    frame = _read_rows(model, file, reading)
    _write(model.fit(frame, **options), frame, output)


@command.command()
@click.argument("network", type=FILE)
@click.argument("target")
@click.argument("evidence", nargs=-1, metavar="[VARIABLE=STATE]...")
@click.option("--rows", metavar="FILE", help="Take the evidence from each row of a file.")
@drop_option
@click.option("--samples", type=click.IntRange(1), metavar="N", help="Estimate from N samples, in a wide network.")
@_seed
@writes_rows
@tables.reads_table
def query(
    network: Path,
    target: str,
    evidence: tuple[str, ...],
    rows: str | None,
    drop: tuple[str, ...],
    samples: int | None,
    random_state: int,
    output: Path | None,
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Write the posterior of a variable as CSV.

    \b
      fastmine network query patients.bif disease fever=high cough=no
      fastmine network query patients.bif disease --rows patients.csv
    """
    if rows and evidence:
        raise click.UsageError("Give the evidence either as VARIABLE=STATE or by --rows.")
    if drop and not rows:
        raise click.UsageError("--drop leaves out a column of --rows.")
    check_output(output, [network, rows or network])
    model = _read(network)
    options = {"method": "sampling", "n_samples": samples, "random_state": random_state} if samples else {}
    if rows:
        reading["types"] |= dict.fromkeys(drop, "skip")
        posteriors = model.query_many(target, _read_rows(model, rows, reading), **options)
    else:
        posteriors = model.query(target, _evidence(evidence), **options).to_frame().T
    write_rows(posteriors.rename(columns="P({})".format), output, as_json)


@command.command()
@click.argument("network", type=FILE)
@click.argument("evidence", nargs=-1, metavar="[VARIABLE=STATE]...")
@writes_rows
def explain(network: Path, evidence: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Write the most probable explanation as CSV.

    \b
      fastmine network explain patients.bif fever=high
    """
    import pandas as pd

    check_output(output, [network])
    write_rows(pd.DataFrame([_read(network).most_probable_explanation(_evidence(evidence))]), output, as_json)


@command.command()
@click.argument("network", type=FILE)
@click.option("-n", "--rows", type=click.IntRange(1), required=True, metavar="N", help="How many.")
@_seed
@writes_rows
def sample(network: Path, rows: int, random_state: int, output: Path | None, as_json: bool) -> None:
    """Write random rows as CSV.

    \b
      fastmine network sample patients.bif --rows 1000 -o simulated.csv
    """
    check_output(output, [network])
    write_rows(_read(network).sample(rows, random_state), output, as_json)


@command.command()
@click.argument("network", type=FILE)
@click.option("--dot", is_flag=True, help="Print the graph for Graphviz instead.")
def show(network: Path, dot: bool) -> None:
    """Print a network's tables.

    \b
      fastmine network show patients.bif --dot > patients.dot
    """
    model = _read(network)
    click.echo((model.to_dot() if dot else model.to_text()).rstrip("\n"))


def _is_bif(path: Path) -> bool:
    return path.name.lower().endswith((".bif", ".bif.gz"))


def _read(path: Path) -> Any:
    from fastmine.files.models.format import is_model_file

    if not is_model_file(path):
        return fastmine.BayesianNetwork.read_bif(path)
    model = fastmine.load(path)
    if isinstance(model, fastmine.BayesianNetworkClassifier) and is_fitted_to_table(model):
        return model.network_
    if not isinstance(model, fastmine.BayesianNetwork):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a Bayesian network.")
    return model


def _read_rows(network: Any, file: str, reading: dict[str, Any]) -> Any:
    """A cell such as "NA" is a missing value, unless it is one of its variable's states."""
    from fastmine.files.errors import plain_name

    frame = tables.read_rows(file, **reading)
    states = {plain_name(name).casefold(): own for name, own in network.states.items()}
    incomplete = [name for name in frame if name.casefold() in states and frame[name].hasnans]
    if incomplete and Path(file).is_file():  # a pipe cannot be read again
        texts = tables.read_rows(file, **reading | {"types": dict.fromkeys(incomplete, "text") | reading["types"]})
        if len(texts) != len(frame):
            return frame
        for name in incomplete:
            is_state = frame[name].isna() & texts[name].isin(states[name.casefold()])
            if is_state.any():
                frame[name] = frame[name].astype(object).mask(is_state, texts[name].astype(object))
    return frame


def _check_output(output: Path, inputs: list[Any]) -> None:
    from fastmine.files.models.format import is_model_file

    check_output(output, inputs)
    if output.is_file() and output.stat().st_size and not (_is_bif(output) or is_model_file(output)):
        raise click.UsageError(f"{output} exists and is not a network. Choose another name, or delete it first.")


def _write(network: Any, frame: Any, output: Path) -> None:
    if _is_bif(output):
        network.write_bif(output)
    else:
        fastmine.save(network, output)
    click.echo(f"Fitted {network!r} to {len(frame):,} rows, and saved it as {output}.", err=True)


def _evidence(settings: tuple[str, ...]) -> dict[str, str]:
    evidence: dict[str, str] = {}
    for setting in settings:
        name, equals, state = setting.partition("=")
        if not equals or evidence.setdefault(name, state) != state:
            raise click.UsageError(f"Evidence is VARIABLE=STATE, once for each variable, and not {setting!r}.")
    return evidence
