"""Chooses the engine that runs a model's trees: onnxruntime, or the compiled walk.

The two give the same leaves, so the engine may change between chunks.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchcredal.errors import ModelError
from batchcredal.model.graph import Matrix
from batchcredal.vocabulary import TreeEngine

Answer = Callable[[Matrix], NDArray[Any]]

# Rough times in seconds, which decide whether the compiled walk is worth loading.
_SAVED_A_ROW_AND_TREE = 1.2e-8  # what it saves on one row in one tree
_TO_IMPORT = 0.1  # what importing it costs, nearly all of which is for the package onnx
_TO_READ_A_BYTE = 5e-9  # what reading the trees costs, for each byte of the graphs

_COMPARED_ROWS = 64  # the two engines must agree on this many rows before the walk takes over


class Trees:
    """Runs a model's trees in onnxruntime, and changes to the compiled walk once that is asked for or will pay.

    `stock` gives the answers through onnxruntime. `load_walk` returns a compiled function that gives the same answers,
    or None if the walk cannot run these trees. `byte_count` is the size of the graphs. Threads may share one instance.
    """

    def __init__(
        self,
        tree_count: int,
        byte_count: int,
        stock: Answer,
        load_walk: Callable[[], Answer | None],
        engine: TreeEngine,
    ) -> None:
        self.in_use: TreeEngine = "onnxruntime"
        self._answer = stock
        self._is_forced = engine == "compiled"
        self._load_walk = load_walk if engine != "onnxruntime" else None
        self._tree_count = tree_count
        self._byte_count = byte_count
        self._rows_seen = 0
        self._rows_expected = 0
        self._lock = threading.Lock()

    def expect(self, rows: int) -> None:
        """Note how many more rows are coming. Without this, the engine changes only after enough rows have passed."""
        self._rows_expected = self._rows_seen + rows

    def answers(self, columns: Matrix) -> NDArray[Any]:
        self._rows_seen += len(columns)
        # While one thread loads the walk, the others would only compete with it for the interpreter.
        with self._lock:
            if self._load_walk is not None and (self._is_forced or self._is_worth_loading()):
                self._change_to(self._load_walk(), columns[:_COMPARED_ROWS])
                self._load_walk = None
        return self._answer(columns)

    def _is_worth_loading(self) -> bool:
        cost = _TO_READ_A_BYTE * self._byte_count + _TO_IMPORT * ("batchcredal.model.walk" not in sys.modules)
        return max(self._rows_seen, self._rows_expected) * self._tree_count * _SAVED_A_ROW_AND_TREE >= cost

    def _change_to(self, compiled: Answer | None, sample: Matrix) -> None:
        if compiled is not None:
            if not np.array_equal(compiled(sample), self._answer(sample), equal_nan=True):
                raise ModelError("The model's graph does more than its trees. Export it again.")
            self._answer = compiled
            self.in_use = "compiled"
