"""What a virtual car would see, and how it should steer. Training and scoring share this.

Pixels are reprojected as flat ground below the horizon and as infinity above it (Bojarski et al.
2016, "End to End Learning for Self-Driving Cars"). Axes and signs are those of `understudy.car`.
"""

import functools
import math
from typing import NamedTuple

import cv2
import numpy as np

from understudy import car

HEIGHT, WIDTH = 160, 320
CENTRE_U, CENTRE_V = (WIDTH - 1) / 2, (HEIGHT - 1) / 2
FOCAL_PX = HEIGHT / 2 / math.tan(math.radians(30))
BONNET_ROW = 137
CAMERA_HEIGHT_M = 1.26
CAMERA_AHEAD_M = 2.6  # of the rear axle
CAMERA_OFFSETS_M = np.array([0, -0.806, 0.825])  # centre, left, right
CAMERA_YAW_RAD, CAMERA_ROLL_RAD = np.radians([0.72, 1.2])
# The simulator's two cars sit differently, so the horizon is four rows higher when driving.
RECORDING_PITCH_RAD, DRIVING_PITCH_RAD = np.radians([7.6, 9.2])
BEND_REACH_M = 25  # an added bend runs straight on from here, so that the horizon stays in view
HAIRPIN_PER_M = (0.03, 0.09)  # over these curvatures the lookahead shortens
MAX_WARP_ROWS = 32_000  # OpenCV's limit
KNOTS = 9  # along a row the mapping is all but linear: compute it at a few columns and interpolate

Values = np.ndarray | float


class View(NamedTuple):
    """Where a virtual car is beside the recorded one. Each field is a number, or one per sample."""

    offset_m: Values = 0.0
    heading_rad: Values = 0.0
    pitch_rad: Values = DRIVING_PITCH_RAD
    bend_per_m: Values = 0.0  # curvature added to the road
    mirror: Values = 1.0  # -1 swaps the world's left and right

    def as_columns(self, dimensions: int) -> "View":
        return View(*(np.asarray(field, np.float32).reshape(-1, *[1] * (dimensions - 1)) for field in self))

    def camera_offset_m(self) -> np.ndarray:
        """How far the virtual camera is from the recorded centre camera, in the recorded world."""
        return (self.offset_m + CAMERA_AHEAD_M * np.sin(self.heading_rad)) * self.mirror


def nearest_camera(offset_m: Values, available: np.ndarray) -> np.ndarray:
    distance_m = np.abs(np.asarray(offset_m)[..., None] - CAMERA_OFFSETS_M)
    return np.where(available, distance_m, np.inf).argmin(axis=-1)


def _turn(a: Values, b: Values, angle_rad: Values) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = np.cos(angle_rad, dtype=np.float32), np.sin(angle_rad, dtype=np.float32)
    return a * cos + b * sin, b * cos - a * sin


def _bend_shift(view: View, z: np.ndarray, nearness: Values = 1.0) -> np.ndarray:
    """How far the added bend moves the ground sideways at z / nearness metres, times nearness."""
    bent_m = np.clip(z / np.maximum(nearness, 1e-6), 0, BEND_REACH_M)
    return view.bend_per_m * bent_m * (z - bent_m * nearness / 2)


