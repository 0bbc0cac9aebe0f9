import json
import sys

import pytest

import fastmine
from fastmine.core.extras import require


def test_a_missing_extra_names_its_install_command():
    assert require("json", "plot") is json
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        require("no_such_library", "plot")


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("onnx", "onnx", lambda tree, X, y: tree.to_onnx()),
        ("dask", "distributed", lambda tree, X, y: fastmine.evaluate(tree, X, y, backend="dask")),
    ],
)
def test_features_name_the_extra_that_they_lack(monkeypatch, extra, module, use):
    X, y = fastmine.datasets.make_agrawal(100, random_state=0)
    tree = fastmine.DecisionTreeClassifier().fit(X, y)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        use(tree, X, y)
