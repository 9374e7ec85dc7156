"""Users' own networks, from the command line and from Python."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, call, refusal, serving, train

import augment
import convert
import data_utils
import model
import score
from understudy import frames, notebook
from understudy.backend import keras, layers
from understudy.cli import UserError
from understudy.model_files import driver, layer_kinds, model_file, preprocessing, probes, quick
from understudy.practice.client import Client
from understudy.recipes import Input
from understudy.reporting import attention

MINE = """
import keras
from keras import layers


def network(input_shape: OnlyForTypeCheckers):
    pictures = keras.Input(input_shape)
    x = layers.RandomContrast(0.1)(layers.Lambda(lambda x: x / 2 + 0.1)(pictures))
    x = layers.Conv2D(8, 5, 4, activation="hard_swish", kernel_regularizer="l2")(x)
    x = x + layers.SeparableConv2D(8, 3, padding="same")(layers.BatchNormalization()(x))
    x = layers.Reshape((-1, 8))(layers.MaxPooling2D()(x))
    x = layers.Conv1D(4, 3)(layers.MultiHeadAttention(2, 4)(x, x))
    return keras.Model(pictures, layers.Dense(1)(layers.Flatten()(x)))


def fog(image, steering, rng):
    open("fogged", "w").close()
    return image + rng.uniform(0, 200), steering


def sequence(*stack):
    return lambda input_shape: keras.Sequential([keras.Input(input_shape), *stack, layers.Dense(1)])


class Mine(layers.Layer):
    def call(self, x):
        return x


