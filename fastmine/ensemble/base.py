"""What every ensemble shares."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.protocols import Fittable, HasParameters, HasTags, can_predict
from fastmine.core.style import counted
from fastmine.core.text import flat_repr
from fastmine.core.threads import thread_count
from fastmine.engine.training import TrainingData
from fastmine.ensemble.export import tree_ensemble
from fastmine.ensemble.members import Members
from fastmine.export.tree_ensemble import ExportableEnsemble, TreeEnsemble
from fastmine.html import parts as html
from fastmine.html.importances import importance_lines, importance_table
from fastmine.html.parts import Html
from fastmine.reasons.base import ExplainedByShapleyValues
from fastmine.reasons.tree_sum import TreeSum, refuse
from fastmine.table import Schema, Table, encode_labels, encode_values
from fastmine.table.targets import raw_vector
from fastmine.tree.base import TreeEstimator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_MEMBERS = 1 << 20


@fill_doc()
class Ensemble(ExportableEnsemble, ExplainedByShapleyValues, field_tags={"members_": "committee_"}):
    members_: Members
    n_estimators: int
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(learner := self.get_params(deep=False).get("estimator"), HasTags):
            inputs = get_tags(learner).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = inputs.allow_nan, inputs.sparse
        return tags

    def __len__(self) -> int:
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    @property
    def estimators_(self) -> Sequence[Any]:
        """The fitted members. CART's trees in a forest or in bagging are rebuilt on demand, from a compact form."""
        return self._members().members

    @property
    def estimator_(self) -> Any:
        """The unfitted learner that the members are copies of."""
        self._require_fitted()
        return self._learner()

    @property
    def classes_(self) -> np.ndarray:
        if (classes := self._members().classes) is None:
            raise AttributeError("A regressor has no classes_.")
        return classes

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    @property
    def feature_importances_(self) -> np.ndarray:
        """The mean of the members' importances, weighted by their votes if they have any."""
        return self._members().importances.copy()

    def to_text(self) -> str:
        """What the members are, and the columns that they rely on most.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> print(fastmine.RandomForestClassifier(10, random_state=0).fit(X, y).to_text())
        10 x DecisionTreeClassifier(max_features='sqrt')
        Leaves in each: 4.6 on average
        Importance:
           54.9%  Outlook
           23.7%  Humidity
           15.1%  Wind
            6.3%  Temperature
        """
        lines = [f"{len(self):,} x {flat_repr(self.estimator_)}"]
        if counts := self.members_.leaf_counts():
            lines.append(f"Leaves in each: {np.mean(counts):,.1f} on average")
        lines += self._score_lines()
        if (importances := self._importances_if_any()) is not None:
            lines += importance_lines(self.schema_.names, importances)
        return "\n".join(lines)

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
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.RandomForestClassifier(10).fit(X, y).plot().savefig("importances.png")
        """
        from fastmine.plot.importances import draw

        self._require_fitted()
        if (shares := self._importances_if_any()) is None:
            raise ValueError(
                f"A {type(self.estimator_).__name__} has no feature_importances_, so there are none to draw."
            )
        return draw(type(self).__name__, self.schema_.names, shares, max_columns, ax)

    def check_state(self) -> None:
        if self.members_.schema != self.schema_:
            raise ValueError("the members do not fit the ensemble's columns")
        if (self.members_.classes is None) != is_regressor(self):
            raise ValueError("the members do not fit the ensemble's task")

    def _members(self) -> Members:
        self._require_fitted()
        return self.members_

    def _tree_ensemble(self) -> TreeEnsemble:
        return tree_ensemble(self.members_)

    def _tree_sum(self) -> TreeSum:
        predictor = self.members_._predictor
        if predictor is None or predictor.leaf_models:
            kind = type(self.estimators_[0])
            refuse(self, f"its members are {kind.__module__.partition('.')[0]}'s {kind.__name__}")
        return TreeSum.mean_of(predictor, self.members_.classes is not None)

    def _score_lines(self) -> list[str]:
        return []

    def _importances_if_any(self) -> np.ndarray | None:
        """The members may be of any library, and need not have importances."""
        return getattr(self, "feature_importances_", None)

    def _learner(self) -> Any:
        raise NotImplementedError

    def _given_or(self, learner: Any, default: Any) -> Any:
        if learner is None:
            return default
        task = "classifier" if is_classifier(self) else "regressor"
        is_model = isinstance(learner, Fittable) and isinstance(learner, HasParameters) and can_predict(learner)
        if (
            not is_model
            or isinstance(learner, type)
            or (isinstance(learner, HasTags) and get_tags(learner).estimator_type not in (task, None))
        ):
            parameters.refuse("estimator", learner, f"None or a {task}, such as {type(default).__name__}()")
        return learner

    def _n_members(self) -> int:
        if parameters.integer("n_estimators", self.n_estimators, 1) > MAX_MEMBERS:
            parameters.refuse("n_estimators", self.n_estimators, f"at most {MAX_MEMBERS:,}")
        return int(self.n_estimators)

    def _training_data(self, X: Any, y: Any) -> TrainingData:
        if sparse.issparse(X) and not isinstance(self._learner(), TreeEstimator):
            table = _without_cells(self._training_table(_first_row(X)), X)
        else:
            # A constraint on ordered categories also holds for those that no training row has.
            table = self._training_table(X, declared=getattr(self._learner(), "monotonic_cst", None) is not None)
        y = raw_vector(y, "y", table.n_rows)
        if is_regressor(self):
            return TrainingData(X, table, encode_values(y, table.n_rows), None, y)
        classes, labels = encode_labels(y, table.n_rows)
        return TrainingData(X, table, labels, classes, y)

    def _query_table(self, X: Any) -> Table:
        if sparse.issparse(X) and not any(isinstance(member, TreeEstimator) for member in self._members().outlines):
            return _without_cells(super()._query_table(_first_row(X)), X)
        return super()._query_table(X)

    def _query(self, X: Any) -> tuple[Any, Table, int]:
        """The arguments of the methods of `Members`."""
        return X, self._query_table(X), thread_count(self.n_jobs)

    def _used_columns(self) -> np.ndarray:
        return self.members_.used_columns()

    def _parts_with(self, schema: Schema, without_text: Callable[[Any, np.ndarray], Any]) -> dict[str, Any]:
        return {"schema_": schema, "members_": self.members_.with_schema(schema, without_text)}

    def _html_body(self, max_leaves: int) -> Html:
        size = html.note(counted(len(self), "member"))
        if (shares := self._importances_if_any()) is None:
            return size
        return html.join(size, importance_table(self.schema_.names, shares))


def _first_row(X: Any) -> Any:
    return X.tocsr()[:1]


def _without_cells(first_row: Table, X: Any) -> Table:
    """The columns and size of a sparse table. Only trees read the cells; other members get `X`, still sparse."""
    return Table(first_row.schema, X.shape[0], np.broadcast_to(np.nan, X.shape))
