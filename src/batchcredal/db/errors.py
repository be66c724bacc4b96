"""Turns DuckDB's errors into errors that tell the user what went wrong."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from batchcredal.errors import DISK_FULL, TryLaterError
from batchcredal.storage.urls import raise_if_s3_failed


def is_disk_full(error: BaseException) -> bool:
    return any(os.strerror(number) in str(error) for number in DISK_FULL)


@contextmanager
def translating(explain: Callable[[Exception], Exception]) -> Iterator[None]:
    """Turns an error from DuckDB or Arrow into one of ours.

    `explain` builds the new error when the file or the query is to blame. A full disk and a failure of S3 get their own
    errors instead. Running out of memory, an interrupt and a broken pipe pass through unchanged.
    """
    try:
        yield
    except duckdb.OutOfMemoryException, duckdb.InterruptException, BrokenPipeError:
        raise
    # In mid-stream, DuckDB's errors arrive as OSError or as one of Arrow's.
    except (duckdb.Error, OSError, OverflowError, pa.ArrowException) as error:
        raise_if_storage_failed(error)
        raise explain(error) from error


def raise_if_storage_failed(error: BaseException) -> None:
    """Raises our own error if the cause of `error` is S3 or a full disk, such as the one that DuckDB spills to."""
    raise_if_s3_failed(error)
    if is_disk_full(error):
        raise TryLaterError(f"{first_line(error)} Free some space, and run again.") from error


def message_of(error: BaseException) -> str:
    """Returns an error's message without any Python traceback.

    DuckDB includes the traceback when it passes on an error from Python code, such as our reader of S3.
    """
    return re.sub(r"Traceback \(most recent call last\):\n( .*\n)*", "", str(error))


def first_line(error: BaseException) -> str:
    return message_of(error).strip().split("\n")[0].rstrip(".") + "."
