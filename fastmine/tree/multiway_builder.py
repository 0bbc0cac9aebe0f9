"""Multiway splits on codes, put in the user's categories and numbers for the builder."""

import functools
from collections.abc import Sequence

import numpy as np

from fastmine.discretize.coding import count_levels
from fastmine.discretize.learner import first_levels
from fastmine.engine.builder import HEAVIEST, NodeChunk, NodeSplits, build_from_chunks
from fastmine.engine.tree import LEAF, Tree
from fastmine.table import Schema


def build_multiway_tree(
    chunks: list[NodeChunk], schema: Schema, cut_points: Sequence[np.ndarray], ordered: np.ndarray, n_threads: int = 1
) -> Tree:
    """From chunks in which a branch is a code and the position of the child that takes it."""
    n_levels = count_levels(schema, cut_points)
    keys = [
        np.arange(count + 1.0) if is_nominal else np.append(cuts, [np.inf, np.nan])
        for is_nominal, count, cuts in zip(schema.nominal, n_levels, cut_points, strict=True)
    ]
    read_splits = functools.partial(_read_splits, n_levels, ordered, schema.nominal, np.concatenate(keys))
    return build_from_chunks(chunks, read_splits, schema.nominal, n_threads)


def _read_splits(
    n_levels: np.ndarray,
    ordered: np.ndarray,
    nominal: np.ndarray,
    keys: np.ndarray,
    nodes: np.ndarray,
    branches: np.ndarray,
) -> NodeSplits:
    """`keys` has, for each code of each column, its category or the top of its interval."""
    feature = nodes["column"].copy()
    owner = np.arange(len(nodes)).repeat(nodes["n_branches"])  # of each branch
    code, child = branches.T

    is_missing = code == n_levels[feature[owner]]
    missing_child = np.full(len(nodes), HEAVIEST, np.int32)
    missing_child[owner[is_missing]] = child[is_missing]
    owner, code, child = owner[~is_missing], code[~is_missing], child[~is_missing]

    # In an ordered column, a branch also takes the codes that the node lacks, up to halfway to the next branch.
    column = feature[owner]
    is_last = np.diff(owner, append=-1) != 0
    halfway = np.where(is_last, n_levels[column] - 1, (code + np.roll(code, -1)) // 2)
    top = np.where(ordered[column], halfway, code)
    previous_top = np.where(np.roll(is_last, 1), -1, np.roll(top, 1))
    n_codes = np.where(ordered[column], top - previous_top, 1)

    # Each category needs a key. Intervals that lead to one child need only the top of the last.
    ends_interval = is_last | (child != np.roll(child, -1))
    n_keys = np.where(nominal[column], n_codes, ends_interval)
    owner, column, child = owner.repeat(n_keys), column.repeat(n_keys), child.repeat(n_keys)
    code = (top + 1 - np.cumsum(n_keys)).repeat(n_keys) + np.arange(len(owner))
    return NodeSplits(
        feature=feature,
        threshold=np.where(feature == LEAF, LEAF, np.nan),
        missing_child=missing_child,
        saw_missing=missing_child != HEAVIEST,
        n_branches=np.bincount(owner, minlength=len(nodes)).astype(np.int32),
        branch_key=keys[first_levels(n_levels)[column] + code],
        branch_child=child,
    )
