"""A run's coverage table, its account of the labels, and its alerts. The rows may be staged or published."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from batchcredal.db.instance import Connection, Relation
from batchcredal.decide.metrics import measure
from batchcredal.errors import listed
from batchcredal.job.settings import Conformal, Credal
from batchcredal.model.classes import Classes
from batchcredal.monitoring.alerts import coverage_alerts, drift_alerts, volume_alerts
from batchcredal.monitoring.outcome_counts import MOST_SEGMENT_VALUES, SLICE_COLUMNS, OutcomeCounter, Tally
from batchcredal.scorer.from_settings import credal_method
from batchcredal.steps.context import JobContext
from batchcredal.steps.label_changes import partition_labels
from batchcredal.store.base import Diagnosis
from batchcredal.store.records import Attempt, EvaluatedWith, Evaluation, StoredCalibration
from batchcredal.store.staging import Parts, Stage

log = logging.getLogger(__name__)

# A connection, with a run's predictions and its calibration rows on it, or None where it has none.
OpenRows = Callable[[], AbstractContextManager[tuple[Connection, Relation | None, Relation | None]]]

_Counted = tuple[Tally | None, int, EvaluatedWith]  # None without rows, and then how many are calibration rows
_TALLY = pl.Schema(
    dict.fromkeys([*SLICE_COLUMNS, "label_fault"], pl.String)
    | {"class": pl.Int64, "size": pl.Int64, "rows": pl.Int64, "credit": pl.Float64}
    | {"covered": pl.Boolean, "point_right": pl.Boolean}
)


@dataclass(frozen=True)
class RunRows:
    """Two ways to a run's rows: on this machine, and for Spark's executors."""

    opened: OpenRows
    parts: Callable[[], Parts]


@dataclass(frozen=True)
class RunFacts:
    """A run is judged by the settings that it ran with, whatever the job says now."""

    run: Attempt
    key: dict[str, str]
    classes: Classes
    calibration: StoredCalibration | None
    recent_volumes: list[int]


def diagnose(context: JobContext, facts: RunFacts, rows: RunRows, stage: Stage) -> Diagnosis:
    run, classes, settings = facts.run, facts.classes, context.job.alerts
    credal, conformal = Credal(**run.settings["credal"]), Conformal(**run.settings["conformal"])
    segments = _segments(context, run)
    counter = OutcomeCounter(classes, credal_method(credal, classes).credits, facts.calibration is not None, segments)
    count = _count_on_spark if context.file.is_on_spark else _count_here
    tally, in_calibration, inputs = count(context, facts, counter, rows)
    counts = _TALLY.to_frame() if tally is None else pl.DataFrame(tally.counts).select(_TALLY.names()).cast(_TALLY)
    evaluation = _account(counts, tally, in_calibration)
    with context.engine.connect() as connection:
        coverage = _coverage(counts, counter.has_conformal, counter.class_names(connection))
    _warn(run, evaluation, coverage, segments, has_labels=inputs.labels_fingerprint is not None)

    alerts = volume_alerts(run.rows_read or 0, facts.recent_volumes, settings)
    if facts.calibration is not None:
        alerts += coverage_alerts(coverage, facts.calibration, credal, conformal, settings)
        alerts += drift_alerts(coverage, facts.calibration, conformal.per_class, in_calibration, settings)
    table = coverage.drop("class_name").to_arrow(compat_level=pl.CompatLevel.oldest())
    table = table.set_column(1, "class", classes.array.take(table["class"]))
    table = table.add_column(0, "partition_id", pa.repeat(run.partition_id, table.num_rows))
    overall = coverage.filter(pl.all_horizontal(pl.col("class", "slice_column").is_null())).select("method", "coverage")
    return Diagnosis(
        stage.write("coverage", run.run_id, [table]), dict(overall.iter_rows()), evaluation, inputs, alerts
    )


def _segments(context: JobContext, run: Attempt) -> list[str]:
    """Those that the run carried."""
    source = run.settings["source"]
    carried = {name.casefold() for names in ("key", "keep", "segments") for name in source[names]}
    return [name for name in dict.fromkeys(context.job.source.segments) if name.casefold() in carried]


def _count_here(context: JobContext, facts: RunFacts, counter: OutcomeCounter, rows: RunRows) -> _Counted:
    with partition_labels(context, facts.run.partition_id) as (labels, inputs):
        if labels is not None:
            labels.set_aside(facts.run.partition_id, facts.key)
    with rows.opened() as (connection, predictions, calibration_rows):
        if predictions is None:
            return None, 0, inputs
        if labels is None:
            tally = counter.without_labels(connection, predictions)
        else:
            tally = counter.with_labels(connection, predictions, facts.key, calibration_rows)
        return tally, 0 if calibration_rows is None else calibration_rows.shape[0], inputs


def _count_on_spark(context: JobContext, facts: RunFacts, counter: OutcomeCounter, rows: RunRows) -> _Counted:
    from batchcredal.executors.spark.outcome_counts import tally_on_spark

    with partition_labels(context, facts.run.partition_id) as (labels, inputs):
        if "predictions" not in (parts := rows.parts()).files:
            return None, 0, inputs
        table = None if labels is None else labels.table
        tally = tally_on_spark(context, counter, parts, table, facts.run.partition_id, facts.key)
    return tally, parts.row_count("calibration_rows"), inputs


def _coverage(tally: pl.DataFrame, has_conformal: bool, class_names: list[str]) -> pl.DataFrame:
    """With `class` as a position, and `class_name`."""
    methods = ["credal", "point", *(["conformal"] if has_conformal else [])]
    tally = pl.concat([tally, pl.DataFrame({"method": methods, "size": 1, "rows": 0})], how="diagonal_relaxed")
    by_class = measure(tally.filter(pl.col("slice_column").is_null()).drop_nulls("class"), by=["method", "class"])
    coverage = pl.concat([measure(tally, by=SLICE_COLUMNS), by_class], how="diagonal")
    return coverage.select(
        "method",
        "class",
        pl.exclude("method", "class"),
        labelled_share=(pl.col("labelled") / pl.col("scored")).fill_nan(None),
        class_name=pl.Series(class_names).gather(coverage["class"]),
    )


def _account(counts: pl.DataFrame, tally: Tally | None, in_calibration: int) -> Evaluation:
    rows = counts.filter(pl.col("slice_column").is_null(), method="point")
    conflicting, unknown = (int(rows.filter(label_fault=fault)["rows"].sum()) for fault in ("conflicting", "unknown"))
    return Evaluation(
        rows_labelled=int(rows.drop_nulls("class")["rows"].sum()),
        rows_conflicting=conflicting,
        rows_unknown=unknown,
        rows_in_calibration=in_calibration,
        conflicting_keys=list(tally.conflicting_keys) if tally else [],
        unknown_labels=list(tally.unknown_labels) if tally else [],
    )


def _warn(run: Attempt, seen: Evaluation, coverage: pl.DataFrame, segments: Sequence[str], *, has_labels: bool) -> None:
    rows = f'rows of partition "{run.partition_id}"' if run.partition_id else "rows"
    if seen.rows_conflicting:
        message = "%s %s count as unlabelled, since their labels disagree: those with the keys %s. Set latest_by."
        log.warning(message, f"{seen.rows_conflicting:,}", rows, listed(seen.conflicting_keys))
    if seen.rows_unknown:
        message = "%s %s count as unlabelled, since their labels name no class of the model: %s."
        log.warning(message, f"{seen.rows_unknown:,}", rows, listed(seen.unknown_labels))
    if has_labels and seen.rows_in_calibration:
        log.info("%s %s are calibration rows, and count as unlabelled.", f"{seen.rows_in_calibration:,}", rows)
    elif has_labels and not (seen.rows_labelled or seen.rows_conflicting or seen.rows_unknown):
        log.warning("No label joins any of the %s. Check the key and the partition of [labels], if some should.", rows)
    for name in segments:
        if coverage.filter(method="point", slice_column=name)["scored"].sum() < (run.rows_scored or 0):
            log.warning('Coverage is given for only the %d most common values of "%s".', MOST_SEGMENT_VALUES, name)
