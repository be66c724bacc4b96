"""`report`: one page about a job's results, for someone who never runs it. It reads the store alone."""

import os
from functools import partial
from pathlib import Path

from batchcredal.errors import UsageError
from batchcredal.hashing import unique_name
from batchcredal.report.facts import Report
from batchcredal.report.summary import summarise
from batchcredal.report.tables import read_tables
from batchcredal.steps.context import open_job
from batchcredal.storage.atomic import replace_text
from batchcredal.store.queries import report_rows
from batchcredal.store.records import utc_now
from batchcredal.workflows.status import job_status


def report_job(path: str | os.PathLike[str], partition: str | None, output: Path | None) -> Report:
    """Summarise a job's results as of the latest partition, unless one is named.

    The page is drawn and written only if `output` is given.
    """
    if output is not None:
        _check_output(output)
    with open_job(path) as context:
        context.store.current_runs([] if partition is None else [partition])
        with context.store.reading(for_analysis=True) as store:
            tables = read_tables(partial(report_rows, store.connection), partition)
    # The store shows a killed attempt as still running. `job_status` tells the two apart by their locks.
    failures = {attempt.run_id: attempt.status for attempt in job_status(path, None).failing}
    report = summarise(context.job, tables, failures, utc_now())
    if output is not None:
        from batchcredal.report.page import render_page  # the chart library is slow to import

        replace_text(output, render_page(report), f".report-{unique_name()}.draft")
    return report


def _check_output(output: Path) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(
            f"{output} is not named as a web page, so it is left alone. Give -o a name that ends in .html."
        )
    if output.is_dir():
        raise UsageError(f"{output} is a folder. Give -o the name of a file.")
    if not output.parent.is_dir():
        raise UsageError(f"There is no folder {output.parent} to write the report in. Create it, or change -o.")
