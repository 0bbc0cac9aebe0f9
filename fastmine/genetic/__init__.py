"""A compiled genetic algorithm. The learners that are built on it import from `fastmine`."""

from fastmine.genetic.algorithm import GeneticAlgorithm, minimize
from fastmine.genetic.encodings import Binary, Bits, Integer, Permutation, Real, Symbolic
from fastmine.genetic.schemata import Schema, SchemaTrace

__all__ = [
    "Binary",
    "Bits",
    "GeneticAlgorithm",
    "Integer",
    "Permutation",
    "Real",
    "Schema",
    "SchemaTrace",
    "Symbolic",
    "minimize",
]
