"""A driver for recording practice laps, who wanders and reacts late as a person does."""

import math
from collections import deque

import numpy as np

from understudy import car
from understudy.practice.tracks import STEP_M
from understudy.practice.vehicle import STEP_S, Vehicle

REACTION_S = 0.1
WANDER_M, WANDER_S = 0.5, 4.0
CORNERING_MPS2 = 3.5
KEY_PRESS_PER_S, KEY_RETURN_PER_S = 2.5, 3.0
SWERVE_EVERY_M, SWERVE_M, SWERVE_CLEARANCE_M = 90, 25, 1.0


class Person:
    def __init__(self, rng: np.random.Generator, keyboard: bool, recovery: bool, lane_m: float) -> None:
        self.rng, self.keyboard, self.recovery, self.lane_m = rng, keyboard, recovery, lane_m
        self.wander_m = self.driven_m = self.owed = 0.0
        self.swerve_at_m, self.swerve_side = SWERVE_EVERY_M / 2, 1
        self.key = 0
        self.intentions: deque[float] = deque(maxlen=round(REACTION_S / STEP_S))

    def control(self, vehicle: Vehicle) -> None:
        """Set the wheel and pedals for the next physics step."""
        track = vehicle.track
        index, _ = track.locate(vehicle.axle)
        self.driven_m += vehicle.speed_mps * STEP_S
        goal = (index + round((3.5 + 0.5 * vehicle.speed_mps) / STEP_M)) % len(track.points)
        aim = track.points[goal] + 1j * track.directions[goal] * self._line_m(track.design.half_width_m)
        to_aim = (aim - vehicle.axle) / vehicle.facing
        self.intentions.append(float(car.steering_of(2 * to_aim.imag / abs(to_aim) ** 2)))
        vehicle.steering = self._keyed(vehicle.steering, self.intentions[0]) if self.keyboard else self.intentions[0]

        sharpest = np.abs(track.curvatures.take(range(index, index + int(20 / STEP_M)), mode="wrap")).max()
        wanted_mps = min(track.design.cruise_mph * car.MPS_PER_MPH, math.sqrt(CORNERING_MPS2 / sharpest))
        pedal = 0.25 + 0.6 * (wanted_mps - vehicle.speed_mps)
        vehicle.throttle = min(pedal, 1) if pedal > 0 else max(pedal, -1) / 40

    def _line_m(self, half_width_m: float) -> float:
        """Where on the road this person wants to be."""
        jolt_m = self.rng.normal(0, WANDER_M * (2 * STEP_S / WANDER_S) ** 0.5)
        self.wander_m += -self.wander_m * STEP_S / WANDER_S + jolt_m
        if self.driven_m > self.swerve_at_m + SWERVE_M:
            self.swerve_at_m += SWERVE_EVERY_M * self.rng.uniform(0.7, 1.3)
            self.swerve_side = int(self.rng.choice([-1, 1]))
        if self.recovery and self.driven_m > self.swerve_at_m:
            return self.swerve_side * (half_width_m - SWERVE_CLEARANCE_M)
        room_m = half_width_m - SWERVE_CLEARANCE_M
        return min(max(self.lane_m + self.wander_m, -room_m), room_m)

    def _keyed(self, steering: float, intention: float) -> float:
        """Tap a key whenever the wheel has fallen behind what was meant."""
        self.owed = min(max(self.owed + (intention - steering) * STEP_S, -0.1), 0.1)
        if abs(self.owed) > 0.015:
            self.key = 1 if self.owed > 0 else -1
        if self.key * (steering - intention) > 0.15:
            self.key = 0
        if self.key:
            return min(max(steering + self.key * KEY_PRESS_PER_S * STEP_S, -1), 1)
        return math.copysign(max(abs(steering) - KEY_RETURN_PER_S * STEP_S, 0), steering) + 0.0
