"""The default method's passes over the rows of some nodes.

A node is a range of each sorted list, and of `local`: its rows' 1, centred terms and, at `last`, target or residual.
A cut is a number of words from the start of a node's list.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.sorting import GOES_RIGHT, argsort, partition, position_of, rank_of
from fastmine_kernels.model_tree.products import TILE_ROWS, WIDE, add_products, dot, mirror
from fastmine_kernels.runtime.intrinsics import load, multiply_add, prefetch, splat, store
from fastmine_kernels.runtime.jit import inline, kernel

_STOPS = 16  # a list is scored at about this many places, and more often near its ends
_RARE = 5  # a category with fewer rows in a node has no say in where it goes
_TRUST = 0.2  # in the part of a gain that is only estimated
_AHEAD = 12  # rows


class Rows(NamedTuple):
    design: np.ndarray  # by row: 0, the terms and the target
    last: int
    lists: np.ndarray  # the columns', then one whose ranks are the rows' numbers
    local: np.ndarray
    by_position: np.ndarray  # room for a number
    destinations: np.ndarray
    spare: np.ndarray
    min_rows: int


@kernel()
def centre(rows: Rows, spans: np.ndarray, means: np.ndarray, products: np.ndarray, ranges: np.ndarray) -> None:
    """Fills `local`, and finds each node's means, sums of products and range of targets. The sums start as zeros."""
    design, width = rows.design, rows.design.shape[1]
    for node in range(len(spans)):
        words, local = rows.lists[-1][spans[node, 0] : spans[node, 1]], rows.local[spans[node, 0] : spans[node, 1]]
        mean, first = means[node], design[rank_of(words[0])]
        low = high = first[rows.last]
        for position in range(len(words)):
            prefetch(design, rank_of(words[min(position + _AHEAD, len(words) - 1)]) * width)
            row = design[rank_of(words[position])]
            low, high = min(low, row[rows.last]), max(high, row[rows.last])
            for lane in range(0, width, WIDE):
                shifted = load(row, lane, WIDE) - load(first, lane, WIDE)  # exactly 0 for a constant
                store(local, position * width + lane, shifted)
                store(mean, lane, load(mean, lane, WIDE) + shifted)
        for item in range(width):
            mean[item] = mean[item] / len(words) if item else -1.0
        for start in range(0, len(words), TILE_ROWS):
            for position in range(start, min(start + TILE_ROWS, len(words))):
                for lane in range(0, width, WIDE):
                    at = position * width + lane
                    store(local, at, load(local, at, WIDE) - load(mean, lane, WIDE))
            add_products(local, words[start : start + TILE_ROWS], rows.last + 1, products[node])
        mirror(products[node], rows.last + 1)
        for item in range(width):
            mean[item] += first[item]
        ranges[node, 0], ranges[node, 1] = low, high


@kernel()
def leave_residuals(rows: Rows, spans: np.ndarray, weights: np.ndarray, lanes: np.ndarray) -> None:
    """Replaces each local row's target with the row's product with its node's weights."""
    for node in range(len(spans)):
        for position in range(spans[node, 0], spans[node, 1]):
            rows.local[position, rows.last] = dot(rows.local[position], weights[node], lanes)


@kernel()
def order_categories(
    rows: Rows, spans: np.ndarray, column: int, keys: np.ndarray, room: np.ndarray, n_common: np.ndarray
) -> None:
    """Puts the categories in each node's list in order of their mean residual, and counts those that are not rare."""
    marks, orders, copy = room[0], room[1:3], room[3]
    for node in range(len(spans)):
        words, local = rows.lists[column][spans[node, 0] : spans[node, 1]], rows.local[spans[node, 0] :]
        count, total, marks[0] = 0, 0.0, 0
        for index in range(len(words)):
            copy[index] = words[index]
            total += local[position_of(words[index]), rows.last]
            if index + 1 == len(words) or rank_of(words[index + 1]) != rank_of(words[index]):
                size = index + 1 - marks[count]
                keys[count] = total / (size + _RARE) if size >= _RARE else 0.0
                n_common[node] += size >= _RARE
                count, total = count + 1, 0.0
                marks[count] = index + 1
        argsort(keys, count, orders)
        to = 0
        for place in range(count):
            for index in range(marks[orders[0, place]], marks[orders[0, place] + 1]):
                words[to] = copy[index]
                to += 1


@inline
def _line_gain(n: float, x: float, xx: float, r: float, xr: float, ridge: float) -> float:
    """The fall in squared error from fitting a line to residuals, given their sums."""
    return r * r / n + (xr - x * r / n) ** 2 / (max(xx - x * x / n, 0.0) + ridge)


