import io
from xml.etree import ElementTree

import pytest

from matplotlib import pyplot

pyplot.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def words():
    """The texts of a figure, as they stand in its SVG."""

    def read(figure):
        figure.savefig(file := io.BytesIO(), format="svg")
        found = ElementTree.fromstring(file.getvalue()).iter("{http://www.w3.org/2000/svg}text")
        return [text.text for text in found]

    return read
