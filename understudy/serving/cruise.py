"""Hold a speed with the throttle."""

import math

from understudy import car
from understudy.serving import direction

GAIN_PER_MPH = 0.15  # stable at 5 Hz with 150 ms of delay
GAIN_PER_MPH_S = 0.05
THROTTLE_PER_MPH = 0.01  # about what drag takes on the flat
CORNERING_MPS2 = 3.5  # for a model that gives no path, and so is slowed only once it is in the bend
BRAKE_SHARE = 0.1  # the brakes are far stronger than the engine
COAST = 0.15  # lift off, and brake only past this much "negative throttle"
BRAKE_FLOOR_MPH = car.BRAKE_LATCH_MPH + 3
STUCK_MPH, STUCK_S, RELEASE_THROTTLE = 0.3, 0.7, -0.01
RELEASE_S, RELEASE_REPLIES = 0.1, 4  # of replies that arrive within one frame, the car obeys only the last
MAX_STEP_S = 0.5  # a longer silence is a pause, in which the car was not ours to control


def bend_speed_mph(steering: float) -> float:
    return math.sqrt(CORNERING_MPS2 / max(abs(float(car.curvature_of(steering))), 1e-6)) / car.MPS_PER_MPH


class Cruise:
    """A PI controller for one car. It works in seconds, so the frame rate does not matter."""

    def __init__(self) -> None:
        self.direction = direction.Direction()
        self.integral = self.stuck_s = 0.0
        self.released = 0
        self.last_s: float | None = None

    def throttle(self, target_mph: float, speed_mph: float, now_s: float) -> float:
        """From -1 (brake) to 1. `speed_mph` is as the simulator gives it, with no sign."""
        step_s = 0.0 if self.last_s is None else min(max(now_s - self.last_s, 0), MAX_STEP_S)
        self.last_s = now_s
        throttle = self._for_signed_speed(target_mph, speed_mph * self.direction.sign(speed_mph, now_s), step_s)
        self.direction.note(throttle, now_s)
        return throttle

    def _for_signed_speed(self, target_mph: float, speed_mph: float, step_s: float) -> float:
        error_mph = target_mph - speed_mph
        wanted = THROTTLE_PER_MPH * target_mph + GAIN_PER_MPH * error_mph + self.integral
        can_brake = speed_mph > BRAKE_FLOOR_MPH
        # Under the latch's speed, a negative throttle is a weak reverse gear. It holds a slow car on a hill.
        can_reverse = target_mph < car.BRAKE_LATCH_MPH and speed_mph < car.BRAKE_LATCH_MPH
        saturated = wanted >= 1 if error_mph > 0 else wanted <= (-1 if can_brake or can_reverse else 0)
        if not saturated:
            self.integral += GAIN_PER_MPH_S * error_mph * step_s
        if self._frees_brake(abs(speed_mph) < STUCK_MPH < target_mph and wanted > 0, step_s):
            return RELEASE_THROTTLE
        if wanted < -COAST and can_brake:
            excess = -wanted - COAST
            return -min(BRAKE_SHARE * max(excess, excess**3), 1)  # harder, if that has not been enough
        if wanted < 0 and can_reverse:
            return max(wanted * direction.ENGINE_MPS2 / direction.REVERSE_MPS2, -1)
        return min(max(wanted, 0.0), 1.0)

    def _frees_brake(self, stuck: bool, step_s: float) -> bool:
        """A brake applied through 5 mph stays on until a negative throttle clears it. Ours is too weak to reverse."""
        self.stuck_s = self.stuck_s + max(step_s, 0.01) if stuck else 0  # 10 ms, for clients faster than real time
        self.released = self.released + 1 if self.stuck_s > STUCK_S else 0
        if self.stuck_s > STUCK_S + RELEASE_S and self.released > RELEASE_REPLIES:
            self.stuck_s = self.released = 0
        return self.released > 0
