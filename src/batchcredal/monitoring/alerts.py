"""The alerts about one run's answers, labels and volume. Those about its promises are in `promises`."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from batchcredal.errors import listed
from batchcredal.job.settings import Alerts
from batchcredal.monitoring.outcome_counts import SLICE_COLUMNS
from batchcredal.monitoring.significance import Comparison, jumped, moved
from batchcredal.store.records import Alert, AlertKind, Evaluation, StoredCalibration

# A source is suspected of holding training rows if more than this share of it is calibration rows, or if the model's
# error on it is below this fraction of its error in calibration.
_MOST_CALIBRATION_SHARE = 0.1
_LEAST_ERROR_RATIO = 1 / 3
_MOST_GROWTH = 1.15  # how many times as large adapting may make the sets without an alert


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


def unknown_label_alerts(seen: Evaluation, settings: Alerts) -> list[Alert]:
    """Return an alert if any label is no class of the model. That is never chance, so there is no test."""
    if not (settings.coverage and seen.rows_unknown):
        return []
    rows = seen.rows_unknown + seen.rows_labelled
    message = (
        f"{seen.rows_unknown:,} of {rows:,} labels name no class of the model, and count as misses: "
        f"{listed(seen.unknown_labels)}."
    )
    return [Alert("unknown_labels", None, None, seen.rows_unknown / rows, 0, 0, message)]


def growth_alerts(calibration: StoredCalibration, settings: Alerts) -> list[Alert]:
    """Return an alert if thresholds that adapt keep their promise only by giving much larger sets."""
    growth = calibration.thresholds["set_growth"][0].as_py()
    if not settings.drift or growth is None or growth < _MOST_GROWTH:
        return []
    message = (
        f"To keep its promise, the job has had to make its sets {growth - 1:.0%} larger than calibration made them. "
        "The model no longer fits the data, so train it again."
    )
    return [Alert("growing_sets", "conformal", None, growth, 1, 0, message)]


def looks_trained_on(coverage: pl.DataFrame, calibration: StoredCalibration, rows_in_calibration: int) -> bool:
    """Return whether a run's source seems to hold rows that the model was trained on.

    One sign is that it holds many calibration rows, which were split from the same table. The other is that the model
    makes far fewer errors on it than it did in calibration.
    """
    tonight = coverage.filter(pl.col("class").is_null(), pl.col("slice_column").is_null(), method="point").row(
        0, named=True
    )
    calibrated = calibration.tuning.filter(calibration.tuning["chosen"]).to_pylist()[0]
    if rows_in_calibration > min(calibrated["labelled"] / 2, _MOST_CALIBRATION_SHARE * tonight["scored"]):
        return True
    if tonight["accuracy"] is None or 1 - tonight["accuracy"] > _LEAST_ERROR_RATIO * (1 - calibrated["accuracy"]):
        return False
    rows = tonight["effective_rows"]
    right = Comparison(tonight["accuracy"] * rows, rows, calibrated["accuracy"], calibrated["labelled"], "rise")
    return bool(moved([right], min_effect=0))


def drift_alerts(
    coverage: pl.DataFrame, calibration: StoredCalibration, per_class: bool, seen: Evaluation, settings: Alerts
) -> list[Alert]:
    """Return alerts for the ways in which a run's answers differ from those for the calibration rows.

    `coverage` is the run's coverage table. Of the checks on a method's set sizes, only the one with the largest effect
    is reported.
    """
    baseline = pl.DataFrame(calibration.baseline)
    tonight = _without_calibration_rows(coverage.filter(pl.col("class").is_null()), baseline, seen.rows_in_calibration)
    if not (settings.drift and _total(tonight)):
        return []
    # The thresholds were fitted on the calibration rows, so about one such row for each threshold escapes a miss that
    # a new row would not. The baseline may be off by that much.
    bias = (
        calibration.thresholds.num_rows if per_class else len(calibration.thresholds["group_name"].unique())
    ) / _total(baseline)
    checks = list(_drift_checks(tonight, baseline, bias))
    if seen.looks_trained_on:
        checks = [_allowing_for_training_rows(check, baseline) for check in checks]
    found = moved([check.comparison for check in checks], settings.min_effect)
    alerts = {}
    for index in sorted(found, key=lambda index: checks[index].comparison.effect):
        check = checks[index]
        share = check.comparison.share
        expected = check.comparison.baseline
        message = f"{share:.1%} of the rows {check.subject}, against {expected:.1%} of the calibration rows."
        alert = Alert(check.kind, check.method, check.class_name, share, expected, found[index], message)
        alerts[check.kind, check.method, check.class_name] = alert
    return list(reversed(alerts.values()))


def _without_calibration_rows(tonight: pl.DataFrame, baseline: pl.DataFrame, rows_in_calibration: int) -> pl.DataFrame:
    """Take the calibration rows' own answers out of a run's counts, where they would hide a change in the others."""
    found = min(1, rows_in_calibration / _total(baseline))
    joined = tonight.join(baseline, on=SLICE_COLUMNS, how="left", nulls_equal=True, suffix="_baseline")
    others = (pl.col("scored") - found * pl.col("scored_baseline").fill_null(0)).round().cast(pl.Int64)
    return joined.with_columns(scored=others.clip(0, max(0, _total(tonight) - rows_in_calibration)))


def _allowing_for_training_rows(check: _Check, baseline: pl.DataFrame) -> _Check:
    """Widen a check by what training rows would explain.

    The model is sure of them, so they shrink the sets. It is also right about them, so they move each predicted class's
    share towards its true share.
    """
    comparison = check.comparison
    if check.kind != "class_share":
        return replace(check, comparison=replace(comparison, sides="rise"))
    labelled = baseline.filter(slice_column="label", slice_value=check.class_name)["scored"].sum()
    towards = int(labelled) / comparison.baseline_rows - comparison.baseline
    is_that_way = towards * (comparison.share - comparison.baseline) > 0
    return replace(check, comparison=replace(comparison, bias=abs(towards) * is_that_way))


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


def _total(slices: pl.DataFrame) -> int:
    """Return the number of scored rows that a coverage or baseline table describes."""
    return int(slices.filter(pl.col("slice_column").is_null(), method="point")["scored"].sum())
