"""Comparing each feature with the calibration rows: the table `feature_drift`, and the alerts that follow from it."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from batchcredal.columns import column_names
from batchcredal.decide.grid import Floats
from batchcredal.errors import listed
from batchcredal.job.settings import Alerts
from batchcredal.monitoring.significance import FALSE_ALARM_CHANCE, Comparison, moved
from batchcredal.scorer.feature_counts import MOST_SLOTS, NULL_BIN, UNSEEN_BIN, VALUE_BINS, Counts, FeatureBins
from batchcredal.store.records import Alert, FeatureDrift

# A feature's distribution is never quite still, and the model may not mind. So it must move this many times as far as
# `min_effect` asks of the other shares.
_DISTRIBUTION_EFFECT = 2


def feature_drift(bins: FeatureBins, counts: Counts) -> list[FeatureDrift]:
    """Compare a run's counts with the calibration rows'. A list column is described by its element that moved most."""
    if not counts.any():
        return []
    slots = (_slot_drift(bins, counts, slot) for slot in range(len(counts)))
    return [
        max(own, key=lambda drift: abs(drift.null_share - drift.calibration_null_share) + (drift.distance or 0))
        for _, own in groupby(slots, key=lambda drift: drift.feature)
    ]


def feature_alerts(drifts: list[FeatureDrift], settings: Alerts) -> list[Alert]:
    """Return an alert for each feature whose NULLs, unseen categories or distribution have changed."""
    ignored = column_names(settings.ignore_features)
    watched = [drift for drift in drifts if settings.drift and drift.feature not in ignored]
    faults = [check for drift in watched for check in _fault_checks(drift)]
    shifts = [check for drift in watched for check in _distribution_check(drift)]
    # The change that is tested for a distribution was picked as the largest among many, which its chance allows for.
    families = [
        (faults, settings.min_effect, FALSE_ALARM_CHANCE),
        (shifts, settings.min_effect * _DISTRIBUTION_EFFECT, FALSE_ALARM_CHANCE / (VALUE_BINS * MOST_SLOTS)),
    ]
    alerts = []
    for checks, min_effect, chance in families:
        for index, p_value in moved([comparison for *_, comparison in checks], min_effect, chance).items():
            feature, method, what, comparison = checks[index]
            seen = comparison.share
            expected = comparison.baseline
            message = f'In the column "{feature}", {seen:.1%} of the {what}, against {expected:.1%} in calibration.'
            alerts.append(Alert("feature_drift", method, None, seen, expected, p_value, message, feature))
    return alerts


def _fault_checks(drift: FeatureDrift) -> Iterator[tuple[str, str, str, Comparison]]:
    def compared(share: float, baseline: float) -> Comparison:
        return Comparison(share * drift.rows, drift.rows, baseline, drift.calibration_rows)

    yield drift.feature, "nulls", "rows are NULL", compared(drift.null_share, drift.calibration_null_share)
    if drift.unseen_share is not None and drift.calibration_unseen_share is not None:
        what = "rows have a category that the model has not seen"
        yield drift.feature, "unseen", what, compared(drift.unseen_share, drift.calibration_unseen_share)


def _distribution_check(drift: FeatureDrift) -> Iterator[tuple[str, str, str, Comparison]]:
    if drift.change_share is not None and drift.calibration_change_share is not None:
        values = drift.rows * (1 - drift.null_share - (drift.unseen_share or 0))
        baseline = drift.calibration_rows * (1 - drift.calibration_null_share - (drift.calibration_unseen_share or 0))
        comparison = Comparison(drift.change_share * values, values, drift.calibration_change_share, baseline)
        yield drift.feature, "distribution", f"values are {drift.largest_change}", comparison


def _slot_drift(bins: FeatureBins, counts: Counts, slot: int) -> FeatureDrift:
    feature = bins.sampler.features[slot]
    is_number = slot in bins.edges
    both = np.array([counts[slot], bins.calibration_counts[slot]])
    rows, calibration_rows = both.sum(axis=1).tolist()
    nulls = (both[:, NULL_BIN] / both.sum(axis=1)).tolist()
    unseen = [None, None] if is_number else (both[:, UNSEEN_BIN] / both.sum(axis=1)).tolist()
    distance = change = None
    changed = [None, None]
    values = both[:, :VALUE_BINS]
    if values.sum(axis=1).all():
        # Numbers are compared by their shares above each edge, and categories by their own shares.
        totals = values.sum(axis=1, keepdims=True)
        shares = (totals - values.cumsum(axis=1) if is_number else values) / totals
        gaps = np.abs(shares[0] - shares[1])
        distance = float(gaps.max() if is_number else gaps.sum() / 2)
        largest = int(np.abs(_angle(shares[0]) - _angle(shares[1])).argmax())
        change = _describe(bins, slot, largest)
        changed = shares[:, largest].tolist()
    return FeatureDrift(
        feature=feature.name,
        rows=bins.sampler.effective_rows(rows),
        calibration_rows=bins.sampler.effective_rows(calibration_rows),
        null_share=nulls[0],
        calibration_null_share=nulls[1],
        unseen_share=unseen[0],
        calibration_unseen_share=unseen[1],
        distance=distance,
        largest_change=change,
        change_share=changed[0],
        calibration_change_share=changed[1],
    )


def _angle(shares: Floats) -> Floats:
    """Put shares on the scale of Cohen's h, where equal steps are equally easy to detect."""
    return np.asarray(np.arcsin(np.sqrt(shares)))


def _describe(bins: FeatureBins, slot: int, position: int) -> str:
    """Say which values the share at `position` counts, in words that follow "the values are"."""
    feature = bins.sampler.features[slot]
    if slot not in bins.edges:
        commonest = bins.commonest[slot]
        return listed([feature.categories[commonest[position]]]) if position < len(commonest) else "rare categories"
    edges = bins.edges[slot]
    element = bins.sampler.elements[slot]
    where = f" in element {element + 1}" if feature.type == "array" else ""
    if terms := [term for vocabulary in feature.vocabularies for term in vocabulary.terms]:
        where = f" in their count of {listed([terms[element]])}"
    return (f"above {edges[position]:g}" if position else f"at least {edges[1]:g}") + where
