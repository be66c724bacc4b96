"""The `check` command."""

from dataclasses import asdict

import click

from batchcredal.cli.options import job_argument, json_option
from batchcredal.cli.output import print_json
from batchcredal.job.overrides import JobPath


@click.command()
@job_argument
@click.option("--partition", metavar="ID", help="The partition to try. By default, the source's last.")
@click.option("--rows", type=click.IntRange(1, 10**6), default=1000, show_default=True, help="The rows to score.")
@json_option
def check(job: JobPath, partition: str | None, rows: int, as_json: bool) -> None:
    """Validate a job and score a sample, writing nothing.

    \b
    batchcredal check churn/job.toml
    """
    from batchcredal.workflows.check import check_job

    checked = check_job(job, partition, rows)
    if as_json:
        print_json(asdict(checked))
        return
    sample = checked.sample
    size = "" if checked.source_rows is None else f", {checked.source_rows:,} rows"
    sizes = {"credal": sample.mean_credal_size, "conformal": sample.mean_conformal_size}
    means = "".join(f", {method} sets of {mean:.2f} classes" for method, mean in sizes.items() if mean is not None)
    labels = {None: "none in the job", True: "found", False: "not there yet"}[checked.labels_have_arrived]
    destinations = "".join(f"Target:       {name}, which can be written\n" for name in checked.targets)
    destinations += "Webhook:      its server answers. Nothing was posted.\n" * checked.has_webhook
    click.echo(
        f"Model:        {checked.model_id}\n"
        f"Calibration:  {checked.calibration_id or 'none'}, discard {checked.discard:g}\n"
        f"Source:       {checked.source}{size}\n"
        f"Sample:       {sample.rows_scored:,} scored, {sample.rows_rejected:,} rejected{means}\n"
        f"Labels:       {labels}\n"
        f"Output:       {checked.output}, {'which fits these rows' if checked.has_results else 'with no results yet'}\n"
        f"{destinations}The job is ready to run."
    )
