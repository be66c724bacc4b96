"""What a run needs of the calibration rows beyond the thresholds: their sets, and a way to recognise them."""

from contextlib import closing

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.job.settings import CalibrationRows
from batchcredal.scorer.inference import infer
from batchcredal.scorer.recognition import CalibrationSignatures, feature_signatures, key_signatures
from batchcredal.scorer.results import set_columns
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.warehouse.layout import ROW_NUMBER
from batchcredal.warehouse.source_table import Chunk
from batchcredal.warehouse.tallies import Tallier
from batchcredal.workflows.calibrate import labelled_chunks, open_calibration_rows
from batchcredal.workflows.context import JobContext
from batchcredal.workflows.parallel import chunk_rows, map_in_order

_NESTED = ("list", "array", "struct", "map")


def calibration_baseline(context: JobContext, rows: CalibrationRows, scorer: ChunkScorer) -> pa.Table:
    """How many calibration rows fall into each slice. They are scored and counted just as a run's rows are."""
    classes = scorer.model.classes
    with open_calibration_rows(context, rows) as table, closing(labelled_chunks(context, table, rows.label)) as chunks:

        def sets_of(chunk: Chunk) -> list[pa.Table]:
            blocks = scorer.decide(infer(scorer.model, chunk.features, table.name))
            return [pa.table(set_columns(block, classes.array)) for block in blocks]

        with closing(map_in_order(sets_of, chunks, context.job.runtime.threads)) as scored:
            sets = pa.concat_tables(block for blocks in scored for block in blocks)
    with context.engine.connect() as connection:
        tally = pl.DataFrame(Tallier(connection, classes, None, has_conformal=True).without_labels(sets))
    return tally.group_by("method", "slice_column", "slice_value").agg(scored=pl.col("rows").sum()).to_arrow()


def calibration_signatures(context: JobContext, rows: CalibrationRows) -> CalibrationSignatures:
    model, key = context.model, context.job.source.key or [ROW_NUMBER]
    features, keys = [], []
    with open_calibration_rows(context, rows) as table:
        flat = {name.casefold() for name, kind in table.types.items() if kind.id not in _NESTED}
        own_key = table.find(key, "[calibration]") if flat.issuperset(name.casefold() for name in key) else {}
        selection = table.select(context.find_features(table), own_key, context.numeric_features)
        with closing(selection.chunks(chunk_rows(model, context.job.runtime, None))) as chunks:
            for chunk in chunks:
                bound = model.binder.bind(chunk.features, table.name)
                features.append(feature_signatures(bound.matrix))
                keys += [key_signatures(chunk.carried)[bound.accepted]] if own_key else []
    return CalibrationSignatures(np.concatenate(features), np.concatenate(keys) if keys else None, key)
