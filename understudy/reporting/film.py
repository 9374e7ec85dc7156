"""Frames to H.264, and what is drawn on them."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import cv2
import imageio_ffmpeg
import numpy as np
import pandas as pd
from PIL import Image

from understudy import car, files
from understudy.cli import UserError
from understudy.geometry import HEIGHT, WIDTH
from understudy.scoring.closed_loop import Watcher

ZOOM = 2  # of frames that carry text
WHITE, RED = (255, 255, 255), (230, 40, 30)
ALARM_FRAMES = 8
MAX_GIF_FRAMES = 1_000  # a GIF is put together in memory


@contextmanager
def writer(path: Path, fps: float, zoom: int = 1) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that adds one RGB frame to an .mp4 or .gif, which appears once it is whole."""
    with files.atomic(path) as draft:
        if path.suffix == ".gif":
            stills: list[Image.Image] = []
            yield lambda frame: stills.append(Image.fromarray(frame).quantize(64, dither=Image.Dither.NONE))
            stills[0].save(draft, save_all=True, append_images=stills[1:], duration=max(20, 1000 / fps), loop=0)
            return
        source = f"-f rawvideo -pix_fmt rgb24 -s {WIDTH * zoom}x{HEIGHT * zoom} -r {fps:.3f} -i -"
        # yuv420p, with the index at the front, is what browsers play.
        target = "-c:v libx264 -crf 20 -preset veryfast -pix_fmt yuv420p -movflags +faststart -loglevel quiet"
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *source.split(), *target.split(), draft.resolve()]
        # Not imageio's own writer, which ignores the exit status and so would pass off half a file.
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
            pipe = cast(IO[bytes], encoder.stdin)
            yield lambda frame: pipe.write(frame.tobytes())
        if encoder.wait():
            raise UserError(f"{path} could not be written. Check the free space.")


def enlarged(frame: np.ndarray) -> np.ndarray:
    return cv2.resize(frame, None, fx=ZOOM, fy=ZOOM)


def _write(frame: np.ndarray, text: str, left_px: int, colour: tuple[int, int, int] = WHITE) -> None:
    (width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.55, 1)
    frame[8:34, left_px - 6 : left_px + width + 6] //= 3
    cv2.putText(frame, text, (left_px, 27), cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, 1, cv2.LINE_AA)


def draw_steering(frame: np.ndarray, steering: float) -> None:
    """A needle at twice the wheels' angle, on an enlarged frame."""
    foot, angle_rad = np.array([frame.shape[1] // 2, frame.shape[0] - 4]), 2 * steering * car.FULL_LOCK_RAD
    tip = foot + (90 * np.array([np.sin(angle_rad), -np.cos(angle_rad)])).astype(int)
    cv2.line(frame, foot.tolist(), tip.tolist(), (255, 210, 0), 3, cv2.LINE_AA)
    _write(frame, f"steering {steering:+.2f}", 14)


def draw_speed(frame: np.ndarray, speed_mph: float) -> None:
    _write(frame, f"{speed_mph:.1f} mph", frame.shape[1] - 95)


@contextmanager
def virtual_drive(path: Path, rows: pd.DataFrame) -> Iterator[Watcher]:
    """Yield a watcher for the closed loop that films it in real time, and flashes at each intervention."""
    count = alarm = 0

    def watch(seen: np.ndarray, steering: float, speed_mph: float, intervened: bool) -> None:
        nonlocal count, alarm
        count, alarm = count + intervened, ALARM_FRAMES if intervened else max(alarm - 1, 0)
        frame = enlarged(seen)
        draw_steering(frame, steering)
        draw_speed(frame, speed_mph)
        _write(frame, f"interventions: {count}", 260)
        if alarm:
            cv2.rectangle(frame, (0, 0), (frame.shape[1], frame.shape[0]), RED, 14)
        add(frame)

    with writer(path, 1 / rows.groupby("stretch")["time_s"].diff().median(), ZOOM) as add:
        yield watch
