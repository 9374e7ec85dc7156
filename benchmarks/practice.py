"""True driving in the practice simulator, through drive.py, and how well the score foretells it."""

import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks import harness
from understudy import cli

SEEDS = [0, 1, 2]
MIXED_QUALITY = [
    *(f"--samples {samples} --seed {seed}" for seed, samples in enumerate([500, 1000, 2000, 4000, 8000, 30000])),
    *(f"--cameras 1 --samples {samples}" for samples in (2000, 15000)),
    *(f"--side-correction {angle} --samples 8000" for angle in (0, 0.05, 0.25)),
    *(f"--side-correction 0 --cameras 1 --samples {samples}" for samples in (2000, 15000)),
    *(f"--recipe pilotnet --samples {samples} --seed {seed}" for seed, samples in enumerate([500, 2000, 8000])),
    "--recipe pilotnet --cameras 1 --samples 8000",
    "--recipe pilotnet-dropout --samples 6000",
    "--recipe pilotnet-full --samples 1000",
    "--recipe pilotnet-full --samples 5000",
    "--recipe comma --samples 8000 --batch-size 64",
    "--recipe balanced-bins --samples 8000 --batch-size 64 --validation 0.2",
]


def record(folder: Path, *args: object) -> Path:
    harness.run("simulator.py", "record", folder, *args)
    return folder


def show(name: str, port: int, *args: object) -> None:
    result = harness.true_drive(port, *args)
    form = "{laps} laps, {departures} departures, stalled: {stalled}, {rms_m:.2f} m RMS, {max_offset_m:.2f} m at most"
    print(f"{name}, {' '.join(map(str, args))}: {form.format(**result)}, {result['mean_mph']:.1f} mph", flush=True)


def interventions(model: Path, recording: Path) -> dict:
    return json.loads(harness.run("score.py", model, "--data", recording, "--json").out)[0]


def first_run(work: Path) -> None:
    model = harness.train(work / "first")[0]
    for mph in (20, 30):
        with harness.serving("drive.py", model, "--speed", mph) as (port, _):
            show(f"First-run model at {mph} mph", port, "--laps", 3)
            show(f"First-run model at {mph} mph", port, "--laps", 3, "--rate", 5, "--delay", 150)


def shipped(work: Path) -> None:
    with harness.serving("drive.py", harness.ROOT / "models/lake.h5") as (port, _):
        for track in ("meadow", "dusk", "hairpins"):
            show("models/lake.h5", port, "--track", track, "--laps", 2)


def hairpins(work: Path) -> None:
    laps = record(work / "hairpins", "--track", "hairpins", "--laps", 2)
    later = record(work / "later", "--track", "hairpins", "--laps", 2, "--seed", 9)
    for seed in SEEDS:
        model = harness.train(work / f"hairpins-{seed}", laps, "--seed", seed)[0]
        print("Score on later laps: {interventions} interventions in {km:.1f} km".format(**interventions(model, later)))
        with harness.serving("drive.py", model) as (port, _):
            show(f"Trained on hairpins, seed {seed}", port, "--track", "hairpins", "--laps", 2)
            show(f"Trained on hairpins, seed {seed}", port, "--track", "hairpins", "--rate", 5, "--delay", 150)


def recovery(work: Path) -> None:
    laps = record(work / "recovery", "--laps", 2, "--keyboard", "--recovery")
    for seed in SEEDS:
        with harness.serving("drive.py", harness.train(work / f"recovery-{seed}", laps, "--seed", seed)[0]) as (
            port,
            _,
        ):
            show(f"Trained on recovery runs, seed {seed}", port, "--laps", 2)


def ranking(work: Path) -> None:
    track = "--track", "hairpins"  # on the gentle track nearly every model laps, which leaves little to rank
    laps, later = record(work / "rank", *track, "--keyboard"), record(work / "rank-later", *track, "--seed", 9)
    results = {}
    for number, options in enumerate(MIXED_QUALITY):
        model, settings = harness.train(work / f"rank-{number}", laps, "--epochs", 2, *options.split())
        scored = interventions(model, later)
        with harness.serving("drive.py", model) as (port, _):
            true = harness.true_drive(port, *track)
        results[options] = {
            "departures": true["departures"],
            "true rms_m": true["rms_m"],
            "interventions": scored["interventions"],
            "score rms_m": scored["rms_m"],
            "validation_rmse": settings["validation_rmse"],
        }
    table = pd.DataFrame(results).T
    print(table.round(3).to_string())
    # Drift breaks ties: it is under 10 m, so it never outweighs an event.
    truth, by_score = table["departures"] + table["true rms_m"] / 10, table["interventions"] + table["score rms_m"] / 10
    for name, measure in [("the score", by_score), ("validation error", table["validation_rmse"])]:
        print(f"Rank correlation of {name} with true driving: {measure.corr(truth, method='spearman'):.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (first_run, shipped, hairpins, recovery, ranking)}
    parser = cli.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    with tempfile.TemporaryDirectory() as work:
        for name in parser.parse_args().only:
            parts[name](Path(work))


if __name__ == "__main__":
    main()
