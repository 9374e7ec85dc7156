"""Checks on real logs, recordings and public models. They skip without UNDERSTUDY_FIELD_DATA."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, call

import convert
import data_utils
from understudy import frames, geometry
from understudy.model_files import model_file
from understudy.scoring import closed_loop

PUBLIC_MODELS = {
    "keras1-json-weights": "--crop 60:140 --resize 128x32 --scale x/255",
    "keras1-lambda": "--crop 60:135 --resize 200x66 --color yuv-swapped --lambda x/127.5-1",
    "keras2-course": "--like course --crop 60:140",
    "keras2-lambda": "--lambda x/255-0.5",
}


@pytest.fixture(scope="module")
def rows(field):
    return data_utils.load([field / "recordings" / "lake-mouse"]).rows


def test_every_real_log_reads_as_expected(field):
    folders = list((field / "logs").iterdir())
    assert folders
    for folder in folders:
        expected = pd.DataFrame(json.loads((folder / "expected.json").read_text(encoding="utf-8"))["rows"])
        found = data_utils.read_log(folder / "driving_log.csv")[expected.columns]
        assert found.fillna("").to_numpy().tolist() == expected.fillna("").to_numpy().tolist(), folder


@pytest.mark.parametrize(("camera", "name"), [(1, "left"), (2, "right")])
def test_the_centre_frame_reprojects_onto_a_real_side_frame(rows, camera, name):
    view, errors = geometry.View(geometry.CAMERA_OFFSETS_M[camera], 0, geometry.RECORDING_PITCH_RAD), []
    for _, row in rows[::25].iterrows():
        centre, side = frames.read(row["center"]), frames.read(row[name]).astype(float)
        warped = geometry.whole_view(centre, 0, view, centre)
        errors.append([np.abs(frame - side)[75:125, 60:260].mean() for frame in (warped, centre)])
    warped_error, unwarped_error = np.mean(errors, axis=0)
    assert warped_error < 0.5 * unwarped_error


@pytest.mark.parametrize("name", PUBLIC_MODELS)
def test_public_models_match_their_references(field, rows, name):
    folder = field / "models" / name
    call(convert, folder / "model.h5", "--out", "new.h5", *PUBLIC_MODELS[name].split())
    about, steer = json.loads((folder / "about.json").read_text()), model_file.load(Path("new.h5")).steer
    reference = about["steering_on_lake_mouse"]
    images = np.stack([frames.read(field / "recordings/lake-mouse/IMG" / image) for image in reference])
    np.testing.assert_allclose(steer(images), list(reference.values()), atol=0.02)
    assert closed_loop.drive(steer, rows)["intervened"].sum() == pytest.approx(
        about["interventions_on_lake_mouse"], abs=3
    )


def test_the_shipped_model_beats_the_best_public_one(rows):
    assert closed_loop.drive(None, rows)["intervened"].sum() == pytest.approx(42, abs=3)
    assert closed_loop.drive(model_file.load(ROOT / "models/lake.h5").steer, rows)["intervened"].sum() <= 3
