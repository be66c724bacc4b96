"""A tensor of a graph that behaves like a numpy array, so that a formula can be written in numpy's notation.

A user's own function, as in a FunctionTransformer, is converted by calling it with one. Whatever a `Tensor` cannot do
raises an error, so no function is ever converted in part.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from batchcredal.export.nodes.builder import GraphBuilder


class Accuracy(IntEnum):
    """How near a graph's values are to the original library's. It matters wherever they meet a threshold."""

    EXACT = 0
    CLOSE = 1  # They may differ in the last bits of a float64.
    ROUGH = 2  # They may differ in the last bits of a float32.


@dataclass(frozen=True, eq=False)
class Tensor(NDArrayOperatorsMixin):
    """A matrix of float64, or of booleans, with a row for each row of the table."""

    graph: GraphBuilder
    name: str
    accuracy: Accuracy = Accuracy.EXACT
    is_mask: bool = False

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Tensor:
        name = ufunc.__name__
        # `x += 1` passes x as `out`, and then takes the result for x.
        if method == "__call__" and options.keys() <= {"out"}:
            if name in _JUMPING and max(_accuracies(inputs)) > Accuracy.EXACT:
                raise TypeError(f"{name} of an inexact value could fall on the wrong side")
            if name in _BITWISE and not all(getattr(value, "is_mask", True) for value in inputs):
                raise TypeError("operations on the bits of numbers are not supported")
            if name in _FORMULAS:
                return _FORMULAS[name](*inputs)
            if name in _OPERATORS:
                return self.node(_OPERATORS[name], *inputs)
        raise TypeError(f"numpy's {name} is not supported")

    def __array_function__(self, function: Callable[..., Any], types: Any, inputs: Any, options: Any) -> Tensor:
        if function is np.where:
            return self.node("Where", *inputs)
        if function is np.clip:
            return self.clip(*inputs[1:], **options)
        raise TypeError(f"numpy's {function.__name__} is not supported")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("it needs the whole array")

    def __getitem__(self, _: Any) -> Any:
        raise TypeError("it picks rows or columns")

    def __bool__(self) -> bool:
        raise TypeError("it chooses what to do by the values")

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Add a node of this graph, whose inputs are tensors or constants."""
        mask_count = {"And": 2, "Or": 2, "Not": 1, "Where": 1}.get(operator, 0)  # how many of the inputs are masks
        names = [self._name_of(value, number < mask_count) for number, value in enumerate(inputs)]
        accuracy = max(*_accuracies(inputs), Accuracy.CLOSE if operator in _INEXACT else Accuracy.EXACT)
        return Tensor(self.graph, self.graph.add(operator, *names, **attributes), accuracy, operator in _GIVING_MASKS)

    def clip(self, min: Any = None, max: Any = None, **named: Any) -> Tensor:
        """Clip as numpy or pandas does. They have three pairs of names for the limits between them."""
        low, high = named.pop("a_min", named.pop("lower", min)), named.pop("a_max", named.pop("upper", max))
        if named:
            raise TypeError(f"clip's {next(iter(named))} is not supported")
        raised = self if low is None else _greater(self, low)
        return raised if high is None else _lesser(raised, high)

    def astype(self, kind: Any) -> Tensor:
        if not (np.dtype(kind) == np.float64 or (self.is_mask and np.dtype(kind).kind in "iuf")):
            raise TypeError(f"a cast to {np.dtype(kind)} is not supported")
        return Tensor(self.graph, self._name_of(self, False), self.accuracy)

    def fillna(self, value: Any) -> Tensor:
        if not isinstance(value, Real):
            raise TypeError("fillna is supported only with one number")
        return self.node("Where", self.isna(), value, self)

    def isna(self) -> Tensor:
        return self.node("IsNaN", self)

    def copy(self) -> Tensor:
        """A tensor never changes, and stands for any container. So it is its own copy, array and dense form."""
        return self

    to_numpy = toarray = copy
    values = property(copy)

    def in_float32(self) -> Tensor:
        """Round to the nearest float32. After each of +, -, * and /, that gives what float32 arithmetic gives."""
        return replace(self, name=self.graph.cast(self.graph.cast(self.name, np.float32), np.float64))

    def columns(self, wanted: Sequence[int]) -> Tensor:
        return replace(self, name=self.graph.add("Gather", self.name, self._indices(wanted), axis=1))

    def placed(self, positions: Sequence[int], class_count: int) -> Tensor:
        return replace(self, name=self.graph.placed(self.name, positions, class_count))

    def reduced(self, operator: str) -> Tensor:
        """Reduce each row to one column, with an operator such as ReduceSum."""
        numbers = self._name_of(self, False)
        accuracy = max(self.accuracy, Accuracy.CLOSE if operator in _INEXACT and not self.is_mask else Accuracy.EXACT)
        return Tensor(self.graph, self.graph.add(operator, numbers, self._indices([1])), accuracy)

    def picking(self, table: Any) -> Tensor:
        """Take these values as indices into a flat table of constants."""
        indices = self.graph.cast(self.name, np.int64)
        return replace(self, name=self.graph.add("Gather", self._name_of(np.ravel(table), False), indices))

    def at_best(self, accuracy: Accuracy) -> Tensor:
        return replace(self, accuracy=max(self.accuracy, accuracy))

    def _indices(self, values: Sequence[int]) -> str:
        return self.graph.constant(np.array(values, dtype=np.int64))

    def _name_of(self, value: Any, as_mask: bool) -> str:
        if not isinstance(value, Tensor):
            return self.graph.constant(np.asarray(value, dtype=bool if as_mask else np.float64))
        return value.name if value.is_mask == as_mask else self.graph.cast(value.name, bool if as_mask else np.float64)


