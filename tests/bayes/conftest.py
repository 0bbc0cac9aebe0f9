import numpy as np
import pandas as pd
import pytest

from fastmine import BayesianNetwork
from fastmine.reference import networks as reference


class Small:
    """A random network that is small enough to enumerate, in our form and the reference's."""

    def __init__(self, seed, n=7, zeros=0.0):
        self.rng = rng = np.random.default_rng(seed)
        self.n_states, rank = rng.choice([1, 2, 2, 2, 3, 3, 4], n).tolist(), rng.permutation(n)
        self.parents = [
            [p for p in rng.permutation(n) if rank[p] < rank[c] and rng.random() < 0.4][:3] for c in range(n)
        ]
        self.tables = []
        for child, own in enumerate(self.parents):
            table = rng.random([self.n_states[member] for member in (*own, child)]) ** 2 + 0.01
            table[(rng.random(table.shape) < zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
            self.tables.append(table / table.sum(axis=-1, keepdims=True))
        self.names = [f"v{index}" for index in range(n)]
        self.network = BayesianNetwork(
            {name: range(size) for name, size in zip(self.names, self.n_states, strict=True)},
            [(self.names[parent], self.names[child]) for child, own in enumerate(self.parents) for parent in own],
            dict(zip(self.names, self.tables, strict=True)),
        )
        self.joint = reference.joint(self.parents, self.tables)

    def rows(self, n, missing=0.0):
        """The same rows as state numbers and as a frame."""
        rows = self.network.sample(n, self.rng).to_numpy(int)
        rows[self.rng.random(rows.shape) < missing] = -1
        return rows, pd.DataFrame(np.where(rows < 0, np.nan, rows), columns=self.names)


@pytest.fixture
def small():
    return Small


@pytest.fixture
def pair():
    return BayesianNetwork({"A": [0, 1], "B": [0, 1]}, [("A", "B")], {"A": [0.5, 0.5], "B": [[0.8, 0.2], [0.2, 0.8]]})


@pytest.fixture
def alarm(reference_data):
    return BayesianNetwork.read_bif(reference_data / "networks" / "alarm.bif")


@pytest.fixture
def drop_values():
    return lambda frame, share: frame.mask(np.random.default_rng(0).random(frame.shape) < share)
