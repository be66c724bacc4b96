"""Stages a run's results as Parquet parts outside the store, until they are published.

The parts also hold the run's progress: a retry keeps those that the checkpoint covers.
"""

import shutil
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from batchcredal.db.instance import Connection, Relation, literal_paths
from batchcredal.db.sql_text import quoted
from batchcredal.sources.parquet import ParquetFiles
from batchcredal.storage.atomic import flush, replace_text
from batchcredal.storage.paths import AnyPath
from batchcredal.storage.store_names import RowTable
from batchcredal.store.part_formats import PartFormat
from batchcredal.store.run_folder import RunFolder
from batchcredal.store.schema.layout import VOTE, VOTER_COUNT

SCORED_TABLES: tuple[RowTable, ...] = ("predictions", "vertices", "rejects", "calibration_rows")
_STAGED_TABLES: tuple[RowTable, ...] = (*SCORED_TABLES, "voters", "votes")
CHECKPOINT_FILE = "checkpoint.json"


class Checkpoint(pydantic.BaseModel):
    """An attempt's saved progress.

    The staged parts hold the results of the source's first `rows_read` rows, and `fingerprint` identifies those rows.
    `part_bytes` is the parts' total size, by which a retry notices that one is lost or cut short.
    """

    recipe_id: str
    rows_read: int
    rows_rejected: int
    first_reject: str
    fingerprint: str
    feature_counts: list[list[int]]
    part_bytes: int = 0


@dataclass(frozen=True)
class Parts:
    """A run's files, for each table that has any.

    They are staged on this machine, unless `placed_in` says where they have already been put in a directory store.
    """

    files: Mapping[RowTable, Sequence[AnyPath]]
    placed_in: RunFolder | None = None

    def row_count(self, *tables: RowTable) -> int:
        return sum(ParquetFiles.of_parts(files).row_count for files in self._of(*tables))

    def rows(self, connection: Connection, table: RowTable) -> Relation | None:
        """Returns a table's rows. Those of `predictions` include the rows whose results are staged with their vote."""
        own = read_parts(connection, self.files[table]) if table in self.files else None
        if table != "predictions" or "votes" not in self.files:
            return own
        voters = read_parts(connection, self.files["voters"])
        shared = voters.set_alias("_voters").join(self._votes(connection).set_alias("_votes"), VOTE)
        shared = shared.project(f"* EXCLUDE ({VOTE}, {VOTER_COUNT})")
        return shared if own is None else own.union(shared)

    def results(self, connection: Connection) -> Relation | None:
        """Returns the results of `predictions` alone. If there are votes, each row counts as `VOTER_COUNT` says."""
        if "votes" not in self.files:
            return self.rows(connection, "predictions")
        votes = self._votes(connection).project(f"* EXCLUDE ({VOTE})")
        if "predictions" not in self.files:
            return votes
        own = read_parts(connection, self.files["predictions"]).project(f"*, 1 AS {VOTER_COUNT}")
        return votes.union(own.project(", ".join(votes.columns)))

    def keys(self, connection: Connection, key: Sequence[str]) -> Relation:
        """Returns the key columns of every row, whether it was scored or rejected."""
        tables = self._of("predictions", "voters", "rejects")
        files = [file for own in tables for file in own]
        return read_parts(connection, files, by_name=len(tables) > 1).project(", ".join(map(quoted, key)))

    def _votes(self, connection: Connection) -> Relation:
        """Returns the votes without the lists of their rows' columns, which come before the id."""
        votes = read_parts(connection, self.files["votes"])
        return votes.project(", ".join(votes.columns[votes.columns.index(VOTE) :]))

    def _of(self, *tables: RowTable) -> list[Sequence[AnyPath]]:
        return [self.files[table] for table in tables if table in self.files]


class Stage:
    """A folder with a part for each table and chunk, and the checkpoint that says which parts are finished."""

    def __init__(self, folder: Path, part_format: PartFormat) -> None:
        self.folder = folder
        self.part_format = part_format
        self._flushed: set[Path] = set()
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, table: RowTable, first_row: int, blocks: Iterable[pa.Table]) -> Path:
        """Writes `blocks` as one part and returns its path. No file is created if they have no rows.

        Several threads may write at once. The name includes `first_row`, padded with zeros, so that parts sort in the
        order of the source.
        """
        file = self.folder / f"{table}-{first_row:015}.parquet"
        writer = None
        with ExitStack() as stack:
            for block in blocks:
                if block.num_rows:
                    writer = writer or stack.enter_context(self.part_format.writer(file, block.schema))
                    writer.write_table(block)
        return file

    def files(self, *tables: RowTable) -> list[Path]:
        return [file for table in tables for file in sorted(self.folder.glob(f"{table}-*.parquet"))]

    def parts(self) -> Parts:
        return Parts({table: files for table in _STAGED_TABLES if (files := self.files(table))})

    def save(self, checkpoint: Checkpoint) -> None:
        """Saves a checkpoint, after flushing to disk the parts that it covers."""
        parts = self._parts_before(checkpoint.rows_read)
        flush(*(part for part in parts if part not in self._flushed), self.folder)
        self._flushed.update(parts)
        checkpoint.part_bytes = _size(parts)
        replace_text(self.folder / CHECKPOINT_FILE, checkpoint.model_dump_json())

    def resume(self, recipe_id: str) -> Checkpoint | None:
        """Returns the checkpoint of an earlier attempt with the same recipe, or None if there is no usable one.

        Every part that the returned checkpoint does not cover is removed.
        """
        try:
            checkpoint = Checkpoint.model_validate_json((self.folder / CHECKPOINT_FILE).read_bytes())
        except FileNotFoundError, pydantic.ValidationError:
            checkpoint = None
        parts = self._parts_before(checkpoint.rows_read) if checkpoint else []
        if checkpoint is None or (checkpoint.recipe_id, checkpoint.part_bytes) != (recipe_id, _size(parts)):
            self.clear()
            return None
        for file in set(self.folder.glob("*.parquet")).difference(parts):
            file.unlink()
        return checkpoint

    def clear(self) -> None:
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        self._flushed.clear()

    def _parts_before(self, row: int) -> list[Path]:
        parts = self.files(*_STAGED_TABLES)
        return [part for part in parts if int(part.stem.rpartition("-")[2]) < row]


class PieceStage:
    """Stages one Spark task's piece of the source, as a single file for each table however many chunks it has.

    Several threads may write at once. The files are complete only after `close`.
    """

    def __init__(self, folder: Path, part_format: PartFormat) -> None:
        self.part_format = part_format
        self.files: dict[RowTable, Path] = {}
        self._folder = folder
        self._writers = dict[RowTable, pq.ParquetWriter]()
        self._lock = threading.Lock()

    def write(self, table: RowTable, first_row: int, blocks: Iterable[pa.Table]) -> None:
        for block in (block for block in blocks if block.num_rows):
            with self._lock:
                if table not in self.files:
                    self.files[table] = self._folder / f"{table}.parquet"
                    self._writers[table] = self.part_format.writer(self.files[table], block.schema)
                self._writers[table].write_table(block)

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


def read_parts(connection: Connection, files: Sequence[AnyPath], *, by_name: bool = False) -> Relation:
    return connection.read_parquet(literal_paths(files), hive_partitioning=False, union_by_name=by_name)


def _size(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)
