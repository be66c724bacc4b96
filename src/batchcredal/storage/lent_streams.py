"""Closes, at exit, the Python streams that pyarrow reads on threads of its own.

pyarrow's CSV reader reads ahead, and goes on doing so after it has raised an error. If its thread is still inside
Python when the interpreter shuts down, the process aborts and its exit code is lost.
"""

import atexit
import time
from typing import BinaryIO
from weakref import WeakSet

_MOST_SECONDS = 1  # the wait needs a limit, since a stream that Python code still refers to is never freed
_POLL_SECONDS = 0.01

_lent: WeakSet[BinaryIO] = WeakSet()


def lend(stream: BinaryIO) -> BinaryIO:
    """Register a buffered stream to be closed before the interpreter shuts down, and return it."""
    _lent.add(stream)
    return stream


@atexit.register
def _take_back() -> None:
    """Close the lent streams, and wait for pyarrow to release them.

    Closing waits for a read that is under way, and makes the next one fail. pyarrow then drops its reference.
    """
    _close_all()
    deadline = time.monotonic() + _MOST_SECONDS
    while _lent and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _close_all() -> None:
    """Close every lent stream. As a function of its own, it leaves no variable that keeps the last one alive."""
    for stream in list(_lent):
        stream.close()
