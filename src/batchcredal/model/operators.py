"""Counts the operators in an ONNX file, without the `onnx` package.

Every run needs to know whether its model has trees, and how many. onnxruntime does not tell, and `onnx` is slow to
import and would decode every split of every tree. So this module reads protobuf's wire format, in which a nested
message starts with its length and can be stepped over.
"""

from collections import Counter
from collections.abc import Iterator

TREE_OPERATOR = "TreeEnsemble"
# That operator's codes for two kinds of split: "value <= threshold", and "value is in a set".
BRANCH_LEQ = 0
BRANCH_MEMBER = 6

# The numbers of the fields in onnx.proto, each named for its message and its field.
_MODEL_GRAPH = 7
_MODEL_FUNCTIONS = 25
_FUNCTION_NODE = 7
_GRAPH_NODE = 1
_NODE_OP_TYPE = 4
_NODE_ATTRIBUTE = 5
_ATTRIBUTE_GRAPH = 6

# Protobuf's wire types, which say how the length of a field is found.
_VARINT = 0
_LENGTH_PREFIXED = 2
_FIXED_LENGTHS = {1: 8, 5: 4}

_OPERATORS_WITH_SUBGRAPHS = {"If", "Loop", "Scan", "SequenceMap"}


def count_operators(content: bytes) -> Counter[str]:
    """Count the nodes of each operator, in subgraphs and functions too. The file must be one that onnxruntime loads."""
    model = memoryview(content)
    nodes = [*_fields(model, _MODEL_GRAPH, _GRAPH_NODE), *_fields(model, _MODEL_FUNCTIONS, _FUNCTION_NODE)]
    counts = Counter[str]()
    while nodes:
        node = nodes.pop()
        operator = str(next(_fields(node, _NODE_OP_TYPE)), "utf-8")
        counts[operator] += 1
        if operator in _OPERATORS_WITH_SUBGRAPHS:
            nodes += _fields(node, _NODE_ATTRIBUTE, _ATTRIBUTE_GRAPH, _GRAPH_NODE)
    return counts


def _fields(message: memoryview, number: int, *inner_numbers: int) -> Iterator[memoryview]:
    """Yield the bytes of each string or message that a path of field numbers leads to, without copying them."""
    position = 0
    while position < len(message):
        tag, position = _read_varint(message, position)
        field_number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, position = _read_varint(message, position)
        elif wire_type == _LENGTH_PREFIXED:
            length, start = _read_varint(message, position)
            position = start + length
            if field_number == number:
                field = message[start:position]
                yield from _fields(field, *inner_numbers) if inner_numbers else [field]
        else:
            position += _FIXED_LENGTHS[wire_type]


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    """Return an integer and the position after it. Each byte holds seven bits, and its top bit says "more follow"."""
    value = shift = 0
    while (byte := message[position]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
        position += 1
    return value | byte << shift, position + 1
