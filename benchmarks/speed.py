"""Time training, the generator, scoring and rendering, beside a conventional pipeline."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

import augment
import data_utils
import score
import simulator
from benchmarks import harness
from understudy.driving_log import CAMERAS
from understudy.recipes import DEFAULT
from understudy.serving.recorder import stamp

BASELINE = "benchmarks/conventional.py"
PILOTNET_SAMPLES = 64_000


def per_second(work: Callable[[int], object], count: int, threads: int = 1) -> float:
    started_s = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        for _ in pool.map(work, range(count)):
            pass
    return count / (time.perf_counter() - started_s)


def lengthened(recording: Path, count: int, folder: Path) -> Path:
    """The recording's rows over and over, as links under new times."""
    rows, start = data_utils.load([recording]).rows.to_dict("records"), datetime(2020, 1, 1)
    (folder / "IMG").mkdir(parents=True)
    with (folder / "driving_log.csv").open("w") as log:
        for i in range(count):
            row, taken = rows[i % len(rows)], stamp(start + timedelta(seconds=0.103 * i + 60 * (i // len(rows))))
            for camera in CAMERAS:
                (folder / "IMG" / f"{camera}_{taken}.jpg").symlink_to(row[camera])
            values = (row[name] for name in ("steering", "throttle", "brake", "speed"))
            print(*(f"{camera}_{taken}.jpg" for camera in CAMERAS), *values, sep=",", file=log)
    return folder


def training(recording: Path, work: Path) -> None:
    baseline_s = harness.run(BASELINE, recording, cwd=work).seconds
    print(f"Conventional pipeline, 200,000 samples: {baseline_s:.0f} s")
    for name in ["as it is", 8_000, 80_000]:
        data = lengthened(recording, name, work / f"rows-{name}") if isinstance(name, int) else recording
        runs = [harness.train(work / f"default-{name}-{repeat}", data)[1] for repeat in range(3)]
        run = sorted(runs, key=lambda run: run["seconds"])[1]  # the median: a short run feels the machine's noise
        print(
            f"model.py, {run['data'][0]['rows']:,} rows: {run['seconds']:.1f} s, "
            f"1/{baseline_s / run['seconds']:.1f} of that; {run['training_s']} s of it fitting; {run['peak_gb']:.2f} GB"
        )


def pilotnet(recording: Path, work: Path) -> None:
    bare_s = json.loads(harness.run(BASELINE, recording, "--bare", "--samples", PILOTNET_SAMPLES).out)
    ours_s = harness.train(work / "pilotnet", recording, "--recipe", "pilotnet", "--samples", PILOTNET_SAMPLES)[1][
        "training_s"
    ]
    print(f"pilotnet: {PILOTNET_SAMPLES / ours_s:,.0f} samples/s, {bare_s / ours_s:.0%} of the bare network's rate")


def generator(recording: Path, work: Path) -> None:
    from benchmarks import conventional

    cv2.setNumThreads(1)
    threadpool_limits(1)
    baseline = conventional.BATCH_SIZE * per_second(conventional.Batches(recording, 0).__getitem__, 100)
    print(f"Conventional generator: {baseline:,.0f} samples/s")
    for threads in sorted({1, os.cpu_count() or 1}):
        sampler = augment.Sampler(data_utils.load([recording]).rows, DEFAULT)
        for state in ("from cold", "with full caches"):
            rate = DEFAULT.batch_size * per_second(sampler.batch, (DEFAULT.samples or 0) // DEFAULT.batch_size, threads)
            print(
                f"Default generator, {threads} thread(s), {state}: {rate:,.0f} samples/s, {rate / baseline:.1f} times"
            )


def others(recording: Path, work: Path) -> None:
    from understudy.model_files import model_file

    steer, rows = model_file.load(harness.ROOT / "models/lake.h5").steer, data_utils.load([recording]).rows[:1000]
    print(f"Scoring 1,000 rows: {2 / per_second(lambda i: score.score([None, steer][i], rows), 2):.1f} s")
    cv2.setNumThreads(1)
    world = simulator.Course("hairpins").start()[0]
    rate = per_second(lambda i: world.frame(world.track.points[i], world.track.directions[i]), 1000)
    print(f"Practice simulator: {rate:,.0f} frames/s on one core")
    print(f"First run, with no recording: {harness.train(work / 'first')[1]['seconds']:.1f} s")


def main() -> None:
    parts = {part.__name__: part for part in (training, pilotnet, generator, others)}
    parser = harness.field_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for name in args.only:
            parts[name](args.field / "recordings/lake-keys", Path(work))


if __name__ == "__main__":
    main()
