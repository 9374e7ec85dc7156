"""Train a steering network on recorded laps, and say whether it is ready to drive.

python model.py
python model.py laps more-laps --recipe nvidia --out nvidia.h5
python model.py laps --network mine.py:network --augmentations flip,brightness,mine.py:fog
"""

import dataclasses
import math
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import augment
import data_utils
from understudy import cli, files, notebook, own_code
from understudy.model_files import stored
from understudy.model_files.about import About
from understudy.recipes import Recipe
from understudy.recordings import advice
from understudy.recordings.laps import DamagedFrames
from understudy.road import shape
from understudy.training import options, processor, run_folder
from understudy.training.lesson import Lesson

if TYPE_CHECKING:
    from keras import Model

    from understudy.reporting.plots import Figure
    from understudy.training.start import Start
    from understudy.training.trainer import Training

Shape = tuple[int, int, int]  # height, width, channels
MAX_EPOCH_BUDGET = 400_000  # samples, where a recipe counts in epochs: under 15 minutes on two cores


# The networks. Each imports Keras for itself, so that --help need not wait for it.


def pilotnet(input_shape: Shape, dropout: float = 0.0) -> "Model":
    """NVIDIA's network: Bojarski et al. 2016, "End to End Learning for Self-Driving Cars"."""
    from understudy.backend import keras, layers

    return keras.Sequential([
        keras.Input(input_shape),                            # 66 x 200 x 3
        layers.Conv2D(24, 5, strides=2, activation="relu"),  # 31 x 98
        layers.Conv2D(36, 5, strides=2, activation="relu"),  # 14 x 47
        layers.Conv2D(48, 5, strides=2, activation="relu"),  # 5 x 22
        layers.Conv2D(64, 3, activation="relu"),             # 3 x 20
        layers.Conv2D(64, 3, activation="relu"),             # 1 x 18
        layers.Flatten(),
        layers.Dropout(dropout),
        layers.Dense(100, activation="relu"),
        layers.Dense(50, activation="relu"),
        layers.Dense(10, activation="relu"),
        layers.Dense(1),
    ])  # fmt: skip


def road(input_shape: Shape, dropout: float = 0.0) -> "Model":
    """The default. Like NVIDIA's later PilotNet (arXiv 2010.08776), it gives the road and a path along it."""
    from understudy.backend import keras, layers

    return keras.Sequential([
        keras.Input(input_shape),                                                      # 48 x 96 x 3
        layers.Conv2D(32, (4, 6), strides=(2, 3), padding="same", activation="relu"),  # 24 x 32
        layers.Conv2D(48, 3, strides=2, padding="same", activation="relu"),            # 12 x 16
        layers.Conv2D(96, 3, strides=2, padding="same", activation="relu"),            # 6 x 8
        layers.Conv2D(96, 3, padding="same", activation="relu"),                       # 6 x 8
        layers.Conv2D(96, 3, strides=2, padding="same", activation="relu"),            # 3 x 4
        layers.Flatten(),
        layers.Dropout(dropout),
        layers.Dense(192, activation="relu"),
        layers.Dense(96, activation="relu"),
        layers.Dense(shape.OUTPUTS, name=shape.LAYER_NAME),
    ])  # fmt: skip


def compact(input_shape: Shape, dropout: float = 0.0) -> "Model":
    """PilotNet's shape at a tenth of its arithmetic."""
    from understudy.backend import keras, layers

    return keras.Sequential([
        keras.Input(input_shape),                                            # 32 x 96 x 3
        layers.Conv2D(32, 8, strides=4, padding="same", activation="relu"),  # 8 x 24
        layers.Conv2D(48, 3, strides=2, padding="same", activation="relu"),  # 4 x 12
        layers.Conv2D(48, 3, activation="relu"),                             # 2 x 10
        layers.Flatten(),
        layers.Dropout(dropout),
        layers.Dense(64, activation="relu"),
        layers.Dense(32, activation="relu"),
        layers.Dense(1),
    ])  # fmt: skip


