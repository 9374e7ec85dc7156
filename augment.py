"""Augmentations and the Keras generator. Run it to preview them:

python augment.py data --recipe default
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import pandas as pd

import data_utils
from understudy import car, cli, frames, geometry
from understudy.cli import UserError
from understudy.driving_log import CAMERAS
from understudy.effects import EFFECTS, Batch, flip
from understudy.geometry import View
from understudy.recipes import DEFAULT, RECIPES, Recipe, Views
from understudy.training import painted, swerves

if TYPE_CHECKING:
    import keras

CACHE_BYTES = 1_000_000_000
PAINTED_BYTES = 110_000_000  # 12,000 default pictures; each comes up again, in other light
SWERVE_WEIGHT, MAX_SWERVE_CHECKS = 0.03, 4_000
CAMERA_REACH_M = 1.5  # how far a frame may be moved sideways, unless no camera is nearer


def _draw_poses(count: int, spread: Views, rng: np.random.Generator) -> View:
    return View(
        offset_m=rng.normal(0, spread.offset_m, count),
        heading_rad=rng.normal(0, spread.heading_rad, count),
        pitch_rad=rng.normal(geometry.DRIVING_PITCH_RAD, spread.pitch_rad, count),
    )


class Sampler:
    """Draws a recipe's training batches from rows. Batch `i` depends only on the seed and `i`."""

    def __init__(self, rows: pd.DataFrame, recipe: Recipe, seed: int = 0) -> None:
        self.recipe, self.seed = recipe, seed
        self.images = rows[CAMERAS].to_numpy(object)
        self.available = rows[CAMERAS].notna().to_numpy() & (np.arange(len(CAMERAS)) < recipe.cameras)
        self.paths, self.has_path = car.paths_ahead(rows)
        self.steering, self.weights = data_utils.labels(rows, recipe)
        self.swerving = np.zeros(len(rows), bool)
        if not self.weights.any():
            raise UserError(
                f"{rows['log'].iloc[0]} has no rows that the {recipe.name} recipe trains on. "
                "Record more, or hold out less with --validation and --test."
            )
        frame_bytes = self._decode(self.images[0, 0]).nbytes
        self._frame = functools.lru_cache(CACHE_BYTES // frame_bytes)(self._decode)
        self._painted = functools.cache(self._paint)

    def _decode(self, path: str) -> np.ndarray:
        """The part of a frame that is worth keeping: all above the bonnet for views, else the network's input."""
        spec = self.recipe.input
        frame = frames.read(path, spec.halve)
        scale = 2 if spec.halve else 1
        if self.recipe.views:
            return frame[: geometry.BONNET_ROW // scale].copy()
        return cv2.resize(frame[spec.crop[0] // scale : spec.crop[1] // scale], spec.shape[::-1])

    def _frames(self, rows: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        return np.stack([self._frame(path) for path in self.images[rows, cameras]])

    def _draw_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        weights = self.weights * np.where(self.swerving, SWERVE_WEIGHT, 1)
        return rng.choice(len(weights), count, p=weights / weights.sum())

    def avoid_swerves(self, predict: Callable[[np.ndarray], np.ndarray]) -> None:
        """From now on, seldom draw the rows that a partly trained network shows to be swerves."""
        used = np.flatnonzero(self.weights)
        asked = used[:: len(used) // MAX_SWERVE_CHECKS + 1]
        predicted = np.concatenate(
            [predict(self.plain(part)[0]) for part in np.array_split(asked, len(asked) // 256 + 1)]
        )
        errors = np.interp(used, asked, predicted - self.steering[asked])
        self.swerving[used] = swerves.find(self.steering[used], self.steering[used] + errors)

    def plain(self, rows: np.ndarray) -> Batch:
        """The rows' centre frames as the network gets them, with nothing added, and their labels."""
        centre = np.zeros(len(rows), int)
        images, spec = self._frames(rows, centre), self.recipe.input
        if self.recipe.views:
            images = geometry.reproject(
                images, centre, View(pitch_rad=geometry.RECORDING_PITCH_RAD), spec.crop, spec.shape
            )
        return images, self.steering[rows]

    def batch(self, index: int) -> Batch:
        """uint8 images (N, height, width, 3) and their steering (N, 1)."""
        recipe, rng = self.recipe, np.random.default_rng([self.seed, index])
        rows = self._draw_rows(recipe.batch_size, rng)
        effects = list(recipe.augmentations)
        if recipe.views:
            painted_count = int(recipe.views.painted * len(rows))
            parts = [self._views(rows[painted_count:], recipe.views, rng)]
            if painted_count:
                pool = PAINTED_BYTES // (painted_count * parts[0][0][0].nbytes) + 1
                parts.append(flip(*self._painted(index % pool, painted_count), rng))
            images, steering = (np.concatenate(part) for part in zip(*parts, strict=True))
            effects = [name for name in effects if name != "flip"]  # the view has mirrored the world
        else:
            cameras = np.where(self.available[rows], rng.random((len(rows), 3)), -1).argmax(axis=1)
            images = self._frames(rows, cameras)
            steering = self.steering[rows] + recipe.side_correction * np.array([0, 1, -1])[cameras]
        for name in effects:
            images, steering = EFFECTS[name](images, steering, rng)
        return images.astype(np.uint8, copy=False), np.clip(steering, -1, 1).astype(np.float32)[:, None]

    def _paint(self, number: int, count: int) -> Batch:
        spread, rng = self.recipe.views or Views(), np.random.default_rng([self.seed, number, 1])
        textures = self._frames(self._draw_rows(count, rng), np.zeros(count, int))
        return painted.roads(textures, _draw_poses(count, spread, rng), self.recipe.input, spread, rng)

    def _views(self, rows: np.ndarray, spread: Views, rng: np.random.Generator) -> Batch:
        count, spec = len(rows), self.recipe.input
        sides = [-1, 1] if "flip" in self.recipe.augmentations else [1]
        view = _draw_poses(count, spread, rng)._replace(
            bend_per_m=rng.laplace(0, spread.bend_per_m / 2**0.5, count),
            mirror=rng.choice(sides, count),
        )
        # Any camera in reach, not the nearest: else the warp's artefacts would give the offset away.
        distance_m = np.abs(view.camera_offset_m()[:, None] - geometry.CAMERA_OFFSETS_M)
        cost = np.where(distance_m < CAMERA_REACH_M, rng.random((count, 3)), distance_m)
        cameras = np.where(self.available[rows], cost, np.inf).argmin(axis=1)
        images = geometry.reproject(self._frames(rows, cameras), cameras, view, spec.crop, spec.shape)
        return images, geometry.pursuit_steering(self.paths[rows], view, spread.lookahead_m)


def generator(sampler: Sampler, batches: range, workers: int = 1) -> "keras.utils.PyDataset":
    """The sampler's `batches` for `Model.fit`. Workers are threads: OpenCV and NumPy release Python's lock."""
    from understudy.backend import keras

    class Batches(keras.utils.PyDataset):
        def __len__(self) -> int:
            return len(batches)

        def __getitem__(self, index: int) -> Batch:
            return sampler.batch(batches[index])

    return Batches(workers=workers)


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add(
        "recording", nargs="?", type=Path, default=data_utils.DATA_FOLDER, metavar="RECORDING", help="laps to draw from"
    )
    add("--recipe", choices=RECIPES, default=DEFAULT.name, help="whose samples to show")
    add("--seed", type=cli.SEED, default=0, metavar="N", help="another gives other samples")
    add("--out", type=cli.ending(".png"), default=Path("preview.png"), help="the sheet to write")
    args = parser.parse_args(argv)

    from understudy.reporting import plots

    rows = data_utils.load([args.recording]).rows
    sampler = Sampler(rows, RECIPES[args.recipe], args.seed)
    complete = rows[rows[CAMERAS].count(axis=1) == rows[CAMERAS].count(axis=1).max()]
    row = complete.sample(random_state=args.seed).iloc[0]
    plots.save(plots.samples(row, sampler.recipe, *sampler.batch(0)), args.out)
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
