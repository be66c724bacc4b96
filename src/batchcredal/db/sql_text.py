"""Quotes names and text for SQL, and loads the files of sql/.

Every name enters SQL through this module. Values are bound as parameters, except in views, which cannot take any.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files


def quoted(*names: str) -> str:
    """Quotes an SQL identifier. Several names are joined with dots into one qualified name."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def is_among(column: str, values: Sequence[str] | Sequence[int]) -> str:
    """Returns standard SQL that tests whether one of our own columns has one of these values, which may be none."""
    written = [literal(value) if isinstance(value, str) else str(value) for value in values]
    return f"{column} IN ({', '.join(written)})" if written else "false"


def scored_columns(names: Iterable[str]) -> str:
    """Lists a user's columns for SQL, each qualified with `_scored` as the files in sql/ expect.

    The qualifier keeps a user's column from being mistaken for one of ours with the same name.
    """
    return ", ".join(quoted("_scored", name) for name in names)


@cache
def sql_file(path: str) -> str:
    return files("batchcredal.sql").joinpath(path).read_text(encoding="utf-8")


def script(path: str, **parts: str) -> str:
    """Returns the text of a file in sql/, with its `{placeholders}` filled in from `parts`."""
    return sql_file(path).format(**parts)


def migration_paths() -> dict[int, str]:
    """Maps each format version, in order, to the file in sql/migrations that brings a store to that version."""
    names = sorted(file.name for file in files("batchcredal.sql").joinpath("migrations").iterdir())
    return {int(name.partition("_")[0]): f"migrations/{name}" for name in names}
