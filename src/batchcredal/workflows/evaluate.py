"""The `coverage` table of a staged run."""

import logging
from collections.abc import Mapping

import polars as pl
import pyarrow as pa

from batchcredal.decide.grid import Floats
from batchcredal.decide.metrics import measure
from batchcredal.warehouse.sources import InputMissingError, open_table
from batchcredal.warehouse.staging import Stage
from batchcredal.warehouse.tallies import Tallier, bind_labels
from batchcredal.workflows.context import JobContext

log = logging.getLogger(__name__)


def labels_have_arrived(context: JobContext) -> bool:
    """Also refuses labels that could not be joined, before any time is spent on scoring."""
    job = context.job
    if job.labels is None:
        return False
    try:
        with open_table(job.labels, context.folder, context.engine, context.partition) as table:
            bind_labels(table, job.labels, job.source.key, context.partition)
    except InputMissingError as error:
        log.info("There are no labels at %s yet, so coverage is not measured.", error.path)
        return False
    return True


def measure_coverage(
    context: JobContext, stage: Stage, key: Mapping[str, str], credits: Floats | None, with_labels: bool
) -> pa.Table:
    has_conformal = context.job.calibration is not None
    tallier = Tallier(stage, context.model.classes, credits, has_conformal)
    outcomes = pl.DataFrame(_count_outcomes(context, tallier, key, with_labels))
    if unusable := outcomes.filter("label_is_unusable")["rows"].sum():
        log.warning("%s rows count as unlabelled: their labels disagree, or name no class of the model.", unusable)
    elif with_labels and outcomes["class"].is_null().all():
        log.warning("No label joins any scored row. Check the key and the partition of [labels], if some should.")
    tally = pl.concat(
        outcomes.select(
            "class",
            "rows",
            method=pl.lit(method),
            size=pl.col(f"{method}_size").cast(pl.Int64),
            covered=pl.col(f"{method}_covered").cast(pl.Boolean),
            credit=pl.col(f"{method}_credit").cast(pl.Float64),
            point_right=pl.col("point_covered").cast(pl.Boolean),
        )
        for method in ["credal", "point", *(["conformal"] if has_conformal else [])]
    )
    by_class = measure(tally.drop_nulls("class"), by=["method", "class"])
    coverage = pl.concat([measure(tally, by=["method"]), by_class], how="diagonal").to_arrow()
    return coverage.drop_columns("class").append_column("class", context.model.classes.array.take(coverage["class"]))


def _count_outcomes(context: JobContext, tallier: Tallier, key: Mapping[str, str], with_labels: bool) -> pa.Table:
    job = context.job
    if job.labels is None or not with_labels:
        with context.engine.connect() as connection:
            return tallier.without_labels(connection)
    with open_table(job.labels, context.folder, context.engine, context.partition) as table:
        bound = bind_labels(table, job.labels, job.source.key, context.partition)
        return tallier.with_labels(table, bound, key)
