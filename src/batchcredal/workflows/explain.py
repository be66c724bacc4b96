"""`explain`: why one published row has its sets, and is automated or not. It reads the store alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from batchcredal.decide.grid import to_ticks
from batchcredal.decide.reasons import credal_reason
from batchcredal.errors import UsageError
from batchcredal.job.settings import Conformal, Credal
from batchcredal.model.classes import Classes
from batchcredal.model.manifest import ClassValue
from batchcredal.scorer.from_settings import credal_method
from batchcredal.scorer.shortfalls import crowding_of, why_never_automated
from batchcredal.steps.context import open_job
from batchcredal.store.queries import parse_key, rows_with_key
from batchcredal.store.records import StoredCalibration

_CREDAL_REASONS = {
    "best_at_vertex": "no class is better at vertex {vertex}",
    "best_between": "it is the best class for some mixture of the vertices",
    "undominated": "it is never the best, but no one class is at least as good at every vertex",
    "overlaps": "at its best it is better than any class at its worst",
    "dominated": "{rival} is at least as good at every vertex, and better at one",
    "below": "{rival} at its worst is no worse than this class at its best",
    "never_best": "no mixture of the vertices makes it the best class",
}

_IN_EVERY_SET: dict[str | None, str] = {
    "too few rows": "since it has {rows} calibration rows and needs {rows_needed}",
    "adapted": "to make up for recent misses",
    "ruled out": "since the model gave too many true classes a probability of 0 in calibration",
}


@dataclass(frozen=True)
class ClassAccount:
    """One class's figures for a row, and the reasons why it is in or out of each set."""

    value: ClassValue
    probability: float
    reference: float
    lower: float
    upper: float
    in_credal_set: bool
    credal_reason: str | None  # None where the vertices are not stored
    score: float  # what is compared with the threshold
    threshold: float | None  # None without calibration, as are the next two
    in_conformal_set: bool | None
    conformal_reason: str | None


@dataclass
class Explanation:
    key: dict[str, str]
    partition_id: str
    run_id: int
    discard: float | None
    rule: str
    has_costs: bool
    reject: dict[str, Any] | None = None
    prediction: ClassValue | None = None
    automate: bool = False
    automation_reason: str | None = None
    credal_set: list[ClassValue] | None = None
    conformal_set: list[ClassValue] | None = None
    conformal_group: str | None = None
    conformal_notes: list[str] = field(default_factory=list)
    classes: list[ClassAccount] = field(default_factory=list)
    vertices: list[dict[str, Any]] = field(default_factory=list)


def explain_row(path: str | os.PathLike[str], given_key: Sequence[str], partition: str | None) -> Explanation:
    """Explain the sets of the row with a given key, in the latest partition unless one is named."""
    with open_job(path) as context:
        run = context.store.current_runs([] if partition is None else [partition])[-1]
        with context.store.reading() as store:
            assert store.schema.layout is not None
            types = store.schema.layout.key
            key = parse_key(given_key, list(types))
            classes = Classes(store.ledger.classes(run.model_id))
            calibration = store.ledger.calibration(run.calibration_id)
            rows, vertices, rejects = (
                rows_with_key(store.connection, view, run.run_id, types, key)
                for view in ("predictions", "vertices", "rejects")
            )
    if not (rows or rejects):
        where = f' in partition "{run.partition_id}". Name another with --partition' if run.partition_id else ""
        raise UsageError(f"No row has {', '.join(f'{name} = {value}' for name, value in key.items())}{where}.")
    credal = Credal(**run.settings["credal"])
    explanation = Explanation(key, run.partition_id, run.run_id, run.discard, credal.rule, bool(credal.costs))
    if rejects:
        explanation.reject = rejects[0]
        return explanation
    row = rows[0]
    every_threshold = calibration.thresholds.to_pylist() if calibration else []
    in_group = [own for own in every_threshold if own["group_name"] == row["conformal_group"]]
    thresholds = in_group or every_threshold
    explanation.conformal_group = row["conformal_group"]
    explanation.conformal_notes = _conformal_notes(Conformal(**run.settings["conformal"]), row, has_own=bool(in_group))
    explanation.prediction = row["prediction"]
    explanation.automate = row["automate"]
    explanation.automation_reason = _automation_reason(row, classes, calibration)
    explanation.credal_set = row["credal_set"]
    explanation.conformal_set = row["conformal_set"]
    explanation.vertices = [
        vertex | {"probabilities": list(map(_on_grid, vertex["probabilities"]))} for vertex in vertices
    ]
    reasons = _credal_reasons(row, vertices, classes, credal)
    for position, value in enumerate(classes.values):
        probability = _on_grid(row["probabilities"][position])
        score = _on_grid((row["conformal_scores"] or row["probabilities"])[position])
        threshold = thresholds[position] if thresholds else None
        is_in = None if threshold is None else value in row["conformal_set"]
        explanation.classes.append(
            ClassAccount(
                value=value,
                probability=probability,
                reference=_on_grid(row["reference"][position]),
                lower=_on_grid(row["lower_probabilities"][position]),
                upper=_on_grid(row["upper_probabilities"][position]),
                in_credal_set=value in row["credal_set"],
                credal_reason=reasons[position],
                score=score,
                threshold=None if threshold is None else _on_grid(threshold["threshold"]),
                in_conformal_set=is_in,
                conformal_reason=None if threshold is None else _conformal_reason(score, threshold, bool(is_in)),
            )
        )
    return explanation


