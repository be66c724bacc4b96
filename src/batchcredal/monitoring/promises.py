"""Testing what a job promises, on each partition and pooled over the partitions before it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from batchcredal.job.settings import Alerts, Conformal, Credal
from batchcredal.monitoring.significance import FALSE_ALARM_CHANCE, Comparison, exceeded, moved
from batchcredal.store.records import Alert, AlertKind, Night, PromiseCount, StoredCalibration, Subject
from batchcredal.vocabulary import GROUP_COLUMN

# Each promise is tested over the latest partition, and then over this many: for daily ones a week, four and a quarter.
WINDOWS = (1, 7, 28, 90)
# Thresholds that adapt promise the average over many partitions, and nothing for one.
_ADAPTED_WINDOWS = WINDOWS[2:]
# The chance of a false alarm from one pooled window on one night. It may be larger than that of a single partition,
# since consecutive windows share most of their rows, and so seldom give a second false alarm.
_POOLED_CHANCE = 1 / 1000


def promise_counts(
    coverage: pl.DataFrame,
    by_class: pl.DataFrame,
    calibration: StoredCalibration,
    credal: Credal,
    conformal: Conformal,
    classes: Sequence[str],
) -> list[PromiseCount]:
    """Return how a run's labelled rows did against each of its promises. `classes` has the classes as text."""
    known = coverage.filter(pl.col("weight") > 0)
    limits = dict(zip(classes, calibration.automation["max_error"].to_pylist(), strict=False))
    automated = [
        _count(row, "automation", row["slice_value"], limits[row["slice_value"]], None)
        for row in known.filter(slice_column="automated_as").to_dicts()
    ]
    return [
        *automated,
        *_coverage_counts(known.filter(pl.col("slice_column").is_null()), calibration, credal, conformal),
        *_group_counts(by_class if conformal.per_class else known, calibration, classes),
    ]


def promise_alerts(nights: Sequence[Night], settings: Alerts) -> list[Alert]:
    """Return the last night's alert for each promise that is broken, over the shortest window that shows it."""
    histories = _histories(nights)
    alerts: dict[Subject, Alert] = {}
    for kind in ["automation"] * settings.automation + ["coverage"] * settings.coverage:
        for window in _ADAPTED_WINDOWS if kind == "coverage" and nights[-1].adapts else WINDOWS:
            pools = [
                [pair for pair in history if pair[0] < window] for history in histories if history[0][1].kind == kind
            ]
            comparisons = [pooled_misses([count for _, count in pool]) for pool in pools]
            chance = FALSE_ALARM_CHANCE if window == 1 else _POOLED_CHANCE
            is_limit = kind == "automation"
            found = exceeded(comparisons, chance) if is_limit else moved(comparisons, settings.min_effect, chance)
            for index, p_value in found.items():
                if not _has_recovered(pools[index], comparisons[index], nights):
                    alert = _alert(pools[index], comparisons[index], p_value, nights)
                    alerts.setdefault(alert.subject, alert)
    return list(alerts.values())


def _histories(nights: Sequence[Night]) -> list[list[tuple[int, PromiseCount]]]:
    """For each promise that the last night measures, return its counts, latest first, with each one's age in nights.

    They stop short of an earlier night that broke the promise by itself, or that had an alert before the job was
    changed. That night has been reported, and would otherwise condemn every good night that is pooled with it.
    """
    histories: dict[Subject, list[tuple[int, PromiseCount]]] = defaultdict(list)
    unended = {count.subject for count in nights[-1].counts}
    for age, night in enumerate(reversed(nights[-WINDOWS[-1] :])):
        is_mended = night.recipe_id != nights[-1].recipe_id
        unended -= {alert.subject for alert in night.alerts if age and (alert.partitions == 1 or is_mended)}
        for count in night.counts:
            if count.subject in unended:
                histories[count.subject].append((age, count))
    return list(histories.values())


def pooled_misses(counts: Sequence[PromiseCount]) -> Comparison:
    """Compare the share of misses in several nights' counts, latest first, with the share that they were allowed."""
    weight = sum(count.weight for count in counts)
    rows = round(weight**2 / sum(count.weight**2 / count.effective_rows for count in counts), 6)
    missed = sum(count.weight * count.missed for count in counts) / weight
    allowed = sum(count.weight * count.allowed for count in counts) / weight
    return Comparison(min(1, missed) * rows, rows, allowed, counts[0].calibration_rows or float("inf"), "rise")


def _has_recovered(pool: Sequence[tuple[int, PromiseCount]], whole: Comparison, nights: Sequence[Night]) -> bool:
    """Whether the last week of the job as it is now is nearer to the promise than to the pool's shortfall."""
    present = nights[-1].recipe_id
    recent = pooled_misses([own for age, own in pool if age < WINDOWS[1] and nights[-1 - age].recipe_id == present])
    return recent.share - recent.baseline < (whole.share - whole.baseline) / 2


