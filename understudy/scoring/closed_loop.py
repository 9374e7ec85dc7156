"""Let a model drive a virtual car beside the recorded one. `docs/score.md` explains the method."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from understudy import car, effects, frames, geometry
from understudy.driving_log import CAMERAS

Policy = Callable[[np.ndarray], np.ndarray]  # uint8 RGB frames (N, 160, 320, 3) -> steering (N,)
Watcher = Callable[[np.ndarray, float, float, bool], None]  # frame, steering, speed in mph, intervened

INTERVENTION_M = 2.0
INTERVENTION_S = 6.0  # what one costs in autonomy
BEND_PER_M = 0.01  # a radius under 100 m is a bend


@dataclass(frozen=True)
class Conditions:
    delay_s: float = 0.0  # on top of the car's own lag
    rate_hz: float = math.inf  # the model is asked at most this often
    darkness: float = 0.0  # the share of light taken away
    shadows: bool = False


AS_RECORDED = Conditions()


def drivable(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of stretches in which the car moves forward from one known time to the next."""
    return rows[rows["stretch"].duplicated(keep=False)]


def drive(
    policy: Policy | None, rows: pd.DataFrame, conditions: Conditions = AS_RECORDED, watch: Watcher | None = None
) -> pd.DataFrame:
    """The virtual car's trace over `drivable(rows)`. No policy means a car that never steers.

    Adds `predicted`, `offset_m` (after the row's step), `intervened`, `step_m`, `step_s` and `bend_per_m`.
    """
    rng = np.random.default_rng(0)
    stretches = drivable(rows).groupby("stretch")
    return pd.concat(_drive_stretch(policy, stretch, conditions, watch, rng) for _, stretch in stretches)


def _drive_stretch(
    policy: Policy | None,
    stretch: pd.DataFrame,
    conditions: Conditions,
    watch: Watcher | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    times_s = stretch["time_s"].to_numpy() - stretch["time_s"].iloc[0]
    steps_m, recorded = car.steps_m(stretch), car.driven_steering(stretch)
    recorded_curvature = car.curvature_of(recorded)
    images, available = stretch[CAMERAS].to_numpy(object), stretch[CAMERAS].notna().to_numpy()
    speeds_mph = stretch["speed"].to_numpy()

    predicted, offsets_m = np.zeros(len(steps_m)), np.zeros(len(steps_m))
    offset_m = heading_rad = steering = 0.0
    wheels, last_tick = stretch["steering"].iloc[0], -1.0
    for i, step_m in enumerate(steps_m):
        if policy:
            frame = _seen(images[i], available[i], offset_m, heading_rad, conditions, rng)
            tick = times_s[i] * conditions.rate_hz // 1 if conditions.rate_hz < math.inf else i
            if tick > last_tick:
                steering, last_tick = float(np.clip(np.nan_to_num(policy(frame[None])[0]), -1, 1)), tick
        predicted[i] = steering
        arrived = np.interp(times_s[i] - conditions.delay_s, times_s[: i + 1], predicted[: i + 1])
        wheels = car.lagged(wheels, arrived, times_s[i + 1] - times_s[i])
        turn_rad = (car.curvature_of(wheels) - recorded_curvature[i]) * step_m
        offset_m += step_m * math.sin(heading_rad + turn_rad / 2)
        heading_rad += turn_rad
        offsets_m[i] = offset_m
        if intervened := abs(offset_m) > INTERVENTION_M:
            offset_m, heading_rad, wheels = 0.0, 0.0, recorded[i]
        if policy and watch:
            watch(frame, steering, speeds_mph[i], intervened)

    # The driver's own curvature, averaged over a second or so, shows where the road bends.
    bends = pd.Series(recorded_curvature).rolling(15, center=True, min_periods=1).mean().to_numpy()
    return stretch.iloc[:-1].assign(
        predicted=predicted,
        offset_m=offsets_m,
        intervened=np.abs(offsets_m) > INTERVENTION_M,
        step_m=steps_m,
        step_s=np.diff(times_s),
        bend_per_m=bends,
    )


def _seen(
    images: np.ndarray,
    available: np.ndarray,
    offset_m: float,
    heading_rad: float,
    conditions: Conditions,
    rng: np.random.Generator,
) -> np.ndarray:
    # The offset is the camera's, and a view's is the rear axle's.
    view = geometry.View(offset_m - geometry.CAMERA_AHEAD_M * math.sin(heading_rad), heading_rad)
    camera = int(geometry.nearest_camera(offset_m, available))
    centre = frames.read(images[0])
    frame = geometry.whole_view(frames.read(images[camera]) if camera else centre, camera, view, centre)
    if conditions.shadows:
        frame = effects.patches(frame[None], np.zeros(1), rng)[0][0]
    return (frame * (1 - conditions.darkness)).astype(np.uint8) if conditions.darkness else frame


def summarise(trace: pd.DataFrame) -> dict[str, Any]:
    interventions = trace[trace["intervened"]]
    bends = trace[trace["bend_per_m"].abs() > BEND_PER_M]
    changes = trace.groupby("stretch")["predicted"].diff().abs().dropna()
    return {
        "km": trace["step_m"].sum() / 1000,
        "interventions": len(interventions),
        "autonomy": max(0.0, 1 - INTERVENTION_S * len(interventions) / trace["step_s"].sum()),
        "rms_m": math.sqrt((trace["offset_m"] ** 2).mean()),
        "bend_offset_m": (bends["offset_m"] * np.sign(bends["bend_per_m"])).mean() if len(bends) else None,
        "steering_change": changes.mean() if len(changes) else None,
        "places": [
            {"km": km, "side": "right" if offset_m > 0 else "left", "image": Path(image).name}
            for km, offset_m, image in zip(
                trace["step_m"].cumsum()[trace["intervened"]] / 1000,
                interventions["offset_m"],
                interventions["center"],
                strict=True,
            )
        ],
    }
