"""Random tables of category codes, and trees in the form that the reference gives."""

import numpy as np
import pandas as pd

MISSING = 99


CRITERIA = ["gain", "gain_ratio", "distance"]


def coded_table(seed, n_rows, sizes=(2, 3, 7, 4, 3), noise=0.15):
    """Codes, the same as a frame of text, and classes. Odd seeds have missing values."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, sizes, (n_rows, len(sizes)))
    n_classes = 2 + seed % 3
    y = (codes[:, 2] // 2 + codes[:, 0] * (codes[:, 3] > 1)) % n_classes
    y = np.where(rng.random(n_rows) < noise, rng.integers(0, n_classes, n_rows), y)
    codes[rng.random(codes.shape) < 0.08 * (seed % 2)] = MISSING
    frame = pd.DataFrame(codes).map("{:02}".format).mask(codes == MISSING).add_prefix("c")
    return codes, frame, y


def nested(model, codes, node=0):
    """A fitted tree in the reference's form, with the codes that reach each node."""
    tree, column = model.tree_, model.tree_.feature[node]
    if column < 0:
        return None
    keys, children = tree.branches(node)
    child_of = {
        int(model.schema_.columns[column].describe(key)): child for key, child in zip(keys, children, strict=True)
    }
    child_of |= {MISSING: tree.missing_child[node]} if tree.saw_missing[node] else {}
    groups = {}
    for code in sorted(child_of.keys() & set(codes[:, column])):
        groups[child_of[code]] = (*groups.get(child_of[code], ()), code)
    return column, {g: nested(model, codes[np.isin(codes[:, column], g)], child) for child, g in groups.items()}
