import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from conftest import FORMAT_1, ROOT, call, misuse, refusal, run, serving, start, train, wait_for

import convert
import data_utils
import model
import runs
from understudy import frames
from understudy.backend import keras, layers
from understudy.cli import UserError
from understudy.model_files import driver, model_file, probes
from understudy.model_files.about import About
from understudy.practice.client import Client
from understudy.recipes import RECIPES
from understudy.recordings import advice
from understudy.reporting import report
from understudy.road import reader, shape
from understudy.scoring import closed_loop
from understudy.training import choice, optimizers, options
from understudy.training.lesson import Lesson
from understudy.training.trainer import Epoch

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")
BRIEFLY = "--samples", 64, "--batch-size", 32, "--epochs", 1


@pytest.fixture(autouse=True)
def without_report(monkeypatch):
    """It is tested once, with the pictures. Here it would be half of the time."""
    monkeypatch.setattr(report, "write", lambda record, *_: record.folder / "report.html")
    monkeypatch.setattr(report, "training_pictures", lambda *_: {})


def weights(path="model.h5"):
    return np.concatenate([weight.ravel() for weight in model_file.read(Path(path))[0].get_weights()])


def steering(path="model.h5"):
    return driver.load(Path(path)).steer(probes.frames())


def settled(*args):
    parser = options.parser("", [])
    return options.settle(parser, parser.parse_args(args))[1]


def test_a_first_run_practises_and_says_so(first_run):
    folder, out, err = first_run
    assert "PRACTICE laps" in out and "starting from the pretrained road network" in out and "drive.py model.h5" in out
    assert (
        "\nReady: no departure" in out and "Held-out road:" in out and "Trained road:" in out and "never steers" in out
    )
    assert not err and not (folder / "data").exists()
    (run_folder,) = (folder / "models").iterdir()
    assert (run_folder / "model.h5").read_bytes() == (folder / "model.h5").read_bytes()
    history = pd.read_csv(run_folder / "history.csv")
    assert history["val_loss"].iloc[-1] < history["val_loss"].iloc[0]


def test_plain_keras_opens_the_model_and_gets_the_steering_for_20_mph(trained):
    plain, pilot = keras.models.load_model(trained), driver.load(trained)
    assert (plain.input_shape, plain.output_shape) == ((None, 160, 320, 3), (None, 1))
    assert all(
        type(layer).__module__.startswith("keras.") and type(layer) is not layers.Lambda for layer in plain.layers
    )
    np.testing.assert_allclose(pilot.steer(probes.frames(), 20), model_file.probe(plain).ravel().clip(-1, 1), atol=3e-3)
    assert pilot.about.format == 2 and pilot.about.practice_only and pilot.about.lane == 0
    assert pilot.about.recipe["samples"] == 6_000 and 20 < pilot.about.typical_speed_mph < 30


def test_pilotnet_has_its_published_size():
    assert model.pilotnet((66, 200, 3)).count_params() == 252_219


@pytest.mark.parametrize("name", list(RECIPES)[1:])
def test_each_other_recipe_trains_and_both_runtimes_agree(short, name, capsys):
    settings = train(short, "--recipe", name, *BRIEFLY)
    assert settings["recipe"]["name"] == name and "with no pretrained network" in capsys.readouterr().out
    assert (settings["held_out"] is None) == (name == "balanced-bins")
    by_keras = model_file.probe(keras.models.load_model("model.h5")).ravel()
    np.testing.assert_allclose(driver.open_quickly(Path("model.h5")).steer(probes.frames()), by_keras, atol=1e-5)
    assert by_keras.std() > 0


