"""The store that keeps results as a directory of Parquet files, where no reader can block a writer.

A transaction loads the ledger's tables into a new DuckDB database, changes them there, and commits a manifest. That
database also gets views of the Parquet files, and becomes the catalog that readers open.
"""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, cast, get_args

from platformdirs import user_cache_path

from batchcredal.db.errors import first_line, translating
from batchcredal.db.instance import Connection, DuckDb, literal_paths, one_value
from batchcredal.errors import TryLaterError, UsageError, listed
from batchcredal.hashing import short_hash, unique_name
from batchcredal.job.settings import Job
from batchcredal.storage.atomic import replace_text, replace_with_read_only
from batchcredal.storage.paths import AnyPath, for_each
from batchcredal.storage.store_names import FILE_TABLES, PRIVATE_FOLDER, SMALL_TABLES, RowTable, RunFileTable
from batchcredal.store.base import OpenStore, Store
from batchcredal.store.directory.manifests import Commit, Commits, Snapshot
from batchcredal.store.directory.views import FileRows, check_none_is_missing
from batchcredal.store.ledger import CALIBRATION_TABLES
from batchcredal.store.outbox import Outbox
from batchcredal.store.part_formats import PublicParts
from batchcredal.store.records import Attempt
from batchcredal.store.run_folder import RunFolder
from batchcredal.store.schema.ddl import views_checksum
from batchcredal.store.schema.results_schema import FORMAT_VERSION, ResultsSchema, check_owner
from batchcredal.store.staging import SCORED_TABLES, Parts
from batchcredal.store.workspace import WorkArea

CATALOG_FILE = "catalog.duckdb"

_LEDGER = (
    "_runs",
    "classes",
    *CALIBRATION_TABLES,
    "_evaluations",
    "_promise_counts",
    "_feature_drift",
    "alert_history",
)
_NO_ROWS = "0-0"  # the checksum of an empty table: its row count, and the sum of its rows' hashes


class CurrentFile(NamedTuple):
    table: str
    partition_id: str | None  # None for a table that is one file
    run_id: int | None
    path: AnyPath


def check_is_free(path: AnyPath) -> None:
    """Refuses an output path that is a file, or that has someone else's files under the names that a store uses."""
    if path.is_file():
        raise UsageError(f"{path} is a file. Give a folder as the directory under [output].")
    is_ours = (path / PRIVATE_FOLDER / "manifests").exists
    taken = [] if is_ours() else [name for name in (CATALOG_FILE, *FILE_TABLES) if (path / name).exists()]
    # Look for the manifests again, because another process may have just begun the store's first run.
    if taken and not is_ours():
        raise UsageError(
            f"{path} already has {listed(taken)}, which batchcredal did not create and will not touch. "
            "Give this job a directory of its own under [output]."
        )


def as_directory(store: Store) -> DirectoryStore:
    """Returns `store` as a DirectoryStore, for a command that needs its files. Refuses a DuckDB file."""
    if not isinstance(store, DirectoryStore):
        raise UsageError(f"{store.path} is a DuckDB file. Only a directory under [output] has files of its own.")
    return store


def directory_work_area(root: AnyPath, job: Job) -> WorkArea:
    """Returns the work area of a directory store: inside a local store, or in the user's cache for one on S3."""
    if isinstance(root, Path):
        return WorkArea(root / PRIVATE_FOLDER / "work")
    local = user_cache_path("batchcredal") / short_hash(str(root)) / "work"
    return WorkArea(local, root / PRIVATE_FOLDER / "leases", job.runtime.lock_lease)


