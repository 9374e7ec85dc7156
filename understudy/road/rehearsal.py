"""A small stock of made-up roads that ships with the weights, so that fine-tuning can rehearse without OpenGL."""

import functools
import io
from pathlib import Path

import numpy as np
import simplejpeg

from understudy.road.shape import Road

STOCK = Path(__file__).with_name("rehearsal.npz")
JPEG_QUALITY = 80


@functools.cache
def _stock() -> tuple[list[np.ndarray], np.ndarray]:
    with np.load(STOCK) as stock:
        return np.split(stock["jpegs"], stock["ends"][:-1]), stock["roads"].astype(np.float32)


def count() -> int:
    return len(_stock()[0])


@functools.cache
def picture(index: int) -> np.ndarray:
    """As the road network takes it."""
    return simplejpeg.decode_jpeg(_stock()[0][index])


def roads(indices: np.ndarray) -> Road:
    return Road.of(_stock()[1][indices])


def packed(images: np.ndarray, outputs: np.ndarray) -> bytes:
    """The contents of a new STOCK."""
    jpegs = [
        simplejpeg.encode_jpeg(np.ascontiguousarray(image), JPEG_QUALITY, colorsubsampling="420") for image in images
    ]
    ends, file = np.cumsum([len(jpeg) for jpeg in jpegs]), io.BytesIO()
    np.savez_compressed(file, jpegs=np.frombuffer(b"".join(jpegs), np.uint8), ends=ends, roads=outputs.astype("f2"))
    return file.getvalue()
