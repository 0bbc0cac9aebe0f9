"""The scores of a model that is already fitted, on rows that it has not seen."""

import numpy as np

from fastmine.evaluation.decisions import Decision
from fastmine.evaluation.evaluate import Evaluation
from fastmine.evaluation.folds import Folds
from fastmine.evaluation.rows import EvaluationData
from fastmine.evaluation.running import EvaluationJob, FoldResults

_PARTS = 10


class _Parts(Folds):
    """Random parts of the rows, whose spread gives the intervals. One model answers for all, so none needs widening."""

    overlap = 0.0
    has_one_model = True


def evaluate_answers(
    name: str, data: EvaluationData, predictions: np.ndarray, decision: Decision | None, scores: np.ndarray | None
) -> Evaluation:
    """`predictions` are encoded as `data.truth` is. `scores` are the probabilities of the positive class, if any."""
    order = np.random.default_rng(0).permutation(data.n_rows)
    starts = np.linspace(0, data.n_rows, min(_PARTS, data.n_rows) + 1).astype(np.intp)
    job = EvaluationJob(name, None, data, _Parts("tested", data.n_rows, order, starts), {}, 0, False, decision)
    outcome = FoldResults(predictions[order], [np.nan], [np.nan], has_probabilities=scores is not None)
    if decision is not None:
        outcome.positive_scores = [(1.0 * (predictions == decision.positive) if scores is None else scores)[order]]
    return Evaluation(job, outcome, "RMSE" if data.classes is None else "accuracy", 0.95)
