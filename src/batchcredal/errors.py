"""The errors that a user can put right, and helpers for their messages. Any other exception is a bug of ours."""

import difflib
import errno
import threading
from collections.abc import Iterable, Mapping

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# This is set once a signal has asked the process to stop. Libraries turn that interruption into errors of their own,
# so the exception alone does not show that a signal was the cause.
stop_requested = threading.Event()


class BatchcredalError(Exception):
    """The base class of every error that batchcredal raises on purpose.

    Its message says what is wrong, where, and what to do about it.

    Examples
    --------
    >>> import batchcredal
    >>> try:
    ...     batchcredal.run_job("no-such-job.toml")
    ... except batchcredal.BatchcredalError as error:
    ...     print(error)
    Cannot read the job file no-such-job.toml: ...
    """


class UsageError(BatchcredalError, ValueError):
    """Raised when the arguments of a call or the settings of a job are wrong.

    Trying again will not help until they are corrected. It is also a `ValueError`. The command line exits with 2.

    Examples
    --------
    >>> import batchcredal
    >>> try:
    ...     batchcredal.credal_sets([[[0.5, 0.5]]], discard=40)
    ... except batchcredal.UsageError as error:
    ...     print(error)
    discard is 40, but must be a share from 0 to 1.
    """


class ModelError(UsageError):
    """Raised when a model cannot be exported faithfully, or its directory is missing, damaged or cannot be run.

    It is a kind of `UsageError`, so the command line exits with 2.

    Examples
    --------
    >>> import batchcredal
    >>> try:
    ...     batchcredal.Scorer.from_model("no-such-model", discard=0.4)
    ... except batchcredal.ModelError as error:
    ...     print(error)
    no-such-model is not a model directory: there is no manifest.json in it. ...
    """


class DataError(BatchcredalError, ValueError):
    """Raised when the data is refused. A run that raises it has published nothing.

    It is also a `ValueError`. The command line exits with 3.

    Examples
    --------
    >>> import batchcredal
    >>> try:
    ...     batchcredal.label_sets([[0.5, 0.2]], thresholds=0.3)
    ... except batchcredal.DataError as error:
    ...     print(error)
    probabilities[0] is [0.5, 0.2], which is not a distribution. ...
    """


class TryLaterError(BatchcredalError):
    """Raised when the same call may succeed later.

    For example, a lock is held, the disk is full, S3 does not answer, or the input is not there yet. The command line
    exits with 75, which tells a scheduler to retry.

    Examples
    --------
    >>> from pathlib import Path
    >>> import batchcredal
    >>> _ = Path("early.toml").write_text('''
    ... name = "early"
    ... members = { columns = ["probabilities"], classes = ["no", "yes"] }
    ... source = { path = "arrivals/{partition}.parquet" }
    ... credal = { discard = 0.4 }
    ... ''')
    >>> try:
    ...     batchcredal.run_job("early.toml", partition="2026-01-31")
    ... except batchcredal.TryLaterError:
    ...     print("The partition has not arrived yet.")
    The partition has not arrived yet.
    """


class UndeliveredError(BatchcredalError):
    """Raised when the results are published, but some targets are behind. `undelivered` makes one."""

    failures: Mapping[str, BatchcredalError]  # by the target's name


class _TargetDownError(UndeliveredError, TryLaterError):
    pass


class _TargetUnfitError(UndeliveredError, UsageError):
    pass


def undelivered(failures: Mapping[str, BatchcredalError]) -> UndeliveredError:
    """Build one error from those of some targets, by name. It is a TryLaterError only if each of them is."""
    may_pass = all(isinstance(failure, TryLaterError) for failure in failures.values())
    heading = "The results are published, but not delivered. The next run delivers them without scoring again."
    error = (_TargetDownError if may_pass else _TargetUnfitError)("\n  ".join([heading, *map(str, failures.values())]))
    error.failures = failures
    return error


def explained(error: OSError) -> BatchcredalError:
    """Convert an error of the operating system to one of ours, with a remedy."""
    if error.errno in DISK_FULL:
        return TryLaterError(f"{error}. Free some space, and run again.")
    return UsageError(f"{error}. Check the path and its permissions.")


def did_you_mean(seen: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known name, with a leading space, or "" if none is near."""
    by_folded_name = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(seen.casefold(), by_folded_name, n=1)
    return f' Did you mean "{by_folded_name[nearest[0]]}"?' if nearest else ""


def listed(values: Iterable[object], most: int = 12) -> str:
    """Format values as a list for a message, with text in quotes. Those after the first `most` are only counted."""
    shown = [f'"{value}"' if isinstance(value, str) else str(value) for value in values]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
