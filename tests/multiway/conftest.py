import pytest

from fastmine.discretize import first_rows


@pytest.fixture
def no_first_rows(monkeypatch):
    """Makes even a short stream update its tree, which it would otherwise learn again from the rows that it keeps."""
    monkeypatch.setattr(first_rows, "_MOST_ROWS", 0)