def colour_space(input_shape: Shape, dropout: float = 0.0) -> "Model":
    """Learns its own colour space with three 1x1 filters."""
    from understudy.backend import keras, layers

    return keras.Sequential([
        keras.Input(input_shape),  # 64 x 64 x 3
        layers.Conv2D(3, 1),
        layers.Conv2D(32, 3),
        layers.MaxPooling2D(),     # 31 x 31
        layers.Activation("elu"),
        layers.Conv2D(64, 3),
        layers.MaxPooling2D(),     # 14 x 14
        layers.Activation("elu"),
        layers.Conv2D(128, 3),
        layers.MaxPooling2D(),     # 6 x 6
        layers.Activation("elu"),
        layers.Flatten(),
        layers.Dropout(dropout),
        layers.Dense(512, activation="elu"),
        layers.Dense(64, activation="elu"),
        layers.Dense(16, activation="elu"),
        layers.Dense(1),
    ])  # fmt: skip


def comma(input_shape: Shape, dropout: float = 0.0) -> "Model":
    """comma.ai's steering network with each convolution doubled."""
    from understudy.backend import keras, layers

    return keras.Sequential([
        keras.Input(input_shape),                         # 64 x 128 x 3
        layers.Conv2D(16, 8, strides=4, padding="same"),  # 16 x 32
        layers.Conv2D(16, 8, padding="same", activation="elu"),
        layers.Conv2D(32, 5, strides=2, padding="same"),  # 8 x 16
        layers.Conv2D(32, 5, padding="same", activation="elu"),
        layers.Conv2D(64, 5, strides=2, padding="same"),  # 4 x 8
        layers.Conv2D(64, 5, padding="same"),
        layers.Flatten(),
        layers.Dropout(dropout),
        layers.Activation("elu"),
        layers.Dense(64),
        layers.Dense(64),
        layers.Dense(8),
        layers.Dropout(dropout),
        layers.Activation("elu"),
        layers.Dense(1),
    ])  # fmt: skip


NETWORKS = {"pilotnet": pilotnet, "road": road, "compact": compact, "colour-space": colour_space, "comma": comma}


# Compile, train and save.


def compiled(start: "Start", optimizer: str, learning_rate: float, steps: int, precision: str) -> "Model":
    from understudy import backend
    from understudy.training import losses, optimizers

    network = optimizers.in_precision(precision, start.build)
    descent = optimizers.OPTIMIZERS[optimizer](learning_rate, steps)
    if precision == "mixed_float16":
        descent = backend.keras.optimizers.LossScaleOptimizer(descent)
    network.compile(descent, losses.road if start.gives_road else "mse", jit_compile=backend.COMPILES)
    descent.build(network.trainable_variables)  # else TensorFlow traces the first step twice
    return network


def train(
    start: "Start", lesson: Lesson, run: options.Run, stop: threading.Event
) -> tuple["Training", augment.Sampler]:
    """On the GPU, if there is one."""
    from understudy import backend
    from understudy.training import trainer

    recipe = dataclasses.replace(lesson.recipe, input=start.framing)
    sampling: dict[str, Any] = {"as_road": start.gives_road, "reading": lesson.reading}
    sampler = augment.Sampler(lesson.train, recipe, run.seed, **sampling)
    validation = augment.plain_batch(lesson.validation, recipe, **sampling)
    samples = recipe.samples or min(recipe.epochs * sampler.samples_per_pass, MAX_EPOCH_BUDGET)
    steps = math.ceil(samples / recipe.batch_size)

    gpu = backend.gpu_name()
    precision = run.precision or processor.precision_for(recipe.network, on_gpu=bool(gpu))
    print(
        f"Training the {recipe.name} recipe on {f'the GPU ({gpu})' if gpu else 'the CPU'} with {backend.BACKEND}: "
        f"{steps * recipe.batch_size:,} samples, starting from {lesson.describe_start(start.origin)}."
    )

    def attempt(rate_share: float) -> "Model":
        return compiled(start, recipe.optimizer, rate_share * recipe.learning_rate, steps, precision)

    plan = trainer.Plan(sampler.batch, steps, recipe.epochs, validation, run.patience, run.seed)
    return trainer.fit(attempt, plan, stop), sampler


