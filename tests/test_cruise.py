from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from understudy.car import MPS_PER_MPH
from understudy.practice.vehicle import STEP_S, Vehicle
from understudy.serving.cruise import Cruise, bend_speed_mph


def speeds_mph(set_mph=20, rate_hz=10, delay_s=0.0, slope=lambda time_s: 0, in_flight=1, **state):
    """Forty seconds of the practice car's signed speed, at each physics step."""
    vehicle, cruise = Vehicle(SimpleNamespace(slope=lambda *_: slope(len(speeds) * STEP_S)), **state), Cruise()
    speeds, pending, throttle = [], deque(maxlen=round(delay_s / STEP_S) + 1), 0
    for step in range(2000):
        if step % round(1 / rate_hz / STEP_S) == 0:
            for repeat in range(in_flight):  # a frame's messages hold the same values, and the last reply wins
                throttle = cruise.throttle(set_mph, vehicle.speed_mph, step * STEP_S + repeat / 1000)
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
    assert 10 < speeds_mph(bend_speed_mph(0.6))[-1] < 15


@pytest.mark.parametrize(("rate_hz", "in_flight"), [(10, 1), (5, 2), (5, 3), (50, 2)])
def test_it_frees_a_latched_brake_without_reversing(rate_hz, in_flight):
    speeds = speeds_mph(rate_hz=rate_hz, in_flight=in_flight, brake=1.0)
    assert not speeds[:20].any() and speeds.min() > -0.05 and speeds[400] > 18


def test_slowing_to_a_crawl_or_a_stop_never_latches_or_reverses():
    assert speeds_mph(3, rate_hz=5, delay_s=0.15, speed_mps=13)[-1] == pytest.approx(3, abs=0.3)
    speeds = speeds_mph(0, speed_mps=13)
    assert speeds.min() > -1.5 and abs(speeds[-1]) < 0.1


LINKS = pytest.mark.parametrize("link", [{}, {"rate_hz": 50}, {"rate_hz": 5, "delay_s": 0.15, "in_flight": 2}])


@LINKS
@pytest.mark.parametrize("slope", [0.05, 0.15, 0.3, -0.05, -0.12])
def test_a_set_speed_of_zero_holds_it_on_a_hill(slope, link):
    speeds = speeds_mph(0, slope=lambda _: slope, **link)
    assert np.abs(speeds).max() < 9 and np.abs(speeds[1000:]).mean() < 0.5


@LINKS
@pytest.mark.parametrize(("set_mph", "start_mps"), [(5, -4), (9, -6), (20, -3), (20, -11)])
def test_a_car_that_rolls_backwards_is_brought_forwards(set_mph, start_mps, link):
    speeds = speeds_mph(set_mph, slope=lambda _: 0.15, speed_mps=start_mps, **link)
    assert speeds.min() > start_mps / MPS_PER_MPH - 5 and np.abs(speeds[1200:] - set_mph).max() < 1


@LINKS
@pytest.mark.parametrize("set_mph", [6, 12, 20])
def test_rolling_hills_are_not_taken_for_rolling_backwards(set_mph, link):
    speeds = speeds_mph(set_mph, slope=lambda time_s: 0.12 * np.sin(time_s * set_mph / 15), **link)
    assert speeds[100:].min() > 0 and speeds.max() < max(set_mph + 4, 11)
