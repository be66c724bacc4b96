"""The decorator that makes a loop run as machine code."""

import ctypes
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from batchcredal.loops.arguments import Kind, kind_of, words_of

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_loading = threading.Lock()


def compiled[**Arguments](loop: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Make a loop run as machine code, during which other threads are free to run.

    Its arguments must be integers or C-contiguous arrays, and it gives its results by filling some of those arrays. It
    must not allocate or raise, and its indices are not checked. It may call other plain functions of its own module.
    """
    entries: dict[tuple[Kind, ...], Callable[[int, int], None]] = {}

    @wraps(loop)
    def run(*arguments: Any) -> None:
        kinds = tuple(map(kind_of, arguments))
        if kinds not in entries:
            # Commands that score nothing should not wait for this import.
            from batchcredal.loops.loading import entry_address

            with _loading:
                if kinds not in entries:
                    entries[kinds] = _Entry(entry_address(loop, kinds))
        words = np.array([word for argument in arguments for word in words_of(argument)], dtype=np.int64)
        entries[kinds](words.ctypes.data, words.ctypes.data)

    return run  # type: ignore[return-value]
