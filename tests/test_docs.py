"""Runs the examples of each page, in order, in one namespace and an empty folder.

A `python` block is run, and so is each line of an `sh` block that starts with "fastmine ". An `output` block must
match what the block before it printed, where "..." stands for any text. A `py` block is a sketch, and is not run.
"""

import doctest
import re
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from bench import report, summary
from fastmine.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SUBPAGES = sorted(ROOT.glob("docs/*/*.md"))  # of the API and the benchmarks
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_command(line):
    arguments = shlex.split(line, comments=True)[1:]
    arguments, redirected = (arguments[:-2], arguments[-1]) if arguments[-2:-1] == [">"] else (arguments, None)
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    if redirected:
        Path(redirected).write_bytes(result.stdout_bytes)
    return result.stderr if redirected else result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace, printed = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, ""
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback points into the page
            exec(compile(lines_above + code, page, "exec"), namespace)
            printed = capsys.readouterr().out
        elif language == "sh":
            lines = code.replace("\\\n", " ").splitlines()
            printed = "".join(run_command(line) for line in lines if line.startswith("fastmine "))
        elif language == "output":
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(code, printed, flags), printed


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Those that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def sections(page):
    """The text under each heading of the second level, and under "" the text before them."""
    parts = re.split(r"^## (.+)$", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], parts[::2], strict=True))


@pytest.mark.parametrize("page", [*PAGES, *SUBPAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("name", main.commands)
def test_the_command_line_page_has_every_option(name):
    page, command = sections(ROOT / "docs/command-line.md"), main.commands[name]
    written = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", page[name] + page["Reading files"] + page["Writing tables"]))
    for part in getattr(command, "commands", {name: command}).values():
        options = [option for option in part.params if isinstance(option, click.Option)]
        assert [option.opts for option in options if written.isdisjoint(option.opts)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []


def test_the_summaries_of_the_benchmarks_are_current():
    for page, name, text in summary.summaries():
        assert report.blocks(page)[name] == text, "run python -m bench.summary"


def test_every_benchmark_has_a_place_on_a_page():
    code = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("bench/test_*.py"))
    assert set(re.findall(r'(?:mark|sweep)\.table\(\s*"([\w-]+)"', code)) == set(report.published()) - {"losses"}
