"""Arguments and options that several commands share."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Any

import click

from batchcredal.job.overrides import JobPath, parse_override
from batchcredal.storage.urls import is_url


class LocalPath(click.Path):
    """A path on this machine. A URL is refused, since it would otherwise become a folder named "s3:"."""

    def __init__(self) -> None:
        super().__init__(path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if is_url(str(value)):
            self.fail("it is a URL. Give a path on this machine.", param, ctx)
        return super().convert(value, param, ctx)


def job_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Add the argument JOB and the option --set to a command, which gets the two as one `job`."""

    @click.argument("job", type=LocalPath())
    @click.option(
        "--set", "overrides", multiple=True, metavar="SECTION.KEY=VALUE", help="Override a setting of JOB. Repeatable."
    )
    @wraps(command)
    def with_overrides(job: Path, overrides: tuple[str, ...], **others: Any) -> None:
        command(JobPath(job, [*map(parse_override, overrides)]), **others)

    return with_overrides


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
table_option = click.option("--table", metavar="NAME", help="The table to read, where DATA is a database.")
query_option = click.option("--query", metavar="SQL", help="One SELECT to read, in place of --table.")
exclude_option = click.option(
    "--exclude", multiple=True, metavar="COL", help="A column that is no feature. Repeatable."
)

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def partitions_option(help_text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--partition", "partitions", multiple=True, metavar="ID", help=f"{help_text} Repeatable.")


def age(text: str) -> timedelta:
    """Parse an age such as 26h or 90d. Options use this function as their click type."""
    if not (match := re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([smhdw])", text)):
        raise ValueError(f'"{text}" is not an age. Give a number and s, m, h, d or w, such as 26h or 90d.')
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


_CSV_OPTIONS = [
    click.option(
        "--delimiter",
        metavar="CHAR",
        callback=lambda _context, _option, value: "\t" if value == r"\t" else value,  # a tab is hard to type
        help=r"Between the fields of a CSV file. A comma, a semicolon, \t and | are recognised without it.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="A CSV file's decimal mark, where in doubt."),
    click.option("--encoding", metavar="NAME", help="A CSV file's encoding: utf-8 unless given."),
    click.option("--skip-rows", type=click.IntRange(0), metavar="N", help="The lines above a CSV file's header."),
    click.option(
        "--null-values",
        multiple=True,
        metavar="TEXT",
        callback=lambda _context, _option, values: list(values) or None,
        help="What means a missing value in every column of a CSV file, in place of NA and its like. Repeatable.",
    ),
]


def csv_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add to a command the options for reading CSV, which are named after the settings of a location's `csv` table."""
    for option in reversed(_CSV_OPTIONS):
        command = option(command)
    return command
