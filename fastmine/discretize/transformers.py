"""The supervised discretisers, as scikit-learn transformers."""

import itertools
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from fastmine.base import Transformer, all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.core.text import one_line
from fastmine.core.threads import thread_count
from fastmine.discretize.coding import Coder, check_cuts
from fastmine.discretize.cuts import MAX_INTERVALS, Cutter
from fastmine.discretize.densities import bayes_cuts
from fastmine.engine.binary import SEARCHES
from fastmine.export.dialects import find_dialect
from fastmine.export.expressions import Sql, SqlWriter
from fastmine.html import parts as html
from fastmine.html.parts import Html
from fastmine.table import Column, Table, encode_labels, encode_weights
from fastmine.table.encoding import match_columns
from fastmine.table.sources import open_source

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENCODINGS = ("ordinal", "label")


def interval_labels(column: Column, cuts: np.ndarray) -> list[str]:
    """Such as "(2.5, 4]", with the digits that float64 is sure of, or all if those cannot tell two cuts apart."""
    ends = [column.describe(cut, digits=15) for cut in cuts]
    if len(set(ends)) < len(ends):
        ends = [repr(cut) for cut in cuts.tolist()]
    pairs = itertools.pairwise(["-inf", *ends, None])
    return [f"({low}, {high}]" if high else f"({low}, inf)" for low, high in pairs]


