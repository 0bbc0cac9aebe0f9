"""The scores of a model that is already fitted, on rows that it has not seen."""

import numpy as np

from fastmine.evaluation.decisions import Decision
from fastmine.evaluation.evaluate import Evaluation
from fastmine.evaluation.folds import random_parts
from fastmine.evaluation.rows import EvaluationData
from fastmine.evaluation.running import EvaluationJob, FoldResults


def evaluate_answers(
    name: str, data: EvaluationData, predictions: np.ndarray, decision: Decision | None, scores: np.ndarray | None
) -> Evaluation:
    """`predictions` are encoded as `data.truth` is. `scores` are the probabilities of the positive class, if any."""
    parts = random_parts(np.arange(data.n_rows))
    job, order = EvaluationJob(name, None, data, parts, {}, 0, False, decision), parts.tested
    outcome = FoldResults(predictions[order], [np.nan], [np.nan], has_probabilities=scores is not None)
    if decision is not None:
        outcome.positive_scores = [(1.0 * (predictions == decision.positive) if scores is None else scores)[order]]
    return Evaluation(job, outcome, "RMSE" if data.classes is None else "accuracy", 0.95)
