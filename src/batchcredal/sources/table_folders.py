"""Refusing files inside a Delta, Hudi or Iceberg table or a batchcredal store, where a log says which files count."""

import re
from collections.abc import Sequence
from pathlib import Path

from batchcredal.errors import DataError, UsageError
from batchcredal.storage.paths import AnyPath, for_each
from batchcredal.storage.store_names import FILE_TABLES, PRIVATE_FOLDER

# Iceberg names its metadata files like v3.metadata.json or 00003-<uuid>.metadata.json, and may compress them.
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?")


def check_are_plain_files(files: Sequence[AnyPath]) -> None:
    """Raise a DataError if any of the files lies inside a table that has a log of its current files.

    Such a table's folder also holds deleted, replaced and uncommitted rows, whichever part of it a path names.
    """
    # A link may lead into a table from outside it, and a table's own files may be links to elsewhere.
    holders = {folder.resolve() for folder in {file.parent for file in files}}
    holders |= {file.resolve().parent for file in files if isinstance(file, Path) and file.is_symlink()}
    folders = list({folder for holder in holders for folder in (holder, *holder.parents)})
    for refusal in for_each(_refusal, folders, folders[0]) if folders else []:
        if refusal is not None:
            raise DataError(refusal)


def _refusal(folder: AnyPath) -> str | None:
    """Return the error message for a folder that is such a table or part of a store, or None for any other."""
    try:
        if table := _table_at(folder):
            return (
                f"{folder} is {table}, whose files include deleted and replaced rows. "
                "Export its current rows to plain Parquet, in a folder outside it."
            )
        if folder.name in (*FILE_TABLES, PRIVATE_FOLDER) and (folder.parent / PRIVATE_FOLDER / "manifests").is_dir():
            return (
                f"{folder} is part of a batchcredal store, whose files include superseded and uncommitted rows. "
                "Read its catalog.duckdb as a database, with a table or a query."
            )
    except (UsageError, PermissionError):  # The user may have no access to the folders above the files.
        pass
    return None


def _table_at(folder: AnyPath) -> str | None:
    if (folder / "_delta_log").is_dir():
        return "a Delta table"
    if (folder / ".hoodie").is_dir():
        return "a Hudi table"
    metadata = folder / "metadata"
    if metadata.is_dir() and any(_ICEBERG_METADATA.fullmatch(file.name) for file in metadata.iterdir()):
        return "an Iceberg table"
    return None
