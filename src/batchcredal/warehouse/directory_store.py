"""The Parquet directory of results, which no reader can block.

A transaction loads the small tables into a new DuckDB database, changes them there, and commits a manifest. That
database then gets views of the files, and becomes the catalog through which readers come in.
"""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, get_args

import duckdb

from batchcredal.choices import FILE_TABLES, SMALL_TABLES, RowTable
from batchcredal.errors import UsageError, did_you_mean, listed
from batchcredal.job.settings import Job
from batchcredal.warehouse.disk import flush, replace_text, unique_name
from batchcredal.warehouse.engine import Connection, Engine, first_line, literal_paths, one_value
from batchcredal.warehouse.file_rows import FileRows, check_none_is_missing, partition_folder
from batchcredal.warehouse.locks import Lock
from batchcredal.warehouse.manifests import PRIVATE_FOLDER, Manifest, Manifests, Snapshot
from batchcredal.warehouse.schema import FORMAT_VERSION, ResultsSchema, check_owner
from batchcredal.warehouse.schema_text import views_checksum
from batchcredal.warehouse.store import OpenStore, Store

CATALOG_FILE = "catalog.duckdb"

_LEDGER = ("_runs", "classes", "calibration_history", "tuning_history", "_baselines", "_evaluations", "alert_history")
_NO_ROWS = "0-0"


class CurrentFile(NamedTuple):
    table: str
    partition_id: str | None  # None for a table that is one file
    run_id: int | None
    path: Path


