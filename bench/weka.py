"""Runs Weka from the jars in python-weka-wrapper3, and reads its own timings, which leave out start-up and loading.

Each job has a JVM of its own, in which the scheme has already run.

A filter is timed as a classifier: `run(data, *filtered("supervised.attribute.Discretize"))`.
"""

import re
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

from bench.measure import SLOW, in_fresh_process, timed

PACKAGE = "python-weka-wrapper3"
_FEW_ROWS = 2000  # to warm the JVM with
_WARMING = 1.5  # seconds


class Report(NamedTuple):
    """What Weka printed: the model, its timings, and its figures on the held-out rows."""

    text: str

    def figure(self, label):
        """The number after a label, such as "Number of Leaves" or "Root mean squared error"."""
        return float(re.search(rf"{re.escape(label)}\s*:?\s*([-\d.E]+)", self.text)[1])

    @property
    def build_seconds(self):
        return self.figure("Time taken to build model")

    @property
    def test_seconds(self):
        return self.figure("Time taken to test model on test data")

    @property
    def accuracy(self):
        return self.figure("Correctly Classified Instances") / self.figure("Total Number of Instances")


def filtered(name):
    """The scheme and options of a classifier that does nothing but apply a filter under `weka.filters`."""
    return "meta.FilteredClassifier", "-F", f"weka.filters.{name}", "-W", "weka.classifiers.rules.ZeroR"


def run(data, scheme, *options, jar=None, warm=True):
    """Builds a scheme under `weka.classifiers`, such as "trees.J48", on a workload, and tests it on held-out rows."""
    jars = [jar] if jar else [found.locate_file("weka/lib/*") for found in metadata.distributions(name=PACKAGE)]
    if not (jars and shutil.which("java")):
        pytest.skip(f"Weka needs Java and {PACKAGE}")
    pytest.importorskip("jpype")
    options = [*map(str, options), *([] if jar else ["-v"])]  # older versions time only with the training figures
    with tempfile.TemporaryDirectory() as folder:
        _write_arff(data, Path(folder))
        arguments = str(jars[0]), scheme, options, folder, warm
        code = f"import json; from bench import weka; print(json.dumps(weka._evaluate{arguments!r}))"
        text = in_fresh_process(code, WEKA_HOME=folder)
    return Report(re.sub(r"=== Error on training data.*(?==== Error on test)", "", text, flags=re.DOTALL))


def _evaluate(classpath, scheme, options, folder, warm):
    """What Weka's command line would print. A process can start only one JVM."""
    import jpype

    settings = ["-Duser.language=en", "-Djava.awt.headless=true", "-Dweka.packageManager.offline=true"]
    jpype.startJVM("--add-opens=java.base/java.lang=ALL-UNNAMED", *settings, classpath=classpath, convertStrings=True)
    evaluation, learner = (jpype.JClass(f"weka.classifiers.{name}") for name in ("Evaluation", scheme))

    def evaluate(train, test):
        files = "-t", f"{folder}/{train}.arff", "-T", f"{folder}/{test}.arff"
        return evaluation.evaluateModel(learner(), [*files, *options])

    spent = 0
    while warm and spent < _WARMING:
        spent += timed(lambda: evaluate("few", "few"))[0]
    text = evaluate("train", "test")
    return evaluate("train", "test") if warm and Report(text).build_seconds < SLOW else text


def _write_arff(data, folder):
    """The training rows, a few of them, and the test rows. Columns are named a0, a1, ..., and categories numbered."""
    table = pd.concat([pd.DataFrame(data.X), pd.DataFrame(data.X_test)], ignore_index=True)
    target = pd.Series(np.concatenate([data.y, data.y_test]), dtype="category" if data.n_classes else float)
    header, columns = ["@relation table"], {}
    for index, column in enumerate([*(column for _, column in table.items()), target]):
        kind = "numeric"
        if column.dtype.kind not in "fiu":
            codes, categories = pd.factorize(column, sort=True)
            column = pd.Series(codes, dtype="Int64").mask(codes < 0)
            kind = "{" + ",".join(map(str, range(len(categories)))) + "}"
        header.append(f"@attribute a{index} {kind}")
        columns[f"a{index}"] = column
    table, n_rows = pa.table(columns), len(data.y)
    for name, rows in {"train": table[:n_rows], "few": table[: min(n_rows, _FEW_ROWS)], "test": table[n_rows:]}.items():
        with (folder / f"{name}.arff").open("wb") as file:
            file.write("\n".join([*header, "@data\n"]).encode())
            pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=False, null_string="?"))