@fill_doc()
class _Discretizer(Transformer):
    encode: str
    cut_points_: list[np.ndarray]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @property
    def labels_(self) -> list[list[str]]:
        """The names of each column's intervals; none for a column that passes through."""
        self._require_fitted()
        columns = zip(self.schema_.columns, self.cut_points_, self.schema_.measured, strict=True)
        return [interval_labels(column, cuts) if measured else [] for column, cuts, measured in columns]

    def transform(self, X: Any) -> Any:
        """Replaces each number with its interval. Missing values, text and booleans pass through.

        Parameters
        ----------
        {X_query}

        Returns
        -------
        ndarray or frame of shape (n_samples, n_features)
            The intervals, numbered from 0 or by their labels, as `encode` says.
        """
        as_labels = parameters.choice("encode", self.encode, _ENCODINGS) == "label"
        table, measured = self._query_table(X), self.schema_.measured
        numbers = self._number_intervals(table)
        if measured.all() and not as_labels:
            return numbers

        source = open_source(X)
        positions = match_columns(self.schema_, source)
        labels = self.labels_ if as_labels else []
        columns = {}
        for index, name in enumerate(self.schema_.names):
            if not measured[index]:
                columns[name] = pd.Series(source.column(positions[index])).array
            elif as_labels:
                codes = np.nan_to_num(numbers[:, index], nan=-1).astype(np.int32)
                columns[name] = pd.Categorical.from_codes(codes, labels[index], ordered=True)
            else:
                columns[name] = numbers[:, index]
        frame = pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)
        return frame if self._gives_frames() else frame.to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`, which are those of its input.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input's names. If the training columns had names, these must equal them.

        Returns
        -------
        ndarray of shape (n_features,)
            The names.
        """
        self._require_fitted()
        names = self.schema_.names if input_features is None else list(input_features)
        if self.schema_.named and names != self.schema_.names:
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to the {self.n_features_in_} columns.")
        return np.array(names, dtype=object)

    def to_text(self) -> str:
        """The intervals, a column a line.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, function=1, random_state=0)
        >>> print(fastmine.MDLPDiscretizer().fit(X[["age"]], y).to_text())
        age: (-inf, 39.5] (39.5, 59.5] (59.5, inf)
        """
        pairs = zip(self.labels_, self.schema_.names, strict=True)
        return "\n".join(f"{one_line(name)}: {' '.join(labels) or 'unchanged'}" for labels, name in pairs)

    def to_sql(self, dialect: Literal["sqlite", "duckdb", "postgresql"] = "sqlite") -> str:
        """The columns of `transform` in SQL, under their own names.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgresql"}, default="sqlite"
            The database that will run it.

        Returns
        -------
        str
            What goes between SELECT and FROM.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> query = f"SELECT {fastmine.MDLPDiscretizer().fit(X, y).to_sql('duckdb')} FROM applicants"
        """
        labels, database = self.labels_, find_dialect(dialect)
        as_labels = parameters.choice("encode", self.encode, _ENCODINGS) == "label"
        writer, columns = SqlWriter(self.schema_, database), []
        for index, column in enumerate(self.schema_.columns):
            value = name = database.column_name(column)
            if labels[index]:
                answers = list(map(writer.literal, labels[index] if as_labels else range(len(labels[index]))))
                value = writer.interval(index, self.cut_points_[index], answers, Sql("NULL")).text
            columns.append(f"{value} AS {name}")
        return database.finished(",\n".join(columns))

    def plot(self, X: Any, y: Any, columns: Any = None) -> "Figure":
        """Draws the cut points over histograms of the classes.

        Parameters
        ----------
        {X_query}
        {y}
        columns : list of str, default=None
            The columns to draw. None draws up to twelve.

        {returns_figure}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, random_state=0)
        >>> fastmine.MDLPDiscretizer().fit(X, y).plot(X, y, ["salary"]).savefig("cuts.png")
        """
        from fastmine.discretize.plot import draw

        return draw(self._query_table(X), y, self.cut_points_, columns)

    def check_state(self) -> None:
        check_cuts(self.schema_, self.cut_points_)

    def _number_intervals(self, table: Table) -> np.ndarray:
        coder, numbers = Coder(self.schema_, self.cut_points_), np.empty((table.n_rows, table.n_columns))

        def fill(rows: slice) -> None:
            numbers[rows] = codes = coder.block(table, rows)
            np.copyto(numbers[rows], np.nan, where=codes == coder.n_levels.astype(np.uint16))

        threads.run(fill, table.row_spans(), thread_count(self.n_jobs))
        return numbers

    def _used_columns(self) -> np.ndarray:
        return self.schema_.measured  # text is passed through

    def _html_body(self, max_leaves: int) -> Html:
        rows = list(zip(self.schema_.names, self.labels_, strict=True))
        cells = [
            [name, html.listed(labels, "  ") if labels else "unchanged"] for name, labels in rows[: html.MOST_ROWS]
        ]
        return html.table(["column", "intervals"], cells, (0, 1), len(rows))


@fill_doc()
class MDLPDiscretizer(_Discretizer):
    """Cuts each numeric column by entropy, again and again, for as long as a cut shortens the classes' description.

    Parameters
    ----------
    split_search : {"auto", "all", "boundary", "skip"}, default="auto"
        How cuts are searched. All give the same cuts, and "auto" is the fastest.
    max_intervals : int, default=None
        The most intervals in a column. The cuts that gain most are made first, and 2 gives a binary column.
    encode : {"ordinal", "label"}, default="ordinal"
        Whether `transform` numbers the intervals from 0, or names them.
    {n_jobs}

    Attributes
    ----------
    {cut_points_}
    labels_ : list of list of str
        The names of each column's intervals.
    n_cuts_evaluated_ : int
        The number of cuts whose entropy was worked out.
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, function=1, random_state=0)
    >>> fastmine.MDLPDiscretizer().fit(X[["age"]], y).cut_points_
    [array([39.5, 59.5])]
    """

    def __init__(
        self,
        *,
        split_search: Literal["auto", "all", "boundary", "skip"] = "auto",
        max_intervals: int | None = None,
        encode: Literal["ordinal", "label"] = "ordinal",
        n_jobs: int | None = None,
    ) -> None:
        self.split_search = split_search
        self.max_intervals = max_intervals
        self.encode = encode
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Finds the cut points.

        {weighted_fit}
        """
        parameters.choice("encode", self.encode, _ENCODINGS)
        search = SEARCHES[parameters.choice("split_search", self.split_search, SEARCHES)]
        most = MAX_INTERVALS
        if self.max_intervals is not None:
            most = min(most, parameters.integer("max_intervals", self.max_intervals, 2))
        table = self._training_table(X)
        classes, labels = encode_labels(y, table.n_rows)
        weights, n_threads = encode_weights(sample_weight, table.n_rows), thread_count(self.n_jobs)
        cutter = Cutter(table, labels, len(classes), weights, n_threads, search)
        self.cut_points_ = cutter.cut(lambda column: cutter.by_mdl(column, most))
        self.n_cuts_evaluated_ = cutter.n_evaluated
        return self


@fill_doc()
class BayesDiscretizer(_Discretizer):
    """Cuts each numeric column where the likeliest class changes, by nearest-neighbour estimates of density.

    Parameters
    ----------
    step : float, default=None
        The spacing of the points at which the classes are compared. None fits a grid to each column.
    merge : bool, default=True
        Whether to join the intervals that the rows cannot tell apart, which are slivers of noise.
    encode : {"ordinal", "label"}, default="ordinal"
        Whether `transform` numbers the intervals from 0, or names them.
    {n_jobs}

    Attributes
    ----------
    {cut_points_}
    labels_ : list of list of str
        The names of each column's intervals.
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(1000, function=1, random_state=0)
    >>> fastmine.BayesDiscretizer().fit(X[["age"]], y).cut_points_
    [array([39.5, 59.5])]
    """

    def __init__(
        self,
        *,
        step: float | None = None,
        merge: bool = True,
        encode: Literal["ordinal", "label"] = "ordinal",
        n_jobs: int | None = None,
    ) -> None:
        self.step = step
        self.merge = merge
        self.encode = encode
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Finds the cut points.

        {fit}
        """
        parameters.choice("encode", self.encode, _ENCODINGS)
        step = None if self.step is None else parameters.number("step", self.step, 0, strict=True)
        merge = parameters.flag("merge", self.merge)
        table = self._training_table(X)
        classes, labels = encode_labels(y, table.n_rows)
        order = np.argsort(labels.astype(np.min_scalar_type(len(classes))), kind="stable")
        ends, measured = np.cumsum(np.bincount(labels)).tolist(), table.schema.measured
        spans = list(map(slice, [0, *ends], ends))

        def cut(index: int) -> np.ndarray:
            advance(1)
            if not measured[index]:
                return np.empty(0)
            column = table.block(slice(None), slice(index, index + 1))[:, 0].take(order)
            by_class = [column[span] for span in spans]
            for values in by_class:
                values.sort()
            known = [values[: values.searchsorted(np.nan)] for values in by_class]
            return bayes_cuts(table.schema.names[index], known, step, merge)

        # By rows alone, as a short column's time goes on Python, which threads cannot share.
        n_threads = threads.useful_threads(thread_count(self.n_jobs), table.n_rows, nanoseconds_each=125)
        with progress("cutting", table.n_columns) as advance:
            self.cut_points_ = threads.run(cut, range(table.n_columns), n_threads)
        check_cuts(self.schema_, self.cut_points_)
        return self
