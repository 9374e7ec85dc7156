"""Fit a network epoch by epoch, and notice when that goes wrong."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from understudy import backend, networks, optimizers
from understudy.backend import keras
from understudy.recipes import Recipe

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


class Trainer(keras.callbacks.Callback):
    """One attempt at training the inner network, from its seed."""

    def __init__(
        self, recipe: Recipe, steps: int, seed: int, precision: str, on_batch: Callable[[float], bool]
    ) -> None:
        """`on_batch` gets the epoch's mean loss so far, and returns whether to stop."""
        super().__init__()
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
        self.on_batch = on_batch
        self.epochs: list[Epoch] = []
        self.batch_losses: list[float] = []
        self._mean_loss = 0.0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        mean = float(logs["loss"])  # Keras reports the epoch's running mean
        self.batch_losses.append(mean * (batch + 1) - self._mean_loss * batch)
        self._mean_loss = mean
        self.network.stop_training = self.on_batch(mean) or not math.isfinite(mean)

    def predict(self, images: np.ndarray) -> np.ndarray:
        chunks = np.array_split(images, math.ceil(len(images) / 128))
        return np.concatenate([keras.ops.convert_to_numpy(self.network(chunk)) for chunk in chunks]).ravel()

    def run_epoch(
        self, batches: keras.utils.PyDataset, validation: tuple[np.ndarray, np.ndarray] | None, varied: np.ndarray
    ) -> None:
        """Train on `batches`, then check the output on `varied` pictures."""
        self.network.fit(batches, shuffle=False, verbose=0, callbacks=[self])
        outputs = self.predict(varied)
        if not (np.isfinite(outputs).all() and np.median(self.batch_losses[-5:]) < DIVERGED_LOSS):
            raise Failed("diverged")
        if outputs.std() < COLLAPSED_SPREAD:
            raise Failed("collapsed to one constant angle")
        val_loss = np.mean((self.predict(validation[0]) - validation[1]) ** 2) if validation else math.nan
        self.epochs.append(Epoch(len(self.epochs) + 1, self._mean_loss, float(val_loss), self.network.get_weights()))
