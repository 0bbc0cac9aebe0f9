"""What every estimator shares: raw tables in, and a fit that either completes or changes nothing."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastmine.core.saveable import Saveable
from fastmine.core.threads import thread_count
from fastmine.html import Displayed
from fastmine.table import Schema, Table, encode, encode_like

Method = TypeVar("Method", bound=Callable[..., Any])


def all_or_nothing(fit: Method) -> Method:
    """Runs `fit` on an unfitted copy, and adopts the result only if it completes."""

    @functools.wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        unfitted = object.__new__(type(self))
        unfitted.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        fit(unfitted, *args, **kwargs)
        self.__dict__ = unfitted.__dict__
        return self

    return cast(Method, guarded)


def is_ours(model: Any) -> bool:
    """Whether it is wholly fastmine's: no subclass, and with no other library's model inside."""
    if not (isinstance(model, BaseEstimator) and type(model).__module__.startswith("fastmine.")):
        return False
    return all(is_ours(part) for part in model.get_params(deep=False).values() if hasattr(part, "fit"))


def takes_prepared(model: Any) -> bool:
    """Whether it learns the same from text that has been turned into categoricals.

    C4.5 keeps a categorical's categories even if they have no rows, as in an ensemble's sample or under zero weights.
    """
    if not is_ours(model):
        return False
    parts = [model, *model.get_params().values()]
    return not any(isinstance(part, Estimator) and part._keeps_declared for part in parts)


class Estimator(Displayed, Saveable, BaseEstimator):
    """An estimator of raw tables. `schema_` holds the columns that it was fitted on."""

    schema_: Schema
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    @property
    def n_features_in_(self) -> int:
        self._require_fitted()
        return len(self.schema_.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        self._require_fitted()
        if not self.schema_.named:
            raise AttributeError("feature_names_in_ exists only after a fit on a frame with named columns.")
        return np.array(self.schema_.names, dtype=object)

    @property
    def _keeps_declared(self) -> bool:
        """Whether it keeps a categorical's declared categories that no row has."""
        return False

    def _keep_parameters(self, given: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in given.items() if name != "self"})

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _training_table(self, X: Any, *, declared: bool = False) -> Table:
        table = encode(X, thread_count(self.n_jobs), declared=declared)
        self.schema_ = table.schema
        return table

    def _query_table(self, X: Any) -> Table:
        self._require_fitted()
        return encode_like(self.schema_, X, thread_count(self.n_jobs), type(self).__name__)

    def _used_columns(self) -> np.ndarray:
        """Whether each column can change an answer, or may once more rows are learnt. `save` keeps only their text."""
        return np.ones(len(self.schema_.columns), bool)

    def _counted_columns(self) -> set[int]:
        """Those for which the model holds codes or counts, so that their number of categories must stay."""
        return set()

    def _parts_with(self, schema: Schema, without_text: Callable[[Any, np.ndarray], Any]) -> dict[str, Any]:
        """The attributes that change if `schema` takes the place of `schema_`.

        `without_text(member, columns)` does the same for an inner model that sees those of the columns.
        """
        return {"schema_": schema}
