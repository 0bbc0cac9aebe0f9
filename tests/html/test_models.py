import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import is_regressor

import fastmine
from fastmine.base import Estimator

NAME, VALUE = "<img src=x> & \"年龄\" '$a$'", "</pre><b>"
RNG = np.random.default_rng(0)
X = pd.DataFrame({NAME: np.arange(1.0, 61), "kind": [VALUE, "two\nlines"] * 30})
KINDS = [
    *("DecisionTreeClassifier", "DecisionTreeRegressor", "C45Classifier", "ModelTreeRegressor", "PrismClassifier"),
    *("LinearRegression", "MDLPDiscretizer", "NaiveBayesClassifier", "BayesianNetworkClassifier"),
    *("KNeighborsClassifier", "LogisticRegression"),
]


def shown(subject):
    """Strictly parsed, so that one stray bracket or ampersand fails."""
    return ElementTree.fromstring(subject._repr_mimebundle_()["text/html"])


def text_of(element):
    return "".join(element.itertext())


def cells(element):
    return [[text_of(cell) for cell in row] for row in element.iter("tr")]


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text(kind):
    model = getattr(fastmine, kind)()
    page = shown(model.fit(X, X[NAME] ** 2 if is_regressor(model) else np.where(X[NAME] > 30, VALUE, "no")))
    assert NAME in text_of(page)
    assert not {"img", "b", "script"} & {element.tag for element in page.iter()}
    assert "mathjax_ignore" in page.get("class")


def test_a_tree_nests_as_its_text_does():
    model = fastmine.ID3Classifier().fit(*fastmine.datasets.load_play_tennis())

    def lines(row, depth):
        for child in row.find("div"):
            test, _, answer, _, rows = map(text_of, child.find("summary") if child.tag == "details" else child)
            yield "|   " * depth + test + ("" if child.tag == "details" else f": {answer} ({rows})")
            yield from lines(child, depth + 1) if child.tag == "details" else ()

    assert "\n".join(lines(shown(model).find(".//details"), 0)) == model.to_text()


def test_a_large_tree_is_bounded_and_starts_folded():
    model = fastmine.DecisionTreeClassifier().fit(RNG.normal(size=(20_000, 3)), RNG.integers(0, 40, 20_000))
    nodes = list(shown(model).iter("details"))
    assert (len(nodes), sum("open" in node.attrib for node in nodes)) == (99, 11)
    assert len(model._repr_html_()) < 250_000


def test_long_text_and_long_tables_are_bounded():
    wide = pd.DataFrame(RNG.normal(size=(30, 900)), columns=["x" * 999 + str(n) for n in range(900)])
    for model, rest in (fastmine.NaiveBayesClassifier(), "more lines"), (fastmine.MDLPDiscretizer(), "840 more rows"):
        html = model.fit(wide, np.arange(30) % 2)._repr_html_()
        assert rest in html
        assert len(html) < 100_000


def test_results_show_their_figures():
    summary = fastmine.LinearRegression().fit([[0], [1], [2], [3]], [1, 3, 5, 8]).summary()
    assert cells(shown(summary))[2][:2] == ["x0", "2.3"]
    assert cells(shown(fastmine.forecast.MovingAverage(2).fit([1, 3, 6])))[1][:3] == ["y", "2", "4.5"]
    network = fastmine.BayesianNetwork({"rain": ["yes", "no"], "wet": [0, 1]}, [("rain", "wet")])
    assert cells(shown(network))[1:] == [["rain", "", "yes, no"], ["wet", "rain", "0, 1"]]
    result = fastmine.genetic.minimize(lambda x: 7 + 0 * x[:, 0], [(0, 1)], generations=2, vectorized=True)
    assert "Best fitness 72 generations, 300 evaluations." in text_of(shown(result))


def test_scikit_learn_shows_what_is_not_fitted_and_its_setting_holds():
    model = fastmine.DecisionTreeClassifier(max_depth=2)
    assert "sk-container" in model._repr_mimebundle_()["text/html"]
    with sklearn.config_context(display="text"):
        assert model.fit([[0], [1]], [0, 1])._repr_mimebundle_() == {"text/plain": repr(model)}
    for kind in (getattr(fastmine, name) for name in fastmine.__all__):
        if isinstance(kind, type):
            assert kind._repr_mimebundle_ is Estimator._repr_mimebundle_, kind


def test_only_pictures_need_matplotlib():
    program = """
import sys
sys.modules["matplotlib"] = None
import fastmine
model = fastmine.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
print("<details" in model._repr_html_())
model.plot()
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "True\n"
    assert 'pip install ".[plot]"' in run.stderr
