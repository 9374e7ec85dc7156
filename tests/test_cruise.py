from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from understudy.car import MPS_PER_MPH
from understudy.practice.vehicle import STEP_S, Vehicle
from understudy.serving.cruise import Cruise


def speeds_mph(set_mph=20, rate_hz=10, delay_s=0.0, slope=lambda time_s: 0, steering=0.0, **state):
    """Forty seconds of the practice car's signed speed, at each physics step."""
    vehicle, cruise = Vehicle(SimpleNamespace(slope=lambda *_: slope(len(speeds) * STEP_S)), **state), Cruise()
    speeds, pending, throttle = [], deque(maxlen=round(delay_s / STEP_S) + 1), 0
    for step in range(2000):
        if step % round(1 / rate_hz / STEP_S) == 0:
            throttle = cruise.throttle(set_mph, vehicle.speed_mph, steering, step * STEP_S)
        pending.append(throttle)
        vehicle.throttle = pending[0]
        vehicle.step()
        speeds.append(vehicle.speed_mps / MPS_PER_MPH)
    return np.array(speeds)


@pytest.mark.parametrize(("rate_hz", "delay_s"), [(50, 0), (10, 0), (5, 0.15)])
@pytest.mark.parametrize("set_mph", [4, 9, 20, 28])
def test_it_holds_the_speed_at_any_frame_rate(set_mph, rate_hz, delay_s):
    speeds = speeds_mph(set_mph, rate_hz, delay_s)
    assert np.abs(speeds[600:] - set_mph).max() < 0.3
    assert speeds.max() < set_mph + 2 and speeds.min() >= 0


@pytest.mark.parametrize("slope", [0.2, -0.2])
def test_it_holds_the_speed_on_hills(slope):
    assert np.abs(speeds_mph(slope=lambda _: slope, rate_hz=5, delay_s=0.15)[1000:] - 20).max() < 2


def test_a_hill_that_is_too_steep_does_not_wind_it_up():
    speeds = speeds_mph(25, slope=lambda time_s: 0.42 * (time_s < 25))
    assert speeds[1200] < 21 and speeds.max() < 27


def test_it_eases_off_in_a_bend():
    assert 10 < speeds_mph(30, steering=0.6)[-1] < 15


def test_it_frees_a_latched_brake_without_reversing():
    speeds = speeds_mph(brake=1.0)
    assert not speeds[:30].any() and speeds.min() > -0.05 and speeds[400] > 18


def test_slowing_to_a_crawl_or_a_stop_never_latches_or_reverses():
    assert speeds_mph(3, rate_hz=5, delay_s=0.15, speed_mps=13)[-1] == pytest.approx(3, abs=0.3)
    speeds = speeds_mph(0, speed_mps=13)
    assert speeds.min() >= 0 and speeds[-1] < 0.5
