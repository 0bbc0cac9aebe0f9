"""Early stopping by a scorer, which sees a copy of the model that answers from the raw predictions so far."""

import copy
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastmine.boosting.planning import Job, LabelledRows, TrainingRows
from fastmine.boosting.summary import draw_evenly
from fastmine.boosting.trees import ListedTree, build_trees
from fastmine.engine.predictor import Predictor, Transform

_SCORED_TRAINING_ROWS = 10_000


class Scorer:
    """Keeps a sample of the training rows, and any that are held out, with their raw predictions."""

    def __init__(self, model: Any, rows: TrainingRows, job: Job, n_threads: int) -> None:
        from sklearn.metrics import check_scoring, log_loss, make_scorer

        self._model, self._score, self._n_threads = model, check_scoring(model, model.scoring), n_threads
        if model.scoring == "neg_log_loss" and is_classifier(model):  # the scored rows may lack a rare class
            self._score = make_scorer(
                log_loss, response_method="predict_proba", greater_is_better=False, labels=model.classes_
            )
        held_out = draw_evenly(job.n_rows, job.n_drawn, job.seed) if job.n_drawn else np.empty(0, np.int64)
        n_training = job.n_rows - job.n_drawn
        training = draw_evenly(n_training, min(n_training, _SCORED_TRAINING_ROWS), job.seed)
        training += (held_out - np.arange(job.n_drawn)).searchsorted(training, "right")
        self._parts = [rows.take(training)]
        if rows.validation or job.n_drawn:
            self._parts.append(rows.validation or rows.take(held_out))
        self._raws = [np.zeros((len(part.y), 1)) + job.first_raw(part.table, n_threads).T for part in self._parts]
        self._trees = tuple(job.earlier.trees) if job.earlier else ()
        self._n_seen = 0

    def __call__(self, trees: list[ListedTree]) -> list[float]:
        """It is called before the first iteration and after each, with all the new trees."""
        if added := trees[self._n_seen :]:
            schema = self._model.schema_
            predictor = Predictor(tuple(build_trees(added, schema.nominal)), schema)
            for part, raw in zip(self._parts, self._raws, strict=True):
                raw += predictor.combine(part.table, self._n_threads, np.asarray)
            self._trees += tuple(predictor.trees)
        self._n_seen = len(trees)
        return list(map(self._score_on, self._parts, self._raws))

    def _score_on(self, part: LabelledRows, raw: np.ndarray) -> float:
        so_far = copy.copy(self._model)
        so_far.trees_ = self._trees

        def map_raw(X: Any, finish: Transform) -> np.ndarray:
            if X is part.table:
                return finish(raw.copy())
            if so_far.trees_:  # a scorer may bring rows of its own
                return so_far._map_raw(X, finish)
            return finish(np.tile(so_far.baseline_, (so_far._query_table(X).n_rows, 1)))

        answering = copy.copy(so_far)
        answering._map_raw = map_raw
        weighing = {} if part.weights is None else {"sample_weight": part.weights}
        y = answering.classes_[part.y] if is_classifier(answering) else part.y
        return float(self._score(answering, part.table, y, **weighing))
