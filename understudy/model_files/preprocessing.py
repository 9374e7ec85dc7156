"""An `Input` as built-in Keras layers, so that it is stored in the model file."""

import functools
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from understudy.backend import keras
from understudy.geometry import HEIGHT, WIDTH
from understudy.recipes import Input

layers = keras.layers
Step = Callable[[keras.KerasTensor], keras.KerasTensor]

_LUMA = np.array([0.299, 0.587, 0.114])
_YUV = np.stack([_LUMA, 0.492 * ([0, 0, 1] - _LUMA), 0.877 * ([1, 0, 0] - _LUMA)], axis=1)  # OpenCV's
_COLORS = {  # (matrix from RGB, bias)
    "bgr": (np.eye(3)[::-1], [0, 0, 0]),
    "yuv": (_YUV, [0, 128, 128]),
    "yuv-swapped": (_YUV[::-1], [0, 128, 128]),  # OpenCV 3.1 took red for blue
}


def chain(steps: Sequence[Step], size: tuple[int, int] = (HEIGHT, WIDTH)) -> keras.Model:
    images = keras.Input((*size, 3), name="frames")
    return keras.Model(images, functools.reduce(lambda tensor, step: step(tensor), steps, images))


def framing_steps(spec: Input) -> list[Step]:
    """Crop, blur and resize: what the generator does for itself during training."""
    top, bottom = spec.crop
    steps = [layers.Cropping2D(((top, HEIGHT - bottom), (0, 0)))] if bottom - top < HEIGHT else []
    if spec.halve:
        steps.append(layers.AveragePooling2D(2))
    if spec.blur > 1:
        line = cv2.getGaussianKernel(spec.blur, 0)
        kernel = np.tile((line @ line.T)[:, :, None, None], (1, 1, 3, 1))
        steps += [functools.partial(_mirror_edges, axis=axis, margin=spec.blur // 2) for axis in (1, 2)]
        steps.append(_fixed(layers.DepthwiseConv2D(spec.blur, use_bias=False), kernel))
    if spec.size:
        steps.append(layers.Resizing(*spec.size))  # plain bilinear: the other modes break under JAX, TFLite or ONNX
    return steps


def value_steps(spec: Input) -> list[Step]:
    """Colour space and normalisation."""
    steps = []
    if spec.color != "rgb":
        matrix, bias = _COLORS[spec.color]
        steps.append(_fixed(layers.Conv2D(3, 1), matrix[None, None], np.array(bias)))
        steps.append(layers.ReLU(max_value=255))  # as 8-bit pixels saturate
    if spec.scale != (1, 0):
        steps.append(layers.Rescaling(*spec.scale))
    if spec.standardise:
        # Not LayerNormalization, which comes back from an .h5 file with only one of its axes.
        steps.append(layers.GroupNormalization(groups=1, center=False, scale=False, epsilon=1.0))
    return steps


def _mirror_edges(images: keras.KerasTensor, axis: int, margin: int) -> keras.KerasTensor:
    """OpenCV's border. No built-in layer pads this way, and zeros would darken the edges."""
    length = images.shape[axis]

    def line(index: int) -> keras.KerasTensor:
        cut = (index, length - 1 - index)
        return layers.Cropping2D((cut, (0, 0)) if axis == 1 else ((0, 0), cut))(images)

    before, after = range(margin, 0, -1), range(length - 2, length - 2 - margin, -1)
    return layers.Concatenate(axis)([*map(line, before), images, *map(line, after)])


def _fixed(layer: keras.Layer, *weights: np.ndarray) -> keras.Layer:
    layer.build((None, None, None, 3))
    layer.set_weights(weights)
    layer.trainable = False
    return layer
