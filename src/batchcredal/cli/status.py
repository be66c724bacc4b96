"""The `status` command."""

from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from batchcredal.cli.options import age, job_argument, json_option
from batchcredal.cli.output import Alerted, print_json
from batchcredal.errors import listed
from batchcredal.job.overrides import JobPath

if TYPE_CHECKING:
    from batchcredal.workflows.status import AttemptSummary, Status


@click.command()
@job_argument
@click.option("--max-age", type=age, metavar="AGE", help="Exit 4 if the newest partition's run is older, such as 26h.")
@json_option
def status(job: JobPath, max_age: timedelta | None, as_json: bool) -> None:
    """Show how fresh the results are, and what is running or failing.

    \b
    batchcredal status churn/job.toml --max-age 26h
    """
    from batchcredal.workflows.status import job_status

    found = job_status(job, max_age)
    print_json(asdict(found)) if as_json else click.echo("\n".join(_describe(found)))
    if found.is_stale:
        click.echo(f"Alert: the newest partition was not published within the last {max_age}.", err=True)
        raise Alerted


def _describe(found: "Status") -> list[str]:
    lines = [f"Job:         {found.job}, in {found.output}", f"Partitions:  {found.partitions:,}"]
    if newest := found.newest:
        ago = timedelta(seconds=round(found.age_seconds or 0))
        rows = f"{newest.rows_scored:,} rows scored and {newest.rows_rejected or 0:,} rejected"
        lines.append(f"Newest:      {_name(newest)}, {rows}, finished {ago} ago")
    lines += [f"Alert:       {alert.message}" for alert in found.alerts]
    if others := [name for name in found.partitions_with_alerts if newest and name != newest.partition_id]:
        lines.append(f"Alerts too:  {listed(reversed(others))}")
    for run in found.running:
        lines.append(f"Running:     {_name(run)}, as {run.process} since {run.started_at:%Y-%m-%d %H:%M:%S} UTC")
    return lines + [f"{f'{run.status.capitalize()}:':13}{_name(run)}. {run.message}" for run in found.failing]


def _name(run: "AttemptSummary") -> str:
    return f"run {run.run_id}" + (f" of partition {run.partition_id}" if run.partition_id else "")
