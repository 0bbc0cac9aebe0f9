"""Reading CSV beside pandas and bare Arrow, and `fastmine fit` on 1 GB of it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import fastmine
from bench import kept
from bench.measure import fastmine_command, in_fresh_process

ROWS = {
    "1 GB of numbers": 21_000_000,
    "1M rows of numbers": 1_000_000,
    "1M rows with decimal commas": 1_000_000,
    "1M rows of text, dates and missing values": 1_000_000,
    "1,000 columns": 10_000,
    "100 rows of numbers": 100,
    "100 rows of text, dates and missing values": 100,
}
BARE = "Arrow, then a warm fit"
BARE_FIT = """
import json, time, fastmine, pyarrow.csv
X, y = fastmine.datasets.make_agrawal(20_000, random_state=0)
tree = fastmine.DecisionTreeClassifier(max_depth=6).fit(X, y)
start = time.perf_counter()
X = pyarrow.csv.read_csv({path!r}).to_pandas()
read = time.perf_counter() - start
y = X.pop("group")
tree.fit(X, y)
print(json.dumps([read, time.perf_counter() - start - read, tree.get_n_leaves()]))
"""


def columns(workload, n_rows):
    random = np.random.default_rng(0)
    if "columns" in workload:
        return {f"pixel{index}": random.integers(256, size=n_rows) for index in range(500)} | {
            f"level{index}": random.normal(size=n_rows).round(4) for index in range(500)
        }
    if "text" in workload:
        return {
            "user": np.char.add("u", random.integers(10**7, size=n_rows).astype(str)),
            "time": random.integers(10**9, 17 * 10**8, n_rows).astype("M8[s]"),
            "city": random.choice(["New York", "Köln", "Rio, BR"], n_rows),
            "member": random.random(n_rows) < 0.5,
            "share": pa.array(random.random(n_rows), mask=random.random(n_rows) < 0.1),
            "amount": random.normal(size=n_rows),
        }
    X, y = fastmine.datasets.make_agrawal(n_rows, 7, random_state=0)
    return dict(X.round(2).assign(group=y).items())


def csv_file(workload, shrink):
    def write(path):
        options = pyarrow.csv.WriteOptions(quoting_style="needed" if "text" in workload else "none")
        pyarrow.csv.write_csv(pa.table(columns(workload, max(100, ROWS[workload] // shrink))), path, options)
        if "commas" in workload:
            path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))

    return kept.file(f"{workload} {shrink}.csv", write)


@pytest.mark.table("files-read", packages=("pandas", "pyarrow"))
@pytest.mark.parametrize("contestant", ["pandas", "Arrow", "fastmine"])
@pytest.mark.parametrize("workload", list(ROWS)[1:])
def test_read(measure, shrink, workload, contestant):
    path, (separator, decimal) = csv_file(workload, shrink), ";," if "commas" in workload else ",."

    def bare():
        options = pyarrow.csv.ParseOptions(delimiter=separator), pyarrow.csv.ConvertOptions(decimal_point=decimal)
        return pyarrow.csv.read_csv(path, None, *options).to_pandas()

    readers = {
        "pandas": lambda: pd.read_csv(path, sep=separator, decimal=decimal),
        "Arrow": bare,
        "fastmine": lambda: fastmine.read_table(path),
    }
    frame = measure(readers[contestant])
    exact = contestant != "pandas"  # whose default parser may miss the last bit
    pd.testing.assert_frame_equal(frame.select_dtypes("number"), bare().select_dtypes("number"), check_exact=exact)


@pytest.mark.table("files-fit", packages=("pyarrow",), against={"the two": [BARE]})
@pytest.mark.parametrize("contestant", [BARE, "fastmine"])
def test_fit(measure, shrink, tmp_path, contestant):
    """1 GB, 21M rows, depth 6."""
    path = csv_file("1 GB of numbers", shrink)
    path.read_bytes()  # into the system's cache
    if contestant != "fastmine":
        read, fit, leaves = in_fresh_process(BARE_FIT.format(path=str(path)))
        measure.took(read + fit)
        measure.answer(leaves=leaves, reading=f"{read:.1f} s")
        return
    command = ["fit", path, "-t", "group", "-p", "max_depth=6", "-o", tmp_path / "tree.fm"]
    measure(lambda: fastmine_command(*command))
    measure.answer(leaves=fastmine.load(tmp_path / "tree.fm").get_n_leaves())
    if bare := measure.of(BARE):
        assert measure.result["answer"]["leaves"] == bare["leaves"]
