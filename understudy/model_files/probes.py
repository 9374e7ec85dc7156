"""Frames to try a model on, and the signs that it is being fed wrongly."""

import functools

import cv2
import numpy as np

from understudy.geometry import HEIGHT, WIDTH
from understudy.recipes import ROAD_INPUT
from understudy.road import rehearsal

COUNT = 12
GRAIN = 15  # the small pictures are blurred at this size, and real frames are not
SATURATED, CONSTANT = 0.9, 1e-6


@functools.cache
def frames() -> np.ndarray:
    """Made-up roads, as whole frames."""
    top, bottom = ROAD_INPUT.crop
    roads = [cv2.resize(rehearsal.picture(index), (WIDTH, bottom - top)) for index in range(COUNT)]
    whole = np.pad(roads, ((0, 0), (top, HEIGHT - bottom), (0, 0), (0, 0)), "edge")
    return np.clip(whole + np.random.default_rng(0).normal(0, GRAIN, whole.shape), 0, 255).astype(np.uint8)


def fault_in(steering: np.ndarray) -> str | None:
    """What is wrong with a model's steering on varied frames."""
    if not np.quantile(np.abs(steering), 0.25) < SATURATED:
        return "steers at about full lock, or past it, on nearly every frame"
    return "steers the same on every frame" if np.ptp(steering) < CONSTANT else None
