"""The `report` command."""

from dataclasses import asdict
from pathlib import Path

import click

from batchcredal.cli.options import LocalPath, job_argument, json_option
from batchcredal.cli.output import print_json
from batchcredal.job.overrides import JobPath


@click.command()
@job_argument
@click.option(
    "-o",
    "--output",
    type=LocalPath(),
    metavar="FILE.html",
    help="The page to write: report.html, or with --json none, unless given.",
)
@click.option("--partition", metavar="ID", help="Report as of this partition. By default, the latest.")
@json_option
def report(job: JobPath, output: Path | None, partition: str | None, as_json: bool) -> None:
    """Write one web page on how the job is doing, to send to others.

    \b
    batchcredal report churn/job.toml -o report.html
    """
    from batchcredal.workflows.report import report_job

    if output is None and not as_json:
        output = Path("report.html")
    found = report_job(job, partition, output)
    if as_json:
        print_json(asdict(found))
    else:
        click.echo(f"{found.verdict.headline}. The report is in {output}")
