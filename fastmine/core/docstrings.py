"""Parts of docstrings that are written once, and filled in wherever a line holds only `{their_name}`."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import TypeVar

Documented = TypeVar("Documented")

_PLACEHOLDER = re.compile(r"^( *)\{(\w+)\}$", re.MULTILINE)

COMMON = {
    "X": """
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)
            The raw table: numbers, text, categoricals, booleans, dates and missing values.
    """,
    "X_query": """
        X : array-like, sparse matrix or frame of shape (n_samples, n_features)
            Rows with the training columns. A frame's columns are matched by name, and an array's by position.
    """,
    "y": """
        y : array-like of shape (n_samples,)
            The target of each row. None may be missing.
    """,
    "sample_weight": """
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, which must not be negative. None weighs all rows alike.
    """,
    "class_weight": """
        class_weight : dict, {"balanced"} or None, default=None
            Multiplies the weights of each class's rows. "balanced" gives every class the same total weight.
    """,
    "random_state": """
        random_state : int, NumPy generator or None, default=None
            Seeds the random draws. An integer gives the same result every time.
    """,
    "n_jobs": """
        n_jobs : int or None, default=None
            The number of threads, which never changes the result. None means all cores, and -2 all but one.
    """,
    "ax": """
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
    """,
    "bins": """
        bins : {"auto", "mdl"} or int, default="auto"
            How numbers become intervals. "mdl" cuts by minimum description length. "auto" does too, but keeps up to
            five values apart, and falls back on the median. An integer is a number of intervals of equal frequency.
    """,
    "rare_categories": """
        rare_categories : {"auto", "keep"}, default="auto"
            "auto" counts ids, names and other categories too rare to learn from as missing.
    """,
    "row": """
        row : dict, Series, list, or table of one row
            A value for each training column.
    """,
    "cut_points_": """
        cut_points_ : list of ndarray
            The rising cuts of each column. Those of a column of categories are empty.
    """,
    "classes_": """
        classes_ : ndarray of shape (n_classes,)
            The classes, sorted, in the type that they came in.
    """,
    "columns_": """
        n_features_in_ : int
            The number of training columns.
        feature_names_in_ : ndarray of shape (n_features_in_,)
            Their names, after a fit on a frame.
        schema_ : Schema
            The name, kind and categories of each, in `schema_.columns`.
    """,
    "returns_self": """
        Returns
        -------
        self
            The fitted model.
    """,
    "returns_text": """
        Returns
        -------
        str
            Lines for printing, in the data's own names and units.
    """,
    "returns_figure": """
        Returns
        -------
        matplotlib Figure
            The picture. It needs the "plot" extra.
    """,
    # The sections of the methods that scikit-learn defines.
    "fit": """
        Parameters
        ----------
        {X}
        {y}

        {returns_self}
    """,
    "weighted_fit": """
        Parameters
        ----------
        {X}
        {y}
        {sample_weight}

        {returns_self}
    """,
    "predict": """
        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray of shape (n_samples,)
            One prediction for each row.
    """,
    "staged": """
        Parameters
        ----------
        {X_query}

        Yields
        ------
        ndarray
            What the rounds so far give.
    """,
    "predict_proba": """
        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
    """,
}


def fill_doc(**own_parts: str) -> Callable[[Documented], Documented]:
    """Fills in the docstring of a function, or those of a class and its methods, from `COMMON` and `own_parts`."""
    parts = COMMON | own_parts

    def part_for(line: re.Match[str]) -> str:
        indent, name = line.groups()
        return textwrap.indent(_PLACEHOLDER.sub(part_for, inspect.cleandoc(parts[name]).rstrip()), indent)

    def decorate(documented: Documented) -> Documented:
        members = vars(documented).values() if isinstance(documented, type) else ()
        inner = map(inspect.unwrap, members)  # what `classmethod` or `available_if` holds
        for each in (documented, *filter(inspect.isfunction, (*members, *inner))):
            if each.__doc__:
                each.__doc__ = _PLACEHOLDER.sub(part_for, each.__doc__)
        return documented

    return decorate
