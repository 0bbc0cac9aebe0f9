"""The tree families, on the untuned shapes of shapes.py, beside their fastest peers.

A method whose only peer is Weka, which is far slower (see its own table), stands beside scikit-learn's tree instead.
"""

import pytest

from bench import sweep
from bench.sweep import Contestant, Task
from bench.test_wide import PEERS, accuracy, all_but, learner, ours, r_squared

N_TREES = 10
LARGE = ("1M array", "1M pandas", "1M polars")
CLASS_SHAPES = ("200 classes", "1% class")
SMALL = [name for name in sweep.SHAPES if name.startswith("100 ")]


def beside(module, name, peer=None, most_cells=2e5, **options):
    """Ours, and scikit-learn's. It is charged in proportion to the rows, which flatters it: its time grows faster."""
    shared = {key: options[key] for key in options if peer is None or key in ("numeric", "use")}
    theirs = Contestant(learner(f"sklearn.{module}.{peer or name}", **shared), most_cells)
    return {"scikit-learn": theirs} | ours(name, **options)


def forests(name, **options):
    options |= {"n_jobs": -1, "random_state": 0}
    onedal = Contestant(learner(f"{PEERS['oneDAL']}.ensemble.{name}", **options), 2e6)
    return {"oneDAL (binned)": onedal} | beside("ensemble", name, most_cells=1e5, **options)


def like_a_tree(name, **options):
    return beside(
        "tree", name, "DecisionTreeRegressor" if options.get("numeric") else "DecisionTreeClassifier", **options
    )


ENSEMBLES = all_but(*LARGE, "10k pandas", "10k polars", *SMALL)
CLASSIC = all_but("1M pandas", "1M polars", "10k pandas", "10k polars")
UNWEIGHTED = [name for name in CLASSIC if name != "weights"]
TASKS = {
    "CART": Task(all_but(), beside("tree", "DecisionTreeClassifier"), accuracy, 0.01),
    "CART for numbers": Task(
        [name for name in CLASSIC if name not in CLASS_SHAPES], beside("tree", "DecisionTreeRegressor", numeric=True)
    ),
    "forest of 100": Task(SMALL, forests("RandomForestClassifier"), accuracy, 0.01),
    "forest of 10": Task(ENSEMBLES, forests("RandomForestClassifier", n_estimators=N_TREES), accuracy, 0.01),
    "forest of 100 for numbers": Task(SMALL[:1], forests("RandomForestRegressor", numeric=True), r_squared, 0.02),
    "forest of 10 for numbers": Task(
        ["10k array", "100k array", "heavy ties", "weights"],
        forests("RandomForestRegressor", numeric=True, n_estimators=N_TREES),
        r_squared,
        0.01,
    ),
    "bagging": Task(["100 array", "10k array"], beside("ensemble", "BaggingClassifier", most_cells=1e5)),
    "AdaBoost": Task(
        [name for name in CLASSIC if name not in LARGE],
        beside("ensemble", "AdaBoostClassifier", most_cells=1e5, n_estimators=N_TREES),
    ),
    "C4.5": Task(CLASSIC, like_a_tree("C45Classifier")),
    "ID3": Task(CLASSIC, like_a_tree("ID3Classifier")),
    "CHAID": Task([name for name in CLASSIC if name != "10,000 levels"], like_a_tree("CHAIDClassifier")),
}
PACKAGES = ("scikit-learn", "scikit-learn-intelex")


@pytest.mark.table("wide-trees", packages=PACKAGES, render=sweep.render)
@sweep.cases(TASKS)
def test_wide_trees(measure, shrink, task, shape, contestant):
    sweep.run(measure, shrink, TASKS[task], shape, contestant)