@pytest.mark.parametrize("damage", [lambda data: data[:3000], lambda data: data[:3000] + bytes(600) + data[3600:]])
def test_a_long_log_is_checked_where_it_is_used_and_trains_as_a_checked_one(short, damage, monkeypatch, capsys):
    image = Path(data_utils.load(short).rows["center"][40])
    with monkeypatch.context() as patch:
        patch.setattr(data_utils, "LONG_LOG_ROWS", 50)
        assert "only the images that are used" in advice.summary(data_utils.load(short, quickly=True))
    image.write_bytes(damage(image.read_bytes()))
    train(short, *BRIEFLY)
    checked = weights()
    assert "read again" not in capsys.readouterr().out
    monkeypatch.setattr(data_utils, "LONG_LOG_ROWS", 50)
    train(short, *BRIEFLY)
    before, _, after = capsys.readouterr().out.partition("read again")
    assert "Kept" not in before and "Kept 99 rows and dropped 1" in after
    assert np.array_equal(checked, weights())


def test_a_long_log_holds_out_no_picture_that_is_trained_on(copy, monkeypatch):
    monkeypatch.setattr(data_utils, "LONG_LOG_ROWS", 50)
    trained, held_out = (part.moving().rows["center"] for part in data_utils.load(copy).split(0.1))
    shutil.copy(trained.iloc[5], held_out.iloc[5])

    def lesson(resume=None):
        recording = data_utils.load(copy, quickly=True)
        return Lesson.of(recording, recording.split(0.1), RECIPES["default"], resume)

    assert set(held_out) - set(lesson().held_out.rows["center"]) == {held_out.iloc[5]}
    train(copy, *BRIEFLY, "--validation", 0)
    assert not len(lesson(Path("model.h5")).held_out)


def test_from_scratch_owes_nothing_to_the_pretrained_network(short, monkeypatch, capsys):
    train(short, "--from-scratch", *BRIEFLY)
    assert "random weights, with no pretrained network" in capsys.readouterr().out
    first, read = weights(), reader.read

    def misread(*args):
        reading = read(*args)
        reading.rows[["offset_m", "lane"]] = 1.5, 0.5
        return reading

    monkeypatch.setattr(reader, "read", misread)
    monkeypatch.setattr(shape, "WEIGHTS", Path("gone.h5"))
    train(short, "--from-scratch", *BRIEFLY)
    assert np.array_equal(first, weights())


def test_a_seed_repeats_no_earlier_model_is_lost_and_runs_are_listed(short, capsys):
    Path("model.h5").write_bytes(b"the user's own")
    results = []
    for seed, name in [(1, "first"), (1, "a/second"), (2, "third")]:
        train(short, *BRIEFLY, "--seed", seed, "--name", name)
        results.append(weights())
    assert np.array_equal(results[0], results[1]) and not np.array_equal(results[0], results[2])
    assert [path.read_bytes() for path in Path("models").glob("*/replaced.h5")] == [b"the user's own"]

    with h5py.File(FORMAT_1) as file:  # a run folder as release 0.1.0 wrote it
        old = json.loads(file.attrs["understudy"]) | {"weights": 104449, "training_s": 19.0, "validation_rmse": 0.061}
    Path("models/2020_default").mkdir()
    Path("models/2020_default/settings.json").write_text(
        json.dumps(old | {"held_out": {"km": 0.2, "interventions": 1}})
    )
    Path("models/2020_default/history.csv").write_text("epoch,loss,val_loss\n1,0.03,0.01\n")
    table = runs.table(runs.load())
    assert [name.rpartition("_")[2] for name in table.index] == ["default", "first", "a-second", "third"]
    assert list(table["seed"]) == ["0", "1", "1", "2"] and list(table["network"][:2]) == ["compact", "road"]
    assert "dropout" not in table and table["held-out interventions"].iloc[0] == "1 in 0.20 km"
    record = runs.load(words=["first"])[0]
    record.results.lap.update(km=2.0, left_out_km=0.25, departures=0)
    assert list(runs.table([record])["departures"]) == ["0 in 1.75 km"]
    capsys.readouterr()
    call(runs, "first", "third")
    assert "seed=2" in (out := capsys.readouterr().out) and "network" not in out and Path("runs.png").exists()
    assert "holds no run with fourth" in refusal(runs, "fourth")


