import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import OptimizeResult

import fastmine
from fastmine.bayes.layers import _crossings, arrange
from fastmine.forecast import Holt
from fastmine.plot.style import styled

import matplotlib as mpl
from matplotlib import dates, patches, pyplot

RNG = np.random.default_rng(0)


def test_cuts_stand_over_histograms_of_all_known_rows(words):
    X = pd.DataFrame({"$a$": [*range(99), np.nan], "town": "Ely", "flat": 1.0, "empty": np.nan})
    y = np.where(np.arange(100) < 30, "_low", "high")
    figure = fastmine.MDLPDiscretizer().fit(X, y).plot(X, y)
    [cuts] = [found for found in figure.axes[0].collections if found.get_gid() == "cuts"]
    assert [segment[0, 0] for segment in cuts.get_segments()] == [29.5]
    piles = [patch.get_data() for patch in figure.axes[0].patches]
    assert [(pile.values - pile.baseline).sum() for pile in piles] == [30, 69]
    assert {"$a$", "cut at 29.5", "no cut", "no known value", "_low", "high"} <= set(words(figure))


def test_columns_are_chosen_by_name_or_else_those_with_cuts(words):
    X = pd.DataFrame(RNG.normal(size=(200, 14))).add_prefix("c")
    model = fastmine.MDLPDiscretizer().fit(X, y := X["c13"] > 0)
    assert {"c13", "12 of 14 numeric columns"} <= set(words(model.plot(X, y)))
    assert [ax.get_title("left") for ax in model.plot(X, y, ["c3", "c1"]).axes] == ["c3", "c1"]
    with pytest.raises(ValueError, match=r"columns must be .*'c0'.*c14"):
        model.plot(X, y, "c14")


def test_diagnostics_agree_with_the_textbook(words):
    X = pd.DataFrame(RNG.normal(size=(40, 2)), [f"r{n}" for n in range(40)])
    y, weights = X.sum(axis=1) + RNG.normal(size=40), RNG.uniform(50, 900, 40)
    model = fastmine.LinearRegression().fit(X, y, weights)
    figure = model.plot(X, y, weights)
    fit, pattern, _, influence = (np.asarray(ax.collections[0].get_offsets()) for ax in figure.axes)
    design, residuals = np.c_[np.ones(40), X] * np.sqrt(weights)[:, None], y - model.predict(X)
    leverage = np.diag(design @ np.linalg.pinv(design))
    assert fit == pytest.approx(np.c_[y, model.predict(X)])
    assert pattern[:, 1] == pytest.approx(residuals.to_numpy())
    assert influence[:, 0] == pytest.approx(leverage)
    cook = weights * residuals**2 * leverage / (1 - leverage) ** 2
    assert f"most influential rows: {', '.join(cook.nlargest(3).index)}" in words(figure)


def test_a_curve_is_drawn_and_judged_in_its_linear_form(words):
    x = np.linspace(1, 5, 30)[:, None]
    y = 2 * np.exp(x[:, 0] + RNG.normal(0, 0.1, 30))
    model = fastmine.CurveRegression("exponential").fit(x, y)
    figure = model.plot(x, y)
    grid, curve = figure.axes[0].lines[0].get_data()
    assert curve == pytest.approx(model.predict(grid[:, None]))
    assert np.asarray(figure.axes[1].collections[0].get_offsets())[:, 1] == pytest.approx(np.log(y / model.predict(x)))
    assert "predicted ln(y)" in words(figure)


def test_many_rows_become_cells_that_count_them_all():
    X = RNG.normal(size=(20_000, 2))
    figure = fastmine.LinearRegression().fit(X, y := X[:, 0] + RNG.normal(size=len(X))).plot(X, y)
    assert figure.axes[0].collections[0].get_array().sum() == len(X)
    assert max(len(found.get_offsets()) for ax in figure.axes for found in ax.collections) < 5000


