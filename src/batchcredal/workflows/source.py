"""A job's source, bound to its model and its key."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchcredal.errors import DataError
from batchcredal.warehouse.fingerprints import Fingerprint
from batchcredal.warehouse.layout import CLASS_TYPES, ROW_NUMBER, Layout
from batchcredal.warehouse.ledger import Attempt
from batchcredal.warehouse.source_table import Chunk, Selection, SourceTable
from batchcredal.warehouse.sources import open_table
from batchcredal.workflows.context import JobContext


@dataclass(frozen=True)
class BoundSource:
    """A source that has every column that the job needs."""

    table: SourceTable
    selection: Selection
    key: list[str]  # as the job gives it, so perhaps empty
    layout: Layout

    def fingerprint(self) -> str:
        """It reads every row."""
        return str(self.selection.fingerprint(is_ordered=not self.key))

    def empty_fingerprint(self) -> Fingerprint:
        return Fingerprint(self.selection.types, is_ordered=not self.key)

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
    if as_read_by is not None and as_read_by.input_features is not None:
        columns = {name: as_read_by.settings["source"][name] for name in ("key", "keep", "segments")}
        source, features = source.model_copy(update=columns), as_read_by.input_features
    with open_table(source, context.folder, context.engine, context.partition) as table:
        key = table.find(source.key, "the job's key")
        kept = table.find(source.keep, "the job's keep") | table.find(source.kept[len(source.keep) :], "segments")
        if table.files:
            table.files.check_stay_exact(key.values())
        # A column of nothing but NULLs has no type yet, and is NULL in the store without being written.
        kept = {name: column for name, column in kept.items() if table.types[column].id != "null"}
        key_types = table.stored_types(key) or {ROW_NUMBER: "BIGINT"}
        layout = Layout(key_types, table.stored_types(kept), class_type, table.csv is not None)
        numeric = [name for name, is_number in features.items() if is_number]
        selection = table.select(table.find(list(features), "the model"), key | kept, numeric)
        yield BoundSource(table, selection, source.key, layout)


def guessed_layout(context: JobContext) -> Layout:
    """For recording an attempt whose source would not open."""
    key = dict.fromkeys(context.job.source.key or [ROW_NUMBER], "BIGINT")
    return Layout(key, {}, CLASS_TYPES[context.model.classes.type])
