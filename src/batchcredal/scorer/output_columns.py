"""Decisions as Arrow tables: in full for callers, and compact for the store."""

import numpy as np
import pyarrow as pa

from batchcredal.decide.grid import Indices, Mask, Ticks, from_ticks
from batchcredal.decide.members import Members
from batchcredal.scorer.scoring import ChunkScorer, Decisions


def prediction_columns(decisions: Decisions, classes: pa.Array) -> pa.Table:
    """The columns of the `predictions` table."""
    credal, rows = decisions.credal, len(decisions.probabilities)
    absent = {
        "conformal_set": pa.nulls(rows, pa.list_(classes.type)),
        "conformal_was_empty": pa.nulls(rows, pa.bool_()),
    }
    columns = _shared_columns(decisions, classes) | (absent if decisions.conformal is None else {})
    columns |= {
        "reference": _probability_lists(credal.reference),
        "lower_probabilities": _probability_lists(credal.lower),
        "upper_probabilities": _probability_lists(credal.upper),
    }
    return pa.table(columns).select(prediction_schema(classes).names)


def prediction_schema(classes: pa.Array) -> pa.Schema:
    sets, probabilities = pa.list_(classes.type), pa.list_(pa.float32())
    return pa.schema(
        {"prediction": classes.type, "credal_set": sets, "conformal_set": sets, "conformal_was_empty": pa.bool_()}
        | dict.fromkeys(["probabilities", "reference", "lower_probabilities", "upper_probabilities"], probabilities)
    )


def with_nulls_for_rejects(results: pa.Table, rejected: Indices) -> pa.Table:
    """The results of the accepted rows, with a row of nulls at each of the other places."""
    if not len(rejected):
        return results
    is_rejected = np.isin(np.arange(results.num_rows + len(rejected)), rejected)
    return results.take(pa.array(np.cumsum(~is_rejected) - 1, mask=is_rejected))


VERTEX_SCHEMA = pa.schema(
    {"row_number": pa.int64(), "vertex": pa.int32(), "members": pa.int32(), "probabilities": pa.list_(pa.float32())}
)


def vertex_columns(decisions: Decisions, first_row: int, scorer: ChunkScorer, vertices: str = "all") -> pa.Table:
    """The columns of the `vertices` table."""
    kept = _stored_vertices(decisions, scorer, vertices)
    rows, counts, points = kept.rows, kept.counts, kept.distributions.ticks[kept.ids]
    numbers = np.arange(len(rows)) - kept.offsets[rows] + 1
    if scorer.credal.include_reference:
        starts = np.flatnonzero(numbers == 1)
        points = np.insert(points, starts, decisions.credal.reference[rows[starts]], axis=0)
        rows = np.insert(rows, starts, rows[starts])
        numbers, counts = np.insert(numbers, starts, 0), np.insert(counts, starts, 0)
    return pa.table(
        [first_row + decisions.rows[rows] + 1, numbers, counts, _probability_lists(points)], schema=VERTEX_SCHEMA
    )


def stored_columns(decisions: Decisions, scorer: ChunkScorer, vertices: str) -> pa.Table:
    """The columns of `_scored`, packed as sql/migrations/ describes. One that is left out is stored as NULL."""
    credal = decisions.credal
    # Most classes have the bounds 0 and their reference probability, so only the exceptions are stored.
    offsets, cells, positions = _true_cells((credal.lower > 0) | (credal.upper != credal.reference))
    bounds = (positions + 1) << 48 | credal.lower.take(cells).astype(np.int64) << 24 | credal.upper.take(cells)
    columns = _shared_columns(decisions, scorer.model.classes.array) | {"_bounds": _lists(offsets, bounds)}
    if scorer.credal.distance != "sqeuclidean":
        columns["_reference"] = _probability_lists(credal.reference)
    if vertices != "none":
        kept = _stored_vertices(decisions, scorer, vertices)
        if scorer.model.ensemble.distributions is None:
            columns["_vertices"] = _lists(kept.offsets, kept.counts.astype(np.int64))
            columns["_vertex_values"] = _lists(kept.offsets, _probability_lists(kept.distributions.ticks[kept.ids]))
        else:
            columns["_vertices"] = _lists(kept.offsets, kept.ids.astype(np.int64) << 16 | kept.counts)
    return pa.table(columns)


def distribution_columns(distributions: Ticks) -> pa.Table:
    """What the ids in `_vertices` refer to."""
    ids = np.arange(len(distributions), dtype=np.int32)
    return pa.table({"distribution_id": ids, "probabilities": _probability_lists(distributions)})


def set_columns(decisions: Decisions, classes: pa.Array) -> dict[str, pa.Array]:
    columns = {
        "prediction": classes.take(decisions.credal.prediction),
        "credal_set": _class_lists(decisions.credal.sets, classes),
    }
    if decisions.conformal is not None:
        columns["conformal_set"] = _class_lists(decisions.conformal, classes)
        columns["conformal_was_empty"] = pa.array(decisions.conformal_was_empty)
    return columns


def _stored_vertices(decisions: Decisions, scorer: ChunkScorer, vertices: str) -> Members:
    """Distinct ones. The leaves of trees were merged at the export."""
    credal = decisions.credal
    kept = credal.kept if vertices == "all" else credal.kept.where((credal.sets.sum(axis=1) > 1)[credal.kept.rows])
    return kept.merged_on_grid() if scorer.model.ensemble.distributions is None else kept


def _shared_columns(decisions: Decisions, classes: pa.Array) -> dict[str, pa.Array]:
    return set_columns(decisions, classes) | {"probabilities": _probability_lists(decisions.probabilities)}


def _true_cells(mask: Mask) -> tuple[Indices, Indices, Indices]:
    """Where each row's true cells start, their flat indices, and their columns."""
    cells = np.flatnonzero(mask)
    rows = cells // mask.shape[1]
    offsets = np.zeros(len(mask) + 1, dtype=np.intp)
    np.cumsum(np.bincount(rows, minlength=len(mask)), out=offsets[1:])
    return offsets, cells, cells - rows * mask.shape[1]


def _class_lists(sets: Mask, classes: pa.Array) -> pa.Array:
    offsets, _, positions = _true_cells(sets)
    return _lists(offsets, classes.take(positions))


def _probability_lists(ticks: Ticks) -> pa.Array:
    return _lists(np.arange(len(ticks) + 1) * ticks.shape[1], from_ticks(ticks).ravel())


def _lists(offsets: Indices, values: object) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)
