"""The command line. A command is a module here with a `command`, and imports NumPy and the rest only when it runs."""

import functools
import gc
import importlib
import io
import os
import shlex
import sys
import warnings
from typing import Any

import click

from fastmine import __version__
from fastmine.cli import streams
from fastmine.cli.tables import type_flags
from fastmine.core.extras import MissingExtraError

COMMANDS = (
    "compare",
    "demo",
    "discretize",
    "experiment",
    "explain",
    "fit",
    "forecast",
    "generate",
    "models",
    "network",
    "plot",
    "predict",
    "score",
    "show",
    "warmup",
)
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # the shell's codes for these two signals
_RARE_COLLECTIONS = 1000  # of young objects, to one of all objects


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """Turns a user's mistake into one message."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                show_once = functools.cache(lambda text: click.echo(f"Warning: {text}", err=True))  # not in each fold
                warnings.showwarning = lambda message, *_, **__: show_once(str(message))
                super().invoke(context)
                sys.stdout.flush()
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            context.exit(_INTERRUPTED)
        except BrokenPipeError:
            context.exit(_PIPE_CLOSED)
        except (ValueError, TypeError, OSError, MemoryError, MissingExtraError) as error:
            if os.environ.get("FASTMINE_TRACEBACK"):
                raise
            raise click.ClickException(_explain(error)) from error


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError) and not isinstance(error, ValueError):  # a limit explains itself
        return "There is not enough memory for this table. Use fewer rows or columns."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    match vars(error):  # an option of read_table goes by its flag here
        case {"text": text, "option": "types", "value": types}:
            [(name, kind)] = types.items()
            return f"{text} add {type_flags([name], kind)}"
        case {"text": text, "option": str(option), "value": True}:
            return f"{text} add --{option}"
        case {"text": text, "option": str(option), "value": value}:
            return f"{text} add --{option.replace('_', '-')} {shlex.quote(str(value))}"
    return str(error)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="fastmine %(version)s")
def main() -> None:
    """Exact, readable and fast classification and numeric prediction.

    \b
      fastmine demo
      fastmine fit loans.csv --target repaid -o loans.fm
      fastmine predict loans.fm applicants.csv > predictions.csv
    """


for _name in COMMANDS:
    main.add_command(importlib.import_module(f"fastmine.cli.{_name}").command, _name)


def run() -> None:
    """The program."""
    streams.wrap_standard_output()
    # The libraries make half a million objects that never die. Searching them for garbage would take a third of a
    # short command: again and again while they are imported, and once more at exit.
    gc.set_threshold(*gc.get_threshold()[:2], _RARE_COLLECTIONS)
    try:
        main(prog_name="fastmine")
    except OSError as error:  # --help and --version write before any command runs
        sys.exit(f"Error: {_explain(error)}")
    finally:
        gc.freeze()
