import pytest

from tests.export import databases


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgresql"])
def database(request):
    if request.param != "postgresql":
        yield databases.SQLite() if request.param == "sqlite" else databases.DuckDB()
        return
    if not databases.postgresql_programs():
        pytest.skip("PostgreSQL's server is not installed")
    with databases.postgresql_server() as server:
        yield server
