"""Finds the tensors of a graph that are sums of its trees, such as a booster's margins.

The compiled walk adds each tree's values to the sum at once, in the graph's own order and type. So it gives the same
bits as onnxruntime, and never holds the values of all the trees.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from batchcredal.model.operators import TREE_OPERATOR
from batchcredal.model.tree_tables import leaf_weights


@dataclass(frozen=True)
class TreeSum:
    """A tensor that is `earlier` plus a value that depends only on the leaf that a row reaches in `tree`."""

    tree: onnx.NodeProto
    values: NDArray[Any]  # for each leaf
    earlier: TreeSum | NDArray[Any] | None = None  # the sum so far, a constant, or nothing

    def unrolled(self) -> tuple[NDArray[Any] | None, list[TreeSum]]:
        """Return the constant from which the sum starts, if it has one, and each step from there."""
        steps = [self]
        while isinstance(earlier := steps[-1].earlier, TreeSum):
            steps.append(earlier)
        return earlier, steps[::-1]


def tree_sums(graph: onnx.GraphProto) -> dict[str, TreeSum]:
    """Return by name the sums that the rest of the graph reads. A lone tree is a sum of one.

    Trees that depend on other trees, as the last model of a stack does, count as the rest of the graph.
    """
    constants = {constant.name: constant for constant in graph.initializer}
    sums: dict[str, TreeSum] = {}
    after_trees = set[str]()
    needed = {output.name for output in graph.output}
    for node in graph.node:
        is_after_trees = not after_trees.isdisjoint(node.input)
        found = None
        if is_after_trees:
            found = _extended(node, sums, constants)
        elif node.op_type == TREE_OPERATOR:
            found = TreeSum(node, leaf_weights(node)[:, None])
        if found is None:
            needed.update(node.input)
        else:
            sums[node.output[0]] = found
        if is_after_trees or found is not None:
            after_trees.update(node.output)
    return {name: found for name, found in sums.items() if name in needed}


def _extended(node: onnx.NodeProto, sums: dict[str, TreeSum], constants: dict[str, Any]) -> TreeSum | None:
    """Return the sum that a node makes of earlier ones, or None if it does anything else."""
    inputs = [numpy_helper.to_array(constants[name]) if name in constants else sums.get(name) for name in node.input]
    match node.op_type, inputs:
        case "Cast", [TreeSum(tree, values, None)]:
            (to,) = (item.i for item in node.attribute if item.name == "to")
            return TreeSum(tree, values.astype(helper.tensor_dtype_to_np_dtype(to)))
        case "Reshape", [TreeSum(tree, values, None), np.ndarray() as shape]:
            return TreeSum(tree, values.ravel()) if shape.tolist() == [-1] and values.size == len(values) else None
        case "Gather", [np.ndarray() as table, TreeSum(tree, values, None)] if not node.attribute:
            return TreeSum(tree, table[values])
        case "Add", [np.ndarray() as start, TreeSum(tree, values, None)] if start.shape in ((), values.shape[1:]):
            return TreeSum(tree, values, start)
        case "Add", [TreeSum() as earlier, TreeSum(tree, values, None)]:
            is_alike = earlier.tree.input == tree.input and earlier.values.shape[1:] == values.shape[1:]
            return TreeSum(tree, values, earlier) if is_alike else None
    return None
