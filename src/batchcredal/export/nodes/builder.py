"""Build an ONNX graph node by node, and serialize it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from batchcredal.errors import ModelError
from batchcredal.model.ensemble import FEATURES_INPUT

# The versions are fixed, because onnx's defaults are newer than onnxruntime accepts.
OPSET = 21
_OPSETS = {"": OPSET, "ai.onnx.ml": 5}
_IR_VERSION = 10
# An ONNX file is one protobuf message, which holds at most 2 GiB. This stays 1 MiB below that.
_MOST_BYTES = 2**31 - 2**20


class GraphBuilder:
    """Collects a graph's nodes and constants. Methods take tensors by name, and return the name of their result."""

    def __init__(self, prefix: str = "") -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = prefix

    def add(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"{self._prefix}{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, name: str | None = None) -> str:
        name = name or f"{self._prefix}constant_{len(self.constants)}"
        array = np.asarray(value)
        check_fits_a_file(array.nbytes)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def cast(self, values: str, kind: DTypeLike, output: str | None = None) -> str:
        return self.add("Cast", values, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)), output=output)

    def reshape(self, values: str, shape: Sequence[int], output: str | None = None) -> str:
        return self.add("Reshape", values, self.constant(np.array(shape, dtype=np.int64)), output=output)

    def columns(self, values: str, wanted: Sequence[int], width: int) -> str:
        """Select the wanted columns of a tensor that has `width` columns."""
        is_all = list(wanted) == list(range(width))
        return values if is_all else self.add("Gather", values, self.constant(np.array(wanted)), axis=1)

    def looked_up(self, keys: str, known: NDArray[np.int64]) -> str:
        """Give the index of each int64 key among the known ones, or their number for a key that is not one."""
        return self.add(
            "LabelEncoder",
            keys,
            domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(known),
            values_tensor=numpy_helper.from_array(np.arange(len(known))),
            default_tensor=numpy_helper.from_array(np.array([len(known)])),
        )

    def placed(self, probabilities: str, positions: Sequence[int], class_count: int) -> str:
        """Widen [rows, a member's classes] to [rows, all classes], with 0 for the classes that it never saw."""
        if list(positions) == list(range(class_count)):
            return probabilities
        return self.add("MatMul", probabilities, self.constant(np.eye(class_count)[list(positions)]))

    def both_classes(self, second: str) -> str:
        """Turn the second class's probability, [rows, 1], into the probabilities of both classes, [rows, 2]."""
        return self.add("Concat", self.add("Sub", self.constant(1.0), second), second, axis=1)

    def serialize(
        self, input_type: DTypeLike, width: int, outputs: Mapping[str, tuple[DTypeLike, Sequence[int | str]]]
    ) -> bytes:
        """Return the ONNX file. Its input is [rows, width], and `outputs` has each output's type and shape."""
        inputs = [tensor(FEATURES_INPUT, input_type, ["rows", width])]
        described = [tensor(name, *description) for name, description in outputs.items()]
        model = helper.make_model(
            helper.make_graph(self.nodes, "batchcredal", inputs, described, self.constants),
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="batchcredal",
        )
        return serialized(model)


def tensor(name: str, kind: DTypeLike, shape: Sequence[int | str]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)


def serialized(model: ModelProto) -> bytes:
    parts: list[NodeProto | TensorProto] = [*model.graph.node, *model.graph.initializer]
    check_fits_a_file(sum(part.ByteSize() for part in parts))
    return bytes(model.SerializeToString())


def check_fits_a_file(byte_count: int) -> None:
    if byte_count > _MOST_BYTES:
        raise ModelError(
            f"One graph would need {byte_count / 1e9:.1f} GB, and an ONNX file holds 2. Use a smaller model."
        )
