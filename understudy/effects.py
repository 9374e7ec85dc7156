"""Augmentations that work on finished pictures.

Each takes a batch of images (N, height, width, 3) from 0 to 255, their steering (N,) and a random
generator, and returns both. They work on whole batches, so that threads share little Python.
"""

import functools

import cv2
import numpy as np
from numpy.random import Generator

Batch = tuple[np.ndarray, np.ndarray]

SHIFT_PX, STEERING_PER_SHIFT = 5, 0.2  # at a width of 64
ROTATION_DEG, STEERING_PER_ROTATION = 5, 0.1
BANK_SIZE = 512
GREY_SHARE = 0.3


def _each(rng: Generator, low: float, high: float, images: np.ndarray) -> np.ndarray:
    return rng.uniform(low, high, (len(images), 1, 1, 1)).astype(np.float32)


def flip(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    flipped = rng.random(len(images)) < 0.5
    images = np.stack([cv2.flip(image, 1) if turn else image for image, turn in zip(images, flipped, strict=True)])
    return images, np.where(flipped, -steering, steering)


def brightness(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    return np.minimum(images * _each(rng, 0.4, 1.3, images), 255), steering


def gamma(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    return 255 * (images / np.float32(255)) ** (1 / _each(rng, 0.2, 4, images)), steering


def shadow(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    """Darken one side of a line from the top to the bottom, in half of the images."""
    _, height, width, _ = images.shape
    top, bottom = _each(rng, 0, width, images), _each(rng, 0, width, images)
    edge = top + (bottom - top) * np.linspace(0, 1, height, dtype=np.float32)[:, None, None]
    shaded = (np.arange(width)[:, None] - edge) * _each(rng, -1, 1, images) > 0
    return images * np.where(shaded & (_each(rng, 0, 1, images) < 0.5), _each(rng, 0.3, 0.7, images), 1), steering


def _move(images: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    size = images.shape[2], images.shape[1]
    pairs = zip(images, matrices, strict=True)
    return np.stack([cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REPLICATE) for image, matrix in pairs])


def shift(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    """A road that moves right in the picture calls for steering to the right."""
    shares = rng.uniform(-1, 1, (len(images), 2))
    reach_px = SHIFT_PX * np.array([images.shape[2], images.shape[1]]) / 64
    matrices = [np.column_stack([np.eye(2), share * reach_px]) for share in shares]
    return _move(images, matrices), steering + STEERING_PER_SHIFT * shares[:, 0]


def rotate(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    """Turn about the bottom centre: a road that leans right calls for steering to the right."""
    shares = rng.uniform(-1, 1, len(images))
    pivot = images.shape[2] / 2, images.shape[1]
    matrices = [cv2.getRotationMatrix2D(pivot, -ROTATION_DEG * share, 1) for share in shares]
    return _move(images, matrices), steering + STEERING_PER_ROTATION * shares


def recolour(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    """Shuffle, scale and darken the channels, and grey or invert some images: only the road's shape stays true."""
    count = len(images)
    gains = rng.uniform(0.6, 1.2, (count, 1, 3)) * rng.uniform(0.15, 1.0, (count, 1, 1))
    mix = np.eye(3)[rng.permuted(np.tile(np.arange(3), (count, 1)), axis=1)] * gains
    mix += (mix.mean(axis=2, keepdims=True) - mix) * (rng.random((count, 1, 1)) < GREY_SHARE)
    inverted = rng.random((count, 1, 1)) < 0.5
    bias = 255 * mix.sum(axis=2, keepdims=True) * inverted
    matrices = np.concatenate([np.where(inverted, -mix, mix), bias], axis=2)
    return np.stack([cv2.transform(image, matrix) for image, matrix in zip(images, matrices, strict=True)]), steering


@functools.cache
def _light_bank(height: int, width: int) -> np.ndarray:
    """Patterns of light, from 0 to 255, with up to three polygon shadows each."""
    rng = np.random.default_rng(0)
    bank = np.full((BANK_SIZE if height * width < 20_000 else 32, height, width, 3), 255, np.uint8)
    for light in bank:
        for _ in range(rng.integers(4)):
            corners = rng.uniform(-0.2, 1.2, (rng.integers(3, 6), 2)) * (width, height)
            cv2.fillPoly(light, [corners.astype(np.int32)], [rng.uniform(60, 200)] * 3, cv2.LINE_AA)
    return bank


def _flat(images: np.ndarray) -> np.ndarray:
    return images.astype(np.uint8, copy=False).reshape(len(images), -1)


def patches(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    """Cast polygon shadows."""
    bank = _light_bank(*images.shape[1:3])
    light = bank[rng.integers(len(bank), size=len(images))]
    return cv2.multiply(_flat(images), _flat(light), scale=1 / 255).reshape(images.shape), steering


@functools.cache
def _noise_bank(length: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return (rng.standard_normal((128, length), np.float32) * rng.uniform(0, 4, (128, 1))).round().astype(np.int8)


def noise(images: np.ndarray, steering: np.ndarray, rng: Generator) -> Batch:
    bank = _noise_bank(images[0].size)
    grain = bank[rng.integers(len(bank), size=len(images))]
    return cv2.add(_flat(images), grain, dtype=cv2.CV_8U).reshape(images.shape), steering


EFFECTS = {
    effect.__name__: effect for effect in (flip, brightness, gamma, shadow, shift, rotate, recolour, patches, noise)
}
