"""The genetic algorithm's parts in plain NumPy. Random ones take a generator, and agree with the kernels in law."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def decode(string: np.ndarray, bounds: Any, n_bits: Sequence[int], gray: bool, interleaved: bool) -> np.ndarray:
    owners = [(digit, parameter) for parameter, count in enumerate(n_bits) for digit in range(count)]
    owner_at = np.array([parameter for _, parameter in (sorted(owners) if interleaved else owners)])
    values = []
    for parameter, (low, high) in enumerate(bounds):
        bits = string[owner_at == parameter].astype(int)
        number = int("".join(map(str, np.cumsum(bits) % 2 if gray else bits)), 2)
        values.append(low + number * (high - low) / (2 ** len(bits) - 1))
    return np.array(values)


def express(first: np.ndarray, second: np.ndarray, dominant: np.ndarray) -> np.ndarray:
    return np.where(first == second, first, dominant)


def survivors(members: list[Any], children: list[Any], n_elite: int) -> list[Any]:
    """Of (violation, cost, name). The members come best first."""
    return sorted(children + members[:n_elite], key=lambda one: one[:2])[: len(members)]


def chances(fitness: np.ndarray, selection: str, scaling: str | None, pressure: float, rivals: int) -> np.ndarray:
    """Of being picked, for fitness in falling order."""
    size, mean = len(fitness), fitness.mean()
    if selection == "tournament":
        weights = -np.diff((1 - np.arange(size + 1) / size) ** rivals)
    elif selection == "rank":
        weights = np.linspace(pressure, 2 - pressure, size)
    elif np.ptp(fitness) == 0:
        weights = np.ones(size)
    elif scaling == "linear":
        weights = 1 + (fitness - mean) * min((pressure - 1) / (fitness.max() - mean), 1 / (mean - fitness.min()))
    elif scaling == "sigma":
        weights = np.maximum(0, 1 + (fitness - mean) / (2 * fitness.std()))
    else:
        weights = fitness if scaling is None and fitness.min() >= 0 else fitness - fitness.min()
    return weights / weights.sum()


def cross(name: str, first: np.ndarray, second: np.ndarray, third: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A child, before any bound applies."""
    length = len(first)
    if name.endswith("point"):
        n_cuts = {"one_point": 1, "two_point": 2, "multi_point": 3}[name]
        cuts = np.isin(np.arange(length), rng.choice(np.arange(1, length), n_cuts, replace=False))
        return np.where(np.cumsum(cuts) % 2, second, first)
    if name == "uniform":
        return np.where(rng.random(length) < 0.5, second, first)
    if name == "differential":
        return first + rng.random() * (second - third)
    if name == "simulated_binary":
        u = rng.random(length)
        spread = np.where(u <= 0.5, 2 * u, 1 / (2 - 2 * u)) ** (1 / 16)
        return (first + second) / 2 + rng.choice([-1, 1], length) * spread * (second - first) / 2
    if name in ("arithmetic", "blend"):
        return first + (rng.random() if name == "arithmetic" else rng.uniform(-0.5, 1.5, length)) * (second - first)
    start, last = sorted(rng.integers(length, size=2))
    kept, others = list(first[start : last + 1]), [*range(last + 1, length), *range(start)]
    child = first.copy()
    if name == "order":
        child[others] = [item for item in np.roll(second, -last - 1) if item not in kept]
        return child
    for place in others:
        child[place] = second[place]
        while child[place] in kept:
            child[place] = second[start + kept.index(child[place])]
    return child


def mutate(name: str, value: float, low: float, high: float, age: float, rng: np.random.Generator) -> float:
    end = rng.choice([low, high])
    moved = {
        "uniform": rng.uniform(low, high),
        "boundary": end,
        "non_uniform": value + (end - value) * (1 - rng.random() ** ((1 - age) ** 5)),
        "gaussian": rng.normal(value, 0.1 * (high - low)),
        "multiscale": value + rng.choice([-1, 1]) * (high - low) * 2 ** rng.uniform(-10, 0),
    }
    return float(np.clip(moved[name], low, high))


def reorder(name: str, order: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    items = list(order)
    for place in np.flatnonzero(rng.random(len(items)) < rate):
        other = (place + rng.integers(1, len(items))) % len(items)
        if name == "swap":
            items[place], items[other] = items[other], items[place]
        elif name == "insertion":
            items.insert(other, items.pop(place))
        else:
            segment = slice(min(place, other), max(place, other) + 1)
            items[segment] = items[segment][::-1]
    return np.array(items)


def match(rules: Sequence[Sequence[tuple[int, float, float, bool]]], X: np.ndarray) -> np.ndarray:
    """(rules, rows), for conditions of (column, low, high, negated)."""
    return np.array(
        [[all((low < row[c] <= high) != negated for c, low, high, negated in rule) for row in X] for rule in rules]
    )


def terms(program: Sequence[Any], X: np.ndarray) -> np.ndarray:
    """(terms, rows) of a postfix program whose nodes are a function's name, a column's number or a float."""
    unary = {"square": np.square, "exp": np.exp, "sin": np.sin, "cos": np.cos, "sqrt": lambda a: np.sqrt(abs(a))}
    unary["log"] = lambda a: np.log(abs(np.where(a == 0, 1, a)))
    binary = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
    stack: list[Any] = []
    for node in program:
        if not isinstance(node, str):
            stack.append(X[:, node] if isinstance(node, int) else np.full(len(X), node))
        elif node in unary:
            stack.append(unary[node](stack.pop()))  # type: ignore[operator]
        else:
            b, a = stack.pop(), stack.pop()
            stack.append(binary[node](a, b) if node in binary else np.divide(a, b, np.ones(len(X)), where=b != 0))
    return np.array(stack)
