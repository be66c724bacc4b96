"""Ending `run` and `evaluate` with exit code 4 where an alert has not been reported before."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

import click

from batchcredal.cli.output import Alerted
from batchcredal.errors import BatchcredalError, DataError, TryLaterError, UndeliveredError, stop_requested
from batchcredal.executors.choose import choose_executor
from batchcredal.job.overrides import JobPath
from batchcredal.steps.context import open_job
from batchcredal.steps.executor import Executor
from batchcredal.steps.handing_on import delivering, notifying
from batchcredal.steps.job_file import JobFile
from batchcredal.steps.unreported_alerts import UnreportedAlerts
from batchcredal.store.records import Alert

_ALERTS_SHOWN = 10


@contextmanager
def reporting_alerts(
    job: JobPath, command: str, partitions: Sequence[str], *, is_one_partition: bool
) -> Iterator[tuple[JobFile, Executor, UnreportedAlerts]]:
    """Open a job for a command, and afterwards print any partition's unreported alerts and raise `Alerted`.

    An alert takes priority over a failure to print, and over the failure of some partitions among several, since either
    could come back every night and hide the alert for good. A command for one partition raises its own failure instead,
    because exit code 4 would say that the partition was published.

    A failure to deliver takes priority, since a scheduler does not retry after exit code 4. The alerts are printed all
    the same, and stay unreported, so that the retry exits with 4.
    """
    unreported = UnreportedAlerts()
    failure: Exception | None = None
    outweighed = (OSError,) if is_one_partition else (OSError, DataError, TryLaterError)
    file = None
    try:
        with notifying(job, command, partitions) as file, delivering(file), closing(choose_executor(file)) as executor:
            yield file, executor, unreported
    except UndeliveredError:
        _print_alerts(unreported.by_partition)
        raise
    except outweighed as error:
        if stop_requested.is_set() or file is None:
            raise
        failure = error
    try:
        with open_job(file) as context:
            unreported.collect(context.store)
    except (BatchcredalError, OSError) as error:
        failure = failure or error
    if not (alerts := unreported.by_partition):
        if failure is not None:
            raise failure
        return
    with suppress(OSError):  # if printing fails, the exit code still reports that there is an alert
        if failure is not None:
            click.echo(f"Error: {failure}", err=True)
        _print_alerts(alerts)
    raise Alerted(partial(unreported.mark_reported, *alerts))


def _print_alerts(by_partition: Mapping[str, Sequence[Alert]]) -> None:
    for partition_id, alerts in by_partition.items():
        where = f" in partition {partition_id}" if partition_id else ""
        for alert in alerts[:_ALERTS_SHOWN]:
            click.echo(f"Alert{where}: {alert.message}", err=True)
        if len(alerts) > _ALERTS_SHOWN:
            click.echo(f"The table `alerts` has {len(alerts) - _ALERTS_SHOWN} more{where}.", err=True)
