"""The `demo` command."""

import shlex
from pathlib import Path

import click

from batchcredal.cli.options import LocalPath
from batchcredal.cli.report import report
from batchcredal.cli.run import run
from batchcredal.cli.sql import print_query
from batchcredal.job.overrides import JobPath

_QUESTIONS = {
    "Which images may be acted on without review?": """\
SELECT image_id, prediction, automate, conformal_set, credal_set
FROM predictions WHERE image_id >= 19 ORDER BY image_id LIMIT 5""",
    "How often is each digit wrong where it is automated?": """\
SELECT class, rows, errors, round(error, 3) AS error, max_error
FROM automation_outcomes ORDER BY class""",
    "Which of the other images should a person look at first?": """\
SELECT image_id, prediction, conformal_set, credal_set, expected_cost
FROM review_queue LIMIT 5""",
    "How often does each answer hold the true digit, and how large is it?": """\
SELECT method, round(coverage, 3) AS coverage, round(mean_size, 2) AS mean_size
FROM coverage WHERE class IS NULL AND slice_column IS NULL ORDER BY method""",
}


@click.command()
@click.argument("directory", metavar="[DIR]", default="batchcredal-demo", type=LocalPath())
@click.pass_context
def demo(context: click.Context, directory: Path) -> None:
    """Train on handwritten digits, run a job, query it, and write a report.

    \b
    batchcredal demo
    """
    from batchcredal.export.train.demo import write_demo

    click.echo("Training a forest on scikit-learn's handwritten digits.", err=True)
    job = write_demo(directory)
    context.invoke(run, job=job)
    for question, query in _QUESTIONS.items():
        click.echo(f"\n-- {question}\n{query};\n")
        print_query(JobPath(job), query)
    job_path = shlex.quote(str(job))
    click.echo(
        "\nTry next:\n"
        f'  batchcredal sql {job_path} "SELECT discard, u65, mean_size, chosen FROM tuning"\n'
        f"  batchcredal run {job_path}    # after raising coverage in that file\n"
        "  batchcredal train YOUR_TABLE.parquet --label YOUR_LABEL -o my-job\n"
    )
    context.invoke(report, job=job, output=directory / "report.html")
