"""A run's alerts, from its coverage table, its calibration, and the runs before it."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from batchcredal.job.settings import Alerts, Conformal, Credal
from batchcredal.monitoring.significance import Comparison, exceeded, jumped, moved
from batchcredal.store.records import Alert, AlertKind, StoredCalibration

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Check:
    """One comparison that may raise an alert. `subject` is the phrase for its rows in the alert's message."""

    kind: AlertKind
    method: str
    class_name: str | None
    subject: str
    comparison: Comparison


def volume_alerts(rows: int, recent: Sequence[int], settings: Alerts) -> list[Alert]:
    """Return an alert if the source's number of rows is far from that of each recent run."""
    if not settings.volume or (p_value := jumped(rows, recent, settings.volume_ratio)) is None:
        return []
    usual = f"{recent[0]:,}" if min(recent) == max(recent) else f"from {min(recent):,} to {max(recent):,}"
    message = f"The source has {rows:,} rows, where recent runs had {usual}."
    return [Alert("volume", None, None, rows, statistics.median(recent), p_value, message)]


def drift_alerts(
    coverage: pl.DataFrame, calibration: StoredCalibration, per_class: bool, rows_in_calibration: int, settings: Alerts
) -> list[Alert]:
    """Return alerts for the ways in which a run's answers differ from those for the calibration rows.

    `coverage` is the run's coverage table, and `rows_in_calibration` counts the calibration rows found among its rows.
    Of the checks on a method's set sizes, only the one with the largest effect is reported.
    """
    baseline = pl.DataFrame(calibration.baseline)
    tonight = coverage.filter(pl.col("class").is_null())
    if not (settings.drift and _total(tonight)):
        return []
    # The thresholds were fitted on the calibration rows, so about one such row for each threshold escapes a miss that
    # a new row would not. The baseline may be off by that much.
    bias = (calibration.thresholds.num_rows if per_class else 1) / _total(baseline)
    checks = list(_drift_checks(tonight, baseline, bias))
    if rows_in_calibration > _total(baseline) / 2:
        log.info("The source holds the calibration rows, and so likely the training rows. Only more doubt is drift.")
        doubts = (check for check in checks if check.kind != "class_share")
        checks = [replace(check, comparison=replace(check.comparison, sides="rise")) for check in doubts]
    found = moved([check.comparison for check in checks], settings.min_effect)
    alerts = {}
    for index in sorted(found, key=lambda index: checks[index].comparison.effect):
        check = checks[index]
        seen = check.comparison.share
        expected = check.comparison.baseline
        message = f"{seen:.1%} of the rows {check.subject}, against {expected:.1%} of the calibration rows."
        alert = Alert(check.kind, check.method, check.class_name, seen, expected, found[index], message)
        alerts[check.kind, check.method, check.class_name] = alert
    return list(reversed(alerts.values()))


def coverage_alerts(
    coverage: pl.DataFrame, calibration: StoredCalibration, credal: Credal, conformal: Conformal, settings: Alerts
) -> list[Alert]:
    """Return an alert for each coverage that the job promised and that the labelled rows fall clearly short of."""
    if not settings.coverage:
        return []
    labelled = coverage.filter(pl.col("slice_column").is_null(), pl.col("labelled") > 0)
    checks = list(_coverage_checks(labelled, calibration, credal, conformal))
    alerts = []
    for index, p_value in moved([check.comparison for check in checks], settings.min_effect).items():
        check = checks[index]
        misses = check.comparison
        seen = (misses.rows - misses.hits) / misses.rows
        promised = round(1 - misses.baseline, 12)  # Rounding removes the floating-point noise of 1 - (1 - target).
        message = (
            f"The {check.method} sets hold the true class in {seen:.1%} of {misses.rows:,} labelled rows"
            f"{check.subject}, where the job promises {promised:.1%}."
        )
        alerts.append(Alert("coverage", check.method, check.class_name, seen, promised, p_value, message))
    return alerts


