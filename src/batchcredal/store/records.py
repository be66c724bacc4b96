"""The rows of a store's small tables, as Python objects. Times are in UTC."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import pyarrow as pa

Status = Literal["running", "finished", "refused", "failed", "stopped", "crashed", "skipped"]
AlertKind = Literal[
    "coverage",
    "automation",
    "set_size",
    "empty_sets",
    "class_share",
    "growing_sets",
    "feature_drift",
    "unknown_labels",
    "volume",
]
# What an alert is about: its kind, method, class, column and group. It identifies it from one evaluation to the next.
Subject = tuple[AlertKind, str | None, str | None, str | None, str | None]


def utc_now() -> datetime:
    """Returns the time in UTC without a zone, because some DuckDB clients need an extra package to read zones."""
    return datetime.now(UTC).replace(tzinfo=None)


class Ending(NamedTuple):
    status: Status
    message: str


@dataclass
class Attempt:
    """A row of `_runs`, filled in as the run goes on."""

    partition_id: str
    model_id: str
    settings: dict[str, Any]
    versions: dict[str, str]
    process: str | None
    started_at: datetime = field(default_factory=utc_now)
    run_id: int = 0  # a placeholder until the ledger records the attempt
    status: Status = "running"
    message: str | None = None
    finished_at: datetime | None = None
    calibration_id: str | None = None
    recipe_id: str | None = None
    discard: float | None = None
    input_fingerprint: str | None = None
    input_stamp: str | None = None
    input_version: str | None = None
    rows_read: int | None = None
    rows_scored: int | None = None
    rows_rejected: int | None = None
    rows_automated: int | None = None
    rows_resumed: int | None = None
    pruned_at: datetime | None = None
    vertices_pruned_at: datetime | None = None
    withdrawn_at: datetime | None = None
    trees: str | None = None
    partition_time: datetime = datetime.min  # the ledger sets it, since it depends on the other partitions too
    input_features: dict[str, bool] | None = None  # for each feature, whether it was read as a number


@dataclass(frozen=True)
class PartitionState:
    """What delivery needs to know of a partition: a row of sql/queries/partition_states.sql."""

    partition_id: str
    run_id: int | None  # its latest finished run, if it has one
    model_id: str | None
    calibration_id: str | None
    rows_read: int
    published_at: datetime | None  # when that run finished, or was withdrawn
    is_withdrawn: bool
    is_pruned: bool
    evaluated_at: datetime | None
    alerts_checksum: str | None
    attempts_checksum: str


class StoredCalibration(NamedTuple):
    """One calibration's rows of each of the ledger's `CALIBRATION_TABLES`."""

    thresholds: pa.Table
    tuning: pa.Table
    baseline: pa.Table
    automation: pa.Table  # empty for a calibration of store format 2, as is the next
    p_values: pa.Table


@dataclass(frozen=True)
class Evaluation:
    """A row of `_evaluations`."""

    rows_labelled: int
    rows_conflicting: int
    rows_unknown: int
    rows_in_calibration: int
    conflicting_keys: list[str]
    unknown_labels: list[str]
    looks_trained_on: bool


class EvaluatedWith(NamedTuple):
    """Identifies the settings and labels that an evaluation used. It need not be repeated until they change."""

    settings_id: str
    labels_fingerprint: str | None  # None without labels
    labels_stamp: str | None


@dataclass(frozen=True)
class Alert:
    kind: AlertKind
    method: str | None
    class_name: str | None
    observed: float
    expected: float
    p_value: float
    message: str
    column_name: str | None = None
    partitions: int = 1  # how many partitions' labels were pooled for it
    continues: str | None = None  # the partition in which it began, unless it is new. Only a new alert is reported.
    group_name: str | None = None

    @property
    def subject(self) -> Subject:
        return self.kind, self.method, self.class_name, self.column_name, self.group_name

    @property
    def is_overall(self) -> bool:
        return self.class_name is None and self.group_name is None


@dataclass(frozen=True)
class PromiseCount:
    """A row of `_promise_counts`: how a run's labelled rows did against one promise. They can be pooled."""

    kind: AlertKind
    method: str | None
    class_name: str | None
    group_name: str | None
    labelled: int
    weight: float  # This and the next are as in `coverage`.
    effective_rows: float
    missed: float  # the share of the rows that missed their true class
    missed_unfilled: float  # the same, if no set were filled from empty
    allowed: float  # the share that the promise allows
    calibration_rows: float | None  # how many the promise was estimated from, or None if it is a limit

    @property
    def subject(self) -> Subject:
        return self.kind, self.method, self.class_name, None, self.group_name


@dataclass(frozen=True)
class FeatureDrift:
    """A row of `feature_drift`."""

    feature: str
    rows: int
    calibration_rows: int
    null_share: float
    calibration_null_share: float
    unseen_share: float | None
    calibration_unseen_share: float | None
    distance: float | None
    largest_change: str | None
    change_share: float | None
    calibration_change_share: float | None


@dataclass(frozen=True)
class Night:
    """What the alerts of later partitions need to know about a partition's current run."""

    run_id: int
    partition_id: str
    model_id: str
    recipe_id: str
    adapts: bool
    has_rows: bool
    has_labels: bool
    counts: list[PromiseCount]
    alerts: list[Alert]
