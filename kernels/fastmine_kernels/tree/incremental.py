"""Trees that change as rows arrive: ID4 (Schlimmer and Fisher, 1986) and ID5R (Utgoff, 1989).

Nodes live in a pool and are linked to their children in order of code. A node that has a slot keeps there the count of
each class in each value of each column, and the sums that score a split, which one more row changes in constant time.
A node without a slot keeps a linked list of its rows instead, until they are worth one. In ID4 each such node has its
own copies of them. ID5R regrows a subtree whose test has changed, which gives the tree that transposing it would.
"""

from typing import NamedTuple

import numpy as np

from fastmine_kernels.engine.criteria import NodeContext, class_context, xlogx
from fastmine_kernels.engine.search.best import choose
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel
from fastmine_kernels.tree.multiway import LEAF, needs_empty_leaf, score_split

NONE, FREE = -1, -2  # no such node, slot or row; the parent of a node that is not in use
LINKS = np.dtype(
    [(name, np.int32) for name in ("parent", "code", "column", "child", "sibling", "slot", "first_row", "stale")]
)
NODES, SLOTS, ROWS = range(3)
_VALUE_TERMS, _CELL_TERMS, _VALUES = range(3)
_MORE_IF_PURE = 8  # a pure node needs no counts, so it keeps this many times more rows
_NEAR = 8  # walking past this many children is quicker than looking up a shortcut
_CELLS_PER_CALL = 1 << 24  # cells in one call, so that Ctrl-C does not wait long


class NodePool(NamedTuple):
    criterion: int
    first_level: np.ndarray  # of each column, in `counts`
    terms: np.ndarray
    links: np.ndarray  # the root is the first
    totals: np.ndarray  # (nodes, classes + 1): the last item is all the rows
    counts: np.ndarray  # (slots, codes of all columns, classes + 1); zeros in a free slot
    sums: np.ndarray  # (slots, columns, 3)
    free_nodes: np.ndarray
    free_slots: np.ndarray
    free_rows: np.ndarray
    n_free: np.ndarray  # of NODES, of SLOTS and of ROWS
    shortcuts: np.ndarray  # to children that are far down their lists, by a hash of parent and code
    splits: np.ndarray


class StoredRows(NamedTuple):
    codes: np.ndarray
    y: np.ndarray
    following: np.ndarray  # the next row in the same node's list


@inline
def _context(pool: NodePool, node: int) -> NodeContext:
    """The sums have been through a rounding for each row, so the context takes the margin of weighted rows."""
    total = pool.totals[node]
    return class_context(pool.criterion, len(total) - 1, total, pool.terms, pool.n_free[:0], total)


@inline
def _add_to_total(pool: NodePool, node: int, label: int) -> None:
    pool.totals[node, label] += 1
    pool.totals[node, pool.totals.shape[1] - 1] += 1


@helper
def _count(pool: NodePool, slot: int, codes: np.ndarray, label: int) -> None:
    counts, sums, width = pool.counts[slot], pool.sums[slot], pool.totals.shape[1] - 1
    for column in range(len(codes)):
        tally = counts[np.uint64(pool.first_level[column] + codes[column])]
        in_value, in_cell = tally[np.uint64(width)], tally[np.uint64(label)]
        tally[np.uint64(width)], tally[np.uint64(label)] = in_value + 1, in_cell + 1
        sums[column, _VALUE_TERMS] += xlogx(pool.terms, in_value + 1) - xlogx(pool.terms, in_value)
        sums[column, _CELL_TERMS] += xlogx(pool.terms, in_cell + 1) - xlogx(pool.terms, in_cell)
        sums[column, _VALUES] += in_value == 0


@helper
def _is_mixed(pool: NodePool, node: int) -> bool:
    context = _context(pool, node)
    return context.cost > context.margin


@helper
def _best_column(pool: NodePool, node: int, incumbent: int) -> int:
    """The column to test, or LEAF. The incumbent, if there is one, wins a tie."""
    context, sums = _context(pool, node), pool.sums[pool.links[node].slot]
    for column in range(len(sums)):
        pool.splits[column].score = np.inf
        if sums[column, _VALUES] > 1:
            score_split(context, pool.splits[column], sums[column, _VALUE_TERMS], sums[column, _CELL_TERMS])
    winner = choose(context, pool.splits)
    if winner < 0 or not context.cost > context.margin:
        return LEAF
    is_tied = incumbent >= 0 and abs(pool.splits[incumbent].score - pool.splits[winner].score) <= context.margin
    return incumbent if is_tied else winner


