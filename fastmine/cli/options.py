"""The arguments and options that several commands take."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from fastmine.cli.models import TASKS

model_argument = click.argument("model", type=click.Path(path_type=Path))
settings_option = click.option(
    "-p", "--param", "settings", multiple=True, metavar="NAME=VALUE", help="Set a parameter. Repeatable."
)
task_option = click.option("--task", type=click.Choice(TASKS), help="By default it follows from the target.")
drop_option = click.option("--drop", multiple=True, metavar="COLUMN", help="Leave a column out. Repeatable.")
drop_unlabelled_option = click.option(
    "--drop-unlabelled", is_flag=True, help="Leave out the rows whose target is missing."
)


def count(text: Any) -> int:
    """A whole number, which may be written as 250k, 1.5M, 1e6 or 1_000_000."""
    written = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?)([km]?)", str(text).strip().lower().replace("_", ""))
    number = Decimal(written[1]) * {"": 1, "k": 10**3, "m": 10**6}[written[2]] if written else 0
    if number < 1 or number != int(number):
        raise click.BadParameter(f"{text!r} is no count, such as 5000, 250k or 10M.")
    return int(number)
