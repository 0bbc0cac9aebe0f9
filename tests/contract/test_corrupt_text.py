"""Our parsers give a result or a clear error for any text. FASTMINE_FUZZ=50 tries fifty times as many."""

import contextlib
import re

import numpy as np
import pytest
from click.testing import CliRunner

import fastmine
from fastmine.cli import main
from fastmine.core.parameters import ParameterError
from fastmine.files.batches.memory import parse_size, size_text
from fastmine.files.errors import ReadError
from fastmine.files.options import KINDS
from tests.contract.children import EFFORT, describe, faults_among, is_refusal
from tests.contract.model_files import pick
from tests.files.samples import read_batches

ARFF = """% a comment
@relation 'some loans'
@attribute amount numeric
@attribute 'home town' {Oslo, 'São Paulo', "a\\tb"}
@attribute note string
@attribute day date "yyyy-MM-dd HH:mm"
@data
1.5,Oslo,'it\\'s \\u00e9',"2024-01-31 08:30"
?,'São Paulo',plain,?
{0 3e2, 1 Oslo, 2 x}, {1}
"""
BIF = """network lawn { property "by hand"; }
variable rain { type discrete [ 2 ] { yes, no }; } // a comment
variable "wet grass" { type discrete [ 3 ] { dry, damp, soaked }; property position = (1, 2); }
/* tables */ probability ( rain ) { table 0.2, 0.8; }
probability ( "wet grass" | rain ) { (yes) 0.1, 0.3, 0.6; default 0.9, 0.1, 0.0; }
"""
CSV = '''Loans in 2024

code,amount,share,day,moment,took,paid,note
007,"$1,200.50",12%,31/01/2024,2024-01-31T08:30:00+01:00,08:30,true,"two
lines"
012,3e2,7.5%,13/02/2024,2024-02-01T00:00:00.25Z,26:00:00,FALSE,"say ""no"""
013,n/a,-1%,,2024-02-02T10:00:00-05:00,1 days 02:00:00,,plain
'''
SEMICOLONS = "fee;joined;month;at;n\r\n1.200,50;31 Jan 24;2024-01;1/31/24 5:30 PM;1\r\n"
SEMICOLONS += "3,5;13 Feb 99;2024-12;2/1/24 6:00 AM;2\r\n"
TYPED = """number,text,boolean,date,duration,label,caseless,excel-date
007,NA,1,31/01/2024 08:30,1 days 02:00:00,yes,Oslo,44634.5
"1,200.50",,FALSE,13/02/2024 09:00,5:30 PM,no,OSLO.,45000
"""
SERIES = "when,units\n{},3\n{},4.5\n{},\n{},7\n"
TIMES = {
    "days": ["2024-02-27", "2024-02-28", "2024-02-29", "2024-03-02"],
    "months": ["Nov 2023", "Dec 2023", "Jan 2024", "Mar 2024"],
    "quarters": ["2023Q3", "2023Q4", "2024Q1", "2024Q3"],
    "weeks": ["2020-W52", "2020-W53", "2021-W01", "2021-W03"],
    "digits": [202311, 202312, 202401, 202403],
}
ODD = [*"\"'\\{}[]()|,;:%?/-+.\t\r\n\0 ²٣ß\ufeff\u2028\udcffZz", "", "/*", "\\ud800", "yyyy", "1_0", "0x1F", "1e999"]
ODD += ["0", "-1", "99", "0000", "9999", "nan", "inf", *("9" * length for length in (12, 19, 400, 5000))]


def corrupted(text, count, seed):
    """The text with a few of its words or marks dropped, repeated or replaced."""
    rng, sound = np.random.default_rng(seed), re.findall(r"\w+|.", text, re.DOTALL)
    for number in range(count):
        words, account = sound.copy(), []
        for at in rng.integers(len(words), size=rng.integers(1, 4)):
            odd = pick(ODD, rng)
            words[at] = pick([odd, odd, words[at] + odd, pick(sound, rng), words[at] * 2, sound[at] * 2000], rng)
            account.append(f"{''.join(sound[max(at - 3, 0) : at])!a} {words[at][:12]!a} of {len(words[at])}")
        yield f"{number} {'; '.join(account)}", "".join(words[: len(words) if number % 9 else rng.integers(len(words))])


