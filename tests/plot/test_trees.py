import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import fastmine
from fastmine.datasets import load_play_tennis, make_agrawal
from fastmine.tree.outline import Outline


def ends(outline):
    return [node for node in outline.nodes if not node.children]


@pytest.mark.parametrize("name", ["C45Classifier", "ID3Classifier", "ID5RClassifier"])
def test_every_branch_and_leaf_is_written(name, words):
    model = getattr(fastmine, name)().fit(*load_play_tennis())
    texts = words(model.plot())
    tests = [line.lstrip("| ").split(":")[0] for line in model.to_text().splitlines()]
    assert len(tests) == 7
    assert set(tests) | {"5 leaves, depth 2"} <= set(texts)
    assert (texts.count("Yes"), texts.count("No")) == (1 + 3, 1 + 2)


def test_bars_hold_the_shares_of_the_classes():
    model = fastmine.DecisionTreeClassifier(max_depth=1).fit([[0]] * 4 + [[1]] * 5, list("aaababbbb"))
    [bars] = [found for found in model.plot().axes[0].collections if found.get_gid() == "bars"]
    widths = np.array([path.get_extents().width for path in bars.get_paths()])
    assert widths / widths[0] == pytest.approx([1, 0.75, 0.25, 1, 0.2, 0.8])


@pytest.mark.parametrize("max_leaves", [6, 50])
def test_no_text_overlaps_another_or_leaves_the_picture(max_leaves):
    figure = fastmine.DecisionTreeClassifier().fit(*make_agrawal(3000, 9, random_state=0)).plot(max_leaves)
    boxes = [text.get_window_extent().padded(-1) for text in figure.axes[0].texts]
    assert len(boxes) > 4 * max_leaves
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert figure.get_figwidth() < 14


@pytest.mark.parametrize("most", [1, 2, 3, 4, 7, 50, 10**6])
def test_folding_loses_no_row_and_no_leaf(most):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": rng.integers(0, 90, 3000).astype(str), "kind": rng.choice(list("abcde"), 3000)})
    model = fastmine.ID3Classifier().fit(X, rng.integers(0, 3, 3000))
    shown = ends(Outline(model, most, 64))
    assert len(shown) <= most
    assert len(shown) == model.get_n_leaves() or most < model.get_n_leaves()
    assert sum(node.folded or 1 for node in shown) == model.get_n_leaves()
    assert sum(node.weight * node.value for node in shown) == pytest.approx(3000 * model.tree_.value[0, 0])


def test_a_chain_is_cut_off():
    model = fastmine.DecisionTreeClassifier().fit(np.arange(1500.0)[:, None], np.arange(1500) % 2)
    assert model.get_depth() > 1000
    assert max(node.depth for node in Outline(model, 10**6, 64).nodes) == 60


def test_numbers_that_share_their_first_digits_stay_apart(words):
    x = 1e9 + np.arange(4.0)
    texts = words(fastmine.DecisionTreeRegressor().fit(x[:, None], 1e6 + np.array([1, 2, 7, 9]) / 1000).plot())
    assert {"x0 ≤ 1000000001.5", "x0 > 1000000002.5", "1,000,000.001", "1,000,000.009"} <= set(texts)


def test_a_model_tree_shows_its_equations(words):
    x = np.linspace(-1, 1, 200)
    model = fastmine.ModelTreeRegressor("m5", smooth=False).fit(x[:, None], np.where(x > 0, 10 + 3 * x, 1 - 2 * x))
    assert {"y = 10 + 3 * x0", "y = 1 - 2 * x0"} <= set(words(model.plot()))


@pytest.mark.filterwarnings("ignore:Glyph")  # an SVG needs no font
def test_names_stay_text(words):
    labels = ["$5 to $9", "_low", "高", 'a "b" <i>', "two\nlines", "\\$"]
    X = pd.DataFrame({"$x^$ & <年龄>": np.arange(6)})
    texts = words(fastmine.DecisionTreeClassifier().fit(X, labels).plot())
    assert "$x^$ & <年龄> ≤ 0.5" in texts
    assert [texts.count(repr(label) if "\n" in label else label) for label in labels] == [2] * 6


def test_long_names_and_many_classes_take_bounded_room(words):
    X = pd.DataFrame({"start" + "x" * 5000 + "end": np.arange(40)})
    figure = fastmine.DecisionTreeClassifier().fit(X, [f"{'long ' * 99}{n}" for n in range(40)]).plot()
    assert figure.get_figwidth() < 16
    assert "30 others" in (texts := words(figure))
    assert any(text.startswith("start") and "end ≤ 0.5" in text for text in texts)


def test_refusals():
    with pytest.raises(NotFittedError):
        fastmine.DecisionTreeClassifier().plot()
    with pytest.raises(ValueError, match="max_leaves"):
        fastmine.DecisionTreeClassifier().fit([[0], [1]], [0, 1]).plot(0)


def test_the_caption_says_when_a_bound_is_rounded():
    for high, caption in [(2, "2 leaves, depth 1"), (2.0000002, "2 leaves, depth 1; bounds are rounded")]:
        assert Outline(fastmine.DecisionTreeClassifier().fit([[1], [high]], ["a", "b"]), 50, 64).caption == caption
