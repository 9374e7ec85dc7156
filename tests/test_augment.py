import dataclasses

import numpy as np
import pytest
from conftest import call
from PIL import Image

import augment
import data_utils
from understudy import effects, frames, geometry, networks
from understudy.backend import keras
from understudy.recipes import DEFAULT, RECIPES
from understudy.training import swerves


@pytest.fixture(scope="module")
def rows(other_laps):
    return data_utils.load([other_laps]).rows


def test_the_generator_is_a_seeded_pydataset(rows):
    first, again, other = (augment.generator(augment.Sampler(rows, DEFAULT, seed), range(4)) for seed in (1, 1, 2))
    assert isinstance(first, keras.utils.PyDataset) and len(first) == 4
    again[0]  # an earlier draw must not matter
    assert all(np.array_equal(a, b) for a, b in zip(first[3], again[3], strict=True))
    assert not np.array_equal(first[3][1], other[3][1])


@pytest.mark.parametrize("name", RECIPES)
def test_the_generator_and_the_model_file_see_the_same(rows, name):
    recipe, chosen = RECIPES[name], np.arange(20, 200, 30)
    keras.utils.set_random_seed(0)
    model, inner = networks.build(recipe)
    raw = np.stack([frames.read(path) for path in rows["center"][chosen]]).astype(np.float32)
    fed = augment.Sampler(rows, recipe).plain(chosen)[0].astype(np.float32)
    by_file, by_generator = np.array(model(raw)), np.array(inner(fed))
    assert np.abs(by_file - by_generator).max() < 0.25 * by_file.std()


def test_side_cameras_get_their_correction(rows):
    row = rows[50:51]
    sampler = augment.Sampler(row, dataclasses.replace(RECIPES["pilotnet"], straight_kept=1))
    images, steering = sampler.batch(0)
    for camera, correction in [("center", 0), ("left", 0.25), ("right", -0.25)]:
        shown = (images == sampler._decode(row[camera].item())).all(axis=(1, 2, 3))
        assert shown.any() and np.allclose(steering[shown], row["steering"].item() + correction)


@pytest.mark.parametrize("effect", [effects.flip, effects.shift, effects.rotate])
def test_a_road_moved_right_is_steered_right(effect):
    images = np.zeros((40, 64, 64, 3), np.uint8)
    images[:, :30, 40:42] = 255
    moved, steering = effect(images, np.full(40, 0.3), np.random.default_rng(0))
    columns = moved.sum(axis=(1, 3)) @ np.arange(64) / moved.sum(axis=(1, 2, 3))
    assert np.corrcoef(columns, steering)[0, 1] > 0.99


@pytest.mark.parametrize("name", ["brightness", "gamma", "shadow", "recolour", "patches", "noise"])
def test_light_changes_the_picture_and_not_the_label(name):
    images, steering = np.full((8, 16, 32, 3), 200, np.uint8), np.linspace(-1, 1, 8)
    changed, after = effects.EFFECTS[name](images, steering, np.random.default_rng(0))
    assert changed.shape == images.shape and changed.min() >= 0 and changed.max() <= 255 and (changed != 200).any()
    assert np.array_equal(after, steering) and (images == 200).all()


def test_rows_without_times_keep_their_recorded_angle(rows):
    sampler = augment.Sampler(rows.assign(stretch=np.arange(len(rows))), DEFAULT)
    assert not sampler.has_path.any()
    np.testing.assert_allclose(sampler.steering, rows["steering"], atol=1e-5)


def test_only_training_rows_are_read(rows):
    split = data_utils.split(rows, 0.4)
    guarded = rows.assign(split=split)
    guarded.loc[(split != "train") & (rows.index > 0), ["center", "left", "right"]] = "held-out.jpg"
    sampler = augment.Sampler(guarded, DEFAULT)
    assert not sampler.weights[split != "train"].any()
    assert all(len(sampler.batch(i)[0]) == DEFAULT.batch_size for i in range(10))


def test_the_cache_is_bounded(rows, monkeypatch):
    monkeypatch.setattr(augment, "CACHE_BYTES", 10 * geometry.BONNET_ROW // 2 * 160 * 3)
    sampler = augment.Sampler(rows, DEFAULT)
    sampler.batch(0)
    assert 0 < sampler._frame.cache_info().currsize <= 31


@pytest.mark.parametrize("name", ["default", "balanced-bins"])
def test_preview_draws_a_sheet(other_laps, name):
    call(augment, other_laps, "--recipe", name)
    assert np.array(Image.open("preview.png").convert("L"))[300:].std() > 30


def test_a_batch_may_be_taller_than_opencv_can_warp(rows):
    sampler, many = augment.Sampler(rows, dataclasses.replace(DEFAULT, batch_size=1000)), np.arange(1000) % 200
    assert sampler.batch(0)[0].shape == (1000, *DEFAULT.input.shape, 3)
    np.testing.assert_allclose(sampler.plain(many)[0][-3:], sampler.plain(many[-3:])[0], atol=3)


def test_a_swerve_is_found_but_not_a_missed_bend_or_a_chicane():
    road, out_and_back = np.zeros(400), np.repeat([0.3, -0.3, -0.3, 0.3], 6)
    road[250:274] = out_and_back
    driver = road.copy()
    driver[50:74], driver[140:190] = out_and_back, 0.25
    found = np.flatnonzero(swerves.find(driver, 0.7 * road))
    assert set(range(50, 74)) <= set(found) <= set(range(47, 77))


def test_rows_found_to_be_swerves_are_seldom_drawn(rows):
    steering = np.zeros(len(rows))
    steering[100:124] = np.repeat([0.3, -0.3, -0.3, 0.3], 6)
    sampler = augment.Sampler(rows.assign(steering=steering, stretch=np.arange(len(rows))), DEFAULT)
    sampler.avoid_swerves(lambda images: np.zeros(len(images)))
    drawn = sampler._draw_rows(10_000, np.random.default_rng(0))
    assert (steering[drawn] != 0).mean() < 0.01
