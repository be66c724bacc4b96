"""The compiled tree walk. It gives the leaves that onnxruntime gives.

A row's path through a tree is a chain of branches that no processor can predict. So the rows go through a tree
together: each split partitions its rows into two sides by arithmetic on their positions, with no branch that depends on
a value. Indices are unsigned in the inner loops, which spares numba's test for a negative one.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchcredal.loops.calling import compiled
from batchcredal.model.graph import Matrix
from batchcredal.model.tree_tables import TreeTables

# In a block of this many rows, a row's index fits 16 bits, and one feature of all the rows fits the processor's cache.
_BLOCK_ROWS = 2**16


def walk(trees: TreeTables, columns: Matrix) -> NDArray[Any]:
    """Return the value of the leaf that each row reaches in each tree, as [rows, trees] in column-major order."""
    by_feature = np.ascontiguousarray(columns.T, dtype=trees.splits["threshold"].dtype)
    row_count = len(columns)
    # The 64 values of padding keep the trees from lying a power of two apart in memory, where the values of one row
    # would compete for the same few cache lines.
    by_tree = np.empty((len(trees.roots), row_count + 64), dtype=trees.leaves.dtype)
    for start, stop in _blocks(row_count):
        _walk_block(by_feature, start, *_arrays(trees, stop - start), by_tree)
    return by_tree[:, :row_count].T


def add_leaves(trees: TreeTables, by_feature: Matrix, values: NDArray[Any], totals: NDArray[Any]) -> None:
    """Add to `totals`, [outputs, rows], the values of the leaves that each row reaches, one tree after another.

    The trees' leaves are indices into `values`, [outputs, leaves]. `by_feature` is [features, rows].
    """
    for start, stop in _blocks(by_feature.shape[1]):
        reached = np.empty(stop - start, dtype=np.uint32)
        _add_block(by_feature, start, *_arrays(trees, stop - start), trees.is_symmetric, reached, values, totals)


def _blocks(row_count: int) -> Iterator[tuple[int, int]]:
    return pairwise(np.linspace(0, row_count, -(-row_count // _BLOCK_ROWS) + 1).astype(int))


def _arrays(trees: TreeTables, row_count: int) -> tuple[Any, Any, Any, Any, Any, Any]:
    """Return the trees' tables, and then the `lists` and the `stack` that `_walk_tree` works in."""
    lists = np.empty((2, row_count), dtype=np.uint16)
    stack = np.empty((4, trees.most_splits + 2), dtype=np.int64)
    return trees.splits, trees.sets, trees.leaves, trees.roots, lists, stack


@compiled
def _walk_block(
    by_feature: Any, start: int, splits: Any, sets: Any, leaves: Any, roots: Any, lists: Any, stack: Any, by_tree: Any
) -> None:
    """Send a block of rows from `start` on through every tree, and write their leaves' values into `by_tree`."""
    for tree in range(len(roots)):
        _walk_tree(by_feature, start, (splits, sets, leaves), roots[tree], lists, stack, by_tree[tree, start:])


@compiled
def _add_block(
    by_feature: Any,
    start: int,
    splits: Any,
    sets: Any,
    leaves: Any,
    roots: Any,
    lists: Any,
    stack: Any,
    is_symmetric: Any,
    reached: Any,
    values: Any,
    totals: Any,
) -> None:
    tables = (splits, sets, leaves)
    for tree in range(len(roots)):
        if is_symmetric[tree]:
            _walk_symmetric_tree(by_feature, start, tables, roots[tree], reached)
        else:
            _walk_tree(by_feature, start, tables, roots[tree], lists, stack, reached)
        for output in range(len(totals)):
            own_totals = totals[output, start:]
            own_values = values[output]
            for row in range(len(reached)):
                own_totals[row] += own_values[reached[row]]


def _walk_tree(by_feature: Any, start: int, tables: Any, root: int, lists: Any, stack: Any, answers: Any) -> None:
    """Write the leaf of each row into `answers`.

    A split reads its rows from one of the two `lists`, and writes them to the other. `stack` holds the nodes that are
    yet to be visited, `waiting` deep, and a node's rows are `lists[side, first:beyond]`. Each split on the path from
    the root leaves at most one node waiting.
    """
    splits, sets, leaves = tables
    nodes, firsts, beyonds, sides = stack[0], stack[1], stack[2], stack[3]
    row_count = lists.shape[1]
    for index in range(row_count):
        lists[0, index] = index
    nodes[0], firsts[0], beyonds[0], sides[0] = root, 0, row_count, 0
    waiting = 1
    while waiting:
        waiting -= 1
        node, first, beyond, side = nodes[waiting], firsts[waiting], beyonds[waiting], sides[waiting]
        if node < 0:
            leaf = leaves[~node]
            for index in range(first, beyond):
                answers[lists[side, np.uint64(index)]] = leaf
            continue
        split = splits[node]
        rows = lists[side]
        sorted_rows = lists[1 - side]
        values = by_feature[split.feature, start:]
        sign = split.sign
        threshold = split.threshold
        front, last = np.uint64(first), np.uint64(beyond - 1)
        # True rows fill the range from its front, and false rows from its back. The next free slot at the back is
        # `last - index` beyond the one at the front, and the mask adds that only for a false row.
        if sign:
            for index in range(first, beyond):
                row = rows[np.uint64(index)]
                is_true = np.uint64(sign * values[row] <= threshold)
                sorted_rows[front + ((last - np.uint64(index)) & (is_true - np.uint64(1)))] = row
                front += is_true
        else:
            for index in range(first, beyond):
                row = rows[np.uint64(index)]
                is_true = np.uint64(sets[np.uint64(threshold), _slot_in_set(values[row], sets.shape[1])])
                sorted_rows[front + ((last - np.uint64(index)) & (is_true - np.uint64(1)))] = row
                front += is_true
        middle = np.int64(front)
        nodes[waiting], firsts[waiting], beyonds[waiting], sides[waiting] = split.true, first, middle, 1 - side
        waiting += middle > first
        nodes[waiting], firsts[waiting], beyonds[waiting], sides[waiting] = split.false, middle, beyond, 1 - side
        waiting += beyond > middle


def _slot_in_set(value: float, width: int) -> np.uint32:
    """Return where a row of `TreeTables.sets` has its answer for a value."""
    other = np.int32(width - 2)
    category = np.int32(value if (value >= 0) & (value < other) else other)
    return np.uint32((category if category == value else other) + (value != value))


def _walk_symmetric_tree(by_feature: Any, start: int, tables: Any, root: int, reached: Any) -> None:
    """Write the leaf of each row into `reached`. All rows meet the same splits, so several are tested at a time."""
    splits, _, leaves = tables
    reached[:] = 0
    node = root
    while node >= 0:
        split = splits[node]
        values = by_feature[split.feature, start:]
        sign = split.sign
        threshold = split.threshold
        for row in range(len(reached)):
            reached[row] = np.uint32(2 * reached[row] + (sign * values[row] <= threshold))
        node = split.false
    own_leaves = leaves[~node:]
    for row in range(len(reached)):
        reached[row] = own_leaves[reached[row]]
