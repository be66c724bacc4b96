"""A run's results as Parquet parts, kept outside the database until they are published."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.errors import DataError, listed
from batchcredal.warehouse.engine import Connection, read_parquet
from batchcredal.warehouse.sql_text import scored_columns, script


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, first_row: int, results: pa.Table) -> None:
        """Threads may write at once. The parts' names keep the order of the source."""
        # A part is read back within minutes, so encoding it more tightly would cost more than it saves.
        pq.write_table(
            results,
            self.folder / f"{first_row:015}.parquet",
            compression="none",
            use_dictionary=False,
            write_statistics=False,
        )

    def attach(self, connection: Connection) -> None:
        """Show the parts as the temporary view `_staged`."""
        connection.register("_staged", read_parquet(connection, sorted(self.folder.glob("*.parquet"))))

    def check_key_is_unique(self, connection: Connection, key: Sequence[str], source: str) -> None:
        self.attach(connection)
        repeats = connection.execute(script("checks/repeated_key.sql", key_columns=scored_columns(key))).fetchall()
        for rows, value in repeats:
            raise DataError(
                f"The key {listed(key)} is not unique in {source}: {rows:,} rows have the value {value}. "
                "Remove the repeats, or add a column to the key."
            )


@contextmanager
def staging_beside(database: Path) -> Iterator[Stage]:
    """On the database's own disk, since the system's temporary folder is often small, or in memory."""
    database.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=database.parent, prefix=f".{database.name}.run-") as folder:
        yield Stage(Path(folder))
