"""The `evaluate` command."""

from dataclasses import asdict

import click

from batchcredal.cli.options import job_argument, json_option, partitions_option
from batchcredal.cli.output import print_json, print_records
from batchcredal.job.overrides import JobPath

_COUNTS = ["rows_scored", "rows_labelled", "rows_conflicting", "rows_unknown", "rows_in_calibration"]
_COVERAGES = ["conformal_coverage", "credal_coverage"]


@click.command()
@job_argument
@partitions_option("A partition to look at, in place of all.")
@json_option
def evaluate(job: JobPath, partitions: tuple[str, ...], as_json: bool) -> None:
    """Measure coverage wherever labels have arrived or changed.

    \b
    batchcredal evaluate churn/job.toml
    """
    from batchcredal.cli.alerts import reporting_alerts
    from batchcredal.workflows.evaluate import evaluate_partitions

    is_one_partition = len(set(partitions)) == 1
    with reporting_alerts(job, "evaluate", partitions, is_one_partition=is_one_partition) as (
        file,
        executor,
        unreported,
    ):
        records = [asdict(partition) for partition in evaluate_partitions(file, executor, partitions, unreported)]
        if as_json:
            print_json(records)
        elif records:
            print_records(records, ["partition_id", *_COUNTS, *_COVERAGES])
        else:
            click.echo("No labels have arrived or changed.")
