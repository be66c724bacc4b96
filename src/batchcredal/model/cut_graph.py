"""Runs the trees inside a member's graph, such as a booster's, with the compiled walk.

The graph is cut at its tree nodes. onnxruntime runs the parts before and after them.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx
from onnx.utils import Extractor

from batchcredal.decide.grid import Floats
from batchcredal.model.graph import Graph, Matrix, Session
from batchcredal.model.operators import TREE_OPERATOR
from batchcredal.model.tree_tables import TreeTables, read_trees
from batchcredal.model.walk import walk

# Every tree's value for a block of rows is in memory at once. So a block has about this many values (rows times trees),
# unless that would leave it fewer than the least number of rows.
_BLOCK_VALUES = 2**22
_LEAST_ROWS = 1024


@dataclass(frozen=True)
class CutGraph:
    """A graph in three stages: the nodes before its trees, the trees, and the nodes after. It runs like a `Graph`."""

    whole: Graph
    before: Session
    after: Session
    # For each tensor that trees read, by its name: those trees, and the names of their output tensors.
    trees: dict[str, tuple[TreeTables, list[str]]]

    def run(self, output: str, values: Matrix) -> Floats:
        step = max(_LEAST_ROWS, _BLOCK_VALUES // sum(len(names) for _, names in self.trees.values()))
        blocks = (values[start : start + step] for start in range(0, len(values), step))
        return np.concatenate([self._run_block(output, block) for block in blocks])

    def _run_block(self, output: str, values: Matrix) -> Floats:
        given = self.whole.given(values)
        for columns, (tables, names) in zip(self.before.run(list(self.trees), given), self.trees.values(), strict=True):
            given |= zip(names, walk(tables, columns).T[:, :, None], strict=True)
        return np.asarray(self.after.run([output], given)[0])


def cut_at_trees(whole: Graph, content: bytes) -> CutGraph | None:
    """Cut a graph at its trees, or return None if it has none, or any that the compiled walk cannot run.

    A user's own ONNX file may have such trees. A graph with subgraphs is not cut either.
    """
    model = onnx.load_model_from_string(content)
    by_columns = defaultdict(list)
    graph = model.graph
    for node in graph.node:
        if node.op_type == TREE_OPERATOR:
            by_columns[node.input[0]].append(node)
    if not by_columns or any(item.HasField("g") for node in graph.node for item in node.attribute):
        return None
    features = whole.input_name
    values = {name: [node.output[0] for node in own] for name, own in by_columns.items()}
    try:
        for name, nodes in by_columns.items():
            kind = {item.name: item for item in nodes[0].attribute}["nodes_splits"].t.data_type
            graph.value_info.extend(
                onnx.helper.make_tensor_value_info(cut, kind, None) for cut in [name, *values[name]]
            )
        extractor = Extractor(model)
        before = Session(extractor.extract_model([features], list(by_columns)).SerializeToString())
        examples = before.run(list(by_columns), whole.given(np.zeros((1, whole.input_shape[1]))))
        trees = {
            name: (read_trees(nodes, example.shape[1]), values[name])
            for (name, nodes), example in zip(by_columns.items(), examples, strict=True)
        }
        inputs = [features, *(name for names in values.values() for name in names)]
        return CutGraph(
            whole, before, Session(extractor.extract_model(inputs, whole.outputs).SerializeToString()), trees
        )
    except (KeyError, IndexError, ValueError):
        return None
