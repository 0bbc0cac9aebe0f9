"""A fitted boosting model: its answers, and how it shows itself."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmine.core.docstrings import fill_doc
from fastmine.core.saveable import has_form
from fastmine.core.style import counted, number
from fastmine.core.threads import spans, thread_count
from fastmine.engine.predictor import Predictor, Transform
from fastmine.engine.tree import Tree
from fastmine.export.tree_ensemble import ExportableEnsemble, TreeEnsemble
from fastmine.html import parts as html
from fastmine.html.importances import importance_lines, importance_table
from fastmine.html.parts import Html
from fastmine.reasons.base import ExplainedByShapleyValues
from fastmine.reasons.tree_sum import TreeSum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STAGED_TREES = 16  # that answer together for staged predictions, and so share the binning of the rows
_RAW_UNITS = {"identity": "prediction", "log": "log prediction", "logit": "log-odds", "softmax": "raw score"}


@fill_doc()
class BoostedTrees(ExportableEnsemble, ExplainedByShapleyValues):
    """Tree i adds to column `i % n_trees_per_iteration_` of the raw prediction, which starts at `baseline_`."""

    trees_: tuple[Tree, ...]
    baseline_: np.ndarray
    link_: str  # from raw predictions to answers: "identity", "log", "logit" or "softmax"
    train_score_: np.ndarray
    validation_score_: np.ndarray
    seed_: int

    loss: str
    scoring: Any
    warm_start: bool

    @property
    def n_trees_per_iteration_(self) -> int:
        self._require_fitted()
        return len(self.baseline_)

    @property
    def n_iter_(self) -> int:
        n_outputs = self.n_trees_per_iteration_
        return len(self.trees_) // n_outputs

    @property
    def do_early_stopping_(self) -> bool:
        self._require_fitted()
        return len(self.train_score_) > 0

    @property
    def is_categorical_(self) -> np.ndarray | None:
        self._require_fitted()
        return self.schema_.nominal.copy() if self.schema_.nominal.any() else None

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain of all splits."""
        self._require_fitted()
        gains = np.zeros(len(self.schema_.columns))
        for tree in self.trees_:
            gains += tree.compute_feature_importances(normalize=False)
        return gains / gains.sum() if gains.any() else gains

    def to_text(self) -> str:
        """The trees' number and size, the scores of early stopping, and the columns that matter most.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> model = fastmine.HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=2).fit(X, y)
        >>> "Outlook" in model.to_text()
        True
        """
        return "\n".join([*self._summary_lines(), *importance_lines(self.schema_.names, self.feature_importances_)])

    def plot(self, max_columns: int = 20, ax: Any = None) -> "Figure":
        """Draws the most important columns as bars.

        Parameters
        ----------
        max_columns : int, default=20
            How many.
        {ax}

        {returns_figure}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> fastmine.HistGradientBoostingClassifier().fit(X, y).plot().savefig("importances.png")
        """
        from fastmine.plot.importances import draw

        shares = self.feature_importances_
        return draw(type(self).__name__, self.schema_.names, shares, max_columns, ax)

    def plot_learning_curve(self, ax: Any = None) -> "Figure":
        """Draws the loss or score after each iteration, on the training rows and on those held out for early stopping.

        Parameters
        ----------
        {ax}

        {returns_figure}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> model = fastmine.HistGradientBoostingClassifier(early_stopping=True).fit(X, y)
        >>> model.plot_learning_curve().savefig("curve.png")
        """
        from fastmine.boosting.plot import draw

        if not self.do_early_stopping_:
            raise ValueError("Scores are kept only for early stopping. Fit with early_stopping=True to draw them.")
        return draw(self._score_name(), self._as_shown(self.train_score_), self._as_shown(self.validation_score_), ax)

    def check_state(self) -> None:
        n_outputs = len(self.baseline_)
        if not (n_outputs and has_form(self.baseline_, np.float64, n_outputs) and np.isfinite(self.baseline_).all()):
            raise ValueError("the baseline is malformed")
        if not self.trees_ or len(self.trees_) % n_outputs or not 0 <= self.seed_ < 2**63:
            raise ValueError("the trees do not make whole iterations")
        for tree in self.trees_:
            is_plain = (
                tree.value.shape[2] == 1 and not tree.spreads_missing and tree.node_count == 2 * tree.n_leaves - 1
            )
            if not (is_plain and tree.fits(self.schema_)):
                raise ValueError("a tree does not fit the model")
        n_scores = len(self.train_score_)
        if not (
            has_form(self.train_score_, np.float64, n_scores)
            and any(has_form(self.validation_score_, np.float64, size) for size in (0, n_scores))
        ):
            raise ValueError("the scores are malformed")

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in super().__getstate__().items() if name != "_packed"}

    @property
    def _link(self) -> str:
        return self.link_

    @property
    def _predictor(self) -> Predictor:
        packed = vars(self).get("_packed")
        if packed is None or packed.trees is not self.trees_ or packed.schema is not self.schema_:
            packed = self._packed = Predictor(self.trees_, self.schema_)
        return packed

    def _tree_sum(self) -> TreeSum:
        return TreeSum(self._predictor, self.baseline_, 1.0, _RAW_UNITS[self.link_], len(self.baseline_) > 1)

    def _map_raw(self, X: Any, finish: Transform) -> np.ndarray:
        """What `finish` makes of (rows, outputs) of raw predictions."""
        table = self._query_table(X)
        return self._predictor.accumulate(table, thread_count(self.n_jobs), self.baseline_, finish)

    def _staged_raw(self, X: Any, finish: Transform) -> Iterator[np.ndarray]:
        table, n_threads, n_outputs = self._query_table(X), thread_count(self.n_jobs), len(self.baseline_)

        def iterations() -> Iterator[np.ndarray]:
            """The values that each adds."""
            for span in spans(len(self.trees_), n_outputs * max(1, _STAGED_TREES // n_outputs)):
                values = Predictor(self.trees_[span], self.schema_).combine(table, n_threads, np.asarray)
                yield from np.hsplit(values, values.shape[1] // n_outputs)

        stages = itertools.accumulate(iterations(), initial=self.baseline_[None])
        return (finish(raw.copy()) for raw in itertools.islice(stages, 1, None))

    def _used_columns(self) -> np.ndarray:
        if self.warm_start:
            return super()._used_columns()
        return self.schema_.mask_of(np.concatenate([tree.feature for tree in self.trees_]))

    def _tree_ensemble(self) -> TreeEnsemble:
        classes = getattr(self, "classes_", None)
        return TreeEnsemble(self.schema_, self.trees_, classes, baseline=self.baseline_, link=self.link_)

    def _score_name(self) -> str:
        if self.scoring == "loss":
            return ("half " if self.loss == "squared_error" else "") + self.loss.replace("_", " ")
        return self.scoring if isinstance(self.scoring, str) else "score"

    def _as_shown(self, scores: np.ndarray) -> np.ndarray:
        return -scores if self.scoring == "loss" else scores

    def _summary_lines(self) -> list[str]:
        iterations = counted(self.n_iter_, "iteration")
        leaves = np.mean([tree.n_leaves for tree in self.trees_])
        lines = [
            f"Gradient boosting: {iterations}, {counted(len(self.trees_), 'tree')} of {leaves:,.1f} leaves on average"
        ]
        if leaves == 1:
            lines.append("No tree has a split, so all rows get one answer. For a small table, lower min_samples_leaf.")
        n_scored = len(self.train_score_) - 1
        when = "" if self.warm_start or n_scored == self.n_iter_ else f" after {counted(n_scored, 'iteration')}"
        for rows, scores in (("training", self.train_score_), ("held-out", self.validation_score_)):
            if len(shown := self._as_shown(scores)):
                name = self._score_name().capitalize()
                lines.append(f"{name} on the {rows} rows{when}: {number(shown[-1])}, from {number(shown[0])}")
        return lines

    def _html_body(self, max_leaves: int) -> Html:
        notes = map(html.note, self._summary_lines())
        return html.join(*notes, importance_table(self.schema_.names, self.feature_importances_))
