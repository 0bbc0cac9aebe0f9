"""A short list of IF-THEN rules, evolved a rule at a time and then as a whole."""

from typing import Any, Self

import numpy as np

from fastmine.base import all_or_nothing
from fastmine.core import parameters, threads
from fastmine.core.progress import progress
from fastmine.discretize.cuts import Cutter
from fastmine.genetic.algorithm import GeneticAlgorithm
from fastmine.genetic.encodings import Real, pack_bits
from fastmine.rules.ranges import Range, RangeRules, RuleClassifier
from fastmine.table import Table, encode_labels
from fastmine.table.table import BLOCK_CELLS
from fastmine_kernels.genetic.rules import count_covered

_INTERVALS = 32  # of equal frequency, and as many again by MDL
_MOST_CATEGORIES = 64
_FAILURES = 3  # searches in a row that find no rule worth adding
_WORDS_PER_TASK = 1 << 18


class GeneticRuleClassifier(RuleClassifier):
    """Evolves a list of rules. A row gets the class of the first rule that it passes.

    max_rules: the most rules, the final ELSE included; by default 4 for each class, from 20 to 120.
    max_conditions: the most conditions in a rule.
    parsimony: how much a condition must lower the square root of the number of training errors.
    population_size, generations: of each of the searches, one for every rule and one for the whole list.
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
        table, n_threads = self._training_table(X), threads.thread_count(self.n_jobs)
        self.classes_, labels = encode_labels(y, table.n_rows)
        by_classes = min(max(4 * len(self.classes_), 20), 120)
        max_rules = by_classes if self.max_rules is None else parameters.integer("max_rules", self.max_rules, 1)
        search = _Search(self, table, labels, _tests(table, labels, len(self.classes_), n_threads), n_threads)
        genes, failures = np.zeros((0, search.n_conditions, 3)), 0
        with progress("evolving rules", max_rules) as advance:
            while search.tests and len(genes) + 1 < max_rules and failures < _FAILURES:
                longer = np.concatenate([search.exception_to(genes), genes])
                improved = search.cost(longer) < search.cost(genes)
                genes, failures = (longer, 0) if improved else (genes, failures + 1)
                advance(improved)
            genes = search.refined(genes) if len(genes) else genes
        chosen = search.decode(genes[None])[0]
        counts = search.count(chosen[None], search.everyone)[0]
        rules = [_merged([search.tests[test] for test in rule if test >= 0]) for rule in chosen]
        used = np.flatnonzero(counts.any(axis=1))  # the last that takes any rows takes all that are left
        self.rules_, self.rule_counts_ = RangeRules.of([*(rules[rule] for rule in used[:-1]), []]), counts[used]
        return self

    def apply(self, X: Any) -> np.ndarray:
        """The number of the rule that decides each row."""
        return self._map_matches(X, _first_passed)

    def to_text(self) -> str:
        """A rule a line, with the training rows that it decides and, if some have another class, its accuracy."""
        self._require_fitted()
        return "\n".join(map(self._rule_text, range(len(self.rules_))))

    def _support(self, passed: np.ndarray) -> np.ndarray:
        return self.rule_counts_.take(_first_passed(passed), axis=0)


class _Search:
    """The training rows as bit sets. A condition's three genes are its switch, its column and its test there."""

    def __init__(
        self, model: GeneticRuleClassifier, table: Table, labels: np.ndarray, tests: list[Range], n_threads: int
    ) -> None:
        self.tests, self.n_rows, self.n_threads = tests, table.n_rows, n_threads
        self.n_conditions = parameters.capacity("max_conditions", model.max_conditions, 1)
        self.parsimony = parameters.number("parsimony", model.parsimony, 0)
        self.size = parameters.capacity("population_size", model.population_size, 2)
        self.generations = parameters.integer("generations", model.generations, 1)
        self.rng = np.random.default_rng(parameters.seed(model.random_state))
        _, self.first_test, self.n_tests = np.unique([test[0] for test in tests], return_index=True, return_counts=True)
        sizes = np.bincount(labels)
        self.class_starts = np.append(0, np.cumsum(-(-sizes // 64)))
        rows = np.insert(np.argsort(labels, kind="stable"), np.cumsum(sizes).repeat(-sizes % 64), -1)
        self.everyone = pack_bits(rows[None] >= 0)[0]
        self.passing = np.empty((len(tests), len(self.everyone)), np.int64)
        singles, matrix = RangeRules.of([[test] for test in tests]), table.matrix(n_threads)

        def pack(words: slice) -> None:
            self.passing[:, words] = pack_bits(singles.match(matrix[rows[64 * words.start : 64 * words.stop]]))

        threads.run(pack, threads.spans(len(self.everyone), max(4, BLOCK_CELLS // 4 // (1 + len(tests)))), n_threads)

    def decode(self, genes: np.ndarray) -> np.ndarray:
        """(lists, rules, conditions) of tests, or -1."""
        column = genes[..., 1].astype(np.intp)
        test = self.first_test[column] + (genes[..., 2] * self.n_tests[column]).astype(np.int64)
        return np.ascontiguousarray(np.where(genes[..., 0] > 0, test, -1))

    def count(self, lists: np.ndarray, of_interest: np.ndarray) -> np.ndarray:
        n_words = len(self.everyone)
        counts = np.empty((len(lists), lists.shape[1] + 1, len(self.class_starts) - 1), np.int64)

        def count(span: slice) -> None:
            sets = self.passing, self.class_starts, self.everyone, of_interest
            count_covered(lists[span], *sets, np.empty((2, n_words), np.int64), counts[span])

        threads.run(count, threads.spans(len(lists), _WORDS_PER_TASK // n_words // counts.shape[1]), self.n_threads)
        return counts

    def costs(self, genes: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        """Of lists that end in the commonest class, or that stand above rules which get the rows `right` right."""
        lists = self.decode(genes)
        counts = self.count(lists, self.everyone if right is None else right)
        by_rest = counts[:, -1].max(axis=1) if right is None else counts[:, -1].sum(axis=1)
        errors = self.n_rows - counts[:, :-1].max(axis=2).sum(axis=1) - by_rest
        return np.sqrt(errors + 1) + (self.parsimony + 1e-9) * (lists >= 0).sum(axis=(1, 2))

    def cost(self, genes: np.ndarray) -> float:
        return float(self.costs(genes[None])[0])

    def exception_to(self, genes: np.ndarray) -> np.ndarray:
        """The best rule to put on top of a list."""
        rules = self.decode(genes[None])
        label_of_word = np.arange(len(self.class_starts) - 1).repeat(np.diff(self.class_starts))
        *labels, default = self.count(rules, self.everyone)[0].argmax(axis=1)
        right = np.where(label_of_word == default, self.everyone, 0)
        for rule, label in zip(rules[0, ::-1], labels[::-1], strict=True):
            covered = np.bitwise_and.reduce(self.passing[rule[rule >= 0]]) & self.everyone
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
            idle = x0 is None and ~genes[..., 0].any(axis=(1, 2))  # a rule without conditions would be a trap
            return np.where(idle, np.inf, self.costs(genes, right))

        return algorithm.minimize(fitness, vectorized=True, x0=x0).x.reshape(shape)


def _tests(table: Table, labels: np.ndarray, n_classes: int, n_threads: int) -> list[Range]:
    """Every condition that a rule may use, column by column, with similar ones side by side."""
    cutter, tests = Cutter(table, labels, n_classes, None, n_threads), []
    all_cuts = cutter.cut(lambda c: np.union1d(cutter.by_frequency(c, _INTERVALS), cutter.by_mdl(c, _INTERVALS)))
    for index, (column, cuts) in enumerate(zip(table.schema.columns, all_cuts, strict=True)):
        values = table.column(index)
        known = values[~np.isnan(values)]
        if column.is_nominal:
            codes = np.argsort(-np.bincount(known.astype(np.intp)), kind="stable")[:_MOST_CATEGORIES]
            tests += [(index, code - 1.0, float(code), negated) for negated in (False, True) for code in codes]
        else:
            points = np.array([0.5]) if column.kind == "boolean" else cuts  # the cutter skips booleans
            tests += [(index, -np.inf, cut, False) for cut in points]
            tests += [(index, cut, np.inf, False) for cut in points[::-1]]
        if 0 < len(known) < len(values):
            tests += [(index, -np.inf, np.inf, negated) for negated in (False, True)]
    return tests


def _merged(conditions: list[Range]) -> list[Range]:
    """With one range for each column."""
    ranges: dict[int, Range] = {}
    for column, low, high, negated in conditions:
        if not negated:
            _, above, up_to, _ = ranges.get(column, (column, low, high, False))
            ranges[column] = column, max(low, above), min(high, up_to), False
    return sorted({*ranges.values(), *(condition for condition in conditions if condition[3])})


def _first_passed(passed: np.ndarray) -> np.ndarray:
    countdown = np.arange(len(passed), 0, -1, dtype=np.min_scalar_type(len(passed)))
    return len(passed) - (passed * countdown[:, None]).max(axis=0).astype(np.int64)  # argmax would transpose
