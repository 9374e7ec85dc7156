"""Where samples come from before augmentation: recorded frames, views of a virtual car, and made-up roads."""

import functools
from collections.abc import Callable
from typing import Protocol

import cv2
import numpy as np

from understudy import frames, geometry
from understudy.driving_log import CAMERAS
from understudy.geometry import View
from understudy.recipes import ROAD_INPUT, Input, Recipe, Views
from understudy.recordings.laps import Laps
from understudy.road import rehearsal
from understudy.training import lines
from understudy.training.lines import Lines

Batch = tuple[np.ndarray, np.ndarray]  # uint8 images (N, height, width, 3), and labels (N, 1) or (N, shape.OUTPUTS)
CAMERA_REACH_M = 1.5  # how far a frame may be moved sideways, unless no camera is nearer
CORRECTION_SIGNS = np.array([0, 1, -1])  # the left camera's frame calls for steering to the right


class Source(Protocol):
    cameras: Cameras

    def varied(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        """A training sample for each of these rows."""

    def plain(self, rows: np.ndarray) -> Batch:
        """The rows' centre frames as the network gets them, with nothing added."""


class Cameras:
    """A recording's images. A side image is first checked here, and the centre one stands in if it is damaged."""

    def __init__(self, laps: Laps, count: int, read: Callable[[object], np.ndarray | None]) -> None:
        self.paths, self.read = laps.rows[CAMERAS].to_numpy(object), read
        self.available = laps.rows[CAMERAS].notna().to_numpy() & (np.arange(len(CAMERAS)) < count)

    def images(self, rows: np.ndarray, cameras: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The images, and the cameras that they are really from."""
        cameras = np.where([self.read(path) is None for path in self.paths[rows, cameras]], 0, cameras)
        return [self._whole(path) for path in self.paths[rows, cameras]], cameras

    def _whole(self, path: str) -> np.ndarray:
        image = self.read(path)
        return frames.read(path) if image is None else image  # which says what became of it


class RecordedAngles:
    """The published way: any camera's frame, with the recorded angle and a fixed correction for the sides."""

    def __init__(self, laps: Laps, recipe: Recipe, crop: Callable[[np.ndarray], np.ndarray]) -> None:
        def read(path: object) -> np.ndarray | None:
            frame = frames.read_if_whole(path)
            return None if frame is None else crop(frame)

        kept = frames.CACHE_BYTES // (3 * int(np.prod(recipe.input.shape)))
        self.cameras = Cameras(laps, recipe.cameras, functools.lru_cache(kept)(read))
        self.steering, self.correction = laps.rows["steering"].to_numpy(np.float32), recipe.side_correction

    def varied(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        chances = np.where(self.cameras.available[rows], rng.random((len(rows), len(CAMERAS))), -1)
        images, cameras = self.cameras.images(rows, chances.argmax(axis=1))
        steering = self.steering[rows] + self.correction * CORRECTION_SIGNS[cameras]
        return np.array(images), np.clip(steering, -1, 1).astype(np.float32)[:, None]

    def plain(self, rows: np.ndarray) -> Batch:
        return np.array(self.cameras.images(rows, np.zeros_like(rows))[0]), self.steering[rows, None]


class VirtualViews:
    """What a car beside the recorded one would see, with the label that the geometry gives."""

    def __init__(self, laps: Laps, recipe: Recipe, along: Lines, mirrors: bool, as_road: bool) -> None:
        cache = laps.halves if recipe.input.halve else frames.Cache()
        self.cameras = Cameras(laps, recipe.cameras, cache.get)
        self.spec, self.spread, self.lines, self.as_road = recipe.input, recipe.views or Views(), along, as_road
        self.mirrors = mirrors

    def _labels(self, along: Lines, view: View) -> np.ndarray:
        return along.road(view).outputs() if self.as_road else along.steering(view)[:, None].astype(np.float32)

    def plain(self, rows: np.ndarray) -> Batch:
        view = View(pitch_rad=geometry.RECORDING_PITCH_RAD)
        images = geometry.reproject(*self.cameras.images(rows, np.zeros_like(rows)), view, self.spec)
        return images, self._labels(self.lines.take(rows), view)

    def varied(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        made_up = int(self.spread.made_up * len(rows)) if self.lines.may_mirror.any() else 0
        parts = [self._views(rows[made_up:], rng), *([self._made_up(rows[:made_up], rng)] if made_up else [])]
        return np.concatenate([images for images, _ in parts]), np.concatenate([labels for _, labels in parts])

    def _views(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        count, spread, along = len(rows), self.spread, self.lines.take(rows)
        view = View(
            offset_m=rng.normal(0, spread.offset_m, count),
            heading_rad=rng.normal(0, spread.heading_rad, count),
            pitch_rad=rng.normal(geometry.DRIVING_PITCH_RAD, spread.pitch_rad, count),
            bend_per_m=rng.laplace(0, spread.bend_per_m / 2**0.5, count),
            mirror=np.where(self.mirrors & along.may_mirror & (rng.random(count) < 0.5), -1, 1),
        )
        # Any camera in reach, not the nearest: else the warp's artefacts would give the offset away.
        distance_m = np.abs(view.camera_offset_m()[:, None] - geometry.CAMERA_OFFSETS_M)
        cost = np.where(distance_m < CAMERA_REACH_M, rng.random((count, len(CAMERAS))), distance_m)
        cameras = np.where(self.cameras.available[rows], cost, np.inf).argmin(axis=1)
        return geometry.reproject(*self.cameras.images(rows, cameras), view, self.spec), self._labels(along, view)

    def _made_up(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        """Roads from the pretraining's worlds, driven in the lanes of these rows, so that they are not forgotten."""
        chosen, lane = rng.integers(rehearsal.count(), size=len(rows)), self.lines.lane[rows]
        images = np.array([_reframed(rehearsal.picture(index), self.spec) for index in chosen])
        road = rehearsal.roads(chosen)
        path_m = road.centre_m + lane[:, None] * road.half_width_m
        if self.as_road:
            return images, road._replace(path_m=path_m).outputs()
        return images, geometry.pursuit_steering(lines.through(path_m), View())[:, None].astype(np.float32)


def _reframed(picture: np.ndarray, spec: Input) -> np.ndarray:
    """A made-up picture with another crop and size."""
    if (spec.crop, spec.columns, spec.shape) == (ROAD_INPUT.crop, ROAD_INPUT.columns, ROAD_INPUT.shape):
        return picture
    return cv2.remap(picture, *_places_in_made_up(spec), cv2.INTER_LINEAR)


@functools.cache
def _places_in_made_up(spec: Input) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = (
        np.interp(geometry.pixel_centres(kept, count), geometry.pixel_centres(drawn, size), np.arange(size))
        for kept, count, drawn, size in zip(
            (spec.crop, spec.columns), spec.shape, (ROAD_INPUT.crop, ROAD_INPUT.columns), ROAD_INPUT.shape, strict=True
        )
    )
    across, down = np.meshgrid(columns.astype(np.float32), rows.astype(np.float32))
    return across, down
