"""Read all that a report needs from the store: the small tables, and summaries of one partition's rows."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from batchcredal.errors import TryLaterError
from batchcredal.job.settings import Alerts, Automation, Conformal

Row = dict[str, Any]
Query = Callable[..., list[Row]]  # takes the name of a file of sql/report, and its parameters

# Labels are pooled over a week of nights. That gives enough rows for rare classes, and cannot hide a shift for long.
_POOLED_PARTITIONS = 7
# How many pairs of confused classes, kinds of rejected row and features the report lists.
MOST_PAIRS = 10
_MOST_FAULTS = 20
_MOST_FEATURES = 50
_MOST_THRESHOLDS = 4  # how many classes have their thresholds drawn over time
# This bounds the work of counting confused classes. A single set of 100 classes holds 4,950 pairs.
_PAIRS_TO_COUNT = 10_000_000


@dataclass(frozen=True)
class Tables:
    runs: list[Row]  # the current run of every partition up to the reported one, oldest first
    pooled: list[Row]  # the runs whose labels are pooled
    is_latest: bool
    overall: dict[tuple[int, str], Row]  # by run and method
    newest_slices: list[Row]
    pooled_slices: list[Row]
    pooled_classes: list[Row]
    newest_classes: list[Row]
    pooled_automation: list[Row]
    newest_automation: list[Row]
    pooled_groups: list[Row]
    newest_groups: list[Row]
    thresholds: list[Row]
    last_checked: dict[str, str]  # for each class, the last partition in which its automated rows had labels
    months: list[Row]
    features: list[Row]
    tuning: list[Row]
    alerts: list[Row]
    attempts: list[Row]
    confusions: list[Row]
    largest_set_counted: int | None  # None where `confusions` counts every set
    rejects: list[Row]


def read_tables(query: Query, partition: str | None) -> Tables:
    every_run = [_with_settings(run) for run in query("partitions")]
    indices = [index for index, run in enumerate(every_run) if partition in (None, run["partition_id"])]
    if not indices:
        raise TryLaterError("The partition was pruned while the report was reading it. Run again.")
    runs = every_run[: indices[-1] + 1]
    newest = runs[-1]
    run_ids = {run["run_id"] for run in runs}
    is_latest = len(runs) == len(every_run)
    overall = {(row["run_id"], row["method"]): row for row in query("overall")}
    pooled = _pooled([run for run in runs if overall[run["run_id"], "point"]["labelled"]])
    pooled_ids = [run["run_id"] for run in pooled]
    newest_slices = query("slices", runs=[newest["run_id"]])
    largest, is_every_set = _largest_set_to_count(slice_of(newest_slices, main_method(newest), "set_size"))
    in_newest = {"partition_id": newest["partition_id"], "run_id": newest["run_id"]}
    adapted = [run["run_id"] for run in runs if run["adapts"] and run["promise"] == newest["promise"]]
    return Tables(
        runs=runs,
        pooled=pooled,
        is_latest=is_latest,
        overall=overall,
        newest_slices=newest_slices,
        pooled_slices=query("slices", runs=pooled_ids),
        pooled_classes=_classes(query, pooled[-1]) if pooled else [],
        newest_classes=_classes(query, newest),
        pooled_automation=query("automation", calibration_id=pooled[-1]["calibration_id"]) if pooled else [],
        newest_automation=query("automation", calibration_id=newest["calibration_id"]),
        pooled_groups=query("groups", calibration_id=pooled[-1]["calibration_id"]) if pooled else [],
        newest_groups=query("groups", calibration_id=newest["calibration_id"]),
        thresholds=query("thresholds", runs=adapted, most=_MOST_THRESHOLDS if newest["per_class"] else 1),
        last_checked={row["class"]: row["partition_id"] for row in query("last_checked", runs=list(run_ids))},
        months=query("months", runs=list(run_ids)),
        features=query("features", run_id=newest["run_id"], most=_MOST_FEATURES),
        tuning=query("tuning", calibration_id=newest["calibration_id"]),
        alerts=[alert for alert in query("alerts") if alert["run_id"] in run_ids],
        attempts=[
            attempt
            for attempt in query("attempts")
            if partition in (None, attempt["partition_id"]) or attempt["partition_time"] <= newest["partition_time"]
        ],
        confusions=query("confusions", **in_newest, largest_set=largest, most=MOST_PAIRS),
        largest_set_counted=None if is_every_set else largest,
        rejects=query("rejects", **in_newest, most=_MOST_FAULTS) if newest["rows_rejected"] else [],
    )


def _with_settings(run: Row) -> Row:
    """Add a run's `alerts` settings, and its `promise`, which is the same for runs that may be pooled.

    The settings pass through their classes, so that those of an earlier release get the defaults of the present one.
    """
    settings = json.loads(run["settings"])
    conformal = Conformal(**settings["conformal"])
    unused = {"window"} if not conformal.adapt else set()
    unused |= {"raps_penalty", "raps_free_ranks"} if conformal.score != "raps" else set()
    automation = Automation(**settings.get("automation", {})).model_dump(include={"max_error", "class_max_error"})
    promise = [run["model_id"], main_method(run), settings["credal"], conformal.model_dump(exclude=unused), automation]
    return run | {"promise": promise, "alerts": Alerts(**settings["alerts"])}


def main_method(run: Row) -> str:
    return "credal" if run["calibration_id"] is None else "conformal"


def slice_of(slices: list[Row], method: str, column: str | None, *, by_class: bool = False) -> list[Row]:
    """Return a method's groups for one `slice_column`: those of any true class, or those of one class each."""
    wanted = (method, column, by_class)
    return [row for row in slices if (row["method"], row["slice_column"], row["class"] is not None) == wanted]


def _classes(query: Query, run: Row) -> list[Row]:
    return query("classes", model_id=run["model_id"], calibration_id=run["calibration_id"])


def _pooled(labelled: list[Row]) -> list[Row]:
    """Return the latest labelled runs, oldest first, going back no further than a change of model or settings."""
    alike = takewhile(lambda run: run["promise"] == labelled[-1]["promise"], reversed(labelled[-_POOLED_PARTITIONS:]))
    return list(alike)[::-1]


def _largest_set_to_count(sizes: list[Row]) -> tuple[int, bool]:
    """Return the largest size of set whose pairs of classes are counted, and whether that includes every set.

    Large sets are left out first, because they cost the most and say the least about any one pair.
    """
    largest = 2
    pairs = 0
    for size, rows in sorted((int(row["slice_value"]), row["scored"]) for row in sizes):
        pairs += rows * size * (size - 1) // 2
        if size > 2 and pairs > _PAIRS_TO_COUNT:
            return largest, False
        largest = max(largest, size)
    return largest, True
