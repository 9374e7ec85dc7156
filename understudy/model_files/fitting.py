"""Find how an old model wants its frames, by trying the usual ways on a recording."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from understudy import frames, geometry
from understudy.backend import keras
from understudy.driving_log import CAMERAS
from understudy.model_files import preprocessing
from understudy.recipes import CENTRED, UNIT, Input
from understudy.recordings.laps import Laps

ROWS = 70  # each with three cameras
SCALES = {"x": (1.0, 0.0), "x/255": UNIT, "x/255-0.5": (UNIT[0], -0.5), "x/127.5-1": CENTRED}
COLORS = ["rgb", "bgr", "yuv", "yuv-swapped"]
CROPS = [(60, 135), (60, 140), (50, 140), (70, 135), (40, 140), (0, 160)]
GOOD_FIT, CLOSE_CALL, TIE = 0.4, 0.1, 0.02


class Attempt(NamedTuple):
    fit: float  # 1 is the driver's own steering, and 0 is no likeness to it
    spec: Input
    lambda_scale: str | None


def _examples(laps: Laps) -> tuple[np.ndarray, np.ndarray]:
    """Frames from each camera, and the steering that would follow the driver's path from there."""
    moving = np.flatnonzero(laps.rows["moving"]) if laps.rows["moving"].any() else np.arange(len(laps))
    chosen = moving[:: len(moving) // ROWS + 1]
    paths, images, steering = laps.paths_ahead()[0][chosen], [], []
    for camera, offset_m in zip(CAMERAS, geometry.CAMERA_OFFSETS_M, strict=True):
        labels = geometry.pursuit_steering(paths, geometry.View(offset_m))
        for path, label in zip(laps.rows[camera].iloc[chosen], labels, strict=True):
            if (frame := frames.read_if_whole(path)) is not None:
                images.append(frame)
                steering.append(label)
    return np.array(images, np.float32), np.array(steering)


def _fit(given: np.ndarray, wanted: np.ndarray) -> float:
    """Lin's concordance, which falls with a wrong gain or bias as well as with a poor correlation."""
    given = np.clip(np.nan_to_num(given), -1, 1)
    return float(
        2 * np.cov(given, wanted, bias=True)[0, 1] / (given.var() + wanted.var() + (given - wanted).mean() ** 2)
    )


def attempts(networks: dict[str | None, keras.Model], spec: Input, known: dict[str, Any], laps: Laps) -> list[Attempt]:
    """Best first. `networks` has a model for each meaning of its Lambda layer, and `known` what the user gave."""
    images, wanted = _examples(laps)

    def through(steps: list[Callable], pictures: Any) -> Any:
        for step in steps:
            pictures = step(pictures)
        return pictures

    def tried(crop: tuple[int, int], ways: list[tuple[str, tuple[float, float], str | None]]) -> list[Attempt]:
        framed, results = through(preprocessing.framing_steps(dataclasses.replace(spec, crop=crop)), images), []
        for color, scale, lambda_scale in ways:
            way = dataclasses.replace(spec, crop=crop, color=color, scale=scale)
            steering = networks[lambda_scale](through(preprocessing.value_steps(way), framed), training=False)
            results.append(Attempt(_fit(keras.ops.convert_to_numpy(steering).ravel(), wanted), way, lambda_scale))
        return sorted(results, key=lambda attempt: -attempt.fit)

    crops = CROPS if spec.size and "crop" not in known else [spec.crop]
    colors = [spec.color] if "color" in known else COLORS
    scales = [spec.scale] if "scale" in known or len(networks) > 1 else list(SCALES.values())
    ways = list(itertools.product(colors, scales, networks))
    # Colour and scale show at any likely crop, so the other crops need only the best few of them.
    results = tried(crops[0], ways)
    best_ways = [(attempt.spec.color, attempt.spec.scale, attempt.lambda_scale) for attempt in results[:3]]
    results += [attempt for crop in crops[1:] for attempt in tried(crop, best_ways)]
    # In a tie, a script that did not convert the colours is the likelier one.
    return sorted(results, key=lambda attempt: -attempt.fit - TIE * (attempt.spec.color in ("rgb", "bgr")))


def options_for(attempt: Attempt) -> str:
    spec = attempt.spec
    scale = next((text for text, value in SCALES.items() if value == spec.scale), "x*{:g}{:+g}".format(*spec.scale))
    words = ["--crop {}:{} --resize {}x{}".format(*spec.crop, *spec.size[::-1])] if spec.size else []
    words += [f'--color {spec.color} --scale "{scale}"']
    return " ".join(words + ([f'--lambda "{attempt.lambda_scale}"'] if attempt.lambda_scale else []))
