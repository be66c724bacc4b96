"""Scoring inside another engine's query, which sees only some rows at a time, and needs an answer for each."""

import pyarrow as pa

from batchcredal.errors import DataError
from batchcredal.scorer.inference import default_chunk_rows, infer
from batchcredal.scorer.output_columns import prediction_columns, prediction_schema, with_nulls_for_rejects
from batchcredal.scorer.rejects import describe_first
from batchcredal.scorer.scoring import ChunkScorer


def row_for_row(scorer: ChunkScorer, rows: pa.Table, where: str, *, allows_rejects: bool) -> pa.Table:
    """The columns of `predictions`, which are null for a rejected row."""
    model = scorer.model
    parts = [nothing := prediction_schema(model.classes.array).empty_table()]
    for chunk in rows.to_batches(default_chunk_rows(model)):
        inference = infer(model, chunk, where)
        if inference.rejects.num_rows and not allows_rejects:
            raise DataError(
                f"The model cannot score a row. {describe_first(inference.rejects, None)} Leave such rows out, "
                "or raise max_rejected under [checks] to get NULLs for them."
            )
        blocks = (prediction_columns(block, model.classes.array) for block in scorer.decide(inference))
        parts.append(with_nulls_for_rejects(pa.concat_tables([nothing, *blocks]), inference.rejects["row"].to_numpy()))
    return pa.concat_tables(parts)
