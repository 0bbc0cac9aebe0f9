"""Raw tables for other libraries' models. One that fails is tried again with a little more preparation each time."""

import inspect
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.metaestimators import available_if

from fastmine.base import is_ours
from fastmine.core.protocols import HasParameters
from fastmine.evaluation.models import Forecasting, declared_task, weight_keyword
from fastmine.evaluation.rows import EvaluationData
from fastmine.table import Table, encode, encode_like

_MOST_CATEGORIES = 100  # of a column; the rarest share one indicator, so that ids do not fill the memory


class _Prepared(BaseEstimator):
    """A model behind a preparation that is fitted with it. `text` is "categorical", "one-hot" or None."""

    def __init__(self, model: Any, text: str | None = None, impute: bool = False) -> None:
        self.model, self.text, self.impute = model, text, impute

    @property
    def description(self) -> str:
        steps = {
            "text as pandas categoricals": self.text == "categorical",
            "text through OneHotEncoder": self.text == "one-hot",
            "missing numbers through SimpleImputer (median)": self.impute,
        }
        return " and ".join(step for step, is_taken in steps.items() if is_taken) or "columns and classes as numbers"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table = encode(X)
        self.schema_, self.fitted_ = table.schema, clone(self.model, safe=False)
        self.transformer_ = None if self.text == "categorical" else self._transformer().fit(_numbers(table))
        options: dict[str, Any] = {} if sample_weight is None else {weight_keyword(self.model): sample_weight}
        if self.text == "categorical" and self._must_be_told:
            options["cat_features"] = np.flatnonzero(self.schema_.nominal).tolist()
        self.fitted_.fit(self._inputs(X), y, **options)
        return self

    @property
    def _must_be_told(self) -> bool:
        """CatBoost wants a list of the categorical columns, and no missing value in them."""
        return "cat_features" in inspect.signature(self.model.fit).parameters

    def _transformer(self) -> Any:
        from sklearn.compose import make_column_transformer
        from sklearn.impute import SimpleImputer
        from sklearn.preprocessing import OneHotEncoder

        one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=_MOST_CATEGORIES, sparse_output=False)
        numbers = SimpleImputer(strategy="median", keep_empty_features=True) if self.impute else "passthrough"
        return make_column_transformer((one_hot, np.flatnonzero(self.schema_.nominal)), remainder=numbers)

    def _inputs(self, X: Any) -> Any:
        numbers = _numbers(encode_like(self.schema_, X))
        if self.transformer_ is not None:
            return pd.DataFrame(np.asarray(self.transformer_.transform(numbers))).add_prefix("x")
        frame = pd.DataFrame(numbers).add_prefix("x")
        for at in np.flatnonzero(self.schema_.nominal):
            # Words, as a model that knows no categoricals would take codes for quantities.
            words = [f"category {code}" for code in range(len(self.schema_.columns[at].categories) + 1)]
            missing = len(words) - 1 if self._must_be_told else -1
            frame[f"x{at}"] = pd.Categorical.from_codes(np.nan_to_num(numbers[:, at], nan=missing).astype(int), words)
        return frame


class PreparedRegressor(RegressorMixin, _Prepared):
    def predict(self, X: Any) -> np.ndarray:
        return self.fitted_.predict(self._inputs(X))


class PreparedClassifier(ClassifierMixin, _Prepared):
    """With `number_classes`, the model sees the classes as 0, 1, ..., which XGBoost insists on."""

    def __init__(self, model: Any, text: str | None = None, impute: bool = False, number_classes: bool = False) -> None:
        super().__init__(model, text, impute)
        self.number_classes = number_classes

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.classes_, codes = np.unique(np.asarray(y), return_inverse=True)
        return super().fit(X, codes if self.number_classes else y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        found = np.ravel(self.fitted_.predict(self._inputs(X)))
        return self.classes_.take(found) if self.number_classes else found

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        return self.fitted_.predict_proba(self._inputs(X))

    @available_if(lambda self: hasattr(self.model, "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        return self.fitted_.decision_function(self._inputs(X))


def preparations(model: Any, data: EvaluationData) -> list[_Prepared]:
    """What to try in turn if the model fails on the table as it is."""
    if not _may_be_prepared(model, data.task) or sparse.issparse(data.X):
        return []
    try:
        table = encode(data.X)
    except (ValueError, TypeError):  # no table, but documents or pictures, say
        return []
    has_text = table.schema.nominal.any()
    text = "one-hot" if has_text else None
    ways: list[tuple[str | None, bool]] = [("categorical", False), (text, False)] if has_text else [(None, False)]
    if any(np.isnan(table.column(at)).any() for at in np.flatnonzero(~table.schema.nominal).tolist()):
        ways.append((text, True))
    if data.classes is None:
        return [PreparedRegressor(model, *way) for way in ways]
    # Its own labels come first, since a parameter such as class_weight may name them.
    return [PreparedClassifier(model, *way, numbered) for way in ways for numbered in (False, True)]


def may_be_refusal(error: Exception | None) -> bool:
    """Libraries refuse a table with one of these two, or with an error of their own."""
    is_own = type(error).__module__ != "builtins" and not isinstance(error, MemoryError)
    return is_own or isinstance(error, ValueError | TypeError)


def description(model: Any) -> str | None:
    return model.description if isinstance(model, _Prepared) else None


def _may_be_prepared(model: Any, task: str) -> bool:
    """Not one of fastmine's, nor one that picks columns for a preparation of its own."""
    from sklearn.compose import ColumnTransformer

    if is_ours(model) or isinstance(model, Forecasting) or not isinstance(model, HasParameters):
        return False
    if declared_task(model) != task:
        return False
    return not any(isinstance(part, ColumnTransformer) for part in model.get_params().values())


def _numbers(table: Table) -> np.ndarray:
    return np.column_stack([table.column(at) for at in range(table.n_columns)]).astype(np.float64)
