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
from understudy.recipes import Input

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
LOOKAHEAD_M = (10, 6)  # on straights a long one is stable, and in hairpins it would cut the corner
HAIRPIN_PER_M = (0.03, 0.09)  # over these curvatures it shortens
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
    ahead_m: Values = 0.0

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


def pixel_centres(kept: tuple[int, int], count: int) -> np.ndarray:
    """Where `count` pixels sample the rows or columns `kept` of a frame."""
    return kept[0] + (np.arange(count) + 0.5) * (kept[1] - kept[0]) / count - 0.5


def rays(view: View, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where the pixels in columns `u` and rows `v` meet the ground: x, down, z and nearness, each (N, v, u).

    The place, from the recorded rear axle, is (x, z) / nearness. In the sky nearness is 0, and the rest a direction.
    """
    view, u, v = view.as_columns(3), u.astype(np.float32), v.astype(np.float32)
    x, down = _turn((u - CENTRE_U) / FOCAL_PX, (v[:, None] - CENTRE_V) / FOCAL_PX, CAMERA_ROLL_RAD)
    down, z = _turn(down, 1.0, view.pitch_rad)
    x, z = _turn(x, z, CAMERA_YAW_RAD)
    nearness = np.maximum(down, 0) / CAMERA_HEIGHT_M
    x, z = _turn(x, z + CAMERA_AHEAD_M * nearness, view.heading_rad)
    return x + view.offset_m * nearness, down, z + view.ahead_m * nearness, nearness


def source_pixels(view: View, camera: np.ndarray | int, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For columns `u` and rows `v` of each view, the column and row of the recorded frame: two (N, v, u) arrays."""
    view = view.as_columns(3)
    x, down, z, nearness = rays(view, u, v)
    x = (x - _bend_shift(view, z, nearness)) * view.mirror
    camera_x = np.float32(CAMERA_OFFSETS_M[camera]).reshape(-1, 1, 1)
    return _pixels(x - camera_x * nearness, down, z - CAMERA_AHEAD_M * nearness, RECORDING_PITCH_RAD)


def _pixels(x: Values, down: Values, z: Values, pitch_rad: float) -> tuple[np.ndarray, np.ndarray]:
    """The column and row at which a camera sees a direction that is given in the car's axes."""
    x, z = _turn(x, z, -CAMERA_YAW_RAD)
    down, z = _turn(down, z, -pitch_rad)
    x, down = _turn(x, down, -CAMERA_ROLL_RAD)
    scale = FOCAL_PX / np.maximum(z, 0.05)
    return x * scale + CENTRE_U, down * scale + CENTRE_V


@functools.cache
def _interpolation(width: int) -> np.ndarray:
    """The (KNOTS, width) matrix that spreads values at the knots over a row."""
    places = np.linspace(0, KNOTS - 1, width)
    return np.maximum(0, 1 - np.abs(places - np.arange(KNOTS)[:, None])).astype(np.float32)


def pixel_maps(view: View, camera: np.ndarray | int, spec: Input) -> tuple[np.ndarray, np.ndarray]:
    """`source_pixels` for every pixel of each view, cropped and resized as `spec` says. The bonnet stays put."""
    height, width = spec.shape
    u, v = pixel_centres(spec.columns, width), pixel_centres(spec.crop, height)
    u = np.linspace(u[0], u[-1], KNOTS)
    columns, rows = source_pixels(view, camera, u, v)
    rows = rows.clip(0, BONNET_ROW - 1.5)
    bonnet = v >= BONNET_ROW
    columns[:, bonnet], rows[:, bonnet] = u, v[bonnet, None]
    column_map, row_map = (knots.reshape(-1, KNOTS) @ _interpolation(width) for knots in (columns, rows))
    return column_map.reshape(-1, height, width), row_map.reshape(-1, height, width)


def sample(frames: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Whole frames (N, rows, columns, 3), at any scale, at the places of `pixel_maps`. Borders are drawn out."""
    count, frame_rows, frame_columns, _ = frames.shape
    if count > 1 and count * max(frame_rows, rows.shape[1]) > MAX_WARP_ROWS:
        halves = zip(*(np.array_split(part, 2) for part in (frames, columns, rows)), strict=True)
        return np.concatenate([sample(*half) for half in halves])
    if (scale := frame_columns / WIDTH) != 1:
        columns, rows = (pixels * scale + (scale - 1) / 2 for pixels in (columns, rows))
    if count > 1:  # the frames are stacked into one tall image, so that a single call serves the batch
        rows = rows.clip(0, frame_rows - 1) + frame_rows * np.arange(count, dtype=np.float32)[:, None, None]
    columns = columns.clip(0, frame_columns - 1.001)  # OpenCV's own border is a slow path
    across, down = (pixels.reshape(-1, pixels.shape[2]) for pixels in (columns, rows))
    views = cv2.remap(
        frames.reshape(-1, frame_columns, 3), across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    return views.reshape(*rows.shape, 3)


def reproject(frames: np.ndarray, camera: np.ndarray | int, view: View, spec: Input) -> np.ndarray:
    """Each view of each frame, cropped and resized in the same warp."""
    maps = (np.broadcast_to(pixels, (len(frames), *spec.shape)) for pixels in pixel_maps(view, camera, spec))
    return sample(frames, *maps)


def to_pixels(places: np.ndarray, pitch_rad: float = DRIVING_PITCH_RAD) -> np.ndarray:
    """Where places on flat ground, as z + ix from the rear axle, show in the centre frame: (N, 2) columns and rows."""
    return np.column_stack(_pixels(places.imag, CAMERA_HEIGHT_M, places.real - CAMERA_AHEAD_M, pitch_rad))


def in_view(lines: np.ndarray, view: View) -> np.ndarray:
    """Lines (N, points) on the recorded ground, as z + ix, mirrored and bent as each view's world is."""
    view = view.as_columns(2)
    return lines.real + 1j * (view.mirror * lines.imag + _bend_shift(view, lines.real))


def from_car(lines: np.ndarray, view: View) -> np.ndarray:
    """Lines in a view's world, from the virtual car's rear axle."""
    view = view.as_columns(2)
    return (lines - 1j * view.offset_m) * np.exp(-1j * view.heading_rad)


def beside(lines: np.ndarray, right_m: np.ndarray) -> np.ndarray:
    """The lines that run `right_m` to the right of others."""
    steps = np.diff(lines, axis=1, prepend=2 * lines[:, :1] - lines[:, 1:2])
    return lines + 1j * right_m * np.exp(1j * np.angle(steps))


def pursuit_steering(paths: np.ndarray, view: View) -> np.ndarray:
    """Pure pursuit, from each view, of a path in its world that has the form of `car.paths_ahead`.

    The lookahead follows only the road, which the picture shows.
    """
    paths = paths[:, : car.KNOWN_PATH_M]
    ahead_m = np.interp(np.abs(_curvature_to(paths[:, -1])), HAIRPIN_PER_M, LOOKAHEAD_M)
    weights = np.maximum(0, 1 - np.abs(ahead_m[:, None] - car.AHEAD_M[: car.KNOWN_PATH_M]))
    return car.steering_of((_curvature_to(from_car(paths, view)) * weights).sum(axis=1))


def _curvature_to(point: np.ndarray) -> np.ndarray:
    return 2 * point.imag / np.maximum(np.abs(point) ** 2, 1e-6)
