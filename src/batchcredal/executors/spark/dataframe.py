"""Scoring the rows of a Spark DataFrame with a job's model and settings."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructField, StructType

from batchcredal.columns import check_are_not_results, find_columns, joined_batches
from batchcredal.executors.spark.broadcast import ShippedScorer
from batchcredal.executors.spark.flow import map_in_arrow
from batchcredal.executors.spark.tasks import for_task
from batchcredal.scorer.inference import default_chunk_rows
from batchcredal.scorer.output_columns import prediction_schema
from batchcredal.steps.context import open_job
from batchcredal.threads import map_in_order

_FRAME = "the DataFrame"


def score_frame(
    frame: DataFrame, path: str | os.PathLike[str], keep: Sequence[str] | None, partition: str | None
) -> DataFrame:
    """Return a lazy DataFrame of the `keep` columns and the results. The job is calibrated now, on the driver."""
    with open_job(path, partition) as context:
        source = context.job.source
        model = context.file.model
        wanted = [*source.key, *source.kept] if keep is None else [keep] if isinstance(keep, str) else keep
        kept = find_columns(wanted, frame.columns, _FRAME, "keep")
        results = prediction_schema(model.classes.array)
        check_are_not_results(kept, results.names)
        features = find_columns([feature.name for feature in model.features], frame.columns, _FRAME, "the model")
        groups = find_columns(context.job.conformal.groups, frame.columns, _FRAME, "groups")
        needed = frame.select([f"`{name.replace('`', '``')}`" for name in dict.fromkeys([*kept, *features, *groups])])
        model.binder.columns(to_arrow_schema(StructType([needed.schema[name] for name in features])), _FRAME)
        files = frame.sparkSession.sparkContext.broadcast(context.file.read_model_again())
        shipped = ShippedScorer(context.job, model.model_id, files, context.scorer().calibration)
    names = [*kept, *results.names]
    fields = [*(needed.schema[name] for name in kept), *from_arrow_schema(results)]
    # Spark reads a dot in a column's name as access to a struct's field, so the columns are numbered while they pass.
    numbered = StructType(list(map(StructField, _numbers(fields), (field.dataType for field in fields), strict=True)))
    work = partial(_score_batches, shipped, needed.columns, kept)
    return map_in_arrow(needed.toDF(*_numbers(needed.columns)), work, numbered).toDF(*names)


def _numbers(names: Sequence[object]) -> list[str]:
    return [f"_{number}" for number in range(len(names))]


def _score_batches(
    shipped: ShippedScorer, names: list[str], kept: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    job = shipped.job
    scorer = shipped.scorer()

    def score(batch: pa.RecordBatch) -> pa.Table:
        rows = pa.table(batch).rename_columns(names)
        results = scorer.score_in_query(rows, _FRAME, allows_rejects=job.checks.max_rejected > 0)
        return pa.table(columns := [*(rows[name] for name in kept), *results.columns], names=_numbers(columns))

    chunks = joined_batches(batches, job.runtime.chunk_rows or default_chunk_rows(scorer.model))
    for results in map_in_order(score, chunks, for_task(job.runtime).threads):
        yield from results.to_batches()
