"""Augmentations and the Keras generator. Run it to preview them, with the options of model.py:

python augment.py data --recipe nvidia
python augment.py data --augmentations flip,brightness,mine.py:fog
"""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.random import Generator

import data_utils
from understudy import cli, files, frames, notebook, own_code, recipes, threads
from understudy.cli import UserError
from understudy.recipes import DEFAULT, Input, Recipe
from understudy.recordings.laps import Laps
from understudy.road.reader import Reading
from understudy.training import lines, options, sources
from understudy.training.sources import Batch

if TYPE_CHECKING:
    import keras

    from understudy.reporting.plots import Figure

# Each augmentation takes one RGB image (height, width, 3) of uint8, its steering and a random generator.
# It returns both. Its image may have any number type, and is clipped to 0 to 255 before the next gets it.
Sample = tuple[np.ndarray, float]
Augmentation = Callable[[np.ndarray, float, Generator], Sample]

SHIFT_SHARE, STEERING_PER_SHIFT = 5 / 64, 0.2  # of the picture, at most
ROTATION_DEG, STEERING_PER_ROTATION = 5, 0.1
USUAL_CROP = Input((60, 135), size=(66, 200))
MAX_VALIDATION_ROWS = 500
SAME_COLOURS, GREY = np.eye(3), np.full((3, 3), 1 / 3)


