"""One snapshot of an Iceberg table. This module needs the `iceberg` extra."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyiceberg import expressions, transforms
from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask

from batchcredal.job.locations import Location
from batchcredal.sources.partition_column import Between, PartitionColumn, Rows
from batchcredal.sources.spooled.iceberg_catalog import load_table, read_failure
from batchcredal.sources.spooled.iceberg_pieces import pieces_of
from batchcredal.sources.spooled.snapshot import Request, Stream

_HOUR_MICROSECONDS = 3600 * 10**6


class IcebergSnapshot:
    """The current snapshot of the table that `iceberg` names. The table is never refreshed, so it stays at that one."""

    def __init__(self, location: Location, job_folder: Path, partition: str | None) -> None:
        self.name = f"the Iceberg table {location.iceberg}"
        self._table = load_table(str(location.iceberg))
        snapshot = self._table.current_snapshot()
        self.version = None if snapshot is None else str(snapshot.snapshot_id)
        with self._translating():
            self.schema = schema_to_pyarrow(self._table.schema(), include_field_ids=False)
        self._plans: dict[Rows | None, list[FileScanTask]] = {}

    def state_of(self, rows: Rows | None) -> Sequence[object]:
        """Describe the files that may hold the rows, each with the files that delete from it."""
        files = [
            (task.file.file_path, task.file.file_size_in_bytes, sorted(file.file_path for file in task.delete_files))
            for task in self._plan(rows)
        ]
        metadata = self._table.metadata
        return [str(metadata.table_uuid), metadata.schema().model_dump_json(), str(metadata.name_mapping()), files]

    def values(self, column: PartitionColumn) -> Generator[pa.Array]:
        """Take each file's value from the manifests, and read the column of the files for which they cannot tell."""
        for task in self._plan(None):
            has_rows = task.file.record_count > sum(file.record_count for file in task.delete_files)
            if has_rows and (value := self._logged_value(task, column)) is not None:
                yield value
            else:
                yield from (batch[0] for batch in self._scan([task], [column.name], None))

    def read(self, request: Request) -> Stream:
        return Stream(self._scan(self._plan(request.rows), request.columns, request.rows))

    def _plan(self, rows: Rows | None) -> list[FileScanTask]:
        if rows not in self._plans:
            with self._translating():
                tasks = self._table.scan(_row_filter(rows)).plan_files()
                self._plans[rows] = sorted(tasks, key=lambda task: task.file.file_path)
        return self._plans[rows]

    def _scan(
        self, tasks: Iterable[FileScanTask], columns: Sequence[str], rows: Rows | None
    ) -> Generator[pa.RecordBatch]:
        """Read one file at a time. Given all of them, pyiceberg reads ahead until the whole table is in memory."""
        table = self._table
        schema = pa.schema(map(self.schema.field, columns))
        with self._translating():
            projection = Schema(*(field for field in table.schema().fields if field.name in columns))
            used = {*columns, rows and rows.column}
            field_ids = {field.field_id for field in table.schema().fields if field.name in used}
            for task in tasks:
                for piece, files in pieces_of(task, table.io, field_ids):
                    for batch in ArrowScan(table.metadata, files, projection, _row_filter(rows)).to_record_batches(
                        [piece]
                    ):
                        yield batch.cast(schema)  # Files differ in whether their text has Arrow's large type.

    def _logged_value(self, task: FileScanTask, column: PartitionColumn) -> pa.Array | None:
        """Return an array of the one value that a file has in a column, or None if its partition does not say."""
        column_id = next(field.field_id for field in self._table.schema().fields if field.name == column.name)
        for position, field in enumerate(self._table.specs()[task.file.spec_id].fields):
            if field.source_id != column_id:
                continue
            value = task.file.partition[position]  # Dates and times are counted from 1970, as in Arrow.
            if isinstance(field.transform, transforms.IdentityTransform):
                return pa.array([value], column.kind)
            if isinstance(field.transform, transforms.DayTransform) and column.unit == "day":
                return pa.array([value], pa.date32())
            if isinstance(field.transform, transforms.HourTransform) and column.unit in ("hour", "day"):
                return pa.array([value and value * _HOUR_MICROSECONDS], pa.timestamp("us"))
        return None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # pyiceberg's errors have no common class.
            raise read_failure(error, self.name) from None


def _row_filter(rows: Rows | None) -> expressions.BooleanExpression:
    # mypy takes these classes' pydantic fields for their parameters, and overlooks their own constructors.
    if rows is None:
        return expressions.AlwaysTrue()
    if isinstance(rows, Between):
        from_start = expressions.GreaterThanOrEqual(rows.column, rows.start.isoformat())  # type: ignore[call-arg, misc]
        before_end = expressions.LessThan(rows.column, rows.end.isoformat())  # type: ignore[call-arg, misc]
        return expressions.And(from_start, before_end)
    return expressions.In(rows.column, rows.values)  # type: ignore[call-arg, misc]
