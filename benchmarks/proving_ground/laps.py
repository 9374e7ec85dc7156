"""Drive a track through a running drive.py, or record laps of it with a driver who behaves as a person does."""

import csv
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

import simulator
from benchmarks.proving_ground.camera import Camera
from benchmarks.proving_ground.track import Track
from benchmarks.proving_ground.vehicle import Vehicle, clipped
from understudy import car, frames
from understudy.driving_log import CAMERAS, LOG_NAME
from understudy.practice.client import IDLE, Controls
from understudy.serving.recorder import stamp

TRUTH_NAME = "truth.txt"  # each row's image, its true offset right of the centre line, and the road's width
STALL_M, STALL_S = 1, 20
PUT_BACK_M = 3  # further along, on the centre line
TICKS_BEFORE = 30, 20, 10, 0  # a departure, for which the view is saved


@dataclass
class Result:
    track: str
    km: float
    departures: int
    rms_m: float
    mean_m: float  # right of the centre line
    right_share: float  # of the time
    mean_mph: float
    stalled: bool
    departures_at_km: list[float]


def run(
    track: Track,
    driver: Callable[[Vehicle], Controls],
    km: float,
    on_departure: Callable[[Vehicle], None] | None = None,
) -> Result:
    """Drive `km` of the centre line from rest. A departure is a wheel off the main road."""
    vehicle, offsets_m, departures_km, progress = Vehicle(track), [], [], (0.0, 0.0)
    while vehicle.along_m < 1000 * km and vehicle.time_s - progress[1] < STALL_S:
        vehicle.tick(*driver(vehicle))
        offsets_m.append(vehicle.offset_m)
        if vehicle.off_road:
            departures_km.append(round(vehicle.along_m / 1000, 3))
            if on_departure:
                on_departure(vehicle)
            vehicle.place(vehicle.along_m + PUT_BACK_M)
        if vehicle.along_m > progress[0] + STALL_M:
            progress = vehicle.along_m, vehicle.time_s
    return Result(
        track.name,
        km=round(vehicle.along_m / 1000, 2),
        departures=len(departures_km),
        rms_m=round(float(np.sqrt(np.mean(np.square(offsets_m)))), 2),
        mean_m=round(float(np.mean(offsets_m)), 2),
        right_share=round(float(np.mean(np.greater(offsets_m, 0))), 3),
        mean_mph=round(vehicle.driven_m / vehicle.time_s / car.MPS_PER_MPH, 1),
        stalled=vehicle.along_m < 1000 * km,
        departures_at_km=departures_km,
    )


def never_steer(track: Track, km: float) -> Result:
    return run(track, lambda vehicle: Controls(0, vehicle.hold(20)), km)


def drive(track: Track, port: int, km: float, pictures: Path | None = None) -> Result:
    """In lockstep. The views before each departure go into the folder `pictures`."""
    camera, recent, controls = Camera(track), deque[np.ndarray](maxlen=TICKS_BEFORE[0] + 1), IDLE

    def ask(vehicle: Vehicle) -> Controls:
        nonlocal controls
        recent.append(camera.shoot(*vehicle.pose()))
        speed_mph = vehicle.speed_mps / car.MPS_PER_MPH
        controls = client.ask(frames.encode(recent[-1]), speed_mph, controls, time=vehicle.time_s)
        return controls

    def save(vehicle: Vehicle) -> None:
        if pictures:
            pictures.mkdir(parents=True, exist_ok=True)
            strip = np.hstack([recent[max(0, len(recent) - 1 - back)] for back in TICKS_BEFORE])
            side = "right" if vehicle.offset_m > 0 else "left"
            (pictures / f"{track.name}_{vehicle.along_m:05.0f}m_{side}.jpg").write_bytes(frames.encode(strip))
        recent.clear()

    with simulator.connect(port, "en-US") as client:
        return run(track, ask, km, save)


class Person:
    """Wanders, cuts bends a little, has an unsteady hand and slows for hairpins."""

    def __init__(self, seed: int = 0, keyboard: bool = False, lane_m: float = 0.0, wander_m: float = 1.0) -> None:
        self.rng, self.keyboard, self.lane_m, self.wander_m = np.random.default_rng(seed), keyboard, lane_m, wander_m
        self.wavelengths_m = self.rng.uniform([50, 110, 250], [90, 200, 500])
        self.phases = self.rng.uniform(0, 2 * np.pi, 3)
        self.hand = self.key = self.owed = 0.0

    def __call__(self, vehicle: Vehicle) -> Controls:
        track = vehicle.track
        bends = track.curvature[(track.index(vehicle.along_m) + np.arange(50)) % track.count]
        wander = np.sin(2 * np.pi * vehicle.along_m / self.wavelengths_m + self.phases) @ [0.2, 0.35, 0.45]
        room_m = track.width_m / 2 - car.HALF_TRACK_M - 0.8
        line_m = self.lane_m + np.clip(self.wander_m * (wander + np.tanh(40 * bends[:30].mean())), -room_m, room_m)
        self.hand = 0.8 * self.hand + self.rng.normal(0, 0.012)
        steering = vehicle.pursue(line_m, 0.8) + self.hand
        steering = self._tapped(steering) if self.keyboard else clipped(steering)
        return Controls(steering, vehicle.hold(26 + 3 * wander, np.abs(bends).max()))

    def _tapped(self, steering: float) -> float:
        """A held key adds 2.5 a second, and a released one falls back at 3 a second."""
        self.owed = 0.9 * self.owed + steering - self.key
        if abs(self.owed) > 0.15 and self.owed * steering > 0 and self.owed * self.key >= 0:
            self.key = clipped(self.key + np.sign(self.owed) * 0.25 * self.rng.uniform(0.4, 1))
        else:
            self.key = np.sign(self.key) * max(0, abs(self.key) - 0.3)
        return self.key


def record(track: Track, folder: Path, km: float, person: Person) -> Result:
    """Add laps to a recording, in the real simulator's format."""
    camera, images = Camera(track), folder.resolve() / "IMG"
    images.mkdir(parents=True, exist_ok=True)
    began = simulator.next_start(images)

    def drive_and_write(vehicle: Vehicle) -> Controls:
        steering, pedal = controls = person(vehicle)
        paths = [images / f"{name}_{stamp(began + timedelta(seconds=vehicle.time_s))}.jpg" for name in CAMERAS]
        for path, name in zip(paths, CAMERAS, strict=True):
            path.write_bytes(frames.encode(camera.shoot(*vehicle.pose(), name, recording=True)))
        values = steering, max(0, pedal), max(0, -pedal), vehicle.speed_mps / car.MPS_PER_MPH
        csv.writer(log, lineterminator="\n").writerow([*paths, *(f"{value:.6g}" for value in values)])
        print(paths[0].name, f"{vehicle.offset_m:.3f}", track.width_m, sep=",", file=truth)
        return controls

    with (folder / LOG_NAME).open("a", newline="") as log, (folder / TRUTH_NAME).open("a") as truth:
        return run(track, drive_and_write, km)


def recorded(folder: Path, name: str, km: float, **habits: Any) -> Path:
    """A recording in a folder of its own, unless one is there. `habits` are those of `Person`."""
    if not folder.exists():
        record(Track(name), folder, km, Person(**habits))
    return folder