def crop(image: np.ndarray, steering: float, rng: Generator | None = None, to: Input = USUAL_CROP) -> Sample:
    """Cut away the sky and the bonnet, and resize. It comes first, and the saved model does the same."""
    kept = image[slice(*to.crop), slice(*to.columns)]
    if to.halve:
        kept = cv2.resize(kept, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(kept, to.shape[::-1]), steering


def brightness(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    return cv2.convertScaleAbs(image, alpha=rng.uniform(0.4, 1.3)), steering


def flip(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    return (cv2.flip(image, 1), -steering) if rng.random() < 0.5 else (image, steering)


def translation(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    """A road that moves right in the picture calls for steering to the right."""
    (height, width), (right, down) = image.shape[:2], rng.uniform(-1, 1, 2)
    matrix = np.array([[1, 0, right * SHIFT_SHARE * width], [0, 1, down * SHIFT_SHARE * height]])
    moved = cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return moved, steering + STEERING_PER_SHIFT * right


def shadow(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    """Half the time, darken one side of a line from the top to the bottom."""
    if rng.random() < 0.5:
        return image, steering
    side, (top, bottom) = rng.integers(2), rng.random(2)
    return frames.shaded(image, np.array([[(side, 0), (top, 0), (bottom, 1), (side, 1)]]), rng), steering


def patches(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    """Cast up to three shadows of any shape."""
    return frames.with_shadows(image, rng), steering


def rotate(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    """Turn about the bottom centre: a road that leans right calls for steering to the right."""
    (height, width), right = image.shape[:2], rng.uniform(-1, 1)
    matrix = cv2.getRotationMatrix2D((width / 2, height), -ROTATION_DEG * right, 1)
    turned = cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return turned, steering + STEERING_PER_ROTATION * right


def gamma(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    curve = 255 * np.linspace(0, 1, 256) ** (1 / rng.uniform(0.2, 4))
    return cv2.LUT(image, curve.astype(np.uint8)), steering


def tint(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    """Other daylight: paler or more vivid, darker or lighter, and with a cast of colour."""
    paleness, light, cast = 1.2 * rng.random() - 0.3, 0.25 + rng.random(), 0.85 + 0.3 * rng.random((3, 1))
    mix = (1 - paleness) * SAME_COLOURS + paleness * GREY
    return cv2.transform(image, mix * (light * cast)), steering


def recolour(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    """Shuffle and darken the channels, and perhaps grey or invert them: only the road's shape stays true."""
    mix = GREY if rng.random() < 0.3 else SAME_COLOURS[rng.permutation(3)] * rng.uniform(0.6, 1.2, 3)
    return cv2.transform(~image if rng.random() < 0.5 else image, mix * rng.uniform(0.15, 1)), steering


def blur(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    """Now and then, soften the picture as low graphics quality does."""
    return cv2.GaussianBlur(image, (3, 3), rng.uniform(0.3, 0.9)) if rng.random() < 0.3 else image, steering


def noise(image: np.ndarray, steering: float, rng: Generator) -> Sample:
    start = rng.integers(image.size)
    grain = _grain(2 * image.size)[start : start + image.size].reshape(image.shape)
    return cv2.addWeighted(image, 1, grain, 4 * rng.random() ** 2, 0, dtype=cv2.CV_8U), steering


@functools.cache
def _grain(length: int) -> np.ndarray:
    """Drawn once: fresh noise would cost more than all the other augmentations together."""
    return np.random.default_rng(0).standard_normal(length, np.float32)


AUGMENTATIONS: dict[str, Augmentation] = {
    "brightness": brightness,
    "flip": flip,
    "shift": translation,
    "shadow": shadow,
    "patches": patches,
    "rotate": rotate,
    "gamma": gamma,
    "tint": tint,
    "recolour": recolour,
    "blur": blur,
    "noise": noise,
}


def find(name: str | Augmentation) -> Augmentation:
    if callable(name):
        return name
    if own_code.is_named(name):
        return own_code.function(name)
    if name not in AUGMENTATIONS:
        raise UserError(
            f"There is no augmentation {name!r}. Choose from {', '.join(AUGMENTATIONS)}, or FILE.py:FUNCTION."
        )
    return AUGMENTATIONS[name]


def apply(augmentation: Augmentation, images: np.ndarray, steering: np.ndarray, rng: Generator) -> np.ndarray:
    """Augment each image of a batch, in place. Returns the new steering."""
    name, angles = f"The augmentation {getattr(augmentation, '__name__', augmentation)}", np.zeros(len(images))
    with own_code.blamed(name, own_code.file_of(augmentation)):
        for i, (image, angle) in enumerate(zip(images, steering.astype(float), strict=True)):
            result = augmentation(image, angle, rng)
            if not (isinstance(result, tuple | list) and len(result) == 2 and np.shape(result[0]) == image.shape):
                raise UserError(f"{name} must return an image of shape {image.shape}, and its steering.")
            changed, angles[i] = np.asarray(result[0]), result[1]
            images[i] = changed if changed.dtype == np.uint8 else np.clip(changed, 0, 255).round()
    if not np.isfinite(angles).all():
        raise UserError(f"{name} gave steering that is not a finite number.")
    return angles


class NoUsableRows(UserError):
    """A recipe has no label for any row."""


class Sampler:
    """Draws a recipe's batches from laps. It never changes: batch `i` depends only on the seed and `i`."""

    def __init__(
        self,
        laps: Laps,
        recipe: Recipe,
        seed: int = 0,
        chain: Sequence[str | Augmentation] | None = None,
        as_road: bool = False,
        reading: Reading | None = None,
    ) -> None:
        """`chain` replaces the recipe's augmentations. With `as_road`, labels are the road and not the steering."""
        self.laps, self.recipe, self.seed = laps, recipe, seed
        self.chain = [find(name) for name in (recipe.augmentations if chain is None else chain)]
        self.labels = data_utils.labels(laps, recipe, reading)
        if not self.labels.weights.any():
            step = "Record more, or hold out less with --validation and --test."
            if laps.rows["patchy"].any():
                step = "Its path is unknown, since many rows are missing. Use the whole log, or --recipe nvidia."
            raise NoUsableRows(f"{laps.logs[0]} has no rows that this recipe can use. {step}")
        self.source: sources.Source
        if self.labels.lines:
            self.source = sources.VirtualViews(laps, recipe, self.labels.lines, flip in self.chain, as_road)
            self.chain = [step for step in self.chain if step is not flip]  # a view mirrors the world itself
        else:
            self.source = sources.RecordedAngles(laps, recipe, lambda frame: crop(frame, 0, to=recipe.input)[0])
        self._chances = np.cumsum(self.labels.weights)

    @property
    def samples_per_pass(self) -> float:
        """One for each image of the balanced data."""
        return float(self.labels.weights @ self.source.cameras.available.sum(axis=1))

    def batch(self, index: int) -> Batch:
        rng = np.random.default_rng([self.seed, index])
        rows = np.searchsorted(self._chances, rng.random(self.recipe.batch_size) * self._chances[-1], "right")
        images, labels = self.source.varied(rows, rng)
        for augmentation in self.chain:
            labels = lines.with_steering(labels, apply(augmentation, images, lines.steering_in(labels), rng))
        return images, labels


def plain_batch(laps: Laps, recipe: Recipe, **sampling: Any) -> Batch | None:
    """The usable rows' centre frames with nothing added, for validation. `sampling` is as `Sampler` takes it."""
    try:
        sampler = Sampler(laps, _unbalanced(recipe), **sampling)
    except NoUsableRows:
        return None
    usable = np.flatnonzero(sampler.labels.weights)
    return sampler.source.plain(usable[:: len(usable) // MAX_VALIDATION_ROWS + 1])


def _unbalanced(recipe: Recipe) -> Recipe:
    return dataclasses.replace(recipe, bins=(), straight_kept=1, augmentations=())


def generator(
    laps: Laps,
    recipe: str | Recipe = DEFAULT,
    batch_size: int = 32,
    augment: bool = True,
    augmentations: Sequence[str | Augmentation] | None = None,
    crop: tuple[int, int] | None = None,
    size: tuple[int, int] | None = None,
    seed: int = 0,
) -> "keras.utils.PyDataset":
    """Batches for `Model.fit`, drawn afresh each epoch: RGB from 0 to 255, and steering (N, 1).

    They are whole frames, unless `crop` gives the rows to keep or `size` a height and width.
    Without `augment`, each epoch is every centre frame as it is, for validation.
    """
    from understudy.backend import keras

    recipe = dataclasses.replace(recipes.named(recipe), input=notebook.framing(crop, size), batch_size=batch_size)
    sampler = Sampler(laps, recipe if augment else _unbalanced(recipe), seed, augmentations)
    threads.spare_the_cores()
    usable = np.flatnonzero(sampler.labels.weights)
    length = math.ceil((sampler.samples_per_pass if augment else len(usable)) / batch_size)
    # With one worker, TensorFlow can idle for up to half of an epoch at its end. So there are two,
    # and they take turns, because the user's augmentations may keep state.
    workers, one_at_a_time = 2, threading.Lock()

    class Batches(keras.utils.PyDataset):
        epoch = 0

        def __len__(self) -> int:
            return length

        def __getitem__(self, index: int) -> Batch:
            if not 0 <= index < length:
                raise IndexError(index)
            rows = usable[index * batch_size : (index + 1) * batch_size]
            with one_at_a_time:
                images, steering = sampler.batch(self.epoch * length + index) if augment else sampler.source.plain(rows)
            return images.astype(np.float32), steering

        def on_epoch_end(self) -> None:
            self.epoch += 1

    return Batches(workers=workers)


def sheet(sampler: Sampler, recipe: Recipe) -> "Figure":
    from understudy.reporting import plots

    images, labels = sampler.batch(0)
    return plots.samples(sampler.laps.rows, recipe, images, lines.steering_in(labels), sampler.seed)


def preview(
    laps: Laps, recipe: str | Recipe = DEFAULT, augmentations: Sequence[str | Augmentation] | None = None, seed: int = 0
) -> "Figure":
    """One row's cameras with the crop marked, above samples as the recipe's network gets them."""
    recipe = recipes.named(recipe)
    return sheet(Sampler(laps.spread(options.PREVIEW_KM), recipe, seed, augmentations), recipe)


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = options.parser(__doc__, list(AUGMENTATIONS))
    parser.add_argument("--out", type=cli.ending(".png"), default=Path("preview.png"), help="the sheet to write")
    args = parser.parse_args(argv)
    run, recipe = options.settle(parser, args)
    recording = data_utils.load(run.recordings or data_utils.DATA_FOLDER, run.leave_out or ())
    output = files.Output(args.out, recording.files())

    from understudy.reporting import plots

    plots.save(preview(recording, recipe, seed=run.seed), output)
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
