"""Which way the car rolls. The simulator's speed has no sign, so it must be told from how the throttle acts."""

import math
from collections import deque
from typing import NamedTuple

from understudy import car

ENGINE_MPS2, REVERSE_MPS2, DRAG_PER_S = 5.0, 1.7, 0.1  # about, at full pedal
BRAKE_MPS2 = 9.0  # at the least
LATCH_MPS = car.BRAKE_LATCH_MPH * car.MPS_PER_MPH
LONGEST_DELAY_S = 0.2  # before a reply acts
STEEPEST_MPS2 = 4.5  # the pull of a hill
SLOPE_MEMORY_S = 2.0
SHORTEST_STEP_S, LONGEST_STEP_S = 0.09, 2  # over less, a change of speed is mostly jitter; after more, start afresh
HEAD_START, DECISIVE, CRASH_SURPRISE = 1.0, 6.0, 30.0  # amounts of surprise, in (m/s^2)^2 s


class Guess(NamedTuple):
    speed_mps: float  # negative backwards
    pull_mps2: float  # what the hill must be adding, if the guess is right
    surprise: float  # how badly it has foretold the speeds so far


def _push_mps2(throttle: float, speed_mps: float) -> float:
    if throttle >= 0:
        return ENGINE_MPS2 * throttle
    return throttle * (BRAKE_MPS2 if speed_mps > LATCH_MPS else REVERSE_MPS2)


def _followed(guess: Guess, speed_mps: float, throttles: list[float], step_s: float) -> Guess:
    """The guess, if the next signed speed is this one. Any of `throttles` may have been in force."""
    pushed_mps2 = (speed_mps - guess.speed_mps) / step_s + DRAG_PER_S * guess.speed_mps - guess.pull_mps2
    least_mps2, most_mps2 = (_push_mps2(pick(throttles), guess.speed_mps) for pick in (min, max))
    if least_mps2 < 0 and guess.speed_mps > LATCH_MPS and speed_mps >= 0:
        least_mps2 = -math.inf  # brakes may be far stronger
    missed_mps2 = pushed_mps2 - min(max(pushed_mps2, least_mps2), most_mps2)
    pull_mps2 = guess.pull_mps2 + missed_mps2 * (1 - math.exp(-step_s / SLOPE_MEMORY_S))
    return Guess(
        speed_mps, min(max(pull_mps2, -STEEPEST_MPS2), STEEPEST_MPS2), guess.surprise + missed_mps2**2 * step_s
    )


class Direction:
    """Follows two guesses, forwards and backwards. Either may turn into the other, most easily near a standstill."""

    def __init__(self) -> None:
        self.guesses: list[Guess] = []
        self.guessed_s = 0.0
        self.sent: deque[tuple[float, float]] = deque([(-math.inf, 0.0)], maxlen=200)  # times and throttles

    def sign(self, speed_mph: float, now_s: float) -> int:
        """1 for forwards and -1 for backwards."""
        speeds_mps, step_s = [sign * speed_mph * car.MPS_PER_MPH for sign in (1, -1)], now_s - self.guessed_s
        if not self.guesses or not 0 <= step_s < LONGEST_STEP_S:
            self._start_afresh(speeds_mps, now_s)
        elif step_s >= SHORTEST_STEP_S:
            self._follow(speeds_mps, now_s)
        forwards, backwards = self.guesses
        return 1 if forwards.surprise <= backwards.surprise else -1

    def _start_afresh(self, speeds_mps: list[float], now_s: float) -> None:
        self.guesses, self.guessed_s = [Guess(speeds_mps[0], 0, 0), Guess(speeds_mps[1], 0, HEAD_START)], now_s

    def _follow(self, speeds_mps: list[float], now_s: float) -> None:
        while len(self.sent) > 1 and self.sent[1][0] <= self.guessed_s - LONGEST_DELAY_S:
            self.sent.popleft()
        step = [throttle for _, throttle in self.sent], now_s - self.guessed_s
        ways = ([_followed(guess, speed_mps, *step) for guess in self.guesses] for speed_mps in speeds_mps)
        forwards, backwards = (min(way, key=lambda guess: guess.surprise) for way in ways)
        if (least := min(forwards.surprise, backwards.surprise)) > CRASH_SURPRISE:
            return self._start_afresh(speeds_mps, now_s)
        # A wrong "backwards" would mean full throttle. So forwards is never ruled out, and backwards can be:
        # else a crest, where the car speeds up as the throttle closes, would pass for it.
        behind = backwards.surprise - least
        self.guesses = [
            forwards._replace(surprise=min(forwards.surprise - least, DECISIVE)),
            backwards._replace(surprise=behind if behind < DECISIVE else math.inf),
        ]
        self.guessed_s = now_s

    def note(self, throttle: float, now_s: float) -> None:
        self.sent.append((now_s, throttle))
