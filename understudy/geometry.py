"""What a virtual car would see, and how it should steer. Training and scoring share this.

Pixels are reprojected as flat ground below the horizon and as infinity above it (Bojarski et al.
2016, "End to End Learning for Self-Driving Cars"). Axes and signs are those of `understudy.car`.

A ray is four numbers: x, down, z and nearness. It meets the ground at (x, z) / nearness, and in the sky
its nearness is 0. So one 4x4 matrix turns or moves both the ground and the sky.
"""

import functools
import math
from collections.abc import Iterator, Sequence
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
KNOTS = 9  # along a row the mapping is all but linear: compute it at a few columns and interpolate

X, DOWN, Z, NEARNESS = range(4)
Values = np.ndarray | float


class View(NamedTuple):
    """Where a virtual car is beside the recorded one. Each field is a number, or one per sample."""

    offset_m: Values = 0.0
    heading_rad: Values = 0.0
    pitch_rad: Values = DRIVING_PITCH_RAD
    bend_per_m: Values = 0.0  # curvature added to the road
    mirror: Values = 1.0  # -1 swaps the world's left and right
    ahead_m: Values = 0.0

    def as_columns(self) -> View:
        return View(*(np.asarray(field, np.float32).reshape(-1, 1) for field in self))

    def camera_offset_m(self) -> np.ndarray:
        """How far the virtual camera is from the recorded centre camera, in the recorded world."""
        return (self.offset_m + CAMERA_AHEAD_M * np.sin(self.heading_rad)) * self.mirror


def nearest_camera(offset_m: Values, available: np.ndarray) -> np.ndarray:
    distance_m = np.abs(np.asarray(offset_m)[..., None] - CAMERA_OFFSETS_M)
    return np.where(available, distance_m, np.inf).argmin(axis=-1)


_IDENTITY = np.eye(4, dtype=np.float32)[None]


def _matrices(entries: dict[tuple[int, int], Values]) -> np.ndarray:
    """(N, 4, 4): the identity, but for these entries."""
    matrices = _IDENTITY.repeat(np.broadcast(*entries.values()).size, axis=0)
    for (row, column), values in entries.items():
        matrices[:, row, column] = values
    return matrices


def _turn(a: int, b: int, angle_rad: Values) -> np.ndarray:
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    return _matrices({(a, a): cos, (a, b): sin, (b, a): -sin, (b, b): cos})


def _move(right_m: Values, ahead_m: Values) -> np.ndarray:
    return _matrices({(X, NEARNESS): right_m, (Z, NEARNESS): ahead_m})


_THROUGH_LENS = _matrices({(X, X): FOCAL_PX, (X, Z): CENTRE_U, (DOWN, DOWN): FOCAL_PX, (DOWN, Z): CENTRE_V})
_UNROLLED = _turn(X, DOWN, CAMERA_ROLL_RAD) @ np.linalg.inv(_THROUGH_LENS)
_YAW, _TO_AXLE = _turn(X, Z, CAMERA_YAW_RAD), _move(0, CAMERA_AHEAD_M)


def _from_pixels(pitch_rad: Values) -> np.ndarray:
    """Turns (column, row, 1, 0) into the direction in which that pixel looks, in the car's axes."""
    return _YAW @ _turn(DOWN, Z, pitch_rad) @ _UNROLLED


@functools.cache
def _to_cameras(pitch_rad: float) -> np.ndarray:
    """For each camera, turns a ray from the rear axle into (column, row, 1) times its depth."""
    return np.linalg.inv(_move(CAMERA_OFFSETS_M, CAMERA_AHEAD_M) @ _from_pixels(pitch_rad))


def _pixels(seen: np.ndarray) -> np.ndarray:
    return seen[:, :2] / np.maximum(seen[:, Z, None], 0.05)


def _bend_shift(view: View, z: np.ndarray, nearness: Values = 1.0) -> np.ndarray:
    """How far the added bend moves the ground sideways at z / nearness metres, times nearness."""
    bent_m = np.clip(z / np.maximum(nearness, 1e-6), 0, BEND_REACH_M)
    return view.bend_per_m * bent_m * (z - bent_m * nearness / 2)


def pixel_centres(kept: tuple[int, int], count: int) -> np.ndarray:
    """Where `count` pixels sample the rows or columns `kept` of a frame."""
    return kept[0] + (np.arange(count) + 0.5) * (kept[1] - kept[0]) / count - 0.5


