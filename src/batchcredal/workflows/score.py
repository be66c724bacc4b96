"""Streaming the source through the scorer into staged parts."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchcredal.errors import DataError
from batchcredal.scorer.inference import infer
from batchcredal.scorer.rejects import RejectCount
from batchcredal.scorer.results import stored_columns
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.warehouse.layout import CLASS_TYPES, ROW_NUMBER, Layout
from batchcredal.warehouse.sources import Chunk, SourceTable
from batchcredal.warehouse.staging import Stage
from batchcredal.workflows.context import JobContext
from batchcredal.workflows.parallel import chunk_rows, map_in_order

Progress = Callable[[int, int | None], None]  # rows scored so far, and in all where that is known


@dataclass(frozen=True)
class BoundSource:
    """A source that has every column that the job needs."""

    table: SourceTable
    features: dict[str, str]
    key: dict[str, str]
    kept: dict[str, str]
    layout: Layout

    @classmethod
    def bind(cls, context: JobContext, table: SourceTable) -> "BoundSource":
        source = context.job.source
        key, kept = table.find(source.key, "the job's key"), table.find(source.keep, "the job's keep")
        if table.files:
            table.files.check_stay_exact(key.values())
        # A column of nothing but NULLs has no type yet, and is NULL in the store without being written.
        kept = {name: column for name, column in kept.items() if table.types[column].id != "null"}
        class_type = CLASS_TYPES[context.model.classes.type]
        layout = Layout(
            table.stored_types(key) or {ROW_NUMBER: "BIGINT"},
            table.stored_types(kept),
            class_type,
            table.csv is not None,
        )
        return cls(table, context.find_features(table), key, kept, layout)


def score_source(
    context: JobContext, source: BoundSource, scorer: ChunkScorer, stage: Stage, progress: Progress | None
) -> RejectCount:
    job, table = context.job, source.table

    def score_chunk(chunk: Chunk) -> tuple[int, pa.Table]:
        carried = _carried_columns(chunk, job.source.key, table.name)
        inference = infer(scorer.model, chunk.features, table.name)
        rejects = inference.rejects
        if rejects.num_rows:
            keys = carried.select(list(source.layout.key)).take(rejects["row"])
            stage.write(chunk.first_row, _beside(keys, rejects.drop_columns("row")), rejects=True)
            carried = carried.take(inference.accepted)
        if carried.num_rows:
            blocks = (stored_columns(block, scorer, job.output.vertices) for block in scorer.decide(inference))
            stage.write(chunk.first_row, _beside(carried, pa.concat_tables(blocks)))
        return chunk.features.num_rows, rejects

    count = RejectCount(job.checks.max_rejected, table.name, table.row_count)
    size = chunk_rows(scorer.model, job.runtime, table.row_count)
    with (
        closing(table.chunks(source.features, source.key | source.kept, size, context.numeric_features)) as chunks,
        closing(map_in_order(score_chunk, chunks, job.runtime.threads)) as scored,
    ):
        for rows, rejects in scored:
            count.add(rows, rejects)
            if progress is not None:
                progress(count.read, table.row_count)
    if not count.read:
        raise DataError(f"{table.name} has no rows, so earlier results were left as they are. Check what writes it.")
    count.finish()
    return count


def _beside(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table([*left.columns, *right.columns], names=[*left.column_names, *right.column_names])


def _carried_columns(chunk: Chunk, key: list[str], where: str) -> pa.Table:
    columns = dict(zip(chunk.carried.schema.names, chunk.carried.columns, strict=True))
    for name in key:
        if columns[name].null_count:
            row = chunk.first_row + columns[name].is_null().index(True).as_py() + 1
            raise DataError(f'The key "{name}" is NULL in row {row:,} of {where}. Give every row a key.')
    if not key:
        columns[ROW_NUMBER] = pa.array(np.arange(chunk.features.num_rows) + chunk.first_row + 1)
    return pa.table(columns)
