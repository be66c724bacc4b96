"""Which engine runs a model's trees. The two give the same leaves, so it may change between chunks."""

import sys
import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchcredal.errors import ModelError, UsageError
from batchcredal.model.graph import Matrix
from batchcredal.vocabulary import TreeEngine

Answer = Callable[[Matrix], NDArray[Any]]

# What the compiled walk saves and costs, roughly, in seconds.
_SAVED_A_ROW_AND_TREE, _TO_IMPORT, _TO_READ_A_BYTE = 1.2e-8, 0.6, 5e-9
_COMPARED_ROWS = 64


def check_is_installed(engine: TreeEngine) -> None:
    if engine == "compiled" and find_spec("numba") is None:
        raise UsageError('trees = "compiled" needs the `fast` extra. Install it, or take the setting out.')


class Trees:
    """Threads may share one. `load_walk` gives what `stock` does, but compiled, or None if it cannot."""

    def __init__(
        self,
        tree_count: int,
        byte_count: int,
        stock: Answer,
        load_walk: Callable[[], Answer | None],
        engine: TreeEngine,
    ) -> None:
        self.in_use: TreeEngine = "onnxruntime"
        self._answer, self._is_forced = stock, engine == "compiled"
        self._load_walk = load_walk if engine != "onnxruntime" and find_spec("numba") else None
        self._tree_count, self._byte_count = tree_count, byte_count
        self._rows_seen, self._rows_expected, self._lock = 0, 0, threading.Lock()

    def expect(self, rows: int) -> None:
        """A table of unknown length changes over once it has proved long enough."""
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
            self._answer, self.in_use = compiled, "compiled"
