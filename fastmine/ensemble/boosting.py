"""AdaBoost: members fitted one after another, each with more weight on the rows that the last got wrong."""

import functools
import math
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin

from fastmine.base import Estimator, all_or_nothing
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.engine.predictor import Transform
from fastmine.engine.training import Sample, Trainer
from fastmine.ensemble.base import Ensemble
from fastmine.ensemble.docstrings import PARTS
from fastmine.ensemble.members import Members
from fastmine.ensemble.sampling import RowSampler, member_seeds
from fastmine.ensemble.training import trainer_for
from fastmine.reasons.tree_sum import TreeSum, refuse
from fastmine.table import encode_weights
from fastmine.table.sources import take_rows
from fastmine.table.targets import frequencies
from fastmine.tree.cart import DecisionTreeClassifier, DecisionTreeRegressor
from fastmine_kernels.engine.summary import weigh_sides
from fastmine_kernels.ensemble.rows import reweigh

_LEAST_SHARE = np.finfo(np.float64).eps  # of the total weight, so that no row vanishes for good
_LOSSES: dict[str, Any] = {
    "linear": lambda error: error,
    "square": np.square,
    "exponential": lambda error: -np.expm1(-error),
}

Round = tuple[Any, float, float]  # a member, its vote and its error


@fill_doc(**PARTS)
class _Boosting(Ensemble):
    estimator: Any
    learning_rate: float

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the members in turn, each stressing the rows that the last got wrong.

        {weighted_fit}
        """
        learner, seeds = self._learner(), member_seeds(parameters.seed(self.random_state), self._n_members())
        parameters.number("learning_rate", self.learning_rate, 0, 1e300, strict=True)
        data = self._training_data(X, y)
        weights = frequencies(encode_weights(sample_weight, data.table.n_rows))
        if weights is None:
            weights = np.ones(data.table.n_rows)
        elif not weights.all():  # a row of weight 0 must set no class, threshold or largest error
            rows = np.flatnonzero(weights)
            data, weights = self._training_data(take_rows(X, rows), data.raw_y.take(rows)), weights[rows]
        rounds = []
        with progress("boosting", len(seeds)) as advance:
            for result in self._rounds(trainer_for(learner, data, self.n_jobs), weights, seeds):
                rounds.append(result)
                advance(1)
        members, votes, errors = zip(*rounds, strict=True)
        self.members_ = Members(members, self.schema_, data.classes, votes=np.array(votes, np.float64))
        self.estimator_errors_ = np.pad(errors, (0, len(seeds) - len(rounds)), constant_values=1)
        return self

    @property
    def estimator_weights_(self) -> np.ndarray:
        """Each round's vote; 0 for those after an early stop."""
        return np.pad(self._votes, (0, len(self.estimator_errors_) - len(self)))

    def check_state(self) -> None:
        super().check_state()
        if self.members_.votes is None or len(self.estimator_errors_) < len(self):
            raise ValueError("the ensemble lacks its members' votes")

    @property
    def _votes(self) -> np.ndarray:
        return np.asarray(self._members().votes)

    def _rounds(self, trainer: Trainer, weights: np.ndarray, seeds: list[int]) -> Iterator[Round]:
        """Yields at least one round, and may change `weights`."""
        raise NotImplementedError


