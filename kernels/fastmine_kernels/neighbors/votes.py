"""From each query's nearest points to its nearest rows, and to their votes. One point stands for all equal rows."""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.runtime.intrinsics import prefetch
from fastmine_kernels.runtime.jit import kernel


class NeighborLists(NamedTuple):
    """For each query, the first `sizes` points and distances, nearest first, with all ties of the last."""

    queries: np.ndarray  # their numbers in the table that they came from
    sizes: np.ndarray
    points: np.ndarray
    distances: np.ndarray


class PointRows(NamedTuple):
    """Point i stands for rows[starts[i] : starts[i + 1]], which ascend. Both are empty if each point is its own row."""

    starts: np.ndarray
    rows: np.ndarray


class PointVotes(NamedTuple):
    """Entries starts[i] to starts[i + 1] say that `count` rows of point i add `amount` to `output`, in all."""

    starts: np.ndarray
    counts: np.ndarray
    outputs: np.ndarray
    amounts: np.ndarray


@kernel(unrolls=False)
def list_rows(
    found: NeighborLists, members: PointRows, skip_own: bool, distances: np.ndarray, indices: np.ndarray
) -> None:
    """Fills each query's row of the outputs with its nearest rows, by distance and then by number."""
    k, grouped = indices.shape[1], len(members.starts) > 0
    for at in range(len(found.queries)):
        ahead = found.queries[min(at + 4, len(found.queries) - 1)] * k
        for cell in (ahead, ahead + k - 1):
            prefetch(distances, cell)
            prefetch(indices, cell)
        query, size = found.queries[at], 0
        lengths, rows = distances[query], indices[query]
        if not (grouped or skip_own):
            for rank in range(k):
                lengths[rank], rows[rank] = found.distances[at, rank], found.points[at, rank]
            continue
        for rank in range(found.sizes[at]):
            point, length = found.points[at, rank], found.distances[at, rank]
            start, stop = (members.starts[point], members.starts[point + 1]) if grouped else (point, point + 1)
            for member in range(start, stop):
                row, to = members.rows[member] if grouped else member, size
                if skip_own and row == query:
                    continue
                while to and lengths[to - 1] == length and rows[to - 1] > row:
                    if to < k:
                        lengths[to], rows[to] = length, rows[to - 1]
                    to -= 1
                if to == k:
                    break
                lengths[to], rows[to] = length, row
                size = min(size + 1, k)


@kernel(unrolls=False)
def count_votes(
    found: NeighborLists,
    point_votes: PointVotes,
    own: tuple[np.ndarray, np.ndarray, np.ndarray],
    row_weights: np.ndarray,
    by_distance: bool,
    first_k: int,
    sums: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Fills votes[query, k - first_k] with the weighted mean vote of the k nearest rows.

    Rows at the same distance form a shell, and the shell that holds the k-th row shares the votes that remain.
    `own` is each query's point, output and amount, to leave out, or is empty. `row_weights` is the weight of each
    query's nearest rows, or is empty.
    """
    inside, shell = sums[0], sums[1]
    own_points, own_outputs, own_amounts = own
    for at in range(len(found.queries)):
        query, distances, size = found.queries[at], found.distances[at], found.sizes[at]
        for output in range(len(inside)):
            inside[output] = shell[output] = 0.0
        n_inside = n_shell = 0
        weight = nearest = 0.0
        for rank in range(size):
            point, length = found.points[at, rank], distances[rank]
            for entry in range(point_votes.starts[point], point_votes.starts[point + 1]):
                count, output, amount = (
                    point_votes.counts[entry],
                    point_votes.outputs[entry],
                    point_votes.amounts[entry],
                )
                if len(own_points) and point == own_points[query] and output == own_outputs[query]:
                    count, amount = count - 1, amount - own_amounts[query]
                n_shell += count
                shell[output] += amount
            if not n_shell or (rank + 1 < size and distances[rank + 1] == length):
                continue

            nearest = nearest if n_inside else length
            row_weight = nearest / length if by_distance and length != nearest else 1.0
            if len(row_weights):
                given, row_weight = row_weights[at, n_inside : n_inside + n_shell], 0.0
                for value in given:
                    row_weight += value / len(given)
            for k in range(max(first_k, n_inside + 1), min(first_k + votes.shape[1], n_inside + n_shell + 1)):
                share = row_weight * (k - n_inside)
                for output in range(len(inside)):  # whole numbers until the division, so equal votes stay equal
                    votes[at, k - first_k, output] = (inside[output] * n_shell + shell[output] * share) / (
                        (weight + share) * n_shell
                    )
            for output in range(len(inside)):
                inside[output] += shell[output] * row_weight
                shell[output] = 0.0
            weight += row_weight * n_shell
            n_inside += n_shell
            n_shell = 0
