import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

import fastmine

_ROWS = 20_000  # enough to take the paths of a large table
_MOST_PROCESSES = 4  # each takes half a gigabyte


def _trees(X: Any, classes: Any, values: Any, weights: Any) -> None:
    for tree, y in ((fastmine.DecisionTreeClassifier, classes), (fastmine.DecisionTreeRegressor, values)):
        for table in (X, X.select_dtypes("number")):  # without categories, less is compiled
            tree().fit(table, y).predict(table)
            tree().fit(table, y, sample_weight=weights)
        tree(max_depth=2, split_search="all").fit(X, y)
        tree(max_depth=2, monotonic_cst={"age": 1}).fit(X, y)
        tree(max_depth=6, ccp_alpha=1e-3).fit(X, y)
        tree(max_leaf_nodes=8).fit(X, y).decision_path(X)
        tree(max_depth=2).fit(X, y).shap_values(X[:1])
    wide = values.to_numpy("float32")[:100, None].repeat(40, axis=1)
    fastmine.DecisionTreeRegressor().fit(wide, values[:100]).predict(wide)
    fastmine.DecisionTreeRegressor().fit(wide, values[:100]).check_state()  # as loading does
    fastmine.DecisionTreeClassifier(max_depth=1).fit(X, classes, weights > weights.mean())  # leaves rows out
    many_categories = X.assign(salary=(X["salary"] // 1000).astype("category"))
    fastmine.DecisionTreeClassifier(max_depth=4).fit(many_categories, classes)
    fastmine.DecisionTreeRegressor(max_depth=4).fit(many_categories, values)


def _boosting(X: Any, classes: Any, values: Any, weights: Any) -> None:
    model = fastmine.HistGradientBoostingClassifier(max_iter=10).fit(X, classes)
    model.predict_proba(X)
    model.shap_values(X[:1])
    fastmine.HistGradientBoostingRegressor("absolute_error", max_iter=1).fit(X, values).predict(X[:1])
    fastmine.HistGradientBoostingClassifier(max_iter=2, memory_limit="1GB").fit(X, classes)


def _ensembles(X: Any, classes: Any, values: Any, weights: Any) -> None:
    fastmine.BaggingClassifier(n_estimators=1).fit(X, classes).predict(X)
    fastmine.AdaBoostClassifier(n_estimators=2).fit(X, classes).predict(X)
    wide = values.to_numpy("float32")[:1000, None].repeat(40, axis=1)
    wide[:, 1:] = 0  # so that few of the columns are read
    for n_rows in (100, 1000):  # small trees and large ones have layouts of their own
        fastmine.BaggingRegressor(n_estimators=1).fit(wide[:n_rows], values[:n_rows]).predict(wide)
    fastmine.BaggingRegressor(n_estimators=1).fit(X[["elevel"]], values).predict(X)
    fastmine.BaggingClassifier(fastmine.ID3Classifier(), 1).fit(X, classes).predict(X)
    fastmine.BaggingRegressor(fastmine.ModelTreeRegressor("m5"), 1).fit(X[:200], values[:200]).predict(X[:200])
    fastmine.BaggingRegressor().fit(X[:200], values[:200]).predict_interval(X[:1])
    fastmine.AdaBoostRegressor(n_estimators=2).fit(X, values).predict(X)
    for forest, y in ((fastmine.RandomForestClassifier, classes), (fastmine.RandomForestRegressor, values)):
        forest(2).fit(X, y).predict(X)
        forest(2).fit(X, y).members_.check_state()  # as loading does
        forest(4).fit(X[:200], y[:200]).predict(X[:1])  # small trees are grown together
    fastmine.RandomForestClassifier(2).fit(X.select_dtypes("number"), classes)  # without categories, less is compiled


def _model_trees(X: Any, classes: Any, values: Any, weights: Any) -> None:
    for method in ("auto", "m5"):
        fastmine.ModelTreeRegressor(method).fit(X, values).predict(X)


def _bayes(X: Any, classes: Any, values: Any, weights: Any) -> None:
    fastmine.NaiveBayesClassifier().partial_fit(X, classes).predict(X)
    fastmine.NaiveBayesClassifier(numeric="multinomial").fit([[0], [1]], [0, 1]).predict([[1]])
    network = fastmine.BayesianNetworkClassifier("learn").fit(X, classes).network_
    rows = network.sample(100).iloc[:, -1:]
    network.query(network.variables[0])
    network.fit(rows, "em", 1).fit(rows, "gibbs", 1)


def _neighbors(X: Any, classes: Any, values: Any, weights: Any) -> None:
    from scipy import sparse

    for algorithm in ("auto", "kd_tree", "brute"):
        fastmine.KNeighborsClassifier(algorithm=algorithm, metric="gower").fit(X, classes).predict(X[:600])
    for n_categories in (3, 300):  # codes of one byte, and of two
        categories = (values.rank() % n_categories).astype("category").to_frame()
        fastmine.NearestNeighbors(algorithm="brute").fit(categories).kneighbors(categories[:9])
    few = X.select_dtypes("number").rank()  # even enough to be searched by bytes
    fastmine.NearestNeighbors(algorithm="brute").fit(few).kneighbors(few[:9])
    flat = values.to_numpy()[:, None] + weights[:, None] * range(48)  # wide enough to be projected
    search = fastmine.NearestNeighbors(algorithm="brute", metric="cosine").fit(flat)
    search.kneighbors(flat[:9])
    search.radius_neighbors(flat[:9], 0)
    search.fit(sparse.eye(20)).kneighbors()
    search.set_params(metric="chebyshev").fit(flat).kneighbors(
        flat[:1] * float("nan")
    )  # missing values, and a long tie


def _discretizers(X: Any, classes: Any, values: Any, weights: Any) -> None:
    fastmine.MDLPDiscretizer().fit(X, classes, weights)
    for discretizer in (fastmine.MDLPDiscretizer(), fastmine.BayesDiscretizer()):
        discretizer.fit_transform(X, classes)


def _linear(X: Any, classes: Any, values: Any, weights: Any) -> None:
    import numpy as np

    incomplete = X.assign(salary=X["salary"].where(X["age"] > 25))
    fastmine.LinearRegression().fit(incomplete, values).partial_fit(incomplete, values).predict(incomplete)
    fastmine.LogisticRegression().fit(incomplete, classes).predict(incomplete)
    wide = np.random.default_rng(0).random((4000, 151))
    for numbers in (wide[:, 1:].copy(), wide[:, 1:9].astype(np.float32)):
        fastmine.LinearRegression().fit(numbers, wide[:, 0]).predict_interval(numbers)
        fastmine.CurveRegression().fit(numbers[:, :3], wide[:, 0]).predict(numbers[:, :3])
    for numbers in (wide[:200].copy(), wide[:200].astype(np.float32)):
        fastmine.LogisticRegression().fit(numbers, np.arange(200) % 2).predict(numbers)


def _forecast(X: Any, classes: Any, values: Any, weights: Any) -> None:
    fastmine.forecast.moving_average(weights, 3)
    for series in (weights, weights.repeat(4).reshape(-1, 4)):
        fastmine.forecast.exponential_average(series, 0.5)
    fastmine.forecast.MovingAverage().fit(weights)
    fastmine.forecast.Holt().fit(weights)
    fastmine.forecast.AutoSmoothing().fit(weights).forecast()
    fastmine.forecast.SeasonalNaive(2).fit(weights)


def _c45(X: Any, classes: Any, values: Any, weights: Any) -> None:
    for row_weights in (None, weights):
        fastmine.C45Classifier().fit(X, classes, row_weights).predict(X.assign(salary=float("nan")))


def _pruning(X: Any, classes: Any, values: Any, weights: Any) -> None:
    tree = fastmine.DecisionTreeClassifier(max_depth=4).fit(X, classes)
    tree.pruned("cost_complexity", X, classes).pruned("pessimistic")


def _classic(X: Any, classes: Any, values: Any, weights: Any) -> None:
    for tree in (fastmine.ID3Classifier(), fastmine.CHAIDClassifier()):
        tree.fit(X, classes, weights).fit(X, classes)
    for learner in (fastmine.PrismClassifier(), fastmine.ID4Classifier(), fastmine.ID5RClassifier()):
        learner.fit(X, classes).predict(X)


def _genetic(X: Any, classes: Any, values: Any, weights: Any) -> None:
    fastmine.GeneticRuleClassifier(max_rules=2, generations=1).fit(X, classes)
    fastmine.ClassifierSystem(n_steps=9).fit(X, classes).predict(X[:9])
    fastmine.SymbolicRegressor(population_size=9, generations=1).fit(X, values)
    fastmine.GeneticFeatureWeighter(population_size=2, generations=0).fit(X, classes)


def _large(X: Any, classes: Any, values: Any, weights: Any) -> None:
    for max_depth in (3, 20):  # the depth sets the width of SLIQ's class list
        fastmine.SLIQClassifier(max_depth=max_depth, prune="mdl").fit(X, classes).predict(X)
    fastmine.SPRINTClassifier(max_leaf_nodes=8).fit(X, classes)
    long = fastmine.datasets.make_agrawal(20_000, random_state=0)  # too long to sort whole within the limit
    fastmine.SPRINTClassifier(max_depth=1, memory_limit="1MB").fit(*long)
    fastmine.RainForestClassifier(strategy="write", max_depth=3).fit(X, classes)
    fastmine.RainForestClassifier(strategy="hybrid", max_depth=2).fit(X, classes)
    fastmine.RainForestRegressor(strategy="write", max_depth=3).fit(X, values)


# Each family's work on a frame of numbers and categories, with two kinds of target and row weights. Processes take
# them in this order, so those that need the trees' kernels come well after the trees.
FAMILIES: dict[str, Callable[[Any, Any, Any, Any], object]] = {
    "trees": _trees,
    "neighbors": _neighbors,
    "genetic": _genetic,
    "bayes": _bayes,
    "large": _large,
    "c45": _c45,
    "classic": _classic,
    "model-trees": _model_trees,
    "discretizers": _discretizers,
    "linear": _linear,
    "forecast": _forecast,
    "boosting": _boosting,
    "ensembles": _ensembles,
    "pruning": _pruning,
}


def warm(family: str) -> str:
    X, classes = fastmine.datasets.make_agrawal(_ROWS, flip=0.05, random_state=0)
    values = X.pop("loan") + X["salary"]
    FAMILIES[family](X, classes, values, X["age"].to_numpy() / 7)
    return family


def _warm_in_processes(families: list[str], n_processes: int) -> Iterator[str]:
    """Not on joblib's workers: they take the compiler's growing memory for a leak, and start again."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, as_completed

    ignore_ctrl_c = signal.signal, (signal.SIGINT, signal.SIG_IGN)  # this process ends them
    with ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"), *ignore_ctrl_c) as pool:
        others = multiprocessing.active_children()
        try:
            yield from (done.result() for done in as_completed([pool.submit(warm, family) for family in families]))
        except BaseException:
            for worker in set(multiprocessing.active_children()).difference(others):
                worker.terminate()
            raise


@click.command()
@click.argument("families", nargs=-1, type=click.Choice(list(FAMILIES)))
def command(families: tuple[str, ...]) -> None:
    """Compile now, so that no later run waits for it.

    Compiled code is kept on disk. Without this command, each family compiles when it is first used.

    \b
      fastmine warmup trees
    """
    from fastmine.core.threads import thread_count

    start = time.perf_counter()
    chosen = [family for family in FAMILIES if family in families or not families]
    n_processes = min(thread_count(None), len(chosen), _MOST_PROCESSES)  # a process compiles on one core only
    for family in map(warm, chosen) if n_processes == 1 else _warm_in_processes(chosen, n_processes):
        click.echo(f"{family}: ready after {time.perf_counter() - start:.1f} s", err=True)
