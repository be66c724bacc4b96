"""The errors that a user can put right. Any other exception is a bug of ours."""

import difflib
import errno
import threading
from collections.abc import Iterable

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# Set once a signal has asked the process to stop. Libraries turn that interruption into errors of their own.
stop_requested = threading.Event()


class BatchcredalError(Exception):
    """The root of every error that batchcredal raises on purpose."""


class UsageError(BatchcredalError, ValueError):
    """The call or the job file is wrong."""


class ModelError(UsageError):
    """The model cannot be exported faithfully, or its directory is damaged."""


class DataError(BatchcredalError, ValueError):
    """The data was refused, and nothing was published."""


class TryLaterError(BatchcredalError):
    """A lock is held, the disk is full, or the input is not there yet."""


def explained(error: OSError) -> BatchcredalError:
    if error.errno in DISK_FULL:
        return TryLaterError(f"{error}. Free some space, and run again.")
    return UsageError(f"{error}. Check the path and its permissions.")


def did_you_mean(seen: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing."""
    by_folded_name = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(seen.casefold(), by_folded_name, n=1)
    return f' Did you mean "{by_folded_name[nearest[0]]}"?' if nearest else ""


def listed(values: Iterable[object], most: int = 12) -> str:
    """Values for a message, with text in quotes and a long list cut short."""
    shown = [f'"{value}"' if isinstance(value, str) else str(value) for value in values]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
