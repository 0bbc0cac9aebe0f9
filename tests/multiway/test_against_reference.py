import numpy as np
import pandas as pd
import pytest

import fastmine
from fastmine import CHAIDClassifier, ID3Classifier, ID4Classifier, ID5RClassifier, PrismClassifier
from fastmine.reference import classic as reference
from fastmine.rules import prism

pytestmark = pytest.mark.kernels
HOLE = 99
CRITERIA = ["gain", "gain_ratio", "distance"]


def table(seed, n_rows, sizes=(2, 3, 7, 4, 3), noise=0.15):
    """Codes, the same as a frame of text, and classes. Odd seeds have holes."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, sizes, (n_rows, len(sizes)))
    n_classes = 2 + seed % 3
    y = (codes[:, 2] // 2 + codes[:, 0] * (codes[:, 3] > 1)) % n_classes
    y = np.where(rng.random(n_rows) < noise, rng.integers(0, n_classes, n_rows), y)
    codes[rng.random(codes.shape) < 0.08 * (seed % 2)] = HOLE
    frame = pd.DataFrame(codes).map("{:02}".format).mask(codes == HOLE).add_prefix("c")
    return codes, frame, y


def nested(model, codes, node=0):
    """A fitted tree in the reference's form, with the codes that reach each node."""
    tree, column = model.tree_, model.tree_.feature[node]
    if column < 0:
        return None
    keys, children = tree.branches(node)
    child_of = {
        int(model.schema_.columns[column].describe(key)): child for key, child in zip(keys, children, strict=True)
    }
    child_of |= {HOLE: tree.missing_child[node]} if tree.saw_missing[node] else {}
    groups = {}
    for code in sorted(child_of.keys() & set(codes[:, column])):
        groups[child_of[code]] = (*groups.get(child_of[code], ()), code)
    return column, {g: nested(model, codes[np.isin(codes[:, column], g)], child) for child, g in groups.items()}


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(6))
def test_id3(seed, criterion):
    codes, X, y = table(seed, 120)
    weights = np.random.default_rng(seed).choice([0, 0.3, 1, 2.5], len(y)) if seed > 3 else None
    w = np.ones(len(y)) if weights is None else weights
    model = ID3Classifier(criterion=criterion).fit(X, y, weights)
    assert nested(model, codes) == reference.id3(codes[w > 0], y[w > 0], w[w > 0], criterion)


@pytest.mark.parametrize("seed", range(12))
def test_chaid(seed):
    codes, X, y = table(seed, 250)
    ordered, least, alpha = [2, 3] if seed % 4 < 2 else [], [1, 1, 15, 1, 30][seed % 5], [0.05, 0.3][seed // 6]
    X = X.astype({f"c{column}": pd.CategoricalDtype(ordered=True) for column in ordered})
    weights = np.random.default_rng(seed).uniform(1, 2, len(y)) if seed > 8 else None
    model = CHAIDClassifier(alpha_merge=alpha, alpha_split=alpha, min_samples_leaf=least).fit(X, y, weights)
    expected = reference.chaid(codes, y, np.ones(len(y)) if weights is None else weights, ordered, HOLE, alpha, least)
    assert expected is not None
    assert nested(model, codes) == expected


@pytest.mark.parametrize("trie", [{}, {"_TRIE_ROWS": 400}, {"_TRIE_CODES": 200}, {"_RULES_PER_CALL": 3}])
@pytest.mark.parametrize("seed", range(3))
def test_prism_is_the_same_whatever_its_trie_holds(seed, trie, monkeypatch):
    _, X, y = table(seed, 400)
    monkeypatch.setattr(prism, "_MIN_NODE_ROWS", 1000)
    without = PrismClassifier().fit(X, y).to_text()
    for name, value in (trie | {"_MIN_NODE_ROWS": 1}).items():
        monkeypatch.setattr(prism, name, value)
    assert PrismClassifier().fit(X, y).to_text() == without


@pytest.mark.parametrize("seed", range(6))
def test_prism(seed):
    codes, X, y = table(seed, 150)
    model = PrismClassifier().fit(X, y)
    rules, expected, covers = model.rules_, [], []
    for label, conditions in reference.prism(codes, y):
        cover = np.all([codes[:, column] == code for column, code in conditions], axis=0)
        if np.bincount(y[cover]).argmax() == label:
            expected.append(conditions)
            covers.append(cover)
    names = [[*map(int, column.categories), HOLE] for column in model.schema_.columns]
    pairs = [(column, names[column][code]) for column, code in zip(rules.column, rules.code, strict=True)]
    assert [pairs[a:b] for a, b in zip(rules.start[:-2], rules.start[1:-1], strict=True)] == expected
    covers = np.array([*covers, y == y])
    np.testing.assert_array_equal(rules.counts, covers.astype(int) @ np.eye(y.max() + 1)[y])
    np.testing.assert_array_equal(model.apply(X), rules.precedence[covers[rules.precedence].argmax(axis=0)])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("no_first_rows")
def test_id4(seed):
    codes, X, y = table(seed, 150, noise=0.03)
    model = ID4Classifier()
    for rows in np.split(np.arange(len(y)), [1, 2, 5, 9, 40]):
        model.partial_fit(X.iloc[rows], y[rows])
    assert nested(model, codes) == reference.id4(codes, y) is not None
    assert model.to_text() == ID4Classifier().fit(X, y).to_text()


@pytest.mark.parametrize("seed", range(2))
def test_id4_with_many_categories_keeps_counts_in_few_nodes(seed, tmp_path):
    codes, X, y = table(seed, 400, sizes=(2, 90, 60, 4, 3))
    fastmine.save(ID4Classifier(rare_categories="keep").fit(X[:300], y[:300]), tmp_path / "model")
    model = fastmine.load(tmp_path / "model").partial_fit(X[300:], y[300:])
    assert nested(model, codes) == reference.id4(codes, y)
    assert 10 * (model.memory_.links["slot"] >= 0).sum() < model.tree_.node_count


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("no_first_rows")
def test_id5r_is_id3_after_every_batch(seed, criterion, tmp_path):
    _, X, y = table(seed, 3000)
    order = np.lexsort([X["c2"].fillna(""), y]) if seed > 1 else np.arange(len(y))  # so that some arrive late
    X, y, model, start = X.iloc[order], np.array(list("dcba"))[y[order]], ID5RClassifier(criterion=criterion), 0
    for stop in [1, 2, 3, 10, 11, 60, 500, 520, 1500, 1501, 2990, 3000]:
        model.partial_fit(X[start:stop], y[start:stop])
        batch = ID3Classifier(criterion=criterion).fit(X[:stop], y[:stop])
        assert model.to_text() == batch.to_text()
        start = stop
        if stop in (11, 520):
            fastmine.save(model, tmp_path / "model")
            model = fastmine.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict_proba(X), batch.predict_proba(X))


@pytest.mark.parametrize("kind", [ID3Classifier, CHAIDClassifier, PrismClassifier])
def test_threads_and_row_order_change_nothing(kind):
    X, y = fastmine.datasets.make_agrawal(16_000, 4, flip=0.02, random_state=0)
    assert kind(n_jobs=1).fit(X, y).to_text() == kind(n_jobs=3).fit(X[::-1], y[::-1]).to_text()


def test_id5r_is_id3_on_a_large_wide_table():
    _, X, y = table(1, 20_000, sizes=(2, 3, 90, 4, *[3] * 15))
    assert ID5RClassifier().fit(X[:15_000], y[:15_000]).partial_fit(X[15_000:], y[15_000:]).to_text() == (
        ID3Classifier().fit(X, y).to_text()
    )
