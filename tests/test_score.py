import json
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
from conftest import call, run

import data_utils
import score
from understudy import car, frames
from understudy.scoring import closed_loop
from understudy.scoring.closed_loop import Conditions


@pytest.fixture(scope="module")
def rows(other_laps):
    return data_utils.load([other_laps]).rows


def replay(steering):
    angles = iter(steering)
    return lambda _: [next(angles)]


def circling(rows, steering):
    """100 rows at 10 m/s and 10 Hz."""
    return rows[20:120].assign(steering=steering, speed=10 / car.MPS_PER_MPH, time_s=np.arange(100) / 10)


def test_a_short_run_has_really_learnt_to_steer(trained, other_laps):
    out, _ = run("score.py", trained, "--data", other_laps, "--json")
    (result,) = json.loads(out)
    assert (result["model"], result["interventions"], result["autonomy"]) == (str(trained), 0, 1)
    assert result["km"] == pytest.approx(0.3, abs=0.01) and result["rms_m"] < 0.7
    assert result["never_steers"]["interventions"] >= 8
    assert max(result["open_loop_rmse"].values()) < 0.1


def test_repeating_the_driver_stays_on_the_path(rows):
    trace = closed_loop.drive(replay(closed_loop.drivable(rows)["steering"]), rows)
    assert trace["offset_m"].abs().max() < 1e-6


def test_never_steering_leaves_a_circle_where_geometry_says(rows):
    result = closed_loop.summarise(closed_loop.drive(None, circling(rows, car.steering_of(1 / 50))))
    # The gap is s^2 / 2R, so it passes 2 m after 14.1 m: on every 15th step of a metre.
    assert [round(1000 * place["km"]) for place in result["places"]] == [15, 30, 45, 60, 75, 90]
    assert {place["side"] for place in result["places"]} == {"left"}
    assert result["autonomy"] == 0 and result["bend_offset_m"] < -0.5


def test_autonomy_charges_six_seconds(rows):
    result = closed_loop.summarise(closed_loop.drive(None, circling(rows, car.steering_of(1 / 1000))))
    assert (result["interventions"], result["autonomy"]) == (1, pytest.approx(1 - 6 / 9.9))


def test_a_gap_in_time_puts_the_car_back_for_free(rows):
    pieces = circling(rows, car.steering_of(1 / 50)).assign(stretch=np.arange(100) // 10)
    assert not closed_loop.drive(None, pieces)["intervened"].any()


def test_delay_and_rate_act_on_the_steering(rows):
    straight, step = circling(rows, 0.0), [0] * 5 + [0.1] * 95
    prompt, late = (closed_loop.drive(replay(step), straight, Conditions(delay_s)) for delay_s in (0, 0.3))
    np.testing.assert_allclose(late["offset_m"][3:18], prompt["offset_m"][:15], atol=1e-6)
    slow = closed_loop.drive(replay(np.arange(100) / 1000), straight, Conditions(rate_hz=2))
    assert slow["predicted"].nunique() == 20


def test_darkness_and_shadows_reach_the_model(rows):
    def brightness(conditions):
        seen = []
        closed_loop.drive(lambda batch: seen.append(batch.mean()) or [0], circling(rows, 0.0), conditions)
        return np.mean(seen)

    plain = brightness(Conditions())
    assert brightness(Conditions(darkness=0.75)) == pytest.approx(plain / 4, abs=1)
    assert brightness(Conditions(shadows=True)) < 0.95 * plain


def test_the_table_shows_the_baseline_and_each_intervention(trained, other_laps, capsys):
    call(score, trained, "--data", other_laps, "--delay", 1500, "--video")
    out = capsys.readouterr().out
    assert "never steers" in out and "autonomy" in out and "drifted" in out and "center_" in out
    video = imageio_ffmpeg.read_frames("score.mp4")
    assert next(video)["size"] == (640, 320)
    corners = np.array([np.frombuffer(frame, np.uint8)[:3] for frame in video], int)
    assert 0 < (corners[:, 0] > corners[:, 2] + 100).mean() < 1


def test_scoring_on_the_training_laps_is_pointed_out(first_run, trained, caplog, monkeypatch):
    monkeypatch.setattr(score, "score", lambda *_: {**dict.fromkeys(score.COLUMNS)})
    call(score, trained, "--data", first_run[0] / "practice", "--json")
    assert "trained on this recording" in caplog.text


def test_without_times_there_are_open_loop_errors_and_the_reason(trained, rows, capsys):
    Path("renamed/IMG").mkdir(parents=True)
    for i, path in enumerate(rows["center"]):
        Path(f"renamed/IMG/{i}.jpg").write_bytes(frames.encode(frames.read(path)))
    table = pd.DataFrame({"center": [f"{i}.jpg" for i in range(len(rows))]}).join(
        rows[["steering", "throttle", "brake", "speed"]]
    )
    table.to_csv("renamed/driving_log.csv", index=False)
    call(score, trained, "--data", "renamed", "--json")
    (result,) = json.loads(capsys.readouterr().out)
    assert result["interventions"] is None and "times in the image names" in result["reason"]
    assert result["open_loop_rmse"]["center"] < 0.1 and result["open_loop_rmse"]["left"] is None
