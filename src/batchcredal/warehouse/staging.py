"""A run's results as Parquet parts, kept outside the database until they are published."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.warehouse.engine import Connection, Relation, literal_paths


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

    def rows(self, connection: Connection) -> Relation:
        return connection.read_parquet(literal_paths(sorted(self.folder.glob("*.parquet"))), hive_partitioning=False)

    def attach(self, connection: Connection) -> None:
        """Show the parts as the temporary view `_staged`."""
        connection.register("_staged", self.rows(connection))


@contextmanager
def staging_beside(database: Path) -> Iterator[Stage]:
    """On the database's own disk, since the system's temporary folder is often small, or in memory."""
    database.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=database.parent, prefix=f".{database.name}.run-") as folder:
        yield Stage(Path(folder))
