"""The one place where names enter SQL. Values are bound, except in a view, which cannot take parameters."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files


def quoted(*names: str) -> str:
    """An identifier, qualified if it has several parts."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def scored_columns(names: Iterable[str]) -> str:
    """Users' columns, qualified as the files in sql/ expect, so that none can be taken for one of ours."""
    return ", ".join(quoted("_scored", name) for name in names)


@cache
def sql_file(path: str) -> str:
    return files("batchcredal.sql").joinpath(path).read_text(encoding="utf-8")


def script(path: str, **parts: str) -> str:
    """A file of sql/, with its `{parts}` filled in."""
    return sql_file(path).format(**parts)


def migration_paths() -> dict[int, str]:
    """Each file of sql/migrations, in order, by the format that it brings a store to."""
    names = sorted(file.name for file in files("batchcredal.sql").joinpath("migrations").iterdir())
    return {int(name.partition("_")[0]): f"migrations/{name}" for name in names}
