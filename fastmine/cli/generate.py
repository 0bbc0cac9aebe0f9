import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from fastmine.cli.output import FILE, check_output


def count(text: Any) -> int:
    """A whole number, which may be written as 250k, 1.5M, 1e6 or 1_000_000."""
    written = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?)([km]?)", str(text).strip().lower().replace("_", ""))
    number = Decimal(written[1]) * {"": 1, "k": 10**3, "m": 10**6}[written[2]] if written else 0
    if number < 1 or number != int(number):
        raise click.BadParameter(f"{text!r} is no count, such as 5000, 250k or 10M.")
    return int(number)


@click.command()
@click.option("-o", "--output", required=True, type=FILE, help="A .parquet or .csv file.")
@click.option("-n", "--rows", type=count, default=1000, metavar="N", help="Such as 5000, 250k or 10M; 1000 by default.")
@click.option("--function", type=int, default=7, help="Which rule gives the groups, from 1 to 10; 7 by default.")
@click.option("--flip", type=float, default=0.0, metavar="SHARE", help="The chance that a label is swapped.")
@click.option(
    "--noise", type=float, default=0.0, metavar="SHARE", help="Move values by up to this share of their range."
)
@click.option("--columns", type=int, default=9, metavar="N", help="Those after the ninth are random numbers.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The same seed gives the same rows.")
def command(output: Path, rows: int, function: int, flip: float, noise: float, columns: int, seed: int) -> None:
    """Write Agrawal's synthetic loan applicants, at any size.

    The target is the column "group".

    \b
      fastmine generate --rows 50k --flip 0.05 -o agrawal.parquet
    """
    from fastmine.large.study.generating import write_agrawal

    check_output(output, [])
    write_agrawal(output, rows, columns, seed, function=function, flip=flip, noise=noise)
    click.echo(f"Wrote {rows:,} rows to {output} ({output.stat().st_size / 2**20:,.1f} MB).", err=True)
