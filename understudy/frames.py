"""Camera frames: 160 x 320 RGB, uint8. OpenCV's BGR order stops here."""

import functools
import io
import logging
import os
import zlib
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from understudy import threads
from understudy.cli import UserError
from understudy.geometry import HEIGHT, WIDTH

MAX_IMAGE_BYTES = 1_000_000  # the simulator's frames have about 13,000
JPEG_QUALITY = 75  # the simulator's
LOST_BLOCK = bytes(512)  # what a file holds where a block never reached the disk
CACHE_BYTES = 1_000_000_000
WRONG_SIZE = f"not {WIDTH}x{HEIGHT}"

log = logging.getLogger(__name__)
_reported: set[str] = set()


class BadImage(ValueError):
    """The message says what the image is: corrupt, cut short and so on."""


def decode(data: bytes, shrink: int = 1) -> np.ndarray:
    """A whole frame at 1, 1/2, 1/4 or 1/8 of its size. Smaller is quicker, and finds the same damage."""
    if len(data) > MAX_IMAGE_BYTES:
        raise BadImage("over 1 MB")
    try:
        return _jpeg(data, shrink) if data.startswith(b"\xff\xd8") else _png(data, shrink)
    except BadImage:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadImage("cut short" if "Premature end" in str(error) else "corrupt") from error


def _jpeg(data: bytes, shrink: int) -> np.ndarray:
    if simplejpeg.decode_jpeg_header(data)[:2] != (HEIGHT, WIDTH):
        raise BadImage(WRONG_SIZE)
    # Strict, where OpenCV and Pillow would return a garbled picture. Zeros can still decode.
    frame = simplejpeg.decode_jpeg(data, min_height=HEIGHT // shrink, min_width=WIDTH // shrink, strict=True)
    if LOST_BLOCK in data[data.rfind(b"\xff\xda") : data.rfind(b"\xff\xd9")]:  # between the scan's start and end
        raise BadImage("corrupt")
    return frame


def _png(data: bytes, shrink: int) -> np.ndarray:
    with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
        if image.size != (WIDTH, HEIGHT):
            raise BadImage(WRONG_SIZE)
        return np.array(image.convert("RGB").reduce(shrink))


def file_bytes(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_IMAGE_BYTES + 1))
    except (FileNotFoundError, IsADirectoryError) as error:
        raise BadImage("missing") from error


def checksum(path: object, known_whole: bool = False) -> int | str:
    """An image's checksum, or what is wrong with the image."""
    if not isinstance(path, str):
        return "missing"
    try:
        data = file_bytes(path)
        if not known_whole:
            decode(data, shrink=8)
    except BadImage as fault:
        return str(fault)
    return zlib.crc32(data)


def read(path: str | Path, shrink: int = 1) -> np.ndarray:
    """A frame that was whole when its recording was loaded."""
    try:
        return decode(file_bytes(path), shrink)
    except BadImage as fault:
        raise UserError(f"{path} is {fault} now, though it was whole a moment ago. Run the command again.") from fault


def read_if_whole(path: object, shrink: int = 1) -> np.ndarray | None:
    """A frame that has not been checked, such as a side camera's, whose `path` may be null too."""
    if not isinstance(path, str | Path):
        return None
    try:
        return decode(file_bytes(path), shrink)
    except BadImage as fault:
        if str(fault) not in _reported:
            _reported.add(str(fault))
            log.warning("%s is %s. It is left out, as are any others like it.", path, fault)
        return None


class Cache:
    """`read_if_whole` for frames that are needed again and again. Past its size, the least recently used go."""

    def __init__(self, shrink: int = 1, most_bytes: int = CACHE_BYTES) -> None:
        self.shrink, self.most_frames = shrink, most_bytes * shrink**2 // (HEIGHT * WIDTH * 3)
        self.get = functools.lru_cache(self.most_frames)(functools.partial(read_if_whole, shrink=shrink))

    def fill(self, paths: np.ndarray) -> None:
        threads.each(self.get, paths[: self.most_frames])

    def whole(self, path: str) -> np.ndarray:
        """As `read` gives it."""
        frame = self.get(path)
        return read(path, self.shrink) if frame is None else frame


def shaded(image: np.ndarray, outlines: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a shadow inside each outline, whose corners are shares of the width and height."""
    if not len(outlines):
        return image
    light = np.full(image.shape, 255, np.uint8)
    for corners in (outlines * image.shape[1::-1]).astype(np.int32):
        cv2.fillPoly(light, [corners], [60 + 140 * rng.random()] * 3)
    return cv2.multiply(image, light, scale=1 / 255)


def with_shadows(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return shaded(image, rng.uniform(-0.2, 1.2, (rng.integers(4), 4, 2)), rng)


def encode(frame: np.ndarray) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(frame), JPEG_QUALITY, colorsubsampling="420", fastdct=False)
