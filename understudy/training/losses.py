"""What training minimises for a network that gives the road. Others use the squared error of their steering."""

from typing import Any

import numpy as np

from understudy.backend import keras
from understudy.road import shape

ops = keras.ops
SMOOTH_M = 0.1  # smaller errors count as their square
_NEARER = np.minimum(9 / shape.RANGES_M, 1) ** 1.5  # far points are less sure, and move the steering less
WEIGHTS = np.zeros(shape.OUTPUTS, np.float32)
WEIGHTS[shape.PATH] = WEIGHTS[shape.CENTRE] = 0.1 * _NEARER
WEIGHTS[shape.HALF_WIDTH], WEIGHTS[shape.OFFSET] = 0.04, 0.5


def road(wanted: Any, given: Any) -> Any:
    """Absolute error in metres, which is not drawn towards the middle as a squared one is. NaN is no label."""
    missed_m = ops.where(ops.isnan(wanted), 0, ops.subtract(given, ops.nan_to_num(wanted)))
    return ops.sum(ops.multiply(WEIGHTS, ops.sqrt(ops.square(missed_m) + SMOOTH_M**2) - SMOOTH_M), axis=1)