def joined(parts: Sequence[Tensor], axis: int = 1) -> Tensor:
    """Put tensors side by side."""
    return parts[0].node("Concat", *parts, axis=axis)


def _accuracies(values: Sequence[Any]) -> list[Accuracy]:
    return [value.accuracy for value in values if isinstance(value, Tensor)]


def _node(operator: str, *inputs: Any) -> Tensor:
    return next(value for value in inputs if isinstance(value, Tensor)).node(operator, *inputs)


def _greater(first: Any, second: Any) -> Tensor:
    """Give the greater of two values, or NaN if either is. ONNX's Max does not promise that."""
    return _node("Where", _node("Greater", first, second) | np.isnan(first), first, second)


def _lesser(first: Any, second: Any) -> Tensor:
    return _node("Where", _node("Less", first, second) | np.isnan(first), first, second)


def _log1p(x: Tensor) -> Tensor:
    """ONNX has no log1p. The ratio makes up for what is lost in rounding 1 + x, which is Kahan's remedy."""
    rounded = x + 1
    return _node("Where", _node("Equal", rounded, 1), x, np.log(rounded) * (x / (rounded - 1)))


def _expm1(x: Tensor) -> Tensor:
    """ONNX has no expm1. Near 0, the ratio makes up for what is lost in rounding exp(x)."""
    rounded: Any = np.exp(x)
    near_zero = _node("Where", _node("Equal", rounded, 1), x, (rounded - 1) * (x / np.log(rounded)))
    return _node("Where", _node("Less", abs(x), 1), near_zero, rounded - 1)


_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "fabs": "Abs",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "cos": "Cos",
    "tanh": "Tanh",
    "floor": "Floor",
    "ceil": "Ceil",
    "rint": "Round",
    "isnan": "IsNaN",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
}
_FORMULAS: dict[str, Callable[..., Any]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": lambda x: np.log(x) / np.log(2),
    "log10": lambda x: np.log(x) / np.log(10),
    "square": lambda x: x * x,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "arcsinh": lambda x: np.sign(x) * np.log1p(abs(x) + x * x / (1 + np.sqrt(1 + x * x))),
    "sign": lambda x: _node("Where", np.isnan(x), x, _node("Sign", x)),
    "not_equal": lambda x, y: ~(x == y),
    "maximum": _greater,
    "minimum": _lesser,
}
# These are not rounded in one fixed way, or add in no fixed order, so their last bit depends on the library.
_INEXACT = {"Pow", "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Softmax", "Gemm", "ReduceSum"}
# For these, a difference in the last bit of the input can make a large one in the result.
_JUMPING = {"floor", "ceil", "rint", "equal", "less", "less_equal", "greater", "greater_equal"}
_BITWISE = {"bitwise_and", "bitwise_or", "invert"}  # On masks these are the logical operators.
_GIVING_MASKS = {"IsNaN", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Not"}
