"""Turning matrices with a row for each scored row into Arrow's list columns, without a loop over the rows."""

import numpy as np
import pyarrow as pa

from batchcredal.decide.grid import Indices, Mask, Ticks, from_ticks


def true_cells(mask: Mask) -> tuple[Indices, Indices, Indices]:
    """Locate the true cells of a [rows, columns] mask.

    Returns the offsets at which each row's cells start among all the true cells, the cells' indices in the flattened
    mask, and their column indices.
    """
    cells = np.flatnonzero(mask)
    rows = cells // mask.shape[1]
    offsets = np.zeros(len(mask) + 1, dtype=np.intp)
    np.cumsum(np.bincount(rows, minlength=len(mask)), out=offsets[1:])
    return offsets, cells, cells - rows * mask.shape[1]


def class_lists(sets: Mask, classes: pa.Array) -> pa.Array:
    """Turn a [rows, classes] mask into a column that lists the classes in each row's set."""
    offsets, _, positions = true_cells(sets)
    return lists(offsets, classes.take(positions))


def probability_lists(ticks: Ticks) -> pa.Array:
    return lists(np.arange(len(ticks) + 1) * ticks.shape[1], from_ticks(ticks).ravel())


def lists(offsets: Indices, values: object) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)