def test_overrides_epoch_models_and_an_early_stop(short):
    given = "--crop 61:131 --size 64x32 --side-correction 0.2 --bins 0.1 --dropout 0.1 --batch-size 16 --optimizer adam"
    settings = train(short, *given.split(), "--learning-rate", 1e-9, "--samples", 320, "--patience", 1, "--keep-epochs")
    recipe = settings["recipe"]
    assert (recipe["input"]["crop"], recipe["input"]["size"], recipe["views"]) == ([61, 131], [32, 64], None)
    assert (recipe["bins"], recipe["dropout"], recipe["batch_size"], recipe["network"]) == ([0.1], 0.1, 16, "compact")
    (history,) = Path("models").glob("*/history.csv")
    assert len(list(history.parent.glob("epoch-*.h5"))) == len(pd.read_csv(history)) < recipe["epochs"]


def test_the_default_recipe_takes_other_networks_and_crops():
    recipe = settled("--network", "pilotnet", "--crop", "60:160", "--made-up", "0")
    assert (recipe.input.shape, recipe.input.crop, recipe.views.made_up, recipe.samples) == (
        (66, 200),
        (60, 160),
        0,
        100_000,
    )


@pytest.mark.parametrize(
    "given",
    [
        "--optimizer sgd",
        "--network tiny",
        "--network road --size 64x64",
        "--network road --from-scratch",
        "--made-up 0.2 --recipe nvidia",
        "--straight-below 0.1",
        "--side-correction 0.2 --cameras 1",
        "--patience 2 --validation 0",
    ],
)
def test_an_option_that_cannot_do_what_it_says_is_refused(given):
    assert given.split()[0] in misuse(model, *given.split())


@pytest.mark.parametrize("earlier", ["trained", "format 1", "converted"])
def test_resuming_needs_no_options(short, trained, earlier, capsys):
    path = {"trained": trained, "format 1": FORMAT_1, "converted": Path("converted.h5")}[earlier]
    if earlier == "converted":
        stack = [layers.Conv2D(4, 5, 4), layers.Flatten(), layers.Dense(1, "softsign")]
        keras.Sequential([keras.Input((20, 40, 3)), *stack]).save("old.h5")
        call(convert, "old.h5", "--out", path, "--like", "course", "--crop", "60:140,20:300", "--resize", "40x20")
    settings = train(short, "--resume", path, *BRIEFLY, "--learning-rate", 1e-6)
    np.testing.assert_allclose(steering(), steering(path), atol=2e-3)
    assert not np.array_equal(weights(), weights(path)) and "before this run" in capsys.readouterr().out
    assert [source["name"] for source in settings["data"]][:-1] == [s.name for s in driver.load(path).about.data]
    assert "leave out --crop" in misuse(model, short, "--resume", path, "--crop", "0:60")


def test_the_printed_command_for_training_longer_goes_on_in_the_same_way(copy, capsys):
    Path("mine.py").write_text("def same(image, steering, rng):\n    return image, steering\n")
    given = "--leave-out", "1-30", "--augmentations", "mine.py:same", "--out", "own.h5", "--learning-rate", 1e-9
    first = train(copy, "--from-scratch", *BRIEFLY, *given)
    command = capsys.readouterr().out.partition("train longer: ")[2].splitlines()[0]
    second = train(*shlex.split(command)[2:])
    assert second["recipe"] == first["recipe"] | {"samples": 192} and second["leave_out"] == ["1-30"]
    assert not Path("model.h5").exists() and "pretrained road network" not in capsys.readouterr().out


def test_what_an_earlier_model_trained_on_is_never_held_out_again(copy):
    train(copy, *BRIEFLY, "--validation", 0, "--precision", "mixed_float16")
    assert train(copy, "--resume", "model.h5", *BRIEFLY, "--validation", 0.3)["held_out"] is None
    assert train(copy, *BRIEFLY)["held_out"]["km"] > 0.04
    assert train(copy, "--resume", "model.h5", *BRIEFLY)["held_out"]["km"] > 0.04


