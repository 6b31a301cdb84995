"""Spreads CPU work that releases the GIL over every core that the process is given."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

PREFETCH = 64  # Two batches of the frame embedder, so that a GPU does not wait between them.


@cache
def cores() -> int:
    """Return `OMP_NUM_THREADS`, or else the count that the CPU affinity and a container's quota allow."""
    import joblib  # It is slow to import, and most commands never ask.

    return int(os.environ.get("OMP_NUM_THREADS") or 0) or int(joblib.cpu_count())


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, with a thread for each core. It runs only a bounded number of items ahead of its reader."""
    threads = ThreadPoolExecutor(cores())
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) > cores() + PREFETCH:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)
