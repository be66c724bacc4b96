"""The target that is a folder of Delta tables.

Delta commits one table at a time, so the receipts are written last. Each commit replaces rows and never appends, so it
does no harm to repeat one after a kill. None is ever made on top of a version that we had not seen before we read the
store, which keeps a slow delivery from undoing a later one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.db.delta import LOG_FOLDER, check_is_installed, open_table, storage_options, table_uri, translating
from batchcredal.db.instance import Connection, DuckDb, literal_paths
from batchcredal.db.types import is_changed_by, replaced_in, with_types
from batchcredal.deliver.receipts import (
    RECEIPTS_MEANING,
    RECEIPTS_TABLE,
    Receipts,
    by_subject,
    receipts_as_table,
    receipts_in,
)
from batchcredal.deliver.target import (
    Conversion,
    Parcel,
    Replacement,
    TargetChangedError,
    cannot_widen,
    check_is_ours,
    streamed,
    write_rows,
)
from batchcredal.hashing import short_hash
from batchcredal.storage.atomic import flush
from batchcredal.storage.paths import AnyPath, for_each
from batchcredal.storage.permissions import check_is_writable

if TYPE_CHECKING:
    from deltalake import DeltaTable
    from duckdb.sqltypes import DuckDBPyType

_OWNER_PROPERTY = "batchcredal.job"
_APPLICATION = "batchcredal"  # the id of our transactions in a table's log
_ZONED = "TIMESTAMP WITH TIME ZONE"
# The types that Delta lacks, by DuckDB's type id. Its times without a zone need a protocol that many readers lack.
_SUBSTITUTES = {
    "utinyint": "SMALLINT",
    "usmallint": "INTEGER",
    "uinteger": "BIGINT",
    "ubigint": "DECIMAL(20,0)",
    **dict.fromkeys(["timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"], _ZONED),
    **dict.fromkeys(["hugeint", "uhugeint", "bignum", "uuid", "enum", "bit", "interval"], "VARCHAR"),
    **dict.fromkeys(["time", "time_ns", "time with time zone"], "VARCHAR"),
    "varchar": "VARCHAR",  # This turns JSON into plain text.
}
# deltalake holds a row group in memory until it is full, and a file's parts until they are sent.
_GROUP_BYTES = 2**23
_FILE_BYTES = 2**26


class DeltaTarget:
    """The tables have no partition columns, since other readers take the partition '' for NULL.

    Readers skip files by their statistics instead, which are kept for every column.
    """

    def __init__(self, folder: AnyPath, tables: list[str], job: str, db: DuckDb) -> None:
        check_is_installed(folder)
        self.name = str(folder)
        self.tables = tables
        self._folder = folder
        self._job = job
        self._db = db
        self._opened: dict[str, DeltaTable] = {}
        self._held: Receipts = {}
        self._table_ids: dict[str, str] = {}  # of the tables that the receipts were given for

    def conversion(self, value: str, kind: DuckDBPyType) -> Conversion:
        # A fixed-size array becomes a list. The pattern passes over the quoted names of a struct's fields.
        wanted = re.sub(r'("[^"]*")|\[\d+\]', lambda found: found[1] or "[]", replaced_in(kind, _SUBSTITUTES))
        return Conversion(f"{value}::{wanted}", wanted, takes_infinite_times=False)

    def check(self, carried: Sequence[str]) -> None:
        self.receipts()
        for table in (*self.tables, RECEIPTS_TABLE):
            check_is_writable(self._folder / table / LOG_FOLDER, "[[deliver]]")

    def receipts(self) -> Receipts:
        self._opened = {}
        self._open(RECEIPTS_TABLE)
        rows = self.read(RECEIPTS_TABLE)
        for_each(self._open, self.tables, self._folder)
        if rows is None:
            rows = self._receipt_rows({})
        self._table_ids = dict(zip(rows["table_name"].to_pylist(), rows["table_id"].to_pylist(), strict=True))
        # A table that was removed, or made anew, has another id. Its receipts no longer hold.
        void = {name for name in self.tables if self._id_of(name) != self._table_ids.get(name)}
        self._held = by_subject(own for own in receipts_in(rows) if own.table_name not in void)
        return self._held

    def column_types(self, table: str) -> dict[str, str]:
        if table not in self._opened:
            return {}
        with self._db.connect() as connection:
            return _types(connection, pa.schema(self._opened[table].schema().to_arrow()))

    def read(self, table: str) -> pa.Table | None:
        if table not in self._opened:
            return None
        with translating(f"read the Delta table {self._folder / table}"):
            rows = pa.table(self._opened[table].scan())
            # A scan gives views of strings, which few of pyarrow's functions take.
            return rows.cast(pa.schema(self._opened[table].schema().to_arrow()))

    def accept(self, parcel: Parcel) -> None:
        if RECEIPTS_TABLE not in self._opened:
            with self._writing(RECEIPTS_TABLE):
                self._create(RECEIPTS_TABLE, RECEIPTS_MEANING, self._receipt_rows({}).schema)
        for replacement in parcel.replacements:
            with self._writing(replacement.table):
                self._replace(replacement, self._transaction(replacement.table, parcel))
            self._table_ids[replacement.table] = str(self._id_of(replacement.table))
        with self._writing(RECEIPTS_TABLE):
            self._overwrite(RECEIPTS_TABLE, self._receipt_rows({**self._held, **by_subject(parcel.receipts)}))

    def _open(self, name: str) -> None:
        """Open a table if it exists, and refuse whatever else is in its place."""
        place = self._folder / name
        # The files are looked for first. A table's log is there before they are, even while another run creates it.
        has_files = place.is_file() or (place.is_dir() and any(file.name != LOG_FOLDER for file in place.iterdir()))
        table = open_table(place)
        if table is not None or has_files:
            properties = {} if table is None else table.metadata().configuration
            check_is_ours(str(place), properties.get(_OWNER_PROPERTY), self._job)
        if table is not None:
            self._opened[name] = table

    def _id_of(self, table: str) -> str | None:
        return str(self._opened[table].metadata().id) if table in self._opened else None

    def _receipt_rows(self, receipts: Receipts) -> pa.Table:
        rows = receipts_as_table(receipts.values())
        zoned = [
            own.with_type(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(own.type) else own for own in rows.schema
        ]
        table_ids = pa.array([self._table_ids[table] for table, _ in receipts], pa.string())
        return rows.cast(pa.schema(zoned)).append_column("table_id", table_ids)

    def _transaction(self, table: str, parcel: Parcel) -> int:
        """Return a number for a table's part of a parcel, which is the same only for a retry of the same delivery."""
        stamps = [(own.partition_id, own.stamp) for own in parcel.receipts if own.table_name == table]
        given = self._id_of(RECEIPTS_TABLE), self._opened[RECEIPTS_TABLE].version()
        return int(short_hash(given, stamps), 16) // 2  # It must fit a signed 64-bit integer.

    @contextmanager
    def _writing(self, table: str) -> Iterator[None]:
        """Translate a block's errors, and flush what it wrote to a local table, which deltalake does not do."""
        from deltalake.exceptions import CommitFailedError

        place = self._folder / table
        before = set(place.rglob("*")) if isinstance(place, Path) else set()
        with translating(f"write the Delta table {place}"):
            try:
                yield
            except CommitFailedError:
                # The same error comes from a commit that the storage refused.
                latest = open_table(place)
                if latest is None or (table in self._opened and latest.version() == self._opened[table].version()):
                    raise
                raise TargetChangedError from None
        if isinstance(place, Path):
            flush(*(set(place.rglob("*")) - before), place / LOG_FOLDER, place, place.parent)

    def _create(self, name: str, meaning: str, schema: pa.Schema) -> None:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        place = self._folder / name
        try:
            self._opened[name] = DeltaTable.create(
                table_uri(place),
                schema,
                name=name,
                description=meaning,
                configuration={_OWNER_PROPERTY: self._job, "delta.dataSkippingNumIndexedCols": "-1"},
                storage_options=storage_options(place),
                commit_properties=_commit_properties(),
                raise_if_key_not_exists=False,
            )
        except DeltaError:
            if open_table(place) is None:
                raise
            raise TargetChangedError from None

    def _replace(self, own: Replacement, transaction: int) -> None:
        comments = {column.name: {"comment": column.meaning} for column in own.columns}
        rows = _with_metadata(streamed(own.file, own.batch_rows), comments)
        if own.table not in self._opened:
            self._create(own.table, own.meaning, rows.schema)
        # Delta records a transaction, but leaves it to us not to repeat one.
        elif self._opened[own.table].transaction_version(_APPLICATION) == transaction:
            return
        self._widen(own, rows.schema)
        # A table that has no rows to lose or gain is still written. That stops any slower delivery with older rows.
        options = {"predicate": own.condition, "schema_mode": "merge", "session_config": _session(own)}
        self._overwrite(own.table, rows, transaction, **options)

    def _widen(self, own: Replacement, schema: pa.Schema) -> None:
        """Rewrite a table if a column's type has changed. deltalake would cast the new rows instead: "007" to 7."""
        table = self._opened[own.table]
        held_schema = pa.schema(table.schema().to_arrow())
        with self._db.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            held = _types(connection, held_schema)
            wanted = _types(connection, schema)
            changes = {name: (held[name], kind) for name, kind in wanted.items() if held.get(name, kind) != kind}
            if not changes:
                return
            earlier = own.file.with_suffix(".earlier")
            with pq.ParquetWriter(earlier, held_schema) as writer:
                for batch in pa.RecordBatchReader.from_stream(table.scan(session_config=_session(own))):
                    writer.write_batch(batch.cast(held_schema))
            rows = connection.read_parquet(literal_paths([earlier]), hive_partitioning=False)
            for name, (held_type, wanted_type) in changes.items():
                if is_changed_by(rows, name, wanted_type):
                    raise cannot_widen(str(self._folder / own.table), name, held_type, wanted_type)
            widened = own.file.with_suffix(".widened")
            write_rows(with_types(rows, changes), widened, own.batch_rows)
        metadata = {field.name: field.metadata or {} for field in held_schema}
        rewritten = _with_metadata(streamed(widened, own.batch_rows), metadata)
        self._overwrite(own.table, rewritten, schema_mode="overwrite", session_config=_session(own))

    def _overwrite(self, table: str, rows: Any, transaction: int | None = None, **options: Any) -> None:
        from deltalake import WriterProperties, write_deltalake

        write_deltalake(
            self._opened[table],
            rows,
            mode="overwrite",
            target_file_size=_FILE_BYTES,
            writer_properties=WriterProperties(compression="SNAPPY", max_row_group_bytes=_GROUP_BYTES),
            commit_properties=_commit_properties(transaction),
            **options,
        )


