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
NARROW = tuple(sweep.NARROW)
EVERY_SIZE = (*SMALL, "10k array", *MIDDLING, *NARROW)
FRAMES_OF_1M = NARROW[2:]
TREE, NUMERIC_TREE = "sklearn.tree.DecisionTreeClassifier", "sklearn.tree.DecisionTreeRegressor"
FOREST = {"n_jobs": -1, "random_state": 0}
TWO = FOREST | {"n_estimators": 2, "max_depth": 8}
TWO_BAGS = {"n_estimators": 2, "max_samples": 0.1}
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


def beyond_memory(title, name):
    """Within a limit that sends a table of 100,000 rows through scratch files. Their predictions are CART's."""
    common = {"numeric": name.endswith("Regressor"), "max_depth": 6}
    names = (*SMALL, "10k array", *MIDDLING, "100k array") if common["numeric"] else all_but("weights", *LARGE)
    peer = Contestant(fitting(NUMERIC_TREE if common["numeric"] else TREE, **common), LEARNT_CELLS)
    own = Contestant(fitting(f"fastmine.{name}", memory_limit="64MB", **common))
    return {title: Task([*names, *NARROW], {"scikit-learn": peer, "fastmine": own})}


TASKS = (
    tasks("CART", all_but(), TREE)
    | tasks("CART for numbers", all_but(*FOR_CLASSES, *LARGE), NUMERIC_TREE, numeric=True)
    | tasks("CART of depth 8 for numbers", NARROW, NUMERIC_TREE, numeric=True, max_depth=8)
    | ensemble("forest of 100", "RandomForestClassifier", SMALL, **FOREST)
    | ensemble("forest of 100 for numbers", "RandomForestRegressor", SMALL, numeric=True, **FOREST)
    | ensemble("forest of 4", "RandomForestClassifier", all_but(*SMALL, *LARGE), n_estimators=4, **FOREST)
    | ensemble(
        "forest of 4 for numbers",
        "RandomForestRegressor",
        ["10k array", *MIDDLING, "100k array", "heavy ties"],
        numeric=True,
        n_estimators=4,
        most_cells=40_000,
        **FOREST,
    )
    | ensemble("forest of 2", "RandomForestClassifier", NARROW, **TWO)
    | ensemble("forest of 2 for numbers", "RandomForestRegressor", NARROW, numeric=True, **TWO)
    | ensemble("bagging of 2", "BaggingClassifier", EVERY_SIZE, **TWO_BAGS)
    | ensemble("bagging of 2 for numbers", "BaggingRegressor", EVERY_SIZE, numeric=True, **TWO_BAGS)
    | ensemble("AdaBoost of 5", "AdaBoostClassifier", [*all_but(*LARGE, "30% missing"), *NARROW], n_estimators=5)
    | ensemble("AdaBoost of 2 for numbers", "AdaBoostRegressor", EVERY_SIZE, numeric=True, n_estimators=2)
    | beyond_memory("SLIQ", "SLIQClassifier")
    | beyond_memory("SPRINT", "SPRINTClassifier")
    | beyond_memory("RainForest", "RainForestClassifier")
    | beyond_memory("RainForest for numbers", "RainForestRegressor")
)


@sweep.table("wide-trees", ("scikit-learn", "scikit-learn-intelex"))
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

    return Task(["100 array", "10k array", "200 classes", *NARROW[:2]], {"fastmine": Contestant(steps)})


def alone(name, *left_out, **options):
    return Task(
        [shape for shape in (*all_but(*LARGE, "100k array"), *NARROW) if shape not in left_out], ours(name, **options)
    )


OTHERS = {
    "CART": alone("DecisionTreeClassifier"),
    "C4.5": alone("C45Classifier"),
    "ID3": alone("ID3Classifier"),
    "CHAID": alone("CHAIDClassifier", "10,000 levels"),
    "ID4": alone("ID4Classifier", *FRAMES_OF_1M, "weights"),
    "ID5R": alone("ID5RClassifier", "weights"),
    "PRISM": alone("PrismClassifier", *FRAMES_OF_1M, "weights"),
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
            cells = f"{median(ratios.values()):.2f}", f"{ratios[worst]:.1f} {worst}", sweep.growth(own)
            lines.append([f"{method}: {'fit' if is_fit else 'use'}", *cells])
    return [report.markdown(["", "median time over CART's", "at worst", "time at ten times the rows"], lines)]


@pytest.mark.table("wide-classic", render=against_cart)
@sweep.cases(OTHERS)
def test_wide_classic(measure, shrink, task, shape, contestant):
    sweep.run(measure, shrink * (1 if shape in EVERY_SIZE else 10), OTHERS[task], shape, contestant)
