"""Arguments and options that several commands share."""

from pathlib import Path

import click

job_argument = click.argument("job", type=click.Path(path_type=Path))
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
table_option = click.option("--table", metavar="NAME", help="The table to read, where DATA is a DuckDB file.")
exclude_option = click.option(
    "--exclude", multiple=True, metavar="COL", help="A column that is no feature. Repeatable."
)