def read_table(path):
    frame = fastmine.read_table(path)
    try:
        assert sum(map(len, read_batches(path))) == len(frame)
    except ReadError as error:
        raise AssertionError("only batches are refused") from error
    frame.to_string(max_colwidth=20, max_cols=20)


def read_as_each_type(path):
    """As `fastmine predict` does, which asks for the types that a model was trained on."""
    for kind in KINDS:
        with contextlib.suppress(ReadError):
            fastmine.read_table(path, columns=[kind], types={kind: kind})


def read_network(path):
    network = fastmine.BayesianNetwork.read_bif(path)
    assert network.query(network.variables[0]).sum() == pytest.approx(1)


READERS = {
    "a.arff": (ARFF, read_table),
    "a.bif": (BIF, read_network),
    "commas.csv": (CSV, read_table),
    "semicolons.csv": (SEMICOLONS, read_table),
    "typed.csv": (TYPED, read_as_each_type),
}


@pytest.mark.parametrize("name", READERS)
def test_a_corrupt_file_is_read_or_refused(name, tmp_path):
    (text, read), path = READERS[name], tmp_path / name
    path.write_text(text, "utf-8", newline="")
    read(path)

    def attempt(text):
        path.write_text(text, "utf-8", "surrogateescape", newline="")
        with contextlib.suppress(ReadError):
            read(path)

    faults = faults_among(list(corrupted(text, 12 * EFFORT, seed=EFFORT)), attempt)
    assert not faults, faults


def fault_of_command(*arguments):
    """A command may fail only with an error of usage, or with one that fastmine itself raises."""
    result = CliRunner(env={"FASTMINE_TRACEBACK": "1"}).invoke(main, list(map(str, arguments)))
    error = result.exception
    return None if error is None or isinstance(error, SystemExit) or is_refusal(error) else describe(error)


@pytest.mark.parametrize("name", TIMES)
def test_corrupt_times_are_read_or_refused(name, tmp_path):
    text, path = SERIES.format(*TIMES[name]), tmp_path / "series.csv"

    def attempt(text):
        path.write_text(text, "utf-8", "surrogateescape", newline="")
        return fault_of_command("forecast", path, "--time", "when", "--steps", 2)

    path.write_text(text)
    assert CliRunner().invoke(main, ["forecast", str(path), "--time", "when"]).exit_code == 0
    faults = faults_among(list(corrupted(text, 6 * EFFORT, seed=EFFORT)), attempt)
    assert not faults, faults


@pytest.mark.parametrize(
    ("command", "argument"),
    [
        ("network query a.bif rain", "wet grass=damp"),
        ("fit a.csv -t y -o a.fm -p", "class_weight={'no': 2.5, 'yes': 1}"),
        ("compare a.csv -t y --folds 2 -m", "tree:max_depth=4,criterion=entropy"),
        ("generate -o b.csv --function 0 --rows", "1.5e3k"),  # the wrong function keeps it from writing any rows
    ],
)
def test_a_corrupt_argument_is_read_or_refused(command, argument, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.bif").write_text(BIF)
    (tmp_path / "a.csv").write_text("x,y\n1,no\n2,no\n3,yes\n4,yes\n")

    def attempt(text):
        return fault_of_command(*command.split(), text)

    attempt(argument)  # so that the child has nothing to compile
    faults = faults_among(list(corrupted(argument, 6 * EFFORT, seed=EFFORT)), attempt)
    assert not faults, faults


def test_a_corrupt_size_is_read_or_refused():
    def attempt(text):
        with contextlib.suppress(ParameterError):
            assert 0 < parse_size(text) <= parse_size(size_text(parse_size(text)))

    faults = faults_among(
        [*corrupted("256MB", 150 * EFFORT, EFFORT), *corrupted(" 1.5 GiB", 150 * EFFORT, EFFORT)], attempt
    )
    assert not faults, faults