def test_an_earlier_epoch_is_kept_only_if_it_drives_clearly_better():
    def kept(losses, departures, finished=True):
        epochs = [Epoch(number, 0, loss, []) for number, loss in enumerate(losses, 1)]
        return choice.choose(epochs, finished, lambda epoch: departures[epoch.epoch - 1]).epoch

    assert [kept([1, 2], departures) for departures in ([0, 2], [0, 1], [5, 0])] == [1, 2, 2]
    assert kept([9, 1, 2, 3], [0, 4, 4, 4]) == 4 and kept([0.3, 0.1, 0.2], [0, 0, 0], finished=False) == 2


def test_muon_steps_equally_in_every_direction_and_learns():
    kernel, bias = keras.Variable(np.zeros((30, 8), "f")), keras.Variable(np.zeros(8, "f"))
    gradient = np.random.default_rng(0).normal(size=(30, 8)).astype("f") * np.geomspace(1, 0.1, 8, dtype="f")
    optimizers.Muon(0.01).apply([gradient, gradient[0]], [kernel, bias])
    sizes = np.linalg.svd(kernel.numpy(), compute_uv=False) / (0.01 * optimizers.ADAM_STEP * 30**0.5)
    assert sizes.min() > 0.6 and sizes.max() < 1.25 and (kernel.numpy() * gradient).sum() < 0
    np.testing.assert_allclose(bias.numpy(), -0.01 * np.sign(gradient[0]), rtol=1e-3)  # Adam's first step


def test_a_run_that_keeps_failing_saves_nothing(short, capsys):
    Path("model.h5").write_bytes(b"good")
    assert "Nothing was saved" in refusal(model, short, *BRIEFLY, "--learning-rate", 1e6)
    assert capsys.readouterr().out.count("Starting again") == 2
    assert Path("model.h5").read_bytes() == b"good" and not list(Path("models").iterdir())


def test_a_collapsed_attempt_starts_again(short, monkeypatch, capsys):
    built = []

    def dead_at_first(input_shape):
        network = model.compact(input_shape)
        if not built:
            built.append(network.set_weights([0 * weight for weight in network.get_weights()]))
        return network

    monkeypatch.setitem(model.NETWORKS, "compact", dead_at_first)
    train(short, "--network", "compact", *BRIEFLY)
    assert "collapsed" in capsys.readouterr().out and steering().std() > 0


@posix_only
def test_ctrl_c_keeps_the_model_so_far(short):
    Path("model.h5").write_bytes(b"good")
    process = start("model.py", short, "--samples", 10**7)
    wait_for(process, "Training the default")
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=60)
    assert process.returncode == 0 and "Stopped early" in out and "Traceback" not in err
    (kept,) = Path("models").glob("*/model.h5")
    assert driver.load(kept).about.epoch == 1 and f"drive.py {kept}" in out
    assert Path("model.h5").read_bytes() == b"good"


def test_ctrl_c_during_the_report_says_that_the_model_is_saved(short, monkeypatch, capsys):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(report, "write", interrupted)
    with pytest.raises(SystemExit, match="130"):
        call(model, short, *BRIEFLY)
    assert "The new model is saved as model.h5" in capsys.readouterr().err and steering().std() > 0


