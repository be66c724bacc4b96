"""Opening a job's source, and matching its columns to the model's features and the job's key and kept columns."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from batchcredal.db.instance import DuckDb, Relation
from batchcredal.db.types import storable_type, with_types
from batchcredal.errors import DataError
from batchcredal.job.locations import Source
from batchcredal.model.directory import Model
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.exact_columns import check_are_read_exactly
from batchcredal.sources.fingerprints import Fingerprint, Stamp
from batchcredal.sources.reader import SourceReader
from batchcredal.sources.table import Chunk, Selection, SourceTable
from batchcredal.store.base import Store
from batchcredal.store.records import Attempt
from batchcredal.store.schema.layout import CLASS_TYPES, ROW_NUMBER, Layout
from batchcredal.store.schema.widening import history_of, widened


@dataclass(frozen=True)
class SourceColumns:
    """The columns that a run reads from its source: the features, and the carried (key and kept) columns."""

    source: Source
    features: dict[str, bool]  # whether the model takes each as a number
    class_type: str
    # The SQL types in which the carried columns are stored. The first `bind` works them out from the whole table, so
    # that every piece of it then uses the same ones.
    storable: Mapping[str, str] | None = None

    def bind(self, table: SourceTable) -> BoundSource:
        """Find these columns in a table, and work out the layout in which its results are stored."""
        source = self.source
        key = table.find(source.key, "the job's key")
        kept = table.find(source.keep, "keep or groups") | table.find(source.kept[len(source.keep) :], "segments")
        features = table.find(list(self.features), "the model")
        carried = (key | kept).values()
        check_are_read_exactly(table, carried)
        with table.reading():
            storable = self.storable or {column: storable_type(table.relation, column) for column in carried}
        # A column without a type has no values either, so it is no part of the fingerprint.
        untyped = {name: column for name, column in kept.items() if table.types[column].id == "null"}
        typed = {name: column for name, column in kept.items() if name not in untyped}
        changes = {column: (str(table.types[column]), kind) for column, kind in storable.items()}
        table = replace(table, relation=with_types(table.relation, changes))
        key_types = table.stored_types(key) or {ROW_NUMBER: "BIGINT"}
        layout = Layout(key_types, table.stored_types(kept), self.class_type, table.csv is not None)
        numeric = [name for name, is_number in self.features.items() if is_number]
        selection = table.select(features, key | typed, numeric, unhashed=untyped)
        return BoundSource(table, selection, replace(self, storable=storable), layout)

    def fingerprint(self, table: SourceTable) -> Fingerprint:
        """Hash these columns of a table, which reads every row. The rows' order counts only if there is no key."""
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
        """The key's columns as the job names them. The list is empty if the job has no key."""
        return self.columns.source.key

    def empty_fingerprint(self) -> Fingerprint:
        return Fingerprint(self.selection.types, not self.key, self.table.first_row)

    def carried_columns(self, chunk: Chunk) -> pa.Table:
        """Return a chunk's key and kept columns, refusing a NULL key. Without a key, the rows are numbered from 1."""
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
    return {feature.name: feature.type == "number" or feature.takes_second_class for feature in model.features}


@dataclass
class JobSource:
    """One partition of a job's source."""

    settings: Source
    reader: SourceReader
    model: Model
    db: DuckDb
    partition: str | None
    most_rows: int | None = None  # set if only the first rows will be read
    _held: BoundSource | None = None

    def stamp(self) -> Stamp:
        return self.reader.stamp(self.db, self.partition)

    @contextmanager
    def open(self, as_read_by: Attempt | None = None) -> Iterator[BoundSource]:
        """Open the source with the columns that the job reads, or with those that the run `as_read_by` read."""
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
        # The fingerprints of format 2 are of the numbers' text, and its runs have no count of automated rows.
        was_read_as_text = as_read_by is not None and as_read_by.rows_automated is None
        uses = ColumnUses(
            numbers=[] if was_read_as_text else [name for name, is_number in features.items() if is_number],
            features=[feature for feature in self.model.features if feature.name in features],
            optional=list(features),  # An earlier run's model may have had features that this one lacks.
            key=source.key,
            kept=source.kept,
            most_rows=self.most_rows,
        )
        with self.reader.open(self.db, self.partition, uses) as table:
            yield SourceColumns(source, features, CLASS_TYPES[self.model.classes.type]).bind(table)

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """Keep the source open for this block, so that repeated calls of `open` list and inspect its files once.

        This does nothing for a source that has to be closed before the store can be written.
        """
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
