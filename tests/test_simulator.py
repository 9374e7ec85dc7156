import json
import re
import shutil

import numpy as np
import pytest
from conftest import ROOT, call, refusal, run, serving

import data_utils
import simulator
from understudy import car, frames
from understudy.practice import scenery
from understudy.practice.client import Controls
from understudy.practice.tracks import DESIGNS, Track
from understudy.practice.vehicle import Vehicle


def test_a_recording_has_the_real_format(laps):
    first = (laps / "driving_log.csv").read_text(encoding="utf-8").splitlines()[0]
    image = re.escape(str(laps / "IMG")) + r".{}_\d{{4}}(_\d\d){{5}}_\d{{3}}\.jpg"
    assert re.fullmatch(",".join([*map(image.format, ["center", "left", "right"]), *[r"[-\d.E]+"] * 4]), first)
    recording = data_utils.load([laps])
    rows = recording.rows
    assert not recording.dropped and rows["right"].notna().all()
    assert rows["time_s"].diff().dropna().between(0.07, 0.125).all()
    assert (rows["steering"] == 0).mean() > 0.2  # a keyboard's taps


def test_a_recorded_lap_closes_by_dead_reckoning(laps):
    along_m, heading, _ = car.dead_reckon(data_utils.load([laps]).rows)
    assert along_m[-1] == pytest.approx(600, rel=0.02) and heading[-1] == pytest.approx(-2 * np.pi, rel=0.1)


def test_laps_are_added_to_practice_and_never_to_a_real_recording(copy):
    assert "real recording" in refusal(simulator, "record", copy)
    for _ in range(2):
        call(simulator, "record", "twice", "--laps", 0.05, "--recovery")
    first, second = np.split(data_utils.read_log("twice/driving_log.csv").to_numpy(), 2)
    assert np.array_equal(first[:, 3:7], second[:, 3:7]) and first[-1, 0] < second[0, 0]
    shutil.rmtree("twice")


@pytest.mark.parametrize("name", DESIGNS)
def test_tracks_are_closed_seeded_and_as_tight_as_designed(name):
    track = Track(name)
    assert np.array_equal(track.points, Track(name).points) and not np.allclose(track.points, Track(name, 1).points)
    assert np.abs(track.points - np.roll(track.points, 1)).max() < 0.51
    assert 1 <= 1 / np.abs(track.curvatures).max() / track.design.tightest_m < 1.3


def test_the_horizon_is_where_the_real_cameras_have_it():
    world = scenery.Scenery(Track("meadow"))
    world.trees, world.tree_feet_m = world.trees[:0], world.tree_feet_m[:0]
    for pitch_deg, row in [(scenery.RECORDING_PITCH_DEG, 61.5), (scenery.DRIVING_PITCH_DEG, 57.6)]:
        frame = world.frame(world.track.points[0], world.track.directions[0], pitch_deg=pitch_deg)
        assert (frame == world.sky).all(axis=2)[:, 160].sum() == pytest.approx(row + 1.5, abs=1)  # sight ends at 120 m


def test_the_car_has_a_latching_brake_and_a_limit_of_grip():
    vehicle = Vehicle(Track("meadow"), speed_mps=13, steering=1)

    def hold(throttle, steps):
        vehicle.throttle = throttle
        for _ in range(steps):
            vehicle.step()

    hold(1, 50)
    assert vehicle.curvature * vehicle.speed_mps**2 == pytest.approx(15, rel=0.02)
    while vehicle.speed_mph > 5:
        hold(-1, 1)
    hold(1, 100)
    assert vehicle.speed_mph == 0
    hold(-0.01, 1)
    hold(1, 100)
    assert vehicle.speed_mph > 15


def test_never_steering_departs_and_never_moving_stalls():
    assert simulator.drive(lambda *_, **__: Controls(0, 0.3), simulator.Course(laps=0.3))["departures"] >= 2
    assert simulator.drive(lambda *_, **__: Controls(0, 0), simulator.Course())["stalled"]


def test_the_first_run_model_laps_repeatably_in_english_and_german(server, capsys):
    english = json.loads(run("simulator.py", "drive", "--port", server.port, "--json")[0])
    assert (english["laps"], english["departures"], english["stalled"]) == (1, 0, False)
    assert english["km"] == pytest.approx(0.6, abs=0.01) and english["mean_mph"] == pytest.approx(19.5, abs=0.7)
    call(simulator, "drive", "--port", server.port, "--json", "--locale", "de-DE")
    assert json.loads(capsys.readouterr().out) == english


def test_it_laps_at_30_mph_and_at_5_hz_with_delay(trained, server, capsys):
    with serving(trained, "--speed", 30) as fast:
        call(simulator, "drive", "--port", fast.port, "--json")
    result = json.loads(capsys.readouterr().out)
    assert (result["laps"], result["departures"]) == (1, 0) and result["max_mph"] > 29
    call(simulator, "drive", "--port", server.port, "--rate", 5, "--delay", 150)
    assert re.search(r"Lap time: 6\d\.\d s.\nDepartures from the road: 0.", capsys.readouterr().out)


def test_it_shares_no_reprojection_code():
    for path in (ROOT / "understudy" / "practice").glob("*.py"):
        assert not re.search(r"import .*(geometry|road)|(geometry|road\S*) import", path.read_text(encoding="utf-8"))
    assert frames.decode(frames.encode(np.full((160, 320, 3), (200, 0, 0), np.uint8)))[0, 0].argmax() == 0
