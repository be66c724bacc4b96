"""Running one ONNX graph."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchcredal.errors import ModelError

# onnxruntime reads this as it loads, and otherwise reports usage to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the caller loaded it first

Matrix = NDArray[np.floating]

_INPUT_TYPES = {"tensor(float16)": np.float16, "tensor(float)": np.float32, "tensor(double)": np.float64}


class Session:
    """An onnxruntime session that runs on one thread and raises ModelError. Threads may share one.

    With `reuses_memory`, it keeps the memory of its largest run for later ones.
    """

    def __init__(self, content: bytes, reuses_memory: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # chunks run in parallel instead
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False
        options.enable_cpu_mem_arena = reuses_memory
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise _cannot_run(error) from error
        self.inputs = self._session.get_inputs()
        self.outputs = [output.name for output in self._session.get_outputs()]

    def run(self, outputs: Sequence[str], given: Mapping[str, Matrix]) -> Any:
        try:
            return self._session.run(outputs, given)
        except Exception as error:
            raise _cannot_run(error) from error


class Graph:
    """An ONNX graph that takes exactly one input, of floats."""

    def __init__(self, content: bytes, reuses_memory: bool = False) -> None:
        self._session = Session(content, reuses_memory)
        inputs = self._session.inputs
        self.outputs = self._session.outputs
        if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES:
            seen = ", ".join(f"{given.name}: {given.type}" for given in inputs)
            raise ModelError(f"The graph must have one input of floats, but it has ({seen}). Export it with one.")
        self.input_name = inputs[0].name
        self.input_shape = inputs[0].shape
        self.input_type = _INPUT_TYPES[inputs[0].type]

    def given(self, values: Matrix) -> dict[str, Matrix]:
        """Return the values as a session takes them: under the input's name, contiguous, and of its type."""
        return {self.input_name: np.ascontiguousarray(values, self.input_type)}

    def run(self, output: str, values: Matrix) -> Any:
        return self._session.run([output], self.given(values))[0]

    def run_all(self, values: Matrix) -> dict[str, Any]:
        return dict(zip(self.outputs, self._session.run(self.outputs, self.given(values)), strict=True))


def _cannot_run(error: Exception) -> ModelError:
    return ModelError(f"onnxruntime {onnxruntime.__version__} cannot run the model: {error}")