@kernel()
def screen(
    rows: Rows,
    spans: np.ndarray,
    column: int,
    own: int,
    products: np.ndarray,
    precisions: np.ndarray,
    room: np.ndarray,
    gains: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """Estimates, for each node, the most that an equation on each side of a cut could gain, and at which cut.

    The gain from the intercepts and from the column's `own` term (0 if it has none) is exact. For the other terms,
    each side's products are taken to be its share of the node's, whose inverse is in `precisions`.
    """
    width, last = rows.local.shape[1], rows.last
    sums, excess, pulled, lanes, nothing = room[0], room[1], room[2], room[3], room[4]
    for node in range(len(spans)):
        words, local = rows.lists[column][spans[node, 0] : spans[node, 1]], rows.local[spans[node, 0] :]
        n, totals = len(words), products[node, last]
        all_x, all_xx = products[node, 0, own], products[node, own, own]
        if rank_of(words[0]) == rank_of(words[n - 1]):
            continue
        for item in range(width):
            sums[item] = 0.0
        x = xx = 0.0
        done, cut = 0, rows.min_rows
        while True:
            while cut < n and rank_of(words[cut]) == rank_of(words[cut - 1]):
                cut += 1
            if cut > n - rows.min_rows:
                break
            for index in range(done, cut, 2):  # two rows at once, as each addition to `sums` waits for the last
                first = local[position_of(words[np.uint64(index)])]
                second = local[position_of(words[np.uint64(index + 1)])] if index + 1 < cut else nothing
                coming = np.uint64(min(index + _AHEAD, n - 2))
                ahead = position_of(words[coming]) * width, position_of(words[coming + np.uint64(1)]) * width
                a, b = first[np.uint64(own)], second[np.uint64(own)]
                x, xx = x + (a + b), xx + (a * a + b * b)
                residuals = splat(first[np.uint64(last)], WIDE), splat(second[np.uint64(last)], WIDE)
                for lane in range(0, width, WIDE):
                    prefetch(local, ahead[0] + lane)
                    prefetch(local, ahead[1] + lane)
                    total = multiply_add(load(first, lane, WIDE), residuals[0], load(sums, lane, WIDE))
                    store(sums, lane, multiply_add(load(second, lane, WIDE), residuals[1], total))

            share = cut / n
            for item in range(width):
                excess[item] = sums[item] - share * totals[item]
            for lane in range(0, width, WIDE):
                total = splat(0.0, WIDE)
                for item in range(1, last):
                    line = load(precisions[node], item * width + lane, WIDE)
                    total = multiply_add(line, splat(excess[np.uint64(item)], WIDE), total)
                store(pulled, lane, total)
            others, gain = dot(excess, pulled, lanes), excess[0] ** 2 / (cut * (1 - share))
            if own and all_xx > 0:
                others, ridge = others - excess[own] ** 2 / all_xx, all_xx / n / _STOPS
                gain = _line_gain(cut, x, xx, sums[0], sums[own], ridge)
                gain += _line_gain(n - cut, all_x - x, all_xx - xx, totals[0] - sums[0], totals[own] - sums[own], ridge)
            others = max(others * _TRUST, 1e-300)
            # Far-out rows would inflate the estimate, were it not held below each side's squares.
            gain += 1 / (share / others + 1 / (sums[last] + 1e-300))
            gain += 1 / ((1 - share) / others + 1 / (abs(totals[last] - sums[last]) + 1e-300))
            if gain > gains[node] * (1 + 1e-9):
                gains[node], cuts[node] = gain, cut
            done, cut = cut, cut + max(2, min(cut, (n - cut) // 2, n // _STOPS))


@kernel()
def side_products(rows: Rows, spans: np.ndarray, columns: np.ndarray, cuts: np.ndarray, products: np.ndarray) -> None:
    """The sums of products on the smaller side of each node's cut; the left one if they are equal."""
    for node in range(len(spans)):
        words, cut = rows.lists[columns[node]][spans[node, 0] : spans[node, 1]], cuts[node]
        side = words[:cut] if 2 * cut <= len(words) else words[cut:]
        add_products(rows.local[spans[node, 0] :], side, rows.last + 1, products[node])
        mirror(products[node], rows.last + 1)


@kernel()
def settle(
    rows: Rows, spans: np.ndarray, columns: np.ndarray, weights: np.ndarray, lanes: np.ndarray, cuts: np.ndarray
) -> None:
    """Moves each cut to where the two sides' equations, given as `weights`, have the least squared error in all."""
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        words, local, loss = rows.lists[columns[node]][start:stop], rows.local[start:stop], rows.by_position[start:stop]
        margin = 0.0
        for position in range(len(words)):
            left, right = dot(local[position], weights[node, 0], lanes), dot(local[position], weights[node, 1], lanes)
            loss[position] = left * left - right * right
            margin += 1e-12 * (left * left + right * right)
        total, least = 0.0, np.inf
        for cut in range(1, len(words) - rows.min_rows + 1):
            total += loss[position_of(words[cut - 1])]
            if total < least - margin and cut >= rows.min_rows and rank_of(words[cut]) != rank_of(words[cut - 1]):
                least, cuts[node] = total, cut


@kernel()
def route(rows: Rows, spans: np.ndarray, columns: np.ndarray, cuts: np.ndarray) -> None:
    """Divides each node's lists at its cut."""
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        words, destinations = rows.lists[columns[node]][start:stop], rows.destinations[start:stop]
        for index in range(len(words)):
            destinations[position_of(words[index])] = index >= cuts[node]
        n_right = 0
        for position in range(len(words)):
            goes_right = destinations[position] > 0
            destinations[position] = GOES_RIGHT + n_right if goes_right else position - n_right
            n_right += goes_right
        for column in range(len(rows.lists)):
            partition(rows.lists[column][start:stop], destinations, rows.spare[start:stop])
