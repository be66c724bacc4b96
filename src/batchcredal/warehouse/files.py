"""Which Parquet files a path means, and what their footers say."""

import glob
import hashlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.errors import DataError, UsageError, listed

PARTITION_MARK = "{partition}"


@dataclass(frozen=True)
class ParquetFiles:
    columns: dict[Path, frozenset[str]]  # each file's column names, case-folded
    row_count: int
    fingerprint: str

    def check_all_have(self, names: Collection[str]) -> None:
        """Read together, a file that lacks a column would give NULLs for it, which a forest scores."""
        for name in names:
            lacking = [file for file, columns in self.columns.items() if name.casefold() not in columns]
            if 0 < len(lacking) < len(self.columns):
                raise DataError(f'{lacking[0]} has no column "{name}", which the other files have. Add it there.')

    def need_hive_columns(self, folder: Path) -> bool:
        """Whether folders such as day=1 give a column that the files lack. Those above the job's `folder` do not."""
        in_files = frozenset[str]().union(*self.columns.values())
        in_paths = {name for file in self.columns for name in _hive_names(Path(os.path.relpath(file, folder)).parent)}
        if in_paths <= in_files:
            return False
        if hidden := (_hive_names(folder) - in_paths) & in_files:
            raise UsageError(
                f"The name of {folder} would replace the column {listed(hidden)}. Move the data elsewhere."
            )
        return True


def _hive_names(folder: Path) -> set[str]:
    return {part.partition("=")[0].casefold() for part in folder.parts if "=" in part}


def with_partition(path: str, partition: str | None) -> str:
    if PARTITION_MARK not in path:
        return path
    if partition is None:
        raise UsageError(f'The path "{path}" needs a partition. Give one with --partition.')
    if partition in (".", "..") or "/" in partition or "\\" in partition:
        raise UsageError(f'The partition "{partition}" would lead out of "{path}". Use a name with no slash.')
    return path.replace(PARTITION_MARK, partition)


def list_files(path: str, folder: Path, partition: str | None) -> list[Path]:
    """The files of a path, which is a file, a folder or a glob."""
    if "://" in path:
        raise UsageError(f'"{path}" is a URL. Give a path on this machine.')
    literal = folder / with_partition(path, partition)
    if literal.exists():
        matches = [literal]
    else:
        pattern = with_partition(path, partition and glob.escape(partition))
        matches = [folder / match for match in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
        matches = [match for match in matches if not _is_hidden(match.name) or _is_hidden(Path(pattern).name)]
    return sorted({file for match in matches for file in (_files_under(match) if match.is_dir() else [match])})


def _files_under(folder: Path) -> list[Path]:
    if (folder / "_delta_log").is_dir():
        raise DataError(f"{folder} is a Delta table, whose files include deleted rows. Export it to plain Parquet.")
    children = [child for child in folder.iterdir() if not _is_hidden(child.name)]
    return [file for child in children for file in (_files_under(child) if child.is_dir() else [child])]


def _is_hidden(name: str) -> bool:
    """Writers keep markers and unfinished files under such names."""
    return name.startswith(("_", ".")) and "=" not in name


def read_footers(files: list[Path], folder: Path) -> ParquetFiles:
    columns, row_count, fingerprint = {}, 0, hashlib.sha256()
    for file in files:
        try:
            footer, status = pq.read_metadata(file), file.stat()
        except (OSError, pa.ArrowException) as error:
            raise DataError(
                f"{file} is not a whole Parquet file: {str(error).rstrip('.')}. "
                "Convert it to Parquet, write it again, or leave it out with a glob such as *.parquet."
            ) from error
        columns[file] = frozenset(name.casefold() for name in footer.schema.to_arrow_schema().names)
        row_count += footer.num_rows
        fingerprint.update(repr((os.path.relpath(file, folder), status.st_size, status.st_mtime_ns)).encode())
    return ParquetFiles(columns, row_count, fingerprint.hexdigest()[:16])
