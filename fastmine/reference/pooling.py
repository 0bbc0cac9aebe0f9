"""Which categories of a column are too rare to learn from, for rows without weights or missing values."""

import itertools
import math

import numpy as np


def rare_categories(codes: np.ndarray, y: np.ndarray, max_rare_share: float = 0.05) -> set[int]:
    """The codes that count as missing."""
    classes_of = {int(code): y[codes == code] for code in np.unique(codes)}
    small = {code: own for code, own in classes_of.items() if len(own) < max(50, 0.04 * len(y))}
    if len(classes_of) <= 10 or not small or _mostly_agree(list(small.values())):
        return set()
    p_values = {code: _p_value(own, y) for code, own in classes_of.items()}
    ranked = enumerate(sorted(p_values.values()), 1)
    limit = max((p for rank, p in ranked if p <= 0.05 * rank / len(p_values)), default=-1)
    rare = {code for code in small if p_values[code] > limit}
    return rare if sum(len(small[code]) for code in rare) > max_rare_share * len(y) else set()


def _p_value(own: np.ndarray, y: np.ndarray) -> float:
    def tail(label: int) -> float:
        n, share = len(own), float(np.mean(y == label))
        return sum(math.comb(n, k) * share**k * (1 - share) ** (n - k) for k in range(np.sum(own == label), n + 1))

    return min(map(tail, np.unique(own))) * len(np.unique(y)) if len(own) > 1 else 1


def _mostly_agree(groups: list[np.ndarray]) -> bool:
    repeated = [own for own in groups if len(own) > 1]
    if len(groups) - len(repeated) > 0.25 * sum(map(len, groups)):
        return False
    agreements = [np.mean([a == b for a, b in itertools.combinations(own, 2)]) for own in repeated]
    agreement = np.average(agreements, weights=list(map(len, repeated)))
    by_chance = np.sum((np.bincount(np.concatenate(repeated)) / sum(map(len, repeated))) ** 2)
    return bool(agreement - by_chance > 0.4 * (1 - by_chance))
