"""Give an ONNX graph that another tool wrote the input and output that a model directory uses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, compose, helper

from batchcredal.export.nodes.builder import GraphBuilder, serialized, tensor
from batchcredal.model.ensemble import FEATURES_INPUT, PROBABILITIES_OUTPUT

# Every name in the other tool's graph gets this prefix, so that none clashes with a name that is added here.
_THEIRS = "source/"


@dataclass(frozen=True)
class Reading:
    """Which columns a classifier takes, and how its output maps to [rows, members, classes]."""

    width: int  # the number of columns in the graph's input
    columns: Sequence[int]  # the input columns that the classifier sees
    class_count: int
    positions: Sequence[int]  # where each of the classifier's classes is among all the model's classes
    output: str = ""  # the name of the tensor to read
    member_count: int = 1
    members_first: bool = False  # the output is [members, rows, classes]
    second_class_only: bool = False  # there are two classes, and the output has one number, for the second
    logits: bool = False


def wrapped(model: ModelProto, reading: Reading) -> bytes:
    """Return the model with nodes added around it, so that it takes `features` and gives `probabilities`.

    The added operators mean the same in every opset, so the graph keeps the opset that it was written for.
    """
    model = compose.add_prefix(model, _THEIRS)
    graph = model.graph
    constants = {constant.name for constant in graph.initializer}
    (given,) = [given for given in graph.input if given.name not in constants]
    input_type = helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type)
    row_shape = [axis.dim_value for axis in given.type.tensor_type.shape.dim[1:]]

    before = GraphBuilder("before/")
    columns = before.cast(before.columns(FEATURES_INPUT, reading.columns, reading.width), input_type)
    before.reshape(columns, [-1, *(row_shape if row_shape and all(row_shape) else [len(reading.columns)])], given.name)

    after = GraphBuilder("after/")
    values = after.cast(_THEIRS + reading.output, np.float64)
    if reading.members_first:
        values = after.add("Transpose", values, perm=[1, 0, 2])
    values = after.reshape(values, [-1, 1 if reading.second_class_only else len(reading.positions)])
    if reading.second_class_only:
        values = (
            after.add("Concat", after.add("Sub", values, values), values, axis=1)
            if reading.logits
            else after.both_classes(values)
        )
    if reading.logits:
        values = after.cast(after.add("Softmax", after.cast(values, np.float32)), np.float64)  # old opsets lack float64
    shape = [reading.member_count, reading.class_count]
    after.reshape(after.placed(values, reading.positions, reading.class_count), [-1, *shape], PROBABILITIES_OUTPUT)

    nodes = [*before.nodes, *(node for node in graph.node if node.op_type != "ZipMap"), *after.nodes]
    inputs = [tensor(FEATURES_INPUT, np.result_type(input_type, np.float32), ["rows", reading.width])]
    outputs = [tensor(PROBABILITIES_OUTPUT, np.float64, ["rows", *shape])]
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, inputs, outputs, [*graph.initializer, *before.constants, *after.constants])
    )
    model.ir_version = max(model.ir_version, 4)  # in earlier versions, constants had to be inputs too
    if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 13))
    return serialized(model)
