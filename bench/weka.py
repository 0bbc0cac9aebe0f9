"""Runs Weka from the jars in python-weka-wrapper3, and reads its own timings, which leave out start-up and loading.

A filter is timed as a classifier: `run(data, *filtered("supervised.attribute.Discretize"))`.
"""

import os
import re
import shutil
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

PACKAGE = "python-weka-wrapper3"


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


def run(data, scheme, *options, jar=None):
    """Builds a scheme under `weka.classifiers`, such as "trees.J48", on a workload, and tests it on held-out rows."""
    jars = [jar] if jar else [found.locate_file("weka/lib/*") for found in metadata.distributions(name=PACKAGE)]
    if not (jars and shutil.which("java")):
        pytest.skip(f"Weka needs Java and {PACKAGE}")
    with tempfile.TemporaryDirectory() as folder:
        train, test = _write_arff(data, Path(folder))
        command = ["java", "--add-opens=java.base/java.lang=ALL-UNNAMED", "-Duser.language=en", "-cp", jars[0]]
        command += [f"weka.classifiers.{scheme}", "-t", train, "-T", test, *map(str, options)]
        command += [] if jar else ["-v"]  # older versions print their time only with the training figures
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"WEKA_HOME": folder})
    assert "Time taken to build model" in done.stdout, done.stderr
    return Report(re.sub(r"=== Error on training data.*(?==== Error on test)", "", done.stdout, flags=re.DOTALL))


def _write_arff(data, folder):
    """The training and the test file. Columns are named a0, a1, ..., and categories are numbered."""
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
    table, paths = pa.table(columns), (folder / "train.arff", folder / "test.arff")
    for path, rows in zip(paths, (table[: len(data.y)], table[len(data.y) :]), strict=True):
        with path.open("wb") as file:
            file.write("\n".join([*header, "@data\n"]).encode())
            pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=False, null_string="?"))
    return paths