def _alert(
    pool: Sequence[tuple[int, PromiseCount]], misses: Comparison, p_value: float, nights: Sequence[Night]
) -> Alert:
    count = pool[0][1]
    name = count.class_name
    rows = f"{sum(own.labelled for _, own in pool):,} labelled rows"
    span = f" in {len(pool)} partitions since {nights[-1 - pool[-1][0]].partition_id}" if len(pool) > 1 else ""
    # Rounding removes the floating-point noise of 1 - (1 - share).
    if count.kind == "automation":
        seen, promised = round(misses.share, 12), round(misses.baseline, 12)
        message = (
            f'{seen:.1%} of {rows} that were automated as "{name}"{span} are wrong, '
            f"where the job promises at most {promised:.1%}."
        )
    else:
        seen, promised = round(1 - misses.share, 12), round(1 - misses.baseline, 12)
        of_class = "" if name is None else f' of the class "{name}"'
        of_class += "" if count.group_name is None else f" with {count.group_name}"
        message = (
            f"The {count.method} sets hold the true class in {seen:.1%} of {rows}{of_class}{span}, "
            f"where the job promises {promised:.1%}."
        )
        if count.method == "conformal" and not nights[-1].adapts:
            message += " If the data keeps drifting, set adapt = true under [conformal]."
    return Alert(
        count.kind,
        count.method,
        name,
        seen,
        promised,
        p_value,
        message,
        partitions=len(pool),
        group_name=count.group_name,
    )


def _count(
    row: dict[str, Any], kind: AlertKind, class_name: str | None, allowed: float, calibration_rows: float | None
) -> PromiseCount:
    """Make the count for a row of `coverage`. An automated row's set is its prediction, so a miss is an error."""
    return PromiseCount(
        kind=kind,
        method=row["method"] if kind == "coverage" else None,
        class_name=class_name,
        group_name=row["slice_value"] if row["slice_column"] == GROUP_COLUMN else None,
        labelled=row["labelled"],
        weight=row["weight"],
        effective_rows=row["effective_rows"],
        missed=1 - row["coverage"],
        missed_unfilled=1 - row["unfilled_coverage"],
        allowed=allowed,
        calibration_rows=calibration_rows,
    )


def _group_counts(
    cells: pl.DataFrame, calibration: StoredCalibration, classes: Sequence[str]
) -> Iterator[PromiseCount]:
    """Yield the counts of the cells that have a threshold of their own. `cells` has a row for each one."""
    promised = {
        (own["group_name"], own["position"] - 1): own
        for own in calibration.thresholds.to_pylist()
        if not own["is_shared"]
    }
    for row in cells.filter(pl.col("weight") > 0, method="conformal", slice_column=GROUP_COLUMN).to_dicts():
        if own := promised.get((row["slice_value"], row["class"] or 0)):
            name = None if row["class"] is None else classes[row["class"]]
            yield _count(row, "coverage", name, 1 - own["target_coverage"], own["rows"])


def _coverage_counts(
    known: pl.DataFrame, calibration: StoredCalibration, credal: Credal, conformal: Conformal
) -> Iterator[PromiseCount]:
    overall = {row["method"]: row for row in known.filter(pl.col("class").is_null()).to_dicts()}
    if not overall:
        return
    thresholds = calibration.thresholds.to_pylist()
    usual = 1 - conformal.coverage
    if credal.tune == "coverage" and credal.discard == "auto":
        yield _count(overall["credal"], "coverage", None, usual, calibration.tuning["labelled"][0].as_py())
    if not conformal.per_class:
        yield _count(overall["conformal"], "coverage", None, usual, thresholds[0]["rows"])
        return
    # The overall target is the mean of the classes' targets, weighted by this run's mix of classes. It is as uncertain
    # as if it had been measured on 1 / variance calibration rows. Unknown labels have the job's usual target.
    allowed = usual
    variance = 0.0
    for measured in known.filter(method="conformal").drop_nulls("class").to_dicts():
        own = thresholds[measured["class"]]
        share = measured["weight"] / overall["conformal"]["weight"]
        allowed += share * (conformal.coverage - own["target_coverage"])
        if own["rank"]:  # A class with rank 0 is in every set, so it is never missed.
            variance += share**2 / own["rows"]
        yield _count(measured, "coverage", measured["class_name"], 1 - own["target_coverage"], own["rows"])
    every_row = sum(own["rows"] for own in thresholds if own["group_name"] is None)
    yield _count(
        overall["conformal"], "coverage", None, allowed, min(every_row, 1 / variance) if variance else every_row
    )
