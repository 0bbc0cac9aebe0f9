"""Gradient boosting without bins or histograms: every cut of every column is tried on the rows themselves."""

from dataclasses import dataclass

import numpy as np

_BUCKETS = 256
_MAX_LOG_STEP = 10.0


@dataclass(frozen=True)
class Settings:
    loss: str = "squared_error"
    quantile: float = 0.5
    learning_rate: float = 0.1
    max_leaf_nodes: int = 31
    max_depth: int = 1000
    min_samples_leaf: int = 20
    l2: float = 0.0
    nominal: tuple[int, ...] = ()
    monotonic: tuple[int, ...] = ()  # by column, or empty


@dataclass
class _Leaf:
    rows: np.ndarray
    depth: int = 0
    lower: float = -np.inf
    upper: float = np.inf


def boost(X: np.ndarray, y: np.ndarray, weights: np.ndarray, n_iterations: int, settings: Settings) -> np.ndarray:
    """The (rows, outputs) of raw predictions for the training rows. Classes are 0, 1, ..."""
    raw = np.tile(baseline(y, weights, settings), (len(y), 1))
    least_hessian = 1e-3 * weights.mean() * (np.average(y, weights=weights) if settings.loss == "poisson" else 1)
    for _ in range(n_iterations):
        gradients, hessians = derivatives(y, raw, settings)
        for output in range(raw.shape[1]):
            g, h = gradients[:, output] * weights, hessians[:, output] * weights
            for leaf in _grow(X, g, h, least_hessian, settings):
                step = _step(g[leaf.rows].sum(), h[leaf.rows].sum(), leaf, settings)
                if settings.loss == "quantile":
                    step = _quantile(y[leaf.rows] - raw[leaf.rows, 0], weights[leaf.rows], settings.quantile)
                elif settings.loss != "squared_error":
                    step = min(max(step, -_MAX_LOG_STEP), _MAX_LOG_STEP)
                if raw.shape[1] > 1:
                    step *= 1 - 1 / raw.shape[1]
                raw[leaf.rows, output] += settings.learning_rate * step * (len(leaf.rows) < len(y))
    return raw


def baseline(y: np.ndarray, weights: np.ndarray, settings: Settings) -> np.ndarray:
    if settings.loss == "log_loss":
        logs = np.log(np.bincount(y, weights))
        return logs[1:] - logs[0] if len(logs) == 2 else logs - logs.mean()
    if settings.loss == "quantile":
        return np.array([_quantile(y, weights, settings.quantile)])
    mean = np.array([np.average(y, weights=weights)])
    return mean if settings.loss == "squared_error" else np.log(mean)


def derivatives(y: np.ndarray, raw: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    y = y[:, None]
    if settings.loss == "squared_error":
        return raw - y, np.ones_like(raw)
    if settings.loss == "quantile":
        return (raw != y) * ((raw > y) - settings.quantile), np.ones_like(raw)
    if settings.loss == "poisson":
        return np.exp(raw) - y, np.exp(raw)
    if settings.loss == "gamma":
        return 1 - y * np.exp(-raw), y * np.exp(-raw)
    if raw.shape[1] == 1:
        shares = 1 / (1 + np.exp(-raw))
        return shares - y, shares * (1 - shares)
    shares = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
    return shares - (y == np.arange(raw.shape[1])), shares * (1 - shares)


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def _step(g: float, h: float, leaf: _Leaf, settings: Settings) -> float:
    return min(max(-g / (h + settings.l2), leaf.lower), leaf.upper)


def _grow(X: np.ndarray, g: np.ndarray, h: np.ndarray, least_hessian: float, settings: Settings) -> list[_Leaf]:
    leaves = [_Leaf(np.arange(len(X)))]
    splits = [_best_split(X, g, h, leaves[0], least_hessian, settings)]
    while len(leaves) < settings.max_leaf_nodes:
        best = max(range(len(leaves)), key=lambda index: splits[index][0])
        if splits[best][0] <= 0:
            break
        leaf, (_, sign, goes_left) = leaves.pop(best), splits.pop(best)
        children = [_Leaf(leaf.rows[side], leaf.depth + 1, leaf.lower, leaf.upper) for side in (goes_left, ~goes_left)]
        if sign:
            low, high = children[::sign]
            low.upper = high.lower = sum(_step(g[c.rows].sum(), h[c.rows].sum(), leaf, settings) for c in children) / 2
        leaves += children
        splits += [_best_split(X, g, h, child, least_hessian, settings) for child in children]
    return leaves


def _best_split(
    X: np.ndarray, g: np.ndarray, h: np.ndarray, leaf: _Leaf, least_hessian: float, settings: Settings
) -> tuple[float, int, np.ndarray]:
    """Its gain, its column's constraint, and which of the leaf's rows go left."""
    X, g, h = X[leaf.rows], g[leaf.rows], h[leaf.rows]
    best = 0.0, 0, np.empty(0, bool)

    def step_and_loss(g: float, h: float) -> tuple[float, float]:
        step = _step(g, h, leaf, settings)
        return step, 2 * g * step + (h + settings.l2) * step**2

    for column in range(X.shape[1] if leaf.depth < settings.max_depth else 0):
        x, own_g = _shrunk(X[:, column], g, h) if column in settings.nominal else (X[:, column], g)
        sign = settings.monotonic[column] if settings.monotonic else 0
        cuts = [x <= value for value in np.unique(x[x == x])]
        for left in cuts + [cut | np.isnan(x) for cut in cuts]:
            if min(left.sum(), (~left).sum()) < settings.min_samples_leaf:
                continue
            if min(h[left].sum(), h[~left].sum()) < least_hessian:
                continue
            steps, losses = zip(
                *(step_and_loss(own_g[side].sum(), h[side].sum()) for side in (left, ~left)), strict=True
            )
            gain = step_and_loss(own_g.sum(), h.sum())[1] - sum(losses)
            if gain > best[0] + 1e-12 and sign * (steps[1] - steps[0]) >= 0:
                best = gain, sign, left
    return best


def _shrunk(x: np.ndarray, g: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's bucket, and gradients whose sum for each category is what its shrunk effect implies."""
    categories = np.unique(x, return_inverse=True)[1]
    hessians, mean = np.bincount(categories, h), g.sum() / h.sum()
    residuals, freedom = np.bincount(categories, g) - hessians * mean, len(hessians) - 1
    noise = np.square(g - g.mean()).sum() / h.sum() * (1 - min(0.5, 15 / max(freedom, 1)))
    excess = (residuals**2 / hessians).sum() - noise * (freedom + np.sqrt(2 * freedom))
    if not freedom or excess <= 0:
        return np.zeros(len(x)), g
    variance = excess / (h.sum() - np.square(hessians).sum() / h.sum())
    effects = residuals / (hessians + noise / variance)
    buckets = np.floor((effects - effects.min()) / np.ptp(effects) * (_BUCKETS - 1) + 0.5)
    return buckets[categories], h * (mean + effects[categories])
