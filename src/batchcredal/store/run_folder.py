"""Where a run's Parquet files lie in a directory store. They may be put there long before their commit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from batchcredal.errors import UsageError
from batchcredal.storage.atomic import place_files, unique_name
from batchcredal.storage.paths import AnyPath
from batchcredal.storage.store_names import RowTable

_LONGEST_FOLDER = 255


@dataclass(frozen=True)
class RunFolder:
    root: AnyPath
    partition_id: str
    run_id: int
    name: str = field(default_factory=unique_name)

    def prefix(self, table: RowTable) -> str:
        # A resumed run has parts from an attempt with another id, so only their folder can hold it.
        return f"{table}/{partition_folder(self.partition_id)}run_id={self.run_id}/{self.name}-"

    def file(self, table: RowTable, number: int) -> AnyPath:
        return self.root / numbered(self.prefix(table), number)

    def place(self, parts: Mapping[tuple[RowTable, int], Path]) -> None:
        """Each whole or not at all. Several tries at one number leave one file."""
        place_files(self.root, {numbered(self.prefix(table), number): part for (table, number), part in parts.items()})


def numbered(prefix: str, number: int) -> str:
    return f"{prefix}{number}.parquet"


def partition_folder(partition_id: str) -> str:
    """With its slash, or nothing without a partition. The files hold `partition_id`, so the folder has another key."""
    value = quote(partition_id, safe="")
    if value.upper() in ("NULL", "__HIVE_DEFAULT_PARTITION__"):
        value = f"%{ord(value[0]):X}{value[1:]}"
    folder = f"partition_key={value}"
    if len(folder) > _LONGEST_FOLDER:
        raise UsageError(f'The partition "{partition_id}" is too long to name a folder. Use a shorter one.')
    return f"{folder}/" if partition_id else ""
