"""Starts Keras quietly, and holds all that depends on its backend. Import Keras from here."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from understudy.cli import UserError

VERBOSE = os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"  # the user has asked for TensorFlow's own messages


@contextmanager
def hushed() -> Iterator[None]:
    """Mute standard error: TensorFlow's native code writes there before it reads its log level."""
    if VERBOSE:
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "w") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _how_to_install(module: str | None) -> str:
    if module in ("tensorflow", "torch", "jax"):
        return f"Keras cannot find its backend, {module}. Run `pip install {module}`, or set KERAS_BACKEND."
    return f"Keras needs {module}, which is not installed. Run `pip install -r requirements.txt`."


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Take GPU memory as it is needed: the simulator runs on the same card.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Keras's many objects live for good. Searching them for garbage would add two seconds to each command.
gc.disable()
try:
    with hushed():
        import keras
except ModuleNotFoundError as error:
    raise UserError(_how_to_install(error.name and error.name.partition(".")[0])) from error
except ValueError as error:
    raise UserError(f"Keras cannot start ({error}). Set KERAS_BACKEND to tensorflow, torch or jax.") from error
finally:
    gc.freeze()
    gc.enable()
layers = keras.layers

BACKEND = keras.backend.backend()
# Keras may still import TensorFlow later. It would do no work there, but would announce oneDNN if that were on.
if BACKEND != "tensorflow":
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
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
    elif BACKEND == "torch":
        import torch

        torch.set_num_threads(1)


def runner(model: keras.Model) -> Callable[[np.ndarray], list[np.ndarray]]:
    """The quickest way from a batch of uint8 images to a model's outputs on this backend."""
    if BACKEND != "tensorflow":
        return lambda images: keras.tree.flatten(model.predict_on_batch(images.astype(np.float32)))
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec(model.input_shape, tf.uint8)], autograph=False)
    def run(images: tf.Tensor) -> list[tf.Tensor]:
        return keras.tree.flatten(model(tf.cast(images, tf.float32), training=False))

    graph = run.get_concrete_function()  # calling it skips the checks that cost more than the network
    return lambda images: [output.numpy() for output in graph(tf.constant(images))]
