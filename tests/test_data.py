import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import call, refusal
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import data_utils
from understudy import car
from understudy.recipes import RECIPES


def centres(folder):
    return sorted((folder / "IMG").glob("center*"))


def test_bad_images_cost_only_their_rows(copy):
    images, total = centres(copy), len(centres(copy))
    images[3].unlink()
    images[10].write_bytes(images[10].read_bytes()[:2000])
    images[20].write_bytes(b"not a picture")
    images[25].write_bytes(images[25].read_bytes()[:1000] + bytes(4096) + images[25].read_bytes()[-500:])
    Image.new("RGB", (640, 320)).save(images[30])
    images[40].with_name(images[40].name.replace("center", "left")).unlink()
    before = {path: path.read_bytes() for path in copy.rglob("*.*")}

    recording = data_utils.load([copy])
    faults = {"missing": 1, "cut short": 1, "corrupt": 2, "not 320x160": 1}
    assert recording.dropped == {f"centre image {fault}": count for fault, count in faults.items()}
    assert len(recording.rows) == total - 5
    assert recording.rows["left"].isna().sum() == 1
    assert {path: path.read_bytes() for path in copy.rglob("*.*")} == before


def test_deleting_frames_by_hand_ends_a_stretch(copy):
    for image in centres(copy)[100:110]:
        image.unlink()
    rows = data_utils.load([copy]).rows
    assert len(rows[rows["moving"]].groupby("stretch")) == 2
    assert not car.paths_ahead(rows)[1][95:100].any()


def test_shuffled_and_repeated_lines_give_the_same_rows(copy):
    clean = data_utils.load([copy]).rows.drop(columns="line")
    lines = (copy / "driving_log.csv").read_text().splitlines() * 2
    random.Random(0).shuffle(lines)
    (copy / "driving_log.csv").write_text("\n".join(lines) + "\n")
    pd.testing.assert_frame_equal(data_utils.load([copy, copy / "driving_log.csv"]).rows.drop(columns="line"), clean)


def test_standing_and_reversing_are_not_moving(copy):
    pedals = [
        (0, 0, 0),
        (1, 0, 4),
        (1, 0, 9),
        (0, 1, 4),
        (0, 1, 0.2),
        (0, 1, 2),
        (0, 1, 6),
        (0, 0, 5),
        (1, 0, 2),
        (1, 0, 0.5),
        (1, 0, 3),
    ]
    lines = [f"{image},,,0,{t},{b},{speed}\n" for image, (t, b, speed) in zip(centres(copy), pedals, strict=False)]
    (copy / "driving_log.csv").write_text("".join(lines))
    assert np.flatnonzero(data_utils.load([copy]).rows["moving"]).tolist() == [1, 2, 3, 10]


def test_practice_laps_join_real_ones_only_when_named(copy, laps, tmp_path):
    practice = shutil.copytree(laps, tmp_path / "practice")
    assert data_utils.load([tmp_path]).logs == [copy / "driving_log.csv"]
    assert len(data_utils.load([tmp_path, practice]).logs) == 2


@given(count=st.integers(100, 3000), step_m=st.floats(0.6, 1.5), test=st.sampled_from([0, 0.1]))
def test_no_frame_or_label_crosses_a_split(count, step_m, test):
    rows = pd.DataFrame({"moving": True, "stretch": 1, "along_m": step_m * np.arange(count)})
    names = data_utils.split(rows, 0.2, test)
    used = rows.assign(split=names)[names != "guard"]
    crossings = used["split"].to_numpy()[1:] != used["split"].to_numpy()[:-1]
    assert (np.diff(used["along_m"])[crossings] > car.AHEAD_M[-1]).all()
    if count > 1000:
        assert (names == "validation").mean() == pytest.approx(0.2, abs=0.08)
        assert (names == "test").mean() == pytest.approx(test, abs=0.06)


def test_balancing_follows_the_recipe():
    steering = np.array([0] * 90 + [0.05, 0.2, 0.2, -0.2, 0.5, -0.9, -0.4])
    bins = data_utils.steering_bins(steering, (0.1, 0.3))
    assert bins[-8:].tolist() == [2, 2, 3, 3, 1, 4, 0, 0]
    assert np.bincount(bins, data_utils.balance(steering, RECIPES["balanced-bins"])) == pytest.approx([97 / 5] * 5)
    for name, expected in [("pilotnet", [0.2, 1, 1]), ("pilotnet-dropout", [0.25, 0.25, 1]), ("comma", [0, 1, 1])]:
        assert data_utils.balance(steering, RECIPES[name])[89:92].tolist() == expected


def test_inspect_prints_plots_and_writes_splits(copy, capsys):
    for image in (copy / "IMG").glob("right*"):
        image.unlink()
    call(data_utils, copy, "--csv", "out", "--test", 0.2)
    out = capsys.readouterr().out
    assert f"Kept {len(centres(copy))} rows" in out and "0.30 km" in out
    assert "less than a lap" in out and "100% of rows lack a side image" in out
    assert Image.open("recording.png").width == 1100
    parts = {path.stem: set(data_utils.load([path]).rows["center"]) for path in Path("out").glob("*.csv")}
    assert parts["train"] | parts["validation"] | parts["test"] < parts["cleaned"]
    assert all(Path(image).is_file() for image in parts["cleaned"])
    assert "new folder" in refusal(data_utils, copy, "--csv", "out")
    assert not parts["train"] & (parts["validation"] | parts["test"])


def test_a_good_recording_gets_no_advice(laps, capsys):
    call(data_utils, laps)
    assert "Advice" not in capsys.readouterr().out


def test_wrong_paths_say_what_to_do(copy):
    assert "nowhere does not exist" in refusal(data_utils, "nowhere")
    assert "holds no driving_log.csv" in refusal(data_utils, copy / "IMG")
    shutil.rmtree(copy / "IMG")
    assert "no usable image" in refusal(data_utils, copy)
