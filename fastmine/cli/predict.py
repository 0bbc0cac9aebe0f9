import warnings
from pathlib import Path
from typing import Any

import click

import fastmine
from fastmine.cli import tables


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("file")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file instead.")
@click.option("--probabilities", is_flag=True, help="Add a column for the probability of each class.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column, such as an id. Repeatable.")
@tables.reads_table
def command(
    model: Path, file: str, output: Path | None, probabilities: bool, keep: tuple[str, ...], reading: dict[str, Any]
) -> None:
    """Predict each row of a file, as CSV on standard output.

    Columns are found by name and read with the types that the model was trained on.

    \b
      fastmine predict loans.fm applicants.csv > predictions.csv
      fastmine predict loans.fm applicants.csv --probabilities --keep id -o predictions.csv
    """
    import pandas as pd

    from fastmine.files.errors import find_column

    if output:
        tables.check_output(output, [model, file])
    estimator = fastmine.load(model)
    if not hasattr(estimator, "predict") or not hasattr(estimator, "schema_"):
        raise ValueError(f"{model} holds a {type(estimator).__name__}, which is not fitted or does not predict rows.")
    if probabilities and not hasattr(estimator, "predict_proba"):
        raise click.UsageError(f"A {type(estimator).__name__} gives no probabilities.")

    schema = estimator.schema_
    if schema.named:
        types = dict.fromkeys(keep, "text") | {column.name: _type_of(column) for column in schema.columns}
        frame = tables.read_rows(file, **reading | {"columns": list(types), "types": types | reading["types"]})
        X = pd.DataFrame(
            {column.name: _as_trained(frame[column.name], column) for column in schema.columns}, copy=False
        )
        _warn_of_strangers(X, schema)
    else:  # trained on an array, so the columns go by position
        frame = tables.read_rows(file, **reading | {"types": dict.fromkeys(keep, "text") | reading["types"]})
        keep = tuple(find_column(name, list(frame.columns)) for name in keep)
        X = frame.drop(columns=list(keep))

    results = {"prediction": estimator.predict(X)}
    if probabilities:
        shares = estimator.predict_proba(X).T
        results |= {f"P({label})": share for label, share in zip(estimator.classes_, shares, strict=True)}
    if clash := results.keys() & set(keep):
        raise click.UsageError(f"--keep cannot copy {min(clash)!r}, as the output has a column of that name.")
    tables.write_csv(pd.DataFrame({name: frame[name] for name in keep} | results), output)


def _warn_of_strangers(X: Any, schema: Any) -> None:
    """Mostly unseen categories are the mark of an export that has respelt them, as when 007 has become 7."""
    for column in schema.columns:
        if column.is_nominal and column.categories:
            known = X[column.name].iloc[:10_000].dropna()
            unseen = known[~known.isin(column.categories)]
            if 2 * len(unseen) > len(known):
                warnings.warn(
                    f"Most values of {column.name!r}, such as {unseen.tolist()[0]!r}, count as missing, because "
                    f"training saw only others, such as {column.categories[0]!r}.",
                    stacklevel=1,
                )


def _type_of(column: Any) -> str:
    if not column.is_nominal:
        return column.kind
    held = set(map(type, column.categories))
    return "boolean" if held == {bool} else "number" if held and held <= {int, float} else "text"


def _as_trained(values: Any, column: Any) -> Any:
    """Text as the categories that it spells. The reader trims and normalises text; a training frame may not have."""
    from fastmine.files.errors import plain_name

    if _type_of(column) != "text":
        return values
    spelt = {plain_name(str(category)): category for category in column.categories}
    if all(text == category for text, category in spelt.items()):
        return values
    meant = spelt | {category: category for category in column.categories}
    return values.map(lambda text: meant.get(text, text)).astype("category")
