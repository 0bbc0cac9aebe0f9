"""What is no estimator, on the shapes of shapes.py: files, exports, evaluation, data sets and searches."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from scipy import optimize
from scipy.io import arff
from sklearn import metrics, model_selection, naive_bayes

import fastmine
from bench import kept, sweep
from bench.sweep import Contestant, Task
from bench.test_wide import SIZES, calls

NARROW = list(sweep.NARROW)
ARRAYS = [*SIZES[:2], *NARROW[:2]]
FORMS = [*SIZES[:2], "100 pandas", "100 polars", "10k pandas", "10k polars", *NARROW]
_fitted = {}  # models by their rows, for both sides


# Files


def table_file(sample, suffix):
    frame = pd.DataFrame(sample.X.round(4)).add_prefix("x").assign(y=np.array(["low", "mid", "high"])[sample.labels])

    def write_arff(path):
        names = "".join(f"@attribute {name} numeric\n" for name in frame.columns[:-1])
        rows = frame.to_csv(header=False, index=False)
        path.write_text(f"@relation sweep\n{names}@attribute y {{low,mid,high}}\n@data\n{rows}")

    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
    write = write_arff if suffix == "arff" else functools.partial(writers[suffix], index=False)
    return kept.file(f"table {len(frame)} x {frame.shape[1]}.{suffix}", write)


def reading(suffix, names, most_cells=np.inf, **peers):
    """Every contestant ends with a pandas frame."""

    def steps(read):
        return lambda sample: {"read_table": functools.partial(read, table_file(sample, suffix))}

    theirs = {name: Contestant(steps(read), most_cells) for name, read in peers.items()}
    return Task(names, theirs | {"fastmine": Contestant(steps(fastmine.read_table))})


def by_polars(function):
    return lambda path: getattr(pytest.importorskip("polars"), function)(path).to_pandas()


def model_files(save, load):
    """Of the same models of ours: a full tree, and a forest that learns from at most 10,000 rows."""

    def steps(sample):
        found = {}
        for name, model in models_of(sample).items():
            path = kept.FOLDER / name
            found[f"save {name}"], found[f"load {name}"] = functools.partial(save, model, path), lambda p=path: load(p)
        kept.FOLDER.mkdir(parents=True, exist_ok=True)
        return found

    return steps


def models_of(sample):
    if (n_rows := len(sample.X)) not in _fitted:
        _fitted[n_rows] = {"a tree": fastmine.DecisionTreeClassifier().fit(sample.X, sample.labels)}
        if n_rows <= 10_000:
            _fitted[n_rows]["a forest"] = fastmine.RandomForestClassifier(random_state=0).fit(sample.X, sample.labels)
    return _fitted[n_rows]


def dump(model, path):
    with path.open("wb") as file:
        pickle.dump(model, file, pickle.HIGHEST_PROTOCOL)


def undump(path):
    with path.open("rb") as file:
        return pickle.load(file)


FILES = {
    "CSV": reading("csv", [*ARRAYS, "2,000 columns"], pandas=pd.read_csv, Polars=by_polars("read_csv")),
    "Parquet": reading("parquet", [*ARRAYS, "2,000 columns"], pandas=pd.read_parquet, Polars=by_polars("read_parquet")),
    "ARFF": reading("arff", ARRAYS, 2e5, SciPy=lambda path: pd.DataFrame(arff.loadarff(path)[0])),
    "Excel": reading("xlsx", ARRAYS[:2], pandas=functools.partial(pd.read_excel, engine="calamine")),
    "model file": Task(
        ARRAYS, calls(pickle=model_files(dump, undump), fastmine=model_files(fastmine.save, fastmine.load))
    ),
}


# Exports of a tree with a leaf for about every 30 rows

LEAFY = {"min_samples_leaf": 20, "max_depth": 30}


def exports_by_fastmine(sample):
    tree = fastmine.DecisionTreeClassifier(**LEAFY).fit(sample.X, sample.labels)
    steps = {name: getattr(tree, name) for name in ("to_text", "to_dot", "to_rules", "to_sql", "to_onnx")}
    return steps | {"explain": lambda: tree.explain(sample.X[:1])}


def exports_by_scikit_learn(sample):
    tree = sklearn.tree.DecisionTreeClassifier(**LEAFY).fit(sample.X, sample.labels)
    return {
        "to_text": lambda: sklearn.tree.export_text(tree, max_depth=LEAFY["max_depth"]),
        "to_dot": lambda: sklearn.tree.export_graphviz(tree),
    }


def paths(library):
    """Of all the rows, in a tree that learns from at most 20,000."""

    def steps(sample):
        tree = library.DecisionTreeClassifier(**LEAFY).fit(sample.X[:20_000], sample.labels[:20_000])
        return {"apply": lambda: tree.apply(sample.X), "decision_path": lambda: tree.decision_path(sample.X)}

    return steps


EXPORTS = {
    "tree": Task(
        ARRAYS, {"scikit-learn": Contestant(exports_by_scikit_learn, 5e5), "fastmine": Contestant(exports_by_fastmine)}
    ),
    "paths": Task(ARRAYS, calls(scikit_learn=paths(sklearn.tree), fastmine=paths(fastmine))),
}


# Evaluation


def judging_by_fastmine(sample):
    X, y, guess = sample.X, sample.labels, sample.target[::-1].copy()
    bayes, tree = fastmine.NaiveBayesClassifier(), fastmine.DecisionTreeClassifier(max_depth=2)
    return {
        "evaluate": lambda: fastmine.evaluate(bayes, X, y),
        "compare": lambda: fastmine.compare([bayes, tree], X, y),
        "regression_report": lambda: fastmine.metrics.regression_report(sample.target, guess),
    }


def judging_by_scikit_learn(sample):
    """On one core, as its workers would take longer to be handed these small jobs than to do them."""
    X, y, guess = sample.X, sample.labels, sample.target[::-1].copy()
    bayes, tree = naive_bayes.GaussianNB(), sklearn.tree.DecisionTreeClassifier(max_depth=2)
    measures = metrics.mean_absolute_error, metrics.mean_squared_error, metrics.r2_score
    return {
        "evaluate": lambda: model_selection.cross_val_score(bayes, X, y, cv=10),
        "compare": lambda: [model_selection.cross_val_score(model, X, y, cv=10) for model in (bayes, tree)],
        "regression_report": lambda: [measure(sample.target, guess) for measure in measures],
    }


def jackknife_by_numpy(sample):
    values = sample.target
    return {"of a mean": lambda: np.var([np.mean(np.delete(values, row)) for row in range(len(values))])}


JUDGING = {
    "evaluation": Task(
        FORMS, {"scikit-learn": Contestant(judging_by_scikit_learn, 2e5), "fastmine": Contestant(judging_by_fastmine)}
    ),
    "jackknife": Task(
        SIZES[:2],
        calls(
            NumPy=jackknife_by_numpy,
            fastmine=lambda sample: {"of a mean": lambda: fastmine.metrics.jackknife(np.mean, sample.target)},
        ),
    ),
}


# Data sets and searches, which take from a shape only its number of rows


def agrawal_by_river(sample):
    synth = pytest.importorskip("river.datasets.synth")
    return {"make_agrawal": lambda: list(synth.Agrawal(6, seed=0).take(len(sample.X)))}


def agrawal_by_fastmine(sample):
    return {"make_agrawal": lambda: fastmine.datasets.make_agrawal(len(sample.X), random_state=0)}


BOUNDS, MEMBERS = [(0, 9)] * 10, 50


def last(point):
    return float(point[-1])


def searches_by_fastmine(sample):
    """With as many evaluations of a Python function as the shape has rows."""
    genetic, options = fastmine.genetic, {"population_size": MEMBERS, "generations": len(sample.X) // MEMBERS - 1}
    encodings = [kind(BOUNDS) for kind in (genetic.Real, genetic.Integer, genetic.Binary)]
    encodings += [genetic.Bits(10), genetic.Permutation(10), genetic.Symbolic(["0123"] * 10)]
    return {type(each).__name__: functools.partial(genetic.minimize, last, each, **options) for each in encodings}


def searches_by_scipy(sample):
    options = {"popsize": MEMBERS // len(BOUNDS), "maxiter": len(sample.X) // MEMBERS - 1, "atol": -1, "polish": False}
    search = functools.partial(optimize.differential_evolution, last, BOUNDS, tol=0, updating="deferred", **options)
    return {"Real": search, "Integer": functools.partial(search, integrality=[True] * len(BOUNDS))}


OTHERS = {
    "data set": Task(SIZES, {"river": Contestant(agrawal_by_river, 2e5), "fastmine": Contestant(agrawal_by_fastmine)}),
    "minimize": Task(
        SIZES[:3], {"SciPy": Contestant(searches_by_scipy, 2e5), "fastmine": Contestant(searches_by_fastmine)}
    ),
}

TASKS = FILES | EXPORTS | JUDGING | OTHERS


@sweep.table("wide-tools", ("scikit-learn", "pandas", "polars", "scipy", "river"))
@sweep.cases(TASKS)
def test_wide_tools(measure, shrink, task, shape, contestant):
    sweep.run(measure, shrink, TASKS[task], shape, contestant)