@inline
def _free_slot(pool: NodePool, node: int) -> None:
    """Its counts must be zeros."""
    slot = pool.links[node].slot
    for column in range(pool.sums.shape[1]):
        for item in range(3):
            pool.sums[slot, column, item] = 0
    pool.free_slots[pool.n_free[SLOTS]], pool.links[node].slot = slot, NONE
    pool.n_free[SLOTS] += 1


@helper
def _new_node(pool: NodePool, parent: int, code: int) -> int:
    pool.n_free[NODES] -= 1
    node = int64(pool.free_nodes[pool.n_free[NODES]])
    links = pool.links[node]
    links.parent, links.code, links.column, links.stale = parent, code, LEAF, True
    links.child = links.sibling = links.slot = links.first_row = NONE
    for item in range(pool.totals.shape[1]):
        pool.totals[node, item] = 0
    return node


@helper
def _child_for(pool: NodePool, node: int, code: int) -> int:
    """The child that takes a code, new if there was none."""
    before, child = int64(NONE), int64(pool.links[node].child)
    key, mask, sought = node * 0x9E3779B1, len(pool.shortcuts) - 1, code + _NEAR
    while child != NONE and pool.links[child].code < code:
        before, child = child, pool.links[child].sibling
        sought -= 1
        if pool.links[before].code < sought <= code:  # each step also seeks a shortcut, to one code further back
            known = pool.shortcuts[(key + sought) & mask]
            if pool.links[known].parent == node and pool.links[known].code == sought:
                child = int64(known)
    if child == NONE or pool.links[child].code != code:
        child, after = _new_node(pool, node, code), child
        pool.links[child].sibling = after
        if before == NONE:
            pool.links[node].child = child
        else:
            pool.links[before].sibling = child
    if sought <= code:
        pool.shortcuts[(key + code) & mask] = child
    return child


@inline
def _keep_row(pool: NodePool, rows: StoredRows, node: int, row: int) -> None:
    rows.following[row], pool.links[node].first_row = pool.links[node].first_row, row


@helper
def _make_leaf(pool: NodePool, rows: StoredRows, top: int) -> None:
    """Frees all below a node, which takes over their rows."""
    node = top
    while node != top or pool.links[top].child != NONE:
        links = pool.links[node]
        if links.child != NONE:
            node = links.child
            continue
        row = links.first_row
        while row != NONE:
            following = rows.following[row]
            _keep_row(pool, rows, top, row)
            row = following
        if links.slot != NONE:
            for level in range(pool.counts.shape[1]):
                for item in range(pool.counts.shape[2]):
                    pool.counts[links.slot, level, item] = 0
            _free_slot(pool, node)
        pool.free_nodes[pool.n_free[NODES]] = node
        pool.n_free[NODES] += 1
        node, links.parent = links.parent, FREE
        pool.links[node].child = links.sibling
    pool.links[top].column = LEAF


@helper
def _count_rows(pool: NodePool, rows: StoredRows, node: int) -> None:
    """Gives a node a slot, with the counts of its rows."""
    pool.n_free[SLOTS] -= 1
    pool.links[node].slot = pool.free_slots[pool.n_free[SLOTS]]
    row = pool.links[node].first_row
    while row != NONE:
        _count(pool, int64(pool.links[node].slot), rows.codes[row], int64(rows.y[row]))
        row = rows.following[row]


@helper
def _uncount_rows(pool: NodePool, rows: StoredRows, node: int) -> None:
    """Gives the slot back, at a cost that follows the rows and not its size."""
    row, counts = pool.links[node].first_row, pool.counts[pool.links[node].slot]
    while row != NONE:
        for index in range(rows.codes.shape[1]):
            tally = counts[np.uint64(pool.first_level[index] + rows.codes[row, index])]
            tally[rows.y[row]] = tally[len(tally) - 1] = 0
        row = rows.following[row]
    _free_slot(pool, node)