def _credal_reasons(
    row: dict[str, Any], vertices: list[dict[str, Any]], classes: Classes, credal: Credal
) -> list[str | None]:
    if not vertices:
        return [None] * len(classes)
    points = np.array([vertex["probabilities"] for vertex in vertices])
    credits = credal_method(credal, classes).credits
    gains = to_ticks(points if credits is None else points @ credits)
    in_set = np.array([value in row["credal_set"] for value in classes.values])
    reasons = (credal_reason(gains, in_set, position, credal.rule) for position in range(len(classes)))
    return [
        _CREDAL_REASONS[reason.kind].format(
            vertex=vertices[reason.vertex or 0]["vertex"], rival=classes.values[reason.rival or 0]
        )
        for reason in reasons
    ]


def _automation_reason(row: dict[str, Any], classes: Classes, calibration: StoredCalibration | None) -> str:
    """Say why a row is automated, or else name the first condition that it fails."""
    if calibration is None:
        return "the job has no calibration rows"
    if not calibration.automation.num_rows:
        return "the row was scored by a release without automation. Run its partition again"
    prediction = row["prediction"]
    if row["conformal_was_empty"]:
        return "no class reached its conformal threshold"
    if len(row["conformal_set"]) > 1:
        return f"its conformal set has {len(row['conformal_set'])} classes"
    if row["conformal_set"] != [prediction]:
        return f"its conformal set is not its prediction, {prediction}"
    position = classes.values.index(prediction)
    (fitted,) = calibration.automation.slice(position, 1).to_pylist()
    if why := why_never_automated(fitted):
        return f"{prediction} is never automated: {why}"
    probability = _on_grid(row["probabilities"][position])
    compared = "reaches" if row["automate"] else "is below"
    return (
        f"its single answer has the probability {probability:.7g}, which {compared} {_on_grid(fitted['threshold']):.7g}"
        f", the threshold for automating {prediction} with an error of at most {fitted['max_error'] * 100:g}%"
    )


def _conformal_notes(conformal: Conformal, row: dict[str, Any], *, has_own: bool) -> list[str]:
    """Say where a row's thresholds and scores come from, where the job's settings are not the defaults."""
    notes = []
    if group := row["conformal_group"]:
        unknown = (
            f"Calibration never saw the group {group}, so it has the ungrouped thresholds and no promise of its own."
        )
        notes.append(f"The thresholds are those of the group {group}." if has_own else unknown)
    if conformal.adapt:
        notes.append(
            "The thresholds are this partition's own. They follow the labels that earlier partitions had then."
        )
    if conformal.score != "label":
        notes.append(f"What is compared is each class's {conformal.score.upper()} score, and not its probability.")
    return notes


def _conformal_reason(score: float, calibrated: dict[str, Any], is_in: bool) -> str:
    threshold = _on_grid(calibrated["threshold"])
    if (cause := crowding_of(calibrated)) in _IN_EVERY_SET:
        return "it is in every set, " + _IN_EVERY_SET[cause].format_map(calibrated)
    named = f"its threshold of {threshold:.7g}"
    if calibrated["is_shared"]:
        named += ", which is the ungrouped one, since the group has only {rows} of its rows".format_map(calibrated)
    elif calibrated["level"] not in (None, round(1 - calibrated["target_coverage"], 12)):
        named += ", which was set to miss {level:.1%} of {rows:,} labelled rows".format_map(calibrated)
    if score >= threshold:
        was_lowered = score < _on_grid(calibrated["uncompleted_threshold"])
        return f"{score:.7g} reaches {named}" + ", which was lowered so that no set is empty" * was_lowered
    if is_in:
        return "no class reaches its threshold, and this is the most probable"
    return f"{score:.7g} is below {named}"


def _on_grid(stored: float) -> float:
    """Round a stored probability to the grid of 1e-7 on which the sets were decided."""
    return round(stored, 7)