def automation_alerts(
    coverage: pl.DataFrame, calibration: StoredCalibration, class_names: Sequence[str], settings: Alerts
) -> list[Alert]:
    """Return an alert for each class whose automated rows are wrong clearly more often than the job promised."""
    if not settings.automation:
        return []
    limits = dict(zip(class_names, calibration.automation["max_error"].to_pylist(), strict=False))
    measured = coverage.filter(pl.col("labelled") > 0, slice_column="automated_as").to_dicts()
    counts = [
        (round(row["labelled"] * (1 - row["accuracy"])), row["labelled"], limits[row["slice_value"]])
        for row in measured
    ]
    alerts = []
    for index, p_value in exceeded(counts).items():
        name = measured[index]["slice_value"]
        errors, rows, limit = counts[index]
        message = (
            f'{errors / rows:.1%} of {rows:,} labelled rows that were automated as "{name}" are wrong, '
            f"where the job promises at most {limit:.1%}."
        )
        alerts.append(Alert("automation", None, name, errors / rows, limit, p_value, message))
    return alerts


def _drift_checks(tonight: pl.DataFrame, baseline: pl.DataFrame, conformal_bias: float) -> Iterator[_Check]:
    rows = _total(tonight)
    baseline_rows = _total(baseline)

    def counts(method: str, column: str) -> list[tuple[str, int, int]]:
        own, other = (
            dict(table.filter(method=method, slice_column=column).select("slice_value", "scored").iter_rows())
            for table in (tonight, baseline)
        )
        return [(value, own.get(value, 0), other.get(value, 0)) for value in sorted({*own, *other})]

    def compared(method: str, hits: int, baseline_hits: int) -> Comparison:
        bias = conformal_bias if method == "conformal" else 0
        return Comparison(hits, rows, baseline_hits / baseline_rows, baseline_rows, bias=bias)

    for name, *hits in counts("point", "prediction"):
        yield _Check("class_share", "point", name, f'are predicted to be "{name}"', compared("point", *hits))
    empty = next((hits for value, *hits in counts("conformal", "conformal_was_empty") if value == "true"), [0, 0])
    yield _Check("empty_sets", "conformal", None, "reach no class's threshold", compared("conformal", *empty))
    for method in ("credal", "conformal"):
        larger = 0
        baseline_larger = 0
        for size, own, other in sorted(counts(method, "set_size"), key=lambda count: -int(count[0])):
            larger += own
            baseline_larger += other
            if int(size) > 1:
                subject = f"have a {method} set of {size} or more classes"
                yield _Check("set_size", method, None, subject, compared(method, larger, baseline_larger))


def _coverage_checks(
    labelled: pl.DataFrame, calibration: StoredCalibration, credal: Credal, conformal: Conformal
) -> Iterator[_Check]:
    def misses(measured: dict[str, float], target: float, calibration_rows: float) -> Comparison:
        rows = int(measured["labelled"])
        return Comparison(round(rows * (1 - measured["coverage"])), rows, 1 - target, calibration_rows, "rise")

    overall = {row["method"]: row for row in labelled.filter(pl.col("class").is_null()).to_dicts()}
    if not overall:
        return
    thresholds = calibration.thresholds.to_pylist()
    if credal.tune == "coverage" and credal.discard == "auto":
        tuned_on = calibration.tuning["labelled"][0].as_py()
        yield _Check("coverage", "credal", None, "", misses(overall["credal"], conformal.coverage, tuned_on))
    if not conformal.per_class:
        comparison = misses(overall["conformal"], conformal.coverage, thresholds[0]["rows"])
        yield _Check("coverage", "conformal", None, "", comparison)
        return
    # The overall target is the mean of the classes' targets, weighted by this run's mix of classes. It is as uncertain
    # as if it had been measured on 1 / variance calibration rows.
    target = 0.0
    variance = 0.0
    for measured in labelled.filter(method="conformal").drop_nulls("class").to_dicts():
        own = thresholds[measured["class"]]
        weight = measured["labelled"] / overall["conformal"]["labelled"]
        target += weight * own["target_coverage"]
        if own["rank"]:  # A class with rank 0 is in every set, so it is never missed.
            variance += weight**2 / own["rows"]
            name = measured["class_name"]
            comparison = misses(measured, own["target_coverage"], own["rows"])
            yield _Check("coverage", "conformal", name, f' of the class "{name}"', comparison)
    if variance:
        yield _Check("coverage", "conformal", None, "", misses(overall["conformal"], target, 1 / variance))


def _total(slices: pl.DataFrame) -> int:
    """Return the number of scored rows that a coverage or baseline table describes."""
    return int(slices.filter(pl.col("slice_column").is_null(), method="point")["scored"].sum())
