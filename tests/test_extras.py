import json

import pytest

from fastmine.extras import require


def test_a_missing_extra_names_its_install_command():
    assert require("json", "plot") is json
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        require("no_such_library", "plot")
