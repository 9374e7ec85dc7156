"""The numbers that a drive comes to."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from understudy import car, frames, geometry, threads
from understudy.driving_log import CAMERAS
from understudy.model_files.driver import Driver
from understudy.recordings import ranges
from understudy.recordings.laps import Laps
from understudy.road.reader import Reading
from understudy.scoring import closed_loop
from understudy.scoring.closed_loop import Conditions

BASELINE = "never steers"
INTERVENTION_S = 6.0  # what one costs in autonomy
BEND_PER_M = 0.01  # a radius under 100 m is a bend
OPEN_LOOP_ROWS = 400  # evenly spread; more would hardly move the errors


class Column(NamedTuple):
    title: str
    form: str
    meaning: str


COLUMNS = {
    "km": Column("km", "{:.2f}", "the distance driven"),
    "left_out_km": Column("unjudged", "{:.2f}", "the km of it where the road's edge was not known"),
    "departures": Column("departures", "{}", "times that a wheel passed the road's edge"),
    "lane_drift_m": Column("lane drift", "{:.2f} m", "typical distance from the middle of the driver's lane"),
    "interventions": Column("interventions", "{}", "times that the car strayed 2 m from the driver's own line"),
    "autonomy": Column("autonomy", "{:.0%}", "the share of time left, if each intervention takes 6 s"),
    "rms_m": Column("drift", "{:.2f} m", "typical distance from the driver's own line"),
    "bend_offset_m": Column("in bends", "{:+.2f} m", "+ cuts corners more than the driver, and - runs wider"),
    "steering_change": Column("change/frame", "{:.3f}", "how much the steering moves between frames"),
}


@dataclass(frozen=True)
class Place:
    km: float  # into its recording
    time_s: float  # likewise, without pauses
    side: str
    image: str
    log: str

    def __str__(self) -> str:
        return f"{1000 * self.km:,.0f} m ({ranges.clock(self.time_s)})"


@dataclass(frozen=True, repr=False)
class Score:
    """`COLUMNS` explains most fields. One that could not be measured is None."""

    km: float | None = None
    departures: int | None = None
    lane_drift_m: float | None = None
    left_out_km: float | None = None  # where the road could not be read, or the view not drawn
    departure_places: list[Place] = field(default_factory=list)
    interventions: int | None = None
    autonomy: float | None = None
    rms_m: float | None = None
    bend_offset_m: float | None = None
    steering_change: float | None = None
    places: list[Place] = field(default_factory=list)  # of the interventions
    open_loop_rmse: dict[str, float | None] = field(default_factory=dict)
    reason: str | None = None  # why there is no closed loop
    trace: pd.DataFrame | None = field(default=None, compare=False)  # of the car that is held to the road

    @property
    def judged_km(self) -> float:
        return 0.0 if self.departures is None else (self.km or 0) - (self.left_out_km or 0)

    def cells(self) -> dict[str, str]:
        values = ((column, getattr(self, key)) for key, column in COLUMNS.items())
        return {column.title: "-" if value is None else column.form.format(value) for column, value in values}

    def as_json(self) -> dict[str, Any]:
        values = dataclasses.asdict(dataclasses.replace(self, trace=None))
        return {key: value for key, value in values.items() if key != "trace" and (key != "reason" or value)}

    def __repr__(self) -> str:
        return self.reason or pd.DataFrame([self.cells()]).to_string(index=False)


def _places(trace: pd.DataFrame) -> list[Place]:
    return [
        Place(row.into_m / 1000, row.into_s, "right" if row.drift_m > 0 else "left", Path(row.center).name, row.log)
        for row in trace[trace["failed"]].itertuples()
    ]


def _rms(values: pd.Series) -> float:
    return math.sqrt((values**2).mean())


def on_road(trace: pd.DataFrame, score: Score | None = None) -> Score:
    """The fields that come from a car held to the road."""
    judged = trace[trace["judged"]]
    return dataclasses.replace(
        score or Score(),
        km=trace["driven_m"].sum() / 1000,
        departures=int(trace["failed"].sum()) if len(judged) else None,
        lane_drift_m=_rms(judged["drift_m"]) if len(judged) else None,
        left_out_km=trace["driven_m"][~trace["judged"]].sum() / 1000,
        departure_places=_places(trace),
        trace=trace,
    )


def beside_driver(trace: pd.DataFrame) -> Score:
    """The fields that come from a car held to the driver's line."""
    bends = trace[trace["bend_per_m"].abs() > BEND_PER_M]
    changes = trace.groupby("stretch")["predicted"].diff().abs().dropna()
    return Score(
        km=trace["driven_m"].sum() / 1000,
        interventions=int(trace["failed"].sum()),
        autonomy=max(0.0, 1 - INTERVENTION_S * trace["failed"].sum() / trace["driven_s"].sum()),
        rms_m=_rms(trace["offset_m"]),
        bend_offset_m=(bends["offset_m"] * np.sign(bends["bend_per_m"])).mean() if len(bends) else None,
        steering_change=changes.mean() if len(changes) else None,
        places=_places(trace),
    )


