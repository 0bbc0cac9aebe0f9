"""What a binary `Tree` holds and its layout lacks, as a stream of bits, from which the tree comes back exactly.

That is each node's rows, weight and impurity, each split's value, and the categories that it saw. All but the last can
be guessed from a node's children, and only the error of the guess is written: one bit if there is none. Floats differ
as the integers of their bits do, so a guess that is right but for rounding leaves a small error. The guesses use only
arithmetic that every processor rounds alike. They are part of the file format, and must not change.

Any bits at all give a valid tree, so loading a model need not read them.
"""

import numpy as np

from fastmine_kernels.engine.binary_layout import BINARY_NODE, HAS_IMPURITY, LEAF_KEY, goes_right
from fastmine_kernels.engine.structure import LEAF
from fastmine_kernels.runtime.intrinsics import float_bits
from fastmine_kernels.runtime.jit import helper, inline, int64, kernel, reads, writes

MOST_BITS = 70  # of a number
_MOST_WHOLE = 2.0**53
_ONE = np.uint64(1)
_INTS, _LONGS, _FLOATS = reads(np.int32), reads(np.int64), reads(np.float64)


@inline
def _float_of(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inline
def _put_bits(words: np.ndarray, at: int, bits: np.uint64) -> None:
    """Clears what follows them in their words, so the stream need not start as zeros."""
    word, shift = np.uint64(at >> 6), np.uint64(at & 63)
    words[word] = words[word] & ((_ONE << shift) - _ONE) | bits << shift
    words[word + _ONE] = bits >> _ONE >> (np.uint64(63) - shift)


@inline
def _bits_at(words: np.ndarray, at: int, count: int) -> np.uint64:
    """Fewer than 64. Past its end, the stream repeats its last word."""
    word, shift, last = np.uint64(at) >> np.uint64(6), np.uint64(at & 63), np.uint64(len(words) - 1)
    bits = words[min(word, last)] >> shift | words[min(word + _ONE, last)] << _ONE << (np.uint64(63) - shift)
    return bits & ((_ONE << np.uint64(count)) - _ONE)


@inline
def _put(words: np.ndarray, at: int, number: int) -> int:
    """Writes 0 as one clear bit, and any other number as a set bit, its length in six bits, and its digits."""
    if not number:
        _put_bits(words, at, np.uint64(0))
        return at + 1
    folded = np.uint64(number << 1 ^ number >> 63)  # the sign goes last
    length = min((float_bits(np.float64(folded)) >> 52) - 1023, 63)
    length -= folded >> np.uint64(length) == 0  # it was rounded up
    _put_bits(words, at, np.uint64(2 * length + 1))
    _put_bits(words, at + 7, folded ^ _ONE << np.uint64(length))
    return at + 7 + length


@inline
def _take(words: np.ndarray, at: int) -> tuple[int, int]:
    """The number that `_put` wrote, and where the next begins."""
    head = int64(_bits_at(words, at, 7))
    if not head & 1:
        return 0, at + 1
    folded = _bits_at(words, at + 7, head >> 1) | _ONE << np.uint64(head >> 1)
    return int64(folded >> _ONE) ^ -int64(folded & _ONE), at + 7 + (head >> 1)


@inline
def _guess_bits(guess: float) -> int:
    """Processors differ in the bits of NaN."""
    return int64(float_bits(guess if guess == guess else 0.0))


@inline
def _weight_number(weight: float, is_whole: bool) -> int:
    return int64(weight) if is_whole else int64(float_bits(weight))


@inline
def _guess_value(value: np.ndarray, weight: np.ndarray, node: int, right: int, output: int, is_whole: bool) -> int:
    first, second = value[node + 1, output], value[right, output]
    if value.shape[1] == 1:
        return _guess_bits(first + (second - first) * weight[right] / weight[node])
    first, second = first * weight[node + 1], second * weight[right]
    return _guess_bits((np.rint(first) + np.rint(second) if is_whole else first + second) / weight[node])


@inline
def _guess_impurity(value: np.ndarray, weight: np.ndarray, impurity: np.ndarray, node: int, right: int) -> int:
    """Gini's index, or the variance within and between the children."""
    if value.shape[1] == 1:
        gap, share = value[right, 0] - value[node + 1, 0], weight[right] / weight[node]
        return _guess_bits((1 - share) * (impurity[node + 1] + share * gap * gap) + share * impurity[right])
    purity = 0.0
    for share in value[node]:
        purity += share * share
    return _guess_bits(1 - purity)


@kernel(
    *(_LONGS, _INTS, _FLOATS, _INTS, reads(np.bool_), _LONGS, _FLOATS, _INTS),
    *(reads(np.float64, 2), _FLOATS, _INTS, _FLOATS),
    *(writes(np.int32), writes(np.uint64), writes(np.int64)),
    unrolls=False,
)
def write_details(
    edges: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_child: np.ndarray,
    saw_missing: np.ndarray,
    branch_start: np.ndarray,
    branch_key: np.ndarray,
    branch_child: np.ndarray,
    value: np.ndarray,
    impurity: np.ndarray,
    n_rows: np.ndarray,
    weight: np.ndarray,
    stack: np.ndarray,
    words: np.ndarray,
    first_words: np.ndarray,
) -> int:
    """From the arrays of binary `Tree`s, end to end, into `words`. Returns the number used."""
    n_words = first_branch = 0
    for tree in range(len(edges) - 1):
        root, end, starts = edges[tree], edges[tree + 1], branch_start[tree:]
        first_words[tree], at, is_whole = n_words, 64 * n_words, True
        for node in range(root, end):
            is_whole &= (0 <= weight[node] < _MOST_WHOLE) & (weight[node] == np.floor(weight[node]))
            if threshold[node] == 0:  # a key has no sign of zero
                at = _put(words, at, float_bits(threshold[node]) >> 63)
            elif threshold[node] != threshold[node]:
                # The categories that go with the missing values, each by its distance from the one before.
                previous = -1
                for branch in range(first_branch + starts[node], first_branch + starts[node + 1]):
                    if branch_child[branch] == missing_child[node]:
                        at, previous = _put(words, at, int64(branch_key[branch]) - previous), int64(branch_key[branch])
                at = _put(words, at, 0)
        first_branch += starts[end]

        at, top = _put(words, at, int64(is_whole)), 0
        for node in range(end - 1, root - 1, -1):  # backwards, so that a split finds its children on the stack
            own_weight, right = _weight_number(weight[node], is_whole), 0
            if feature[node] < 0:
                at = _put(words, at, n_rows[node] - 1)
                at = _put(words, at, own_weight - _weight_number(np.float64(n_rows[node]), is_whole))
            else:
                top -= 2
                right = stack[top]
                at = _put(words, at, int64(saw_missing[node]))
                at = _put(words, at, n_rows[node] - n_rows[node + 1] - n_rows[right])
                at = _put(words, at, own_weight - _weight_number(weight[node + 1] + weight[right], is_whole))
                n_right = value.shape[1]  # the guesses that are right, up to the first that is not
                for output in range(value.shape[1]):  # with no early exit, so that it vectorises
                    guess = _guess_value(value, weight, node, right, output, is_whole)
                    n_right = min(n_right, value.shape[1] if float_bits(value[node, output]) == guess else output)
                at = _put(words, at, n_right - value.shape[1])
                for output in range(n_right, value.shape[1]):
                    guess = _guess_value(value, weight, node, right, output, is_whole)
                    at = _put(words, at, float_bits(value[node, output]) - guess)
            if right or value.shape[1] > 1:
                at = _put(words, at, float_bits(impurity[node]) - _guess_impurity(value, weight, impurity, node, right))
            stack[top] = node
            top += 1
        n_words = (at + 63) >> 6
    return n_words


@helper
def _read_branches(
    words: np.ndarray, at: int, bitsets: np.ndarray, key: int, n_codes: int, codes: np.ndarray, sides: np.ndarray
) -> tuple[int, int]:
    """Lists a split's branches as far as there is room. Returns their number, and where the stream goes on."""
    missing_side, count = goes_right(bitsets, key, n_codes - 1), 0
    distance, at = _take(words, at)
    listed = distance - 1
    for code in range(n_codes - 1):
        side = goes_right(bitsets, key, code)
        if side != missing_side or code == listed:
            if count < len(codes):
                codes[count], sides[count] = code, side
            count += 1
        if code == listed:
            distance, at = _take(words, at)
            listed += distance
    return count, at


@kernel(
    *(_LONGS, reads(np.uint32), reads(BINARY_NODE), reads(np.uint8), reads(np.float64, 2), _LONGS, _LONGS),
    *(reads(np.uint64), _LONGS),
    *map(writes, (np.int32, np.float64, np.int32, np.bool_, np.int32, np.float64, np.int32)),
    *(writes(np.int32), writes(np.float64), writes(np.float64), writes(np.float64, 2), writes(np.int32)),
    unrolls=False,
)
def read_trees(
    edges: np.ndarray,
    places: np.ndarray,
    nodes: np.ndarray,
    bitsets: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    n_codes: np.ndarray,
    words: np.ndarray,
    first_words: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_side: np.ndarray,
    saw_missing: np.ndarray,
    n_branches: np.ndarray,
    branch_key: np.ndarray,
    branch_side: np.ndarray,
    n_rows: np.ndarray,
    weight: np.ndarray,
    impurity: np.ndarray,
    value: np.ndarray,
    stack: np.ndarray,
) -> int:
    """Fills the builder's arrays, given `list_places`. Returns the number of branches, which may not all fit."""
    all_branches, n_outputs = 0, value.shape[1]
    for tree in range(len(edges) - 1):
        root, end, at = edges[tree] - edges[0], edges[tree + 1] - edges[0], 64 * first_words[tree]
        for node in range(root, end):
            packed = nodes[places[node]]
            key, is_leaf = packed.key, packed.key >= LEAF_KEY
            feature[node] = LEAF if is_leaf else columns[packed.column]
            threshold[node] = LEAF if is_leaf else _float_of(key ^ (key >> 63 & (1 << 63) - 1))
            missing_side[node], saw_missing[node], n_branches[node] = 1 - packed.missing_left, False, 0
            if packed.nominal:
                own_codes, room = n_codes[packed.column], slice(all_branches, len(branch_key))
                count, at = _read_branches(words, at, bitsets, key, own_codes, branch_key[room], branch_side[room])
                threshold[node], missing_side[node] = np.nan, goes_right(bitsets, key, own_codes - 1)
                n_branches[node], all_branches = count, all_branches + count
            elif not key:
                sign, at = _take(words, at)
                threshold[node] = _float_of(sign << 63)

        number, at = _take(words, at)
        is_whole, top = number != 0, 0
        for node in range(end - 1, root - 1, -1):
            right, usual_rows = 0, 1
            if feature[node] >= 0:
                top -= 2
                right = stack[top]
                number, at = _take(words, at)
                saw_missing[node], usual_rows = number != 0, n_rows[node + 1] + n_rows[right]
            number, at = _take(words, at)
            n_rows[node] = usual_rows + number
            number, at = _take(words, at)
            number += _weight_number(weight[node + 1] + weight[right] if right else np.float64(n_rows[node]), is_whole)
            own_weight = np.float64(number) if is_whole else _float_of(number)
            weight[node] = own_weight if own_weight >= 0 else 0.0  # the builder needs a heaviest child
            if right:
                n_wrong, at = _take(words, at)  # negated
                for output in range(n_outputs):
                    number, at = _take(words, at) if output - n_outputs >= n_wrong else (0, at)
                    item = _float_of(_guess_value(value, weight, node, right, output, is_whole) + number)
                    value[node, output] = item if n_outputs == 1 or -0.5 <= item < 1.5 else 0.0
            else:
                key = nodes[places[node]].key
                row = int64(np.uint32(key))
                for output in range(n_outputs):
                    value[node, output] = values[row, output]
                impurity[node] = values[row + 1, 0] if key & HAS_IMPURITY else 0.0
            if right or n_outputs > 1:
                number, at = _take(words, at)
                impurity[node] = _float_of(_guess_impurity(value, weight, impurity, node, right) + number)
            stack[top] = node
            top += 1
    return all_branches
