"""A job's source, bound to its model and its key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from batchcredal.db.instance import Relation
from batchcredal.db.types import storable_type, with_types
from batchcredal.errors import DataError
from batchcredal.job.settings import Source
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.exact_columns import check_are_read_exactly
from batchcredal.sources.fingerprints import Fingerprint
from batchcredal.sources.open import open_table
from batchcredal.sources.table import Chunk, Selection, SourceTable
from batchcredal.steps.context import JobContext
from batchcredal.store.records import Attempt
from batchcredal.store.schema.layout import CLASS_TYPES, ROW_NUMBER, Layout
from batchcredal.store.schema.widening import history_of, widened


@dataclass(frozen=True)
class SourceColumns:
    """What a run reads of its source."""

    source: Source
    features: dict[str, bool]  # whether the model takes each as a number
    class_type: str
    storable: Mapping[str, str] | None = None  # the carried columns' types, once the whole table has settled them

    def bind(self, table: SourceTable) -> "BoundSource":
        source = self.source
        key = table.find(source.key, "the job's key")
        kept = table.find(source.keep, "the job's keep") | table.find(source.kept[len(source.keep) :], "segments")
        features = table.find(list(self.features), "the model")
        carried = (key | kept).values()
        check_are_read_exactly(table, carried)
        with table.reading():
            storable = self.storable or {column: storable_type(table.relation, column) for column in carried}
        changes = {column: (str(table.types[column]), kind) for column, kind in storable.items()}
        table = replace(table, relation=with_types(table.relation, changes))
        key_types = table.stored_types(key) or {ROW_NUMBER: "BIGINT"}
        layout = Layout(key_types, table.stored_types(kept), self.class_type, table.csv is not None)
        numeric = [name for name, is_number in self.features.items() if is_number]
        selection = table.select(features, key | kept, numeric)
        return BoundSource(table, selection, replace(self, storable=storable), layout)

    def fingerprint(self, table: SourceTable) -> Fingerprint:
        """It reads every row."""
        return self.bind(table).selection.fingerprint(is_ordered=not self.source.key)


@dataclass(frozen=True)
class BoundSource:
    """A source that has every column that the job needs."""

    table: SourceTable
    selection: Selection
    columns: SourceColumns
    layout: Layout

    @property
    def key(self) -> list[str]:
        """As the job gives it, so perhaps empty."""
        return self.columns.source.key

    def empty_fingerprint(self) -> Fingerprint:
        return Fingerprint(self.selection.types, not self.key, self.table.first_row)

    def carried_columns(self, chunk: Chunk) -> pa.Table:
        columns = dict(zip(chunk.carried.schema.names, chunk.carried.columns, strict=True))
        for name in self.key:
            if columns[name].null_count:
                row = chunk.first_row + columns[name].is_null().index(True).as_py() + 1
                raise DataError(f'The key "{name}" is NULL in row {row:,} of {self.table.name}. Give every row a key.')
        if not self.key:
            columns = {ROW_NUMBER: pa.array(np.arange(chunk.features.num_rows) + chunk.first_row + 1)} | columns
        return pa.table(columns)


@contextmanager
def open_source(context: JobContext, as_read_by: Attempt | None = None) -> Iterator[BoundSource]:
    """With the columns that the job reads, or those that an earlier run did."""
    source, features, class_type = context.job.source, context.features, CLASS_TYPES[context.model.classes.type]
    if as_read_by is not None:
        assert as_read_by.input_features is not None
        columns = {name: as_read_by.settings["source"][name] for name in ("key", "keep", "segments")}
        source, features = source.model_copy(update=columns), as_read_by.input_features
    uses = ColumnUses(features=context.model.features)
    with open_table(source, context.folder, context.engine, context.partition, uses) as table:
        yield SourceColumns(source, features, class_type).bind(table)


def check_store_takes(context: JobContext, stored: Layout, layout: Layout) -> None:
    """Refuses a source whose columns the store cannot take, before any time is spent on scoring it."""

    @contextmanager
    def history(column: str) -> Iterator[Relation]:
        with context.store.reading() as store:
            yield history_of(store.connection, stored, column)

    @contextmanager
    def tonight(column: str) -> Iterator[Relation]:
        with open_source(context) as source, source.table.reading():
            yield source.table.relation

    widened(stored, history, layout, tonight, context.store.name)


def guessed_layout(context: JobContext) -> Layout:
    """For recording an attempt whose source would not open."""
    key = dict.fromkeys(context.job.source.key or [ROW_NUMBER], "BIGINT")
    return Layout(key, {}, CLASS_TYPES[context.model.classes.type])
