"""The paths of a run's Parquet files in a directory store. The files may be written long before they are committed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from batchcredal.errors import UsageError
from batchcredal.hashing import unique_name
from batchcredal.storage.atomic import place_files
from batchcredal.storage.paths import AnyPath
from batchcredal.storage.store_names import RowTable

_LONGEST_FOLDER = 255  # the most bytes that common file systems allow in one name


@dataclass(frozen=True)
class RunFolder:
    root: AnyPath
    partition_id: str
    run_id: int
    name: str = field(default_factory=unique_name)

    def prefix(self, table: RowTable) -> str:
        # The run id is in the folder's name and not in the files, because a resumed run reuses parts that were written
        # by an attempt with another id.
        return f"{table}/{partition_folder(self.partition_id)}run_id={self.run_id}/{self.name}-"

    def file(self, table: RowTable, number: int) -> AnyPath:
        return self.root / numbered(self.prefix(table), number)

    def place(self, parts: Mapping[tuple[RowTable, int], Path]) -> None:
        """Puts local parts into the store, each whole or not at all.

        `parts` is keyed by table and file number. Placing the same number several times leaves one file.
        """
        place_files(self.root, {numbered(self.prefix(table), number): part for (table, number), part in parts.items()})


def numbered(prefix: str, number: int) -> str:
    return f"{prefix}{number}.parquet"


def partition_folder(partition_id: str) -> str:
    """Returns the name of a partition's folder with a trailing slash, or "" for a job without partitions.

    The name uses the Hive key `partition_key`, because the files already have a column `partition_id`.
    """
    value = quote(partition_id, safe="")
    # Readers take these two values for NULL, unless a character is percent-encoded.
    if value.upper() in ("NULL", "__HIVE_DEFAULT_PARTITION__"):
        value = f"%{ord(value[0]):X}{value[1:]}"
    folder = f"partition_key={value}"
    if len(folder) > _LONGEST_FOLDER:
        raise UsageError(f'The partition "{partition_id}" is too long to name a folder. Use a shorter one.')
    return f"{folder}/" if partition_id else ""