def grid(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The pixels at these columns of each of these rows, in the form that `rays` takes."""
    u, v = (table.ravel() for table in np.meshgrid(columns, rows))
    return np.array([u, v, np.ones_like(u), np.zeros_like(u)], np.float32)


def rays(view: View, pixels: np.ndarray) -> np.ndarray:
    """What each view's pixels show, from the recorded rear axle: (N, 4, pixels)."""
    found = _from_pixels(view.pitch_rad) @ pixels
    found[:, NEARNESS] = np.maximum(found[:, DOWN], 0) / CAMERA_HEIGHT_M
    return _move(view.offset_m, view.ahead_m) @ _turn(X, Z, view.heading_rad) @ _TO_AXLE @ found


def source_pixels(view: View, camera: np.ndarray | int, pixels: np.ndarray) -> np.ndarray:
    """The columns and rows at which the recorded frame shows each view's pixels: (N, 2, pixels)."""
    found = rays(view, pixels)
    if np.count_nonzero(view.bend_per_m):
        found[:, X] -= _bend_shift(view.as_columns(), found[:, Z], found[:, NEARNESS])
    return _pixels(_to_cameras(RECORDING_PITCH_RAD)[camera] @ _matrices({(X, X): view.mirror}) @ found)


@functools.cache
def _knots(spec: Input) -> tuple[np.ndarray, np.ndarray]:
    """KNOTS pixels in each row of a picture, and the (KNOTS, width) matrix that spreads their values over the row."""
    height, width = spec.shape
    columns, places = pixel_centres(spec.columns, width), np.linspace(0, KNOTS - 1, width)
    spreading = np.maximum(0, 1 - np.abs(places - np.arange(KNOTS)[:, None])).astype(np.float32)
    return grid(np.linspace(columns[0], columns[-1], KNOTS), pixel_centres(spec.crop, height)), spreading


def maps(view: View, camera: np.ndarray | int, spec: Input, frame: np.ndarray) -> Iterator[np.ndarray]:
    """`source_pixels` for views that are cropped and resized as `spec` says, in frames at this one's scale.

    Gives each view's columns and rows as (2, height, width). The bonnet stays put.
    """
    knots, spreading = _knots(spec)
    places = source_pixels(view, camera, knots)
    places[:, 1] = places[:, 1].clip(0, BONNET_ROW - 1.5)
    if spec.crop[1] > BONNET_ROW:
        places = np.where(knots[1] >= BONNET_ROW, knots[:2], places)
    places = (places + 0.5) * (frame.shape[1] / WIDTH) - 0.5
    return ((one.reshape(-1, KNOTS) @ spreading).reshape(2, *spec.shape) for one in places)


def sample(frame: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The frame at the places in one view's `maps`. Its borders are drawn out."""
    inside = columns.clip(0, frame.shape[1] - 1.001)  # OpenCV's own border is a slow path
    return cv2.remap(frame, inside, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def reproject(
    frames: Sequence[np.ndarray] | np.ndarray, camera: np.ndarray | int, view: View, spec: Input
) -> np.ndarray:
    """Each view of each whole frame, cropped and resized in the same warp."""
    cameras, pictures = np.broadcast_to(camera, len(frames)), np.empty((len(frames), *spec.shape, 3), np.uint8)
    for i, (columns, rows) in enumerate(maps(view, cameras, spec, frames[0])):
        pictures[i] = sample(frames[i], columns, rows)
    return pictures


def to_pixels(places: np.ndarray, pitch_rad: float = DRIVING_PITCH_RAD) -> np.ndarray:
    """Where places on flat ground, as z + ix from the rear axle, show in the centre frame: (N, 2) columns and rows."""
    found = np.array(np.broadcast_arrays(places.imag, CAMERA_HEIGHT_M, places.real, 1))
    return _pixels(_to_cameras(pitch_rad) @ found)[0].T


def in_view(lines: np.ndarray, view: View) -> np.ndarray:
    """Lines (N, points) on the recorded ground, as z + ix, mirrored and bent as each view's world is."""
    view = view.as_columns()
    return lines.real + 1j * (view.mirror * lines.imag + _bend_shift(view, lines.real))


def from_car(lines: np.ndarray, view: View) -> np.ndarray:
    """Lines in a view's world, from the virtual car's rear axle."""
    view = view.as_columns()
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
