"""The discrete Bayesian network that users hold: names and checks around a graph and its tables."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from fastmine.bayes import bif, declaring, display, fitting, gaussian, search
from fastmine.bayes.docstrings import PARTS
from fastmine.bayes.graph import Graph
from fastmine.bayes.inference import Inference, InferenceResult, ProbabilityTables
from fastmine.bayes.states import NameIndex, as_rows, declare, decode_rows, discover, encode_evidence, encode_rows
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.saveable import Saveable
from fastmine.core.text import table_row
from fastmine.core.threads import thread_count
from fastmine.files.errors import ReadError
from fastmine.html import Displayed
from fastmine.html import parts as html
from fastmine.html.parts import Html
from fastmine_kernels.bayes.junction import NONE
from fastmine_kernels.bayes.rows import EXPLANATION, LIKELIHOOD, POSTERIOR

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METHODS = ("auto", "mle", "bayes", "em", "gradient", "gibbs", "gaussian")
_NEED_A_PRIOR = ("bayes", "gibbs", "gaussian")
_DEFAULT_PRIOR = 0.5  # Jeffreys's. Without one, a new row could be impossible
_RESULTS_OF_FIT = ("history_", "log_evidence_", "standard_errors_")
_MAX_ITER = 1000
_SAMPLED_CELLS = 1 << 22  # that a query by sampling holds at once
_FEW_EFFECTIVE_SAMPLES = 100

Arcs = Iterable[tuple[str, str]]


@fill_doc(**PARTS)
class BayesianNetwork(Displayed, Saveable):
    """An acyclic graph of discrete variables, each with a table of its probabilities given its parents.

    Parameters
    ----------
    states : dict or frame
        Each variable's list of states, or a table of rows to take variables and states from.
    edges : list of pairs, default=()
        The arcs, as (parent, child).
    tables : dict, default=None
        By variable, an array with an axis for each parent, in the order of `edges`, and last its own. A Series or frame
        is read by its labels. A table that is left out is uniform.
    {n_jobs}

    Attributes
    ----------
    variables : list of str
        The variables' names.
    states, parents : dict
        Each variable's list of states, and of parents.
    edges : list of pairs
        The arcs, as (parent, child).
    tables : dict
        Read-only arrays, as the constructor takes them.
    history_ : list of float
        After `fit`, the log-likelihood at the start and after each step.
    log_evidence_ : float
        After `fit(method="gaussian")`, the approximate logarithm of the marginal likelihood.
    standard_errors_ : dict
        After the same, the standard error of each cell of the tables.

    Examples
    --------
    {rain}
    >>> network.query("rain", {"wet": "yes"}).round(2).to_dict()
    {'no': 0.31, 'yes': 0.69}
    """

    states_from_rows_: bool = False  # then new rows may hold other states, which count as missing
    history_: list[float]
    log_evidence_: float
    standard_errors_: dict[str, np.ndarray]

    def __init__(
        self, states: Any, edges: Arcs = (), tables: Mapping[str, Any] | None = None, *, n_jobs: int | None = None
    ) -> None:
        self.n_jobs, n_threads = n_jobs, thread_count(n_jobs)
        declared = declaring.variables(states, n_threads)
        self._variables, self._states = NameIndex(list(declared)), list(declared.values())
        sizes = [len(own.items) for own in self._states]
        self._graph = Graph(self._variables.items, sizes, declaring.parents(self._variables, edges))
        self._tables = ProbabilityTables(declaring.tables(self._graph, self._variables, self._states, tables))
        self._no_evidence = as_rows(np.full((len(sizes), 1), -1), sizes)
        if not isinstance(states, Mapping):
            self.states_from_rows_ = True

    @classmethod
    def read_bif(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a network from a BIF file.

        Parameters
        ----------
        path : str or path
            The file, which is gzipped if its name ends in ".gz".

        Returns
        -------
        BayesianNetwork
            The network, whose states are text.

        Examples
        --------
        {rain}
        >>> network.write_bif("rain.bif")
        >>> fastmine.BayesianNetwork.read_bif("rain.bif").edges
        [('rain', 'wet')]
        """
        parts = bif.read(Path(path).expanduser())
        try:
            return cls(*parts)
        except ValueError as error:
            raise ReadError(f"{path}: {error}") from None

    @classmethod
    def learn(
        cls,
        frame: Any,
        *,
        method: Literal["hill_climbing", "k2"] = "hill_climbing",
        score: Literal["bic", "bdeu"] = "bic",
        equivalent_sample_size: float = 1.0,
        required: Arcs = (),
        forbidden: Arcs = (),
        max_parents: int | None = None,
        order: Sequence[str] | None = None,
        tabu: int = search.TABU,
        hidden: Mapping[str, Sequence[Any]] | None = None,
        prior: float = _DEFAULT_PRIOR,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> Self:
        """Finds arcs and tables for the columns of a table, by structural EM if values are missing or hidden.

        Parameters
        ----------
        frame : frame
            The rows. Each column is a variable.
        method : {"hill_climbing", "k2"}, default="hill_climbing"
            Hill climbing adds, removes and reverses arcs. K2 picks each variable's parents from those before it in
            `order`.
        score : {"bic", "bdeu"}, default="bic"
            What the search maximises.
        equivalent_sample_size : float, default=1.0
            The weight of BDeu's prior, in rows.
        required, forbidden : list of pairs, default=()
            The (parent, child) arcs that must be present, and absent.
        max_parents : int, default=None
            The most parents of a variable.
        order : list of str, default=None
            K2's order of the variables. None is that of the columns.
        tabu : int, default=20
            For how many moves a changed arc stays as it is. 0 is plain hill climbing.
        hidden : dict, default=None
            The states of each variable that has no column.
        prior : float, default=0.5
            A pseudo-count for each cell of the tables. With 0, what no row shows is impossible.
        random_state : int, NumPy generator or None, default=0
            Seeds structural EM.
        {n_jobs}

        Returns
        -------
        BayesianNetwork
            The best network that was found.

        Examples
        --------
        {rain}
        >>> len(fastmine.BayesianNetwork.learn(network.sample(1000, random_state=0)).edges)
        1
        """
        parameters.choice("method", method, ["hill_climbing", "k2"])
        is_bdeu = parameters.choice("score", score, ["bic", "bdeu"]) == "bdeu"
        sample_size = parameters.number("equivalent_sample_size", equivalent_sample_size, 1e-100, 1e100)
        if not is_bdeu:
            sample_size = 0.0  # which stands for BIC
        prior, tabu = parameters.number("prior", prior, 0, 1e100), parameters.integer("tabu", tabu, 0)
        if order is not None and method != "k2":
            parameters.refuse("order", order, "None unless method='k2'")
        if not isinstance(hidden, Mapping | None):
            parameters.refuse("hidden", hidden, "a dict from variable to states, such as {'type': [0, 1]}")
        rng, n_threads = np.random.default_rng(parameters.seed(random_state)), thread_count(n_jobs)
        seen, columns = discover(frame, n_threads)
        unseen = {name: declare(name, states) for name, states in (hidden or {}).items()}
        if both := seen.keys() & unseen.keys():
            raise ValueError(f"hidden names {min(both)!r}, which has a column. Drop the column, or rename one.")
        states = {name: own.items for name, own in (unseen | seen).items()}
        blank = cls(states)
        rows = as_rows(np.array([np.full_like(columns[0], -1)] * len(unseen) + columns), blank._graph.n_states)
        constraints = declaring.constraints(blank._graph, blank._variables, required, forbidden, max_parents)
        start = declaring.first_arcs(constraints, len(unseen))
        if method == "k2":
            find = search.k2(constraints, declaring.order(blank._variables, order, constraints))
        else:
            find = search.hill_climbing(constraints, tabu)
        graph, tables = search.StructureLearner(blank._graph, rows, None, sample_size, prior, rng, n_threads).learn(
            find, start
        )
        network = cls._assemble(states, graph, tables, n_jobs)
        network.states_from_rows_ = True
        return network

    @classmethod
    def _assemble(cls, states: Mapping[str, Any], graph: Graph, tables: np.ndarray, n_jobs: int | None) -> Self:
        return cls(states, graph.edges, dict(zip(graph.names, graph.split(tables), strict=True)), n_jobs=n_jobs)

    @property
    def variables(self) -> list[str]:
        return list(self._graph.names)

    @property
    def states(self) -> dict[str, list[Any]]:
        return {name: list(own.items) for name, own in zip(self._graph.names, self._states, strict=True)}

    @property
    def edges(self) -> list[tuple[str, str]]:
        return self._graph.edges

    @property
    def parents(self) -> dict[str, list[str]]:
        names = self._graph.names
        return {name: [names[parent] for parent in own] for name, own in zip(names, self._graph.parents, strict=True)}

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """Read-only arrays, as the constructor takes them."""
        values = self._tables.values.view()
        values.flags.writeable = False
        return dict(zip(self._graph.names, self._graph.split(values), strict=True))

    def table(self, variable: str) -> pd.DataFrame:
        """A variable's probabilities given its parents.

        Parameters
        ----------
        variable : str
            Its name.

        Returns
        -------
        DataFrame
            A column for each of its states, and a row for each combination of its parents' states.

        Examples
        --------
        {rain}
        >>> network.table("wet").loc["yes"].to_dict()
        {'no': 0.1, 'yes': 0.9}
        """
        number = self._variables.variable(variable, "table")
        *given, own = (self._states[m].index.rename(self._graph.names[m]) for m in self._graph.families[number])
        cells = self._graph.split(self._tables.values)[number].reshape(-1, len(own))
        index = pd.MultiIndex.from_product(given) if len(given) > 1 else next(iter(given), None)
        return pd.DataFrame(cells.copy(), index, own)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that build this network.

        Parameters
        ----------
        deep : bool, default=True
            Ignored, as a network holds no estimator.

        Returns
        -------
        dict
            `states`, `edges`, `tables` and `n_jobs`.
        """
        return {"states": self.states, "edges": self.edges, "tables": self.tables, "n_jobs": self.n_jobs}

    def __repr__(self) -> str:
        sizes = f"{len(self._states)} variables, {len(self.edges)} arcs, {self._graph.n_parameters:,} parameters"
        return f"<BayesianNetwork: {sizes}>"

    def to_text(self) -> str:
        """Every table.

        {returns_text}

        Examples
        --------
        {rain}
        >>> print(network.to_text())
        P(rain)
          no   yes
          0.8  0.2
        <BLANKLINE>
        P(wet | rain)
          rain  no   yes
          no    0.9  0.1
          yes   0.1  0.9
        """
        return display.tables_text(self.states, self.parents, self.tables)

    def to_dot(self) -> str:
        """The graph in Graphviz's language.

        Returns
        -------
        str
            The source of a graph, for the `dot` program.

        Examples
        --------
        {rain}
        >>> network.to_dot().startswith("digraph")
        True
        """
        return display.dot(self._graph)

    def plot(self, max_variables: int = 60) -> "Figure":
        """Draws the graph.

        Parameters
        ----------
        max_variables : int, default=60
            Beyond so many, only the best connected variables are drawn.

        {returns_figure}

        Examples
        --------
        {rain}
        >>> network.plot().savefig("network.png")
        """
        from fastmine.bayes.plot import draw

        return draw(self.variables, self.edges, max_variables)

    def write_bif(self, path: str | os.PathLike[str]) -> None:
        """Writes a BIF file. States become text, and probabilities keep every digit.

        Parameters
        ----------
        path : str or path
            The file, which is gzipped if its name ends in ".gz".

        Examples
        --------
        {rain}
        >>> network.write_bif("rain.bif.gz")
        """
        bif.write(Path(path).expanduser(), self.states, self.parents, list(self.tables.values()))

    def sample(self, n: int, random_state: Any = None) -> pd.DataFrame:
        """Draws independent rows from the network.

        Parameters
        ----------
        n : int
            How many.
        {random_state}

        Returns
        -------
        DataFrame
            A categorical column for each variable.

        Examples
        --------
        {rain}
        >>> network.sample(100, random_state=0).shape
        (100, 2)
        """
        rows = np.full((parameters.integer("n", n, 0), len(self._states)), -1, np.int16)
        self._graph.sample(self._tables.values, rows, parameters.seed(random_state), thread_count(self.n_jobs))
        return decode_rows(self._variables, self._states, rows)

    def query(
        self,
        target: str,
        evidence: Mapping[str, Any] | None = None,
        *,
        method: Literal["exact", "sampling"] = "exact",
        n_samples: int = 100_000,
        random_state: Any = None,
    ) -> pd.Series:
        """The posterior distribution of a variable.

        Parameters
        ----------
        target : str
            The variable.
        {evidence}
        {inference}
        n_samples : int, default=100_000
            For sampling, how many rows to draw.
        {random_state}

        Returns
        -------
        Series
            The probability of each state.

        Examples
        --------
        {rain}
        >>> network.query("wet").round(2).to_dict()
        {'no': 0.74, 'yes': 0.26}
        """
        number = self._variables.variable(target, "The query")
        posterior = self._posteriors(number, self._evidence(evidence), method, n_samples, random_state)[0]
        return pd.Series(posterior, self._states[number].index.view(), name=target, copy=False)

    def query_many(
        self,
        target: str,
        frame: Any,
        *,
        method: Literal["exact", "sampling"] = "exact",
        n_samples: int = 10_000,
        random_state: Any = None,
    ) -> pd.DataFrame:
        """The posterior distribution of a variable, given each row of a table.

        Parameters
        ----------
        target : str
            The variable. Its own column is not read.
        {frame}
        {inference}
        n_samples : int, default=10_000
            For sampling, how many rows to draw for each query.
        {random_state}

        Returns
        -------
        DataFrame
            A line for each row, and a column for each state.

        Examples
        --------
        {rain}
        >>> import pandas as pd
        >>> network.query_many("rain", pd.DataFrame({"wet": ["yes", None]}))["yes"].round(2).tolist()
        [0.69, 0.2]
        """
        number = self._variables.variable(target, "The query")
        rows = self._new_rows(frame, left_out=number)
        posteriors = self._posteriors(number, rows, method, n_samples, random_state)
        index = frame.index if isinstance(frame, pd.DataFrame) else None
        return pd.DataFrame(posteriors, index, self._states[number].index.view(), copy=False)

    def most_probable_explanation(self, evidence: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The likeliest state of all variables together.

        Parameters
        ----------
        {evidence}

        Returns
        -------
        dict
            The state of every variable, those of the evidence too.

        Examples
        --------
        {rain}
        >>> network.most_probable_explanation({"wet": "yes"})
        {'rain': 'yes', 'wet': 'yes'}
        """
        row = self._infer(self._evidence(evidence), EXPLANATION).possible().filled[0].tolist()
        return {name: own.items[state] for name, own, state in zip(self._graph.names, self._states, row, strict=True)}

    def probability(self, evidence: Mapping[str, Any]) -> float:
        """The probability that some variables are in given states.

        Parameters
        ----------
        evidence : dict
            The state of each of them.

        Returns
        -------
        float
            Their joint probability.

        Examples
        --------
        {rain}
        >>> round(network.probability({"rain": "yes", "wet": "yes"}), 2)
        0.18
        """
        return math.exp(self._infer(self._evidence(evidence), LIKELIHOOD).log_likelihoods[0])

    def log_likelihood(self, frame: Any) -> float:
        """How well the network fits some rows.

        Parameters
        ----------
        {frame}

        Returns
        -------
        float
            The sum, over the rows, of the natural logarithm of the probability of their known cells.

        Examples
        --------
        {rain}
        >>> round(network.log_likelihood(network.sample(100, random_state=0)))
        -59
        """
        return self._log_likelihood(self._new_rows(frame))

    def bic(self, frame: Any) -> float:
        """The Bayesian information criterion of the network on some rows. Higher is better.

        Parameters
        ----------
        {frame}

        Returns
        -------
        float
            The log-likelihood, less half the logarithm of the number of rows for each parameter.

        Examples
        --------
        {rain}
        >>> round(network.bic(network.sample(100, random_state=0)))
        -66
        """
        rows = self._new_rows(frame)
        return self._graph.bic(self._log_likelihood(rows), len(rows))

    def fit(
        self,
        frame: Any,
        method: Literal["auto", "mle", "bayes", "em", "gradient", "gibbs", "gaussian"] = "auto",
        max_iter: int | None = None,
        *,
        prior: float | Mapping[str, Any] | None = None,
        tol: float = 1e-8,
        random_state: Any = 0,
    ) -> Self:
        """Replaces the tables with those that fit the rows.

        Parameters
        ----------
        {frame}
        method : {"auto", "mle", "bayes", "em", "gradient", "gibbs", "gaussian"}, default="auto"
            "mle" and "bayes" count complete rows. The next four take any rows, and start from the present tables.
            "auto" counts if the rows are complete, and otherwise is "em".
        max_iter : int, default=None
            The most steps, or the sweeps of Gibbs sampling. None is 1,000, with a warning if they are too few.
        prior : float or dict, default=None
            Dirichlet pseudo-counts: one number, or by variable a number or an array. None is 1 for "bayes", "gibbs" and
            "gaussian", and otherwise 0. But "auto" then takes 0.5 for each distribution with a state that no complete
            row shows, so that no new row is impossible.
        tol : float, default=1e-8
            The gain in log-likelihood per row below which the steps stop.
        random_state : int, NumPy generator or None, default=0
            Seeds Gibbs sampling, and the first tables of hidden variables.

        {returns_self}
        """
        graph, is_bayesian = self._graph, parameters.choice("method", method, METHODS) in _NEED_A_PRIOR
        steps = _MAX_ITER if max_iter is None else parameters.integer("max_iter", max_iter, 1)
        tol, rng = parameters.number("tol", tol, 0), np.random.default_rng(parameters.seed(random_state))
        counts = declaring.prior(graph, self._variables, self._states, prior, is_bayesian)
        n_threads = thread_count(self.n_jobs)
        data = fitting.NetworkData(graph, encode_rows(self._variables, self._states, frame, n_threads), None, n_threads)
        if prior is None and method == "auto":
            counts = np.where(graph.by_row(data.counts, np.minimum) > 0, 0.0, _DEFAULT_PRIOR)
        if method in ("mle", "bayes") and not data.is_complete:
            name = graph.names[data.incomplete[0].argmin()]
            raise ValueError(
                f"method={method!r} needs complete rows, but {name!r} has missing values. Use method='em'."
            )
        start, extras = fitting.break_symmetry(data, self._tables.values, rng), {}
        coupled = gaussian.coupled_cells(data) if method == "gaussian" else None
        if method == "gradient":
            fit = fitting.by_gradient(data, start, counts, steps, tol)
        elif data.is_complete:
            fit = fitting.by_counting(data, counts)
        elif method == "gibbs":
            fit = fitting.by_gibbs(data, start, counts, steps, rng)
        else:
            fit = fitting.by_em(data, start, counts, steps, tol)
        if not fit.converged and max_iter is None:
            warnings.warn(f"The fit was still improving after {steps:,} steps. Raise max_iter.", ConvergenceWarning, 2)
        if coupled is not None:
            evidence, errors = gaussian.approximate(data, fit.tables, counts, coupled)
            extras = {
                "log_evidence_": evidence,
                "standard_errors_": dict(zip(graph.names, graph.split(errors), strict=True)),
            }
        kept = {name: value for name, value in vars(self).items() if name not in _RESULTS_OF_FIT}
        self.__dict__ = kept | extras | {"_tables": ProbabilityTables(fit.tables), "history_": fit.history}
        return self

    def _evidence(self, evidence: Any) -> np.ndarray:
        return encode_evidence(self._variables, self._states, evidence, self._no_evidence)

    def _new_rows(self, frame: Any, left_out: int | None = None) -> np.ndarray:
        n_threads, allow_unseen = thread_count(self.n_jobs), self.states_from_rows_
        return encode_rows(self._variables, self._states, frame, n_threads, left_out, allow_unseen=allow_unseen)

    def _infer(self, rows: np.ndarray, task: int, target: int = NONE) -> InferenceResult:
        n_threads = thread_count(self.n_jobs) if len(rows) > 1 else 1
        return Inference(self._graph, rows, task, target).run(self._tables, n_threads)

    def _log_likelihood(self, rows: np.ndarray) -> float:
        if rows.min() >= 0:
            counts = self._graph.count(rows, np.ones(len(rows)), thread_count(self.n_jobs))
            return fitting.log_product(counts, self._tables.values)
        return float(self._infer(rows, LIKELIHOOD).log_likelihoods.sum())

    def _posteriors(self, target: int, rows: np.ndarray, method: str, n_samples: int, random_state: Any) -> np.ndarray:
        if parameters.choice("method", method, ("exact", "sampling")) == "exact":
            return self._infer(rows, POSTERIOR, target).possible().posteriors
        n_samples, seed = parameters.integer("n_samples", n_samples, 1), parameters.seed(random_state)
        posteriors, effective = zip(
            *(self._likelihood_weighting(target, row, n_samples, seed) for row in rows), strict=True
        )
        place = f" in {table_row(np.argmin(effective))}" if len(rows) > 1 else ""
        if min(effective) == 0:
            raise ValueError(f"No sample agrees with the evidence{place}: it is impossible, or n_samples is too small.")
        if min(effective) < min(_FEW_EFFECTIVE_SAMPLES, n_samples / 2):
            message = f"The evidence{place} is so unlikely that the samples are worth only {min(effective):.0f}."
            warnings.warn(f"{message} Raise n_samples.", ConvergenceWarning, 3)
        return np.array(posteriors)

    def _likelihood_weighting(
        self, target: int, row: np.ndarray, n_samples: int, seed: int
    ) -> tuple[np.ndarray, float]:
        """A posterior by likelihood weighting, and the number of unweighted samples that it is worth."""
        states, log_weights = np.empty(n_samples, np.int16), np.empty(n_samples)
        for span in threads.spans(n_samples, _SAMPLED_CELLS // len(row)):
            rows = np.tile(row, (span.stop - span.start, 1))
            log_weights[span] = self._graph.sample(
                self._tables.values, rows, seed, thread_count(self.n_jobs), span.start
            )
            states[span] = rows[:, target]
        if log_weights.max() == -np.inf:
            return np.empty(0), 0
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        return np.bincount(states, weights, self._graph.n_states[target]), 1 / np.square(weights).sum()

    def _html_body(self, max_leaves: int) -> Html:
        states, parents = self.states, self.parents
        rows = [
            [name, html.listed(parents[name]), html.listed(states[name])] for name in self.variables[: html.MOST_ROWS]
        ]
        return html.table(["variable", "parents", "states"], rows, (0, 1, 2), len(states))
