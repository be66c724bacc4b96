"""Running a model's ONNX graph."""

import os

import numpy as np
from numpy.typing import NDArray

from batchcredal.decide.members import Distributions
from batchcredal.errors import ModelError

# onnxruntime reads this as it loads, and otherwise reports usage to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the caller loaded it first

FEATURES_INPUT = "features"  # float32 [rows, features], NaN where missing
ANSWERS_OUTPUT = "answers"  # int32 [rows, members], rows of the next
DISTRIBUTIONS_OUTPUT = "distributions"  # float64 [distributions, classes]


class Graph:
    """An inference session, safe to share between threads."""

    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # chunks run in parallel instead
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
            one_row = np.zeros((1, self._session.get_inputs()[0].shape[1]), dtype=np.float32)
            (table,) = self._session.run([DISTRIBUTIONS_OUTPUT], {FEATURES_INPUT: one_row})
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise ModelError(f"onnxruntime {onnxruntime.__version__} cannot run the model: {error}") from error
        self.distributions = Distributions(table)

    def answers(self, features: NDArray[np.float32]) -> NDArray[np.int32]:
        """[rows, features] -> [rows, members]"""
        (answers,) = self._session.run([ANSWERS_OUTPUT], {FEATURES_INPUT: features})
        return np.asarray(answers)
