"""Working on several chunks at once, while the next is being read."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from batchcredal.db.instance import row_group_rows
from batchcredal.job.settings import Runtime
from batchcredal.model.directory import Model
from batchcredal.scorer.inference import default_chunk_rows

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this, a chunk's fixed costs outweigh what another thread brings.
_LEAST_SHARED_ROWS = 2000


def map_in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ended: threading.Event | None = None
) -> Generator[Result]:
    """Apply `work` to items on a pool of threads, and yield the results in order.

    Unlike `ThreadPoolExecutor.map`, this reads only one item ahead of the threads, so memory use does not grow with the
    number of items. `ended` is set once no more results are wanted, so that running work can give up.
    """
    pool = ThreadPoolExecutor(threads, thread_name_prefix="batchcredal")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if ended is not None:
            ended.set()
        pool.shutdown(cancel_futures=True)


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
