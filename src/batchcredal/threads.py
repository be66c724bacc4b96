"""Working on several chunks at once, while the next is being read."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def map_in_order[Item, Result](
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
