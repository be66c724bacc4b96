"""The `coverage` table of a staged run."""

import logging

import polars as pl
import pyarrow as pa

from batchcredal.decide.metrics import measure
from batchcredal.warehouse.sources import InputMissingError, open_table
from batchcredal.warehouse.staging import Stage
from batchcredal.warehouse.tallies import select_labels, tally_with_labels, tally_without_labels
from batchcredal.workflows.context import JobContext

log = logging.getLogger(__name__)


def labels_have_arrived(context: JobContext) -> bool:
    """Also refuses labels that could not be joined, before any time is spent on scoring."""
    job = context.job
    if job.labels is None:
        return False
    try:
        with open_table(job.labels, context.folder, context.engine, context.partition) as table:
            select_labels(table, job.labels, job.source.key, context.partition)
    except InputMissingError as error:
        log.info("There are no labels at %s yet, so coverage is not measured.", error.path)
        return False
    return True


def measure_coverage(context: JobContext, stage: Stage, with_labels: bool) -> pa.Table:
    outcomes = pl.DataFrame(_count_outcomes(context, stage, with_labels))
    if unusable := outcomes.filter("label_is_unusable")["rows"].sum():
        log.warning("%s rows count as unlabelled: their labels disagree, or name no class of the model.", unusable)
    methods = {"credal": (pl.col("credal_size"), "credal_covered"), "point": (pl.lit(1), "point_right")}
    if context.job.calibration is not None:
        methods["conformal"] = (pl.col("conformal_size"), "conformal_covered")
    tally = pl.concat(
        [
            outcomes.select("class", "point_right", "rows", method=pl.lit(method), size=size, covered=covered)
            for method, (size, covered) in methods.items()
        ],
        how="vertical_relaxed",
    ).cast({"covered": pl.Boolean, "point_right": pl.Boolean})
    by_class = measure(tally.drop_nulls("class"), by=["method", "class"])
    coverage = pl.concat([measure(tally, by=["method"]), by_class], how="diagonal").to_arrow()
    return coverage.drop_columns("class").append_column("class", context.model.classes.array.take(coverage["class"]))


def _count_outcomes(context: JobContext, stage: Stage, with_labels: bool) -> pa.Table:
    job, classes = context.job, context.model.classes
    has_conformal = job.calibration is not None
    if job.labels is None or not with_labels:
        with context.engine.connect() as connection:
            return tally_without_labels(connection, stage, has_conformal)
    with open_table(job.labels, context.folder, context.engine, context.partition) as table:
        select_labels(table, job.labels, job.source.key, context.partition)
        return tally_with_labels(table, stage, job.source.key, classes.array, classes.position, has_conformal)