@helper
def _forget_rows(pool: NodePool, kept: StoredRows, node: int) -> None:
    row, pool.links[node].first_row = pool.links[node].first_row, NONE
    while row != NONE:
        pool.free_rows[pool.n_free[ROWS]] = row
        pool.n_free[ROWS] += 1
        following, kept.following[row] = kept.following[row], NONE
        row = following


@inline
def _learn_at(
    pool: NodePool, kept: StoredRows, node: int, codes: np.ndarray, label: int, max_rows: int
) -> tuple[int, int]:
    """ID4: adds a row to a node. Returns its best column, and how many rows were counted to find that."""
    links = pool.links[node]
    _add_to_total(pool, node, label)
    if links.slot != NONE:
        _count(pool, int64(links.slot), codes, label)
        return _best_column(pool, node, int64(links.column)), 1
    pool.n_free[ROWS] -= 1
    row, size = int64(pool.free_rows[pool.n_free[ROWS]]), int64(pool.totals[node, pool.totals.shape[1] - 1])
    for column in range(len(codes)):
        kept.codes[row, column] = codes[column]
    kept.y[row] = label
    _keep_row(pool, kept, node, row)
    if pool.totals[node, label] == size and size <= _MORE_IF_PURE * max_rows:
        return int64(LEAF), 1
    _count_rows(pool, kept, node)
    best = _best_column(pool, node, int64(links.column))
    if size > max_rows and pool.n_free[SLOTS] > 0:  # one slot stays free, for the nodes below to borrow
        _forget_rows(pool, kept, node)
    else:
        _uncount_rows(pool, kept, node)
    return best, size


@kernel()
def learn_by_id4(pool: NodePool, kept: StoredRows, codes: np.ndarray, y: np.ndarray, row: int, max_rows: int) -> int:
    """Learns from `row` on, until the rows, the pool or the time runs out. Returns the next row."""
    work, n_free, n_columns = 0, pool.n_free, codes.shape[1]
    while (
        row < len(y) and n_free[NODES] > 0 and n_free[SLOTS] > 1 and n_free[ROWS] > n_columns and work < _CELLS_PER_CALL
    ):
        node = int64(0)
        for _ in range(n_columns + 1):  # no column is tested twice
            links = pool.links[node]
            column, n_counted = _learn_at(pool, kept, node, codes[row], int64(y[row]), max_rows)
            work += (3 + n_counted) * n_columns
            if column != links.column:
                own, n_slots = links.first_row, n_free[SLOTS]
                links.first_row = NONE
                _make_leaf(pool, kept, node)
                _forget_rows(pool, kept, node)
                links.column, links.first_row = column, own
                work += (n_free[SLOTS] - n_slots) * pool.counts.shape[1]
            if column == LEAF:
                break
            node = _child_for(pool, node, int64(codes[row, column]))
        row += 1
    return row


@kernel()
def route(pool: NodePool, rows: StoredRows, row: int) -> int:
    """ID5R: counts rows down the tree as far as it has slots, and marks their path stale. Returns the next row."""
    work = 0
    while row < len(rows.y) and pool.n_free[NODES] > 0 and work < _CELLS_PER_CALL:
        node, codes, label = int64(0), rows.codes[row], int64(rows.y[row])
        while True:
            links = pool.links[node]
            links.stale = True
            _add_to_total(pool, node, label)
            work += len(codes)
            if links.slot != NONE:
                _count(pool, int64(links.slot), codes, label)
            if links.slot == NONE or links.column == LEAF:
                break
            node = _child_for(pool, node, int64(codes[links.column]))
        _keep_row(pool, rows, node, row)
        row += 1
    return row


@helper
def _split_rows(pool: NodePool, rows: StoredRows, node: int, column: int, by_code: np.ndarray) -> None:
    """Hands a leaf's rows to new children. `by_code` holds NONE between uses."""
    links = pool.links[node]
    row = links.first_row
    links.first_row, links.column = NONE, column
    while row != NONE:
        code, following = int64(rows.codes[row, column]), rows.following[row]
        if by_code[code] == NONE:
            by_code[code] = _new_node(pool, node, code)
        _add_to_total(pool, by_code[code], int64(rows.y[row]))
        _keep_row(pool, rows, by_code[code], row)
        row = following
    for code in range(pool.first_level[column + 1] - pool.first_level[column] - 1, -1, -1):
        if by_code[code] != NONE:
            pool.links[by_code[code]].sibling, links.child = links.child, by_code[code]
            by_code[code] = NONE


