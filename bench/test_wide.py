"""Every family but the exact trees, on the untuned shapes of shapes.py, beside its fastest peers."""

import functools

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import fastmine
from bench import shapes, sweep
from bench.sweep import Contestant, Task

ALL = list(sweep.SHAPES)
SIZES = ["100 array", "10k array", "100k array", "1M array"]
FORMS = [*SIZES, "100 pandas", "1M pandas", "100 polars", "1M polars", "float32", "Fortran order"]
PEERS = {"scikit-learn": "sklearn", "oneDAL": "sklearnex"}
N_QUERIES = 1000


def all_but(*names):
    return [name for name in ALL if name not in names]


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(pytest.importorskip(module), name)


def has_text(X):
    return isinstance(X, pd.DataFrame) and X.select_dtypes(exclude="number").shape[1] > 0


def has_missing(X):
    return isinstance(X, np.ndarray) and np.isnan(X[:100]).any()


def new_rows_if_missing(sample):
    """Ways of imputing can be compared only on rows that they were not fitted to."""
    return (
        shapes.make(shapes.SHAPES["30% missing"]._replace(rows=len(sample.X)), 1) if has_missing(sample.X) else sample
    )


def learner(
    path, *, use="predict", numeric=False, queries=None, prepare=None, together=False, held_out=False, **options
):
    """The steps of an estimator. A peer gets means for missing values and codes for text, on its own clock."""

    def steps(sample):
        X, y, model = sample.X, sample.target if numeric else sample.labels, find(path)(**options)
        X = prepare(X) if prepare else X
        if "n_jobs" in options and len(y) < 1000 and not path.startswith("fastmine"):
            model.set_params(n_jobs=None)  # its threads would take longer to start than the work
        weights = {} if sample.weights is None else {"sample_weight": sample.weights}
        if not path.startswith(("fastmine", "lightgbm")) and has_missing(X):
            model = make_pipeline(SimpleImputer(), model)
        elif not path.startswith("fastmine") and has_text(sample.X) and queries:  # the codes of a part would differ
            X = shapes.as_numbers(X)
        elif not path.startswith("fastmine") and has_text(sample.X):
            model = make_pipeline(FunctionTransformer(shapes.as_numbers), model)
        asked = X if queries is None else X[:queries]
        asked = new_rows_if_missing(sample).X if held_out and has_missing(X) else asked
        fit, answer = lambda: model.fit(X, y, **weights), lambda: getattr(model, use)(asked)
        return {f"fit and {use}": lambda: (fit(), answer()), use: answer} if together else {"fit": fit, use: answer}

    return steps


def alike(module, name, most_cells=np.inf, peers=PEERS, **options):
    """Our estimator, and those of the same name."""
    theirs = {peer: Contestant(learner(f"{PEERS[peer]}.{module}.{name}", **options), most_cells) for peer in peers}
    return theirs | ours(name, **options)


def ours(name, **options):
    return {"fastmine": Contestant(learner(f"fastmine.{name}", **options))}


def calls(**by_contestant):
    """Contestants from functions of a sample that give their steps."""
    return {name.replace("_", "-"): Contestant(steps) for name, steps in by_contestant.items()}


def accuracy(sample, answer):
    return np.mean((answer.argmax(axis=1) if answer.ndim == 2 else answer) == sample.labels[: len(answer)])


def r_squared(sample, answer):
    return metrics.r2_score(sample.target[: len(answer)], answer, sample_weight=sample.weights)


# Neighbours


def word_counts(X):
    """As many rows, of 10,000 columns, of which about 20 are set in each row, the first columns most often."""
    columns = (10_000 * np.random.default_rng(0).random(X.shape) ** 3).astype(int)
    rows = np.arange(len(X)).repeat(X.shape[1])
    return sparse.csr_matrix((np.abs(X).ravel(), (rows, columns.ravel())), (len(X), 10_000))


def one_hot(X):
    """Rows of which nearly all pairs are equally far apart."""
    return np.eye(200)[np.random.default_rng(0).integers(200, size=(len(X), 2))].reshape(len(X), -1)


def in_codes(X):
    """Twelve codes a column, about equally common."""
    return np.floor(X * 1000 % 12)


def in_levels(X):
    return pd.DataFrame(in_codes(X)).astype("category")


def neighbors(name="KNeighborsClassifier", **options):
    return alike("neighbors", name, together=True, **{"queries": N_QUERIES, "n_jobs": -1} | options)


