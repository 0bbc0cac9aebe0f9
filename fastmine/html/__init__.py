"""Models and results as HTML, for notebooks and reports: with no script, no request and no matplotlib."""

from typing import Any, Protocol, runtime_checkable

from sklearn import get_config

from fastmine.core.protocols import KnowsIfFitted
from fastmine.core.text import flat_repr
from fastmine.html.parts import Html, fragment, heading, join, preformatted

NOTEBOOK_LEAVES, PAGE_LEAVES = 100, 1000  # of a tree


@runtime_checkable
class Printable(Protocol):
    def to_text(self) -> str: ...


class Displayed:
    """Shows itself in a notebook, unless scikit-learn's `display` is set to "text"."""

    def _html(self) -> str:
        return model_html(self)

    def _html_body(self, max_leaves: int) -> Html | None:
        """What a model shows below its name."""
        return preformatted(self.to_text()) if isinstance(self, Printable) else None

    def _repr_html_(self) -> str | None:
        if get_config()["display"] != "diagram":
            return None
        if isinstance(self, KnowsIfFitted) and not self.__sklearn_is_fitted__():
            from sklearn.utils import estimator_html_repr

            return estimator_html_repr(self)
        return str(fragment(self._html()))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """Notebooks prefer this to `_repr_html_`, so it must take the place of scikit-learn's."""
        html = self._repr_html_()
        return {"text/plain": repr(self)} | ({"text/html": html} if html else {})


def model_html(model: Displayed, max_leaves: int = NOTEBOOK_LEAVES) -> Html:
    return join(heading(flat_repr(model).strip("<>")), model._html_body(max_leaves))
