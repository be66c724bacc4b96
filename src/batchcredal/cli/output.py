"""Printing: results to stdout, progress to stderr."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import click


class Alerted(Exception):
    """A command did its work, and found something that a person should look at.

    `on_exit` is called at the last moment before the exit code is given.
    """

    def __init__(self, on_exit: Callable[[], None] = lambda: None) -> None:
        self.on_exit = on_exit


def print_json(value: Any) -> None:
    click.echo(_to_json(value))


def print_json_rows(rows: Iterable[dict[str, Any]]) -> None:
    """Print rows as one JSON array, a row at a time, so that they need not all be in memory."""
    sys.stdout.write("[")
    for number, row in enumerate(rows):
        sys.stdout.write((",\n " if number else "") + _to_json(row))
    sys.stdout.write("]\n")


def _to_json(value: Any) -> str:
    return json.dumps(_plain(value), default=str, ensure_ascii=False)


def _plain(value: Any) -> Any:
    """Convert the values that JSON lacks: NaN and infinity to None, and a decimal to an int or a float."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):  # DuckDB returns any sum of integers as a decimal
        return int(value) if value == int(value) else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows in aligned columns, without cutting or wrapping any cell."""
    lines = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_records(records: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    print_table(columns, ([_cell(record[name]) for name in columns] for record in records))


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int | None], None] | None]:
    """A callback that draws a bar, or None where stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = ("Scoring", BarColumn(), "{task.completed:,} rows", TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
