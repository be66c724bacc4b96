"""The `files` command."""

import click

from batchcredal.cli.options import job_argument, json_option, partitions_option
from batchcredal.cli.output import print_json_rows
from batchcredal.job.overrides import JobPath
from batchcredal.storage.store_names import FILE_TABLES


@click.command()
@job_argument
@click.option(
    "--table", type=click.Choice([*FILE_TABLES, "all"]), default="predictions", show_default=True, help="Whose files."
)
@partitions_option("A partition to list, in place of all.")
@json_option
def files(job: JobPath, table: str, partitions: tuple[str, ...], as_json: bool) -> None:
    """List the Parquet files that hold a directory's current rows.

    \b
    batchcredal files churn/job.toml --partition 2027-01-31
    """
    from batchcredal.steps.context import open_job
    from batchcredal.store.directory.store import as_directory

    with open_job(job) as context:
        found = [file for file in as_directory(context.store).current_files(partitions) if table in (file.table, "all")]
    if as_json:
        print_json_rows(file._asdict() for file in found)
    else:
        click.echo("".join(f"{file.path}\n" for file in found), nl=False)
