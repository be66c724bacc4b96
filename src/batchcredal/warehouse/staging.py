"""A run's results as Parquet parts, kept outside the database until they are published."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.warehouse.engine import Connection, Relation, literal_paths
from batchcredal.warehouse.sql_text import quoted


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, first_row: int, rows: pa.Table, *, rejects: bool = False) -> None:
        """Threads may write at once. The parts' names keep the order of the source."""
        file = self.folder / f"{_kind(rejects)}-{first_row:015}.parquet"
        # A part is read back within minutes, so encoding it more tightly would cost more than it saves.
        pq.write_table(rows, file, compression="none", use_dictionary=False, write_statistics=False)

    def attach(self, connection: Connection, *, rejects: bool = False) -> None:
        """Show the parts as the temporary view `_staged`, or `_rejected`."""
        connection.register("_rejected" if rejects else "_staged", self._read(connection, _kind(rejects)))

    def keys(self, connection: Connection, key: Sequence[str]) -> Relation:
        """Of every row, scored or rejected."""
        return self._read(connection, "*", by_name=any(self.folder.glob("rejects-*"))).project(
            ", ".join(map(quoted, key))
        )

    def _read(self, connection: Connection, kind: str, by_name: bool = False) -> Relation:
        files = literal_paths(sorted(self.folder.glob(f"{kind}-*.parquet")))
        return connection.read_parquet(files, hive_partitioning=False, union_by_name=by_name)


def _kind(rejects: bool) -> str:
    return "rejects" if rejects else "results"


@contextmanager
def staging_beside(database: Path) -> Iterator[Stage]:
    """On the database's own disk, since the system's temporary folder is often small, or in memory."""
    database.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=database.parent, prefix=f".{database.name}.run-") as folder:
        yield Stage(Path(folder))
