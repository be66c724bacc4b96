"""One snapshot of an Iceberg table. This module needs the `iceberg` extra."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, cast

import pyarrow as pa
from pyiceberg import expressions, transforms
from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask

from batchcredal.job.locations import Location
from batchcredal.sources.partition_column import Between, PartitionColumn, Rows, Value, as_time
from batchcredal.sources.spooled.iceberg_catalog import load_table, read_failure
from batchcredal.sources.spooled.iceberg_pieces import pieces_of
from batchcredal.sources.spooled.snapshot import Request, Stream

_EPOCH = datetime(1970, 1, 1)  # Iceberg counts days and hours from here.
_LENGTHS: dict[type, timedelta] = {
    transforms.DayTransform: timedelta(days=1),
    transforms.HourTransform: timedelta(hours=1),
}
# Planning one partition reads every manifest that may have it. After this many, it is quicker to plan them all at once.
_FEW_PLANS = 3


class _Logged(NamedTuple):
    """What the manifests say of a file's column: that it has one value, or times in one period. Times are in UTC."""

    value: Value | None
    length: timedelta = timedelta.resolution

    def may_be_in(self, rows: Rows) -> bool:
        if not isinstance(rows, Between):
            return self.value in rows.values
        if not isinstance(self.value, date):
            return False
        return as_time(rows.start) - self.length < as_time(self.value) < as_time(rows.end)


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
        self._groups: dict[str, dict[_Logged | None, list[FileScanTask]]] = {}

    def state_of(self, rows: Rows | None) -> Sequence[object]:
        """Describe the files that may hold the rows, each with the files that delete from it."""
        files = [
            (task.file.file_path, task.file.file_size_in_bytes, sorted(file.file_path for file in task.delete_files))
            for task in self._tasks_of(rows)
        ]
        metadata = self._table.metadata
        return [
            str(metadata.table_uuid),
            metadata.schema().model_dump_json(),
            str(metadata.name_mapping()),
            sorted(files),
        ]

    def values(self, column: PartitionColumn) -> Generator[pa.Array]:
        """Take each file's value from the manifests, and read the column of the files for which they cannot tell."""
        unit = timedelta(**{f"{column.unit}s": 1})
        for logged, tasks in self._grouped_by(column.name).items():
            if logged is not None and logged.length <= unit and any(map(_surely_has_rows, tasks)):
                yield pa.array([logged.value])
            else:
                yield from (batch[0] for batch in self._scan(tasks, [column.name], None))

    def read(self, request: Request) -> Stream:
        return Stream(self._scan(self._plan(request.rows), request.columns, request.rows))

    def _tasks_of(self, rows: Rows | None) -> list[FileScanTask]:
        """Return the files that may hold the rows, in a way that stays quick when every partition is asked about."""
        if rows is None or len(self._plans) < _FEW_PLANS or None in (groups := self._grouped_by(rows.column)):
            return self._plan(rows)
        return [task for logged, tasks in groups.items() if logged and logged.may_be_in(rows) for task in tasks]

    def _grouped_by(self, column: str) -> dict[_Logged | None, list[FileScanTask]]:
        """Return all the table's files, by what their partitions say of a column. Under None they say too little."""
        if column not in self._groups:
            column_id = next(field.field_id for field in self._table.schema().fields if field.name == column)
            groups: dict[_Logged | None, list[FileScanTask]] = {}
            for task in self._plan(None):
                groups.setdefault(self._logged(task, column_id, self.schema.field(column).type), []).append(task)
            self._groups[column] = groups
        return self._groups[column]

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
                    scan = ArrowScan(table.metadata, files, projection, _row_filter(rows))
                    for batch in scan.to_record_batches([piece]):
                        yield batch.cast(schema)  # Files differ in whether their text has Arrow's large type.

    def _logged(self, task: FileScanTask, column_id: int, kind: pa.DataType) -> _Logged | None:
        for position, field in enumerate(self._table.specs()[task.file.spec_id].fields):
            if field.source_id == column_id:
                value = task.file.partition[position]
                if isinstance(field.transform, transforms.IdentityTransform):
                    return _Logged(pa.scalar(value, kind).as_py())
                if length := _LENGTHS.get(type(field.transform)):
                    return _Logged(None if value is None else _EPOCH + value * length, length)
        return None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # pyiceberg's errors have no common class.
            raise read_failure(error, self.name) from None


def _surely_has_rows(task: FileScanTask) -> bool:
    return task.file.record_count > sum(file.record_count for file in task.delete_files)


def _row_filter(rows: Rows | None) -> expressions.BooleanExpression:
    # mypy takes these classes' pydantic fields for their parameters, and overlooks their own constructors.
    untyped: Any = expressions
    if rows is None:
        return expressions.AlwaysTrue()
    if isinstance(rows, Between):
        from_start = untyped.GreaterThanOrEqual(rows.column, rows.start.isoformat())
        before_end = untyped.LessThan(rows.column, rows.end.isoformat())
        return expressions.And(from_start, before_end)
    return cast(expressions.BooleanExpression, untyped.In(rows.column, rows.values))
