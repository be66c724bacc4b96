"""The commands that take a job file. Each imports its work late, so that `--help` is quick."""

import csv
import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import click

from batchcredal.cli.options import job_argument, json_option
from batchcredal.cli.output import print_json, print_json_rows, print_table, progress_bar

_TABLE_ROWS = 1000


@click.command()
@job_argument
@click.option(
    "--partition", "partitions", multiple=True, metavar="ID", help="The partition to score. Repeat for several."
)
@json_option
def run(job: Path, partitions: tuple[str, ...], as_json: bool) -> None:
    """Score a job's source, and publish the results.

    \b
    batchcredal run churn/job.toml --partition 2027-01-31
    """
    from batchcredal.workflows.run import run_job

    for partition in dict.fromkeys(partitions) or [None]:
        with progress_bar() as progress:
            result = run_job(job, partition, progress=progress)
        if as_json:
            print_json(asdict(result))
        else:
            of_partition = f" of partition {partition}" if partition else ""
            rejected = f" and rejected {result.rows_rejected:,}" if result.rows_rejected else ""
            click.echo(
                f"Run {result.run_id}{of_partition} scored {result.rows_scored:,} rows{rejected} "
                f"in {result.seconds:.1f} s, with discard {result.discard:g}. The results are in {result.database}."
            )


@click.command()
@job_argument
@click.argument("query")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
def sql(job: Path, query: str, as_json: bool, as_csv: bool) -> None:
    """Query a job's results, read-only.

    \b
    batchcredal sql churn/job.toml "SELECT * FROM predictions LIMIT 5"
    """
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    print_query(job, query, "json" if as_json else "csv" if as_csv else "table")


def print_query(job: Path, query: str, style: str = "table") -> None:
    from batchcredal.warehouse.queries import query_results
    from batchcredal.workflows.context import open_job

    with open_job(job) as context, query_results(context.store, query, as_text=style != "json") as answer:
        header = answer.schema.names
        rows: Iterator[dict[str, Any]] = (row for batch in answer for row in batch.to_pylist())
        if style == "json":
            print_json_rows(rows)
        elif style == "csv":
            writer = csv.DictWriter(sys.stdout, header, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        else:
            shown = islice(rows, _TABLE_ROWS)
            print_table(header, (["NULL" if cell is None else cell for cell in row.values()] for row in shown))
            if next(rows, None) is not None:
                click.echo(f"(These are the first {_TABLE_ROWS:,} rows. --csv and --json print them all.)")
