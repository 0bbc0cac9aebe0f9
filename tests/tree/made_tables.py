"""Seeded tables of many shapes, for the tests of trees."""

import numpy as np
import pandas as pd


def made_table(seed, n_rows):
    """Numbers with and without ties, few and many categories; by the seed, missing values, weights and 12 classes."""
    rng = np.random.default_rng(seed)
    n_classes, missing_share, weighted = rng.choice([2, 2, 3, 12]), rng.choice([0, 0.05, 0.3]), seed % 3 == 0
    columns, score = {}, rng.normal(size=n_rows) * rng.choice([0.1, 0.7])
    for index in range(rng.integers(2, 9)):
        size = rng.choice([2, 3, 7, 40, n_rows // 2 + 2])
        codes, known = rng.integers(size, size=n_rows), rng.random(n_rows) >= missing_share * rng.integers(2)
        if rng.random() < 0.5:
            score += rng.normal(size=size)[codes] * rng.random()
            columns[f"c{index}"] = pd.Categorical.from_codes(
                np.where(known, codes, -1), [f"v{-k}" for k in range(size + 1)]
            )
        else:
            score += np.sin(codes / size * rng.integers(1, 9))
            columns[f"n{index}"] = np.where(known, codes * rng.choice([1, 0.1, 7e-6]), np.nan)
    labels = np.searchsorted(np.quantile(score, np.arange(1, n_classes) / n_classes), score)
    weights = rng.choice([0.25, 0.7, 1, 3.5], n_rows) if weighted else None
    return pd.DataFrame(columns), pd.Categorical.from_codes(labels, range(n_classes)), weights
