"""What only some models and tables can do, for `isinstance`. The command line and evaluation take any library's.

A method that scikit-learn's `available_if` may hide, such as `predict_proba`, has no protocol: from Python 3.12 on,
`isinstance` would find it even when it is hidden.
"""

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Fittable(Protocol):
    def fit(self, *args: Any, **kwargs: Any) -> Any: ...


@runtime_checkable
class KnowsIfFitted(Protocol):
    def __sklearn_is_fitted__(self) -> bool: ...


@runtime_checkable
class HasParameters(Protocol):
    def get_params(self, deep: bool = True) -> dict[str, Any]: ...

    def set_params(self, **params: Any) -> Any: ...


@runtime_checkable
class HasTags(Protocol):
    def __sklearn_tags__(self) -> Any: ...


@runtime_checkable
class HasLeaves(Protocol):
    def get_n_leaves(self) -> int: ...

    def get_depth(self) -> int: ...


@runtime_checkable
class Prunable(Protocol):
    def pruned(self, method: str) -> Any: ...


@runtime_checkable
class Explains(Protocol):
    def explain(self, row: Any, /) -> Any: ...


@runtime_checkable
class GivesShapleyValues(Protocol):
    def shap_values(self, X: Any, /) -> Any: ...


@runtime_checkable
class HasSummary(Protocol):
    def summary(self) -> Any: ...


@runtime_checkable
class Plots(Protocol):
    def plot(self, *args: Any, **kwargs: Any) -> Any: ...


@runtime_checkable
class Forecasts(Protocol):
    def forecast(self, steps: int, /) -> Any: ...


@runtime_checkable
class HasShape(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


@runtime_checkable
class ConvertsToList(Protocol):
    """NumPy's arrays and scalars, and pandas' series."""

    def tolist(self) -> Any: ...


@runtime_checkable
class DaskCollection(Protocol):
    """As Dask defines it. Its own classes cannot be used, since it need not be installed."""

    def __dask_graph__(self) -> Any: ...


@runtime_checkable
class DaskFrame(DaskCollection, Protocol):
    def select_dtypes(self, *args: Any, **kwargs: Any) -> Any: ...


def can_predict(model: Any) -> bool:
    """Whether it has `predict`, or may once it is fitted."""
    return hasattr(type(model), "predict") or hasattr(model, "predict")


def gives_probabilities(model: Any) -> bool:
    return hasattr(model, "predict_proba")
