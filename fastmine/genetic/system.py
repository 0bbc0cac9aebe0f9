"""A learning classifier system: a population of rules that compete, breed and vote."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.discretize.coding import Coder, check_categories, choose_cuts
from fastmine.rules.base import RuleClassifier
from fastmine.rules.rule_list import RuleList, ValueRange
from fastmine.table import encode_labels
from fastmine.table.pooling import pool_rare_categories, pools
from fastmine_kernels.genetic import system as kernels

_CELLS_PER_CALL = 1 << 28  # steps times rules times columns
_RULES_PER_CLASS, _STEPS_PER_CLASS = 200, 20_000
_VOTE_UNIT = 2.0**-24  # votes are multiples of it, so that their sums are exact in any order


@fill_doc()
class ClassifierSystem(RuleClassifier):
    """A Michigan-style learning classifier system: many overlapping rules that vote.

    It sees one row at a time, credits the matching rules with their accuracy, covers a row that no rule gets right, and
    breeds within the rules that are right.

    Parameters
    ----------
    population_size : int, default=None
        The most rules, counting copies. None is 200 for each class, from 1,000 to 6,000.
    n_steps : int, default=None
        The rows to see. None sees each 100 times, within limits that grow with the classes.
    bins : {"auto", "mdl"} or int, default=10
        How numbers become intervals: so many of equal frequency, or as for `ID3Classifier`.
    accuracy_power : int, default=10
        A rule's fitness is its accuracy to this power.
    crossover_rate : float, default=0.8
        The chance that two parents are crossed.
    mutation_rate : float, default=None
        The chance that a child's condition on a column changes. None is 0.5 over the number of columns.
    {rare_categories}
    {random_state}
    {n_jobs}

    Attributes
    ----------
    {classes_}
    rules_ : RuleList
        The rules' conditions. The last rule has none.
    n_rules_ : int
        The number of rules.
    rule_counts_ : ndarray of shape (n_rules_, n_classes)
        The training rows of each class that pass each rule.
    votes_ : ndarray of shape (n_rules_, n_classes)
        What each rule adds to each class when it matches.
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.load_play_tennis()
    >>> fastmine.ClassifierSystem(random_state=0).fit(X, y).score(X, y)
    1.0
    """

    votes_: np.ndarray  # (rules, classes)

    def __init__(
        self,
        *,
        population_size: int | None = None,
        n_steps: int | None = None,
        bins: Literal["auto", "mdl"] | int = 10,
        accuracy_power: int = 10,
        crossover_rate: float = 0.8,
        mutation_rate: float | None = None,
        rare_categories: Literal["auto", "keep"] = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.population_size = population_size
        self.n_steps = n_steps
        self.bins = bins
        self.accuracy_power = accuracy_power
        self.crossover_rate = crossover_rate
        self.mutation_rate = mutation_rate
        self.rare_categories = rare_categories
        self.random_state = random_state
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Evolves the rules.

        {fit}
        """
        table, n_threads = self._training_table(X), threads.thread_count(self.n_jobs)
        self.classes_, labels = encode_labels(y, table.n_rows)
        if pools(self.rare_categories):
            table = pool_rare_categories(table, labels, None)
            self.schema_ = table.schema
        check_categories(self.schema_)
        cut_points = choose_cuts(self.bins, table, labels, len(self.classes_), None, n_threads)
        coder, seed = Coder(self.schema_, cut_points), parameters.seed(self.random_state)
        system, codes = self._empty_system(coder.n_levels), coder.table(table, n_threads)
        max_steps = _STEPS_PER_CLASS * self._sizing_classes()
        n_steps = min(max(100 * table.n_rows, 5000), max_steps) if self.n_steps is None else self.n_steps
        with progress("learning", parameters.integer("n_steps", n_steps, 1)) as advance:
            for steps in threads.spans(int(n_steps), _CELLS_PER_CALL // system.capacity // (table.n_columns + 64)):
                kernels.learn(system, codes, labels, seed, steps.start, steps.stop)
                advance(steps.stop - steps.start)

        records = system.records[:, : system.totals[0]]
        strength = np.rint(records[kernels.FITNESS] * records[kernels.NUMEROSITY] / _VOTE_UNIT) * _VOTE_UNIT
        kept = np.argsort(-strength, kind="stable")
        kept = kept[(records[kernels.MATCHED, kept] >= kernels.EXPERIENCE) & (strength[kept] > 0)]
        self.rules_ = RuleList.of([*(self._conditions(system, rule, cut_points) for rule in kept), []])
        self.rule_counts_ = self._matcher().count(table, labels, len(self.classes_), n_threads)
        votes = (records[kernels.LABEL, kept, None] == np.arange(len(self.classes_))) * strength[kept, None]
        self.votes_ = np.vstack([votes, np.rint(self.rule_counts_[-1] / table.n_rows * 1024) * _VOTE_UNIT])
        self.votes_[-1, self.rule_counts_[-1].argmax()] += _VOTE_UNIT  # it decides where no other rule matches
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class with most votes from the rules that match each row.

        {predict}
        """
        winners = self._map_votes(X, lambda totals: totals.argmax(axis=1))
        return self.classes_.take(winners)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the votes.

        {predict_proba}
        """
        totals = self._map_votes(X, lambda totals: totals)
        return totals / totals.sum(axis=1, keepdims=True)

    def to_text(self, max_rules: int | None = 20) -> str:
        """The strongest rules, each with the training rows that it matches, its accuracy on them, and its vote.

        Parameters
        ----------
        max_rules : int or None, default=20
            How many to show. None shows all.

        {returns_text}

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.ClassifierSystem(random_state=0).fit(X, y).to_text(3).count("IF")
        3
        """
        n_voters = self.n_rules_ - 1
        shown = n_voters if max_rules is None else min(n_voters, parameters.integer("max_rules", max_rules, 0))
        *voters, default = self._rule_lines([*range(shown), n_voters])
        lines = [f"{text}, vote {self.votes_[rule].max():.3g}" for rule, text in enumerate(voters)]
        if shown < n_voters:
            lines.append(f"... and {n_voters - shown} weaker rules")
        return "\n".join([*lines, default])

    def check_state(self) -> None:
        super().check_state()
        if self.votes_.shape != self.rule_counts_.shape:
            raise ValueError("the votes do not fit the rules")

    def _votes(self) -> np.ndarray:
        return self.votes_

    def _map_votes(self, X: Any, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Applies `reduce` to the (rows, classes) of total votes, a block of rows at a time."""
        table = self._query_table(X)
        return self._matcher().vote(table, self.votes_, reduce, threads.thread_count(self.n_jobs))

    def _sizing_classes(self) -> int:
        """Each class needs rules of its own. The cap bounds the time, which grows with rules times steps."""
        return min(max(len(self.classes_), 5), 30)

    def _empty_system(self, n_levels: np.ndarray) -> kernels.RulePopulation:
        size = _RULES_PER_CLASS * self._sizing_classes() if self.population_size is None else self.population_size
        capacity, n_columns = parameters.capacity("population_size", size, 2), len(n_levels)
        n_slots = capacity + 3  # offspring join before the population is thinned
        rate = min(0.1, 0.5 / n_columns) if self.mutation_rate is None else self.mutation_rate
        return kernels.RulePopulation(
            ranges=np.zeros((2, n_columns, n_slots), np.uint16),
            records=np.zeros((kernels.LAST_BRED + 1, n_slots)),
            totals=np.zeros(2, np.int64),
            missing_code=n_levels.astype(np.int64),
            nominal=np.array(self.schema_.nominal),
            capacity=capacity,
            specificity=min(0.6, 5 / n_columns),
            crossover_rate=parameters.number("crossover_rate", self.crossover_rate, 0, 1),
            mutation_rate=parameters.number("mutation_rate", rate, 0, 1),
            accuracy_power=min(parameters.integer("accuracy_power", self.accuracy_power, 1), 1000),
            matching=np.zeros(n_slots, np.uint16),
            niche=np.zeros(n_slots, np.int64),
            wheel=np.zeros(n_slots),
            mask=np.zeros(-(-n_columns // 64), np.int64),
        )

    def _conditions(self, system: kernels.RulePopulation, rule: int, cut_points: list[np.ndarray]) -> list[ValueRange]:
        firsts, lasts = system.ranges[:, :, rule].astype(np.int64)
        constrained = np.flatnonzero(lasts - firsts < system.missing_code).tolist()
        return [
            ValueRange.of_codes(self.schema_, column, cut_points[column], firsts[column], lasts[column])
            for column in constrained
        ]