@helper
def _update_test(pool: NodePool, rows: StoredRows, node: int, min_rows: int, by_code: np.ndarray) -> int:
    """Gives a node of mixed classes its best test. Returns the number of rows that this moved."""
    links, size = pool.links[node], int64(pool.totals[node, pool.totals.shape[1] - 1])
    is_counted = links.slot != NONE
    if not is_counted:
        if links.column != LEAF and links.first_row == NONE:
            return 0  # an earlier call has distributed all its rows, and ran out of time below it
        _make_leaf(pool, rows, node)
        _count_rows(pool, rows, node)
    column = _best_column(pool, node, int64(NONE))
    if is_counted and column == links.column:
        return 0
    _make_leaf(pool, rows, node)
    if size < min_rows and not is_counted:  # quicker to count again than worth a slot
        _uncount_rows(pool, rows, node)
    if column != LEAF:
        _split_rows(pool, rows, node, column, by_code)
    return size


@kernel()
def repair(pool: NodePool, rows: StoredRows, min_rows: int, by_code: np.ndarray) -> int:
    """ID5R: reviews stale nodes from the root down, until the root is fresh or the pool or the time runs out.

    A node stays stale until all below it is fresh. Returns the number of rows moved.
    """
    node, moved = int64(0), 0
    while (
        pool.n_free[NODES] >= len(by_code) and pool.n_free[SLOTS] > 0 and moved * rows.codes.shape[1] < _CELLS_PER_CALL
    ):
        if _is_mixed(pool, node):
            moved += _update_test(pool, rows, node, min_rows, by_code)
        parent, node = node, pool.links[node].child
        while node == NONE or not pool.links[node].stale:
            if node != NONE:
                node = pool.links[node].sibling
                continue
            pool.links[parent].stale = False
            if parent == 0:
                return moved
            parent, node = pool.links[parent].parent, pool.links[parent].sibling
    return moved


@kernel()
def flatten(
    pool: NodePool, ordered: np.ndarray, stack: np.ndarray, nodes: np.ndarray, values: np.ndarray, branches: np.ndarray
) -> tuple[int, int]:
    """Writes the tree as `multiway.grow` does. Returns the numbers of nodes and of branches."""
    n_open, width = 1, values.shape[1]
    n_nodes = n_branches = 0
    stack[0, 0] = stack[0, 1] = 0
    while n_open:
        n_open -= 1
        node, depth, out = stack[n_open, 0], stack[n_open, 1], nodes[n_nodes]
        out.weight, out.cost, out.rows, out.depth, out.column, out.n_branches = 0.0, 0.0, 0, depth, LEAF, 0
        n_nodes += 1
        if node == NONE:
            continue
        context, links = _context(pool, node), pool.links[node]
        out.weight, out.cost, out.rows = context.weight, context.cost, context.rows
        for label in range(width):
            values[n_nodes - 1, label] = context.total[label] / context.weight
        if links.child == NONE or pool.links[links.child].sibling == NONE:
            continue  # the only child of an ID4 node has seen fewer rows than the node

        child, n_values, code = links.child, 0, 0
        while child != NONE:
            code = pool.links[child].code
            branches[n_branches + n_values, 0], branches[n_branches + n_values, 1] = code, n_values
            child = pool.links[child].sibling
            n_values += 1
        out.column, out.n_branches = links.column, n_values
        n_branches += n_values
        n_levels = pool.first_level[links.column + 1] - pool.first_level[links.column] - 1
        n_children = n_values + needs_empty_leaf(n_values, n_levels, code == n_levels, ordered[links.column])
        child = links.child
        for place in range(n_open + n_children - 1, n_open - 1, -1):
            stack[place, 0], stack[place, 1] = child, depth + 1
            child = pool.links[child].sibling if child != NONE else NONE
        n_open += n_children
    return n_nodes, n_branches
