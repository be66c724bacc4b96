"""Format numbers, names and times for the report."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

# Control characters, what XML forbids, and the marks that would reorder the text around them.
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

METHODS = {"conformal": "Conformal set", "credal": "Credal set", "point": "Best guess"}
# In the order in which the page lists them.
ALERT_KINDS = {
    "automation": "Automated errors",
    "coverage": "Coverage",
    "unknown_labels": "Unknown labels",
    "growing_sets": "Growing sets",
    "feature_drift": "Feature",
    "volume": "Number of rows",
    "empty_sets": "Unfamiliar rows",
    "set_size": "Set sizes",
    "class_share": "Mix of classes",
}
LABEL_FAULTS = {
    "conflicting": "whose labels disagree, and so count as unlabelled",
    "unknown": "whose label is no class of the model, and so counts as a miss",
    "in_calibration": "that the job was calibrated on, and so count as unlabelled",
}
ENDINGS = {"refused": "refused its data", "stopped": "was stopped", "failed": "failed", "crashed": "crashed"}


def visible(text: str) -> str:
    """Replace each character that cannot be shown with its backslash escape."""
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def name(value: str | None) -> str:
    """Format a class or a segment's value, so that a NULL or a blank one can be seen."""
    return "(missing)" if value is None else value if value.strip() else f'"{value}"'


def percent(share: float) -> str:
    """Format a share as a percentage, without ever rounding it to 0% or 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    return ">99.9%" if share >= 0.9995 else "<0.1%" if share < 0.0005 else f"{share:.1%}"


def target(share: float) -> str:
    """Format a target as a percentage without trailing zeros, such as 90% or 99.5%."""
    return f"{share * 100:.{5 if share > 0.999 else 3}g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def span(partitions: Sequence[str]) -> str:
    """Describe which partitions a figure covers. A job that is not partitioned has one partition, with no name."""
    first, last = (partition or "(unnamed)" for partition in (partitions[0], partitions[-1]))
    if len(partitions) > 1:
        return f"{len(partitions):,} partitions, {first} to {last}"
    return f"partition {last}" if partitions[0] else "the latest run"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def duration(age: timedelta) -> str:
    for unit, seconds, least in (("day", 86400, 2), ("hour", 3600, 1), ("minute", 60, 1)):
        if (number := int(age.total_seconds() // seconds)) >= least:
            return counted(number, unit)
    return "less than a minute"


def spells(stretches: Sequence[Sequence[str]]) -> str:
    """List stretches of partitions, given the first and the last of each."""
    return ", ".join(first if first == last else f"{first} to {last}" for first, last in stretches)
