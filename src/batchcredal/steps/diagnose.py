"""Computing a run's coverage table, its counts of labelled rows and its alerts, from staged or published rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa

from batchcredal.columns import column_names
from batchcredal.db.instance import DuckDb
from batchcredal.errors import listed
from batchcredal.job.settings import Conformal, Credal, Job
from batchcredal.model.classes import Classes
from batchcredal.monitoring.alerts import (
    drift_alerts,
    growth_alerts,
    looks_trained_on,
    unknown_label_alerts,
    volume_alerts,
)
from batchcredal.monitoring.coverage import account_for_labels, adapt_rows, coverage_tables, published
from batchcredal.monitoring.feature_drift import feature_alerts
from batchcredal.monitoring.outcome_counts import MOST_SEGMENT_VALUES, OutcomeCounter, class_names
from batchcredal.monitoring.promises import promise_counts
from batchcredal.scorer.from_settings import credal_method
from batchcredal.steps.executor import Executor, RunRows
from batchcredal.steps.label_changes import JobLabels
from batchcredal.storage.store_names import RowTable
from batchcredal.store.base import Diagnosis
from batchcredal.store.part_formats import PartFormat
from batchcredal.store.records import Attempt, Evaluation, FeatureDrift, StoredCalibration
from batchcredal.store.staging import Parts, Stage
from batchcredal.vocabulary import GROUP_COLUMN

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFacts:
    """What the store knows about a run.

    A run is judged by the settings that it ran with, even if the job has changed since.
    """

    run: Attempt
    key: dict[str, str]
    classes: Classes
    calibration: StoredCalibration | None
    recent_volumes: list[int]
    feature_drift: list[FeatureDrift]


@dataclass(frozen=True)
class Diagnoser:
    """Measures runs of one job against its labels."""

    job: Job
    db: DuckDb
    executor: Executor
    labels: JobLabels
    part_format: PartFormat

    def diagnose(self, facts: RunFacts, rows: RunRows) -> Diagnosis:
        run = facts.run
        classes = facts.classes
        credal = Credal(**run.settings["credal"])
        conformal = Conformal(**run.settings["conformal"])
        segments = self._segments(run) + [GROUP_COLUMN] * bool(conformal.groups)
        calibration = facts.calibration
        counter = OutcomeCounter(
            classes,
            credal_method(credal, classes).credits,
            has_conformal=calibration is not None,
            has_automation=calibration is not None and calibration.automation.num_rows > 0,
            segments=segments,
            sample_salt=f"partition {run.partition_id}" if self.job.conformal.adapt else None,
        )
        labels = self.labels.of_partition(run.partition_id)
        counted = self.executor.count_outcomes(self.db, counter, rows, labels, run.partition_id, facts.key)
        with self.db.connect() as connection:
            names = class_names(connection, classes)
        coverage, by_class = coverage_tables(counted.tally, counter.has_conformal, names)
        is_suspect = calibration is not None and looks_trained_on(coverage, calibration, counted.rows_in_calibration)
        evaluation = account_for_labels(counted.tally, counted.rows_in_calibration, looks_trained_on=is_suspect)
        overall = coverage.filter(pl.all_horizontal(pl.col("class", "slice_column").is_null()))
        _warn(run, evaluation, coverage, segments, has_labels=counted.inputs.labels_fingerprint is not None)

        if calibration is not None and conformal.groups:
            _warn_of_unseen_groups(coverage, calibration)

        settings = self.job.alerts
        alerts = volume_alerts(run.rows_read or 0, facts.recent_volumes, settings)
        alerts += unknown_label_alerts(evaluation, settings)
        alerts += feature_alerts(facts.feature_drift, settings)
        if calibration is not None:
            alerts += drift_alerts(coverage, calibration, conformal.per_class, evaluation, settings)
            alerts += growth_alerts(calibration, settings)
        tables: dict[RowTable, pa.Table | None] = {
            "coverage": published(coverage.drop("class_name"), classes),
            "coverage_by_class": published(by_class, classes),
            "adapt_history": adapt_rows(counted.tally, counter.sample_rows),
        }
        return Diagnosis(
            parts=Parts({name: [self._staged(run, name, rows)] for name, rows in tables.items() if rows}),
            overall=dict(overall.select("method", "coverage").iter_rows()),
            rows_automated=int(coverage.filter(slice_column="automated_as")["scored"].sum()),
            evaluation=evaluation,
            inputs=counted.inputs,
            promise_counts=promise_counts(coverage, by_class, calibration, credal, conformal, names)
            if calibration
            else [],
            alerts=alerts,
        )

    def _staged(self, run: Attempt, name: RowTable, rows: pa.Table) -> Path:
        rows = rows.add_column(0, "partition_id", pa.repeat(run.partition_id, rows.num_rows))
        return Stage(self.db.scratch / "coverage", self.part_format).write(name, run.run_id, [rows])

    def _segments(self, run: Attempt) -> list[str]:
        """The job's segments, leaving out any whose column the run did not carry."""
        source = run.settings["source"]
        carried = column_names([*source["key"], *source["keep"], *source["segments"]])
        return [name for name in dict.fromkeys(self.job.source.segments) if name in carried]


def _warn_of_unseen_groups(coverage: pl.DataFrame, calibration: StoredCalibration) -> None:
    known = calibration.thresholds["group_name"].drop_null().to_pylist()
    groups = coverage.filter(~pl.col("slice_value").is_in(known), method="conformal", slice_column=GROUP_COLUMN)
    if len(groups):
        message = "%s rows are in groups that calibration never saw, and so have no promise of their own: %s."
        log.warning(
            message, f"{groups['scored'].sum():,}", listed(groups.sort("scored", descending=True)["slice_value"])
        )


def _warn(run: Attempt, seen: Evaluation, coverage: pl.DataFrame, segments: Sequence[str], *, has_labels: bool) -> None:
    rows = f'rows of partition "{run.partition_id}"' if run.partition_id else "rows"
    if seen.rows_conflicting:
        message = "%s %s count as unlabelled, since their labels disagree: those with the keys %s. Set latest_by."
        log.warning(message, f"{seen.rows_conflicting:,}", rows, listed(seen.conflicting_keys))
    if seen.rows_unknown:
        message = "%s %s count as misses, since their labels name no class of the model: %s."
        log.warning(message, f"{seen.rows_unknown:,}", rows, listed(seen.unknown_labels))
    if has_labels and seen.rows_in_calibration:
        log.info("%s %s are calibration rows, and count as unlabelled.", f"{seen.rows_in_calibration:,}", rows)
    elif has_labels and not (seen.rows_labelled or seen.rows_conflicting or seen.rows_unknown):
        log.warning("No label joins any of the %s. Check the key and the partition of [labels], if some should.", rows)
    overall = coverage.filter(pl.col("slice_column").is_null(), pl.col("class").is_null(), pl.col("labelled") > 0)
    if overall["coverage"].has_nulls():
        log.warning(
            "The coverage of the %s is unknown, since a whole kind of row has no labels: the automated rows, the other "
            "single answers, or the rest. Label some of each, starting with those of audit_sample.",
            rows,
        )
    if seen.looks_trained_on:
        log.warning("The %s seem to include rows that the model was trained on, which flatter every figure.", rows)
    for name in segments:
        if coverage.filter(method="point", slice_column=name)["scored"].sum() < (run.rows_scored or 0):
            log.warning('Coverage is given for only the %d most common values of "%s".', MOST_SEGMENT_VALUES, name)
