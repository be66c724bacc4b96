"""Fitting the conformal thresholds of every cell, and the steps from which p-values are read.

A *cell* is the rows that share a threshold: those of one class if the promise is for each class, within one group if
there are groups.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from batchcredal.decide.conformal import ConformalMethod, rows_needed
from batchcredal.decide.grid import Floats, Indices, Ticks, from_ticks
from batchcredal.model.classes import Classes
from batchcredal.scorer.groups import MOST_CELLS, MOST_GROUPS

Cell = tuple[str | None, int | None]  # the group, and the position of the class

# Where thresholds adapt, the calibration rows count for as long as the recent labelled rows are fewer than this.
LEAST_RECENT_ROWS = 500
# Thresholds that adapt are stored every night, so their p-values share about this many steps, with at least so many for
# each cell.
_ADAPTED_STEPS = 1024
_LEAST_STEPS = 20


class TrueScores(NamedTuple):
    """Labelled rows, with the score that each gave to its true class."""

    scores: Ticks
    labels: Indices
    groups: pa.DictionaryArray | None

    def by_group(self) -> dict[str | None, Indices]:
        """Return the positions of each group's rows, and under None those of all the rows."""
        found: dict[str | None, Indices] = {None: np.arange(len(self.labels))}
        if self.groups is not None:
            codes = self.groups.indices.to_numpy()
            ends = np.cumsum(np.bincount(codes, minlength=len(self.groups.dictionary)))
            found |= zip(self.groups.dictionary.to_pylist(), np.split(np.argsort(codes), ends), strict=False)
        return {name: rows for name, rows in found.items() if len(rows)}


@dataclass(frozen=True)
class History:
    """What the labels of earlier partitions have shown, for thresholds that adapt.

    The arrays have an entry for each of the recent labelled rows.
    """

    labels: Indices  # -1 for a label that is no class of the model
    prediction: Indices
    probabilities: Ticks  # of the predicted class
    scores: Ticks  # [rows, classes]
    groups: pa.DictionaryArray | None
    shifts: Mapping[Cell, float] = field(default_factory=dict)  # how far each cell's level has moved

    @property
    def true_scores(self) -> TrueScores:
        known = np.flatnonzero(self.labels >= 0)
        groups = None if self.groups is None else self.groups.take(known)
        return TrueScores(self.scores[known, self.labels[known]], self.labels[known], groups)


def fit_cells(
    method: ConformalMethod, classes: Classes, calibration: TrueScores, every_score: Ticks, history: History | None
) -> tuple[pa.Table, pa.Table]:
    """Return a calibration's tables of thresholds and of p-values. `every_score` is as for `ConformalMethod.fit`."""
    class_count = len(classes)
    targets = np.array(method.coverages)
    needed = np.array([rows_needed(coverage) for coverage in method.coverages])
    cells: Sequence[int | None] = range(class_count) if method.per_class else [None] * class_count
    shifts = history.shifts if history else {}
    columns: list[dict[str, np.ndarray]] = []
    steps = []
    rows_by_group = list(_rows_by_group(calibration, history, class_count, method.per_class))
    step_count = max(_LEAST_STEPS, _ADAPTED_STEPS // (len(rows_by_group) * len(set(cells)))) if history else None
    for group, scores, labels in rows_by_group:
        coverages = targets - [shifts.get((group, cell), 0) for cell in cells]
        in_use, fitted = replace(method, coverages=coverages.tolist()).fit(scores, labels, every_score)
        own = {"threshold": in_use, "uncompleted_threshold": fitted.ticks, "level": 1 - coverages}
        is_shared = (fitted.rows < needed) & (group is not None)
        if columns:
            own = {name: np.where(is_shared, columns[0][name], values) for name, values in own.items()}
        columns.append(own | {"rows": fitted.rows, "rank": fitted.ranks * ~is_shared, "is_shared": is_shared})
        for cell in dict.fromkeys(cell for cell, shares in zip(cells, is_shared, strict=True) if not shares):
            starts, p_values = _steps(scores if cell is None else scores[labels == cell], step_count)
            steps.append((group, 0 if cell is None else cell + 1, starts, p_values))

    def joined(name: str) -> np.ndarray:
        return np.concatenate([own[name] for own in columns])

    positions = np.tile(np.arange(class_count), len(columns))
    thresholds = {
        "position": positions + 1,
        "class": classes.array.take(positions),
        "target_coverage": targets[positions],
        "threshold": from_ticks(joined("threshold")),
        "uncompleted_threshold": from_ticks(joined("uncompleted_threshold")),
        "rows": joined("rows"),
        "rank": joined("rank"),
        "rows_needed": needed[positions],
        "group_name": pa.array([group for group, *_ in rows_by_group for _ in cells], pa.string()),
        "is_shared": joined("is_shared"),
        "level": joined("level").round(12),
    }
    return pa.table(thresholds), pa.table([list(column) for column in zip(*steps, strict=True)], schema=_STEP_SCHEMA)


_STEP_SCHEMA = pa.schema(
    {
        "group_name": pa.string(),
        "position": pa.int32(),
        "scores": pa.list_(pa.float32()),
        "p_values": pa.list_(pa.float64()),
    }
)


def _rows_by_group(
    calibration: TrueScores, history: History | None, class_count: int, per_class: bool
) -> Iterator[tuple[str | None, Ticks, Indices]]:
    """Yield the scores and labels that each group's thresholds are fitted to, starting with the ungrouped ones."""
    recent = history.true_scores if history else TrueScores(calibration.scores[:0], calibration.labels[:0], None)
    calibrated = calibration.by_group()
    seen = recent.by_group()
    # Groups that only recent labels have shown get thresholds too, the largest first, for as long as there is room.
    room = min(MOST_GROUPS, MOST_CELLS // class_count) + 1 - len(calibrated)
    others = sorted(seen.keys() - calibrated.keys(), key=lambda name: (-len(seen[name]), name))[: max(0, room)]
    nothing = np.empty(0, dtype=np.intp)
    for group in [None, *sorted(filter(None, [*calibrated, *others]))]:
        new = seen.get(group, nothing)
        old = calibrated.get(group, nothing)
        counts = np.bincount(recent.labels[new], minlength=class_count) if per_class else np.full(class_count, len(new))
        old = old[counts[calibration.labels[old]] < LEAST_RECENT_ROWS]
        scores = np.concatenate([recent.scores[new], calibration.scores[old]])
        yield group, scores, np.concatenate([recent.labels[new], calibration.labels[old]])


def _steps(scores: Ticks, most: int | None) -> tuple[np.ndarray, Floats]:
    """Return the scores at which a cell's p-value steps up, from 0, and its value from each.

    A score's p-value is the share of the cell's scores, and itself, that are no higher. If steps are left out to keep
    to `most`, p-values are rounded up, so that sets that are made from them still keep their promise.
    """
    ordered = np.sort(scores)
    starts = np.unique(np.append(ordered[:: -(-len(ordered) // most) or 1] if most else ordered, np.int32(0)))
    at_most = np.append(np.searchsorted(ordered, starts[1:]), len(ordered))
    return from_ticks(starts), (at_most + 1) / (len(ordered) + 1)
