from pathlib import Path

import click

from fastmine.cli.options import count
from fastmine.cli.output import FILE, check_output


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
    from fastmine.out_of_core.study.generating import write_agrawal

    check_output(output, [])
    write_agrawal(output, rows, columns, seed, function=function, flip=flip, noise=noise)
    click.echo(f"Wrote {rows:,} rows to {output} ({output.stat().st_size / 2**20:,.1f} MB).", err=True)