def searches(**options):
    return neighbors("NearestNeighbors", peers=["scikit-learn"], **options)


NEIGHBORS = {
    "neighbours": Task(all_but("weights", "1M pandas", "1M polars"), neighbors(), accuracy, 0.15),
    "neighbours' mean": Task(SIZES[:3], neighbors("KNeighborsRegressor", numeric=True), r_squared, 1e-9),
    "radius": Task(SIZES[:3], searches(use="radius_neighbors", radius=1.5, queries=200)),
    "Manhattan": Task([*SIZES[:3], "heavy ties"], searches(use="kneighbors", p=1, queries=100)),
    "Chebyshev": Task([*SIZES[:3], "heavy ties"], searches(use="kneighbors", p=np.inf, queries=100)),
    "sparse": Task(SIZES[:2], searches(use="kneighbors", prepare=word_counts)),
    "sparse cosine": Task(SIZES[:2], searches(use="kneighbors_graph", prepare=word_counts, metric="cosine")),
    "equidistant": Task(SIZES[1:2], neighbors(prepare=one_hot)),
    "neighbours on categories": Task(
        SIZES[1:3], neighbors(prepare=in_codes, peers=["oneDAL"]) | neighbors(prepare=in_levels, peers=[])
    ),
}


# Bayes


def in_categories(X):
    """Five categories a column, named by numbers, so that every peer takes the same frame."""
    codes = np.nan_to_num(np.floor(np.clip(np.asarray(X) + 2.5, 0, 4)), nan=-1).astype(np.int8)
    return pd.DataFrame({f"x{j}": pd.Categorical.from_codes(column, range(5)) for j, column in enumerate(codes.T)})


def network_by_fastmine(sample):
    frame = in_categories(sample.X).assign(y=pd.Categorical(sample.labels.astype(str)))
    network, evidence = fastmine.BayesianNetwork.learn(frame), frame.drop(columns="y")[:N_QUERIES]
    return {
        "learn": lambda: fastmine.BayesianNetwork.learn(frame),
        "fit": lambda: network.fit(frame, prior=1, max_iter=3),
        "sample": lambda: network.sample(len(frame), random_state=0),
        "log_likelihood": lambda: network.log_likelihood(frame),
        "query_many": lambda: network.query_many("y", evidence),
    }


def network_by_pyagrum(sample):
    gum = pytest.importorskip("pyagrum")
    gum.setNumberOfThreads(joblib.cpu_count())
    frame = in_categories(sample.X).assign(y=pd.Categorical(sample.labels.astype(str)))

    def read():
        reader = gum.BNLearner(frame)  # through a CSV file, its only way
        reader.useGreedyHillClimbing().useScoreBIC().useSmoothingPrior(1)
        return reader

    network, rows = read().learnBN(), frame.drop(columns="y")[:N_QUERIES].astype(str).to_dict("records")
    engine = gum.LazyPropagation(network)
    engine.addTarget("y")
    engine.setNumberOfThreads(1)
    return {
        "learn": lambda: read().learnBN(),
        "fit": lambda: read().learnParameters(network.dag()),
        "sample": lambda: gum.BNDatabaseGenerator(network).drawSamples(len(frame)),
        "query_many": lambda: [(engine.setEvidence(row), engine.posterior("y")[0]) for row in rows],
    }


BAYES = {
    "naive Bayes": Task(
        ALL,
        {"scikit-learn": Contestant(learner("sklearn.naive_bayes.GaussianNB", use="predict_proba"), 1e7)}
        | ours("NaiveBayesClassifier", use="predict_proba"),
        accuracy,
        0.03,
    ),
    "naive Bayes on categories": Task(
        [*SIZES, "2,000 columns", "200 classes", "1% class", "heavy ties", "sorted", "weights"],
        {"scikit-learn": Contestant(learner("sklearn.naive_bayes.CategoricalNB", prepare=in_categories))}
        | ours("NaiveBayesClassifier", prepare=in_categories),
        accuracy,
        0.03,
    ),
    "network classifier": Task(
        all_but("weights", "2,000 columns", "1M pandas", "1M polars", "30% missing"), ours("BayesianNetworkClassifier")
    ),
    "network": Task(
        SIZES[:3],
        {"pyAgrum": Contestant(network_by_pyagrum), "fastmine": Contestant(network_by_fastmine)},
    ),
}


# Least squares and metrics


