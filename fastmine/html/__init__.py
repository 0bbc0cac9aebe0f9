"""Models and results as HTML, for notebooks and reports: with no script, no request and no matplotlib."""

from typing import Any

from sklearn import get_config


class Displayed:
    """Shows itself in a notebook, unless scikit-learn's `display` is set to "text"."""

    def _html(self) -> str:
        from fastmine.html.models import model_html

        return model_html(self)

    def _repr_html_(self) -> str | None:
        from fastmine.html.parts import fragment

        if get_config()["display"] != "diagram":
            return None
        if not getattr(self, "__sklearn_is_fitted__", lambda: True)():
            from sklearn.utils import estimator_html_repr

            return estimator_html_repr(self)
        return fragment(self._html())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """Notebooks prefer this to `_repr_html_`, so it must take the place of scikit-learn's."""
        html = self._repr_html_()
        return {"text/plain": repr(self)} | ({"text/html": html} if html else {})
