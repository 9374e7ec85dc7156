"""The practice car, with the real one's size, power, grip and latching brake."""

import cmath
import math
from dataclasses import dataclass

from understudy.car import BRAKE_LATCH_MPH, FULL_LOCK_RAD, MPS_PER_MPH, STEERING_LAG_S, WHEELBASE_M
from understudy.practice.tracks import Track

STEP_S = 0.02
GRAVITY_MPS2 = 9.81  # and so the limit of braking
GRIP_MPS2 = 15.0  # in bends: real recordings show no sliding at 12 m/s^2 and more
TOP_MPS = 30.19 * MPS_PER_MPH
ENGINE_MPS2, REVERSE_MPS2, BRAKE_MPS2 = 5.0, 1.7, 230.0  # each at full pedal, before the limit of grip
DRAG_PER_S = 0.1


@dataclass
class Vehicle:
    track: Track
    axle: complex = 0j  # the rear one
    facing: complex = 1 + 0j
    speed_mps: float = 0.0  # negative in reverse
    steering: float = 0.0
    throttle: float = 0.0
    brake: float = 0.0
    curvature: float = 0.0

    @property
    def speed_mph(self) -> float:
        return abs(self.speed_mps) / MPS_PER_MPH

    @property
    def middle(self) -> complex:
        return self.axle + self.facing * WHEELBASE_M / 2

    def place(self, index: int) -> None:
        """Put the car on the centre line."""
        self.axle, self.facing = self.track.points[index], self.track.directions[index]

    def step(self) -> None:
        push_mps2 = ENGINE_MPS2 * max(self.throttle, 0)
        # The latch: at low speed, only a negative throttle takes the brake off.
        if self.speed_mph > BRAKE_LATCH_MPH and self.speed_mps > 0:
            self.brake = max(-self.throttle, 0)
        elif self.throttle < 0:
            self.brake, push_mps2 = 0, REVERSE_MPS2 * self.throttle
        push_mps2 -= DRAG_PER_S * self.speed_mps + GRAVITY_MPS2 * self.track.slope(self.middle, self.facing)
        speed_mps = self.speed_mps + push_mps2 * STEP_S
        braked_mps = min(BRAKE_MPS2 * self.brake, GRAVITY_MPS2) * STEP_S
        self.speed_mps = math.copysign(min(max(abs(speed_mps) - braked_mps, 0), TOP_MPS), speed_mps)

        grip = GRIP_MPS2 / max(self.speed_mps**2, 1e-6)
        wanted = min(max(math.tan(self.steering * FULL_LOCK_RAD) / WHEELBASE_M, -grip), grip)
        self.curvature += (wanted - self.curvature) * STEP_S / STEERING_LAG_S
        step_m = self.speed_mps * STEP_S
        half_turn = cmath.exp(0.5j * self.curvature * step_m)
        self.axle += self.facing * half_turn * step_m
        self.facing *= half_turn**2
