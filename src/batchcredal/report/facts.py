"""A report's data, as `--json` prints it. Classes and segment values are held as text."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

Tone = Literal["good", "neutral", "watch", "bad"]

_ENOUGH_TO_RANK = 20  # A class with fewer labelled rows is named as the worst only if every class has so few.


@dataclass(frozen=True)
class Share:
    """The weighted share of labelled rows that are hits, with its 95% Wilson interval from `low` to `high`."""

    hits: int
    rows: int
    share: float
    low: float
    high: float
    effective_rows: float  # the size of a random sample that would be as precise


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
    rows_labelled: int
    coverage: Share | None  # None without labels, or if those that it has leave it unknown
    single_share: float | None  # It leaves out the sets that were filled from empty.
    empty_share: float | None
    mean_size: float | None
    looks_trained_on: bool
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
    chance: float = 1  # of a coverage this low, if it were truly at its target
    is_short: bool = False
    classes: list[Group] = field(default_factory=list)  # within a segment's value


@dataclass(frozen=True)
class Measured:
    """One method's results on the labelled rows of the pooled partitions. An imprecise set has several classes."""

    coverage: Share | None  # None where the labels leave it unknown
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
    error: Share | None  # by that partition's own labels
    last_checked: str | None  # the last partition in which such rows had labels
    why_never: str | None


@dataclass(frozen=True)
class Labelled:
    """The results of the latest partitions that have labels, pooled together."""

    partitions: list[str]
    measured_partitions: list[str]  # those of them whose coverage is known
    rows_scored: int  # in those
    unknown_labels: list[str]
    method: str  # the method that `classes` and `segments` describe
    is_current: bool  # the reported partition has the same model and settings
    is_checked: bool  # coverage alerts were on
    per_class: bool
    methods: dict[str, Measured]
    classes: list[Group]
    precision: list[Precision]
    segments: dict[str, list[Group]]  # worst first
    groups: list[Group]  # those of `[conformal] groups`. Only what has a promise of its own has a target.
    segment_partitions: dict[str, list[str]]  # the partitions that hold each segment's figures

    @property
    def main(self) -> Measured:
        return self.methods[self.method]

    @property
    def promised(self) -> list[Group]:
        """Every class, group, or class within a group that has a target of its own."""
        within = [replace(own, name=f"{own.name} with {group.name}") for group in self.groups for own in group.classes]
        return [own for own in [*self.classes, *self.groups, *within] if own.target]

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
    column_name: str | None
    continues: str | None
    group_name: str | None


@dataclass(frozen=True)
class Trouble:
    """Every alert about one thing: a promise, a feature, or a kind of change."""

    kind: str
    subject: str | None  # the class, the group, both, or the feature
    partitions: list[str]  # oldest first
    spells: list[list[str]]  # the first and the last partition of each stretch of them
    worst: FiredAlert
    latest: FiredAlert


@dataclass(frozen=True)
class Month:
    name: str
    coverage: Share
    short_classes: list[Group]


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
    unpromised_groups: str | None  # a message that names the groups that are too small for a promise
    unseen_groups: list[Answers]  # those that calibration never saw
    adapts: bool
    thresholds: list[dict[str, Any]]  # where they adapt: some classes' thresholds in each partition
    predicted: list[Answers]
    segments: dict[str, list[Answers]]
    tuning: Tuning | None
    features: list[dict[str, Any]]  # rows of `feature_drift`, with those that moved most first
    confusions: list[dict[str, Any]]
    confusions_are_errors: bool  # They are the pooled partitions' errors if so, and else pairs in the sets.
    largest_set_counted: int | None
    rejects: list[dict[str, Any]]
    alerts: list[FiredAlert]  # newest partition first
    troubles: list[Trouble]  # broken promises first
    months: list[Month]
    checks_off: list[str]  # the families of alerts that are turned off
    ignored_features: list[str]
    failures: list[Failure]

    @property
    def newest(self) -> Partition:
        return self.partitions[-1]

    @property
    def worst_automated(self) -> Automated | None:
        """The class whose automated rows in the reported partition are wrong most often, given enough labels."""
        known = [(own.error.rows >= _ENOUGH_TO_RANK, own.error.share, own) for own in self.automation if own.error]
        return max(known, key=lambda own: own[:2])[2] if known else None


@dataclass(frozen=True)
class Finding:
    topic: str
    tone: Tone
    text: str
    advice: str | None = None  # what to do next
    evidence: str | None = None  # the id of the page's section that shows it
    clause: str | None = None  # how the headline says it


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str
    summary: str
    findings: list[Finding]


@dataclass(frozen=True)
class Report(Facts):
    verdict: Verdict
