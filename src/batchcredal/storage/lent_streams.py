"""Python streams that pyarrow reads on threads of its own.

pyarrow's CSV reader reads ahead, and goes on doing so after it has raised an error. If its thread is still inside
Python when the interpreter shuts down, the process aborts and its exit code is lost.
"""

import atexit
import time
from typing import BinaryIO
from weakref import WeakSet

_MOST_SECONDS = 1  # a stream that Python itself still refers to is never let go
_POLL_SECONDS = 0.01

_lent: WeakSet[BinaryIO] = WeakSet()


def lend(stream: BinaryIO) -> BinaryIO:
    """The same buffered stream, which will be taken back before the interpreter shuts down."""
    _lent.add(stream)
    return stream


@atexit.register
def _take_back() -> None:
    """Closing waits for a read that is under way, and makes the next one fail. pyarrow then lets go of the stream."""
    _close_all()
    deadline = time.monotonic() + _MOST_SECONDS
    while _lent and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _close_all() -> None:
    for stream in list(_lent):
        stream.close()