custom = sequence(Mine(name="special"), layers.Flatten())
coded = sequence(layers.Lambda(keras.ops.square, name="squares"), layers.Flatten())
changing = sequence(layers.LayerNormalization(axis=(1, 2, 3), center=False, scale=False), layers.Flatten())
wide = sequence(layers.Conv2D(4, 99))
unflattened = sequence()
"""


@pytest.fixture
def mine():
    Path("mine.py").write_text(MINE)


def test_any_built_in_layer_works_from_training_to_export(mine, short, jpeg, capsys):
    briefly = "--samples", 64, "--batch-size", 32, "--epochs", 1
    train(short, "--network", "mine.py:network", "--augmentations", "flip,brightness,mine.py:fog", *briefly)
    assert Path("fogged").exists() and "random weights, with labels that the pretrained" in capsys.readouterr().out
    frame = frames.decode(jpeg)
    expected = keras.models.load_model("model.h5").predict(frame[None], verbose=0).item()
    with serving("model.h5") as process, Client(process.port) as client:
        assert client.ask(jpeg, 10).steering == pytest.approx(np.clip(expected, -1, 1), abs=1e-4)
    assert attention.Attention(driver.load(Path("model.h5"))).heat(frame)[58:130].max() == 1
    call(score, "model.h5", "--data", short)
    call(convert, "model.h5", "--out", "model.keras")

    Path("fogged").unlink()
    train(short, "--resume", "model.keras", *briefly)
    assert not Path("fogged").exists()  # a model file names code, and that is not run
    assert model_file.read(Path("model.h5"))[0].losses  # the regulariser is still there
    for ending, runtime in [("onnx", "tf2onnx"), ("tflite", "ai_edge_litert")]:
        pytest.importorskip(runtime)
        call(convert, "model.h5", "--out", f"model.{ending}")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("custom", "'special' (Mine)"),
        ("coded", "Lambda layer 'squares'"),
        ("changing", "LayerNormalization"),
        ("wide", "kernel shape=(99, 99, 3, 4)"),
        ("unflattened", "output of shape (None, 32, 96, 1)"),
    ],
)
def test_what_cannot_work_is_refused_before_training(mine, short, function, cause, capsys):
    assert cause in refusal(model, short, "--network", f"mine.py:{function}")
    assert "Training" not in capsys.readouterr().out


def test_the_usual_layers_steer_the_same_without_keras():
    blurred = preprocessing.framing_steps(Input((60, 135), blur=5, size=(33, 100)))
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(6, 5, 2, "same"), layers.BatchNormalization(), layers.ELU(0.7)]
    stack += [layers.DepthwiseConv2D(3, 2), lambda x: layers.Concatenate()([x, layers.Conv2D(2, 1)(x)])]
    stack += [layers.Flatten(), layers.Dense(5), layers.BatchNormalization(), layers.ELU(), layers.Dense(1)]
    net, rng = preprocessing.chain(blurred + stack), np.random.default_rng(0)
    for layer in net.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.set_weights([rng.uniform(0.5, 1.5, weight.shape) for weight in layer.weights])
    model.save(net, "model.h5")
    by_keras = model_file.probe(net).ravel()
    np.testing.assert_allclose(driver.open_quickly(Path("model.h5")).steer(probes.frames()), by_keras, atol=1e-5)
    assert by_keras.std() > 1e-3


def steers_as_keras_does(*stack):
    """Whether it ran without Keras. Either way, the steering is checked."""
    start = [layers.Resizing(19, 26), layers.Rescaling(1 / 255)]
    net = preprocessing.chain([*start, *stack, layers.Flatten(), layers.Dense(1)])
    pilot = driver.of(net)
    np.testing.assert_allclose(pilot.steer(probes.frames()), model_file.probe(net).ravel(), atol=1e-4)
    return getattr(pilot.runner, "func", None) is quick.runner


def test_any_window_stride_and_padding_steers_as_keras_does():
    rng, kinds = np.random.default_rng(0), [layers.MaxPooling2D, layers.AveragePooling2D, layers.DepthwiseConv2D]
    kinds.append(lambda *args: layers.Conv2D(2, *args))
    ran_quickly = [
        steers_as_keras_does(kind(tuple(rng.integers(1, 5, 2).tolist()), stride, padding))
        for kind in kinds
        for stride, padding in [(1, "same"), (2, "same"), (3, "same"), (5, "same"), (5, "valid")]
    ]
    assert sum(ran_quickly) > len(ran_quickly) / 2


def test_a_layer_that_always_trains_steers_as_keras_does():
    assert steers_as_keras_does(layers.BatchNormalization())
    assert not steers_as_keras_does(lambda x: layers.BatchNormalization()(x, training=True))


def test_every_built_in_activation_and_the_recurrent_layers_are_saved_and_opened():
    stack = [layers.AveragePooling2D(40), layers.Rescaling(1 / 255), layers.TimeDistributed(layers.Flatten())]
    images = keras.Input((160, 320, 3))
    hidden = keras.Sequential([*stack, layers.Bidirectional(layers.GRU(3))])(images)
    names = sorted(layer_kinds.ACTIVATIONS - {"threshold", "glu"})  # which Keras's own Dense cannot use
    joined = layers.Concatenate()([layers.Dense(2, name)(hidden) for name in names])
    net = keras.Model(images, layers.Dense(1)(joined))
    model.save(net, "model.h5")
    np.testing.assert_allclose(
        driver.load(Path("model.h5")).steer(probes.frames()), model_file.probe(net).ravel(), atol=1e-5
    )


def course_network(*first):
    stack = [
        layers.Lambda(lambda x: x / 255 - 0.5),
        layers.AveragePooling2D(4),
        layers.Conv2D(8, 3, 2, activation="relu"),
    ]
    net = keras.Sequential([*first, *stack, layers.Flatten(), layers.Dense(1, kernel_initializer="zeros")])
    net.compile(keras.optimizers.Adam(2e-3), "mse")
    return net


def test_the_documented_five_lines_learn_to_drive(laps):
    keras.utils.set_random_seed(0)
    net = course_network(layers.Cropping2D(((60, 24), (0, 0))))
    train, validation = data_utils.load(str(laps)).split(validation=0.2)
    history = net.fit(augment.generator(train), validation_data=augment.generator(validation, augment=False), epochs=5)
    result = score.score(net, validation)
    model.save(net, "model.h5")

    assert history.history["loss"][-1] < history.history["loss"][0]
    assert "departures" in str(result) and result.km == pytest.approx(validation.km) and result.departures <= 1
    saved = keras.models.load_model("model.h5")
    assert [type(layer).__name__ for layer in saved.layers[1:3]] == ["Cropping2D", "Rescaling"]
    np.testing.assert_allclose(model_file.probe(saved), model_file.probe(net), atol=1e-5)
    assert score.score("model.h5", validation).rms_m == pytest.approx(result.rms_m, abs=1e-3)
    assert all(figure._repr_png_().startswith(b"\x89PNG") for figure in (score.plot(result), augment.preview(train)))


def test_under_fit_each_epoch_is_drawn_afresh_and_validation_is_not(other):
    seen = []

    def note(image, steering, rng):
        seen.append(rng.random())
        return image, steering

    small = {"recipe": "pilotnet-full", "crop": (60, 136), "size": (20, 40)}
    batches = augment.generator(other, batch_size=50, augmentations=[note, augment.flip], **small)
    plain = augment.generator(other, augment=False, **small)
    before = np.concatenate([plain[i][1] for i in range(len(plain))])
    course_network().fit(batches, validation_data=plain, epochs=3, verbose=0)
    assert len(set(seen)) >= 3 * 50 * len(batches) and batches[0][0].shape == (50, 20, 40, 3)
    np.testing.assert_allclose(before.ravel(), other.rows["steering"], atol=1e-6)
    assert np.array_equal(plain[0][1], before[:32])


def test_a_generators_crop_and_size_are_put_in_front(other, monkeypatch):
    monkeypatch.setattr(notebook, "_framings", set())
    net = keras.Sequential([keras.Input((24, 48, 3)), layers.Rescaling(1e-3), layers.Flatten(), layers.Dense(1)])
    with pytest.raises(UserError, match="crop= and size="):
        model.save(net, "model.h5")
    pictures = augment.generator(other, "nvidia", augment=False, crop=(60, 136), size=(24, 48))[0][0]
    Path("model.h5").write_bytes(b"earlier")
    model.save(net, "model.h5")
    whole = np.stack([frames.read(path) for path in other.rows["center"][:32]])
    np.testing.assert_allclose(
        driver.load(Path("model.h5")).steer(whole), net.predict_on_batch(pictures).ravel(), atol=5e-3
    )
    assert Path("replaced-model.h5").read_bytes() == b"earlier"

    augment.generator(other, "nvidia", crop=(40, 136), size=(24, 48))
    with pytest.raises(UserError, match="crop= and size="):  # two fit now, and neither is guessed
        score.score(net, other)
    assert score.score(net, other.first(0.03), crop=(60, 136), size=(24, 48)).km > 0


def test_a_model_that_cannot_be_saved_can_still_be_scored(other):
    net = keras.Sequential([keras.Input((160, 320, 3)), layers.Lambda(lambda x: 0 * keras.ops.sin(x[:, 0, 0, :1]))])
    assert score.score(net, other.first(0.1)).interventions > 0
    with pytest.raises(UserError, match="does more than resize, scale and shift"):
        model.save(net, "model.h5")


def test_the_example_notebook_runs(laps, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    shutil.copytree(laps, "laps")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    book = nbformat.read(ROOT / "docs" / "example.ipynb", 4)
    nbclient.NotebookClient(book, timeout=200).execute()
    shown = [kind for cell in book.cells for output in cell.get("outputs", []) for kind in output.get("data", {})]
    assert shown.count("image/png") == 3 and driver.load(Path("model.h5")).steer(probes.frames()).std() > 0
