"""The user's functions, and how a generation's points reach them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, SupportsFloat

import joblib
import numpy as np

from fastmine.core import parameters
from fastmine.genetic.encodings import Encoding, Symbolic
from fastmine_kernels.genetic import compiled_fitness

Function = Callable[[np.ndarray], Any]
Mapper = Callable[[Function, Any], Iterable[Any]]


def _apply(function: Function, points: Any) -> list[Any]:
    return [function(point) for point in points]  # `map` would take the function's StopIteration for its own end


@dataclass(frozen=True)
class Problem:
    encoding: Encoding
    fitness: Function
    violation: Function | None
    repair: Function | None
    vectorized: bool
    workers: int | Mapper | None

    def __post_init__(self) -> None:
        for name in ("fitness", "violation", "repair"):
            function = getattr(self, name)
            if not callable(function) and (function is not None or name == "fitness"):
                parameters.refuse(name, function, "a function of a point")
        if not (
            self.workers is None or callable(self.workers) or (parameters.is_integer(self.workers) and self.workers)
        ):
            parameters.refuse(
                "workers", self.workers, "None, a number of processes, -1 for all, or a function like map"
            )
        if parameters.flag("vectorized", self.vectorized) and self.workers is not None:
            raise ValueError("A vectorized function gets a whole generation at once, so it cannot have workers.")
        if self.repair is not None and isinstance(self.encoding, Symbolic):
            raise ValueError("repair needs numeric points. Use Integer in place of Symbolic, or use violation.")

    @property
    def _functions(self) -> list[Any]:
        return [function for function in (self.fitness, self.violation, self.repair) if function is not None]

    @functools.cached_property
    def compiled(self) -> compiled_fitness.CompiledFitness | None:
        """The compiled function that the loop calls by itself, or None if the points must go through Python."""
        direct = not self.vectorized and self.workers is None and not isinstance(self.encoding, Symbolic)
        if not (direct and all(map(compiled_fitness.is_compiled, self._functions))):
            return None
        return compiled_fitness.compile_fitness(self.fitness, self.violation, self.repair, self.encoding.dtype)

    @property
    def has_own_threads(self) -> bool:
        """Numba's threads may abort the process when two of ours start them at once."""
        return self.compiled is not None and self.compiled.has_own_threads

    @contextlib.contextmanager
    def mapper(self) -> Iterator[Mapper]:
        if self.workers is None or callable(self.workers):
            yield self.workers or _apply
        else:
            with joblib.Parallel(self.workers) as parallel:
                yield lambda function, points: parallel(map(joblib.delayed(function), points))

    def evaluate(self, rows: np.ndarray, evaluations: np.ndarray, mapper: Mapper) -> None:
        """Repairs the points in rows of words, and writes their objectives and violations."""

        def answers(function: Function) -> Any:
            points = self.encoding.points(rows)  # a copy, which the function may change or keep
            return function(points) if self.vectorized else list(mapper(function, points))

        if self.repair is not None:
            place = rows.view(self.encoding.dtype)[:, : self.encoding.width]
            repaired = np.asarray(answers(self.repair))
            if repaired.shape != place.shape:
                raise ValueError(
                    f"repair must return the repaired point: expected {place.shape}, got {repaired.shape}."
                )
            place[:] = repaired
        if self.violation is not None:
            amounts = self._numbers("violation", answers(self.violation), len(rows), several=True)
            evaluations[:, 1] = np.maximum(amounts, 0).sum(axis=1)
        evaluations[:, :1] = self._numbers("The fitness function", answers(self.fitness), len(rows), several=False)

    def _numbers(self, name: str, answers: Any, count: int, several: bool) -> np.ndarray:
        numbers = np.asarray(answers)
        if numbers.dtype == object and all(isinstance(number, SupportsFloat) for number in numbers.flat):
            numbers = numbers.astype(np.float64)
        if numbers.dtype.kind in "biuf" and numbers.shape[:1] == (count,) and (several or numbers.size == count):
            return numbers.reshape(count, -1)
        if self.vectorized:
            raise TypeError(
                f"{name} must return a number for each of {count} rows, not {numbers.dtype}{numbers.shape}."
            )
        invalid = next((answer for answer in answers if not parameters.is_number(answer)), answers[:1])
        raise TypeError(f"{name} must return a number, not {invalid!r}.")