@fill_doc(**PARTS)
class AdaBoostClassifier(ClassifierMixin, _Boosting):
    """AdaBoost: a weighted vote of copies of a classifier.

    Parameters
    ----------
    estimator : estimator, default=None
        The classifier to copy. None is a tree of depth 1.
    {rounds}
    algorithm : {"SAMME", "M1"}, default="SAMME"
        SAMME's members need only beat chance, while M1's must be right on half the weight.
    {random_state}
    {n_jobs}

    Attributes
    ----------
    {class_members_}
    {rounds_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
    >>> fastmine.AdaBoostClassifier(random_state=0).fit(X, y).score(X, y) > 0.9
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: Literal["SAMME", "M1"] = "SAMME",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    algorithm: str

    def predict(self, X: Any) -> np.ndarray:
        """The class with the greatest weight of votes.

        {predict}
        """
        return self._shares(X, self._winners)

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's share of the votes, less the others' mean; with two classes, the second's less the first's.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            The margins.
        """
        return self._shares(X, _decisions)

    def predict_proba(self, X: Any) -> np.ndarray:
        """scikit-learn's softmax of the decisions. It ranks rows well, but is far from calibrated.

        {predict_proba}
        """
        return self._shares(X, _probabilities)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The natural logarithm of `predict_proba`.

        {predict_proba}
        """
        return np.log(self.predict_proba(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The result of `predict` after each round.

        {staged}
        """
        return map(self._winners, self._staged_shares(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """The result of `decision_function` after each round.

        {staged}
        """
        return map(_decisions, self._staged_shares(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """The result of `predict_proba` after each round.

        {staged}
        """
        return map(_probabilities, self._staged_shares(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """The result of `score` after each round.

        Parameters
        ----------
        {X_query}
        {y}
        {sample_weight}

        Yields
        ------
        float
            The accuracy or R² of the members so far.
        """
        from sklearn.metrics import accuracy_score  # slow to import

        return (accuracy_score(y, predicted, sample_weight=sample_weight) for predicted in self.staged_predict(X))

    def _learner(self) -> Any:
        return self._given_or(self.estimator, DecisionTreeClassifier(max_depth=1))

    def _rounds(self, trainer: Trainer, weights: np.ndarray, seeds: list[int]) -> Iterator[Round]:
        algorithm = parameters.choice("algorithm", self.algorithm, ["SAMME", "M1"])
        n_other_classes = max(1, len(np.asarray(trainer.data.classes)) - 1) if algorithm == "SAMME" else 1
        # Our learners count weights as rows; scikit-learn's own boosting gives its learners a total of 1.
        total = weights.sum() if isinstance(trainer.learner, Estimator) else 1.0
        weights *= total / weights.sum()
        for index, seed in enumerate(seeds):
            own = weights
            if not trainer.takes_weights:
                own = RowSampler(len(weights), len(weights), weights.min() < weights.max(), weights).counts(seed)
            member, wrong = trainer.fit_and_mark(Sample(seed, own))
            right_weight, wrong_weight = weigh_sides(weights, wrong)
            if wrong_weight == 0:
                yield member, 1.0, 0.0
                return
            error = wrong_weight / (right_weight + wrong_weight)
            odds = n_other_classes * right_weight / wrong_weight
            if odds <= 1 + 1e-12:
                if index == 0:
                    fix = "algorithm='SAMME' or " if algorithm == "M1" else ""
                    raise ValueError(
                        f"The first member is wrong on {error:.0%} of the rows, which is too many to boost. "
                        f"Use {fix}a stronger estimator, such as DecisionTreeClassifier(max_depth=3)."
                    )
                return
            vote = self.learning_rate * math.log(odds)
            yield member, vote, error
            shrink = math.exp(-vote)  # raising the others' weights instead could overflow
            scale = total / (right_weight * shrink + wrong_weight)
            reweigh(weights, wrong, shrink * scale, scale, _LEAST_SHARE * total)

    def _tree_sum(self) -> TreeSum:
        """`decision_function`, which is linear in a class's share of the votes."""
        predictor, n_classes = super()._tree_sum().predictor, len(self.classes_)
        if any(tree.spreads_missing for tree in predictor.trees):
            refuse(self, "a C4.5 tree votes only after it has mixed the leaves among which it divides a row")
        n_rivals = max(1, n_classes - 1)
        start, slope = ([-2.0], 4) if n_classes == 2 else ([-1 / n_rivals] * n_classes, 1 + 1 / n_rivals)
        return TreeSum(predictor, np.array(start), slope / self._votes.sum(), "margin", n_classes != 2)

    def _shares(self, X: Any, finish: Transform) -> np.ndarray:
        votes = np.cumsum(self._votes)[-1]
        return self.members_.total(*self._query(X), finish=lambda total: finish(np.divide(total, votes, out=total)))

    def _staged_shares(self, X: Any) -> Iterator[np.ndarray]:
        total = 0.0
        for output, votes in zip(self._members().each(*self._query(X)), np.cumsum(self._votes), strict=True):
            total = total + output
            yield total / votes

    def _winners(self, shares: np.ndarray) -> np.ndarray:
        return self.classes_.take(shares.argmax(axis=1))


def _margins(shares: np.ndarray) -> np.ndarray:
    return shares - (1 - shares) / max(1, shares.shape[1] - 1)


def _decisions(shares: np.ndarray) -> np.ndarray:
    return 2 * (shares[:, 1] - shares[:, 0]) if shares.shape[1] == 2 else _margins(shares)


def _probabilities(shares: np.ndarray) -> np.ndarray:
    return softmax(_margins(shares) / max(1, shares.shape[1] - 1), axis=1)


@fill_doc(**PARTS)
class AdaBoostRegressor(RegressorMixin, _Boosting):
    """AdaBoost.R2: the weighted median of copies of a regressor.

    Parameters
    ----------
    estimator : estimator, default=None
        The regressor to copy. None is a tree of depth 3.
    {rounds}
    loss : {"linear", "square", "exponential"}, default="linear"
        How a row's error raises its weight.
    {random_state}
    {n_jobs}

    Attributes
    ----------
    {members_}
    {rounds_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
    >>> fastmine.AdaBoostRegressor(random_state=0).fit(X, y).predict([[3]])
    array([6.2])
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: Literal["linear", "square", "exponential"] = "linear",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    loss: str

    def predict(self, X: Any) -> np.ndarray:
        """The weighted median of the members' predictions.

        {predict}
        """
        return self._members().combined(*self._query(X), functools.partial(_weighted_medians, self._votes))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The result of `predict` after each round.

        {staged}
        """
        answers = np.hstack(list(self._members().each(*self._query(X))))
        return (_weighted_medians(self._votes, answers[:, : count + 1]) for count in range(len(self)))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """The result of `score` after each round.

        Parameters
        ----------
        {X_query}
        {y}
        {sample_weight}

        Yields
        ------
        float
            The accuracy or R² of the members so far.
        """
        from sklearn.metrics import r2_score  # slow to import

        return (r2_score(y, predicted, sample_weight=sample_weight) for predicted in self.staged_predict(X))

    def _tree_sum(self) -> TreeSum:
        refuse(self, "it predicts the median of its members")

    def _learner(self) -> Any:
        return self._given_or(self.estimator, DecisionTreeRegressor(max_depth=3))

    def _rounds(self, trainer: Trainer, weights: np.ndarray, seeds: list[int]) -> Iterator[Round]:
        loss_of = _LOSSES[parameters.choice("loss", self.loss, _LOSSES)]
        for index, seed in enumerate(seeds):
            np.maximum(weights / weights.sum(), _LEAST_SHARE, out=weights)
            member = trainer.fit(Sample(seed, RowSampler(len(weights), len(weights), True, weights).counts(seed)))
            errors = np.abs(trainer.predict(member) / 2 - trainer.data.y / 2)  # halves, which cannot overflow
            losses = loss_of(errors / (errors.max() or 1))
            loss = float((weights * losses).sum())
            if loss == 0:
                yield member, 1.0, 0.0
                return
            if loss >= 0.5:
                if index == 0:
                    yield member, 0.0, loss  # it is kept, to answer alone
                return
            vote = self.learning_rate * math.log((1 - loss) / loss)
            yield member, vote, loss
            weights *= np.exp(vote * (losses - losses.max()))


def _weighted_medians(votes: np.ndarray, answers: np.ndarray) -> np.ndarray:
    order = np.argsort(answers, axis=1)
    reached = np.cumsum(votes.take(order), axis=1)
    middle = (reached >= reached[:, -1:] / 2).argmax(axis=1)
    rows = np.arange(len(answers))
    return answers[rows, order[rows, middle]]