def inference_by_fastmine(sample):
    model = fastmine.LinearRegression()
    return {
        "fit and summary": lambda: model.fit(sample.X, sample.target, sample.weights).summary(),
        "intervals": lambda: model.predict_interval(sample.X),
    }


def inference_by_statsmodels(sample):
    api, fitted = pytest.importorskip("statsmodels.api"), []
    kind = api.OLS if sample.weights is None else functools.partial(api.WLS, weights=sample.weights)

    def fit():
        fitted[:] = [kind(sample.target, api.add_constant(np.asarray(sample.X))).fit()]
        return fitted[0].conf_int(), fitted[0].pvalues, fitted[0].f_pvalue, fitted[0].rsquared_adj

    return {
        "fit and summary": fit,
        "intervals": lambda: fitted[0].get_prediction(api.add_constant(np.asarray(sample.X))).conf_int(obs=True),
    }


def parabola(library):
    def steps(sample):
        squares = FunctionTransformer(lambda X: np.hstack([np.asarray(X), np.square(np.asarray(X))]))
        model = make_pipeline(squares, find(f"{library}.linear_model.LinearRegression")())
        return {"fit": lambda: model.fit(sample.X, sample.target), "predict": lambda: model.predict(sample.X)}

    return Contestant(steps, 2e6)


def indicators_by_scikit_learn(sample):
    model = make_pipeline(OneHotEncoder(drop="first"), find("sklearn.linear_model.LinearRegression")())
    X = in_categories(sample.X)
    return {"fit": lambda: model.fit(X, sample.target), "predict": lambda: model.predict(X)}


def errors(relative_squared, relative_absolute):
    def steps(sample):
        truth, guess, options = sample.target, sample.target[::-1].copy(), {"sample_weight": sample.weights}
        if not isinstance(sample.X, np.ndarray):
            truth, guess = sample.X["x0"], sample.X["x1"]
        return {
            "squared": lambda: relative_squared(truth, guess, **options),
            "absolute": lambda: relative_absolute(truth, guess, **options),
        }

    return steps


def absolute_by_scikit_learn(truth, guess, sample_weight):
    mean = np.full(len(truth), np.average(np.asarray(truth), weights=sample_weight))
    error, reference = (metrics.mean_absolute_error(truth, y, sample_weight=sample_weight) for y in (guess, mean))
    return error / reference


NUMERIC = all_but("200 classes", "1% class", "10,000 levels")
LEAST_SQUARES = {
    # The columns are independent, so means are the best imputation. On n new rows, R2 then differs from theirs by
    # chance alone, with a standard deviation of about 4 / n.
    "least squares": Task(
        NUMERIC,
        alike("linear_model", "LinearRegression", numeric=True, held_out=True),
        lambda sample, answer: r_squared(new_rows_if_missing(sample), answer),
        1e-6,
        slack_with_missing=10,
    ),
    "logistic regression": Task(NUMERIC, alike("linear_model", "LogisticRegression"), accuracy, 0.01),
    "least squares' tests": Task(
        [*SIZES, "100 pandas", "weights"],
        {"statsmodels": Contestant(inference_by_statsmodels, 4e5), "fastmine": Contestant(inference_by_fastmine)},
    ),
    "positive least squares": Task(
        SIZES[:3], alike("linear_model", "LinearRegression", peers=["scikit-learn"], numeric=True, positive=True)
    ),
    "least squares on categories": Task(
        SIZES,
        {"scikit-learn": Contestant(indicators_by_scikit_learn, 4e5)}
        | ours("LinearRegression", numeric=True, prepare=in_categories),
        r_squared,
        1e-6,
    ),
    "parabola": Task(
        FORMS,
        {peer: parabola(library) for peer, library in PEERS.items()} | ours("CurveRegression", numeric=True),
        r_squared,
        1e-6,
    ),
    "relative error": Task(
        [*FORMS[:-2], "weights"],
        calls(
            scikit_learn=errors(metrics.r2_score, absolute_by_scikit_learn),
            fastmine=errors(fastmine.metrics.relative_squared_error, fastmine.metrics.relative_absolute_error),
        ),
    ),
}


# Forecasting: every column is a series


def averages_by_fastmine(sample):
    forecast = fastmine.forecast
    return {
        "moving": lambda: forecast.moving_average(sample.X, 10),
        "exponential": lambda: forecast.exponential_average(sample.X, 0.3),
    }


