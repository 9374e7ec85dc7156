"""Where a network looks, by VisualBackProp (Bojarski et al. 2016, arXiv 1611.05418).

The deepest feature maps know what matters and the first know exactly where it is. So the mean of
each is scaled back up through its layer's kernel and multiplied into the one before.
"""

from collections.abc import Callable

import cv2
import numpy as np

from understudy.backend import keras
from understudy.geometry import HEIGHT, WIDTH

GLOW = np.full((HEIGHT, WIDTH, 3), (0, 255, 90), np.uint8)


def mapper(model: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a raw frame to its (160, 320) map, from 0 to 1."""
    path = _picture_layers(model)
    features = [layer for layer in path if isinstance(layer, keras.layers.Conv2D) and layer.filters > 3]
    if not features:
        return lambda frame: np.zeros((HEIGHT, WIDTH), np.float32)
    path = path[: path.index(features[-1]) + 1]
    means = [keras.ops.mean(keras.ops.relu(layer.output), axis=-1) for layer in features]
    tap = keras.Model(model.input, means)
    tap.jit_compile = False

    def look(frame: np.ndarray) -> np.ndarray:
        outputs = keras.tree.flatten(tap.predict_on_batch(frame[None].astype(np.float32)))
        activity = {layer.name: mean[0] for layer, mean in zip(features, outputs, strict=True)}
        heat = np.ones_like(outputs[-1][0])
        for layer in reversed(path):
            if layer.name in activity:
                # What fires everywhere is the bias, not something seen.
                excess = activity[layer.name] - activity[layer.name].min()
                heat = heat * excess / (excess.max() + 1e-9)
            heat = _onto_input(layer, heat)
        return np.clip(heat / (np.percentile(heat, 99.5) + 1e-12), 0, 1).astype(np.float32)

    return look


def painter(model: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a raw frame to that frame with its map in green."""
    look = mapper(model)

    def paint(frame: np.ndarray) -> np.ndarray:
        weight = 0.85 * look(frame)
        return cv2.blendLinear(cv2.convertScaleAbs(frame, alpha=0.75), GLOW, 1 - weight, weight)

    return paint


def _picture_layers(model: keras.Model) -> list[keras.Layer]:
    """One chain of layers from the frame onwards, for as long as they give pictures."""
    makers = {id(layer.output): layer for layer in model.layers[1:]}
    path: list[keras.Layer] = []
    tensor = model.output
    while layer := makers.get(id(tensor)):
        if len(tensor.shape) == 4:
            path.insert(0, layer)
        tensor = _main_input(layer)
    return path


def _main_input(layer: keras.Layer) -> keras.KerasTensor:
    return max(keras.tree.flatten(layer.input), key=lambda tensor: np.prod(tensor.shape[1:]))


def _onto_input(layer: keras.Layer, heat: np.ndarray) -> np.ndarray:
    """Spread a map of a layer's output over the input pixels that it came from."""
    shape = np.array(_main_input(layer).shape[1:3])
    if isinstance(layer, keras.layers.Cropping2D):
        return np.pad(heat, layer.cropping)
    if not (kernel := getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)):
        return cv2.resize(heat, shape[::-1].tolist())
    strides = np.array(layer.strides)
    covered = (np.array(heat.shape) - 1) * strides + kernel
    spread = np.zeros(np.maximum(covered, shape), np.float32)
    spread[:: strides[0], :: strides[1]][: heat.shape[0], : heat.shape[1]] = heat
    # Each pixel takes the mean of the outputs that saw it: a plain sum would leave a chequered pattern.
    seen = np.zeros_like(spread)
    seen[:: strides[0], :: strides[1]][: heat.shape[0], : heat.shape[1]] = 1
    box = {
        "ddepth": -1,
        "ksize": kernel[::-1],
        "anchor": (kernel[1] - 1, kernel[0] - 1),
        "borderType": cv2.BORDER_CONSTANT,
    }
    spread = cv2.boxFilter(spread, **box) / np.maximum(cv2.boxFilter(seen, **box), 1e-3)
    top, left = np.maximum(covered - shape, 0) // 2  # "same" padding
    return spread[top : top + shape[0], left : left + shape[1]]
