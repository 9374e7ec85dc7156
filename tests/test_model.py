import errno
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, call, refusal, run, serving, start, wait_for

import data_utils
import model
from understudy import networks
from understudy.backend import keras
from understudy.model_files import model_file
from understudy.practice.client import Client
from understudy.recipes import RECIPES
from understudy.scoring import closed_loop
from understudy.training import options as train_options
from understudy.training import trainer as training

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def train(*args):
    call(model, *args)
    return json.loads(max(Path("models").glob("*/settings.json"), key=os.path.getmtime).read_text())


def weights(path="model.h5"):
    return np.concatenate([weight.ravel() for weight in model_file.read(Path(path))[0].get_weights()])


def test_a_first_run_practises_and_says_so(first_run):
    folder, out, err = first_run
    assert "PRACTICE laps" in out and "on the " in out and "python drive.py model.h5" in out
    assert "no intervention" in out and "never steers needs" in out
    assert "tensorflow" not in err.lower() and "warning" not in err.lower()
    assert not (folder / "data").exists()
    (run_folder,) = (folder / "models").iterdir()
    assert (run_folder / "model.h5").read_bytes() == (folder / "model.h5").read_bytes()
    history = pd.read_csv(run_folder / "history.csv")
    assert history["loss"].iloc[-1] < history["loss"].iloc[0] / 2


def test_plain_keras_opens_the_model_and_it_knows_its_making(trained):
    plain = keras.models.load_model(trained)
    assert (plain.input_shape, plain.output_shape) == ((None, 160, 320, 3), (None, 1))
    assert all(
        type(layer).__module__.startswith("keras.") and type(layer).__name__ != "Lambda" for layer in plain.layers
    )
    driver = model_file.load(trained)
    np.testing.assert_allclose(driver.steer(model_file.probe_frames()), model_file.probe(plain).ravel(), atol=1e-5)
    assert driver.about["format"] == 1 and driver.about["practice_only"]
    assert driver.about["recipe"]["samples"] == 20_000 and 20 < driver.about["typical_speed_mph"] < 30


def test_pilotnet_has_its_published_size():
    assert sum(np.prod(weight.shape) for weight in networks.build(RECIPES["pilotnet"])[0].trainable_weights) == 252_219


@pytest.mark.parametrize("name", list(RECIPES)[1:])
def test_each_published_recipe_trains_and_saves(laps, name):
    settings = train(laps, "--recipe", name, "--samples", 64, "--batch-size", 32, "--epochs", 1)
    assert settings["recipe"]["name"] == name
    assert (settings["held_out"] is None) == (name == "balanced-bins")
    assert model_file.load(Path("model.h5")).steer(model_file.probe_frames()).std() > 0


def test_a_seed_repeats_and_no_earlier_model_is_lost(copy):
    Path("model.h5").write_bytes(b"the user's own")
    results = []
    for seed in (1, 1, 2):
        train(copy, "--samples", 1000, "--epochs", 2, "--seed", seed)
        results.append(weights())
    assert np.array_equal(results[0], results[1]) and not np.array_equal(results[0], results[2])
    assert [path.read_bytes() for path in Path("models").glob("*/replaced.h5")] == [b"the user's own"]
    assert len(list(Path("models").glob("*/model.h5"))) == 3


def test_overrides_epoch_models_and_an_early_stop(copy):
    options = "--crop 61:131 --size 64x32 --side-correction 0.2 --bins 0.1 --dropout 0.1 --batch-size 16 --cameras 1"
    settings = train(
        copy, *options.split(), "--learning-rate", 1e-9, "--samples", 320, "--patience", 1, "--keep-epochs"
    )
    recipe = settings["recipe"]
    assert (recipe["input"]["crop"], recipe["input"]["size"], recipe["views"]) == ([61, 131], [32, 64], None)
    assert (recipe["bins"], recipe["dropout"], recipe["batch_size"], recipe["cameras"]) == ([0.1], 0.1, 16, 1)
    (history,) = Path("models").glob("*/history.csv")
    assert len(list(history.parent.glob("epoch-*.h5"))) == len(pd.read_csv(history)) < recipe["epochs"]


def test_the_default_recipe_takes_other_networks_crops_and_painted_shares():
    recipe = train_options.parse("", ["--network", "pilotnet", "--crop", "60:160", "--painted", "0"])[1]
    assert (recipe.input.shape, recipe.input.crop, recipe.views.painted) == ((66, 200), (60, 136), 0)


def test_resuming_starts_from_the_earlier_weights(copy, trained):
    train(copy, "--resume", trained, "--samples", 128, "--learning-rate", 1e-6, "--precision", "mixed_float16")
    np.testing.assert_allclose(weights(), weights(trained), atol=1e-3)
    assert "another network" in refusal(model, copy, "--resume", trained, "--recipe", "pilotnet")
    assert "--samples 20000" in refusal(model, copy, "--resume", trained, "--crop", "0:60")


def test_an_earlier_epoch_is_kept_if_it_drives_better(trained, other_laps):
    driver, rows = model_file.load(trained), data_utils.load([other_laps]).rows
    good = driver.model.get_weights()
    bad = [*good[:-1], good[-1] + 0.5]
    for order, expected in [((good, bad), 1), ((bad, good), 2), ((good, good), 2)]:
        epochs = [training.Epoch(number, 0, 0, weights) for number, weights in enumerate(order, 1)]
        chosen, trial = model.choose(SimpleNamespace(epochs=epochs, finished=True), driver.model, driver.steer, rows)
        assert (chosen.epoch, trial.interventions) == (expected, 0)
        assert not closed_loop.drive(driver.steer, rows)["intervened"].any()
    epochs = [training.Epoch(number, 0, loss, good) for number, loss in enumerate([0.3, 0.1, 0.2], 1)]
    assert model.choose(SimpleNamespace(epochs=epochs, finished=False), driver.model, driver.steer, rows)[0].epoch == 2


