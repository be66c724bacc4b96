"""Judging a run beside the partitions before it: pooled promises, and which alerts only continue an earlier one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from batchcredal.job.settings import Alerts
from batchcredal.monitoring.promises import WINDOWS, pooled_misses, promise_alerts
from batchcredal.monitoring.significance import FALSE_ALARM_CHANCE, exceeded
from batchcredal.store.records import Alert, Night, PromiseCount
from batchcredal.vocabulary import PROMISES

# A change that hovers about its threshold fires on some nights and not on others. So an alert continues an earlier one
# if its check fired the night before, or has already come and gone twice in this many nights.
_RECENT_NIGHTS = 28
# A broken promise also continues one of this many nights before, unless the job has been changed to mend it.
_UNMENDED_NIGHTS = 14
# It is new after all if its gap is the widest yet, this many times the first, and larger than that by this share.
_WORSE_BY_FACTOR = 2
_WORSE_BY_SHARE = 0.05


class _Fired(NamedTuple):
    age: int  # how many checked nights have come since
    alert: Alert
    began_in: str


@dataclass(frozen=True)
class AlertReview:
    """The `Review` that a store calls in each commit, with the job's alert settings."""

    settings: Alerts
    reach: int = WINDOWS[-1]

    def alerts(self, nights: Sequence[Night], changed: Collection[int]) -> dict[int, list[Alert]]:
        nights = list(nights)
        reviewed = {}
        changed_at = None
        for index, night in enumerate(nights):
            changed_at = index if night.run_id in changed else changed_at
            # Later nights pool a changed one, so they are judged again too, unless they have no labels.
            if changed_at is None or index - changed_at >= self.reach or not (changed_at == index or night.counts):
                continue
            window = nights[max(0, index + 1 - self.reach) : index + 1]
            own = [alert for alert in night.alerts if alert.kind not in PROMISES]
            alerts = promise_alerts(window, self.settings) + own
            earlier = [other for other in window[:-1] if other.model_id == night.model_id and other.has_rows]
            alerts = [replace(alert, continues=_continued(alert, night, earlier)) for alert in alerts]
            reviewed[night.run_id] = [_beside(alert, alerts) for alert in alerts]
            nights[index] = replace(night, alerts=reviewed[night.run_id])
        return reviewed


def _beside(alert: Alert, alerts: Sequence[Alert]) -> Alert:
    """Make a new coverage alert continue a standing one of the same night, if the two show the same shortfall.

    A class's shortfall is part of the overall one, and either may be the first to gather enough labels.
    """
    if alert.kind != "coverage" or alert.continues is not None:
        return alert
    for other in alerts:
        is_related = other.subject[:2] == alert.subject[:2] and (other.is_overall or alert.is_overall)
        if is_related and other.continues is not None and _gap(alert) <= _WORSE_BY_FACTOR * _gap(other):
            return replace(alert, continues=other.continues)
    return alert


def _continued(alert: Alert, night: Night, earlier: Sequence[Night]) -> str | None:
    """Return the partition whose alert this one continues, or None if it is new."""
    if alert.kind == "volume":  # It compares with the nights before, so it is always news.
        return None
    # A night on which the check could not be made says nothing either way.
    if alert.kind in PROMISES:
        earlier = [other for other in earlier if _counts([other], alert)]
    elif alert.kind == "unknown_labels":
        earlier = [other for other in earlier if other.has_labels]
    fired = [
        _Fired(len(earlier) - 1 - index, own, other.partition_id if own.continues is None else own.continues)
        for index, other in enumerate(earlier)
        for own in other.alerts
        if own.subject == alert.subject
    ]
    if not fired or not _has_lasted(alert, night, fired, earlier):
        return None
    began_in = fired[-1].began_in
    gaps = [_gap(own.alert) for own in fired if own.began_in == began_in]
    return None if _gap(alert) > max(gaps) and _is_much_worse(alert, night, gaps[0]) else began_in


def _has_lasted(alert: Alert, night: Night, fired: Sequence[_Fired], earlier: Sequence[Night]) -> bool:
    ages = {own.age for own in fired if own.age < _RECENT_NIGHTS}
    if 0 in ages or sum(age - 1 not in ages for age in ages) >= 2:
        return True
    quiet = fired[-1].age
    return alert.kind in PROMISES and quiet < _UNMENDED_NIGHTS and earlier[-1 - quiet].recipe_id == night.recipe_id


def _is_much_worse(alert: Alert, night: Night, first_gap: float) -> bool:
    if _gap(alert) <= max(_WORSE_BY_FACTOR * first_gap, first_gap + _WORSE_BY_SHARE):
        return False
    if alert.kind not in PROMISES:
        return True
    # A night with few labels can look far worse than the others by chance.
    tonight = pooled_misses(_counts([night], alert))
    return bool(exceeded([replace(tonight, baseline=tonight.baseline + first_gap)], FALSE_ALARM_CHANCE))


def _counts(nights: Sequence[Night], alert: Alert) -> list[PromiseCount]:
    return [count for night in nights for count in night.counts if count.subject == alert.subject]


def _gap(alert: Alert) -> float:
    return abs(alert.observed - alert.expected)
