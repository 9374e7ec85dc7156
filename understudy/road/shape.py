"""The road ahead of the car, as the road network gives it.

The road is sampled where it crosses circles about the rear axle. Unlike a distance straight ahead, such a
range still finds the road in a hairpin, and pure pursuit of a point at a known range is linear in its place.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

WEIGHTS = Path(__file__).with_name("pretrained.h5")
LAYER_NAME = "understudy_road"  # of the layer that gives the road, in a model that has one
RANGES_M = np.array([5.0, 7, 9, 11, 13, 16, 20])

# Where each of `Road`'s fields stands in that layer's output.
PATH, CENTRE, HALF_WIDTH, OFFSET, DOUBT = slice(0, 7), slice(7, 14), slice(14, 21), 21, 22
OUTPUTS = 23


class Road(NamedTuple):
    """For each of N pictures. Sideways distances are positive to the right."""

    path_m: np.ndarray  # (N, ranges): the line to drive, beside the car's axis
    centre_m: np.ndarray  # (N, ranges): the road's centre line, likewise
    half_width_m: np.ndarray  # (N, ranges): from there to either edge
    offset_m: np.ndarray  # (N,): the camera, beside the centre line
    doubt_m: np.ndarray  # (N,): the error to expect in the offset

    @classmethod
    def of(cls, outputs: np.ndarray) -> Road:
        return cls(*(outputs[:, place] for place in (PATH, CENTRE, HALF_WIDTH, OFFSET, DOUBT)))

    def outputs(self) -> np.ndarray:
        return np.column_stack(self).astype(np.float32)


def points(sideways_m: np.ndarray) -> np.ndarray:
    """A line's places at RANGES_M, as z + ix."""
    return np.sqrt(np.maximum(RANGES_M**2 - sideways_m**2, 0)) + 1j * sideways_m


def at_ranges(distances_m: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The `values` (N, points) of N lines where each first reaches each of RANGES_M. NaN where it never does."""
    reached_m = np.fmax.accumulate(distances_m, axis=1)
    after = (reached_m[:, None] < RANGES_M[:, None]).sum(axis=2).clip(1, values.shape[1] - 1)
    near_m, far_m, near, far = (
        np.take_along_axis(table, index, axis=1) for table in (reached_m, values) for index in (after - 1, after)
    )
    share = np.clip((RANGES_M - near_m) / np.maximum(far_m - near_m, 1e-6), 0, 1)
    return np.where(far_m >= RANGES_M, near + (far - near) * share, np.nan)
