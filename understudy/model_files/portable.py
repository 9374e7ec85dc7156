"""A model in the user's own program, as one of built-in layers alone, which any file can hold."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.linear_model import LinearRegression

from understudy.backend import keras
from understudy.cli import UserError
from understudy.model_files import architecture, preprocessing
from understudy.model_files.architecture import Step

layers = keras.layers


def portable(model: keras.Model, before: Sequence[Step] = (), size: tuple[int, int] | None = None) -> keras.Model:
    """A flat copy with the same weights, behind any steps `before`. What cannot be stored is refused by name."""
    if not hasattr(model, "inputs") or not model.inputs:
        raise UserError(
            f"The model {model.name!r} cannot be saved. Make it with keras.Sequential or keras.Model(inputs, outputs), "
            "from a keras.Input, and not as a class of your own."
        )
    parts = {layer.name: layer for layer in _all_layers(model)}
    try:
        for layer in parts.values():
            if not type(layer).__module__.startswith("keras."):
                raise UserError(f"its layer {layer.name!r} ({type(layer).__name__}) is a class of your own")
        copy = architecture.rebuild(architecture.describe(model), lambda name: _meaning(parts[name]))
    except UserError as error:
        raise UserError(f"The model cannot be saved: {error}. Build it from keras.layers alone.") from error
    copy.set_weights(model.get_weights())
    return preprocessing.chain([*before, functools.partial(architecture.inlined, copy)], size or copy.input_shape[1:3])


def _all_layers(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield from _all_layers(layer) if isinstance(layer, keras.Model) else [layer]


def _meaning(layer: keras.layers.Lambda) -> list[Step]:
    """Try the Lambda on random values, to see whether it only resizes, scales and shifts."""
    if isinstance(layer.input, keras.KerasTensor):
        size = layer.input.shape[1:]
        spreads = np.reshape([1, 300], (2, *[1] * len(size)))  # both a picture's values and a network's
        before = (spreads * np.random.default_rng(0).uniform(-1, 1, (2, *size))).astype(np.float32)
        after = keras.ops.convert_to_numpy(layer(keras.ops.convert_to_tensor(before)))
        steps = [layers.Resizing(*after.shape[1:3])] if after.ndim == 4 and after.shape[1:3] != size[:2] else []
        before = keras.ops.convert_to_numpy(steps[0](before)) if steps else before
        if before.shape == after.shape and np.isfinite(after).all():
            line = LinearRegression().fit(before.reshape(-1, 1).astype(float), after.ravel())
            gain, offset = line.coef_[0], line.intercept_
            if np.allclose(gain * before + offset, after, rtol=1e-4, atol=1e-4 * abs(gain)):
                return [*steps, layers.Rescaling(float(f"{gain:.7g}"), round(float(offset), 6))]
    raise UserError(f"its Lambda layer {layer.name!r} does more than resize, scale and shift")
