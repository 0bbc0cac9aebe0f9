"""The genetic algorithm's settings, and the rules that start, watch and stop a run."""

import dataclasses
import hashlib
import inspect
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from scipy.optimize import OptimizeResult

from fastmine.core import parameters, threads
from fastmine.core.docstrings import fill_doc
from fastmine.core.progress import progress
from fastmine.files.models.format import load, save
from fastmine.genetic.encodings import EXCHANGES, Encoding, Permutation, Real
from fastmine.genetic.evolution import Checkpoint, Evolution
from fastmine.genetic.problem import Function, Mapper, Problem
from fastmine_kernels.genetic import breeding, loop, selection

SELECTIONS = {
    "tournament": selection.TOURNAMENT,
    "rank": selection.RANK,
    "proportional": selection.PROPORTIONAL,
    "universal": selection.UNIVERSAL,
}
SCALINGS = {None: selection.RAW, "window": selection.WINDOW, "linear": selection.LINEAR, "sigma": selection.SIGMA}
_NEVER = 1 << 60
_HALTS = {loop.ON_TARGET: "The target was reached.", loop.STALLED: "The best point stopped improving."}
_FREE_ON_RESUMING = ("encoding", "generations", "target", "patience", "max_seconds", "random_state", "n_jobs")


@fill_doc()
@dataclass(frozen=True)
class GeneticAlgorithm:
    """The settings of a genetic algorithm, which `minimize` and `maximize` then run on a fitness function.

    Parameters
    ----------
    encoding : encoding or list of pairs
        What a point is: `Real`, `Integer`, `Bits` and so on. A (low, high) for each parameter stands for `Real`.
    population_size : int, default=100
        The number of points that compete.
    generations : int, default=1000
        The most generations after the random first one.
    selection : {"tournament", "rank", "proportional", "universal"}, default="tournament"
        How parents are chosen. The last two are the roulette wheel and stochastic universal sampling.
    tournament_size : int, default=2
        How many members compete to be a parent.
    scaling : {"linear", "sigma", "window"} or None, default="linear"
        How fitness becomes a chance, for "proportional" and "universal". None takes raw fitness where its sign allows.
    pressure : float, default=2.0
        The best member's chance over the mean, for ranks and linear scaling.
    elitism : int or {"all"}, default="all"
        How many of the best members compete with the children for a place.
    crossover : str or list of str, default="auto"
        An operator, or several from which each child draws one. "auto" suits the encoding. All but permutations take
        "one_point", "two_point", "multi_point" and "uniform". Numbers also take "arithmetic", "blend",
        "simulated_binary" and "differential". Permutations take "order" and "partially_mapped".
    crossover_rate : float, default=1.0
        The chance that a child comes from crossover.
    crossover_points : int, default=3
        The cuts of "multi_point".
    mutation : str or list of str, default="auto"
        The same for mutation. Bits take "bit", and symbols "uniform". Numbers take "uniform", "non_uniform",
        "boundary", "gaussian" and "multiscale". Permutations take "swap", "insertion" and "inversion".
    mutation_rate : float, default=None
        The chance that a gene mutates. None is one gene for each child.
    mutation_scale : float, default=0.1
        The standard deviation of "gaussian", as a share of the range.
    inversion_rate : float, default=0.0
        The chance that a child reverses a segment of its loci, which changes what point crossovers keep together.
    distinct : bool, default=True
        Whether a child that equals a parent is bred again.
    target : float, default=None
        The run stops at this fitness.
    patience : int, default=None
        The run stops after so many generations without a better point.
    max_seconds : float, default=None
        The run stops with the generation in which this time runs out.
    {random_state}
    {n_jobs}

    Attributes
    ----------
    gene_mutation_rate : float
        `mutation_rate`, or the default that stands for None.

    Examples
    --------
    >>> from fastmine.genetic import Bits, GeneticAlgorithm
    >>> int(GeneticAlgorithm(Bits(20), generations=30, random_state=0).maximize(sum).fun)
    20
    """

    encoding: Any
    _: KW_ONLY
    population_size: int = 100
    generations: int = 1000
    selection: Literal["tournament", "rank", "proportional", "universal"] = "tournament"
    tournament_size: int = 2
    scaling: Literal["linear", "sigma", "window"] | None = "linear"
    pressure: float = 2.0
    elitism: int | Literal["all"] = "all"
    crossover: str | Sequence[str] = "auto"
    crossover_rate: float = 1.0
    crossover_points: int = 3
    mutation: str | Sequence[str] = "auto"
    mutation_rate: float | None = None
    mutation_scale: float = 0.1
    inversion_rate: float = 0.0
    distinct: bool = True
    target: float | None = None
    patience: int | None = None
    max_seconds: float | None = None
    random_state: Any = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.encoding, Encoding):
            object.__setattr__(self, "encoding", Real(self.encoding))
        self._plan(1.0, None, 0, False)  # so that a wrong setting is refused where it is made

    @classmethod
    def simple(cls, encoding: Any, **settings: Any) -> Self:
        """Goldberg's simple GA: a roulette wheel on raw fitness, one-point crossover, and no elitism.

        Parameters
        ----------
        encoding : encoding
            What a point is, usually `Bits` or `Binary`.
        **settings
            Other parameters of `GeneticAlgorithm`, which may override those.

        Returns
        -------
        GeneticAlgorithm
            The settings.

        Examples
        --------
        >>> from fastmine.genetic import Bits, GeneticAlgorithm
        >>> GeneticAlgorithm.simple(Bits(8), population_size=20).selection
        'proportional'
        """
        preset: dict[str, Any] = {"selection": "proportional", "scaling": None, "elitism": 0, "distinct": False}
        preset |= {"crossover": "one_point", "crossover_rate": 0.6}
        return cls(encoding, **preset | settings)

    @property
    def gene_mutation_rate(self) -> float:
        """`mutation_rate`, or the default that stands for None."""
        rate = min(0.5, 1 / self.encoding.code.length) if self.mutation_rate is None else self.mutation_rate
        return parameters.number("mutation_rate", rate, 0, 1)

    def minimize(self, fitness: Function, **options: Any) -> OptimizeResult:
        """Searches for the point of the least fitness.

        Parameters
        ----------
        fitness : callable
            Takes a point, and returns a number. It is fastest as a Numba function.
        **options
            Those of `run`.

        Returns
        -------
        OptimizeResult
            As for `run`.

        Examples
        --------
        >>> from fastmine.genetic import GeneticAlgorithm, Integer
        >>> GeneticAlgorithm(Integer([(0, 99)]), generations=20, random_state=0).minimize(lambda x: abs(x[0] - 42)).x
        array([42])
        """
        return self.run(fitness, maximize=False, **options)

    def maximize(self, fitness: Function, **options: Any) -> OptimizeResult:
        """Searches for the point of the greatest fitness.

        Parameters
        ----------
        fitness : callable
            Takes a point, and returns a number. It is fastest as a Numba function.
        **options
            Those of `run`.

        Returns
        -------
        OptimizeResult
            As for `run`.

        Examples
        --------
        >>> from fastmine.genetic import Bits, GeneticAlgorithm
        >>> GeneticAlgorithm(Bits(4), generations=10, random_state=0).maximize(sum).x
        array([ True,  True,  True,  True])
        """
        return self.run(fitness, maximize=True, **options)

    def run(
        self,
        fitness: Function,
        *,
        maximize: bool = False,
        vectorized: bool = False,
        workers: int | Mapper | None = None,
        violation: Function | None = None,
        penalty: float | None = None,
        repair: Function | None = None,
        x0: Any = None,
        callback: Callable[[OptimizeResult], Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float = 60.0,
        resume: bool = False,
    ) -> OptimizeResult:
        """Evolves a population.

        Parameters
        ----------
        fitness : callable
            Takes a point, and returns a number. It is fastest as a Numba function.
        maximize : bool, default=False
            Whether a greater fitness is better.
        vectorized : bool, default=False
            Whether the functions take a whole generation, as (points, parameters), and answer for each row.
        workers : int or callable, default=None
            For a costly function: a number of joblib's processes, or a function like `map`.
        violation : callable, default=None
            Takes a point, and returns a number that is above 0 where it breaks a constraint.
        penalty : float, default=None
            The fitness that each unit of violation costs. With None, a feasible point beats every other.
        repair : callable, default=None
            Mends a point before it is judged.
        x0 : array-like, default=None
            A point, or rows of points, for the first population.
        callback : callable, default=None
            Gets the result so far after each generation, and stops the run by returning True.
        checkpoint : str or path, default=None
            A file to save the run in. It must not exist, unless `resume` is set.
        checkpoint_seconds : float, default=60.0
            How often to save. The run is also saved at its end.
        resume : bool, default=False
            Whether to go on from the checkpoint, if there is one.

        Returns
        -------
        OptimizeResult
            The best point `x` and its fitness `fun`, with `success`, `message`, `nit`, `nfev`, the last `population`,
            and a `history` by generation.

        Examples
        --------
        >>> from fastmine.genetic import GeneticAlgorithm, Integer
        >>> search = GeneticAlgorithm(Integer([(0, 99)]), generations=20, random_state=0)
        >>> search.run(lambda x: x[0], maximize=True, violation=lambda x: x[0] - 42).x
        array([42])
        """
        problem = Problem(self.encoding, fitness, violation, repair, vectorized, workers)
        if penalty is not None and violation is None:
            raise ValueError("penalty weighs the violation of constraints, so it needs a violation function.")
        if not (callback is None or callable(callback)):
            parameters.refuse("callback", callback, "a function of the result so far")
        if parameters.flag("resume", resume) and checkpoint is None:
            raise ValueError("resume needs the path of a checkpoint.")
        sign = -1.0 if parameters.flag("maximize", maximize) else 1.0
        seed = parameters.seed(self.random_state)
        plan = self._plan(sign, penalty, seed, keeps_points=repair is not None or not problem.compiled)
        evolution = Evolution(problem, plan, int(self.population_size), threads.thread_count(self.n_jobs))
        file = None
        if checkpoint is not None:
            interval = parameters.number("checkpoint_seconds", checkpoint_seconds, 0)
            file = _CheckpointFile(Path(checkpoint).expanduser(), interval, self._settings(maximize, penalty))
        if not (file and file.restore(evolution, resume)):
            evolution.initialize(x0)
        message = self._run_until_stopped(evolution, callback, file)
        result = evolution.result()
        if math.isnan(result.fun):
            message = "The fitness was NaN at every point."
        elif not result.feasible:
            message = "No feasible point was found: x is the one that violates the constraints least."
        result.update(success=result.feasible and not math.isnan(result.fun), message=message)
        result.history = evolution.history()
        return result

    def _run_until_stopped(
        self, evolution: Evolution, callback: Callable[..., Any] | None, file: "_CheckpointFile | None"
    ) -> str:
        deadline = time.monotonic() + (math.inf if self.max_seconds is None else self.max_seconds)
        message = self._reason_to_stop(evolution, math.inf)
        with evolution.problem.mapper() as mapper, progress("evolving", self.generations + 1) as advance:
            advance(evolution.generation + 1)
            while not message:
                before = evolution.generation
                pause_after_one = callback or time.monotonic() >= min(deadline, file.due if file else math.inf)
                evolution.advance(before + 1 if pause_after_one else int(self.generations), mapper)
                advance(evolution.generation - before)
                if evolution.between_generations:
                    message = self._reason_to_stop(evolution, deadline)
                    if file and (message or time.monotonic() >= file.due):
                        file.save(evolution)
                    if callback and _asks_to_stop(callback, evolution.result()) and not message:
                        message = "The callback stopped the run."
                        if file:
                            file.save(evolution)
        return message

    def _reason_to_stop(self, evolution: Evolution, deadline: float) -> str:
        if evolution.halt:
            return _HALTS[evolution.halt]
        if evolution.generation >= self.generations:
            return "The last generation was reached."
        return "The time ran out." if time.monotonic() >= deadline else ""

    def _plan(self, sign: float, penalty: float | None, seed: int, keeps_points: bool) -> loop.LoopSettings:
        size = parameters.capacity("population_size", self.population_size, 2)
        n_elite = size if isinstance(self.elitism, str) and self.elitism == "all" else self.elitism
        if not (parameters.is_integer(n_elite) and 0 <= int(n_elite) <= size):
            parameters.refuse("elitism", self.elitism, "'all' or an integer from 0 to population_size")
        if self.max_seconds is not None:
            parameters.number("max_seconds", self.max_seconds, 0)
        method = SELECTIONS[parameters.choice("selection", self.selection, SELECTIONS)]
        selection_settings = selection.Selection(
            method,
            min(parameters.integer("tournament_size", self.tournament_size, 1), 64 * size),
            SCALINGS[parameters.choice("scaling", self.scaling, SCALINGS)],
            parameters.number("pressure", self.pressure, 1, 2 if method == selection.RANK else math.inf),
        )
        return loop.LoopSettings(
            self.encoding.code,
            self._operators(),
            selection_settings,
            int(n_elite),
            seed,
            min(parameters.integer("generations", self.generations, 0), _NEVER),
            sign,
            math.nan if penalty is None else parameters.number("penalty", penalty, 0),
            math.nan if self.target is None else sign * parameters.number("target", self.target, -math.inf),
            _NEVER if self.patience is None else min(parameters.integer("patience", self.patience, 1), _NEVER),
            keeps_points,
        )

    def _operators(self) -> breeding.Operators:
        encoding, length = self.encoding, self.encoding.code.length
        crossovers = _codes("crossover", self.crossover, encoding.crossovers, encoding.default_crossover)
        inversion_rate = parameters.number("inversion_rate", self.inversion_rate, 0, 1)
        if inversion_rate and (isinstance(encoding, Permutation) or crossovers.min() >= EXCHANGES["uniform"]):
            raise ValueError(
                "inversion_rate reorders genes for one-point, two-point and multi-point crossover, so choose one of "
                "those. For a permutation, use mutation='inversion'."
            )
        rate = self.gene_mutation_rate
        return breeding.Operators(
            crossovers,
            parameters.number("crossover_rate", self.crossover_rate, 0, 1),
            min(parameters.integer("crossover_points", self.crossover_points, 1), length),
            _codes("mutation", self.mutation, encoding.mutations, encoding.default_mutation),
            -math.inf if rate == 1 else math.log1p(-rate),
            parameters.number("mutation_scale", self.mutation_scale, 0, strict=True),
            inversion_rate,
            parameters.flag("distinct", self.distinct),
        )

    def _settings(self, maximize: bool, penalty: float | None) -> dict[str, Any]:
        """What a resumed run must share with the one that it continues."""
        names = [field.name for field in dataclasses.fields(self) if field.name not in _FREE_ON_RESUMING]
        settings = {name: np.ravel(getattr(self, name)).tolist() for name in names}
        parts = repr([np.asarray(part).tolist() for part in self.encoding.code])
        return settings | {
            "encoding": hashlib.sha256(parts.encode()).hexdigest(),
            "maximize": maximize,
            "penalty": penalty,
        }


class _CheckpointFile:
    """The checkpoint file of a run."""

    def __init__(self, path: Path, interval: float, settings: dict[str, Any]) -> None:
        self.path, self.interval, self.settings = path, interval, settings
        self.due = -math.inf  # at once, so that a path that cannot be written is noticed early

    def restore(self, evolution: Evolution, resume: bool) -> bool:
        if not self.path.exists():
            return False
        if not resume:
            raise FileExistsError(f"{self.path} exists. Pass resume=True to go on from it, or delete it to start anew.")
        saved = load(self.path)
        if not isinstance(saved, Checkpoint):
            raise ValueError(f"{self.path} holds a {type(saved).__name__}, not a checkpoint.")
        for name, value in saved.settings.items():
            if self.settings.get(name) != value:
                raise ValueError(f"{self.path} was written with another {name}. Set that back, or use another file.")
        evolution.restore(saved)
        return True

    def save(self, evolution: Evolution) -> None:
        save(evolution.checkpoint(self.settings), self.path)
        self.due = time.monotonic() + self.interval


def _asks_to_stop(callback: Callable[..., Any], result: OptimizeResult) -> bool:
    try:
        answer = callback(result)
    except StopIteration:  # SciPy's way
        return True
    return isinstance(answer, bool | np.bool_) and bool(answer)


def _codes(name: str, given: Any, known: dict[str, int], default: tuple[str, ...]) -> np.ndarray:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    names = given if isinstance(given, list | tuple) and given else [given]
    names = default if list(names) == ["auto"] else names
    return np.array([known[parameters.choice(name, one, known)] for one in names], np.int64)


_RUN_OPTIONS = inspect.signature(GeneticAlgorithm.run).parameters.keys() - {"self", "fitness", "maximize"}


def minimize(f: Function, bounds: Any, **options: Any) -> OptimizeResult:
    """Searches for the point at which a function is least, by a genetic algorithm.

    Parameters
    ----------
    f : callable
        Takes a point, and returns a number. It is fastest as a Numba function.
    bounds : list of pairs, or an encoding
        A (low, high) for each parameter.
    **options
        The settings of `GeneticAlgorithm`, such as `population_size`, `generations` and `random_state`, and those of
        its `run`, such as `vectorized` and `violation`.

    Returns
    -------
    OptimizeResult
        The best point `x`, its value `fun`, and the rest of what `GeneticAlgorithm.run` gives.

    Examples
    --------
    >>> from fastmine.genetic import minimize
    >>> minimize(lambda x: (x[0] - 2) ** 2, [(-5, 5)], generations=30, random_state=0).x.round(2)
    array([2.])
    """
    running = {name: options.pop(name) for name in _RUN_OPTIONS & options.keys()}
    return GeneticAlgorithm(bounds, **options).minimize(f, **running)
