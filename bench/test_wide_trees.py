"""The tree families, on the untuned shapes of shapes.py: beside their fastest peers or, lacking any, beside CART."""

from statistics import median

import pytest

from bench import report, shapes, sweep
from bench.sweep import Contestant, Task
from bench.test_wide import all_but, find, has_text, learner, ours

FOR_CLASSES = ("200 classes", "1% class")
LARGE = ("1M array", "1M pandas", "1M polars")
MIDDLING = ("10k pandas", "10k polars")
SMALL = ("100 array", "100 pandas", "100 polars")
TREE, NUMERIC_TREE = "sklearn.tree.DecisionTreeClassifier", "sklearn.tree.DecisionTreeRegressor"
FOREST = {"n_jobs": -1, "random_state": 0}
LEARNT_CELLS = 100_000


def fitting(path, **options):
    return lambda sample: {"fit": learner(path, **options)(sample)["fit"]}


def predicting(path, numeric=False, **options):
    """Predicts all the rows. So that the peers can be afforded, everyone learns from an evenly spread few."""

    def steps(sample):
        model, y, X = find(path)(**options), sample.target if numeric else sample.labels, sample.X
        if len(y) < 1000 and "n_jobs" in options and path.startswith("sklearn."):
            model.set_params(n_jobs=None)
        prepare = shapes.as_numbers if has_text(X) and not path.startswith("fastmine") else lambda X: X
        few = slice(None, None, max(1, len(y) * X.shape[1] // LEARNT_CELLS))
        model.fit(prepare(X)[few], y[few])
        return {"predict": lambda: model.predict(prepare(X))}

    return steps


def tasks(title, names, peer, *, onedal=False, most_cells=LEARNT_CELLS, **options):
    """A peer's fit on fewer rows is charged in proportion, which flatters it: its time grows faster than that."""
    paths = {"scikit-learn": peer, "fastmine": f"fastmine.{peer.rpartition('.')[2]}"}
    paths |= {"oneDAL (binned)": peer.replace("sklearn", "sklearnex")} if onedal else {}
    limits = {"scikit-learn": (most_cells,)}
    return {
        title: Task(
            names, {who: Contestant(fitting(path, **options), *limits.get(who, ())) for who, path in paths.items()}
        ),
        f"{title} from few rows": Task(
            names, {who: Contestant(predicting(path, **options)) for who, path in paths.items()}
        ),
    }


def ensemble(title, name, names, **options):
    return tasks(title, names, f"sklearn.ensemble.{name}", onedal="Forest" in name, **options)


TASKS = (
    tasks("CART", all_but(), TREE)
    | tasks("CART for numbers", all_but(*FOR_CLASSES, *MIDDLING, *LARGE), NUMERIC_TREE, numeric=True)
    | ensemble("forest of 100", "RandomForestClassifier", SMALL, **FOREST)
    | ensemble("forest of 100 for numbers", "RandomForestRegressor", SMALL[:1], numeric=True, **FOREST)
    | ensemble("forest of 4", "RandomForestClassifier", all_but(*SMALL, *MIDDLING, *LARGE), n_estimators=4, **FOREST)
    | ensemble(
        "forest of 4 for numbers",
        "RandomForestRegressor",
        ["10k array", "100k array", "heavy ties"],
        numeric=True,
        n_estimators=4,
        most_cells=40_000,
        **FOREST,
    )
    | ensemble("bagging of 4", "BaggingClassifier", ["100 array", "10k array"], n_estimators=4)
    | ensemble("AdaBoost of 5", "AdaBoostClassifier", all_but(*MIDDLING, *LARGE, "30% holes"), n_estimators=5)
)


@pytest.mark.table("wide-trees", packages=("scikit-learn", "scikit-learn-intelex"), render=sweep.render)
@sweep.cases(TASKS)
def test_wide_trees(measure, shrink, task, shape, contestant):
    sweep.run(measure, shrink, TASKS[task], shape, contestant)


# Methods whose peers, Weka and packages in pure Python, are too slow to sweep. Their own tables have those ratios.


def pruning(method):
    def steps(sample):
        model = find("fastmine.DecisionTreeClassifier")().fit(sample.X, sample.labels)
        rows = (sample.X, sample.labels) if method == "reduced_error" else ()
        options = {"alpha": 1e-4} if method == "cost_complexity" else {}
        return {"fit": lambda: model.pruned(method, *rows, **options)}

    return Task(["100 array", "100k array", "1M array", "200 classes"], {"fastmine": Contestant(steps)})


def alone(name, *left_out, **options):
    names = all_but(*MIDDLING, "10k array", *SMALL[1:], *LARGE[1:], *left_out)
    return Task(names, ours(name, **options))


OTHERS = {
    "CART": alone("DecisionTreeClassifier"),
    "C4.5": alone("C45Classifier"),
    "ID3": alone("ID3Classifier"),
    "CHAID": alone("CHAIDClassifier", "10,000 levels"),
    "ID4": alone("ID4Classifier", "weights", "10,000 levels"),
    "ID5R": alone("ID5RClassifier", "weights"),
    "PRISM": alone("PrismClassifier", "weights"),
    "MDLP": alone("MDLPDiscretizer", use="transform"),
    "Bayes cuts": alone("BayesDiscretizer", "weights", use="transform"),
    "model tree": alone("ModelTreeRegressor", "weights", *FOR_CLASSES, numeric=True),
    "reduced-error pruning": pruning("reduced_error"),
    "cost-complexity pruning": pruning("cost_complexity"),
}


def against_cart(results):
    times = {}
    for case, result in results.items():
        method, shape = case.row.split(", ", 1)
        for step, by_contestant in result["answer"].get("times", {}).items():
            times.setdefault((method, step == "fit"), {})[shape] = by_contestant[report.OURS]
    lines = []
    for (method, is_fit), own in times.items():
        cart = times.get(("CART", is_fit), {})
        if ratios := {shape: seconds / cart[shape] for shape, seconds in own.items() if shape in cart}:
            worst = max(ratios, key=ratios.get)
            growth = f"{own['1M array'] / own['100k array']:.1f}" if {"1M array", "100k array"} <= set(own) else ""
            cells = f"{median(ratios.values()):.2f}", f"{ratios[worst]:.1f} {worst}", growth
            lines.append([f"{method}: {'fit' if is_fit else 'use'}", *cells])
    return [report.markdown(["", "median time over CART's", "at worst", "time at ten times the rows"], lines)]


@pytest.mark.table("wide-classic", render=against_cart)
@sweep.cases(OTHERS)
def test_wide_classic(measure, shrink, task, shape, contestant):
    sweep.run(measure, 10 * shrink, OTHERS[task], shape, contestant)
