"""What DuckDB's errors mean for the user."""

import os
import re

from batchcredal.errors import DISK_FULL, TryLaterError
from batchcredal.storage.urls import raise_if_s3_failed


def is_disk_full(error: BaseException) -> bool:
    return any(os.strerror(number) in str(error) for number in DISK_FULL)


def raise_if_storage_failed(error: BaseException) -> None:
    """A disk on which DuckDB spills is full, or S3 has failed. Neither is the data's fault."""
    raise_if_s3_failed(error)
    if is_disk_full(error):
        raise TryLaterError(f"{first_line(error)} Free some space, and run again.") from error


def message_of(error: BaseException) -> str:
    """DuckDB quotes an error from Python, such as a read of S3 gives, with its traceback."""
    return re.sub(r"Traceback \(most recent call last\):\n( .*\n)*", "", str(error))


def first_line(error: BaseException) -> str:
    return message_of(error).strip().split("\n")[0].rstrip(".") + "."
