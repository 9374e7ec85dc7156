"""Train a steering network on recorded laps, then let it drive stretches that it has not seen.

python model.py
python model.py laps more-laps --recipe pilotnet --out pilotnet.h5
"""

import argparse
import dataclasses
import json
import math
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import augment
import data_utils
import score
from data_utils import Recording
from understudy import cli, files
from understudy.cli import UserError
from understudy.driving_log import LOG_NAME
from understudy.recipes import Recipe
from understudy.scoring import closed_loop
from understudy.training import options as train_options
from understudy.training import run_folder

if TYPE_CHECKING:
    import keras

    from understudy.model_files.model_file import Driver
    from understudy.training.trainer import Epoch, Trainer

PRACTICE_FOLDER = Path("practice/first-run")
THIS_MODEL = "this model"
SAMPLED_TIMES = 50  # of frames, by which score.py knows a model's training laps again
MIN_ROWS = 20
MAX_HELD_OUT_ROWS = 1_000  # to check on; more would only cost time
MAX_EPOCH_BUDGET = 400_000  # samples, where a recipe counts in epochs: under 15 minutes on two cores
MAX_WORKERS = 8  # threads that make batches
ATTEMPTS = 3
CLEAR_LEAD = 2  # interventions; a lead of one on a few stretches is luck
RIVALS = 2  # earlier epochs that get a test drive beside the last


def practice_laps() -> Path:
    """Laps for a first run. They lie outside `data/`, so that no later training picks them up."""
    import simulator

    print(
        "There is no recording in data/, so this run trains on PRACTICE laps from the built-in simulator.\n"
        "For real ones, record into data/ in the Udacity simulator's training mode, and run this again."
    )
    if not (PRACTICE_FOLDER / LOG_NAME).exists():
        PRACTICE_FOLDER.parent.mkdir(exist_ok=True)
        # Recorded aside, so that an interrupted run does not leave half a lap for the next.
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=PRACTICE_FOLDER.parent) as draft:
            for reverse in (False, True):
                simulator.record(Path(draft, "laps"), simulator.Course(reverse=reverse, seed=reverse))
            if not PRACTICE_FOLDER.exists():
                Path(draft, "laps").rename(PRACTICE_FOLDER)
    return PRACTICE_FOLDER


def load_data(paths: list[Path], recipe: Recipe) -> Recording:
    # Anything in data/ but our own README may be a broken recording, and is never passed over for practice.
    held = (path for path in data_utils.DATA_FOLDER.glob("*") if not path.name.startswith("."))
    if not paths and all(path.name in ("README.md", "desktop.ini", "Thumbs.db") for path in held):
        paths = [practice_laps()]
    recording = data_utils.load(paths or [data_utils.DATA_FOLDER])
    print(*data_utils.describe(recording), *(f"Advice: {line}" for line in data_utils.advise(recording)), sep="\n")
    rows, names = recording.rows, ", ".join(map(str, recording.logs))
    if (moving := rows["moving"].sum()) < MIN_ROWS:
        raise UserError(
            f"{names}: the car moves in only {moving} rows. Record at least a few seconds, and better a lap."
        )
    if not rows["steering"][rows["moving"]].any():
        raise UserError(f"{names}: the steering is always zero, so there is nothing to learn. Record laps with bends.")
    rows["split"] = data_utils.split(rows, recipe.validation, recipe.test)
    return recording


