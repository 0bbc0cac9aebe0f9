import subprocess
import sys

import pytest
from click.testing import CliRunner

from fastmine.cli import COMMANDS, main


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fastmine", "--help"], capture_output=True, text=True
    )
    assert all(name in run.stdout for name in COMMANDS)
    assert "click" in run.stderr
    assert "numpy" not in run.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    result = CliRunner().invoke(main, [name, "--help"])
    assert result.exit_code == 0
    assert f" {name} [OPTIONS]" in result.stdout
