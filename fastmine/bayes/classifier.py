"""A classifier that is a Bayesian network over the columns and the class."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin

from fastmine.base import Estimator, all_or_nothing
from fastmine.bayes import declaring, search
from fastmine.bayes.graph import MAX_STATES, Graph
from fastmine.bayes.inference import Inference
from fastmine.bayes.network import BayesianNetwork
from fastmine.bayes.states import MISSING, NameIndex, listing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.threads import thread_count
from fastmine.discretize.coding import Coder, check_categories, check_cuts, choose_cuts, count_levels
from fastmine.discretize.transformers import interval_labels
from fastmine.html.parts import Html
from fastmine.table import Column, Table, encode_labels, encode_weights
from fastmine.table.pooling import pool_rare_categories, pools
from fastmine.table.sources import take_rows
from fastmine.table.targets import frequencies
from fastmine_kernels.bayes.rows import POSTERIOR

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@fill_doc()
class BayesianNetworkClassifier(ClassifierMixin, Estimator):
    """Cuts numbers into intervals, learns a network, and predicts by exact inference, summing out missing values.

    Parameters
    ----------
    structure : {"tan", "learn"} or list of pairs, default="tan"
        "tan" is naive Bayes augmented with a tree, and "learn" is hill climbing on BIC from naive Bayes. In a list of
        (parent, child) pairs, the one name that is not a column stands for the class.
    max_parents : int, default=None
        For "learn", the most parents of a column, the class included.
    alpha : float, default=0.5
        The pseudo-count of each cell of the tables.
    {bins}
    rare_categories : {"auto", "keep"}, default="auto"
        "auto" makes one state of ids, names and other categories too rare to learn from.
    random_state : int, NumPy generator or None, default=0
        Seeds the search for a structure among rows with missing values.
    {n_jobs}

    Attributes
    ----------
    network_ : BayesianNetwork
        Its variables are the columns, and then the class.
    {cut_points_}
    {classes_}
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> fastmine.BayesianNetworkClassifier().fit(X, y).predict(X[:3]).tolist()
    ['No', 'No', 'Yes']
    """

    network_: BayesianNetwork  # its variables are the columns and then the class
    cut_points_: list[np.ndarray]
    classes_: np.ndarray

    def __init__(
        self,
        structure: Any = "tan",
        *,
        max_parents: int | None = None,
        alpha: float = 0.5,
        bins: int | Literal["auto", "mdl"] = "auto",
        rare_categories: Literal["auto", "keep"] = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.structure = structure
        self.max_parents = max_parents
        self.alpha = alpha
        self.bins = bins
        self.rare_categories = rare_categories
        self.random_state = random_state
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learns the network's arcs and tables.

        {weighted_fit}
        """
        alpha = parameters.number("alpha", self.alpha, 1e-100, 1e100)
        rng, n_threads = np.random.default_rng(parameters.seed(self.random_state)), thread_count(self.n_jobs)
        table = self._training_table(X)
        self.classes_, labels = encode_labels(y, table.n_rows)
        weights = encode_weights(sample_weight, table.n_rows)
        if weights is not None and not weights.all():  # so that weightless rows bring no category
            kept = np.flatnonzero(weights)
            table, labels, weights = self._training_table(take_rows(X, kept)), labels[kept], weights[kept]
        if pools(self.rare_categories):
            table = pool_rare_categories(table, labels, weights)
            self.schema_ = table.schema
        check_categories(table.schema, MAX_STATES)
        self.cut_points_ = choose_cuts(self.bins, table, labels, len(self.classes_), weights, n_threads)
        states = {
            column.name: _states(column, cuts)
            for column, cuts in zip(table.schema.columns, self.cut_points_, strict=True)
        }
        target = self._class_name(y)
        states[target] = [
            label if isinstance(label, str | int | float) else str(label) for label in self.classes_.tolist()
        ]
        blank = BayesianNetwork(states)._graph
        rows = self._rows(table, blank, n_threads)
        rows[:, -1] = labels
        graph, tables = self._learn(
            search.StructureLearner(blank, rows, frequencies(weights), 0.0, alpha, rng, n_threads)
        )
        self.network_ = BayesianNetwork._assemble(states, graph, tables, self.n_jobs)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each class, given a row's known values.

        {predict_proba}
        """
        table, network, n_threads = self._query_table(X), self.network_, thread_count(self.n_jobs)
        rows = self._rows(table, network._graph, n_threads)
        inference = Inference(network._graph, rows, POSTERIOR, table.n_columns)
        return inference.run(network._tables, n_threads).possible().posteriors

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The natural logarithm of `predict_proba`.

        {predict_proba}
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row.

        {predict}
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_.take(best)

    def to_text(self) -> str:
        """Every table of the network.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> "Outlook" in fastmine.BayesianNetworkClassifier().fit(X, y).to_text()
        True
        """
        self._require_fitted()
        return self.network_.to_text()

    def to_dot(self) -> str:
        """The network's graph in Graphviz's language.

        Returns
        -------
        str
            The source of a graph, for the `dot` program.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.BayesianNetworkClassifier().fit(X, y).to_dot().startswith("digraph")
        True
        """
        self._require_fitted()
        return self.network_.to_dot()

    def plot(self, max_variables: int = 60) -> "Figure":
        """Draws the network, with the class and its arcs in a colour of their own.

        Parameters
        ----------
        max_variables : int, default=60
            Beyond so many, only the best connected variables are drawn.

        {returns_figure}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.BayesianNetworkClassifier().fit(X, y).plot().savefig("network.png")
        """
        from fastmine.bayes.plot import draw

        self._require_fitted()
        return draw(self.network_.variables, self.network_.edges, max_variables, self.network_.variables[-1])

    def check_state(self) -> None:
        check_cuts(self.schema_, self.cut_points_)
        n_levels = count_levels(self.schema_, self.cut_points_) + [column.pooled for column in self.schema_.columns]
        sizes = [*np.maximum(n_levels, 1), len(self.classes_)]
        if self.network_._graph.n_states != sizes:
            raise ValueError("the network does not fit the columns or classes")

    def _class_name(self, y: Any) -> str:
        columns = set(self.schema_.names)
        if isinstance(self.structure, Iterator):  # it would be empty from its second reading on
            parameters.refuse("structure", self.structure, "a list of (parent, child) pairs")
        if not isinstance(self.structure, str):
            others = {name for arc in declaring.pairs(self.structure, "structure") for name in arc} - columns
            if len(others) != 1:
                found = listing(sorted(others, key=repr)) or "none"
                raise ValueError(f"structure must have one name that is not a column, for the class, but has {found}.")
            return others.pop()
        name = getattr(y, "name", None)
        name = name if isinstance(name, str) and name else "class"
        while name in columns:
            name += "_"
        return name

    def _learn(self, learner: search.StructureLearner) -> tuple[Graph, np.ndarray]:
        blank = learner.blank
        if not isinstance(self.structure, str):
            return learner.fit(declaring.matrix(NameIndex(blank.names), self.structure, "structure"))[:2]
        if self.structure not in ("tan", "learn"):
            parameters.refuse("structure", self.structure, "'tan', 'learn' or a list of (parent, child) pairs")
        n = len(blank.names)
        max_parents = n if self.max_parents is None else parameters.integer("max_parents", self.max_parents, 1)
        naive, into_class = np.zeros((2, n, n), bool)
        naive[:-1, -1] = into_class[-1] = True
        constraints = search.ArcConstraints(np.zeros_like(naive), into_class, max_parents)
        find = search.tree_augmented if self.structure == "tan" else search.hill_climbing(constraints, search.TABU)
        return learner.learn(find, naive)

    def _rows(self, table: Table, graph: Graph, n_threads: int) -> np.ndarray:
        """The table as rows of the network, in which the class is missing."""
        coder, rows = Coder(self.schema_, self.cut_points_), np.empty((table.n_rows, table.n_columns + 1), np.int16)
        missing_codes = coder.n_levels.astype(np.uint16)
        state_if_missing = np.where(graph.layout.n_states > 1, MISSING, 0).astype(np.int16)
        pooled = np.flatnonzero([column.pooled for column in self.schema_.columns])
        state_if_missing[pooled] = coder.n_levels[pooled]  # the state of all other categories

        def fill(span: slice) -> None:
            codes = coder.block(table, span)
            rows[span, :-1] = np.where(codes == missing_codes, state_if_missing[:-1], codes.view(np.int16))
            rows[span, -1] = state_if_missing[-1]

        threads.run(fill, table.row_spans(), n_threads)
        return rows

    def _html_body(self, max_leaves: int) -> Html:
        return self.network_._html_body(max_leaves)


def _states(column: Column, cuts: np.ndarray) -> list[Any]:
    if column.pooled:
        other = "(other)"
        while other in column.codes:
            other += "_"
        return [*column.categories, other]
    if column.is_nominal:
        return list(column.categories) or ["any"]
    return [False, True] if column.kind == "boolean" else interval_labels(column, cuts)
