"""Telling a Delta table from plain files, and refusing files inside any table or store whose log says which count."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from batchcredal.db.delta import LOG_FOLDER
from batchcredal.errors import DataError, UsageError
from batchcredal.partition_names import PARTITION_MARK
from batchcredal.storage.paths import AnyPath, for_each, path_of
from batchcredal.storage.store_names import FILE_TABLES, PRIVATE_FOLDER

# Iceberg names its metadata files like v3.metadata.json or 00003-<uuid>.metadata.json, and may compress them.
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?")
_HOW_TO_READ = {
    "a Delta table": "Give that folder itself as the path, and pick a partition with partition_column.",
    "an Iceberg table": 'Name it in its catalog, as iceberg = "catalog.namespace.table".',
    "a Hudi table": "Export its current rows to plain Parquet, in a folder outside it.",
}


def is_delta_table(path: str, job_folder: Path) -> bool:
    """Return whether a job's path names the folder of a Delta table."""
    with suppress(UsageError, PermissionError):  # A reader of files then says what is wrong.
        return PARTITION_MARK not in path and "*" not in path and (path_of(path, job_folder) / LOG_FOLDER).is_dir()
    return False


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
            return f"{folder} is {table}, whose files include deleted and replaced rows. {_HOW_TO_READ[table]}"
        if folder.name in (*FILE_TABLES, PRIVATE_FOLDER) and (folder.parent / PRIVATE_FOLDER / "manifests").is_dir():
            return (
                f"{folder} is part of a batchcredal store, whose files include superseded and uncommitted rows. "
                "Read its catalog.duckdb as a database, with a table or a query."
            )
    except UsageError, PermissionError:  # The user may have no access to the folders above the files.
        pass
    return None


def _table_at(folder: AnyPath) -> str | None:
    if (folder / LOG_FOLDER).is_dir():
        return "a Delta table"
    if (folder / ".hoodie").is_dir():
        return "a Hudi table"
    metadata = folder / "metadata"
    if metadata.is_dir() and any(_ICEBERG_METADATA.fullmatch(file.name) for file in metadata.iterdir()):
        return "an Iceberg table"
    return None
