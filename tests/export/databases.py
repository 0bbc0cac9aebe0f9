"""Real databases behind one interface: load a frame, and select an expression for each of its rows."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

TYPES = {"float64": "float8", "float32": "float4", "int64": "int8", "Int64": "int8", "int8": "int2"}
TYPES |= {"bool": "boolean", "boolean": "boolean", "object": "date"}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def cells(values, nan):
    """Plain values. A missing value is NULL, but in every other row of floats it is NaN if `nan`."""
    keeps_nan = nan and values.dtype.kind == "f"
    return [
        None if pd.isna(cell) and not (keeps_nan and row % 2) else cell
        for row, cell in enumerate(values.astype(object).tolist())
    ]


class Database:
    def select(self, expression, frame):
        return [row[0] for row in self.select_rows(expression, frame)]

    def select_rows(self, columns, frame):
        self.connection.execute("DROP TABLE IF EXISTS cases")
        self.load(frame.assign(place=range(len(frame))))
        return self.connection.execute(f"SELECT {columns} FROM cases ORDER BY place").fetchall()


class SQLite(Database):
    dialect = "sqlite"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def load(self, frame):
        frame.to_sql("cases", self.connection, index=False)


class DuckDB(Database):
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(config={"threads": 1})

    def load(self, frame):
        table = pa.Table.from_pandas(frame, preserve_index=False)
        for index, (name, values) in enumerate(frame.items()):
            if values.dtype.kind == "f":
                table = table.set_column(index, name, pa.array(cells(values, True), table.schema[index].type))
        self.connection.from_arrow(table).create("cases")


class PostgreSQL(Database):
    dialect = "postgresql"

    def __init__(self, connection):
        self.connection = connection

    def load(self, frame):
        columns = ", ".join(f"{quoted(name)} {self.type_of(values.dtype)}" for name, values in frame.items())
        self.connection.execute(f"CREATE TABLE cases ({columns})")
        with self.connection.cursor().copy("COPY cases FROM STDIN") as copy:
            for row in zip(*(cells(values, True) for _, values in frame.items()), strict=True):
                copy.write_row(row)

    def type_of(self, dtype):
        if isinstance(dtype, pd.CategoricalDtype):
            return self.type_of(dtype.categories.dtype)
        if dtype.kind == "M":
            return "timestamptz" if getattr(dtype, "tz", None) else "timestamp"
        return "interval" if dtype.kind == "m" else TYPES.get(str(dtype), "text")


def postgresql_programs():
    """The folder of the server's programs, which Debian keeps off the path, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


@contextlib.contextmanager
def postgresql_server():
    """A server of our own, in a temporary folder, that listens only on a socket there."""
    import psycopg

    programs, user = postgresql_programs(), "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        run("initdb", "--username=tester", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        options = f"-k '{folder}' -c listen_addresses='' -c fsync=off -c jit=off"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        try:
            with psycopg.connect(host=folder, user="tester", dbname="postgres", autocommit=True) as connection:
                yield PostgreSQL(connection)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
