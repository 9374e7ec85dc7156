"""Work on images in threads. Decoding, OpenCV, NumPy and the networks all release Python's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

COUNT = min(cv2.getNumberOfCPUs(), 4)  # more would only queue for Python's lock
BATCH_ROWS = 16
ITEMS_AT_ONCE = 100  # one image is too little to hand over
BESIDE_COUNT = max(COUNT - 1, 1)  # for work that goes on beside the main thread's


def spare_the_cores() -> None:
    """OpenCV's and NumPy's own idle threads spin on the cores that the network needs, which halves its speed."""
    cv2.setNumThreads(1)
    threadpool_limits(1, "blas")


def each[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results in order, for many small jobs."""
    shares = batched(items, ITEMS_AT_ONCE, strict=False)
    with ThreadPoolExecutor(COUNT) as workers:
        return [result for results in workers.map(lambda share: list(map(work, share)), shares) for result in results]


def in_batches(work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, workers: int = COUNT) -> np.ndarray:
    """For work that a network does on several rows at once."""
    with ThreadPoolExecutor(workers) as pool:
        return np.concatenate(list(pool.map(work, np.array_split(rows, len(rows) // BATCH_ROWS + 1))))


def prefetched[Result](
    make: Callable[[int], Result], indices: Iterable[int], workers: int, ahead: int
) -> Iterator[Result]:
    """The results in order, each made up to `ahead` places before it is needed."""
    spare_the_cores()
    makers = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for index in indices:
            pending.append(makers.submit(make, index))
            if len(pending) > ahead:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        makers.shutdown(cancel_futures=True)
