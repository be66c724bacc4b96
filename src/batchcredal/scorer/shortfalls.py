"""Says in words where a calibration falls short of what a user would hope for, with the cause and the remedy.

The commands and the report all use these sentences.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from batchcredal.decide.conformal import conformal_rank
from batchcredal.job.settings import Conformal, Credal
from batchcredal.scorer.calibration import Calibration

log = logging.getLogger(__name__)

Row = Mapping[str, Any]
Crowding = Literal["too few rows", "adapted", "ruled out", "lowered", "not told apart"]

_MOST_CLASSES_NAMED = 12  # in one sentence
# A class is in nearly every set once it is in this share of the other classes' sets. Its own rows are left out, since
# a class that has most of the rows is rightly in most of the sets.
_NEARLY_EVERY_SET = 0.9

# For each cause, what to say of one class, and then of all the classes that share it.
_CROWDING: dict[Crowding, tuple[str, str]] = {
    "too few rows": (
        '"{class}" (has {rows}, needs {rows_needed})',
        "In every conformal set, for want of calibration rows: {}. Add labelled rows, or lower the coverage.",
    ),
    "adapted": (
        '"{class}"',
        "In every conformal set, to make up for recent misses: {}. If that lasts, train the model again.",
    ),
    "ruled out": (
        '"{class}"',
        "In every conformal set, with a threshold of 0: {}. The model gives the true class a probability of exactly 0 "
        "in too many calibration rows, as trees with pure leaves do. Train with larger leaves, such as "
        "min_samples_leaf=5, or with boosted members, or lower the coverage.",
    ),
    "lowered": (
        '"{class}" ({in_other_sets:.0%})',
        'In nearly every conformal set of other classes\' rows: {}. empty = "accretive" has lowered the thresholds. '
        'Set empty = "top".',
    ),
    "not told apart": (
        '"{class}" ({in_other_sets:.0%})',
        "In nearly every conformal set of other classes' rows: {}. The model hardly tells these classes from the rest. "
        "Give it better features or more rows to train on, or lower their class_coverage.",
    ),
}


def crowding_of(threshold: Row) -> Crowding | None:
    """Return why a class is in nearly every conformal set, or None if it is not. It takes a row of `calibration`."""
    if threshold["rank"] == 0 and not threshold["is_shared"]:
        return "too few rows" if threshold["rows"] < threshold["rows_needed"] else "adapted"
    if threshold["uncompleted_threshold"] == 0:
        return "ruled out"
    if (threshold["in_other_sets"] or 0) < _NEARLY_EVERY_SET:
        return None
    return "lowered" if threshold["threshold"] < threshold["uncompleted_threshold"] else "not told apart"


def crowded_classes(thresholds: Sequence[Row]) -> list[str]:
    """Return a message for each cause that puts some classes in nearly every set."""
    named = defaultdict(list)
    for threshold in thresholds:
        if cause := crowding_of(threshold):
            named[cause].append(_CROWDING[cause][0].format_map(threshold))
    return [_CROWDING[cause][1].format(_some(names)) for cause, names in named.items()]


def unpromised_cells(thresholds: Sequence[Row], per_class: bool) -> str | None:
    """Return a message that names the groups, or the classes in them, that are too small for a promise of their own."""
    named = '"{class}" in {group_name} (has {rows})' if per_class else "{group_name} (has {rows})"
    if not (shared := list(dict.fromkeys(named.format_map(row) for row in thresholds if row["is_shared"]))):
        return None
    return (
        f"Too few calibration rows for a promise of their own: {_some(shared)}. They get the thresholds of all the "
        "groups together. Add labelled rows, or use coarser groups."
    )


def why_never_automated(automation: Row) -> str | None:
    """Return why a class is never automated, as a clause, or None if it is. It takes a row of `automation`."""
    seen = "{candidate_errors:,} of its {candidate_rows:,} single answers in calibration are wrong"
    clauses = {
        "turned off": "its max_error is 0",
        "no single answers": "no calibration row has it as a single answer, and it needs at least {rows_needed:,}",
        "too few rows": f"too few rows ({seen}, and it needs about {{rows_needed:,}} such answers)",
        "too many errors": f"too many errors ({seen}, and too many even of the most probable)",
    }
    return clauses[automation["reason"]].format_map(automation) if automation["reason"] else None


def warn_of_shortfalls(calibration: Calibration, credal: Credal, conformal: Conformal) -> None:
    """Warn of classes that are in nearly every set, and of tuning for coverage that cannot do its job."""
    thresholds = calibration.thresholds.to_pylist()
    for message in crowded_classes([row for row in thresholds if row["group_name"] is None]):
        log.warning("%s", message)
    if shared := unpromised_cells(thresholds, conformal.per_class):
        log.warning("%s", shared)
    if credal.tune == "coverage" and credal.discard != "auto":
        log.warning('tune = "coverage" does nothing beside a number for discard. Set discard = "auto".')
    elif credal.tune == "coverage":
        widest = calibration.tuning.slice(0, 1).to_pylist()[0]
        rows = widest["labelled"]
        covered = round(widest["labelled"] * widest["coverage"])
        if rows - covered >= conformal_rank(rows, conformal.coverage):
            log.warning(
                "No discard gives the credal sets a coverage of %g. With discard 0 they hold the true class in "
                "%d of %d calibration rows, which supports %.4f. Lower the coverage, or use the conformal sets.",
                conformal.coverage,
                covered,
                rows,
                covered * 10**4 // (rows + 1) / 10**4,  # rounded down to the four decimals that are shown
            )


def log_unautomated_classes(calibration: Calibration) -> None:
    """Say which classes will never be automated, unless the job has turned them off itself."""
    named = defaultdict(list)
    for row in calibration.automation.to_pylist():
        if row["reason"] not in (None, "turned off"):
            named[row["reason"]].append(f'"{row["class"]}"')
    if named:
        reasons = "; ".join(f"{_some(names)} ({reason})" for reason, names in named.items())
        log.info("Never automated: %s. `batchcredal calibrate` shows what it would take.", reasons)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_CLASSES_NAMED
    return ", ".join(names[:_MOST_CLASSES_NAMED]) + (f" and {more:,} more" if more > 0 else "")
