"""Camera frames: 160 x 320 RGB, uint8. OpenCV's BGR order stops here."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from understudy.cli import UserError
from understudy.geometry import HEIGHT, WIDTH

MAX_IMAGE_BYTES = 1_000_000  # the simulator's frames have about 13,000
JPEG_QUALITY = 75  # the simulator's
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}


def fault_in(data: bytes) -> str | None:
    """Why these bytes are no whole camera frame, judged without decoding them."""
    if len(data) > MAX_IMAGE_BYTES:
        return "over 1 MB"
    try:
        with Image.open(io.BytesIO(data), formats=list(_ENDINGS)) as image:
            if image.size != (WIDTH, HEIGHT):
                return f"not {WIDTH}x{HEIGHT}"
            return None if _ENDINGS[str(image.format)] in data[-64:] else "cut short"
    except (OSError, ValueError, Image.DecompressionBombError):
        return "corrupt"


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
