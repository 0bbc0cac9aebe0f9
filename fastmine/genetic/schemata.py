"""Schemata: patterns of bits, and how selection spreads them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import OptimizeResult

from fastmine.core import parameters
from fastmine.genetic.algorithm import GeneticAlgorithm
from fastmine.genetic.encodings import BitString


class Schema:
    """A pattern of bits, in which a star matches either bit.

    Parameters
    ----------
    pattern : str
        A string of 0, 1 and stars.

    Attributes
    ----------
    order : int
        The number of fixed places.
    defining_length : int
        The distance from the first fixed place to the last.

    Examples
    --------
    >>> from fastmine.genetic import Schema
    >>> Schema("1**0*").order, Schema("1**0*").defining_length
    (2, 3)
    """

    def __init__(self, pattern: str) -> None:
        if not (isinstance(pattern, str) and pattern and set(pattern) <= set("01*")):
            parameters.refuse("pattern", pattern, "a string of 0, 1 and *")
        self.pattern = pattern
        self._fixed = np.flatnonzero([symbol != "*" for symbol in pattern])

    def __repr__(self) -> str:
        return f"Schema({self.pattern!r})"

    @property
    def order(self) -> int:
        """The number of fixed places."""
        return len(self._fixed)

    @property
    def defining_length(self) -> int:
        """The distance from the first fixed place to the last."""
        return int(np.ptp(self._fixed)) if self.order else 0

    def matches(self, strings: Any) -> np.ndarray:
        """Tests strings against the pattern.

        Parameters
        ----------
        strings : list of str, or array of shape (n_strings, length)
            Texts of 0 and 1, or rows of bits.

        Returns
        -------
        ndarray of shape (n_strings,)
            Whether each matches.

        Examples
        --------
        >>> from fastmine.genetic import Schema
        >>> Schema("1**0*").matches(["11001", "01101"])
        array([ True, False])
        """
        bits = np.asarray(strings)
        bits = np.array([list(map(int, text)) for text in bits.flat]) if bits.dtype.kind in "UO" else bits
        if bits.ndim != 2 or bits.shape[1] != len(self.pattern) or not np.isin(bits, (0, 1)).all():
            raise ValueError(f"{self!r} needs a list of strings of {len(self.pattern)} bits each.")
        return (bits[:, self._fixed] == [int(self.pattern[place]) for place in self._fixed]).all(axis=1)

    def bound(self, strings: Any, fitness: Any, crossover_rate: float, mutation_rate: float) -> float:
        """The schema theorem's lower bound on the expected number of matches in the next generation.

        Parameters
        ----------
        strings : list of str, or array of shape (n_strings, length)
            The present generation.
        fitness : array-like of shape (n_strings,)
            Each string's fitness, which must not be negative.
        crossover_rate, mutation_rate : float
            The chance of one-point crossover for each child, and of mutation for each bit.

        Returns
        -------
        float
            The bound.

        Examples
        --------
        >>> from fastmine.genetic import Schema
        >>> round(Schema("1****").bound(["01101", "11000", "01000", "10011"], [169, 576, 64, 361], 1.0, 0.0), 2)
        3.2
        """
        matching, fitness = self.matches(strings), np.asarray(fitness, np.float64)
        if fitness.shape != matching.shape or (fitness < 0).any() or not 0 < fitness.sum() < np.inf:
            raise ValueError("fitness must hold a finite number of at least 0 for each string, and not only zeros.")
        at_risk = self.defining_length / max(1, len(self.pattern) - 1)
        uncut = 1 - parameters.number("crossover_rate", crossover_rate, 0, 1) * at_risk
        unmutated = (1 - parameters.number("mutation_rate", mutation_rate, 0, 1)) ** self.order
        return float(fitness[matching].sum() / fitness.mean() * uncut * unmutated)


class SchemaTrace:
    """A callback that counts a schema's matches through a run.

    Parameters
    ----------
    pattern : str
        A string of 0, 1 and stars.
    algorithm : GeneticAlgorithm
        The settings of the run. They must meet the schema theorem's terms, as those of `GeneticAlgorithm.simple` do.

    Examples
    --------
    >>> from fastmine.genetic import Bits, GeneticAlgorithm, SchemaTrace
    >>> search = GeneticAlgorithm.simple(Bits(8), generations=5, random_state=0)
    >>> trace = SchemaTrace("11******", search)
    >>> result = search.maximize(sum, callback=trace)
    >>> len(trace.to_frame())
    6
    """

    def __init__(self, pattern: str, algorithm: GeneticAlgorithm) -> None:
        self.schema, self.algorithm = Schema(pattern), algorithm
        encoding = algorithm.encoding
        terms = {
            "one string of bits": isinstance(encoding, BitString) and not len(encoding.code.dominant),
            f"strings of {len(pattern)} bits": encoding.code.length == len(pattern),
            "selection by chances, not tournaments": algorithm.selection != "tournament",
            "crossover='one_point'": algorithm.crossover == "one_point",
            "elitism=0, distinct=False and inversion_rate=0": not (
                algorithm.elitism or algorithm.distinct or algorithm.inversion_rate
            ),
        }
        for term, met in terms.items():
            if not met:
                raise ValueError(f"The schema theorem needs {term} here. Start from GeneticAlgorithm.simple.")
        self._records: dict[int, tuple[int, float]] = {}

    def __call__(self, result: OptimizeResult) -> None:
        strings, rates = result.strings[:, 0], (self.algorithm.crossover_rate, self.algorithm.gene_mutation_rate)
        if result.nit == 0:
            self._records.clear()
        bound = self.schema.bound(strings, result.selection_chances, *rates)
        self._records[result.nit] = int(self.schema.matches(strings).sum()), bound

    def to_frame(self) -> pd.DataFrame:
        """The counts so far.

        Returns
        -------
        DataFrame
            Each generation's `count`, beside the `bound` on its expectation that the generation before it gave.

        Examples
        --------
        >>> from fastmine.genetic import Bits, GeneticAlgorithm, SchemaTrace
        >>> SchemaTrace("1*", GeneticAlgorithm.simple(Bits(2))).to_frame().columns.tolist()
        ['count', 'bound']
        """
        frame = pd.DataFrame(self._records.values(), pd.Index(self._records, name="generation"), ["count", "bound"])
        return frame.assign(bound=frame["bound"].shift())
