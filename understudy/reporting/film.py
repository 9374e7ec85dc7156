"""Frames to H.264 or GIF."""

import logging
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

import cv2
import imageio_ffmpeg
import numpy as np
from PIL import Image

from understudy import files
from understudy.cli import UserError
from understudy.geometry import HEIGHT, WIDTH
from understudy.model_files.driver import Sight
from understudy.recordings.laps import Laps
from understudy.reporting import overlay
from understudy.scoring.closed_loop import Watcher

ALARM_FRAMES = 8
MAX_GIF_FRAMES = 1_000  # a GIF is put together in memory
MAX_GIF_FPS = 50  # browsers slow a quicker one down

log = logging.getLogger(__name__)


@contextmanager
def writer(output: files.Output, fps: float, zoom: int = 1) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that adds one RGB frame to an .mp4 or .gif, which appears once it is whole."""
    with output.draft() as draft:
        if draft.suffix == ".gif":
            stills: list[Image.Image] = []
            yield lambda frame: stills.append(Image.fromarray(frame).quantize(128, Image.Quantize.FASTOCTREE))
            stills[0].save(
                draft, save_all=True, append_images=stills[1:], duration=1000 / fps, loop=0, comment=output.mark
            )
            return
        source = f"-f rawvideo -pix_fmt rgb24 -s {WIDTH * zoom}x{HEIGHT * zoom} -r {fps:.3f} -i -"
        # yuv420p, with the index at the front, is what browsers play.
        target = "-c:v libx264 -crf 20 -preset veryfast -pix_fmt yuv420p -movflags +faststart -loglevel quiet"
        mark = "-metadata", f"comment={output.mark}"
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *source.split(), *target.split(), *mark, draft.resolve()]
        # Not imageio's own writer, which ignores the exit status and so would pass off half a file.
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
            pipe = cast(IO[bytes], encoder.stdin)
            yield lambda frame: pipe.write(frame.tobytes())
        if encoder.wait():
            raise UserError(f"{output.path} could not be written. Check the free space.")


@contextmanager
def virtual_drive(output: files.Output, laps: Laps) -> Iterator[Watcher]:
    """Yield a watcher for the closed loop that films it at the recording's pace, and flashes at each departure."""
    count = alarm = 0

    def watch(seen: np.ndarray, sight: Sight, speed_mph: float, departed: bool) -> None:
        nonlocal count, alarm
        count, alarm = count + departed, ALARM_FRAMES if departed else max(alarm - 1, 0)
        frame = overlay.enlarged(seen)
        overlay.draw_road(frame, sight.road)
        overlay.draw_steering(frame, np.clip(np.nan_to_num(sight.steering[0]), -1, 1))
        overlay.draw_speed(frame, speed_mph)
        overlay.write(frame, f"departures: {count}", 260)
        if alarm:
            cv2.rectangle(frame, (0, 0), (frame.shape[1], frame.shape[0]), overlay.RED, 14)
        add(frame)

    with writer(output, 1 / laps.rows.groupby("stretch")["time_s"].diff().median(), overlay.ZOOM) as add:
        yield watch
    log.warning("Wrote %s", output.path)
