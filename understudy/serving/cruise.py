"""Hold a speed with the throttle."""

import math

from understudy import car

GAIN_PER_MPH = 0.15  # stable at 5 Hz with 150 ms of delay
GAIN_PER_MPH_S = 0.05
THROTTLE_PER_MPH = 0.01  # about what drag takes on the flat
CORNERING_MPS2 = 3.5  # a third of the tyres' grip
BRAKE_SHARE = 0.1  # the brakes are far stronger than the engine
COAST = 0.15  # lift off, and brake only past this much "negative throttle"
BRAKE_FLOOR_MPH = car.BRAKE_LATCH_MPH + 3
STUCK_MPH, STUCK_S, RELEASE_S, RELEASE_THROTTLE = 0.3, 0.7, 0.1, -0.01
MAX_STEP_S = 0.5  # a longer silence is a pause, in which the car was not ours to control


class Cruise:
    """A PI controller for one car. It works in seconds, so the frame rate does not matter."""

    def __init__(self) -> None:
        self.integral = 0.0
        self.stuck_s = 0.0
        self.last_s: float | None = None

    def throttle(self, set_mph: float, speed_mph: float, steering: float, now_s: float) -> float:
        """From -1 (brake) to 1."""
        step_s = 0.0 if self.last_s is None else min(max(now_s - self.last_s, 0), MAX_STEP_S)
        self.last_s = now_s
        curvature = max(abs(float(car.curvature_of(steering))), 1e-6)
        target_mph = min(set_mph, math.sqrt(CORNERING_MPS2 / curvature) / car.MPS_PER_MPH)
        error_mph = target_mph - speed_mph
        wanted = THROTTLE_PER_MPH * target_mph + GAIN_PER_MPH * error_mph + self.integral
        can_brake = speed_mph > BRAKE_FLOOR_MPH
        saturated = wanted >= 1 if error_mph > 0 else wanted <= (-1 if can_brake else 0)
        if not saturated:
            self.integral += GAIN_PER_MPH_S * error_mph * step_s

        # A brake applied through 5 mph stays on until a negative throttle clears it. Ours is too brief
        # and too weak to reverse the car. A frame counts as 10 ms or more, for clients faster than real time.
        self.stuck_s = self.stuck_s + max(step_s, 0.01) if speed_mph < STUCK_MPH and wanted > 0 else 0
        if self.stuck_s > STUCK_S:
            if self.stuck_s > STUCK_S + RELEASE_S:
                self.stuck_s = 0
            return RELEASE_THROTTLE

        if wanted < -COAST and can_brake:
            return max(wanted + COAST, -1) * BRAKE_SHARE
        return min(max(wanted, 0.0), 1.0)
