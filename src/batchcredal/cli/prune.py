"""The `prune` command."""

from dataclasses import asdict
from datetime import timedelta

import click

from batchcredal.cli.options import age, job_argument, json_option, partitions_option
from batchcredal.cli.output import print_json, print_records
from batchcredal.job.overrides import JobPath


@click.command()
@job_argument
@click.option("--vertices-older-than", type=age, metavar="AGE", help="Remove older partitions' vertices, such as 30d.")
@click.option("--older-than", type=age, metavar="AGE", help="Remove older partitions, such as 365d.")
@partitions_option("A partition to remove, whatever its age.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@json_option
def prune(
    job: JobPath,
    vertices_older_than: timedelta | None,
    older_than: timedelta | None,
    partitions: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove superseded runs, and old vertices or partitions.

    \b
    batchcredal prune churn/job.toml --vertices-older-than 30d --older-than 365d --dry-run
    """
    from batchcredal.workflows.prune import Retention, prune_job

    removals = list(
        map(asdict, prune_job(job, Retention(vertices_older_than, older_than, partitions), dry_run=dry_run))
    )
    if as_json:
        print_json({"dry_run": dry_run, "removals": removals})
    elif removals:
        print_records(removals, list(removals[0]))
        click.echo("This was a dry run: nothing was removed." if dry_run else "These were removed.")
    else:
        click.echo("There is nothing to prune.")
