"""The practice simulator: record laps and test drive.py with no download, screen or GPU.

python simulator.py record practice/laps
python simulator.py drive    (while drive.py is running)
"""

import argparse
import functools
import itertools
import json
import logging
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import websocket
from tqdm import tqdm

from understudy import car, cli, frames, threads
from understudy.cli import UserError
from understudy.driving_log import LOG_NAME, PRACTICE_MARK
from understudy.practice import scenery, tracks
from understudy.practice.client import LOCALES, Client, Controls
from understudy.practice.person import Person
from understudy.practice.scenery import Scenery
from understudy.practice.tracks import Track
from understudy.practice.vehicle import STEP_S, Vehicle
from understudy.serving.recorder import stamp

FIRST_LAPS = Path("practice/first-run")  # outside data/, so that no later training picks them up
LANES = {"middle": 0, "left": -0.5, "right": 0.5}  # as shares of half the road's width
STEPS_PER_ROW = (4, 5, 5, 6)  # 80 to 120 ms, as in real recordings
STALL_M, STALL_S = 1.0, 10.0  # so little progress in so long
CONNECT_WAIT_S = 30  # drive.py may still be starting

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Course:
    track: str = tracks.DEFAULT_TRACK
    layout: int = 0
    reverse: bool = False
    laps: float = 1
    seed: int = 0

    def start(self) -> tuple[Vehicle, Odometer]:
        track = Track(self.track, self.layout, self.reverse)
        vehicle = Vehicle(track)
        vehicle.place(int(np.random.default_rng(self.seed).integers(len(track.points))))
        return vehicle, Odometer(vehicle)

    def scenery(self) -> Scenery:
        return _scenery(self.track, self.layout)


@functools.lru_cache(1)  # it serves both directions
def _scenery(track: str, layout: int) -> Scenery:
    return Scenery(Track(track, layout))


class Odometer:
    """Follows a car's progress along its track, and its distance from the centre line."""

    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle, self.along_m = vehicle, 0.0
        self.index, self.offset_m = vehicle.track.locate(vehicle.middle)

    def laps(self) -> float:
        track, last = self.vehicle.track, self.index
        self.index, self.offset_m = track.locate(self.vehicle.middle)
        half = len(track.points) // 2
        self.along_m += ((self.index - last + half) % len(track.points) - half) * tracks.STEP_M
        return self.along_m / track.length_m


def _progress(course: Course, verb: str) -> tqdm:
    form = "{desc} {percentage:3.0f}%|{bar:30}| {remaining} left"
    return tqdm(total=course.laps, desc=f"{verb} {course.track}", bar_format=form, leave=False, disable=None)


class Moment(NamedTuple):
    time_s: float
    axle: complex
    facing: complex
    values: tuple[float, float, float, float]  # steering, throttle, brake and mph


def driven_by_hand(course: Course, keyboard: bool, recovery: bool, lane: str | float) -> Iterator[Moment]:
    """The rows of a recording. As in the real simulator, their pictures are drawn afterwards."""
    vehicle, odometer = course.start()
    rng, steps = np.random.default_rng(course.seed), 0
    lane_m = LANES[lane] * vehicle.track.design.half_width_m if isinstance(lane, str) else lane
    person = Person(rng, keyboard, recovery, lane_m)
    while odometer.laps() < course.laps:
        person.control(vehicle)
        values = vehicle.steering, max(vehicle.throttle, 0), max(0, -vehicle.throttle), vehicle.speed_mph
        yield Moment(steps * STEP_S, vehicle.axle, vehicle.facing, values)
        for step in range(rng.choice(STEPS_PER_ROW)):
            if step:
                person.control(vehicle)
            vehicle.step()
            steps += 1


def next_start(images: Path) -> datetime:
    """Our clock runs faster than real time, so laps added later must start after the last ones end."""
    last = sorted(images.glob("center_????_??_??_??_??_??_???.jpg"))[-1:]
    ends = [datetime.strptime(path.stem, "center_%Y_%m_%d_%H_%M_%S_%f") for path in last]
    return max([datetime.now(), *ends]) + timedelta(seconds=5)


