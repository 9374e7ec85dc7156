"""Starts Keras quietly, and holds all that depends on its backend. Import Keras from here."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np


@contextmanager
def hushed() -> Iterator[None]:
    """Mute standard error: TensorFlow's native code writes there before it reads its log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "w") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Take GPU memory as it is needed: the simulator runs on the same card.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Keras's many objects live for good. Searching them for garbage would add two seconds to each command.
gc.disable()
with hushed():
    import keras
gc.freeze()
gc.enable()

BACKEND = keras.backend.backend()
if BACKEND != "tensorflow":  # Keras may still import it later, and it would announce oneDNN
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
COMPILES = BACKEND == "jax"  # under TensorFlow, XLA makes CPU training four times slower


def gpu_name() -> str | None:
    with hushed():
        if BACKEND == "tensorflow":
            import tensorflow as tf

            return next((device.name for device in tf.config.list_logical_devices("GPU")), None)
        if BACKEND == "torch":
            device = keras.ops.zeros(1).device
            return None if device.type == "cpu" else str(device)
        import jax

        return next((device.device_kind for device in jax.devices() if device.platform != "cpu"), None)


def use_one_thread() -> None:
    """For single frames: waking a second thread costs more than it saves, most of all on a busy machine."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        with suppress(RuntimeError):  # too late, in a program that has used TensorFlow already
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(1)


def predictor(model: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """The quickest way from a batch of uint8 images to steering (N,) on this backend."""
    if BACKEND != "tensorflow":
        return lambda frames: model.predict_on_batch(frames.astype(np.float32)).ravel()
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec(model.input_shape, tf.uint8)], autograph=False)
    def steer(frames: tf.Tensor) -> tf.Tensor:
        return model(tf.cast(frames, tf.float32))

    graph = steer.get_concrete_function()  # calling it skips the checks that cost more than the network
    return lambda frames: graph(tf.constant(frames)).numpy().ravel()
