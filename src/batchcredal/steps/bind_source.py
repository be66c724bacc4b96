"""A job's source, bound to its model and its key."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from batchcredal.db.instance import DuckDb, Relation
from batchcredal.db.types import storable_type, with_types
from batchcredal.errors import DataError
from batchcredal.job.settings import Source
from batchcredal.model.directory import Model
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.exact_columns import check_are_read_exactly
from batchcredal.sources.fingerprints import FileStamp, Fingerprint
from batchcredal.sources.reader import SourceReader
from batchcredal.sources.table import Chunk, Selection, SourceTable
from batchcredal.store.base import Store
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


def takes_as_number(model: Model) -> dict[str, bool]:
    """For each of a model's features, whether it is a number."""
    return {feature.name: feature.type == "number" for feature in model.features}


@dataclass
class JobSource:
    """One partition of a job's source."""

    settings: Source
    reader: SourceReader
    model: Model
    db: DuckDb
    partition: str | None
    _held: BoundSource | None = None

    def stamp(self) -> FileStamp:
        return self.reader.stamp(self.partition)

    @contextmanager
    def open(self, as_read_by: Attempt | None = None) -> Iterator[BoundSource]:
        """Opens it with the columns that the job reads, or with those that an earlier run did."""
        if as_read_by is None and self._held is not None:
            yield self._held
            return
        source = self.settings
        features = takes_as_number(self.model)
        if as_read_by is not None:
            assert as_read_by.input_features is not None
            columns = {name: as_read_by.settings["source"][name] for name in ("key", "keep", "segments")}
            source = source.model_copy(update=columns)
            features = as_read_by.input_features
        uses = ColumnUses(features=self.model.features, key=source.key, kept=source.kept)
        with self.reader.open(self.db, self.partition, uses) as table:
            yield SourceColumns(source, features, CLASS_TYPES[self.model.classes.type]).bind(table)

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """Inside this, `open` lists and inspects the files only once, unless the source must make way for the store."""
        with ExitStack() as stack:
            if self.reader.can_stay_open:
                self._held = stack.enter_context(self.open())
                stack.callback(setattr, self, "_held", None)
            yield

    def guessed_layout(self) -> Layout:
        """A layout with which a new store can record an attempt whose source would not open."""
        key = dict.fromkeys(self.settings.key or [ROW_NUMBER], "BIGINT")
        return Layout(key, {}, CLASS_TYPES[self.model.classes.type])

    def check_fits(self, store: Store, stored: Layout, own: Layout) -> None:
        """Refuses a source whose columns the store cannot take, before any time is spent on scoring it."""

        @contextmanager
        def history(column: str) -> Iterator[Relation]:
            with store.reading() as opened:
                yield history_of(opened.connection, stored, column)

        @contextmanager
        def tonight(column: str) -> Iterator[Relation]:
            with self.open() as source, source.table.reading():
                yield source.table.relation

        widened(stored, history, own, tonight, store.name)
