"""Fit a network epoch by epoch, and notice when that goes wrong."""

import math
import signal
import statistics
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from understudy import backend, networks
from understudy.backend import keras
from understudy.recipes import Recipe
from understudy.training import optimizers

COLLAPSED_SPREAD = 1e-4  # of the output over varied pictures
DIVERGED_LOSS = 100  # steering is within 1, so a loss is seldom above it


class Failed(Exception):
    """An attempt at training has diverged or collapsed."""


class Epoch(NamedTuple):
    epoch: int
    loss: float
    val_loss: float  # NaN without validation rows
    weights: list[np.ndarray]


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into an event, so that the work can be saved. A second one acts at once."""
    asked = threading.Event()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def note(*_: object) -> None:
        asked.set()
        restore()

    for number in previous:
        signal.signal(number, note)
    try:
        yield asked
    finally:
        restore()


def _prefetched(batches: keras.utils.PyDataset) -> Iterator[Any]:
    """The batches in order, each made while the ones before it train."""
    with ThreadPoolExecutor(batches.workers) as pool:
        pending: deque[Future] = deque()
        for index in range(len(batches)):
            pending.append(pool.submit(batches.__getitem__, index))
            if len(pending) > 2 * batches.workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


class Trainer:
    """One attempt at training the inner network, from its seed."""

    def __init__(
        self, recipe: Recipe, steps: int, seed: int, precision: str, on_batch: Callable[[float], bool]
    ) -> None:
        """`on_batch` gets the recent loss, and returns whether to stop."""
        # Their idle threads spin on the cores that the network needs, which halves its speed.
        cv2.setNumThreads(1)
        threadpool_limits(1, "blas")
        keras.utils.set_random_seed(seed)
        keras.config.set_dtype_policy(precision)
        try:
            self.network = networks.build(recipe)[1]
        finally:
            keras.config.set_dtype_policy("float32")
        optimizer = optimizers.build(recipe, steps)
        if precision == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        self.network.compile(optimizer, "mse", jit_compile=backend.COMPILES)
        self.steps, self.on_batch, self._steer = steps, on_batch, backend.predictor(self.network)
        self.epochs: list[Epoch] = []
        self.batch_losses: list[float] = []

    @property
    def finished(self) -> bool:
        return len(self.batch_losses) == self.steps

    def history(self) -> pd.DataFrame:
        return pd.DataFrame([epoch[:3] for epoch in self.epochs], columns=Epoch._fields[:3])

    def predict(self, images: np.ndarray) -> np.ndarray:
        return np.concatenate([self._steer(chunk) for chunk in np.array_split(images, math.ceil(len(images) / 128))])

    def run_epoch(
        self, batches: keras.utils.PyDataset, validation: tuple[np.ndarray, np.ndarray] | None, varied: np.ndarray
    ) -> None:
        """Train on `batches`, then check the output on `varied` pictures."""
        losses = []
        for batch in _prefetched(batches):  # a third faster than `fit`, whose cost per step rivals this network's
            losses.append(float(self.network.train_on_batch(*batch)))
            if self.on_batch(statistics.fmean(losses[-20:])) or not math.isfinite(losses[-1]):
                break
        self.batch_losses += losses
        outputs = self.predict(varied)
        if not (np.isfinite(outputs).all() and np.median(losses[-5:]) < DIVERGED_LOSS):
            raise Failed("diverged")
        if outputs.std() < COLLAPSED_SPREAD:
            raise Failed("collapsed to one constant angle")
        val_loss = np.mean((self.predict(validation[0]) - validation[1]) ** 2) if validation else math.nan
        self.epochs.append(
            Epoch(len(self.epochs) + 1, statistics.fmean(losses), float(val_loss), self.network.get_weights())
        )
