"""Drive many models on many tracks, each through its own drive.py."""

import contextlib
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import pandas as pd

from benchmarks import harness
from benchmarks.proving_ground import laps
from benchmarks.proving_ground.laps import Result
from benchmarks.proving_ground.track import DEVELOPMENT_TRACKS, Track

KM = 2.0


def _drive_all(name: str, ports: list[int], km: float, pictures: list[Path | None]) -> list[Result]:
    cv2.setNumThreads(1)
    track = Track(name)
    driven = [laps.drive(track, port, km, folder) for port, folder in zip(ports, pictures, strict=True)]
    return [laps.never_steer(track, km), *driven]


def results(
    models: Sequence[Path], tracks: Sequence[str] = DEVELOPMENT_TRACKS, km: float = KM, pictures: Path | None = None
) -> dict[str, list[Result]]:
    """For a car that never steers and for each model, at 20 mph, a result on each track."""
    folders = [pictures and pictures / f"model-{number}" for number, _ in enumerate(models, start=1)]
    with contextlib.ExitStack() as stack:
        ports = [
            stack.enter_context(harness.serving("drive.py", model.resolve(), "--speed", 20))[0] for model in models
        ]
        pool = stack.enter_context(ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")))
        by_track = [pool.submit(_drive_all, name, ports, km, folders) for name in tracks]
        by_model = zip(*(future.result() for future in by_track), strict=True)
        return dict(zip(["never steers", *map(str, models)], map(list, by_model), strict=True))


def compare(models: Sequence[Path], tracks: Sequence[str], km: float, pictures: Path | None = None) -> str:
    columns = {}
    for name, driven in results(models, tracks, km, pictures).items():
        cells = [f"{result.departures} ({result.rms_m:.2f}){' stalled' * result.stalled}" for result in driven]
        drift_m = sum(result.rms_m for result in driven) / len(driven)
        columns[name] = [*cells, f"{sum(result.departures for result in driven)} ({drift_m:.2f})"]
    return f"Departures (drift in metres) in {km:g} km\n{pd.DataFrame(columns, [*tracks, 'all']).to_string()}"
