"""What every estimator shares: raw tables in, and a fit that either completes or changes nothing."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from fastmine.core.protocols import Fittable
from fastmine.core.saveable import Saveable, is_registered
from fastmine.core.threads import thread_count
from fastmine.html import Displayed
from fastmine.table import Schema, Table, encode, encode_like

Method = TypeVar("Method", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_UNSAVED_CLASSES: set[type] = set()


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


def ours(kind: Class) -> Class:
    """Declares for `is_ours` an estimator that model files do not know, such as a baseline."""
    _UNSAVED_CLASSES.add(kind)
    return kind


def is_ours(model: Any) -> bool:
    """Whether it is wholly fastmine's: no subclass, and with no other library's model inside."""
    if not (isinstance(model, BaseEstimator) and (is_registered(model) or type(model) in _UNSAVED_CLASSES)):
        return False
    return all(is_ours(part) for part in model.get_params(deep=False).values() if _is_model(part))


def _is_model(parameter: Any) -> bool:
    is_plain = parameter is None or isinstance(parameter, str | int | float)  # most are, and a protocol is slow to test
    return not is_plain and isinstance(parameter, Fittable)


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


class Transformer(TransformerMixin, Estimator):
    """It keeps its own record of the choice in `set_output`, as scikit-learn has no public way to read that."""

    _chosen_output: str | None = None

    def set_output(self, *, transform: str | None = None) -> Self:
        """Chooses what `transform` gives.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            An array, or a frame of that library. None changes nothing.

        Returns
        -------
        self
            The transformer.
        """
        super().set_output(transform=transform)
        if transform is not None:
            self._chosen_output = transform
        return self

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._chosen_output)

    def _gives_frames(self) -> bool:
        return (self._chosen_output or get_config()["transform_output"]) != "default"