def fit(sampler: augment.Sampler, rows: pd.DataFrame, args: argparse.Namespace, stop: threading.Event) -> "Trainer":
    """Train, starting again from other weights and a lower rate if an attempt diverges or collapses."""
    from understudy import backend
    from understudy.model_files import model_file
    from understudy.training import trainer as training

    recipe, gpu = sampler.recipe, backend.gpu_name()
    per_epoch = sampler.weights @ sampler.available.sum(axis=1)
    steps = math.ceil((recipe.samples or min(recipe.epochs * per_epoch, MAX_EPOCH_BUDGET)) / recipe.batch_size)
    epochs = [range(part[0], part[-1] + 1) for part in np.array_split(np.arange(steps), min(recipe.epochs, steps))]
    precision = args.precision or ("mixed_float16" if gpu and recipe.network != "compact" else "float32")
    workers = min(os.cpu_count() or 1, MAX_WORKERS)
    held_out = np.flatnonzero((rows["split"] == "validation") & rows["moving"])
    validation = sampler.plain(held_out[:: math.ceil(len(held_out) / MAX_HELD_OUT_ROWS)]) if len(held_out) else None
    varied = sampler.plain(np.linspace(0, len(rows) - 1, 16).astype(int))[0]
    earlier = model_file.load(args.resume) if args.resume else None
    device = f"the GPU ({gpu})" if gpu else "the CPU"
    print(
        f"Training the {recipe.name} recipe on {device} with {backend.BACKEND}: {steps * recipe.batch_size:,} samples."
    )

    form = "{percentage:3.0f}%|{bar:30}| {remaining} left{postfix}"
    pause_s = 0.1 if sys.stderr.isatty() else 10  # a log file needs few updates
    with tqdm(total=steps, bar_format=form, leave=False, mininterval=pause_s, delay=pause_s) as bar:

        def on_batch(loss: float) -> bool:
            bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            bar.update()
            return stop.is_set()

        for attempt in range(ATTEMPTS):
            calmer = dataclasses.replace(recipe, learning_rate=recipe.learning_rate / 3**attempt)
            trainer = training.Trainer(calmer, steps, args.seed + 1000 * attempt, precision, on_batch)
            if earlier:
                _continue_from(earlier, trainer.network, recipe, args.resume)
            try:
                for batches in epochs:
                    trainer.run_epoch(augment.generator(sampler, batches, workers), validation, varied)
                    if recipe.views and len(trainer.epochs) == max(1, len(epochs) // 5):
                        sampler.avoid_swerves(trainer.predict)
                    stale = len(trainer.epochs) - min(trainer.epochs, key=lambda epoch: epoch.val_loss).epoch
                    if stop.is_set() or (validation and stale >= (args.patience or math.inf)):
                        break
                return trainer
            except training.Failed as failure:
                if stop.is_set() and trainer.epochs:
                    return trainer
                if stop.is_set():
                    raise KeyboardInterrupt from failure
                cause = failure
                bar.reset()
                if attempt + 1 < ATTEMPTS:
                    bar.write(f"Training {cause}. Starting again with other weights and a lower learning rate.")
    raise UserError(
        f"Training {cause}, at each of {ATTEMPTS} attempts. Nothing was saved. Try a lower --learning-rate."
    )


def _continue_from(earlier: "Driver", network: "keras.Model", recipe: Recipe, path: Path) -> None:
    same_input = json.dumps(earlier.about.get("recipe", {}).get("input")) == json.dumps(
        dataclasses.asdict(recipe.input)
    )
    if not same_input or [weight.shape for weight in earlier.model.weights] != [w.shape for w in network.weights]:
        made_by = earlier.about.get("command", "another program")
        raise UserError(f"{path} has another network or input than this run. Give the options that made it: {made_by}")
    network.set_weights(earlier.model.get_weights())


def provenance(recording: Recording, recipe: Recipe, args: argparse.Namespace, argv: list[str]) -> dict[str, Any]:
    """What a model file and its run folder record about their making."""
    return {
        "command": " ".join([cli.command_for("model"), *map(cli.quoted, argv)]),
        "recipe": dataclasses.asdict(recipe),
        "seed": args.seed,
        "data": [
            {
                "name": Path(str(path)).resolve().parent.name,
                "rows": len(rows),
                "times_s": rows["time_s"].dropna().iloc[:: len(rows) // SAMPLED_TIMES + 1].tolist(),
            }
            for path, rows in recording.rows.groupby("log", sort=False)
        ],
        "typical_speed_mph": round(data_utils.typical_speed_mph(recording.rows), 1),
        "practice_only": recording.practice,
    }


class Trial:
    """A model's closed-loop drive on held-out rows, beside a car that never steers."""

    def __init__(self, policy: closed_loop.Policy, rows: pd.DataFrame) -> None:
        self.rows = rows
        self.trace = closed_loop.drive(policy, rows) if len(closed_loop.drivable(rows)) else None
        self.scores, self.interventions = {}, 0
        if self.trace is not None:
            traces = {THIS_MODEL: self.trace, score.BASELINE: closed_loop.drive(None, rows)}
            self.scores = {name: closed_loop.summarise(trace) for name, trace in traces.items()}
            self.interventions = self.scores[THIS_MODEL]["interventions"]

    def verdict(self) -> str:
        if not self.scores:
            return "No continuous stretch was held out, so there is no closed-loop score. Score it on other laps."
        count, baseline = self.interventions, self.scores[score.BASELINE]["interventions"]
        distance = f"{1000 * self.scores[THIS_MODEL]['km']:,.0f} m of held-out road"
        floor = f"A car that never steers needs {baseline}" + ("." if baseline else ", so this says little.")
        if count:
            return f"The model needed {count} intervention{'s' * (count > 1)} in {distance}. {floor}"
        return f"The model drove all {distance} with no intervention. {floor}"


def choose(
    trainer: "Trainer", model: "keras.Model", policy: closed_loop.Policy, rows: pd.DataFrame
) -> tuple["Epoch", Trial]:
    """Give `model` the favourite epoch's weights, unless another with a low validation loss drives clearly better.

    The favourite is the last epoch or, if training was cut short, the one with the lowest validation loss.
    """

    def test_drive(epoch: "Epoch") -> Trial:
        model.set_weights(epoch.weights)
        return Trial(policy, rows)

    by_loss = sorted(trainer.epochs, key=lambda epoch: (np.nan_to_num(epoch.val_loss), -epoch.epoch))
    best = trainer.epochs[-1] if trainer.finished else by_loss[0]
    trial = test_drive(best)
    for epoch in [epoch for epoch in by_loss if epoch is not best][:RIVALS]:
        to_beat = trial.interventions - CLEAR_LEAD
        if to_beat >= 0 and (rival := test_drive(epoch)).interventions <= to_beat:
            best, trial = epoch, rival
    model.set_weights(best.weights)
    return best, trial


def write_report(
    folder: Path, driver: "Driver", recording: Recording, sampler: augment.Sampler, trainer: "Trainer", trial: Trial
) -> Path:
    from understudy.reporting import plots, report

    rows = recording.rows
    shown = trial.rows if len(trial.rows) else rows[rows["moving"]][:300]
    figures = {
        "data": plots.recording(rows, sampler.steering, sampler.weights),
        "samples": plots.samples(shown.iloc[len(shown) // 2], sampler.recipe, *sampler.batch(0)),
        "loss": plots.losses(trainer.history(), np.array(trainer.batch_losses)),
        "steering": plots.predictions(shown, score.predict(driver.steer, shown["center"])),
        "attention": report.attention_figure(driver.model, shown),
    }
    if trial.trace is not None:
        figures["drift"] = plots.drift(trial.trace)
        if trial.trace["intervened"].any():
            figures["interventions"] = report.interventions_figure(trial.trace)
    return report.write(
        folder,
        driver.model,
        figures,
        about=driver.about,
        verdict=trial.verdict(),
        scores={name: score.cells(result) for name, result in trial.scores.items()},
        checked="held-out rows" if len(trial.rows) else "training rows",
        facts=data_utils.describe(recording),
        advice=data_utils.advise(recording),
    )


@cli.command
def main(argv: cli.Arguments) -> None:
    args, recipe = train_options.parse(__doc__, argv)
    for folder in (args.out.parent, run_folder.MODELS_FOLDER):
        files.check_writable(folder)
    recording = load_data(args.recordings, recipe)
    rows, sampler = recording.rows, augment.Sampler(recording.rows, recipe, args.seed)
    if recipe.views and (pathless := (~sampler.has_path & (sampler.weights > 0)).sum()):
        print(f"{pathless:,} training rows have no usable path ahead, so their labels come from the recorded angle.")
    validation, test = (
        data_utils.subset(rows, name).query("moving")[:MAX_HELD_OUT_ROWS] for name in ("validation", "test")
    )

    from understudy import backend, networks
    from understudy.model_files import model_file
    from understudy.training import trainer as training

    with training.deferred_interrupt() as stop:
        started_s = time.perf_counter()
        trainer = fit(sampler, rows, args, stop)
        training_s = time.perf_counter() - started_s
        if stop.is_set():
            print("Stopped early. Keeping the best model so far.")
        if sampler.swerving.any():
            print(f"{sampler.swerving.sum():,} rows look like swerves on purpose, and were seldom trained on.")
        model = networks.build(recipe)[0]
        policy = backend.predictor(model)
        about = provenance(recording, recipe, args, sys.argv[1:] if argv is None else list(argv))
        chosen, trial = choose(trainer, model, policy, validation)
        about["epoch"] = chosen.epoch
        folder = run_folder.create(recipe.name)
        model_file.save(model, folder / run_folder.MODEL_NAME, about)
        barely_begun = stop.is_set() and len(trainer.epochs) == 1
        out = folder / run_folder.MODEL_NAME if barely_begun and args.out.exists() else args.out
        earlier = run_folder.publish(folder, out) if out == args.out else None

    trial = Trial(policy, test) if len(test) else trial
    settings = about | {
        "weights": sum(math.prod(weight.shape) for weight in model.trainable_weights),
        "training_s": round(training_s, 1),
        "validation_rmse": score.open_loop_errors(policy, validation, ["center"])["center"],
        "held_out": trial.scores.get(THIS_MODEL),
    }
    run_folder.write_records(folder, settings, trainer.history())
    page = write_report(folder, model_file.Driver(model, settings, policy), recording, sampler, trainer, trial)
    for epoch in trainer.epochs if args.keep_epochs else []:
        model.set_weights(epoch.weights)
        model_file.save(model, folder / f"epoch-{epoch.epoch:02}.h5", about | {"epoch": epoch.epoch})

    print(f"Trained in {training_s:.0f} s, and kept epoch {about['epoch']} of {len(trainer.epochs)}.")
    print(f"\n{trial.verdict()}\n")
    print(f"Model:  {out}" + (f" (the one before is {earlier})" if earlier else ""))
    print(f"Report: {page}\nNext:   {cli.command_for('drive')} {cli.quoted(out)}")


if __name__ == "__main__":
    main()
