"""A report's data, as `--json` prints it. Classes and segment values are held as text."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

Tone = Literal["good", "neutral", "watch", "bad"]


@dataclass(frozen=True)
class Share:
    """The share of rows that are hits, with its 95% Wilson interval from `low` to `high`."""

    hits: int
    rows: int
    share: float
    low: float
    high: float


@dataclass(frozen=True)
class Partition:
    """One partition's current run. It describes the conformal sets, or the credal sets if it had no calibration."""

    partition_id: str
    finished_at: datetime
    rows_scored: int
    rows_rejected: int
    rows_automated: int
    method: str
    target: float | None
    coverage: Share | None
    single_share: float | None
    alerts: list[str]  # the kind of each alert that it raised
    is_changed: bool  # its model or its settings for the sets are not those of the partition before


@dataclass(frozen=True)
class Group:
    """The coverage of the rows that share a label, or a value of a segment."""

    name: str | None
    coverage: Share | None
    target: float | None = None
    has_alert: bool = False
    is_in_every_set: bool = False


@dataclass(frozen=True)
class Measured:
    """One method's results on the labelled rows of the pooled partitions. An imprecise set has several classes."""

    coverage: Share
    target: float | None  # None where nothing is promised
    single_right: Share | None
    imprecise_coverage: Share | None
    imprecise_accuracy: Share | None


@dataclass(frozen=True)
class Precision:
    """How often one class is right when it is given as an answer. A share is None if no such row has a label."""

    name: str
    best_guess_right: Share | None
    single_right: Share | None
    automated_wrong: Share | None
    max_error: float | None  # None where the run had no automation
    has_alert: bool


@dataclass(frozen=True)
class Automated:
    """The reported partition's rows that were automated as one class."""

    name: str
    rows: int
    max_error: float
    why_never: str | None


@dataclass(frozen=True)
class Labelled:
    """The results of the latest partitions that have labels, pooled together."""

    partitions: list[str]
    rows_scored: int
    method: str  # the method that `classes` and `segments` describe
    is_current: bool  # the reported partition has the same model and settings
    is_checked: bool  # coverage alerts were on
    per_class: bool
    methods: dict[str, Measured]
    classes: list[Group]
    precision: list[Precision]
    segments: dict[str, list[Group]]

    @property
    def main(self) -> Measured:
        return self.methods[self.method]

    @property
    def automated(self) -> list[tuple[Precision, Share, float]]:
        """Each class with labelled automated rows, its error and its limit, the clearest excess first."""
        known = [
            (own, own.automated_wrong, own.max_error) for own in self.precision if own.automated_wrong and own.max_error
        ]
        return sorted(known, key=lambda own: (not own[0].has_alert, own[2] - own[1].low, own[2] - own[1].share))


@dataclass(frozen=True)
class Sizes:
    rows: dict[int, int]  # the number of rows for each size of set
    mean: float


@dataclass(frozen=True)
class Answers:
    """The reported partition's rows that share a predicted class, or a segment's value."""

    name: str | None
    rows: int
    single_share: float


@dataclass(frozen=True)
class Tuning:
    discard: float
    aim: str | None  # None where the job fixes the discard
    curve: list[dict[str, Any]]


@dataclass(frozen=True)
class FiredAlert:
    partition_id: str
    kind: str
    method: str | None
    class_name: str | None
    message: str


@dataclass(frozen=True)
class Failure:
    """A partition's last attempt, which did not finish."""

    partition_id: str
    status: str
    started_at: datetime
    is_recent: bool  # the job's last attempt, or one at the reported partition or a later one


@dataclass(frozen=True)
class Facts:
    job: str
    made_at: datetime
    is_latest: bool
    targets: list[float]  # the distinct targets of the reported partition's classes, in ascending order
    partitions: list[Partition]  # oldest first, up to the reported one
    labelled: Labelled | None
    unused_labels: dict[str, int]
    set_sizes: dict[str, Sizes]  # this field, and those down to `rejects`, describe only the reported partition
    automation: list[Automated]
    crowded_classes: list[str]  # a message for each cause that puts some classes in nearly every set
    predicted: list[Answers]
    segments: dict[str, list[Answers]]
    tuning: Tuning | None
    confusions: list[dict[str, Any]]
    largest_set_counted: int | None
    rejects: list[dict[str, Any]]
    alerts: list[FiredAlert]  # newest partition first
    failures: list[Failure]

    @property
    def newest(self) -> Partition:
        return self.partitions[-1]


@dataclass(frozen=True)
class Finding:
    topic: str
    tone: Tone
    text: str


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str
    summary: str
    findings: list[Finding]


@dataclass(frozen=True)
class Report(Facts):
    verdict: Verdict
