"""What the webhook is told about alerts and failures.

A channel has more readers than the warehouse, so no message holds a value from a row. An error's own message may quote
one, and is never sent.
"""

import socket
from collections.abc import Iterator

from batchcredal.errors import DataError, TryLaterError, UndeliveredError, UsageError, explained, stop_requested
from batchcredal.store.outbox import Notice
from batchcredal.store.records import Alert, Attempt

_ALERTS_IN_A_MESSAGE = 20  # Slack cuts a message at 40,000 characters.
_FAILURES = {
    UsageError: "The job file, the model or a permission is wrong (exit 2).",
    DataError: "The data was refused (exit 3).",
    TryLaterError: "An input, a lock, a disk or a server was not available, and a retry may succeed (exit 75).",
}


def alert_messages(job: str, notice: Notice) -> Iterator[list[str]]:
    """Yield the lines of each message that it takes to report a notice."""
    where = f" in partition {notice.partition_id}" if notice.partition_id else ""
    lines = [f"- {alert.kind}: {_without_values(alert)}" for alert in notice.alerts]
    for start in range(0, len(lines), _ALERTS_IN_A_MESSAGE):
        yield [f'The job "{job}" has new alerts{where}:', *lines[start : start + _ALERTS_IN_A_MESSAGE]]


def failure_text(command: str, error: BaseException) -> str:
    """Say that a command failed, and in which way. `command` is its name, with the partitions that it was given."""
    is_stopped = stop_requested.is_set() or isinstance(error, KeyboardInterrupt | SystemExit | BrokenPipeError)
    error = explained(error) if isinstance(error, OSError) else error
    what = next((text for kind, text in _FAILURES.items() if isinstance(error, kind)), None)
    if is_stopped:
        what = "It was stopped by a signal or a closed pipe (exit 130)."
    elif isinstance(error, UndeliveredError):
        what = f"The results are published, but not delivered to {' or '.join(error.failures)}. {what}"
    what = what or f"It met a bug in batchcredal, a {type(error).__name__} (exit 1)."
    return f"{command} failed on {socket.gethostname()}. {what} Its log says more."


def crash_text(attempt: Attempt) -> str:
    where = f" of partition {attempt.partition_id}" if attempt.partition_id else ""
    return f"run {attempt.run_id}{where} ({attempt.process}) had been killed, or its machine had failed."


def _without_values(alert: Alert) -> str:
    """Return an alert's message, or a plainer one where that quotes labels, categories or the values of a group."""
    seen = f"{alert.observed:.1%}"
    if alert.kind == "unknown_labels":
        return f"{seen} of the labels name no class of the model."
    if alert.kind == "feature_drift" and alert.method == "distribution":
        return (
            f'In the column "{alert.column_name}", some values make up {seen} of the rows, against '
            f"{alert.expected:.1%} in calibration."
        )
    if alert.group_name is not None:
        of_class = "" if alert.class_name is None else f' of the class "{alert.class_name}"'
        return (
            f"In one group, {seen} of the labelled rows{of_class} are covered, against {alert.expected:.1%} promised."
        )
    return alert.message
