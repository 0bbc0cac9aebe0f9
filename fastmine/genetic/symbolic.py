"""Symbolic regression: a short formula, found by genetic programming."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.export.base import Exportable
from fastmine.export.model import ExportModel
from fastmine.genetic.formula import FUNCTIONS, Formula, FormulaInputs, term_values
from fastmine.table import Table, encode_values
from fastmine_kernels.genetic import formulas, programming, selection

_MAX_NODES = 1000
_CELLS_PER_TASK = 1 << 20  # children times rows
_MAX_DIGITS = 20  # an input with a larger exponent is rescaled for the search
_EARLY_ROWS = 512  # enough to tell good programs from bad; only the last fifth of the generations needs more


@fill_doc()
class SymbolicRegressor(RegressorMixin, Exportable):
    """Evolves a formula: a sum of terms, each an expression tree with a least-squares coefficient.

    Parameters
    ----------
    population_size : int, default=1000
        The number of formulas that compete.
    generations : int, default=50
        How long they evolve.
    functions : list of str
        What terms are made of. By default these are add, sub, mul, div, square, sqrt, sin and cos, to which log and exp
        may be added.
    max_terms : int, default=6
        The most terms.
    max_size : int, default=40
        The most nodes in all the terms.
    parsimony : float, default=0.002
        The share by which a node must lower the squared error to be worth keeping.
    tournament_size : int, default=4
        How many formulas compete to be a parent.
    max_samples : int or None, default=5000
        The search sees at most this many random rows, or all with None. Coefficients come from all rows.
    {random_state}
    {n_jobs}

    Attributes
    ----------
    formula_ : Formula
        The terms and their coefficients.
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> import numpy as np
    >>> X = np.random.default_rng(0).uniform(1, 3, (200, 2))
    >>> model = fastmine.SymbolicRegressor(generations=10, random_state=0).fit(X, 2 * X[:, 0] * X[:, 1])
    >>> model.predict([[2, 2]]).round(2)
    array([8.])
    """

    formula_: Formula

    def __init__(
        self,
        *,
        population_size: int = 1000,
        generations: int = 50,
        functions: Sequence[str] = ("add", "sub", "mul", "div", "square", "sqrt", "sin", "cos"),
        max_terms: int = 6,
        max_size: int = 40,
        parsimony: float = 0.002,
        tournament_size: int = 4,
        max_samples: int | None = 5000,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.population_size = population_size
        self.generations = generations
        self.functions = functions
        self.max_terms = max_terms
        self.max_size = max_size
        self.parsimony = parsimony
        self.tournament_size = tournament_size
        self.max_samples = max_samples
        self.random_state = random_state
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Evolves the formula.

        {fit}
        """
        table = self._training_table(X)
        values, rng = encode_values(y, table.n_rows), np.random.default_rng(parameters.seed(self.random_state))
        most = table.n_rows if self.max_samples is None else parameters.integer("max_samples", self.max_samples, 2)
        sample = rng.choice(table.n_rows, min(most, table.n_rows), replace=False)
        n_threads = threads.thread_count(self.n_jobs)
        inputs, limits = FormulaInputs.of(table, n_threads)
        units, unit = _units(limits), np.abs(values).max() or 1.0  # they keep the squares in range
        matrix, targets = inputs.matrix(table, sample) / units[:, None], values[sample] / unit
        early, late = (self._search(matrix[:, :n], limits / units, targets[:n]) for n in (_EARLY_ROWS, len(sample)))
        program = self._evolve(early, late._replace(programs=early.programs, sizes=early.sizes), rng)
        program, inputs = _on_raw_inputs(program, inputs, units)
        terms = np.hstack(
            threads.run(lambda rows: term_values(program, inputs.matrix(table, rows)), table.row_spans(), n_threads)
        )
        means = terms.mean(axis=1)
        terms -= means[:, None]
        spreads = np.abs(terms).max(axis=1)
        centre = np.mean(values / unit)
        slopes = np.linalg.lstsq((terms / spreads[:, None]).T, values / unit - centre)[0] / spreads
        self.formula_ = Formula(inputs, program, slopes * unit, float((centre - slopes @ means) * unit))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The formula's value for each row.

        {predict}
        """
        table: Table = self._query_table(X)
        predictions = np.empty(table.n_rows)

        def fill(rows: slice) -> None:
            predictions[rows] = self.formula_.evaluate(table, rows)

        spans = table.row_spans()
        n_threads = min(threads.thread_count(self.n_jobs), len(spans) // 2)  # one span is too short a task
        threads.run(fill, spans, n_threads)
        return predictions

    def to_text(self, digits: int = 6) -> str:
        """The formula.

        Parameters
        ----------
        digits : int, default=6
            The significant digits of each coefficient.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[x] for x in range(20)], [3 * x + 1 for x in range(20)]
        >>> print(fastmine.SymbolicRegressor(generations=5, random_state=0).fit(X, y).to_text())
        3 * x0 + 1
        """
        self._require_fitted()
        return self.formula_.text(self.schema_, parameters.integer("digits", digits, 1))

    def check_state(self) -> None:
        if not self.formula_.inputs.fits(self.schema_):
            raise ValueError("the formula does not fit its columns")

    def _export_model(self) -> ExportModel:
        return ExportModel.of_equation(self.schema_, self.formula_.exported(self.schema_), self.to_text(), math.nan)

    def _search(self, matrix: np.ndarray, limits: np.ndarray, values: np.ndarray) -> programming.ProgramSearch:
        size, max_size = parameters.capacity("population_size", self.population_size, 2), self.max_size
        if parameters.integer("max_size", max_size, 1) > _MAX_NODES:
            parameters.refuse("max_size", max_size, f"at most {_MAX_NODES}")
        names = self.functions.split(",") if isinstance(self.functions, str) else self.functions
        if not isinstance(names, list | tuple) or not names:
            parameters.refuse("functions", self.functions, "a list of names such as 'add'")
        n_rows, centred = len(values), values - values.mean()
        target = np.zeros((2, n_rows + formulas.BLOCK))
        target[0, :n_rows] = 1
        if np.ptp(values):
            target[1, :n_rows] = centred / np.linalg.norm(centred)
        return programming.ProgramSearch(
            np.zeros((2 * size, max_size, 2)),
            np.zeros(2 * size, np.int64),
            np.ascontiguousarray(matrix),
            limits,
            target,
            np.array([FUNCTIONS[parameters.choice("functions", name, FUNCTIONS)] for name in names]),
            min(parameters.integer("max_terms", self.max_terms, 1), int(max_size), max(1, n_rows - 2)),
            parameters.number("parsimony", self.parsimony, 0) + math.log(n_rows) / (2 * n_rows),  # as in the BIC
        )

    def _evolve(
        self, early: programming.ProgramSearch, late: programming.ProgramSearch, rng: np.random.Generator
    ) -> np.ndarray:
        """The best program, which is empty if none beats the mean."""
        size, max_size, n_threads = len(early.sizes) // 2, int(self.max_size), threads.thread_count(self.n_jobs)
        generations = parameters.integer("generations", self.generations, 0)
        tournament_size = min(parameters.integer("tournament_size", self.tournament_size, 1), size)
        tournament, ranking = (
            selection.Selection(selection.TOURNAMENT, tournament_size, 0, 0.0),
            selection.new_ranking(size),
        )
        if not len(early.inputs):
            return np.zeros((0, 2))

        def next_children(search: programming.ProgramSearch, stream: np.uint64 | None) -> None:
            """Breeds, if there is a stream, and scores what is in the children's slots."""

            def work(children: slice) -> None:
                stack, gram = np.zeros((max_size + 1, formulas.BLOCK)), np.zeros((search.max_terms + 3,) * 2)
                if stream is not None:
                    offspring = np.empty((2 * max_size + programming.OFFSPRING_MARGIN, 2))
                    programming.breed_programs(search, ranking, children.start, children.stop, stream, offspring, stack)
                programming.score_programs(search, ranking.slots[size:][children], ranking.cost, stack, gram)

            share = min(_CELLS_PER_TASK // search.inputs.shape[1], -(-size // (4 * n_threads)))
            threads.run(work, threads.spans(size, share), n_threads)

        search = early
        with progress("evolving", generations + 1) as advance:
            for generation in range(generations + 1):
                streams = rng.integers(2**64, size=2, dtype=np.uint64)
                selection.choose_mates(ranking, tournament, streams[0])
                next_children(search, streams[1])
                selection.survive(ranking, size if generation else 0)
                if generation == generations - generations // 5:  # the members compete anew, on more rows
                    search = late
                    ranking.slots[:] = np.roll(ranking.slots, size)
                    next_children(search, None)
                    selection.survive(ranking, 0)
                advance(1)
        best = ranking.slots[0]
        if ranking.cost[best] >= 0:
            return np.zeros((0, 2))
        return search.programs[best, : search.sizes[best]].copy()

    def _used_columns(self) -> np.ndarray:
        return self.schema_.mask_of(self.formula_.inputs.column)


def _units(limits: np.ndarray) -> np.ndarray:
    """1, or for an input so large or small that its powers would leave float64, a power of ten near its size."""
    exponents = np.floor(np.log10(np.abs(limits).max(axis=0)))
    return np.array([float(f"1e{max(int(power), -300)}") if abs(power) > _MAX_DIGITS else 1.0 for power in exponents])


def _on_raw_inputs(program: np.ndarray, inputs: FormulaInputs, units: np.ndarray) -> tuple[np.ndarray, FormulaInputs]:
    """The program with each input divided by its unit, and the inputs that it uses."""
    used: dict[int, int] = {}
    nodes = []
    for operation, operand in program.tolist():
        if operation != formulas.INPUT:
            nodes.append((operation, operand))
            continue
        nodes.append((operation, used.setdefault(int(operand), len(used))))
        if units[int(operand)] != 1:
            nodes += [(formulas.CONSTANT, units[int(operand)]), (formulas.DIV, 0)]
    return np.array(nodes, np.float64).reshape(-1, 2), inputs.only(np.array(list(used), np.intp))
