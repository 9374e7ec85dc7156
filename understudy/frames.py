"""Camera frames: 160 x 320 RGB, uint8. OpenCV's BGR order stops here."""

import functools
import io
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from understudy.cli import UserError
from understudy.geometry import HEIGHT, WIDTH

MAX_IMAGE_BYTES = 1_000_000  # the simulator's frames have about 13,000
JPEG_QUALITY = 75  # the simulator's
_JPEG_SCAN, _SCAN_HEADER_BYTES, _JPEG_END, _PNG_END = b"\xff\xda", 14, b"\xff\xd9", b"IEND"


def fault_in(data: bytes) -> str | None:
    """Why these bytes are no whole camera frame, judged without decoding them."""
    if len(data) > MAX_IMAGE_BYTES:
        return "over 1 MB"
    is_jpeg = data.startswith(b"\xff\xd8")
    header_bytes = data.rfind(_JPEG_SCAN) + _SCAN_HEADER_BYTES if is_jpeg else len(data)
    if fault := _header_fault(data[:header_bytes]):
        return fault
    if is_jpeg and bytes(512) in data[header_bytes:]:  # a block that never reached the disk
        return "corrupt"
    return None if (_JPEG_END if is_jpeg else _PNG_END) in data[-64:] else "cut short"


@functools.lru_cache(8)  # all of a simulator's frames have the same header
def _header_fault(header: bytes) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(header), formats=["JPEG", "PNG"]) as image:
            if image.size != (WIDTH, HEIGHT):
                return f"not {WIDTH}x{HEIGHT}"
        Image.open(io.BytesIO(header + _JPEG_END)).load()  # an empty picture, which tries the tables
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return "corrupt"
    return None


def file_fault(path: str | Path) -> str | None:
    try:
        with open(path, "rb") as file:
            return fault_in(file.read(MAX_IMAGE_BYTES + 1))
    except (FileNotFoundError, IsADirectoryError):
        return "missing"


def decode(data: bytes, half: bool = False) -> np.ndarray | None:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | (cv2.IMREAD_REDUCED_GRAYSCALE_2 if half else 0)
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def read(path: str | Path, half: bool = False) -> np.ndarray:
    # Not cv2.imread, which cannot open non-ASCII paths on Windows.
    with open(path, "rb") as file:
        frame = decode(file.read(), half)
    if frame is None:
        raise UserError(f"{path} cannot be decoded. Delete that image and run again.")
    return frame


def encode(frame: np.ndarray) -> bytes:
    bgr = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
