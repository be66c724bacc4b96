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
    from batchcredal.deliver.catching_up import TargetStatus
    from batchcredal.workflows.status import AttemptSummary, Status


@click.command()
@job_argument
@click.option("--max-age", type=age, metavar="AGE", help="Exit 4 if the newest partition's run is older, such as 26h.")
@click.option("--prometheus", is_flag=True, help="Print metrics in Prometheus's text format.")
@json_option
def status(job: JobPath, max_age: timedelta | None, prometheus: bool, as_json: bool) -> None:
    """Show how fresh the results are, and what is running or failing.

    \b
    batchcredal status churn/job.toml --max-age 26h
    """
    if prometheus and as_json:
        raise click.UsageError("Give --prometheus or --json, not both.")
    from batchcredal.cli.prometheus import prometheus_text
    from batchcredal.workflows.status import job_status

    found = job_status(job, max_age)
    if as_json:
        print_json(asdict(found))
    else:
        click.echo(prometheus_text(found) if prometheus else "\n".join(_describe(found)))
    if found.is_stale:
        done = "published and delivered" if found.targets else "published"
        click.echo(f"Alert: the newest partition was not {done} within the last {max_age}.", err=True)
        raise Alerted


def _describe(found: Status) -> list[str]:
    lines = [f"Job:         {found.job}, in {found.output}", f"Partitions:  {found.partitions:,}"]
    if newest := found.newest:
        ago = timedelta(seconds=round(found.age_seconds or 0))
        rows = f"{newest.rows_scored:,} rows scored and {newest.rows_rejected or 0:,} rejected"
        lines.append(f"Newest:      {_name(newest)}, {rows}, finished {ago} ago")
    lines += [f"Target:      {target.target} {_standing(target)}" for target in found.targets]
    lines += [f"Alert:       {alert.message}" for alert in found.alerts]
    if others := [name for name in found.partitions_with_alerts if newest and name != newest.partition_id]:
        lines.append(f"Alerts too:  {listed(reversed(others))}")
    for run in found.running:
        lines.append(f"Running:     {_name(run)}, as {run.process} since {run.started_at:%Y-%m-%d %H:%M:%S} UTC")
    return lines + [f"{f'{run.status.capitalize()}:':13}{_name(run)}. {run.message}" for run in found.failing]


def _standing(target: TargetStatus) -> str:
    if target.error is not None:
        return f"could not be read. {target.error}"
    count = len(target.behind)
    text = f"is {count:,} partition{'s' * (count > 1)} behind: {listed(target.behind)}" if count else "is up to date"
    if target.behind == [""]:  # The job has no partitions to name.
        text = "is behind the store"
    if target.overtaken:
        text += f", but for {listed(target.overtaken)}, of which it holds later runs than the store"
    if target.delivered_at is not None:
        text += f". The last delivery was at {target.delivered_at:%Y-%m-%d %H:%M:%S} UTC"
    return f"{text}."


def _name(run: AttemptSummary) -> str:
    return f"run {run.run_id}" + (f" of partition {run.partition_id}" if run.partition_id else "")