def save(net: "Model", path: str | Path = "model.h5", crop: notebook.Pair = None, size: notebook.Pair = None) -> Path:
    """Write your own Keras model so that `drive.py` can run it. A file that is there is kept as `replaced-NAME`.

    If its generator cropped or resized, the same steps are put in front. Where several generators
    made pictures of its size, give the `crop` and `size` of the right one.
    """
    from understudy.model_files import export

    if Path(path).suffix not in stored.WRITTEN_ENDINGS:
        raise cli.UserError(f"{path} must end in one of {' '.join(stored.WRITTEN_ENDINGS)}.")
    return export.write(notebook.on_frames(net, crop, size), Path(path), About(), [])[0]


def _recordings(run: options.Run) -> list[Path]:
    # Anything in data/ but our own README may be a broken recording, and is never passed over for practice.
    held = (path.name for path in data_utils.DATA_FOLDER.glob("*") if not path.name.startswith("."))
    if run.recordings or set(held) - {"README.md", "desktop.ini", "Thumbs.db"}:
        return run.recordings or [data_utils.DATA_FOLDER]
    import simulator

    print(
        "There is no recording in data/, so this run trains on PRACTICE laps from the built-in simulator.\n"
        "For real ones, record into data/ in the Udacity simulator's training mode, and run this again."
    )
    return [simulator.first_laps()]


def _lesson(run: options.Run, recipe: Recipe, quickly: bool) -> Lesson:
    recording = data_utils.load(_recordings(run), run.leave_out or (), quickly=quickly)
    try:
        return Lesson.of(recording, recording.split(recipe.validation, recipe.test), recipe, run.resume)
    except DamagedFrames:
        print("Some frames are damaged, so the recording is read again with a check of each one.")
        return _lesson(run, recipe, quickly=False)


def _figures(lesson: Lesson, sampler: augment.Sampler) -> dict[str, "Figure"]:
    from understudy.reporting import plots

    taught, held_out = sampler.labels, [lesson.validation, lesson.held_out]
    data = plots.recording(lesson.recording, lesson.train, taught.steering, taught.weights, held_out, lesson.reading)
    return {"data": data, "samples": augment.sheet(sampler, lesson.recipe)}


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = options.parser(__doc__, list(augment.AUGMENTATIONS))
    parser.add_argument(
        "--out", type=cli.ending(".h5"), default=Path("model.h5"), help="an earlier one is kept in models/"
    )
    args = parser.parse_args(argv)
    run, recipe = options.settle(parser, args)
    for folder in (args.out.parent, run_folder.MODELS_FOLDER):
        files.check_writable(folder)
    lesson = _lesson(run, recipe, quickly=recipe.reads_road)  # the other recipes use every row
    print(advice.summary(lesson.recording))
    processor.prepare_for(recipe.network)

    from understudy.training import outcome, start, trainer

    if run.resume:
        first = start.resumed(run.resume, recipe)
    else:
        first = start.fresh(NETWORKS.get(recipe.network) or own_code.function(recipe.network), recipe)
    print(*lesson.findings(), sep="\n")
    first = start.in_lane(first, lesson.lane)

    with trainer.deferred_interrupt() as stop:
        started_s = time.perf_counter()
        training, sampler = train(first, lesson, run, stop)
        command = " ".join([cli.command_for("model"), *map(cli.quoted, sys.argv[1:] if argv is None else argv)])
        result = outcome.keep(training, first, lesson, run, command, time.perf_counter() - started_s)
        out = outcome.publish(result, args.out, stop.is_set())
    outcome.conclude(result, out, lambda: _figures(lesson, sampler))


if __name__ == "__main__":
    main()
