"""Made-up worlds, the road reader, lanes and the controller."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import call, run, serving, train
from hypothesis import given, settings
from hypothesis import strategies as st

import data_utils
import simulator
from understudy import car, frames, geometry
from understudy.model_files import driver
from understudy.practice.tracks import Track
from understudy.recipes import DEFAULT, ROAD_INPUT
from understudy.road import controller, reader, shape
from understudy.road.worlds import route
from understudy.road.worlds.chance import Chance


def on_circle(curvature):
    return curvature * shape.RANGES_M**2 / 2


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_a_made_up_roads_labels_lie_on_its_centre_line(seed):
    chance = Chance(seed)
    cars = route.place_cars(course := route.make(chance), 8, chance)
    road, line = route.road_ahead(course, cars), course.beside(0)
    fine = np.stack([np.interp(np.arange(0, len(line), 0.05), np.arange(len(line)), axis) for axis in line.T], axis=1)
    for axle, (right, _, ahead), centre_m, offset_m in zip(*cars, road.centre_m, road.offset_m, strict=True):
        ranges_m, sideways_m = np.linalg.norm(fine - axle, axis=1), (fine - axle) @ right
        for range_m, label_m in zip(shape.RANGES_M, centre_m, strict=True):
            if ranges_m.min() + 1.5 < range_m and np.isfinite(label_m):
                assert np.hypot(ranges_m - range_m, sideways_m - label_m).min() < 0.15
        gap_m = np.linalg.norm((fine - axle - geometry.CAMERA_AHEAD_M * ahead)[:, :2], axis=1).min()
        assert abs(offset_m) == pytest.approx(gap_m, abs=0.1)


def test_pretraining_draws_the_road_where_its_labels_say_and_writes_weights():
    pytest.importorskip("moderngl")
    out, _ = run("pretrain.py", "--pictures", 1, "--samples", 512, "--out", "out", "--precision", "float32")
    assert "Median errors in unseen worlds" in out and {path.name for path in Path("out").iterdir()} == {
        "pretrained.h5",
        "rehearsal.npz",
    }
    page = np.load(min(Path("pretraining").glob("*.npy")))
    road = shape.Road.of(page["road"])

    def drawn_as_road(beside_m):
        places = shape.points(road.centre_m)[:, 1] + 1j * beside_m
        u, v = geometry.to_pixels(places, np.radians(8.4)).T
        rows, columns = (v - ROAD_INPUT.crop[0]) / 96 * 24, u / 320 * 48
        shown = (rows >= 0) & (rows < 24) & (columns >= 0) & (columns < 48)
        return page["mask"][shown, rows[shown].astype(int), columns[shown].astype(int)].mean() / 255

    for side in (-1, 1):
        edge_m = side * road.half_width_m[:, 1]
        assert drawn_as_road(edge_m - side * 1.5) > 0.85 and drawn_as_road(edge_m + side * 1.5) < 0.2


@given(st.floats(-0.08, 0.08), st.floats(0, 40))
def test_the_controller_follows_a_circle_at_any_speed(curvature, speed_mph):
    assert controller.steering(on_circle(curvature), speed_mph) == pytest.approx(car.steering_of(curvature), abs=1e-6)


def test_the_lookahead_follows_the_speed_and_braking_comes_before_the_bend():
    beside = np.ones(len(shape.RANGES_M))
    assert controller.steering(beside, 10) > 2 * controller.steering(beside, 20) > 2.5 * controller.steering(beside, 30)
    assert controller.safe_speed_mph(beside, 20) > 100  # being off the line is no bend
    in_bend_mph = controller.safe_speed_mph(on_circle(0.09), 30)
    assert (in_bend_mph * car.MPS_PER_MPH) ** 2 * 0.09 == pytest.approx(controller.CORNERING_MPS2, rel=0.05)
    coming = 0.06 * np.maximum(shape.RANGES_M - 9, 0) ** 2
    assert controller.steering(coming, 20) == pytest.approx(0, abs=0.01) and controller.safe_speed_mph(coming, 30) < 27


@pytest.fixture(scope="module")
def right_lane(tmp_path_factory):
    """Half a lap of hairpins, and the true offset of the rear axle on each row."""
    folder, course = tmp_path_factory.mktemp("lane"), simulator.Course("hairpins", laps=0.5)
    call(simulator, "record", folder, "--track", "hairpins", "--laps", 0.5, "--lane", "right")
    track, moments = Track("hairpins"), simulator.driven_by_hand(course, False, False, "right")
    return folder, np.array([track.locate(moment.axle)[1] for moment in moments])


def test_the_reader_finds_the_cars_place_and_lane(right_lane):
    reading = reader.read(data_utils.load(right_lane[0]))
    assert np.median(np.abs(reading.rows["offset_m"] - right_lane[1])) < 0.25
    assert reading.rows["half_width_m"].median() == pytest.approx(3.8, abs=0.4)
    assert reading.lane == pytest.approx(0.5, abs=0.15) and reading.spacing_m == pytest.approx(1.63, rel=0.15)


def test_the_default_keeps_the_drivers_lane(right_lane, capsys):
    assert train(right_lane[0], "--samples", 4000)["lane"] > 0.35
    assert "keeps to the right lane" in capsys.readouterr().out
    with serving("model.h5") as process:
        call(simulator, "drive", "--port", process.port, "--track", "hairpins", "--laps", 0.7, "--json")
    result = json.loads(capsys.readouterr().out)
    assert result["departures"] == 0 and result["right_share"] > 0.98
    # On made-up roads too, which it has only rehearsed.
    road = driver.load(Path("model.h5")).see(driver.probes.frames()).road
    assert np.median((road.path_m - road.centre_m) / road.half_width_m) > 0.3


def test_labels_lead_back_to_the_middle_where_the_driver_swerved():
    simulator.record(Path("swerves"), simulator.Course(laps=0.4), recovery=True)
    recording = data_utils.load("swerves")
    offsets_m = (reading := reader.read(recording)).rows["offset_m"].to_numpy()
    heading_out = (np.abs(offsets_m) > 1.2) & (np.gradient(np.abs(offsets_m)) > 0.03)
    steering = data_utils.labels(recording, DEFAULT, reading).steering
    assert reading.lane == 0 and heading_out.sum() > 8 and (steering * offsets_m < 0)[heading_out].all()


def test_a_crash_teaches_nothing_and_is_reported(copy, capsys):
    table = data_utils.read_log(copy / "driving_log.csv").drop(columns="line")
    table.loc[150:160, ["speed", "brake"]] = 3, 0
    table.loc[145:150, "brake"] = 0
    table.to_csv(copy / "driving_log.csv", index=False)
    weights = data_utils.labels(data_utils.load(copy), DEFAULT).weights
    assert not weights[143:162].any() and weights[100:130].all()
    call(data_utils, copy)
    assert "a crash at" in capsys.readouterr().out


def test_where_there_is_no_road_it_says_so_and_follows_the_driver(copy, capsys):
    rng = np.random.default_rng(0)
    for image in (copy / "IMG").iterdir():
        image.write_bytes(frames.encode(rng.integers(256, size=(8, 16, 3), dtype=np.uint8).repeat(20, 0).repeat(20, 1)))
    recording = data_utils.load(shutil.copytree(copy, "blocks"))
    taught = data_utils.labels(recording, DEFAULT)
    own = data_utils.labels(
        recording, dataclasses.replace(DEFAULT, views=dataclasses.replace(DEFAULT.views, read_road=False))
    )
    np.testing.assert_allclose(taught.steering, own.steering, atol=0.01)
    assert not taught.lines.may_mirror.any()
    call(data_utils, copy)
    assert "road cannot be found" in capsys.readouterr().out
