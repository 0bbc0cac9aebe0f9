"""What a genome stands for, and which operators suit it."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.optimize import Bounds

from fastmine.core import parameters
from fastmine_kernels.genetic import breeding, variation

EXCHANGES = {
    "one_point": variation.ONE_POINT,
    "two_point": variation.TWO_POINT,
    "multi_point": variation.MULTI_POINT,
    "uniform": variation.UNIFORM,
}
_MAX_BITS = 53  # that a float64 holds exactly
_NONE = np.zeros(0, np.int64)


class Encoding:
    """The base of the encodings. A point, which the fitness function gets, is an array of `width` items of `dtype`."""

    crossovers: ClassVar[dict[str, int]] = EXCHANGES
    mutations: ClassVar[dict[str, int]]
    default_crossover: tuple[str, ...] = ("uniform",)
    default_mutation: tuple[str, ...]

    def __init__(
        self,
        kind: int,
        length: int,
        bounds: np.ndarray | None = None,
        whole: np.ndarray | None = None,
        n_bits: np.ndarray = _NONE,
        places: np.ndarray = _NONE,
        dominant: np.ndarray = _NONE,
    ) -> None:
        bounds = np.zeros((2, 0)) if bounds is None else bounds
        whole = np.zeros(0, bool) if whole is None else whole
        self.code = breeding.GenomeCode(kind, length, bounds, whole, bool(whole.any()), n_bits, places, dominant)
        self.width = len(n_bits) or length
        dtypes = {breeding.BITS: np.bool_, breeding.INTEGER: np.int64, breeding.PERMUTATION: np.int64}
        self.dtype = np.dtype(dtypes.get(kind, np.float64))
        self._n_strings = 2 if len(dominant) else 1
        self.genome_words = length if kind >= breeding.REAL else self._n_strings * -(-length // 64)
        self.point_words = 8 * -(-length // 64) if kind == breeding.BITS else self.width

    def points(self, rows: np.ndarray) -> np.ndarray:
        """A copy of the points that the kernels wrote into rows of words."""
        return rows.view(self.dtype)[:, : self.width].copy()

    def genomes(self, points: Any) -> np.ndarray:
        """The rows of words that stand for the user's points."""
        given = np.array(points, np.float64, ndmin=2)
        if given.ndim != 2 or given.shape[1] != self.width or not self._holds(given):
            raise ValueError(f"x0 must be a point of this {type(self).__name__} encoding, or rows of such points.")
        return self._words(given)

    def holds_genomes(self, genomes: np.ndarray) -> bool:
        return self._holds(genomes.view(np.float64))

    def can_read(self, row: np.ndarray) -> bool:
        """Whether `points` can make a point of a row of words."""
        return True

    def _holds(self, points: np.ndarray) -> bool:
        (low, high), integers = self.code.bounds, points[:, self.code.whole]
        return bool(((low <= points) & (points <= high)).all() and (integers % 1 == 0).all())

    def _words(self, points: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(points).view(np.int64)


class Real(Encoding):
    """Points of float64 numbers.

    Parameters
    ----------
    bounds : list of pairs, or scipy.optimize.Bounds
        A (low, high) for each parameter.
    integrality : bool or array-like of bool, default=False
        Marks the parameters that take only whole numbers.

    Examples
    --------
    >>> from fastmine.genetic import Real, minimize
    >>> minimize(lambda x: abs(x[0] - 2.4), Real([(0, 5)], True), generations=10, random_state=0).x
    array([2.])
    """

    crossovers = EXCHANGES | {
        "arithmetic": variation.ARITHMETIC,
        "blend": variation.BLEND,
        "simulated_binary": variation.SIMULATED_BINARY,
        "differential": variation.DIFFERENTIAL,
    }
    mutations: ClassVar = {
        "uniform": variation.REDRAW,
        "non_uniform": variation.NON_UNIFORM,
        "boundary": variation.BOUNDARY,
        "gaussian": variation.GAUSSIAN,
        "multiscale": variation.MULTISCALE,
    }
    default_crossover = ("uniform", "differential", "differential")
    default_mutation: tuple[str, ...] = ("multiscale",)
    _kind = breeding.REAL

    def __init__(self, bounds: Any, integrality: Any = False) -> None:
        limits = _read_bounds(bounds)
        whole = _per_item("integrality", integrality, limits.shape[1], 0, 1).astype(bool)
        limits[:, whole] = np.ceil(limits[0, whole]), np.floor(limits[1, whole])
        if (faulty := whole & ((limits[0] > limits[1]) | (abs(limits).max(axis=0) > 2**52))).any():
            raise ValueError(f"bounds[{faulty.argmax()}] must hold an integer, and none beyond 2**52 in size.")
        super().__init__(self._kind, limits.shape[1], limits, whole)


class Integer(Real):
    """Points of int64 numbers.

    Parameters
    ----------
    bounds : list of pairs, or scipy.optimize.Bounds
        A (low, high) for each parameter, both included.

    Examples
    --------
    >>> from fastmine.genetic import Integer, minimize
    >>> minimize(sum, Integer([(1, 6), (3, 9)]), generations=10, random_state=0).x
    array([1, 3])
    """

    default_mutation = ("multiscale", "uniform")
    _kind = breeding.INTEGER

    def __init__(self, bounds: Any) -> None:
        super().__init__(bounds, True)


class Symbolic(Encoding):
    """Points with one symbol from each of several alphabets.

    Parameters
    ----------
    alphabets : list
        The symbols of each gene, as a string or a list of anything.

    Examples
    --------
    >>> from fastmine.genetic import Symbolic, minimize
    >>> "".join(minimize(lambda x: sum(x != list("GAT")), Symbolic(["ACGT"] * 3), generations=10, random_state=0).x)
    'GAT'
    """

    mutations: ClassVar = {"uniform": variation.REDRAW}
    default_mutation = ("uniform",)

    def __init__(self, alphabets: Sequence[Sequence[Any]]) -> None:
        listed = isinstance(alphabets, list | tuple | np.ndarray) and len(alphabets)
        if not (listed and all(isinstance(a, Sequence | np.ndarray) and len(a) for a in alphabets)):
            parameters.refuse("alphabets", alphabets, "a list with the symbols of each gene, such as ['ACGT'] * 20")
        self.alphabets = [list(alphabet) for alphabet in alphabets]
        sizes = np.array([len(alphabet) for alphabet in alphabets])
        symbols = [symbol for alphabet in self.alphabets for symbol in alphabet]
        alike = len(set(map(type, symbols))) == 1 and np.isscalar(symbols[0])
        self._symbols = np.array(symbols) if alike else np.fromiter(symbols, object)
        self._starts = np.cumsum(sizes) - sizes
        super().__init__(
            breeding.INTEGER, len(sizes), np.array([np.zeros(len(sizes)), sizes - 1.0]), np.ones(len(sizes), bool)
        )

    def points(self, rows: np.ndarray) -> np.ndarray:
        return self._symbols[super().points(rows) + self._starts]

    def can_read(self, row: np.ndarray) -> bool:
        return self._holds(row[None])

    def genomes(self, points: Any) -> np.ndarray:
        def indices(point: Any) -> list[int]:
            if not isinstance(point, Sequence | np.ndarray) or len(point) != self.width:
                return [-1] * self.width
            return [a.index(symbol) if symbol in a else -1 for a, symbol in zip(self.alphabets, point, strict=True)]

        single = indices(points)
        return super().genomes(single if min(single) >= 0 else [indices(point) for point in points])


class Permutation(Encoding):
    """Points that are orders of the integers from 0.

    Parameters
    ----------
    length : int
        How many integers.

    Examples
    --------
    >>> from fastmine.genetic import Permutation, minimize
    >>> minimize(lambda x: x @ [1, 2, 3], Permutation(3), generations=5, random_state=0).x
    array([2, 1, 0])
    """

    crossovers: ClassVar = {"order": variation.ORDER, "partially_mapped": variation.MAPPED}
    mutations: ClassVar = {"swap": variation.SWAP, "insertion": variation.INSERTION, "inversion": variation.INVERSION}
    default_crossover = ("order", "partially_mapped")
    default_mutation = ("inversion", "insertion", "swap")

    def __init__(self, length: int) -> None:
        super().__init__(breeding.PERMUTATION, parameters.integer("length", length, 1))

    def holds_genomes(self, genomes: np.ndarray) -> bool:
        return self._holds(genomes)

    def _holds(self, points: np.ndarray) -> bool:
        return bool((np.sort(points) == np.arange(self.width)).all())

    def _words(self, points: np.ndarray) -> np.ndarray:
        return points.astype(np.int64)


class BitString(Encoding):
    """The encodings whose genome is one string of bits, or two."""

    mutations: ClassVar = {"bit": variation.FLIP}
    default_mutation = ("bit",)

    def strings(self, genomes: np.ndarray) -> np.ndarray:
        """(genomes, 1 or 2 strings, length) of booleans."""
        packed = genomes.astype("<i8").view(np.uint8).reshape(len(genomes), self._n_strings, -1)
        return np.unpackbits(packed, axis=2, count=self.code.length, bitorder="little").view(bool)

    def holds_genomes(self, genomes: np.ndarray) -> bool:
        return True

    def _words(self, points: np.ndarray) -> np.ndarray:
        return np.tile(pack_bits(points > 0), self._n_strings)


class Bits(BitString):
    """Points of booleans.

    Parameters
    ----------
    length : int
        How many.
    dominant : int or array-like, default=None
        The allele, 0 or 1, that prevails at every locus or at each. It makes genomes diploid.

    Examples
    --------
    >>> from fastmine.genetic import Bits, minimize
    >>> minimize(sum, Bits(3), generations=5, random_state=0).x
    array([False, False, False])
    """

    def __init__(self, length: int, *, dominant: Any = None) -> None:
        length = parameters.integer("length", length, 1)
        super().__init__(breeding.BITS, length, dominant=_read_dominance(dominant, length))

    def _holds(self, points: np.ndarray) -> bool:
        return bool(np.isin(points, (0, 1)).all())


class Binary(BitString):
    """Points of float64 numbers on a grid, whose genomes are bits.

    Parameters
    ----------
    bounds : list of pairs, or scipy.optimize.Bounds
        A (low, high) for each parameter.
    bits : int or array-like, default=16
        The bits of every parameter, or of each.
    gray : bool, default=False
        Whether they are in Gray code.
    layout : {"cascade", "interleaved"}, default="cascade"
        Whether two parameters' bits lie as aaabbb or as ababab.
    dominant : int or array-like, default=None
        The allele, 0 or 1, that prevails at every locus or at each. It makes genomes diploid.

    Examples
    --------
    >>> from fastmine.genetic import Binary, minimize
    >>> minimize(lambda x: -x[0] ** 2, Binary([(0, 31)], bits=5), generations=10, random_state=0).x
    array([31.])
    """

    def __init__(
        self,
        bounds: Any,
        bits: Any = 16,
        *,
        gray: bool = False,
        layout: Literal["cascade", "interleaved"] = "cascade",
        dominant: Any = None,
    ) -> None:
        limits = _read_bounds(bounds)
        n_bits = _per_item("bits", bits, limits.shape[1], 1, _MAX_BITS)
        self._digits = np.concatenate([np.arange(count) for count in n_bits])  # 0 is the most significant
        length = len(self._digits)
        places = np.arange(length)
        if parameters.choice("layout", layout, ("cascade", "interleaved")) == "interleaved":
            places = np.argsort(np.argsort(self._digits, kind="stable"))
        kind = breeding.GRAY if parameters.flag("gray", gray) else breeding.BINARY
        super().__init__(
            kind, length, limits, np.zeros(len(n_bits), bool), n_bits, places, _read_dominance(dominant, length)
        )

    def _words(self, points: np.ndarray) -> np.ndarray:
        (low, high), n_bits = self.code.bounds, self.code.n_bits
        numbers = np.rint((points - low) / np.where(high > low, high - low, 1) * (2**n_bits - 1)).astype(np.int64)
        if self.code.kind == breeding.GRAY:
            numbers ^= numbers >> 1
        bits = np.repeat(numbers, n_bits, axis=1) >> (np.repeat(n_bits, n_bits) - 1 - self._digits) & 1
        return super()._words(bits[:, np.argsort(self.code.places)])


def _read_bounds(bounds: Any) -> np.ndarray:
    """(2, parameters), from pairs or from SciPy's `Bounds`."""
    try:
        pairs = np.column_stack([bounds.lb, bounds.ub]) if isinstance(bounds, Bounds) else bounds
        limits = np.array(np.array(pairs, np.float64).T, order="C")
    except (TypeError, ValueError):
        limits = np.zeros(0)
    if limits.ndim != 2 or len(limits) != 2 or not limits.size:
        parameters.refuse("bounds", bounds, "a list with one (low, high) for each parameter")
    if (faulty := ~((abs(limits) <= 1e307).all(axis=0) & (limits[0] <= limits[1]))).any():
        pair = tuple(limits[:, faulty.argmax()].tolist())
        parameters.refuse(f"bounds[{faulty.argmax()}]", pair, "two finite numbers up to 1e307 in size, the lower first")
    return limits


def _per_item(name: str, value: Any, count: int, least: int, most: int) -> np.ndarray:
    given = np.asarray(value)
    if given.shape not in ((), (count,)) or given.dtype.kind not in "biu" or ((given < least) | (given > most)).any():
        parameters.refuse(name, value, f"an integer from {least} to {most}, or a list of {count} of them")
    return np.full(count, given, np.int64)


def _read_dominance(dominant: Any, length: int) -> np.ndarray:
    return _NONE if dominant is None else pack_bits(_per_item("dominant", dominant, length, 0, 1)[None] > 0)[0]


def pack_bits(flags: np.ndarray) -> np.ndarray:
    """Each row of booleans as int64 words, lowest bit first."""
    packed = np.zeros((len(flags), 8 * -(-flags.shape[1] // 64)), np.uint8)
    packed[:, : -(-flags.shape[1] // 8)] = np.packbits(flags, axis=1, bitorder="little")
    return packed.view("<i8").astype(np.int64, copy=False)