def test_a_forecast_follows_its_series_with_the_interval():
    y = pd.Series(RNG.normal(size=30).cumsum(), pd.period_range("2020-01", periods=30, freq="M"), name="units")
    model, (own, ax) = Holt().fit(y), pyplot.subplots()
    assert model.plot(y, 5, 0.8, ax=ax) is own
    (past, future), [band], wanted = ax.lines, ax.collections, model.forecast_interval(5, 0.8)
    assert np.array_equal(past.get_ydata(), y)
    assert future.get_xydata() == pytest.approx(np.c_[dates.date2num(wanted.index.to_timestamp()), wanted["forecast"]])
    assert set(band.get_paths()[0].vertices[:, 1]) == {*wanted["lower"], *wanted["upper"]}
    with pytest.raises(ValueError, match="times like those of the fit"):
        model.plot(y.to_numpy())


def test_series_are_matched_by_name_and_a_long_past_is_cut(words):
    y = pd.DataFrame(RNG.normal(size=(1000, 8)), columns=list("abcdefgh"))
    model = Holt().fit(y)
    figure = model.plot(y.iloc[:, ::-1], series="g")
    assert np.array_equal(figure.axes[0].lines[0].get_ydata(), y["g"][-200:])
    assert "Holt, the last 200 of 1,000 values" in words(figure)
    assert "Holt, 6 of 8 series" in words(model.plot())


def test_convergence_shows_the_history():
    options = {"generations": 60, "vectorized": True, "random_state": 0}
    result = pickle.loads(pickle.dumps(fastmine.genetic.minimize(lambda x: (x**2).sum(1), [(-5, 5)] * 2, **options)))
    assert isinstance(result, OptimizeResult)
    [ax] = result.plot().axes
    assert np.array_equal([line.get_ydata() for line in ax.lines], result.history[["population_mean", "best"]].T)
    assert ax.get_yscale() == "log"


def test_each_arc_runs_from_its_parent_to_its_child(reference_data):
    network = fastmine.BayesianNetwork.read_bif(reference_data / "networks" / "alarm.bif")
    [ax] = network.plot().axes
    drawn = [patch.get_bbox() for patch in ax.patches if isinstance(patch, patches.FancyBboxPatch)]
    boxes = dict(zip([text.get_text() for text in ax.texts[1:]], drawn, strict=True))
    arrows = [patch.get_path().vertices for patch in ax.patches if isinstance(patch, patches.FancyArrowPatch)]

    def at(point):
        [name] = [name for name, box in boxes.items() if box.padded(0.03).contains(*point)]
        return name

    assert sorted((at(arrow[0]), at(arrow[-3])) for arrow in arrows) == sorted(network.edges)
    assert not any(first.overlaps(second) for first, second in itertools.combinations(drawn, 2))


def test_a_tree_of_arcs_is_laid_out_without_crossings():
    order = RNG.permutation(31).tolist()
    graph = arrange(31, [(order[(child - 1) // 2], order[child]) for child in range(1, 31)])
    assert _crossings(graph, graph.layers) == 0
    assert _crossings(graph, [sorted(layer) for layer in graph.layers]) > 0


def test_a_large_network_shows_a_connected_part(words):
    network = fastmine.BayesianNetwork(
        {f"v{n}": [0, 1] for n in range(300)}, [("v7", f"v{n}") for n in range(290, 300)]
    )
    title, *names = words(network.plot(11))
    assert title == "300 variables and 10 arcs; shown are 11 of the best connected"
    assert names == ["v7", *(f"v{n}" for n in range(290, 300))]


def test_the_arcs_of_a_class_are_drawn_or_told(words):
    few = words(fastmine.BayesianNetworkClassifier().fit(*fastmine.datasets.load_play_tennis()).plot())
    assert few[0] == "5 variables and 7 arcs"
    many = words(fastmine.BayesianNetworkClassifier().fit(RNG.integers(0, 2, (50, 9)), np.arange(50) % 2).plot())
    assert many[0].endswith("is also a parent of each")


def test_matplotlibs_settings_are_left_alone():
    before = dict(mpl.rcParams)
    Holt().fit([1.0, 2, 4, 5, 7]).plot()
    assert dict(mpl.rcParams) == before


def test_what_a_backend_sets_on_starting_is_kept():
    with mpl.rc_context({"interactive": False}):
        styled(mpl.interactive)(True)
        assert mpl.is_interactive()
