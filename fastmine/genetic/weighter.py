"""Column weights, or a choice of columns, evolved for another learner."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from fastmine.base import Transformer, all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.protocols import HasParameters, can_predict, gives_probabilities
from fastmine.core.saveable import has_form
from fastmine.core.text import one_line
from fastmine.genetic.algorithm import GeneticAlgorithm
from fastmine.genetic.encodings import Bits, Integer
from fastmine.neighbors import KNeighborsClassifier, KNeighborsRegressor
from fastmine.table import Table, encode_labels, encode_values

_STEPS = 10  # of a weight's gene above 0; half as many below it all mean 0, so that columns drop out readily


@fill_doc()
class GeneticFeatureWeighter(Transformer):
    """Finds the weights of columns under which an estimator predicts best, and then predicts with it.

    Parameters
    ----------
    estimator : estimator, default=None
        Any classifier or regressor. None is nearest neighbours on scaled columns, judged by leaving each row out.
    method : {"weight", "select"}, default="weight"
        Whether a column's weight is a number from 0 to 1, or only 0 or 1.
    task : {"classification", "regression"}, default="classification"
        What the default estimator does.
    cv : int, default=3
        The folds that judge an estimator of your own.
    parsimony : float, default=0.01
        The score that keeping all the columns costs.
    population_size : int, default=30
        The number of sets of weights that compete.
    generations : int, default=30
        How long they evolve.
    max_samples : int or None, default=1000
        The most rows that the search sees. None means all.
    {random_state}
    {n_jobs}

    Attributes
    ----------
    weights_ : ndarray of shape (n_features_in_,)
        Each column's weight.
    support_ : ndarray of shape (n_features_in_,)
        Whether each column is kept.
    estimator_ : estimator
        The estimator, fitted to all rows under those weights.
    score_, baseline_score_ : float
        The search's score with the weights, which is optimistic, and with all columns alike.
    {classes_}
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(300, function=1, random_state=0)
    >>> model = fastmine.GeneticFeatureWeighter(generations=5, random_state=0).fit(X, y)
    >>> X.columns[model.weights_.argmax()]
    'age'
    """

    weights_: np.ndarray
    spans_: np.ndarray  # what `transform` divides each column by
    estimator_: Any
    score_: float
    baseline_score_: float

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: Literal["weight", "select"] = "weight",
        task: Literal["classification", "regression"] = "classification",
        cv: int = 3,
        parsimony: float = 0.01,
        population_size: int = 30,
        generations: int = 30,
        max_samples: int | None = 1000,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.task = task
        self.cv = cv
        self.parsimony = parsimony
        self.population_size = population_size
        self.generations = generations
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.classifier_tags = ClassifierTags()  # it gives probabilities when its learner does
        learner = getattr(self, "estimator_", self.estimator)  # splitters and scorers go by its kind
        if hasattr(learner, "__sklearn_tags__"):
            tags.estimator_type = learner.__sklearn_tags__().estimator_type
        else:
            tags.estimator_type = "classifier" if self.task == "classification" else "regressor"
        if tags.estimator_type == "regressor":
            tags.regressor_tags = RegressorTags()
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Evolves the weights, and fits the estimator under them.

        {fit}
        """
        weighs = parameters.choice("method", self.method, ("weight", "select")) == "weight"
        table, n_threads = self._training_table(X), threads.thread_count(self.n_jobs)
        if table.n_rows < 2:
            raise ValueError("Scoring columns needs at least 2 rows, but X has 1 sample.")
        rng, matrix = np.random.default_rng(parameters.seed(self.random_state)), table.matrix(n_threads)
        most = table.n_rows if self.max_samples is None else parameters.integer("max_samples", self.max_samples, 2)
        rows = np.sort(rng.choice(table.n_rows, min(most, table.n_rows), replace=False))
        learner, targets = self._learner_and_targets(y, table.n_rows, len(rows))
        spans = np.fmax.reduce(matrix) - np.fmin.reduce(matrix)
        self.spans_ = np.where(weighs & (spans > 0) & ~self.schema_.nominal, spans, 1.0)
        n_folds, seed = parameters.integer("cv", self.cv, 2), int(rng.integers(2**31))
        sample, parsimony = matrix[rows], parameters.number("parsimony", self.parsimony, 0)
        scores = {(0.0,) * table.n_columns: -np.inf}

        def score(weights: tuple[float, ...]) -> float:
            model, inputs = self._prepared(learner, sample, np.array(weights))
            if self.estimator is not None:
                return _cross_validated_score(model, inputs, targets[rows], n_folds, seed)
            return float(model.fit(inputs, targets[rows]).leave_one_out_scores(model.n_neighbors)[-1])

        def weights_of(genes: np.ndarray) -> np.ndarray:
            return genes.clip(0) / np.maximum(genes.max(axis=-1, keepdims=True), 1)

        def fitness(genes: np.ndarray) -> np.ndarray:
            candidates = list(map(tuple, weights_of(genes).tolist()))
            new = [weights for weights in dict.fromkeys(candidates) if weights not in scores]
            scores.update(zip(new, threads.run(score, new, n_threads), strict=True))
            return np.array([scores[weights] for weights in candidates]) - parsimony * (genes > 0).mean(axis=1)

        encoding = Integer([(-_STEPS // 2, _STEPS)] * table.n_columns) if weighs else Bits(table.n_columns)
        settings: dict[str, Any] = {"population_size": self.population_size, "generations": self.generations}
        algorithm = GeneticAlgorithm(encoding, crossover="uniform", random_state=rng, **settings)
        all_columns = np.full(table.n_columns, _STEPS if weighs else 1)
        best = algorithm.maximize(fitness, vectorized=True, x0=all_columns)
        if not np.isfinite(best.fun):
            raise ValueError(f"The learner had no finite score on {len(rows)} rows. Give more rows, or a smaller cv.")
        self.weights_ = weights_of(best.x)
        self.score_, self.baseline_score_ = float(scores[tuple(self.weights_)]), float(scores[(1.0,) * table.n_columns])
        model, inputs = self._prepared(learner, matrix, self.weights_)
        self.estimator_ = model.fit(inputs, targets)
        return self

    @property
    def support_(self) -> np.ndarray:
        """Whether each column is kept."""
        self._require_fitted()
        return self.weights_ > 0

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def transform(self, X: Any) -> Any:
        """The kept columns. Under "weight", numbers are multiplied by their weight over their range in training.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray or frame
            A column for each that `support_` marks.
        """
        columns = self._columns(self._matrix(X), self.support_, self.weights_ / self.spans_)
        return (
            columns.set_axis(X.index) if isinstance(X, pd.DataFrame) and isinstance(columns, pd.DataFrame) else columns
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the kept columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input's names. If the training columns had names, these must equal them.

        Returns
        -------
        ndarray
            A name for each column of `transform`.
        """
        kept = self.support_
        return np.array(self.schema_.names if input_features is None else input_features, object)[kept]

    def predict(self, X: Any) -> np.ndarray:
        """What the estimator predicts from the weighted columns.

        {predict}
        """
        inputs = self._inputs(self._matrix(X), self.estimator_, self.weights_)
        return self.estimator_.predict(inputs)

    @available_if(lambda self: gives_probabilities(getattr(self, "estimator_", self.estimator)))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The estimator's probabilities from the weighted columns.

        {predict_proba}
        """
        inputs = self._inputs(self._matrix(X), self.estimator_, self.weights_)
        return self.estimator_.predict_proba(inputs)

    def score(self, X: Any, y: Any) -> float:
        """Scores the predictions for some rows.

        Parameters
        ----------
        {X_query}
        {y}

        Returns
        -------
        float
            The accuracy or R².
        """
        from sklearn import metrics  # slow to import

        predictions = self.predict(X)
        return float((metrics.accuracy_score if is_classifier(self.estimator_) else metrics.r2_score)(y, predictions))

    def to_text(self) -> str:
        """The kept columns, the heaviest first.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(300, function=1, random_state=0)
        >>> "age" in fastmine.GeneticFeatureWeighter(generations=5, random_state=0).fit(X, y).to_text()
        True
        """
        order = [
            column for column in np.argsort(-(self.support_ * self.weights_), kind="stable") if self.weights_[column]
        ]
        scores = f"the search's score rose from {self.baseline_score_:.4g} to {self.score_:.4g}"
        lines = [f"{self.weights_[column]:.2f}  {one_line(self.schema_.names[column])}" for column in order]
        return "\n".join([f"{len(order)} of {len(self.weights_)} columns are kept, and {scores}.", *lines])

    def check_state(self) -> None:
        if not all(has_form(part, np.float64, self.n_features_in_) for part in (self.weights_, self.spans_)):
            raise ValueError("the weights do not fit the columns")
        if not can_predict(self.estimator_):
            raise ValueError("the learner is missing")

    def _learner_and_targets(self, y: Any, n_rows: int, n_sampled: int) -> tuple[Any, np.ndarray]:
        task = parameters.choice("task", self.task, ("classification", "regression"))
        if self.estimator is not None:
            if not (
                isinstance(self.estimator, HasParameters)
                and (is_classifier(self.estimator) or is_regressor(self.estimator))
            ):
                parameters.refuse("estimator", self.estimator, "None, a classifier or a regressor")
            task = "classification" if is_classifier(self.estimator) else "regression"
        classifies = task == "classification"
        neighbors = KNeighborsClassifier if classifies else KNeighborsRegressor
        default = neighbors(min(5, n_sampled - 1), scale="range", n_jobs=self.n_jobs)
        targets = np.take(*encode_labels(y, n_rows)) if classifies else encode_values(y, n_rows)
        return default if self.estimator is None else self.estimator, targets

    def _matrix(self, X: Any) -> np.ndarray:
        table: Table = self._query_table(X)
        return table.matrix(threads.thread_count(self.n_jobs))

    def _prepared(self, learner: Any, matrix: np.ndarray, weights: np.ndarray) -> tuple[Any, Any]:
        model = clone(learner)
        if _takes_weights(model):
            model.set_params(feature_weights=weights[weights > 0])
        return model, self._inputs(matrix, model, weights)

    def _inputs(self, matrix: np.ndarray, model: Any, weights: np.ndarray) -> Any:
        return self._columns(matrix, weights > 0, (1.0 if _takes_weights(model) else weights) / self.spans_)

    def _columns(self, matrix: np.ndarray, kept: np.ndarray, factors: np.ndarray) -> Any:
        """An array, or a frame if the columns have names or categories."""
        scaled = matrix[:, kept] * np.where(self.schema_.nominal, 1.0, factors)[kept]
        if not (self.schema_.named or self.schema_.nominal.any()):
            return scaled
        columns = [self.schema_.columns[index] for index in np.flatnonzero(kept)]
        return pd.DataFrame(
            {
                column.name: pd.Categorical.from_codes(
                    np.nan_to_num(values, nan=-1).astype(int), list(column.categories), column.ordered
                )
                if column.is_nominal
                else values
                for column, values in zip(columns, scaled.T, strict=True)
            }
        )

    def _used_columns(self) -> np.ndarray:
        return self.support_


def _takes_weights(model: Any) -> bool:
    """Our neighbours weigh categories too, and would undo a factor when they scale."""
    return isinstance(model, KNeighborsClassifier | KNeighborsRegressor)


def _cross_validated_score(model: Any, inputs: Any, targets: np.ndarray, n_folds: int, seed: int) -> float:
    from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score  # slow to import

    folds = (StratifiedKFold if is_classifier(model) else KFold)(n_folds, shuffle=True, random_state=seed)
    return float(cross_val_score(model, inputs, targets, cv=folds, error_score="raise").mean())
