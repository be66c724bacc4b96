"""The `compare` command."""

from dataclasses import asdict
from pathlib import Path

import click

from batchcredal.cli.options import LocalPath, job_argument, json_option, partitions_option
from batchcredal.cli.output import print_json, print_records
from batchcredal.job.overrides import JobPath

_ROWS_SHOWN = 24
_FIGURES = ["champion", "challenger", "difference", "low", "high"]


@click.command()
@job_argument
@click.argument("other_job", required=False, type=LocalPath())
@partitions_option("A partition to compare on.")
@click.option(
    "--last", type=click.IntRange(1), default=7, show_default=True, help="Or this many of the latest with labels."
)
@json_option
def compare(job: JobPath, other_job: Path | None, partitions: tuple[str, ...], last: int, as_json: bool) -> None:
    """Compare a job with a challenger on the same labelled rows.

    \b
    batchcredal compare churn/job.toml --set conformal.adapt=true
    """
    from batchcredal.workflows.compare import compare_jobs

    found = compare_jobs(job, other_job, partitions, last)
    if as_json:
        print_json(asdict(found))
        return
    first, latest = found.partitions[0], found.partitions[-1]
    where = (
        f" of {len(found.partitions)} partitions, {first} to {latest}"
        if first != latest
        else f" of {first}" * bool(first)
    )
    click.echo(
        f"On {found.rows_labelled:,} labelled rows{where}. Low and high are the 95% interval of the difference.\n"
    )
    print_records(map(asdict, found.measures), ["measure", *_FIGURES])
    for rows, names in ((found.classes, ["class_name"]), (found.groups, ["group_name", "class_name"])):
        if rows:
            click.echo()
            print_records(map(asdict, rows[:_ROWS_SHOWN]), ["measure", *names, *_FIGURES])
        if len(rows) > _ROWS_SHOWN:
            click.echo(f"({len(rows) - _ROWS_SHOWN} more are in --json.)")
    click.echo(f"\nOf the {found.rows:,} rows that both jobs scored, these change:\n")
    print_records(
        [{"change": name.replace("_", " "), "rows": rows} for name, rows in found.changes.items()], ["change", "rows"]
    )
    notes = [
        f"The {side} rejected {rows:,} rows, which are left out." for side, rows in found.rows_rejected.items() if rows
    ]
    notes += [
        f"The {side} breaks a promise. {message}" for side, own in found.broken_promises.items() for message in own
    ]
    click.echo("\n".join(["", *notes, found.verdict]))
