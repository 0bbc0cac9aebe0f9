"""A learning classifier system: a population of rules that compete, breed and vote."""

import threading
from typing import Any, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.progress import progress
from fastmine.discretize.coding import Coder, check_categories, choose_cuts
from fastmine.genetic.encodings import pack_bits
from fastmine.rules.ranges import Range, RangeRules, RuleClassifier
from fastmine.table import Table, encode_labels
from fastmine.table.pooling import pool_rare_categories, pools
from fastmine_kernels.genetic import system as kernels
from fastmine_kernels.genetic.rules import add_votes

_CELLS_PER_CALL = 1 << 28  # steps times rules times columns
_RULES_PER_CLASS, _STEPS_PER_CLASS = 200, 20_000
_VOTE_UNIT = 2.0**-24  # votes are multiples of it, so that their sums are exact in any order


class ClassifierSystem(RuleClassifier):
    """A Michigan-style system. It meets one row at a time, credits the matching rules with their accuracy, covers a
    row that no rule gets right, and breeds within the rules that are right. All the matching rules vote on a new row.

    population_size: the most rules, counting copies; by default 200 for each class, from 1,000 to 6,000.
    n_steps: the rows to meet; by default 100 each, within limits that grow with the classes.
    bins: how numbers become intervals: "auto", "mdl", or a number of intervals of equal frequency.
    accuracy_power: a rule's fitness is its accuracy to this power. mutation_rate: per column, by default 0.5 / columns.
    rare_categories: "auto" counts ids, names and other categories too rare to learn from as missing; "keep" does not.
    """

    votes_: np.ndarray  # (rules, classes)

    def __init__(
        self,
        *,
        population_size: int | None = None,
        n_steps: int | None = None,
        bins: str | int = 10,
        accuracy_power: int = 10,
        crossover_rate: float = 0.8,
        mutation_rate: float | None = None,
        rare_categories: str = "auto",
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
        table, n_threads = self._training_table(X), threads.thread_count(self.n_jobs)
        self.classes_, labels = encode_labels(y, table.n_rows)
        if pools(self.rare_categories):
            table = pool_rare_categories(table, labels, None)
            self.schema_ = table.schema
        check_categories(self.schema_)
        cut_points = choose_cuts(self.bins, table, labels, len(self.classes_), None, n_threads)
        coder, seed = Coder(self.schema_, cut_points), parameters.seed(self.random_state)
        system, codes = self._empty_system(coder.n_levels), coder.table(table, n_threads)
        most_steps = _STEPS_PER_CLASS * self._classes_provided_for()
        n_steps = min(max(100 * table.n_rows, 5000), most_steps) if self.n_steps is None else self.n_steps
        with progress("learning", parameters.integer("n_steps", n_steps, 1)) as advance:
            for steps in threads.spans(int(n_steps), _CELLS_PER_CALL // system.capacity // (table.n_columns + 64)):
                kernels.learn(system, codes, labels, seed, steps.start, steps.stop)
                advance(steps.stop - steps.start)

        records = system.records[:, : system.totals[0]]
        strength = np.rint(records[kernels.FITNESS] * records[kernels.COPIES] / _VOTE_UNIT) * _VOTE_UNIT
        kept = np.argsort(-strength, kind="stable")
        kept = kept[(records[kernels.MATCHED, kept] >= kernels.EXPERIENCE) & (strength[kept] > 0)]
        self.rules_ = RangeRules.of([*(self._conditions(system, rule, cut_points) for rule in kept), []])
        self.rule_counts_ = self._count_matches(table, labels, n_threads)
        votes = (records[kernels.LABEL, kept, None] == np.arange(len(self.classes_))) * strength[kept, None]
        self.votes_ = np.vstack([votes, np.rint(self.rule_counts_[-1] / table.n_rows * 1024) * _VOTE_UNIT])
        self.votes_[-1, self.rule_counts_[-1].argmax()] += _VOTE_UNIT  # it decides where no other rule matches
        return self

    def to_text(self, max_rules: int | None = 20) -> str:
        """The strongest rules, each with the training rows that it matches, its accuracy on them, and its vote."""
        n_voters = self.n_rules_ - 1
        shown = n_voters if max_rules is None else min(n_voters, parameters.integer("max_rules", max_rules, 0))
        strengths = self.votes_.max(axis=1)
        lines = [f"{self._rule_text(rule)}, vote {strengths[rule]:.3g}" for rule in range(shown)]
        more = [f"... and {n_voters - shown} weaker rules"] if shown < n_voters else []
        return "\n".join([*lines, *more, self._rule_text(n_voters)])

    def check_state(self) -> None:
        super().check_state()
        if self.votes_.shape != self.rule_counts_.shape:
            raise ValueError("the votes do not fit the rules")

    def _count_matches(self, table: Table, labels: np.ndarray, n_threads: int) -> np.ndarray:
        """(rules, classes). The rows are taken class by class, so that counting is counting bits."""
        counts, lock = np.zeros((len(self.rules_), len(self.classes_)), np.int64), threading.Lock()
        size = self.rules_.block_rows(table)

        def count(rows: Any) -> None:
            bits = pack_bits(self.rules_.match(table.block(rows))).view(np.uint64)
            found = np.bitwise_count(bits).sum(axis=1, dtype=np.int64)
            with lock:
                counts[:, labels[rows[0]]] += found

        by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
        threads.run(count, [rows[span] for rows in by_class for span in threads.spans(len(rows), size)], n_threads)
        return counts

    def _votes(self) -> np.ndarray:
        return self.votes_

    def _support(self, passed: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(self.classes_), passed.shape[1]))
        add_votes(passed, np.require(self.votes_, np.float64, "A"), totals)
        return totals.T

    def _classes_provided_for(self) -> int:
        """Each class needs rules of its own. The cap bounds the time, which grows with rules times steps."""
        return min(max(len(self.classes_), 5), 30)

    def _empty_system(self, n_levels: np.ndarray) -> kernels.System:
        size = _RULES_PER_CLASS * self._classes_provided_for() if self.population_size is None else self.population_size
        capacity, n_columns = parameters.capacity("population_size", size, 2), len(n_levels)
        room, rate = capacity + 3, min(0.1, 0.5 / n_columns) if self.mutation_rate is None else self.mutation_rate
        return kernels.System(
            ranges=np.zeros((2, n_columns, room), np.uint16),
            records=np.zeros((kernels.BRED + 1, room)),
            totals=np.zeros(2, np.int64),
            hole=n_levels.astype(np.int64),
            nominal=np.array(self.schema_.nominal),
            capacity=capacity,
            specificity=min(0.6, 5 / n_columns),
            crossover_rate=parameters.number("crossover_rate", self.crossover_rate, 0, 1),
            mutation_rate=parameters.number("mutation_rate", rate, 0, 1),
            accuracy_power=min(parameters.integer("accuracy_power", self.accuracy_power, 1), 1000),
            matching=np.zeros(room, np.uint16),
            niche=np.zeros(room, np.int64),
            wheel=np.zeros(room),
            mask=np.zeros(-(-n_columns // 64), np.int64),
        )

    def _conditions(self, system: kernels.System, rule: int, cut_points: list[np.ndarray]) -> list[Range]:
        firsts, lasts = system.ranges[:, :, rule].astype(np.int64)
        conditions: list[Range] = []
        for column in np.flatnonzero(lasts - firsts < system.hole).tolist():
            first, last, cuts = firsts[column], lasts[column], cut_points[column]
            if first == system.hole[column]:
                conditions.append((column, -np.inf, np.inf, True))
            elif system.nominal[column]:
                conditions.append((column, first - 1.0, float(last), False))
            else:
                low, high = cuts[first - 1] if first else -np.inf, cuts[last] if last < len(cuts) else np.inf
                conditions.append((column, low, high, False))
        return conditions
