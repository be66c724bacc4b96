"""Which engine runs a forest's trees. The two give the same leaves, so it may change between chunks."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from batchcredal.choices import TreeEngine
from batchcredal.decide.members import Ids
from batchcredal.errors import ModelError, UsageError
from batchcredal.model.graph import Graph, Matrix

ANSWERS_OUTPUT = "answers"  # integers [rows, members], rows of the next
DISTRIBUTIONS_OUTPUT = "distributions"  # float64 [distributions, classes]

# What the compiled walk saves and costs, roughly, in seconds.
_SAVED_A_ROW_AND_TREE, _TO_IMPORT, _TO_READ_A_BYTE = 1.2e-8, 0.6, 5e-9
_COMPARED_ROWS = 64


def check_is_installed(engine: TreeEngine) -> None:
    if engine == "compiled" and find_spec("numba") is None:
        raise UsageError('trees = "compiled" needs the `fast` extra. Install it, or take the setting out.')


class Trees:
    """Threads may share one."""

    def __init__(self, graph: Graph, content: bytes, engine: TreeEngine) -> None:
        self._graph, self._width = graph, int(graph.input_shape[1])
        nothing = np.zeros((1, self._width))
        self.distributions = np.asarray(graph.run(DISTRIBUTIONS_OUTPUT, nothing))
        self._tree_count = graph.run(ANSWERS_OUTPUT, nothing).shape[1]
        self._engine: TreeEngine = "onnxruntime" if engine == "auto" and find_spec("numba") is None else engine
        self._content = b"" if self._engine == "onnxruntime" else content
        self._walk: Callable[[Matrix], Ids] | None = None
        self._rows_seen, self._rows_expected, self._lock = 0, 0, threading.Lock()

    @property
    def in_use(self) -> TreeEngine:
        return "onnxruntime" if self._walk is None else "compiled"

    def expect(self, rows: int) -> None:
        """A table of unknown length changes over once it has proved long enough."""
        self._rows_expected = self._rows_seen + rows

    def answers(self, columns: Matrix) -> Ids:
        self._rows_seen += len(columns)
        # While one thread loads the walk, the others would only compete with it for the interpreter.
        with self._lock:
            if self._walk is None and self._is_worth_loading():
                self._walk, self._content = self._load_walk(columns[:_COMPARED_ROWS]), b""
        return self._walk(columns) if self._walk else np.asarray(self._graph.run(ANSWERS_OUTPUT, columns))

    def _is_worth_loading(self) -> bool:
        if self._engine != "auto":
            return self._engine == "compiled"
        cost = _TO_READ_A_BYTE * len(self._content) + _TO_IMPORT * ("batchcredal.model.walk" not in sys.modules)
        return bool(max(self._rows_seen, self._rows_expected) * self._tree_count * _SAVED_A_ROW_AND_TREE >= cost)

    def _load_walk(self, sample: Matrix) -> Callable[[Matrix], Ids]:
        from batchcredal.model.tree_tables import read_trees
        from batchcredal.model.walk import walk

        answer_count = len(self.distributions)
        compiled = partial(walk, read_trees(self._content, self._width, answer_count), answer_count=answer_count)
        if not np.array_equal(compiled(sample), self._graph.run(ANSWERS_OUTPUT, sample)):
            raise ModelError("The model's graph does more than its trees. Export it again.")
        return compiled