def record(
    folder: Path, course: Course, keyboard: bool = False, recovery: bool = False, lane: str | float = "middle"
) -> int:
    """Add laps to a practice recording, in the real simulator's format. Returns the number of rows."""
    if (folder / LOG_NAME).exists() and not (folder / PRACTICE_MARK).exists():
        raise UserError(f"{folder} holds a real recording. Give practice laps a folder of their own.")
    images = folder.resolve() / "IMG"
    images.mkdir(parents=True, exist_ok=True)
    with (folder / PRACTICE_MARK).open("a", encoding="utf-8") as mark:
        print(json.dumps({**asdict(course), "keyboard": keyboard, "recovery": recovery, "lane": lane}), file=mark)
    began, world = next_start(images), course.scenery()

    def photograph(moment: Moment) -> str:
        """Returns the row's line."""
        taken = stamp(began + timedelta(seconds=moment.time_s))
        paths = {camera: images / f"{camera}_{taken}.jpg" for camera in scenery.CAMERA_RIGHT_M}
        for camera, path in paths.items():
            path.write_bytes(
                frames.encode(world.frame(moment.axle, moment.facing, camera, scenery.RECORDING_PITCH_DEG))
            )
        return ",".join([*map(str, paths.values()), *(f"{value:.7G}" for value in moment.values)]) + "\n"

    threads.spare_the_cores()
    moments = list(driven_by_hand(course, keyboard, recovery, lane))
    with (
        (folder / LOG_NAME).open("a", encoding="utf-8", newline="\n") as csv,
        _progress(course, "Recording") as bar,
        ThreadPoolExecutor(threads.COUNT) as pool,
    ):
        for line in pool.map(photograph, moments):
            csv.write(line)
            bar.update(min(course.laps / len(moments), course.laps - bar.n))
    return len(moments)


def first_laps() -> Path:
    """A lap each way, for a first run."""
    if not (FIRST_LAPS / LOG_NAME).exists():
        FIRST_LAPS.parent.mkdir(exist_ok=True)
        # Recorded aside, so that an interrupted run does not leave half a lap for the next.
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=FIRST_LAPS.parent) as draft:
            for reverse in (False, True):
                record(Path(draft, "laps"), Course(reverse=reverse, seed=reverse))
            if not FIRST_LAPS.exists():
                Path(draft, "laps").rename(FIRST_LAPS)
    return FIRST_LAPS


def drive(ask: Callable[..., Controls], course: Course, rate_hz: float = 10, delay_s: float = 0) -> dict[str, Any]:
    """Drive in lockstep: the world waits for each answer of `ask`, which works as `Client.ask` does.

    A car with a wheel off the road is put back on the centre line. One that stalls ends the run.
    """
    world, (vehicle, odometer) = course.scenery(), course.start()
    pending: deque[tuple[float, Controls]] = deque()
    offsets_m, speeds_mph, departures_km = [], [], []
    asked, progress = 0, (0.0, 0.0)  # when the car last gained STALL_M, and where
    with _progress(course, "Driving") as bar:
        for step in itertools.count():
            now_s, laps = step * STEP_S, odometer.laps()
            if odometer.along_m >= progress[1] + STALL_M:
                progress = now_s, odometer.along_m
            if laps >= course.laps or now_s - progress[0] > STALL_S:
                break
            if now_s * rate_hz >= asked - 1e-6:
                asked += 1
                bar.update(max(laps - bar.n, 0))
                jpeg = frames.encode(world.frame(vehicle.axle, vehicle.facing))
                answer = ask(jpeg, vehicle.speed_mph, Controls(vehicle.steering, vehicle.throttle), time=now_s)
                pending.append((now_s + delay_s, answer))
            while pending and pending[0][0] <= now_s + 1e-6:
                vehicle.steering, vehicle.throttle = pending.popleft()[1]
            offsets_m.append(odometer.offset_m)
            speeds_mph.append(vehicle.speed_mph)
            if abs(offsets_m[-1]) > vehicle.track.design.half_width_m - car.HALF_TRACK_M:
                departures_km.append(odometer.along_m / 1000)
                vehicle.place(odometer.index)
            vehicle.step()
    return {
        "track": course.track,
        "laps": min(round(laps, 2), course.laps),
        "km": odometer.along_m / 1000,
        "departures": len(departures_km),
        "departures_at_km": departures_km,
        "stalled": laps < course.laps,
        "rms_m": float(np.sqrt(np.mean(np.square(offsets_m)))),
        "max_offset_m": float(np.abs(offsets_m).max()),
        "right_share": float(np.mean(np.greater(offsets_m, 0))),
        "lap_s": now_s / laps if laps >= 1 else None,
        "mean_mph": float(np.mean(speeds_mph)),
        "max_mph": max(speeds_mph),
    }


