"""The store that keeps results in a DuckDB file. Readers are locked out only while a transaction is being written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from batchcredal.columns import ByColumn
from batchcredal.db.instance import Connection, DuckDb, Relation
from batchcredal.db.types import converted, converted_items, with_types
from batchcredal.hashing import short_hash
from batchcredal.job.settings import Job
from batchcredal.storage.atomic import written_aside
from batchcredal.storage.locks import Lock
from batchcredal.storage.store_names import RowTable
from batchcredal.store.base import OpenStore, Store
from batchcredal.store.outbox import Outbox
from batchcredal.store.part_formats import PackedParts
from batchcredal.store.records import Attempt
from batchcredal.store.schema.layout import VOTE, VOTER_COUNT, Layout
from batchcredal.store.schema.results_schema import ResultsSchema
from batchcredal.store.staging import Parts, read_parts
from batchcredal.store.workspace import WorkArea

_TABLES = {
    "predictions": "_scored",
    "votes": "_votes",
    "rejects": "_rejects",
    "calibration_rows": "_calibration_rows",
    "coverage": "_coverage",
    "coverage_by_class": "_coverage_by_class",
    "adapt_history": "_adapt_rows",
}
_RESULT_TABLES = ("_scored", "_votes")
# Until an INSERT ends, DuckDB holds buffers for each part that it has read. Thousands of small parts would exhaust its
# memory, so they are inserted in batches.
_PARTS_AT_ONCE = 64


class _TableRows:
    """The `Rows` of a DuckDB store, which are ordinary tables.

    Vertices have no table of their own. They are stored with the other results, of a row or of a vote.
    """

    def __init__(self, connection: Connection, schema: ResultsSchema) -> None:
        self._connection = connection
        self._schema = schema

    def add(self, table: RowTable, run: Attempt, parts: Parts, layout: Layout | None = None) -> None:
        if table == "voters":  # The votes hold these rows too.
            return
        ids = {"run_id": run.run_id} | ({"partition_id": run.partition_id} if _TABLES[table] in _RESULT_TABLES else {})
        values = ", ".join(f"${name} AS {name}" for name in ids)
        files = parts.files[table]
        # Parts of votes do not fill whole row groups. To keep their order, DuckDB would write each group twice.
        self._connection.execute(f"SET preserve_insertion_order = {table != 'votes'}")
        for start in range(0, len(files), _PARTS_AT_ONCE):
            staged = read_parts(self._connection, files[start : start + _PARTS_AT_ONCE])
            if table == "votes":
                staged = staged.project(f"* EXCLUDE ({VOTE}, {VOTER_COUNT})")
            if layout is not None:
                staged = self._in_stored_types(staged, layout, converted_items if table == "votes" else converted)
            self._connection.register("_staged", staged)
            self._connection.execute(f"INSERT INTO {_TABLES[table]} BY NAME SELECT {values}, * FROM _staged", ids)
        self._connection.execute("RESET preserve_insertion_order")

    def remove(self, table: RowTable, run_ids: Sequence[int]) -> None:
        if table == "vertices":
            changes = [f"UPDATE {stored} SET _vertices = NULL, _vertex_values = NULL" for stored in _RESULT_TABLES]
        else:
            changes = [f"DELETE FROM {own}" for own in (_RESULT_TABLES if table == "predictions" else [_TABLES[table]])]
        for run_id in run_ids:  # one at a time, so that the other runs' row groups are skipped
            for change in changes:
                self._connection.execute(f"{change} WHERE run_id = ?", [run_id])
        if table == "predictions":
            self._connection.execute(
                "DELETE FROM _distributions WHERE model_id NOT IN "
                "(SELECT model_id FROM _runs WHERE status = 'finished' AND vertices_pruned_at IS NULL)"
            )

    def forget_missing(self, run_ids: Sequence[int]) -> None:
        """Nothing to do: the rows are in the database, so there are no files that could go missing."""

    def show(self) -> None:
        """Nothing to do: the views read these tables directly."""

    def _in_stored_types(self, staged: Relation, run: Layout, convert: Callable[[str, str, str], str]) -> Relation:
        assert self._schema.layout is not None
        stored = ByColumn(self._schema.layout.carried)
        return with_types(staged, {name: (kind, stored[name]) for name, kind in run.carried.items()}, convert)


def database_work_area(path: Path, job: Job) -> WorkArea:
    file = path.resolve()
    return WorkArea(file.with_name(f".{file.name}.work") / short_hash(job.output.schema_name.casefold()))


class DatabaseStore(Store):
    path: Path
    part_format = PackedParts()

    def __init__(self, path: Path, job: Job, db: DuckDb) -> None:
        super().__init__(path, job, db)
        self.name = f'Schema "{job.output.schema_name}" of {path.name}'
        self.outbox = Outbox(database_work_area(path, job).folder / "unreported")

    def tidy(self) -> None:
        """Nothing to do: DuckDB recovers and tidies its own file."""

    def _exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def _read(self) -> Iterator[OpenStore]:
        with self._db.connect(self.path) as connection:
            yield self._opened(connection)

    @contextmanager
    def _transact(self, chunk_rows: int) -> Iterator[OpenStore]:
        if not self._exists():
            self._create()
        with self._db.connect(self.path, write=True, group_rows=chunk_rows) as connection:
            connection.begin()
            store = self._opened(connection)
            yield store
            store.schema.finish_views()
            connection.commit()

    def _create(self) -> None:
        """Creates the file under another name and renames it, so that a kill cannot leave a half-written database."""
        work = database_work_area(self.path, self._job).folder.parent
        with Lock(work / "new.lock", str(self.path)).held(self._db.lock_wait):
            if not self._exists():
                with (
                    written_aside(self.path.resolve(), work / "new.duckdb") as draft,
                    self._db.connect(draft, write=True),
                ):
                    pass

    def _opened(self, connection: Connection) -> OpenStore:
        schema = ResultsSchema(connection, self._job.output.schema_name, self._job.name, self.name)
        return self._open(connection, schema, _TableRows(connection, schema))
