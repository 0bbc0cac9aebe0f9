"""A short list of IF-THEN rules, evolved a rule at a time and then as a whole."""

from typing import Any, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.discretize.cuts import Cutter
from fastmine.genetic.algorithm import GeneticAlgorithm
from fastmine.genetic.encodings import Real, pack_bits
from fastmine.rules.base import DecisionListClassifier
from fastmine.rules.matching import RuleMatcher
from fastmine.rules.rule_list import RuleList, ValueRange
from fastmine.table import Table, encode_labels
from fastmine_kernels.genetic.rules import count_covered

_INTERVALS = 32  # of equal frequency, and as many again by MDL
_MAX_CATEGORIES = 64
_MAX_FAILURES = 3  # searches in a row that find no rule worth adding
_WORDS_PER_TASK = 1 << 18


@fill_doc()
class GeneticRuleClassifier(DecisionListClassifier):
    """Evolves a list of rules. A row gets the class of the first rule that it passes.

    Parameters
    ----------
    max_rules : int, default=None
        The most rules, the final ELSE included. None is 4 for each class, from 20 to 120.
    max_conditions : int, default=4
        The most conditions in a rule.
    parsimony : float, default=0.08
        How much a condition must lower the square root of the number of training errors.
    population_size : int, default=200
        The members of each search. There is one for every rule, and one for the whole list.
    generations : int, default=100
        The most generations of each search.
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
        The training rows of each class that each rule decides.
    {columns_}

    Examples
    --------
    >>> import fastmine
    >>> X, y = fastmine.datasets.make_agrawal(500, function=1, random_state=0)
    >>> fastmine.GeneticRuleClassifier(random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def __init__(
        self,
        *,
        max_rules: int | None = None,
        max_conditions: int = 4,
        parsimony: float = 0.08,
        population_size: int = 200,
        generations: int = 100,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_rules = max_rules
        self.max_conditions = max_conditions
        self.parsimony = parsimony
        self.population_size = population_size
        self.generations = generations
        self.random_state = random_state
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Evolves the rules.

        {fit}
        """
        table, n_threads = self._training_table(X), threads.thread_count(self.n_jobs)
        self.classes_, labels = encode_labels(y, table.n_rows)
        by_classes = min(max(4 * len(self.classes_), 20), 120)
        max_rules = by_classes if self.max_rules is None else parameters.integer("max_rules", self.max_rules, 1)
        search = _RuleSearch(
            self, table, labels, _candidate_tests(table, labels, len(self.classes_), n_threads), n_threads
        )
        genes, failures = np.zeros((0, search.n_conditions, 3)), 0
        with progress("evolving rules", max_rules) as advance:
            while search.tests and len(genes) + 1 < max_rules and failures < _MAX_FAILURES:
                longer = np.concatenate([search.exception_to(genes), genes])
                if search.cost(longer) < search.cost(genes):
                    genes, failures = longer, 0
                    advance(1)
                else:
                    failures += 1
                    advance(0)
            if len(genes):
                genes = search.refined(genes)
        chosen = search.decode(genes[None])[0]
        counts = search.count(chosen[None], search.all_rows)[0]
        rules = [_merged([search.tests[test] for test in rule if test >= 0]) for rule in chosen]
        used = np.flatnonzero(counts.any(axis=1))  # the last rule that decides any rows becomes the ELSE
        self.rules_ = RuleList.of([*(rules[rule] for rule in used[:-1]), []])
        self.rule_counts_ = counts[used]
        return self


