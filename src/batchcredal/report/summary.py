"""Compute a report's data from the rows that `tables` has read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import polars as pl

from batchcredal.decide.metrics import wilson_interval
from batchcredal.job.settings import Job
from batchcredal.report.facts import (
    Answers,
    Automated,
    Facts,
    Failure,
    FiredAlert,
    Group,
    Labelled,
    Measured,
    Partition,
    Precision,
    Report,
    Share,
    Sizes,
    Tuning,
)
from batchcredal.report.tables import Row, Tables
from batchcredal.report.verdict import judge
from batchcredal.scorer.shortfalls import crowded_classes, crowding_of, why_never_automated
from batchcredal.vocabulary import OWN_SLICES


def summarise(job: Job, tables: Tables, failures: Mapping[int, str], now: datetime) -> Report:
    """Build the report, with its verdict.

    `failures` maps the run id of each partition's last attempt to its status, if that attempt did not finish.
    """
    newest = tables.runs[-1]
    slices = tables.newest_slices
    method = _main_method(newest)
    aim = newest["tune"] if newest["is_tuned"] else None
    facts = Facts(
        job=job.name,
        made_at=now,
        is_latest=tables.is_latest,
        targets=sorted({row["target"] for row in tables.newest_classes} - {None}),
        partitions=_partitions(tables),
        labelled=_labelled(tables, job) if tables.pooled else None,
        unused_labels=tables.unused_labels,
        set_sizes=_set_sizes(tables),
        automation=_automation(tables),
        crowded_classes=crowded_classes(tables.newest_classes),
        predicted=_answers(_slice(slices, method, "prediction")),
        segments={name: _answers(_slice(slices, method, name)) for name in _segments(slices)},
        tuning=Tuning(newest["discard"], aim, tables.tuning) if tables.tuning else None,
        confusions=tables.confusions,
        largest_set_counted=tables.largest_set_counted,
        rejects=tables.rejects,
        alerts=[
            FiredAlert(row["partition_id"], row["kind"], row["method"], row["class"], row["message"])
            for row in tables.alerts
        ],
        failures=_failures(tables, failures),
    )
    return Report(**vars(facts), verdict=judge(facts))


def _main_method(run: Row) -> str:
    return "credal" if run["calibration_id"] is None else "conformal"


def _target(run: Row, overall: Row) -> float | None:
    """Return the coverage that a run promised for the method of `overall`, or None if it promised none."""
    if run["calibration_id"] is None or overall["method"] == "point":
        return None
    if overall["method"] == "credal":
        return float(run["target"]) if run["is_tuned"] and run["tune"] == "coverage" else None
    return float(overall["class_target"] or run["target"])


def _partitions(tables: Tables) -> list[Partition]:
    kinds = defaultdict(list)
    for alert in tables.alerts:
        kinds[alert["run_id"]].append(alert["kind"])
    runs = tables.runs
    overall = [tables.overall[run["run_id"], _main_method(run)] for run in tables.runs]
    coverages = shares([(own["covered"], own["labelled"]) for own in overall])
    return [
        Partition(
            partition_id=run["partition_id"],
            finished_at=run["finished_at"],
            rows_scored=run["rows_scored"],
            rows_rejected=run["rows_rejected"],
            rows_automated=run["rows_automated"],
            method=own["method"],
            target=_target(run, own),
            coverage=coverage,
            single_share=own["single"] / own["scored"] if own["scored"] else None,
            alerts=kinds[run["run_id"]],
            is_changed=run["promise"] != before["promise"],
        )
        for run, before, own, coverage in zip(runs, [runs[0], *runs[:-1]], overall, coverages, strict=True)
    ]


def _labelled(tables: Tables, job: Job) -> Labelled:
    last = tables.pooled[-1]
    slices = tables.pooled_slices
    method = _main_method(tables.pooled[-1])
    segments = {}
    for name in _segments(slices):
        values = [row for row in _slice(slices, method, name) if row["labelled"]]
        coverages = shares([(row["covered"], row["labelled"]) for row in values])
        segments[name] = [Group(row["slice_value"], own) for row, own in zip(values, coverages, strict=True)]
    return Labelled(
        partitions=[run["partition_id"] for run in tables.pooled],
        rows_scored=sum(run["rows_scored"] for run in tables.pooled),
        method=method,
        is_current=last["promise"] == tables.runs[-1]["promise"],
        is_checked=job.alerts.coverage and all(run["is_coverage_checked"] for run in tables.pooled),
        per_class=method == "conformal" and last["per_class"],
        methods={name: _measured(tables, name) for name in dict.fromkeys([method, "credal", "point"])},
        classes=_classes(tables, method),
        precision=_precision(tables, method),
        segments={name: groups for name, groups in segments.items() if groups},
    )


def _measured(tables: Tables, method: str) -> Measured:
    overall = [tables.overall[run["run_id"], method] for run in tables.pooled]
    sizes = _slice(tables.pooled_slices, method, "set_size")
    imprecise = [row for row in sizes if int(row["slice_value"]) > 1]
    coverage, single_right, imprecise_coverage, imprecise_accuracy = shares(
        [
            _count(overall, "covered"),
            _count([row for row in sizes if row["slice_value"] == "1"], "covered"),
            _count(imprecise, "covered"),
            _count(imprecise, "point_right"),
        ]
    )
    assert coverage is not None
    owed = [
        target * own["labelled"]
        for run, own in zip(tables.pooled, overall, strict=True)
        if (target := _target(run, own)) is not None
    ]
    target = round(sum(owed) / coverage.rows, 9) if owed else None
    return Measured(coverage, target, single_right, imprecise_coverage, imprecise_accuracy)


def _classes(tables: Tables, method: str) -> list[Group]:
    is_promised = tables.pooled[-1]["per_class"]
    alerted = _alerted_classes(tables, "coverage")
    counted = {row["class"]: (row["covered"], row["labelled"]) for row in _slice(tables.pooled_slices, method, None)}
    coverages = shares([counted.get(row["class"], (0, 0)) for row in tables.pooled_classes])
    return [
        Group(
            row["class"], own, row["target"] if is_promised else None, row["class"] in alerted, bool(crowding_of(row))
        )
        for row, own in zip(tables.pooled_classes, coverages, strict=True)
    ]


def _precision(tables: Tables, method: str) -> list[Precision]:
    names = [row["class"] for row in tables.pooled_classes]

    def counts(column: str, hits: str) -> list[tuple[int, int]]:
        found = {
            row["slice_value"]: (row[hits], row["labelled"]) for row in _slice(tables.pooled_slices, method, column)
        }
        return [found.get(name, (0, 0)) for name in names]

    guesses = shares(counts("prediction", "point_right"))
    singles = shares(counts("single_answer", "covered"))
    errors = shares([(rows - right, rows) for right, rows in counts("automated_as", "point_right")])
    limits = {row["class"]: row["max_error"] for row in tables.pooled_automation}
    alerted = _alerted_classes(tables, "automation")
    return [
        Precision(name, guess, single, error, limits.get(name), name in alerted)
        for name, guess, single, error in zip(names, guesses, singles, errors, strict=True)
    ]


def _automation(tables: Tables) -> list[Automated]:
    rows = {row["slice_value"]: row["scored"] for row in _slice(tables.newest_slices, "conformal", "automated_as")}
    return [
        Automated(row["class"], rows.get(row["class"], 0), row["max_error"], why_never_automated(row))
        for row in tables.newest_automation
    ]


def _alerted_classes(tables: Tables, kind: str) -> set[str | None]:
    run_ids = {run["run_id"] for run in tables.pooled}
    return {row["class"] for row in tables.alerts if row["kind"] == kind and row["run_id"] in run_ids}


def _set_sizes(tables: Tables) -> dict[str, Sizes]:
    sizes = {}
    for method in ("conformal", "credal"):
        if rows := _slice(tables.newest_slices, method, "set_size"):
            mean = tables.overall[tables.runs[-1]["run_id"], method]["mean_size"]
            sizes[method] = Sizes(dict(sorted((int(row["slice_value"]), row["scored"]) for row in rows)), mean)
    return sizes


def _answers(slices: list[Row]) -> list[Answers]:
    """Convert slices to `Answers`, with the commonest first."""
    answers = (Answers(row["slice_value"], row["scored"], row["single"] / row["scored"]) for row in slices)
    return sorted(answers, key=lambda own: -own.rows)


def _failures(tables: Tables, statuses: Mapping[int, str]) -> list[Failure]:
    return [
        Failure(
            attempt["partition_id"],
            statuses[attempt["run_id"]],
            attempt["started_at"],
            is_recent=attempt is tables.attempts[-1] or attempt["partition_time"] >= tables.runs[-1]["partition_time"],
        )
        for attempt in reversed(tables.attempts)
        if attempt["run_id"] in statuses
    ]


def _slice(slices: list[Row], method: str, column: str | None) -> list[Row]:
    return [row for row in slices if row["method"] == method and row["slice_column"] == column]


def _segments(slices: list[Row]) -> Iterable[str]:
    return dict.fromkeys(row["slice_column"] for row in slices if row["slice_column"] not in (None, *OWN_SLICES))


def _count(rows: list[Row], hits: str) -> tuple[int, int]:
    return sum(row[hits] for row in rows), sum(row["labelled"] for row in rows)


def shares(counts: Sequence[tuple[int, int]]) -> list[Share | None]:
    """Return a `Share` for each pair of hits and rows, with the interval that `coverage` uses, or None for no rows."""
    table = pl.DataFrame(counts, schema={"hits": pl.Int64, "rows": pl.Int64}, orient="row")
    share = pl.col("hits") / pl.col("rows")
    low, high = wilson_interval(share, pl.col("rows"))
    measured = table.with_columns(share=share, low=low, high=high)
    return [Share(hits, rows, *figures) if rows else None for hits, rows, *figures in measured.iter_rows()]