def test_a_run_that_keeps_failing_saves_nothing(copy, capsys):
    Path("model.h5").write_bytes(b"good")
    assert "Nothing was saved" in refusal(model, copy, "--samples", 1000, "--epochs", 1, "--learning-rate", 1e6)
    assert capsys.readouterr().out.count("Starting again") == 2
    assert Path("model.h5").read_bytes() == b"good" and not list(Path("models").iterdir())


def test_a_collapsed_attempt_starts_again(copy, monkeypatch, capsys):
    build, built = networks.build, []

    def dead_at_first(recipe):
        whole, inner = build(recipe)
        if not built:
            built.append(inner.set_weights([0 * weight for weight in inner.get_weights()]))
        return whole, inner

    monkeypatch.setattr(networks, "build", dead_at_first)
    train(copy, "--samples", 256, "--epochs", 1)
    assert "collapsed" in capsys.readouterr().out
    assert model_file.load(Path("model.h5")).steer(model_file.probe_frames()).std() > 0


@posix_only
def test_ctrl_c_keeps_the_model_so_far(copy):
    Path("model.h5").write_bytes(b"good")
    process = start("model.py", copy, "--samples", 10**7)
    wait_for(process, "Training the default")
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=60)
    assert process.returncode == 0 and "Stopped early" in out and "Traceback" not in err
    (kept,) = Path("models").glob("*/model.h5")
    assert model_file.load(kept).about["epoch"] == 1 and f"drive.py {kept}" in out
    assert Path("model.h5").read_bytes() == b"good"


@pytest.mark.parametrize(
    ("rewrite", "cause"),
    [
        (lambda table: table[:0], "no usable rows"),
        (lambda table: table[50:53], "moves in only 3 rows"),
        (lambda table: table.assign(speed=0), "moves in only 0 rows"),
        (lambda table: table.assign(steering=0), "always zero"),
    ],
)
def test_a_broken_recording_never_falls_back_to_practice(copy, rewrite, cause):
    log = copy.rename("data") / "driving_log.csv"
    rewrite(data_utils.read_log(log)).drop(columns="line").to_csv(log, index=False)
    assert cause in refusal(model)
    log.unlink()
    assert "holds no driving_log.csv" in refusal(model)
    assert "does not exist" in refusal(model, "typo")
    assert not Path("practice").exists() and not Path("model.h5").exists()


def test_a_full_disk_leaves_the_earlier_model(copy, trained, monkeypatch):
    def write_half(self, path):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    shutil.copy(trained, "model.h5")
    monkeypatch.setattr(keras.Model, "save", write_half)
    assert "No space left" in refusal(model, copy, "--samples", 128)
    assert list(Path().rglob("*.h5")) == [Path("model.h5")] and Path("model.h5").read_bytes() == trained.read_bytes()


def test_two_runs_at_once_and_one_killed_while_saving(copy, trained):
    shutil.copy(trained, "model.h5")
    killed, other = (start("model.py", copy, "--samples", 256, "--seed", seed) for seed in (1, 2))
    while not list(Path("models").glob("*/.draft-*")):
        assert killed.poll() is None
        time.sleep(0.001)
    killed.kill()
    killed.communicate()
    assert other.communicate(timeout=120) and other.returncode == 0
    stored = [path for path in Path().rglob("*.h5") if ".draft" not in str(path)]
    assert all(model_file.load(path).about["format"] == 1 for path in stored)
    assert trained.read_bytes() in [path.read_bytes() for path in stored]


def test_a_layer_that_changes_on_reloading_is_not_saved():
    fragile = keras.Sequential([keras.Input((160, 320, 3)), keras.layers.AveragePooling2D(16)])
    fragile.add(keras.layers.Flatten())
    fragile.add(keras.layers.Dense(1))
    fragile.layers[-1].get_config = lambda: {**keras.layers.Dense.get_config(fragile.layers[-1]), "activation": "tanh"}
    with pytest.raises(model.UserError, match="other steering"):
        model_file.save(fragile, Path("model.h5"), {})
    assert not list(Path().iterdir())


def test_a_newer_format_asks_for_an_upgrade(trained):
    with h5py.File(shutil.copy(trained, "new.h5"), "r+") as file:
        file.attrs["understudy"] = json.dumps({"format": 2})
    with pytest.raises(model.UserError, match="upgrade"):
        model_file.load(Path("new.h5"))


def test_a_second_backend_trains_saves_and_serves(copy, jpeg):
    pytest.importorskip("jax")
    jax = {"KERAS_BACKEND": "jax"}
    assert "with jax" in run("model.py", copy, "--samples", 1000, "--epochs", 1, env=jax)[0]
    with serving("model.h5", env=jax) as process, Client(process.port) as client:
        steering = client.ask(jpeg, 10).steering
    here = model_file.load(Path("model.h5")).steer(model.augment.frames.decode(jpeg)[None])
    assert steering == pytest.approx(here.item(), abs=1e-3)


def test_the_shipped_model_is_small_and_drives_a_track_it_never_saw(other_laps):
    path = ROOT / "models" / "lake.h5"
    assert path.stat().st_size < 1_000_000
    driver = model_file.load(path)
    assert driver.about["format"] == 1 and not driver.about["practice_only"]
    assert not closed_loop.drive(driver.steer, data_utils.load([other_laps]).rows)["intervened"].any()