def connect(port: int, locale: str) -> Client:
    """As the real client does, keep trying: either side may start first."""
    for attempt in range(CONNECT_WAIT_S * 20):
        try:
            return Client(port, locale)
        except ConnectionRefusedError:
            if not attempt:
                log.warning("Waiting for drive.py on port %d.", port)
            time.sleep(0.05)
    raise UserError(f"Nothing listens on port {port}. Run `{cli.command_for('drive')} model.h5` in another terminal.")


def _lane(text: str) -> str | float:
    return text if text in LANES else cli.bounded(float, -3, 3)(text)


def _drive_command(args: argparse.Namespace, course: Course) -> None:
    try:
        with connect(args.port, args.locale) as client:
            result = drive(client.ask, course, args.rate, args.delay / 1000)
    except (ConnectionError, TimeoutError, websocket.WebSocketException) as error:
        raise UserError(
            f"The server on port {args.port} stopped answering ({error!s:.80}). Start drive.py again."
        ) from error
    summary = (
        "Laps of {track}: {laps:g} ({km:.2f} km), at {mean_mph:.1f} mph on average.\n"
        + ("Lap time: {lap_s:.1f} s.\n" if result["lap_s"] else "")
        + "Departures from the road: {departures}.\n"
        "Distance from the centre line: {rms_m:.2f} m RMS, {max_offset_m:.2f} m at most."
    ).format(**result) + ("\nThe car stalled, which ended the run." if result["stalled"] else "")
    print(json.dumps(result, indent=2) if args.json else summary)


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    jobs = parser.add_subparsers(dest="job", required=True)
    recording = jobs.add_parser("record", help="record laps with three cameras", formatter_class=parser.formatter_class)
    driving = jobs.add_parser("drive", help="let drive.py drive", formatter_class=parser.formatter_class)
    for job in (recording, driving):
        add = job.add_argument
        add("--track", choices=tracks.DESIGNS, default=Course.track, help="gentle; dark with shadows; tight and hilly")
        add("--laps", type=cli.bounded(float, 0.01, 1000), default=Course.laps, metavar="N", help="may be a fraction")
        add(
            "--seed",
            type=cli.SEED,
            default=Course.seed,
            metavar="N",
            help="of the starting place and the driver's errors",
        )
        add(
            "--layout", type=cli.SEED, default=Course.layout, metavar="N", help="another gives a new road in that style"
        )
        add("--reverse", action="store_true", help="go round the other way")
    recording.add_argument("folder", type=Path, metavar="FOLDER")
    recording.add_argument("--keyboard", action="store_true", help="steer in taps, not smoothly")
    recording.add_argument("--recovery", action="store_true", help="swerve to the edge and back now and then")
    lane = "a side of the road, or metres right of its centre"
    recording.add_argument("--lane", type=_lane, default="middle", metavar="left|middle|right|M", help=lane)
    add = driving.add_argument
    add("--port", type=cli.PORT, default=4567, help="of drive.py, on this machine")
    add("--rate", type=cli.bounded(float, 1, 1 / STEP_S), default=10, metavar="HZ", help="frames per simulated second")
    add("--delay", type=cli.bounded(float, 0, 2000), default=0, metavar="MS", help="each reply acts this much later")
    add("--locale", choices=LOCALES, default="en-US", help="in which numbers are written and read")
    add("--json", action="store_true", help="print JSON alone")
    args = parser.parse_args(argv)

    course = Course(args.track, args.layout, args.reverse, args.laps, args.seed)
    if args.job == "drive":
        return _drive_command(args, course)
    rows = record(args.folder, course, args.keyboard, args.recovery, args.lane)
    print(f"Recorded {rows:,} rows. To train on them: {cli.command_for('model')} {cli.quoted(args.folder)}")


if __name__ == "__main__":
    main()
