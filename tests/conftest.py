import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets and independent programs' answers."""
    folder = os.environ.get("FASTMINE_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTMINE_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder)