def _session(own: Replacement) -> dict[str, int]:
    """Return the settings without which deltalake's engine would gather long batches, and some for every core."""
    return {"datafusion.execution.batch_size": own.batch_rows, "datafusion.execution.target_partitions": 1}


def _with_metadata(rows: pa.RecordBatchReader, metadata: Mapping[str, Any]) -> pa.RecordBatchReader:
    """Return the rows with this metadata for each column, and with NULL allowed everywhere."""
    return rows.cast(pa.schema(_nullable(field).with_metadata(metadata[field.name]) for field in rows.schema))


def _nullable(field: pa.Field) -> pa.Field:
    """Allow NULL at every depth. DuckDB forbids it in a column that has none tonight, and Delta would for good."""
    kind = field.type
    if pa.types.is_map(kind):
        kind = pa.map_(kind.key_type, _nullable(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_nullable(kind.value_field))
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_nullable, kind.fields))
    return pa.field(field.name, kind)


def _commit_properties(transaction: int | None = None) -> Any:
    """Return the properties of a commit that fails, and is not tried again, if the table has another one by now."""
    from deltalake import CommitProperties, Transaction

    transactions = None if transaction is None else [Transaction(_APPLICATION, transaction)]
    return CommitProperties(max_commit_retries=0, app_transactions=transactions)


def _types(connection: Connection, schema: pa.Schema) -> dict[str, str]:
    """Return DuckDB's names for a schema's types, which ignore such differences as the name of a list's item."""
    rows = connection.from_arrow(schema.empty_table())
    return dict(zip(rows.columns, map(str, rows.types), strict=True))