class _RuleSearch:
    """The training rows as bit sets. A condition has three genes: on or off, a column, and one of its tests."""

    def __init__(
        self, model: GeneticRuleClassifier, table: Table, labels: np.ndarray, tests: list[ValueRange], n_threads: int
    ) -> None:
        self.tests, self.n_rows, self.n_threads = tests, table.n_rows, n_threads
        self.n_conditions = parameters.capacity("max_conditions", model.max_conditions, 1)
        self.parsimony = parameters.number("parsimony", model.parsimony, 0)
        self.size = parameters.capacity("population_size", model.population_size, 2)
        self.generations = parameters.integer("generations", model.generations, 1)
        self.rng = np.random.default_rng(parameters.seed(model.random_state))
        _, self.first_test, self.n_tests = np.unique(
            [test.column for test in tests], return_index=True, return_counts=True
        )
        sizes = np.bincount(labels)
        self.class_starts = np.append(0, np.cumsum(-(-sizes // 64)))
        # Sorted by class, with -1 as padding up to a whole word.
        rows = np.insert(np.argsort(labels, kind="stable"), np.cumsum(sizes).repeat(-sizes % 64), -1)
        self.all_rows = pack_bits(rows[None] >= 0)[0]
        singles = RuleList.of([[test] for test in tests] + [[]])
        self.passing = RuleMatcher(singles).bit_sets(table, rows.clip(0), n_threads)

    def decode(self, genes: np.ndarray) -> np.ndarray:
        """(lists, rules, conditions) of tests, or -1."""
        column = genes[..., 1].astype(np.intp)
        test = self.first_test[column] + (genes[..., 2] * self.n_tests[column]).astype(np.int64)
        return np.ascontiguousarray(np.where(genes[..., 0] > 0, test, -1))

    def count(self, lists: np.ndarray, of_interest: np.ndarray) -> np.ndarray:
        n_words = len(self.all_rows)
        counts = np.empty((len(lists), lists.shape[1] + 1, len(self.class_starts) - 1), np.int64)

        def count(span: slice) -> None:
            sets = self.passing, self.class_starts, self.all_rows, of_interest
            count_covered(lists[span], *sets, np.empty((2, n_words), np.int64), counts[span])

        threads.run(count, threads.spans(len(lists), _WORDS_PER_TASK // n_words // counts.shape[1]), self.n_threads)
        return counts

    def costs(self, genes: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        """The cost of each list. Rows that it leaves get the commonest class or, given `right`, are right if in it."""
        lists = self.decode(genes)
        counts = self.count(lists, self.all_rows if right is None else right)
        by_rest = counts[:, -1].max(axis=1) if right is None else counts[:, -1].sum(axis=1)
        errors = self.n_rows - counts[:, :-1].max(axis=2).sum(axis=1) - by_rest
        return np.sqrt(errors + 1) + (self.parsimony + 1e-9) * (lists >= 0).sum(axis=(1, 2))

    def cost(self, genes: np.ndarray) -> float:
        return float(self.costs(genes[None])[0])

    def exception_to(self, genes: np.ndarray) -> np.ndarray:
        """The best rule to put on top of a list."""
        rules = self.decode(genes[None])
        label_of_word = np.arange(len(self.class_starts) - 1).repeat(np.diff(self.class_starts))
        *labels, default = self.count(rules, self.all_rows)[0].argmax(axis=1)
        right = np.where(label_of_word == default, self.all_rows, 0)
        for rule, label in zip(rules[0, ::-1], labels[::-1], strict=True):
            covered = np.bitwise_and.reduce(self.passing[rule[rule >= 0]]) & self.all_rows
            right = np.where(label_of_word == label, right | covered, right & ~covered)
        return self._evolve(1, right, None)

    def refined(self, genes: np.ndarray) -> np.ndarray:
        return self._evolve(len(genes), None, np.tile(genes.ravel(), (self.size, 1)))

    def _evolve(self, n_rules: int, right: np.ndarray | None, x0: np.ndarray | None) -> np.ndarray:
        shape, n_conditions = (n_rules, self.n_conditions, 3), n_rules * self.n_conditions
        bounds = [(0, 1), (0, len(self.n_tests) - 1), (0, 1 - 1e-9)] * n_conditions
        algorithm = GeneticAlgorithm(
            Real(bounds, [True, True, False] * n_conditions),
            population_size=self.size,
            generations=self.generations * (1 if x0 is None else 2),
            crossover="two_point",
            mutation=("uniform", "multiscale"),
            mutation_rate=2 / (3 * n_conditions),
            patience=max(1, self.generations // 3),
            random_state=self.rng,
            n_jobs=1,
        )

        def fitness(points: np.ndarray) -> np.ndarray:
            genes = points.reshape(-1, *shape)
            costs = self.costs(genes, right)
            if x0 is None:
                costs[~genes[..., 0].any(axis=(1, 2))] = np.inf  # a rule without conditions is a local optimum
            return costs

        return algorithm.minimize(fitness, vectorized=True, x0=x0).x.reshape(shape)


def _candidate_tests(table: Table, labels: np.ndarray, n_classes: int, n_threads: int) -> list[ValueRange]:
    """Every condition that a rule may use, column by column, with similar ones side by side."""
    cutter, tests = Cutter(table, labels, n_classes, None, n_threads), []
    all_cuts = cutter.cut(lambda c: np.union1d(cutter.by_frequency(c, _INTERVALS), cutter.by_mdl(c, _INTERVALS)))
    for index, (column, cuts) in enumerate(zip(table.schema.columns, all_cuts, strict=True)):
        values = table.column(index)
        known = values[~np.isnan(values)]
        if column.is_nominal:
            codes = np.argsort(-np.bincount(known.astype(np.intp)), kind="stable")[:_MAX_CATEGORIES]
            tests += [
                ValueRange(index, code - 1.0, code, negated) for negated in (False, True) for code in codes.tolist()
            ]
        else:
            points = [0.5] if column.kind == "boolean" else cuts.tolist()  # the cutter skips booleans
            tests += [ValueRange(index, high=cut) for cut in points]
            tests += [ValueRange(index, low=cut) for cut in points[::-1]]
        if 0 < len(known) < len(values):
            tests += [ValueRange(index, negated=negated) for negated in (False, True)]
    return tests


def _merged(conditions: list[ValueRange]) -> list[ValueRange]:
    """With one range for each column."""
    ranges: dict[int, ValueRange] = {}
    for column, low, high, negated in conditions:
        if not negated:
            known = ranges.get(column, ValueRange(column))
            ranges[column] = ValueRange(column, max(low, known.low), min(high, known.high))
    return sorted({*ranges.values(), *(condition for condition in conditions if condition.negated)})
