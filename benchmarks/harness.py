"""Run the user's own commands and measure them."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from understudy import cli

ROOT = Path(__file__).parent.parent
LAKE_MODEL = ROOT / "models/lake.h5"
SEEDS = [0, 1, 2]
PUBLIC_MODELS = {  # how each one's own drive.py fed it
    "keras1-json-weights": "--crop 60:140 --resize 128x32 --scale x/255",
    "keras1-lambda": "--crop 60:135 --resize 200x66 --color yuv-swapped --lambda x/127.5-1",
    "keras2-course": "--like course --crop 60:140",
    "keras2-lambda": "--lambda x/255-0.5",
}


class Run(NamedTuple):
    out: str
    seconds: float
    peak_gb: float


def field_parser(description: str | None) -> argparse.ArgumentParser:
    parser, folder = cli.parser(description), os.environ.get("UNDERSTUDY_FIELD_DATA")
    parser.add_argument(
        "--field", type=lambda text: Path(text).resolve(), default=folder, required=not folder, help="holds recordings/"
    )
    return parser


def run_parts(description: str | None, *parts: Callable[[Path, Path], None]) -> None:
    """A benchmark's command line. Each part gets the folder of real data, and one to work in."""
    by_name, parser = {part.__name__: part for part in parts}, field_parser(description)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name), help="parts to run")
    parser.add_argument("--work", type=Path, help="keep recordings and models here, and use those that are there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := Path(args.work or scratch).resolve()).mkdir(parents=True, exist_ok=True)
        for name in args.only:
            by_name[name](args.field, work)
            sys.stdout.flush()


def _command(script: str, args: tuple[object, ...]) -> list[str]:
    return [sys.executable, str(ROOT / script), *map(str, args)]


def run(script: str, *args: object, cwd: Path | str = ROOT) -> Run:
    started_s, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen(
        _command(script, args), cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        while process.returncode is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, psutil.Process(process.pid).memory_info().rss)
            with suppress(subprocess.TimeoutExpired):
                out, err = process.communicate(timeout=0.2)
    if process.returncode:
        sys.exit(err)
    return Run(out, time.perf_counter() - started_s, peak_bytes / 1e9)


def train(folder: Path, *args: object) -> tuple[Path, dict[str, Any]]:
    """A model trained in `folder`, unless one is there, and its run's settings with the command's time and memory."""
    if not (record := folder / "measured.json").exists():
        folder.mkdir(exist_ok=True)
        result = run("model.py", *args, cwd=folder)
        settings = json.loads(max(folder.glob("models/*/settings.json")).read_text(encoding="utf-8"))
        record.write_text(json.dumps(settings | {"seconds": result.seconds, "peak_gb": result.peak_gb}))
    return folder / "model.h5", json.loads(record.read_text())


def lake_models(field: Path, work: Path) -> list[Path]:
    """The default recipe on lake-keys, with each seed."""
    return [train(work / f"lake-{seed}", field / "recordings/lake-keys", "--seed", seed)[0] for seed in SEEDS]


def public_models(field: Path, work: Path) -> list[Path]:
    for name, options in PUBLIC_MODELS.items():
        if not (work / f"{name}.h5").exists():
            run("convert.py", field / "models" / name / "model.h5", "--out", work / f"{name}.h5", *options.split())
    return [work / f"{name}.h5" for name in PUBLIC_MODELS]


def practice_laps(folder: Path, *args: object) -> Path:
    if not folder.exists():
        run("simulator.py", "record", folder, *args)
    return folder


@contextmanager
def serving(script: str, *args: object, env: dict[str, str] | None = None) -> Iterator[tuple[int, psutil.Process]]:
    """Yield the port and the process of a server that has been started."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command, quiet = _command(script, (*args, "--port", port)), subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=os.environ | (env or {})) as process:
        try:
            yield port, psutil.Process(process.pid)
        finally:
            process.kill()


def true_drive(port: int, *args: object) -> dict[str, Any]:
    return json.loads(run("simulator.py", "drive", "--port", port, "--json", *args).out)
