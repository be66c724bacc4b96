"""What a store knows that bears on a partition's thresholds: a stored calibration, or the labels to adapt to."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.decide.automation import at_prediction
from batchcredal.decide.grid import Indices, Ticks, to_ticks
from batchcredal.hashing import short_hash
from batchcredal.job.settings import Conformal, Job
from batchcredal.model.directory import Model
from batchcredal.monitoring.outcome_counts import class_names
from batchcredal.scorer.thresholds import Cell, History
from batchcredal.store.base import Store
from batchcredal.store.ledger import Ledger
from batchcredal.store.records import Attempt, PromiseCount, StoredCalibration

# How far one partition moves a level, as a multiple of the gap between the misses allowed and those seen. This is
# adaptive conformal inference (Gibbs and Candès, 2021), a partition at a time. Half of this step is too slow for the
# seasons of benchmarks/flights.py.
_STEP = 0.2
# A cell with fewer labelled rows than this in a partition takes a proportionally smaller step.
_FULL_STEP_ROWS = 50
# A level rises by at most this share of the misses allowed. Where scores tie, a rise may add no misses, and a level
# that had risen for months would take as long to come down when the data drifts.
_MOST_RISE = 0.5
# A level goes on moving while the labels that would show its effect are awaited. It swings ever wider if the step times
# that delay is above about 1.5, so the product is kept to this.
_MOST_STEP_TIMES_DELAY = 0.7


def adapted_id(calibration_id: str, partition_id: str, calibration: StoredCalibration) -> str:
    """Return the id of one partition's thresholds. It starts with the id of the calibration that they adapt."""
    tables = (calibration.thresholds, calibration.automation)
    fitted = [table.select(["threshold", "rows"]).to_pylist() for table in tables]
    return f"{calibration_id}-{short_hash(partition_id, fitted)}"


def stored_calibration(ledger: Ledger, calibration_id: str | None, partition_id: str) -> StoredCalibration | None:
    """Return the calibration with this id or, if it adapts, the one that the partition was given before."""
    earlier = ledger.latest_finished(partition_id).get(partition_id)
    is_adapted = earlier and str(earlier.calibration_id).startswith(f"{calibration_id}-")
    return ledger.calibration(earlier.calibration_id if earlier and is_adapted else calibration_id)


def earlier_runs(ledger: Ledger, job: Job, model: Model, partition_id: str) -> list[Attempt]:
    """Return the runs of the partitions before this one whose answers are comparable with its own, oldest first.

    Pruned runs are among them, so that pruning changes no later threshold.
    """
    times = ledger.first_times(partition_id)
    credal = job.recorded()["credal"]
    runs = [
        run
        for run in ledger.latest_finished().values()
        if times[run.partition_id] < times[partition_id]
        and run.model_id == model.model_id
        and run.settings["credal"] == credal
        and _scoring(Conformal(**run.settings["conformal"])) == _scoring(job.conformal)
    ]
    return sorted(runs, key=lambda run: times[run.partition_id])


def read_history(store: Store, job: Job, model: Model, partition_id: str) -> History | None:
    """Return what the labels of earlier partitions have shown, or None if they have shown nothing yet."""
    with store.ledger() as ledger:
        runs = earlier_runs(ledger, job, model, partition_id) if ledger else []
        counts = ledger.alerts.promise_counts([run.run_id for run in runs]) if ledger else {}
    # A partition whose labels leave its coverage unknown has no such counts.
    measured = [run for run in runs if any(count.method == "conformal" for count in counts[run.run_id])]
    if not measured:
        return None
    with store.reading() as opened:
        rows = opened.adapt_rows([run.run_id for run in measured[-job.conformal.window :]])
        names = class_names(opened.connection, model.classes)
    delay = len(runs) - runs.index(measured[-1])
    step = min(_STEP, _MOST_STEP_TIMES_DELAY / delay)
    # Only the misses of thresholds that were following the same targets say how far off their level is.
    followed = [
        run
        for run in measured
        if Conformal(**run.settings["conformal"]).model_copy(update={"window": job.conformal.window}) == job.conformal
    ]
    shifts = _shifts([count for run in followed for count in counts[run.run_id]], job.conformal, names, step)
    prediction = _positions(rows["prediction"], model)
    probabilities = _ticks(rows["probabilities"], model)
    return History(
        labels=_positions(rows["class"], model),
        prediction=prediction,
        probabilities=at_prediction(probabilities, prediction),
        scores=probabilities if job.conformal.score == "label" else _ticks(rows["conformal_scores"], model),
        groups=pc.dictionary_encode(rows["conformal_group"].combine_chunks().cast(pa.string()))
        if job.conformal.groups
        else None,
        shifts=shifts,
    )


def _scoring(conformal: Conformal) -> tuple[object, ...]:
    return conformal.score, conformal.raps_penalty, conformal.raps_free_ranks, conformal.groups


def _shifts(
    counts: Sequence[PromiseCount], conformal: Conformal, classes: Sequence[str], step: float
) -> dict[Cell, float]:
    positions = {name: position for position, name in enumerate(classes)}
    shifts: dict[Cell, float] = defaultdict(float)
    for count in counts:
        # With groups, the ungrouped thresholds serve few rows, so the overall misses say nothing of their level.
        is_of_a_cell = (count.class_name is not None, count.group_name is not None) == (
            conformal.per_class,
            bool(conformal.groups),
        )
        if count.method == "conformal" and is_of_a_cell:
            cell = count.group_name, None if count.class_name is None else positions[count.class_name]
            # Filling an empty set is not the threshold's doing, so it must not earn a higher level.
            move = step * min(1, count.effective_rows / _FULL_STEP_ROWS) * (count.allowed - count.missed_unfilled)
            shifts[cell] = min(shifts[cell] + move, _MOST_RISE * count.allowed)
    return shifts


def _positions(column: pa.ChunkedArray, model: Model) -> Indices:
    known = model.classes.array
    return np.asarray(pc.index_in(column.cast(known.type), known).fill_null(-1).to_numpy(), dtype=np.intp)


def _ticks(lists: pa.ChunkedArray, model: Model) -> Ticks:
    return to_ticks(pc.list_flatten(lists).to_numpy().astype(np.float64)).reshape(-1, len(model.classes))
