"""Spreading work over threads.

The heavy code (OpenCV, Numba, torch) releases the GIL. Each worker runs torch on one thread: that is faster than
sharing each operation out, and a result cannot depend on how many workers there are.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from classic_rcnn.errors import RcnnError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_JOBS = 16  # by default: each worker holds an image's features, up to 200 MB


def default_jobs(jobs: int | None) -> int:
    """The number of workers that was asked for, or one for each core that this process may use."""
    import joblib

    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise RcnnError(f"jobs must be 1 or more; got {jobs!r}")
    return jobs or min(joblib.cpu_count(), _MOST_JOBS)


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """Give torch so many threads in the calling thread, if it is loaded, and put its setting back afterwards.

    None changes nothing, but undoes what workers did to the count that torch hands to new threads.
    """
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _on_one_thread(function: Callable[[Item], Result], item: Item) -> Result:
    torch = sys.modules.get("torch")
    if torch is None or torch.get_num_threads() == 1:  # setting the count empties caches of torch's
        return function(item)
    with torch_threads(1):
        return function(item)


def _become_worker() -> None:
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # a thread's first use resets its count, so that must come first
        torch.set_num_threads(1)


@contextmanager
def worker_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that each run torch on one thread. Work that has not started when the block ends is dropped."""
    with torch_threads(None), ThreadPoolExecutor(workers, initializer=_become_worker) as pool:
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def stream(function: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int = 1) -> Iterator[Result]:
    """Yield ``function(item)`` in order. At most ``ahead`` results wait to be read, so memory stays bounded."""
    if workers == 1:
        yield from (_on_one_thread(function, item) for item in items)
        return
    pending: deque[Future[Result]] = deque()
    with worker_pool(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
