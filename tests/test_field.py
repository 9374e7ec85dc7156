"""Checks on real logs, recordings and public models. They skip without UNDERSTUDY_FIELD_DATA."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, call

import convert
import data_utils
from benchmarks.harness import PUBLIC_MODELS
from understudy import frames, geometry
from understudy.cli import UserError
from understudy.model_files import driver, probes
from understudy.recipes import Input
from understudy.road import reader
from understudy.scoring import closed_loop


@pytest.fixture(scope="module")
def mouse(field):
    return data_utils.load(field / "recordings" / "lake-mouse")


def test_every_real_log_reads_as_expected(field):
    folders = list((field / "logs").iterdir())
    assert folders
    for folder in folders:
        expected = pd.DataFrame(json.loads((folder / "expected.json").read_text(encoding="utf-8"))["rows"])
        found = data_utils.read_log(folder / "driving_log.csv")[expected.columns]
        assert found.fillna("").to_numpy().tolist() == expected.fillna("").to_numpy().tolist(), folder


@pytest.mark.parametrize(("camera", "name"), [(1, "left"), (2, "right")])
def test_the_centre_frame_reprojects_onto_a_real_side_frame(mouse, camera, name):
    view, errors = geometry.View(geometry.CAMERA_OFFSETS_M[camera], 0, geometry.RECORDING_PITCH_RAD), []
    for _, row in mouse.rows[::25].iterrows():
        centre, side = frames.read(row["center"]), frames.read(row[name]).astype(float)
        warped = geometry.reproject(centre[None], 0, view, Input())[0]
        errors.append([np.abs(frame - side)[75:125, 60:260].mean() for frame in (warped, centre)])
    warped_error, unwarped_error = np.mean(errors, axis=0)
    assert warped_error < 0.5 * unwarped_error


@pytest.mark.parametrize("name", PUBLIC_MODELS)
def test_public_models_match_their_references(field, mouse, name):
    folder = field / "models" / name
    call(convert, folder / "model.h5", "--out", "new.h5", *PUBLIC_MODELS[name].split())
    about, model = json.loads((folder / "about.json").read_text()), driver.load(Path("new.h5"))
    reference = about["steering_on_lake_mouse"]
    images = np.stack([frames.read(field / "recordings/lake-mouse/IMG" / image) for image in reference])
    np.testing.assert_allclose(model.steer(images), list(reference.values()), atol=0.02)
    # The reference count is from views with smeared borders, which cost these models some interventions.
    reference_count = about["interventions_on_lake_mouse"]
    assert 0.4 * reference_count <= closed_loop.drive(model, mouse)["failed"].sum() <= reference_count + 3


def test_the_shipped_model_beats_the_best_public_one(mouse):
    assert closed_loop.drive(None, mouse)["failed"].sum() == pytest.approx(42, abs=3)
    assert closed_loop.drive(driver.load(ROOT / "models/lake.h5"), mouse)["failed"].sum() <= 3


@pytest.mark.parametrize("name", ["lake-keys", "lake-mouse", "jungle", "mountain"])
def test_the_reader_measures_the_side_cameras_spacing(field, name):
    reading = reader.read(data_utils.load(field / "recordings" / name))
    allowed = 0.18 if name == "mountain" else 0.1  # docs/results.md has the figures
    assert reading.spacing_m == pytest.approx(1.63, rel=allowed) and reading.lane == 0


@pytest.mark.parametrize("case", ["build-input-shape", "spatial-dropout", "hdf5-named-keras", "keras2-zip-windows"])
def test_sound_public_model_files_open(field, case):
    for path in (field / "cases" / case).glob("*.[hk]*"):
        assert driver.load(path).steer(probes.frames()).std() > 0


def test_a_model_that_wants_scaled_pixels_is_refused(field):
    with pytest.raises(UserError, match="full lock"):
        driver.load(field / "cases/silent-scale/model.h5")