def averages_by_pandas(sample):
    frame = pd.DataFrame(np.asarray(sample.X))
    return {
        "moving": lambda: frame.rolling(10, min_periods=1).mean(),
        "exponential": lambda: frame.ewm(alpha=0.3, adjust=False, ignore_na=True).mean(),
    }


def averages_by_polars(sample):
    pl = pytest.importorskip("polars")
    frame = pl.from_numpy(np.asfortranarray(sample.X)).fill_nan(None)
    return {
        "moving": lambda: frame.select(pl.all().rolling_mean(10, min_samples=1)),
        "exponential": lambda: frame.select(pl.all().ewm_mean(alpha=0.3, adjust=False, ignore_nulls=True)),
    }


def forecasters_by_fastmine(sample):
    def run(name):
        return lambda: getattr(fastmine.forecast, name)().fit(sample.X).forecast_interval(10)

    return {name: run(name) for name in ("MovingAverage", "Brown", "ExponentialSmoothing", "Holt")}


def forecasters_by_statsmodels(sample):
    """One series of the 20. It is credited with a perfect use of all cores for the rest."""
    smoothers, series = pytest.importorskip("statsmodels.tsa.holtwinters"), np.asarray(sample.X, float)[:, 0]
    if has_missing(series):
        pytest.skip("it takes no missing values")

    def run(kind):
        return lambda: kind(series, initialization_method="estimated").fit().forecast(10)

    return {"ExponentialSmoothing": run(smoothers.SimpleExpSmoothing), "Holt": run(smoothers.Holt)}


FORECASTING = {
    "average": Task(
        [*FORMS, "2,000 columns", "30% missing"],
        calls(pandas=averages_by_pandas, Polars=averages_by_polars, fastmine=averages_by_fastmine),
    ),
    "forecast": Task(
        [*SIZES[:3], "100 pandas", "100 polars", "30% missing"],
        {
            "statsmodels": Contestant(forecasters_by_statsmodels, 2e5, 20 / joblib.cpu_count()),
            "fastmine": Contestant(forecasters_by_fastmine),
        },
    ),
}


# Evolution


def operon(sample):
    if has_text(sample.X) or has_missing(sample.X):
        pytest.skip("it takes only numbers")
    symbols = "add,sub,mul,div,square,sqrt,sin,cos,constant,variable"
    options = {"allowed_symbols": symbols, "generations": 10, "n_threads": joblib.cpu_count(), "random_state": 0}
    return learner("pyoperon.sklearn.SymbolicRegressor", numeric=True, prepare=np.asfortranarray, **options)(sample)


EVOLVED = [*SIZES[:3], "heavy ties", "30% missing", "10,000 levels"]
EVOLUTION = {
    "formula": Task(
        [*EVOLVED, "1M array", "2,000 columns"],
        {"Operon": Contestant(operon, 2e5)} | ours("SymbolicRegressor", numeric=True, generations=10, random_state=0),
    ),
    "rule list": Task(EVOLVED, ours("GeneticRuleClassifier", max_rules=4, random_state=0)),
    "classifier system": Task([*EVOLVED, "200 classes"], ours("ClassifierSystem", n_steps=10_000, random_state=0)),
    "column weights": Task(EVOLVED, ours("GeneticFeatureWeighter", queries=N_QUERIES, generations=1, random_state=0)),
}


# Gradient boosting


def boosting(kind, **options):
    """Twenty iterations, so binning weighs more than it does in the default hundred."""
    return {"LightGBM": Contestant(learner(f"lightgbm.LGBM{kind}", n_estimators=20, verbose=-1, **options))} | ours(
        f"HistGradientBoosting{kind}", max_iter=20, early_stopping=False, **options
    )


BOOSTING = {
    "boosting": Task(all_but("200 classes"), boosting("Classifier"), accuracy, 0.03),
    "boosting for numbers": Task(FORMS, boosting("Regressor", numeric=True), r_squared, 0.03),
}

TASKS = NEIGHBORS | BAYES | LEAST_SQUARES | FORECASTING | EVOLUTION | BOOSTING
PACKAGES = (
    "lightgbm",
    "scikit-learn",
    "scikit-learn-intelex",
    "statsmodels",
    "pyagrum",
    "pandas",
    "polars",
    "pyoperon",
)


@sweep.table("wide", PACKAGES)
@sweep.cases(TASKS)
def test_wide(measure, shrink, task, shape, contestant):
    sweep.run(measure, shrink, TASKS[task], shape, contestant)