class DirectoryStore(Store):
    part_format = PublicParts()

    def __init__(self, path: AnyPath, job: Job, db: DuckDb) -> None:
        super().__init__(path, job, db)
        self.name = str(path)
        self._root = path.resolve()
        self._manifests = Commits(self._root)
        self._work = directory_work_area(self._root, job)
        self._catalog_note = self._root / PRIVATE_FOLDER / "catalog.txt"
        self.outbox = Outbox(self._root / PRIVATE_FOLDER / "unreported")
        db.reach(self._root)

    def reserve(self, attempt: Attempt) -> RunFolder:
        """Reserves the paths under which a running attempt may write its files into the store.

        Unless the attempt publishes the files, they are removed after it has ended.
        """
        folder = RunFolder(self._root, attempt.partition_id, attempt.run_id)
        with self._locked():
            self._manifests.reserve(attempt.run_id, list(map(folder.prefix, SCORED_TABLES)))
        return folder

    def parts_of(self, run: Attempt) -> Parts:
        """Returns the published files of a run, as the latest manifest lists them."""
        manifest = self._manifests.latest()
        own = [files for files in manifest.rows if files.run_id == run.run_id] if manifest else []
        check_none_is_missing(self._root, own)
        return Parts({files.table: [self._root / path for path in files.paths] for files in own})

    def current_files(self, partitions: Collection[str] = ()) -> list[CurrentFile]:
        """Lists the files of the current runs of `partitions`, or of all partitions, and those of the small tables.

        The list comes from a single manifest, so it is consistent even while another process commits.
        """
        if (manifest := self._manifests.latest()) is None:
            raise self.no_results()
        with self._db.connect_in_memory("catalog") as connection:
            _, rows = self._restore(connection, manifest)
            runs = [files for table in get_args(RunFileTable) for files in rows.current(table)]
        known = {files.partition_id for files in runs}
        self.check_has(partitions, known)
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
        derived = [self._catalog_note, *(self._root / path for path in [CATALOG_FILE, *manifest.snapshot_paths])]
        is_shown = all(for_each(lambda file: file.exists(), derived, self._root))
        if not is_shown or self._catalog_note.read_bytes().decode() != self._describe_catalog(manifest):
            # Even an empty transaction rewrites lost snapshots and the catalog.
            with self.writing():
                pass
        else:
            with self._locked():
                self._manifests.settle_drafts(manifest, None, self._job.runtime.reader_grace)
                self._manifests.remove_expired(self._job.runtime.reader_grace)

    def _brought_near(self, parts: Parts, attempt: Attempt) -> Parts:
        """Uploads staged parts to a store on S3 before the commit, so that the lock is not held during the upload.

        A local store needs no such step, because its commit only links the files.
        """
        if parts.placed_in is not None or isinstance(self._root, Path):
            return parts
        folder = self.reserve(attempt)
        staged = {(table, n): part for table, files in parts.files.items() for n, part in enumerate(files)}
        folder.place(cast(dict[tuple[RowTable, int], Path], staged))
        return Parts(parts.files, folder)

    def _exists(self) -> bool:
        return bool(self._manifests.numbers())

    @contextmanager
    def _read(self) -> Iterator[OpenStore]:
        with self._db.connect_in_memory("catalog") as connection:
            yield self._open(connection, *self._restore(connection, self._manifests.latest()))

    @contextmanager
    def _transact(self, chunk_rows: int) -> Iterator[OpenStore]:
        with self._locked() as scratch:
            before = self._manifests.latest()
            catalog = scratch / CATALOG_FILE
            with self._db.connect(catalog, write=True) as connection:
                connection.begin()
                schema, rows = self._restore(connection, before)
                store = self._open(connection, schema, rows)
                yield store
                after, new_files = self._next_manifest(connection, schema, rows, before, scratch)
                # The catalog is fully written before the manifest is, so that a full disk stops both or neither.
                with nullcontext() if after is before else self._manifests.committing(after, new_files, scratch):
                    schema.finish_views(rows.show)
                    connection.commit()
                    connection.execute("CHECKPOINT")
                running = {attempt.run_id for attempt in store.ledger.running()}
            self._manifests.settle_drafts(after, running, self._job.runtime.reader_grace)
            self._swap_catalog(catalog, after)
            self._manifests.remove_expired(self._job.runtime.reader_grace)

    @contextmanager
    def _locked(self) -> Iterator[Path]:
        """Holds the lock against other writers, and yields an empty local folder for the commit's files.

        For a local store, that folder is on the store's own disk.
        """
        scratch = self._work.folder.with_name("commit")
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with self._work.lock(scratch.with_suffix(".lock"), self.name).held(self._db.lock_wait):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _restore(self, connection: Connection, manifest: Commit | None) -> tuple[ResultsSchema, FileRows]:
        """Loads a manifest's ledger into an empty database, and migrates it to the present format."""
        schema = ResultsSchema(connection, self._job.output.schema_name, self._job.name, self.name)
        if manifest is not None:
            check_owner(manifest.job, self._job.name, self.name)
            schema.migrate(manifest.layout, up_to=manifest.format_version)
            for table in _LEDGER:
                if table in manifest.ledger and manifest.ledger[table].checksum != _NO_ROWS:
                    self._load(connection, table, self._root / manifest.ledger[table].path)
            schema.migrate()
            schema.make_views()
        return schema, FileRows(connection, schema, self._root, manifest.rows if manifest else [])

    def _load(self, connection: Connection, table: str, file: AnyPath) -> None:
        with translating(lambda error: UsageError(f"{self.name} is damaged: {first_line(error)} Restore that file.")):
            query = f"INSERT INTO {table} BY NAME FROM read_parquet(?, hive_partitioning = false)"
            connection.execute(query, literal_paths([file]))

    def _next_manifest(
        self, connection: Connection, schema: ResultsSchema, rows: FileRows, before: Commit | None, scratch: Path
    ) -> tuple[Commit, dict[str, Path]]:
        """Builds the manifest for this transaction, and returns it with a map of its new paths to local files.

        If nothing has changed, it returns `before` itself.
        """
        assert schema.layout is not None
        rows.check_root()
        new_files = dict(rows.new_files)

        def snapshots(tables: Sequence[str], folder: str, earlier: Mapping[str, Snapshot]) -> dict[str, Snapshot]:
            taken = {}
            for table in tables:
                query = f"SELECT count(*) || '-' || coalesce(sum(hash(_row::VARCHAR)), 0) FROM {table} AS _row"
                checksum = one_value(connection, query)
                own = earlier.get(table)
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
        after = Commit(
            format_version=FORMAT_VERSION,
            number=before.number + 1 if before else 1,
            job=self._job.name,
            layout=schema.layout,
            ledger=ledger,
            small_tables=small_tables,
            rows=rows.runs,
        )
        return after, new_files

    def _swap_catalog(self, catalog: Path, manifest: Commit) -> None:
        """Replaces the store's catalog with a new one. Readers that have the old file open keep reading it.

        The catalog is read-only, because whatever a client wrote to it would be lost at the next commit.
        """
        replace_with_read_only(self._root / CATALOG_FILE, catalog)
        with suppress(OSError, TryLaterError):  # without the note, the next command only makes the catalog again
            replace_text(self._catalog_note, self._describe_catalog(manifest))

    def _describe_catalog(self, manifest: Commit) -> str:
        """Returns the text of catalog.txt, from which `tidy` can tell whether the catalog is out of date."""
        views = f"views {views_checksum(manifest.layout)} in the schema {self._job.output.schema_name}"
        return f"{CATALOG_FILE} shows manifest {manifest.number} of {self._root}, with {views}.\n"
