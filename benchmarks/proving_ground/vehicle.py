"""The proving ground's car: a bicycle without tyre slip, which rests on the road with four wheels."""

import math

import numpy as np

from benchmarks.proving_ground.track import Track
from understudy.car import FULL_LOCK_RAD, HALF_TRACK_M, MPS_PER_MPH, STEERING_LAG_S, WHEELBASE_M

TOP_MPS, TICK_S, SUBSTEPS = 30 * MPS_PER_MPH, 0.1, 5
ENGINE_MPS2, BRAKE_MPS2, DRAG_PER_S, GRAVITY_MPS2 = 5.5, 9.0, 0.1, 9.81


def clipped(value: float) -> float:
    return float(min(1.0, max(-1.0, value)))


class Vehicle:
    """`x` and `y` are the rear axle's. `along_m` and `offset_m` locate the middle of the car."""

    def __init__(self, track: Track, along_m: float = 0.0, speed_mph: float = 0.0) -> None:
        self.track, self.speed_mps, self.time_s, self.driven_m = track, speed_mph * MPS_PER_MPH, 0.0, 0.0
        self.place(along_m)

    def place(self, along_m: float) -> None:
        self.along_m, self.yaw, self.wheel = along_m, float(self.track.heading[self.track.index(along_m)]), 0.0
        x, y = self.track.point(along_m)
        self.x, self.y = x - WHEELBASE_M / 2 * math.cos(self.yaw), y - WHEELBASE_M / 2 * math.sin(self.yaw)
        self._settle()

    def _settle(self) -> None:
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        wheels = [
            self.track.locate(
                self.x + ahead * cos + right * sin, self.y + ahead * sin - right * cos, self.along_m + ahead
            )
            for ahead in (0, WHEELBASE_M)
            for right in (-HALF_TRACK_M, HALF_TRACK_M)
        ]
        along_m, offsets_m, (rear_left, rear_right, front_left, front_right) = zip(*wheels, strict=True)
        self.along_m, self.offset_m, self.z = sum(along_m) / 4, sum(offsets_m) / 4, (rear_left + rear_right) / 2
        self.off_road = max(map(abs, offsets_m)) > self.track.width_m / 2
        self.climb = math.atan((front_left + front_right - rear_left - rear_right) / (2 * WHEELBASE_M))
        self.bank = (rear_right + front_right - rear_left - front_left) / (4 * HALF_TRACK_M)

    def pose(self) -> tuple[np.ndarray, np.ndarray]:
        """The road under the rear axle, and the body's right, up and ahead."""
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        ahead = np.array([cos, sin, math.tan(self.climb)]) * math.cos(self.climb)
        right = np.array([sin, -cos, self.bank])
        right -= (right @ ahead) * ahead
        right /= np.linalg.norm(right)
        return np.array([self.x, self.y, self.z]), np.array([right, np.cross(right, ahead), ahead])

    def tick(self, steering: float, throttle: float) -> None:
        if not math.isfinite(steering + throttle):
            raise ValueError(f"The driver gave steering {steering} and throttle {throttle}")
        step_s, steering, throttle = TICK_S / SUBSTEPS, clipped(steering), clipped(throttle)
        for _ in range(SUBSTEPS):
            self.wheel += (steering - self.wheel) * (1 - math.exp(-step_s / STEERING_LAG_S))
            push_mps2 = throttle * (ENGINE_MPS2 if throttle > 0 else BRAKE_MPS2) - self._resistance_mps2()
            self.speed_mps = min(TOP_MPS, max(0.0, self.speed_mps + push_mps2 * step_s))
            run_m = self.speed_mps * step_s * math.cos(self.climb)
            turn = -run_m * math.tan(self.wheel * FULL_LOCK_RAD) / WHEELBASE_M
            self.x += run_m * math.cos(self.yaw + turn / 2)
            self.y += run_m * math.sin(self.yaw + turn / 2)
            self.yaw, self.driven_m = self.yaw + turn, self.driven_m + self.speed_mps * step_s
        self.time_s += TICK_S
        self._settle()

    def _resistance_mps2(self) -> float:
        return DRAG_PER_S * self.speed_mps + GRAVITY_MPS2 * math.sin(self.climb)

    def pursue(self, offset_m: float, ahead_s: float) -> float:
        """Pure pursuit of a line `offset_m` right of the centre."""
        x, y = self.track.point(self.along_m + max(3.0, ahead_s * self.speed_mps), offset_m)
        east_m, north_m = x - self.x, y - self.y
        curvature = 2 * (east_m * math.sin(self.yaw) - north_m * math.cos(self.yaw)) / (east_m**2 + north_m**2)
        return clipped(math.atan(curvature * WHEELBASE_M) / FULL_LOCK_RAD)

    def hold(self, speed_mph: float, curvature: float = 0, cornering_mps2: float = 3.0) -> float:
        """The throttle for that speed, or for less if it would corner harder than that."""
        wanted_mps = min(speed_mph * MPS_PER_MPH, math.sqrt(cornering_mps2 / max(curvature, 1e-6)))
        push_mps2 = 1.5 * (wanted_mps - self.speed_mps) + self._resistance_mps2()
        return clipped(push_mps2 / (ENGINE_MPS2 if push_mps2 > 0 else BRAKE_MPS2))
