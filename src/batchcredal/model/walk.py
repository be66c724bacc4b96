"""The compiled tree walk of the `fast` extra. It gives the leaves that onnxruntime gives.

A row's path through a tree is a chain of branches that no processor can predict. So the rows go through a tree
together: each split partitions its rows into two sides by arithmetic on their positions, with no branch that depends on
a value.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchcredal.model.code_cache import compiled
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
    for start, stop in pairwise(np.linspace(0, row_count, -(-row_count // _BLOCK_ROWS) + 1).astype(int)):
        _walk_block(by_feature, start, stop, trees.splits, trees.leaves, trees.roots, trees.most_splits, by_tree)
    return by_tree[:, :row_count].T


@compiled
def _walk_block(
    by_feature: Any, start: int, stop: int, splits: Any, leaves: Any, roots: Any, most_splits: int, by_tree: Any
) -> None:
    """Send the rows from `start` to `stop` through every tree, and write their leaves' values into `by_tree`.

    Indices are unsigned in the inner loops, which spares numba's test for a negative one.
    """
    row_count = stop - start
    lists = np.empty((2, row_count), dtype=np.uint16)  # a split reads its rows from one, and writes them to the other
    # This is a stack of the nodes that are yet to be visited, `waiting` deep. A node's rows are
    # `lists[side, first:beyond]`. Each split on the path from the root leaves at most one node waiting.
    nodes, firsts, beyonds, sides = np.empty((4, most_splits + 2), dtype=np.int64)
    for tree in range(len(roots)):
        answers = by_tree[tree, start:]
        waiting = 1
        for index in range(row_count):
            lists[0, index] = index
        nodes[0], firsts[0], beyonds[0], sides[0] = roots[tree], 0, row_count, 0
        while waiting:
            waiting -= 1
            node, first, beyond, side = nodes[waiting], firsts[waiting], beyonds[waiting], sides[waiting]
            rows = lists[side]
            if node < 0:
                leaf = leaves[~node]
                for index in range(first, beyond):
                    answers[rows[np.uint64(index)]] = leaf
                continue
            split = splits[node]
            sorted_rows = lists[1 - side]
            values = by_feature[split.feature, start:]
            sign = split.sign
            threshold = split.threshold
            front, last = np.uint64(first), np.uint64(beyond - 1)
            for index in range(first, beyond):
                row = rows[np.uint64(index)]
                is_true = np.uint64(sign * values[row] <= threshold)
                # True rows fill the range from its front, and false rows from its back. The next free slot at the back
                # is `last - index` beyond the one at the front, and the mask adds that only for a false row.
                sorted_rows[front + ((last - np.uint64(index)) & (is_true - np.uint64(1)))] = row
                front += is_true
            middle = np.int64(front)
            nodes[waiting], firsts[waiting], beyonds[waiting], sides[waiting] = split.true, first, middle, 1 - side
            waiting += middle > first
            nodes[waiting], firsts[waiting], beyonds[waiting], sides[waiting] = split.false, middle, beyond, 1 - side
            waiting += beyond > middle
