"""The `sql` command."""

import re
import sys
from collections.abc import Iterable
from itertools import chain, islice

import click

from batchcredal.cli.options import job_argument, json_option
from batchcredal.cli.output import print_json_rows, print_table
from batchcredal.job.overrides import JobPath

_TABLE_ROWS = 1000  # the most rows that are printed as an aligned table
_ENDS_A_CELL = re.compile(r'[,;\t\r\n"]')  # a spreadsheet may part cells at semicolons and tabs too


@click.command()
@job_argument
@click.argument("query")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
@click.option("--raw", is_flag=True, help="With --csv: the exact values, where no spreadsheet will open them.")
def sql(job: JobPath, query: str, as_json: bool, as_csv: bool, raw: bool) -> None:
    """Query a job's results, read-only.

    \b
    batchcredal sql churn/job.toml "SELECT * FROM predictions LIMIT 5"
    """
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    if raw and not as_csv:
        raise click.UsageError("--raw goes with --csv.")
    query = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if query == "-" else query
    print_query(job, query, "json" if as_json else "raw" if raw else "csv" if as_csv else "table")


def print_query(job: JobPath, query: str, style: str = "table") -> None:
    from batchcredal.db.value_formats import as_it_is, as_text, for_a_spreadsheet
    from batchcredal.steps.context import open_job
    from batchcredal.store.user_queries import query_results

    value_format = {"json": as_it_is, "csv": for_a_spreadsheet, "raw": as_text, "table": as_text}[style]
    with open_job(job) as context, query_results(context.store, query, value_format) as (header, answer):
        rows = (row for batch in answer for row in batch.to_pylist())
        if style == "json":
            print_json_rows(rows)
        elif style == "table":
            shown = islice(rows, _TABLE_ROWS)
            print_table(header, (["NULL" if cell is None else cell for cell in row.values()] for row in shown))
            if next(rows, None) is not None:
                click.echo(f"(These are the first {_TABLE_ROWS:,} rows. --csv and --json print them all.)")
        else:
            sys.stdout.writelines(map(_csv_line, chain([header], (row.values() for row in rows))))


def _csv_line(cells: Iterable[str | None]) -> str:
    """Format one line of CSV, quoting each cell that holds a character of `_ENDS_A_CELL`.

    Python's csv module would leave some of those cells unquoted. A spreadsheet could then split such a cell, and take
    its second part for a formula.
    """
    texts = (cell or "" for cell in cells)
    line = ",".join('"' + text.replace('"', '""') + '"' if _ENDS_A_CELL.search(text) else text for text in texts)
    return (line or '""') + "\n"  # a reader would skip a blank line
