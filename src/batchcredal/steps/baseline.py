"""What a run needs of the calibration rows beyond the thresholds: their sets, and a way to recognise them."""

import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.job.settings import CalibrationRows
from batchcredal.monitoring.outcome_counts import OutcomeCounter
from batchcredal.scorer.calibration_overlap import CalibrationSignatures, feature_signatures, key_signatures
from batchcredal.scorer.inference import infer
from batchcredal.scorer.output_columns import set_columns
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.sources.table import Chunk
from batchcredal.steps.calibration import labelled_chunks, open_calibration_rows
from batchcredal.steps.context import JobContext
from batchcredal.steps.threads import chunk_rows, map_in_order
from batchcredal.store.staging import Stage, read_parts


def calibration_baseline(context: JobContext, rows: CalibrationRows, scorer: ChunkScorer) -> pa.Table:
    """How many calibration rows fall into each slice. They are scored and counted just as a run's rows are."""
    classes, stage = scorer.model.classes, Stage(context.engine.scratch / "baseline", is_final=False)
    with open_calibration_rows(context, rows) as table, closing(labelled_chunks(context, table, rows.label)) as chunks:

        def stage_sets(chunk: Chunk) -> Path:
            blocks = scorer.decide(infer(scorer.model, chunk.features, table.name))
            return stage.write(
                "predictions", chunk.first_row, (pa.table(set_columns(b, classes.array)) for b in blocks)
            )

        with closing(map_in_order(stage_sets, chunks, context.job.runtime.threads)) as staged:
            parts = [part for part in staged if part.exists()]
    with context.engine.connect() as connection:
        counter = OutcomeCounter(classes, None, has_conformal=True)
        tally = pl.DataFrame(counter.without_labels(connection, read_parts(connection, parts)).counts)
    return tally.group_by("method", "slice_column", "slice_value").agg(scored=pl.col("rows").sum()).to_arrow()


def calibration_signatures(context: JobContext, rows: CalibrationRows, key: Mapping[str, str]) -> CalibrationSignatures:
    """`key` has the types of the source's key. The calibration rows' key is used only where its text is comparable."""
    model = context.model
    features, keys = [], []
    with open_calibration_rows(context, rows) as table:
        types = {name.casefold(): str(kind) for name, kind in table.types.items()}
        has_key = all(_are_spelled_alike(kind, types.get(name.casefold(), "")) for name, kind in key.items())
        own_key = table.find(list(key), "[calibration]") if has_key else {}
        selection = table.select(context.find_features(table), own_key, context.numeric_features)
        with closing(selection.chunks(chunk_rows(model, context.job.runtime, None))) as chunks:
            for chunk in chunks:
                bound = model.binder.bind(chunk.features, table.name)
                features.append(feature_signatures(bound.matrix))
                keys += [key_signatures(chunk.carried)[bound.accepted]] if own_key else []
    return CalibrationSignatures(np.concatenate(features), np.concatenate(keys) if keys else None, list(key))


def _are_spelled_alike(first: str, second: str) -> bool:
    if first == second:
        return not re.search(r"\[|STRUCT|MAP", first)
    return all(re.fullmatch(r"\w*INT|U?INTEGER|VARCHAR|ENUM.*|UUID|DOUBLE", kind) for kind in (first, second))
