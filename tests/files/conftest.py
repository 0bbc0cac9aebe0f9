import pytest

from fastmine import read_table


@pytest.fixture
def read(tmp_path):
    def read(content, name="table [1].csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


@pytest.fixture
def column(read):
    """Reads cells as the column x of a table."""

    def column(*cells, separator=",", **options):
        return read(f"x{separator}y\n" + "".join(f'"{cell}"{separator}a\n' for cell in cells), **options)["x"]

    return column
