"""The `run` command."""

from dataclasses import asdict
from datetime import date, timedelta
from typing import TYPE_CHECKING

import click

from batchcredal.cli.options import job_argument, json_option, partitions_option
from batchcredal.cli.output import print_json, progress_bar
from batchcredal.job.overrides import JobPath

if TYPE_CHECKING:
    from batchcredal.steps.up_to_date import When
    from batchcredal.workflows.run import RunResult

_MOST_DAYS = 36_600  # the longest range of --from and --to, about a century


@click.command()
@job_argument
@partitions_option("A partition to score.")
@click.option("--from", "first", metavar="DATE", help="The first of a range of daily partitions.")
@click.option("--to", "last", metavar="DATE", help="The last of that range.")
@click.option("--pending", is_flag=True, help="Score every partition whose input is new or has changed.")
@click.option("--force", is_flag=True, help="Score even if nothing has changed.")
@json_option
def run(
    job: JobPath,
    partitions: tuple[str, ...],
    first: str | None,
    last: str | None,
    pending: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Score a job's source, and publish the results.

    \b
    batchcredal run churn/job.toml --partition 2027-01-31
    """
    if pending and force:
        raise click.UsageError("Give --pending or --force, not both.")
    wanted = list(dict.fromkeys([*partitions, *_days(first, last)]))
    from batchcredal.cli.alerts import reporting_alerts
    from batchcredal.workflows.backfill import Backfill

    when: When = "input_changed" if pending else "always" if force else "changed"
    is_one_partition = len(wanted) <= 1 and not pending
    with reporting_alerts(job, "run", wanted, is_one_partition=is_one_partition) as (file, executor, unreported):
        backfill = Backfill(file, executor, wanted, when, is_range=first is not None)
        has_printed = False
        for partition in backfill.partitions:
            with progress_bar() as progress:
                result = backfill.run(partition, progress, unreported)
            if result is not None and not (pending and result.skipped and not result.alerts):
                print_json(asdict(result)) if as_json else click.echo(_describe(result))
                has_printed = True
        backfill.raise_failures()
        if not has_printed:
            click.echo("No partition is new or has changed.", err=as_json)


def _days(first: str | None, last: str | None) -> list[str]:
    """List the daily partitions from `first` to `last` inclusive, written with dashes only if `first` has them."""
    if first is None and last is None:
        return []
    if first is None or last is None:
        raise click.UsageError("Give both --from and --to. A partition never comes from the clock.")
    try:
        start, end = date.fromisoformat(first), date.fromisoformat(last)
    except ValueError as error:
        raise click.UsageError(f"--from and --to take dates such as 2027-01-31: {error}.") from error
    if not 0 <= (end - start).days < _MOST_DAYS:
        raise click.UsageError(f"--to must be from 0 to {_MOST_DAYS:,} days after --from.")
    days = ((start + timedelta(days)).isoformat() for days in range((end - start).days + 1))
    return [day if "-" in first else day.replace("-", "") for day in days]


def _describe(result: RunResult) -> str:
    which = f"Run {result.run_id}" + (f" of partition {result.partition_id}" if result.partition_id else "")
    if result.skipped:
        return f"{which} still stands: nothing has changed since it scored {result.rows_scored:,} rows."
    rejected = f" and rejected {result.rows_rejected:,}" if result.rows_rejected else ""
    return (
        f"{which} scored {result.rows_scored:,} rows{rejected} in {result.seconds:.1f} s, "
        f"with discard {result.discard:g}. {result.rows_automated:,} can be automated. "
        f"The results are in {result.database or result.directory}."
    )