def predict(driver: Driver | None, laps: Laps, camera: str = "center") -> np.ndarray:
    """The steering on each row's image. NaN for one that is not whole."""
    if not driver:
        return np.where(threads.each(lambda path: laps.halves.get(path) is None, laps.rows[camera]), math.nan, 0)
    read = laps.halves.get if driver.takes_halves else frames.read_if_whole

    def steer(paths: np.ndarray) -> np.ndarray:
        images, steering = [read(path) for path in paths], np.full(len(paths), math.nan)
        if whole := [image for image in images if image is not None]:
            steering[[image is not None for image in images]] = np.nan_to_num(driver.steer(np.array(whole))).clip(-1, 1)
        return steering

    return threads.in_batches(steer, laps.rows[camera].to_numpy())


def open_loop_errors(driver: Driver | None, laps: Laps, cameras: Sequence[str] = CAMERAS) -> dict[str, float | None]:
    """Each camera's root-mean-square error against the recorded angle, corrected for where that camera is."""
    laps = laps.moving() if laps.rows["moving"].any() else laps
    few = laps.part(np.arange(len(laps)) % (len(laps) // OPEN_LOOP_ROWS + 1) == 0)
    errors: dict[str, float | None] = dict.fromkeys(cameras)
    for camera, offset_m in zip(cameras, geometry.CAMERA_OFFSETS_M, strict=False):
        wanted = geometry.pursuit_steering(car.arcs(few.rows["steering"].to_numpy()), geometry.View(offset_m))
        missed = pd.Series(predict(driver, few, camera) - wanted).dropna()
        errors[camera] = _rms(missed) if len(missed) else None
    return errors


def why_no_closed_loop(laps: Laps) -> str | None:
    if len(closed_loop.drivable(laps)):
        return None
    if laps.rows["patchy"].any():
        cause = "Many rows are missing from this log, or two drives are mixed up in it"
    else:
        cause = (
            "The closed loop needs consecutive frames of a moving car, with their speeds, and their times in the image "
            "names (center_2016_12_01_13_32_43_256.jpg). This recording has none"
        )
    return f"{cause}, so only the open-loop errors are given."


def measure(
    driver: Driver | None,
    laps: Laps,
    read: Callable[[], Reading],
    conditions: Conditions = closed_loop.AS_RECORDED,
    watch: closed_loop.Watcher | None = None,
) -> Score:
    """Everything. No driver means a car that never steers. The road is `read` while the other car is under way."""
    if reason := why_no_closed_loop(laps):
        return Score(open_loop_rmse=open_loop_errors(driver, laps), reason=reason)
    threads.spare_the_cores()
    with ThreadPoolExecutor(2) as pool:
        line_trace = pool.submit(closed_loop.drive, driver, laps, conditions)
        reading = read()
        errors = pool.submit(open_loop_errors, driver, laps)
        road_trace = closed_loop.drive(driver, laps, conditions, reading, watch)
    return dataclasses.replace(on_road(road_trace, beside_driver(line_trace.result())), open_loop_rmse=errors.result())