class DirectoryStore(Store):
    holds_parts = True

    def __init__(self, place: Path, job: Job, engine: Engine) -> None:
        super().__init__(place, job, engine)
        self.name, self._root = str(place), place.resolve()
        self._manifests, self._private = Manifests(self._root), self._root / PRIVATE_FOLDER
        self._catalog_note = self._private / "catalog.txt"

    @classmethod
    def work_folder(cls, place: Path, job: Job, partition_id: str = "") -> Path:
        partition_folder(partition_id)
        if place.is_file():
            raise UsageError(f"{place} is a file. Give a folder as the directory under [output].")
        taken = [name for name in (CATALOG_FILE, *FILE_TABLES) if (place / name).exists()]
        if taken and not (place / PRIVATE_FOLDER / "manifests").exists():
            raise UsageError(
                f"{place} already has {listed(taken)}, which batchcredal did not create and will not touch. "
                "Give this job a directory of its own under [output]."
            )
        return place.resolve() / PRIVATE_FOLDER / "work"

    def current_files(self, partitions: Collection[str] = ()) -> list[CurrentFile]:
        """From one manifest, of these partitions or of all."""
        if (manifest := self._manifests.latest()) is None:
            raise self.no_results()
        with self._engine.connect_in_memory("catalog") as connection:
            _, rows = self._restore(connection, manifest)
            runs = [files for table in get_args(RowTable) for files in rows.current(table)]
        known = {files.partition_id for files in runs}
        for name in set(partitions) - known:
            raise UsageError(f'{self.name} has no partition "{name}".{did_you_mean(name, known)}')
        runs = [files for files in runs if not partitions or files.partition_id in partitions]
        check_none_is_missing(self._root, runs)
        found = [CurrentFile(f.table, f.partition_id, f.run_id, self._root / path) for f in runs for path in f.paths]
        small = {name: self._root / snapshot.path for name, snapshot in manifest.small_tables.items()}
        return found + [CurrentFile(name, None, None, path) for name, path in small.items()]

    def missing_file(self) -> UsageError | None:
        manifest = self._manifests.latest()
        try:
            check_none_is_missing(self._root, manifest.rows if manifest else [])
        except UsageError as error:
            return error
        return None

    def tidy(self) -> None:
        if (manifest := self._manifests.latest()) is None:
            return
        check_none_is_missing(self._root, manifest.rows)
        derived = [CATALOG_FILE, str(self._catalog_note), *manifest.snapshot_paths]
        is_shown = all((self._root / path).exists() for path in derived)
        if not is_shown or self._catalog_note.read_text(encoding="utf-8") != self._describe_catalog(manifest):
            with self.writing():
                pass
        else:
            with self._locked():
                self._manifests.remove_expired(self._job.runtime.reader_grace)

    def _exists(self) -> bool:
        return bool(self._manifests.numbers())

    @contextmanager
    def _read(self) -> Iterator[OpenStore]:
        with self._engine.connect_in_memory("catalog") as connection:
            yield OpenStore(connection, *self._restore(connection, self._manifests.latest()))

    @contextmanager
    def _transact(self, chunk_rows: int) -> Iterator[OpenStore]:
        with self._locked() as scratch:
            before, catalog = self._manifests.latest(), scratch / CATALOG_FILE
            with self._engine.connect(catalog, write=True) as connection:
                connection.begin()
                schema, rows = self._restore(connection, before)
                yield OpenStore(connection, schema, rows)
                after, new_files = self._next_manifest(connection, schema, rows, before, scratch)
                # The catalog is whole before the commit, so that a full disk stops both or neither.
                with nullcontext() if after is before else self._manifests.committing(after, new_files):
                    schema.finish_views(rows.show)
                    connection.commit()
                    connection.execute("CHECKPOINT")
            self._swap_catalog(catalog, after)
            self._manifests.remove_expired(self._job.runtime.reader_grace)

    @contextmanager
    def _locked(self) -> Iterator[Path]:
        """Against other writers, with a folder on the store's disk."""
        self._private.mkdir(parents=True, exist_ok=True)
        with Lock(self._private / "commit.lock", self.name).held(self._engine.lock_wait):
            self._manifests.remove_drafts()
            scratch = self._private / "commit"
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _restore(self, connection: Connection, manifest: Manifest | None) -> tuple[ResultsSchema, FileRows]:
        schema = ResultsSchema(connection, self._job.output.schema_name, self._job.name, self.name)
        if manifest is not None:
            check_owner(manifest.job, self._job.name, self.name)
            schema.migrate(manifest.layout, up_to=manifest.format_version)
            for table in _LEDGER:
                if manifest.ledger[table].checksum != _NO_ROWS:
                    self._load(connection, table, self._root / manifest.ledger[table].path)
            schema.migrate()
            schema.make_views()
        return schema, FileRows(connection, schema, self._root, manifest.rows if manifest else [])

    def _load(self, connection: Connection, table: str, file: Path) -> None:
        try:
            query = f"INSERT INTO {table} BY NAME FROM read_parquet(?, hive_partitioning = false)"
            connection.execute(query, literal_paths([file]))
        except duckdb.Error as error:
            raise UsageError(f"{self.name} is damaged: {first_line(error)} Restore that file.") from error

    def _next_manifest(
        self, connection: Connection, schema: ResultsSchema, rows: FileRows, before: Manifest | None, scratch: Path
    ) -> tuple[Manifest, dict[str, Path]]:
        """With the files that are new in it. It is `before` if nothing has changed."""
        assert schema.layout is not None
        rows.check_root()
        new_files = dict(rows.new_files)

        def snapshots(tables: Sequence[str], folder: str, earlier: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
            taken = {}
            for table in tables:
                query = f"SELECT count(*) || '-' || coalesce(sum(hash(_row::VARCHAR)), 0) FROM {table} AS _row"
                checksum, own = one_value(connection, query), earlier.get(table)
                if own is None or own.checksum != checksum or not (self._root / own.path).exists():
                    own = Snapshot(path=f"{folder}{table}/{unique_name()}.parquet", checksum=checksum)
                    new_files[own.path] = scratch / Path(own.path).name
                    connection.sql(f"FROM {table}").write_parquet(str(new_files[own.path]))
                taken[table] = own
            return taken

        alike = before if before is not None and before.layout == schema.layout else None
        ledger = snapshots(_LEDGER, f"{PRIVATE_FOLDER}/ledger/", alike.ledger if alike else {})
        small_tables = snapshots(SMALL_TABLES, "", alike.small_tables if alike else {})
        if before is not None and not new_files and rows.runs == before.rows:
            return before, {}
        after = Manifest(
            format_version=FORMAT_VERSION,
            number=before.number + 1 if before else 1,
            job=self._job.name,
            layout=schema.layout,
            ledger=ledger,
            small_tables=small_tables,
            rows=rows.runs,
        )
        return after, new_files

    def _swap_catalog(self, catalog: Path, manifest: Manifest) -> None:
        """Open readers keep the old file. It is read-only, since a client that wrote to it would lose its work."""
        flush(catalog)
        catalog.chmod(catalog.stat().st_mode & ~0o222)
        catalog.replace(self._root / CATALOG_FILE)
        flush(self._root)
        with suppress(OSError):  # without the note, the next command only makes the catalog again
            replace_text(self._catalog_note, self._describe_catalog(manifest))

    def _describe_catalog(self, manifest: Manifest) -> str:
        views = f"views {views_checksum(manifest.layout)} in the schema {self._job.output.schema_name}"
        return f"{CATALOG_FILE} shows manifest {manifest.number} of {self._root}, with {views}.\n"
