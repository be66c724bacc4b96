"""Choosing how many rows a run scores at a time."""

import math

from batchcredal.db.instance import row_group_rows
from batchcredal.job.settings import Runtime
from batchcredal.model.directory import Model
from batchcredal.scorer.inference import default_chunk_rows

# Below this, a chunk's fixed costs outweigh what another thread brings.
_LEAST_SHARED_ROWS = 2000


def chunk_rows(model: Model, runtime: Runtime, row_count: int | None) -> int:
    """Return the number of rows in a chunk: the job's own setting, or else a size that suits the model.

    That size is a whole number of the store's row groups where they fit. If the table's length is known, the size is
    reduced so that every thread gets a share.
    """
    if runtime.chunk_rows is not None:
        return runtime.chunk_rows
    most = default_chunk_rows(model)
    group = row_group_rows(most)
    most = most // group * group or most
    if not row_count:
        return most
    share = max(_LEAST_SHARED_ROWS, math.ceil(row_count / runtime.threads))
    return min(most, share if share < group else math.ceil(share / group) * group)