def pixel_centres(crop: tuple[int, int], size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The frame's columns and rows at which a picture of `size` (height, width) samples the rows `crop`."""
    (top, bottom), (height, width) = crop, size
    return (np.arange(width) + 0.5) * WIDTH / width - 0.5, top + (np.arange(height) + 0.5) * (
        bottom - top
    ) / height - 0.5


def rays(view: View, u: np.ndarray, v: np.ndarray, hill_per_m: Values = 0.0) -> tuple[np.ndarray, ...]:
    """Where the pixels in columns `u` and rows `v` meet the ground: x, down, z and nearness, each (N, v, u).

    The place, from the recorded rear axle, is (x, z) / nearness. In the sky nearness is 0, and the rest a direction.
    """
    view, u, v = view.as_columns(3), u.astype(np.float32), v.astype(np.float32)
    x, down = _turn((u - CENTRE_U) / FOCAL_PX, (v[:, None] - CENTRE_V) / FOCAL_PX, CAMERA_ROLL_RAD)
    down, z = _turn(down, 1.0, view.pitch_rad)
    x, z = _turn(x, z, CAMERA_YAW_RAD)
    reach = down * down + 2 * CAMERA_HEIGHT_M * hill_per_m  # negative where a ray passes over a crest
    nearness = np.maximum(down + np.sqrt(np.maximum(reach, 0)), 0) * (reach > 0) / (2 * CAMERA_HEIGHT_M)
    x, z = _turn(x, z + CAMERA_AHEAD_M * nearness, view.heading_rad)
    return x + view.offset_m * nearness, down, z, nearness


def source_pixels(view: View, camera: np.ndarray | int, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For columns `u` and rows `v` of each view, the column and row of the recorded frame: two (N, v, u) arrays."""
    view = view.as_columns(3)
    x, down, z, nearness = rays(view, u, v)
    x = (x - _bend_shift(view, z, nearness)) * view.mirror
    camera_x = np.float32(CAMERA_OFFSETS_M[camera]).reshape(-1, 1, 1)
    x, z = _turn(x - camera_x * nearness, z - CAMERA_AHEAD_M * nearness, -CAMERA_YAW_RAD)
    down, z = _turn(down, z, -RECORDING_PITCH_RAD)
    x, down = _turn(x, down, -CAMERA_ROLL_RAD)
    scale = FOCAL_PX / np.maximum(z, 0.05)
    return x * scale + CENTRE_U, down * scale + CENTRE_V


@functools.cache
def _interpolation(width: int) -> np.ndarray:
    """The (KNOTS, width) matrix that spreads values at the knots over a row."""
    places = np.linspace(0, KNOTS - 1, width)
    return np.maximum(0, 1 - np.abs(places - np.arange(KNOTS)[:, None])).astype(np.float32)


def reproject(
    frames: np.ndarray, camera: np.ndarray | int, view: View, crop: tuple[int, int], size: tuple[int, int]
) -> np.ndarray:
    """The rows `crop` of each view at `size` (height, width), in one warp.

    `frames` is (N, rows, columns, 3): recorded frames at any scale, from the top row down to the bonnet.
    """
    count, frame_rows, frame_columns, _ = frames.shape
    if count > 1 and count * max(frame_rows, size[0]) > MAX_WARP_ROWS:
        fields = np.broadcast_arrays(np.arange(count), camera, *view)
        halves = zip(*(np.array_split(field, 2) for field in fields), strict=True)
        return np.concatenate([reproject(frames[i], c, View(*pose), crop, size) for i, c, *pose in halves])
    (height, width), scale = size, frame_columns / WIDTH
    u, v = pixel_centres(crop, size)
    u = np.linspace(u[0], u[-1], KNOTS)
    columns, rows = ((pixels + 0.5) * scale - 0.5 for pixels in source_pixels(view, camera, u, v))
    # The frames are stacked into one tall image, so that a single call serves the batch.
    rows = np.clip(rows, 0, frame_rows - 1) + frame_rows * np.arange(count, dtype=np.float32)[:, None, None]
    column_map, row_map = (knots.reshape(-1, KNOTS) @ _interpolation(width) for knots in (columns, rows))
    column_map.clip(0, frame_columns - 1.001, out=column_map)  # OpenCV's own border is a slow path
    stack = frames.reshape(-1, frame_columns, 3)
    views = cv2.remap(stack, column_map, row_map, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return views.reshape(count, height, width, 3)


def whole_view(source: np.ndarray, camera: int, view: View, centre: np.ndarray) -> np.ndarray:
    """A full frame as the virtual car would send it, with the bonnet of the `centre` frame."""
    road = reproject(source[None, :BONNET_ROW], camera, view, (0, BONNET_ROW), (BONNET_ROW, WIDTH))[0]
    return np.concatenate([road, centre[BONNET_ROW:]])


def pursuit_steering(paths: np.ndarray, view: View, lookahead_m: tuple[float, float]) -> np.ndarray:
    """Pure pursuit of the driver's path (`car.paths_ahead`) from each view.

    The lookahead falls from its first value on straights, where a long one is stable, to its second
    in hairpins, where a long one cuts the corner. It follows only the road, which the picture shows.
    """
    view = view.as_columns(2)
    path = paths.real + 1j * (view.mirror * paths.imag + _bend_shift(view, paths.real))
    sharpness = np.abs(_curvature_to(path[:, -1]))
    ahead_m = np.interp(sharpness, HAIRPIN_PER_M, lookahead_m)
    curvatures = _curvature_to((path - 1j * view.offset_m) * np.exp(-1j * view.heading_rad))
    weights = np.maximum(0, 1 - np.abs(ahead_m[:, None] - car.AHEAD_M))
    return car.steering_of((curvatures * weights).sum(axis=1))


def _curvature_to(point: np.ndarray) -> np.ndarray:
    return 2 * point.imag / np.maximum(np.abs(point) ** 2, 1e-6)
