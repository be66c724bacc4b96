"""Compute a report's data from the rows that `tables` has read."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from batchcredal.job.settings import Job
from batchcredal.report.facts import (
    Answers,
    Automated,
    Facts,
    Failure,
    FiredAlert,
    Partition,
    Report,
    Sizes,
    Trouble,
    Tuning,
)
from batchcredal.report.labelled import (
    automated_errors,
    confused_classes,
    labelled_results,
    months,
    promised,
    segments_in,
)
from batchcredal.report.shares import shares
from batchcredal.report.tables import Row, Tables, main_method, slice_of
from batchcredal.report.verdict import judge
from batchcredal.report.wording import ALERT_KINDS, LABEL_FAULTS
from batchcredal.scorer.shortfalls import crowded_classes, unpromised_cells, why_never_automated
from batchcredal.vocabulary import GROUP_COLUMN

_FAMILIES = ("automation", "coverage", "drift", "volume")  # the settings of [alerts] that turn checks off
# Alerts about one thing form one spell unless this many partitions in a row are free of them.
_QUIET_PARTITIONS = 14


def summarise(job: Job, tables: Tables, failures: Mapping[int, str], now: datetime) -> Report:
    """Build the report, with its verdict.

    `failures` maps the run id of each partition's last attempt to its status, if that attempt did not finish.
    """
    newest = tables.runs[-1]
    slices = tables.newest_slices
    method = main_method(newest)
    aim = newest["tune"] if newest["is_tuned"] else None
    # A run is checked under its own settings at first, and under the job's once it has been evaluated again.
    settings = [job.alerts, *(run["alerts"] for run in [*tables.pooled, newest])]
    checks_off = [name for name in _FAMILIES if not all(getattr(own, name) for own in settings)]
    errors = confused_classes(tables) if tables.pooled and tables.pooled[-1]["promise"] == newest["promise"] else None
    facts = Facts(
        job=job.name,
        made_at=now,
        is_latest=tables.is_latest,
        targets=sorted({row["target"] for row in tables.newest_classes} - {None}),
        partitions=_partitions(tables),
        labelled=labelled_results(tables, is_checked="coverage" not in checks_off) if tables.pooled else None,
        unused_labels={name: sum(run[f"rows_{name}"] for run in tables.pooled or [newest]) for name in LABEL_FAULTS},
        set_sizes=_set_sizes(tables),
        automation=_automation(tables),
        crowded_classes=crowded_classes(tables.newest_classes),
        unpromised_groups=unpromised_cells(tables.newest_groups, newest["per_class"]),
        unseen_groups=_unseen_groups(tables),
        adapts=newest["adapts"],
        thresholds=tables.thresholds,
        predicted=_answers(slice_of(slices, method, "prediction")),
        segments={name: _answers(slice_of(slices, method, name)) for name in segments_in(slices)},
        tuning=Tuning(newest["discard"], aim, tables.tuning) if tables.tuning else None,
        features=tables.features,
        confusions=tables.confusions if errors is None else errors,
        confusions_are_errors=errors is not None,
        largest_set_counted=tables.largest_set_counted if errors is None else None,
        rejects=tables.rejects,
        alerts=list(map(_fired, tables.alerts)),
        troubles=_troubles(tables),
        months=months(tables),
        checks_off=checks_off,
        ignored_features=job.alerts.ignore_features,
        failures=_failures(tables, failures),
    )
    return Report(**vars(facts), verdict=judge(facts))


def _partitions(tables: Tables) -> list[Partition]:
    kinds = defaultdict(list)
    for alert in tables.alerts:
        kinds[alert["run_id"]].append(alert["kind"])
    runs = tables.runs
    overall = [tables.overall[run["run_id"], main_method(run)] for run in tables.runs]
    return [
        Partition(
            partition_id=run["partition_id"],
            finished_at=run["finished_at"],
            rows_scored=run["rows_scored"],
            rows_rejected=run["rows_rejected"],
            rows_automated=run["rows_automated"],
            method=own["method"],
            target=promised(run, own),
            rows_labelled=own["labelled"],
            coverage=coverage,
            single_share=own["single"] / own["scored"] if own["scored"] else None,
            empty_share=own["were_empty"] / own["scored"] if own["scored"] else None,
            mean_size=own["mean_size"],
            looks_trained_on=run["looks_trained_on"],
            alerts=kinds[run["run_id"]],
            is_changed=run["promise"] != before["promise"],
        )
        for run, before, own, coverage in zip(runs, [runs[0], *runs[:-1]], overall, shares(overall), strict=True)
    ]


def _automation(tables: Tables) -> list[Automated]:
    rows = {row["slice_value"]: row["scored"] for row in slice_of(tables.newest_slices, "conformal", "automated_as")}
    errors = automated_errors(tables.newest_slices, [row["class"] for row in tables.newest_automation])
    return [
        Automated(
            row["class"],
            rows.get(row["class"], 0),
            row["max_error"],
            error,
            tables.last_checked.get(row["class"]),
            why_never_automated(row),
        )
        for row, error in zip(tables.newest_automation, errors, strict=True)
    ]


def _unseen_groups(tables: Tables) -> list[Answers]:
    known = {row["group_name"] for row in tables.newest_groups}
    return _answers(
        [row for row in slice_of(tables.newest_slices, "conformal", GROUP_COLUMN) if row["slice_value"] not in known]
    )


def _fired(row: Row) -> FiredAlert:
    return FiredAlert(
        *map(
            row.__getitem__,
            ("partition_id", "kind", "method", "class", "message", "column_name", "continues", "group_name"),
        )
    )


def _troubles(tables: Tables) -> list[Trouble]:
    names = [run["partition_id"] for run in tables.runs]
    position = {name: index for index, name in enumerate(names)}
    by_subject = defaultdict(list)
    for row in tables.alerts:
        named = [row[name] for name in ("column_name", "class", "group_name") if row[name] is not None]
        by_subject[row["kind"], " with ".join(named) if named else None].append(row)
    troubles = []
    for (kind, subject), rows in by_subject.items():
        partitions = [names[index] for index in sorted({position[row["partition_id"]] for row in rows})]
        spells: list[list[str]] = []
        for name in partitions:
            if not spells or position[name] - position[spells[-1][1]] > _QUIET_PARTITIONS:
                spells.append([name, name])
            spells[-1][1] = name
        worst = max(rows, key=lambda row: row["gap"])
        latest = max(rows, key=lambda row: (position[row["partition_id"]], row["gap"]))
        troubles.append(Trouble(kind, subject, partitions, spells, _fired(worst), _fired(latest)))
    return sorted(troubles, key=lambda own: (list(ALERT_KINDS).index(own.kind), -len(own.partitions)))


def _set_sizes(tables: Tables) -> dict[str, Sizes]:
    sizes = {}
    for method in ("conformal", "credal"):
        if rows := slice_of(tables.newest_slices, method, "set_size"):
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
