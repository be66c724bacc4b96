"""What DuckDB's errors mean for the user."""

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
    """Turns an error from DuckDB or Arrow into one of ours. `explain` makes it, where the file or query is to blame.

    Neither is to blame for a full disk, a failure of S3, the memory limit or a stop, so those are raised as such.
    """
    try:
        yield
    except (duckdb.OutOfMemoryException, duckdb.InterruptException, BrokenPipeError):
        raise
    # In mid-stream, DuckDB's errors arrive as OSError or as one of Arrow's.
    except (duckdb.Error, OSError, OverflowError, pa.ArrowException) as error:
        raise_if_storage_failed(error)
        raise explain(error) from error


def raise_if_storage_failed(error: BaseException) -> None:
    """Raises the right error where the cause is S3, or a full disk on which DuckDB spills."""
    raise_if_s3_failed(error)
    if is_disk_full(error):
        raise TryLaterError(f"{first_line(error)} Free some space, and run again.") from error


def message_of(error: BaseException) -> str:
    """DuckDB quotes an error from Python, such as a read of S3 gives, with its traceback."""
    return re.sub(r"Traceback \(most recent call last\):\n( .*\n)*", "", str(error))


def first_line(error: BaseException) -> str:
    return message_of(error).strip().split("\n")[0].rstrip(".") + "."