@pytest.mark.parametrize(
    ("rewrite", "cause"),
    [
        (lambda table: table[:0], "no usable rows"),
        (lambda table: table[50:53], "moves in only 3 rows"),
        (lambda table: table.assign(speed=0.01), "moves in only 0 rows"),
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


@pytest.mark.parametrize(
    ("columns", "recipe"), [(["center", "steering"], "default"), (slice("center", "speed"), "nvidia")]
)
def test_a_log_without_speeds_still_trains(short, columns, recipe, capsys):
    log = short / "driving_log.csv"
    data_utils.read_log(log).assign(speed=0).loc[:, columns].to_csv(log, index=False)
    assert train(short, "--recipe", recipe, *BRIEFLY)["verdict"] == "Too little road to tell"
    assert "holds no speed" in capsys.readouterr().out


@posix_only
def test_a_full_disk_gives_one_line_and_leaves_the_earlier_model(short, trained):
    import resource

    shutil.copy(trained, "model.h5")
    done = subprocess.run(
        [sys.executable, ROOT / "model.py", short, *map(str, BRIEFLY)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "free space" in done.stderr and len(done.stderr.splitlines()) == 1
    assert list(Path().rglob("*.h5")) == [Path("model.h5")] and Path("model.h5").read_bytes() == trained.read_bytes()


def test_two_runs_at_once_and_one_killed_while_saving(short, trained):
    shutil.copy(trained, "model.h5")
    killed, other = (start("model.py", short, *BRIEFLY, "--name", name) for name in ("killed", "other"))
    while not list(Path("models").glob("*killed/.draft-*")):
        assert killed.poll() is None
        time.sleep(0.001)
    killed.kill()
    killed.communicate()
    assert other.communicate(timeout=120) and other.returncode == 0
    stored = [path for path in Path().rglob("*.h5") if ".draft" not in str(path)]
    assert all(driver.load(path).about.format == 2 for path in stored)
    assert trained.read_bytes() in [path.read_bytes() for path in stored]


def test_a_layer_that_changes_on_reloading_is_not_saved():
    fragile = keras.Sequential(
        [keras.Input((160, 320, 3)), layers.AveragePooling2D(16), layers.Flatten(), layers.Dense(1)]
    )
    fragile.layers[-1].get_config = lambda: {**layers.Dense.get_config(fragile.layers[-1]), "activation": "tanh"}
    with pytest.raises(UserError, match="other steering"):
        model_file.save(fragile, Path("model.h5"), About())
    assert not list(Path().iterdir())


def test_a_newer_format_asks_for_an_upgrade(trained):
    with h5py.File(shutil.copy(trained, "new.h5"), "r+") as file:
        file.attrs["understudy"] = json.dumps({"format": 3})
    with pytest.raises(UserError, match="upgrade"):
        driver.load(Path("new.h5"))


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_trains_saves_and_serves(short, jpeg, backend):
    pytest.importorskip(backend)
    env = {"KERAS_BACKEND": backend}
    assert f"with {backend}" in run("model.py", short, *BRIEFLY, env=env)[0]
    assert pd.read_csv(next(Path("models").glob("*/history.csv")))["val_loss"].notna().all()
    call(convert, "model.h5", "--out", "model.keras")
    with serving("model.keras", env=env) as process, Client(process.port) as client:
        answer = client.ask(jpeg, 20).steering
    assert answer == pytest.approx(driver.load(Path("model.h5")).steer(frames.decode(jpeg)[None]).item(), abs=1e-3)


def test_format_1_steers_as_plain_keras_has_it_and_knows_its_making():
    pilot = driver.load(FORMAT_1)
    assert (pilot.about.format, pilot.about.data[0].name, pilot.has_road) == (1, "lake-keys", False)
    by_keras = model_file.probe(keras.models.load_model(FORMAT_1, compile=False)).ravel()
    np.testing.assert_allclose(pilot.steer(probes.frames(), 5), by_keras, atol=1e-5)
    rows = pd.DataFrame(
        {"log": ["same", "same", "other"], "picture": 0, "time_s": [pilot.about.data[0].times_s[3], 1, 2]}
    )
    assert list(pilot.about.trained_on(rows)) == [True, True, False]


def test_the_shipped_model_is_small_and_drives_a_track_it_never_saw(other):
    path = ROOT / "models" / "lake.h5"
    assert max(map(os.path.getsize, [path, shape.WEIGHTS])) < 3_000_000
    pilot = driver.load(path)
    assert pilot.has_road and not pilot.about.practice_only and not closed_loop.drive(pilot, other)["failed"].any()
