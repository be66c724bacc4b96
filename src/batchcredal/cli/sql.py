"""The `sql` command."""

import csv
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from batchcredal.cli.options import job_argument, json_option
from batchcredal.cli.output import print_json_rows, print_table

_TABLE_ROWS = 1000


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
    query = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if query == "-" else query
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
