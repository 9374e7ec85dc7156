"""Make batches while others train."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

Batch = TypeVar("Batch")


def spare_the_cores() -> None:
    """OpenCV's and NumPy's own idle threads spin on the cores that the network needs, which halves its speed."""
    cv2.setNumThreads(1)
    threadpool_limits(1, "blas")


def prefetched(make: Callable[[int], Batch], indices: Iterable[int], workers: int) -> Iterator[Batch]:
    """The batches in order. Workers are threads: OpenCV and NumPy release Python's lock."""
    spare_the_cores()
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future] = deque()
        for index in indices:
            pending.append(pool.submit(make, index))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
