"""A job's status in Prometheus's text format, as node_exporter's textfile collector reads it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import get_args

from batchcredal.store.records import AlertKind
from batchcredal.workflows.status import Status

# Every metric is a gauge. Times are given as timestamps, which stay true while a file of metrics lies unchanged.
_MEANINGS = {
    "partitions": "The partitions that have results.",
    "published_timestamp_seconds": "When the newest partition's run finished, or 0 without one.",
    "rows_scored": "The rows that the newest partition's run scored.",
    "rows_rejected": "The rows that the newest partition's run rejected.",
    "automated_ratio": "The share of the newest partition's scored rows that is automated.",
    "coverage_ratio": "The share of sets that hold the true class, in the newest partition that has labels.",
    "class_coverage_ratio": "The same, among the rows of one true class.",
    "coverage_partition_timestamp_seconds": "The time of the partition in which coverage was measured.",
    "alerts": "The alerts that stand on the newest partition.",
    "partitions_with_alerts": "The partitions on which some alert stands.",
    "partitions_running": "The partitions that are being scored.",
    "partitions_failing": "The partitions whose last attempt did not finish.",
    "target_up": "1 if the target could be read, and otherwise 0.",
    "target_partitions_behind": "The partitions that the target lacks, or that have changed since it got them.",
    "target_published_timestamp_seconds": "When the newest run that the target holds finished, or 0 without one.",
}

_Sample = tuple[str, Mapping[str, str], float]


def prometheus_text(status: Status) -> str:
    samples = list(_samples(status))
    lines = []
    for metric, meaning in _MEANINGS.items():
        # The label `job` is Prometheus's own.
        own = [
            (_labels({"job_name": status.job, **labels}), value) for name, labels, value in samples if name == metric
        ]
        if own:
            lines += [f"# HELP batchcredal_{metric} {meaning}", f"# TYPE batchcredal_{metric} gauge"]
            lines += [f"batchcredal_{metric}{{{labels}}} {value}" for labels, value in own]
    return "\n".join(lines)


def _samples(status: Status) -> Iterator[_Sample]:
    """Yield what is known. A figure that is unknown has no sample, so that it is never taken for a good one."""
    newest = status.newest
    yield "partitions", {}, status.partitions
    yield "published_timestamp_seconds", {}, _timestamp(newest.finished_at if newest else None)
    if newest is not None:
        yield "rows_scored", {}, newest.rows_scored or 0
        yield "rows_rejected", {}, newest.rows_rejected or 0
        if newest.rows_scored:
            yield "automated_ratio", {}, (newest.rows_automated or 0) / newest.rows_scored
    if (coverage := status.coverage) is not None:
        yield "coverage_partition_timestamp_seconds", {}, _timestamp(coverage.partition_time)
        for method, share in coverage.overall.items():
            yield "coverage_ratio", {"method": method}, share
        for method, shares in coverage.by_class.items():
            for name, share in shares.items():
                yield "class_coverage_ratio", {"method": method, "class": name}, share
    kinds = Counter(alert.kind for alert in status.alerts)
    for kind in get_args(AlertKind):
        yield "alerts", {"kind": kind}, kinds[kind]
    yield "partitions_with_alerts", {}, len(status.partitions_with_alerts)
    yield "partitions_running", {}, len(status.running)
    yield "partitions_failing", {}, len(status.failing)
    for target in status.targets:
        labels = {"target": target.target}
        yield "target_up", labels, int(target.error is None)
        if target.error is None:
            yield "target_partitions_behind", labels, len(target.behind)
            yield "target_published_timestamp_seconds", labels, _timestamp(target.newest_published_at)


def _timestamp(time: datetime | None) -> float:
    return 0 if time is None else time.replace(tzinfo=UTC).timestamp()


def _labels(labels: Mapping[str, str]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    return ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())
