"""Runs the trees inside a member's graph, such as a booster's, with the compiled walk.

The graph is cut around its sums of trees. onnxruntime runs the parts before and after them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.utils import Extractor

from batchcredal.decide.grid import Floats
from batchcredal.model.graph import Graph, Matrix, Session
from batchcredal.model.tree_sums import TreeSum, tree_sums
from batchcredal.model.tree_tables import TreeTables, leaf_weights, read_trees
from batchcredal.model.walk import add_leaves

# The trees' columns and sums for a block of rows are about this many values, so that they stay in the processor's
# cache. But a split is quick only if many rows reach it, so a block has at least the second number of rows, unless all
# the trees are symmetric.
_BLOCK_VALUES = 2**18
_LEAST_ROWS = 2048


class _CompiledSum:
    """A `TreeSum` in the form that the walk takes. `width` is the number of columns that its trees read."""

    def __init__(self, found: TreeSum, width: int) -> None:
        start, steps = found.unrolled()
        values = np.concatenate([step.values for step in steps])
        ends = np.cumsum([len(step.values) for step in steps])
        leaves = np.split(np.arange(len(values), dtype=np.uint32), ends[:-1])
        self.columns = found.tree.input[0]
        self._column_type = leaf_weights(found.tree).dtype
        self._trees: TreeTables = read_trees([step.tree for step in steps], leaves, width)
        self._row_shape = values.shape[1:]
        self._values = np.ascontiguousarray(values.reshape(len(values), -1).T)
        self._start = 0 if start is None else start.reshape(-1, 1)
        self.width = len(self._values)
        self.least_rows = 1 if self._trees.is_symmetric.all() else _LEAST_ROWS

    def run(self, by_feature: Matrix) -> NDArray[Any]:
        totals = np.full((self.width, by_feature.shape[1]), self._start, dtype=self._values.dtype)
        add_leaves(self._trees, np.ascontiguousarray(by_feature, self._column_type), self._values, totals)
        return np.ascontiguousarray(totals.T).reshape(-1, *self._row_shape)


@dataclass(frozen=True)
class CutGraph:
    """A graph in three stages: the nodes before its trees, the trees, and the nodes after. It runs like a `Graph`."""

    whole: Graph
    before: Session  # It gives each tensor that the trees read, as [features, rows].
    columns: list[str]  # the names of those tensors
    after: Session
    sums: dict[str, _CompiledSum]  # by the name of the tensor
    block_rows: int

    def run(self, output: str, values: Matrix) -> Floats:
        blocks = np.array_split(values, -(-len(values) // self.block_rows))
        return np.concatenate([self._run_block(output, block) for block in blocks])

    def _run_block(self, output: str, values: Matrix) -> Floats:
        given = self.whole.given(values)
        by_feature = dict(zip(self.columns, self.before.run(self.before.outputs, given), strict=True))
        given |= {name: own.run(by_feature[own.columns]) for name, own in self.sums.items()}
        return np.asarray(self.after.run([output], given)[0])


def cut_at_trees(whole: Graph, content: bytes) -> CutGraph | None:
    """Cut a graph at its trees, or return None if it has none, or any that the compiled walk cannot run.

    A user's own ONNX file may have such trees. A graph with subgraphs is not cut either.
    """
    model = onnx.load_model_from_string(content)
    graph = model.graph
    if any(item.HasField("g") for node in graph.node for item in node.attribute):
        return None
    try:
        if not (sums := tree_sums(graph)):
            return None
        read = list(dict.fromkeys(found.tree.input[0] for found in sums.values()))
        turned = [_transposed(graph, name) for name in read]
        graph.value_info.extend(map(onnx.helper.make_empty_tensor_value_info, turned))
        for name, found in sums.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(found.values.dtype)
            graph.value_info.append(onnx.helper.make_tensor_value_info(name, kind, None))
        extractor = Extractor(model)
        before = Session(extractor.extract_model([whole.input_name], turned).SerializeToString())
        after = Session(extractor.extract_model([whole.input_name, *sums], whole.outputs).SerializeToString())
        examples = before.run(turned, whole.given(np.zeros((1, whole.input_shape[1]))))
        widths = dict(zip(read, map(len, examples), strict=True))
        compiled = {name: _CompiledSum(found, widths[found.tree.input[0]]) for name, found in sums.items()}
    except KeyError, IndexError, ValueError:
        return None
    row_values = sum(widths.values()) + sum(own.width for own in compiled.values())
    block_rows = max(_BLOCK_VALUES // row_values, *(own.least_rows for own in compiled.values()))
    return CutGraph(whole, before, read, after, compiled, block_rows)


def _transposed(graph: onnx.GraphProto, name: str) -> str:
    """Return the name of a matrix's transpose, perhaps before a cast. If the graph lacks it, a node is added."""
    makers = {output: node for node in graph.node for output in node.output}
    uncast = makers[name].input[0] if name in makers and makers[name].op_type == "Cast" else name
    if uncast in makers and makers[uncast].op_type == "Transpose" and not makers[uncast].attribute:
        return str(makers[uncast].input[0])
    graph.node.append(onnx.helper.make_node("Transpose", [name], [f"{name}, transposed"]))
    return f"{name}, transposed"
