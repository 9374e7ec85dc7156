"""Run the user's own commands and measure them."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from understudy import cli

ROOT = Path(__file__).parent.parent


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
    """A model trained in a new `folder`, and its run's settings with the command's time and memory."""
    folder.mkdir()
    result = run("model.py", *args, cwd=folder)
    settings = json.loads(next(folder.glob("models/*/settings.json")).read_text(encoding="utf-8"))
    return folder / "model.h5", settings | {"seconds": result.seconds, "peak_gb": result.peak_gb}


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
