"""Time drive.py's round trip beside a stock server's, then soak it in bad frames and reconnects."""

import http.client
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import simulator
from benchmarks import harness
from benchmarks.harness import LAKE_MODEL
from understudy.practice.client import IDLE

OLD_PINS = ["python-socketio==4.6.1", "python-engineio==3.13.2", "eventlet"]
ROUNDS = 7  # the servers take turns, so that each meets the same noise from the machine
SOAK_CONNECTIONS, SOAK_FRAMES_EACH, SOAK_BAD_EVERY = 200, 500, 100


def median_ms(port: int, jpegs: list[bytes], count: int, in_flight: int = 1) -> float:
    """From sending a frame to its reply. With several in flight, each reply sends the next, as the simulator does."""
    with simulator.connect(port, "en-US") as client:
        messages = [client.telemetry(jpegs[i % len(jpegs)], 15, IDLE) for i in range(count)]
        sent_s: deque[float] = deque()
        times_ms = []
        for telemetry in messages:
            sent_s.append(time.perf_counter())
            client.emit(telemetry)
            if len(sent_s) == in_flight:
                client.reply()
                times_ms.append(1000 * (time.perf_counter() - sent_s.popleft()))
    return float(np.median(times_ms[count // 10 :]))


def start_up(jpegs: list[bytes], script: str, model: Path, env: dict[str, str]) -> None:
    started_s = time.perf_counter()
    with harness.serving(script, model, env=env) as (port, server), simulator.connect(port, "en-US") as client:
        client.ask(jpegs[0], 15)
        print(
            f"{script}: replies after {time.perf_counter() - started_s:.1f} s, {server.memory_info().rss / 1e6:.0f} MB"
        )


@contextmanager
def page_open(port: int) -> Iterator[None]:
    """Ask for the state as often as the live page does."""
    browser, done = http.client.HTTPConnection("127.0.0.1", port), threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            browser.request("GET", "/state")
            browser.getresponse().read()

    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        try:
            yield
        finally:
            done.set()
        watching.result()


def compare(jpegs: list[bytes], recording: Path, work: Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", work / "pins", *OLD_PINS], check=True)
    pilotnet = harness.train(work / "pilotnet", recording, "--recipe", "pilotnet", "--samples", 64)[0]
    start_up(jpegs, "benchmarks/stock_server.py", pilotnet, {"PYTHONPATH": str(work / "pins")})
    start_up(jpegs, "drive.py", LAKE_MODEL, {})
    with (
        harness.serving("benchmarks/stock_server.py", pilotnet, env={"PYTHONPATH": str(work / "pins")}) as (stock, _),
        harness.serving("drive.py", pilotnet) as (same_model, _),
        harness.serving("drive.py", LAKE_MODEL, work / "run") as (saving, _),
        harness.serving("drive.py", LAKE_MODEL) as (default, _),
    ):
        rounds = []
        for _ in range(ROUNDS):
            times_ms = {
                "Stock server, PilotNet": median_ms(stock, jpegs, 20),
                "drive.py, PilotNet": median_ms(same_model, jpegs, 500),
                "drive.py, default model, saving frames": median_ms(saving, jpegs, 500),
                "drive.py, default model": median_ms(default, jpegs, 500),
                "Stock server, two in flight": median_ms(stock, jpegs, 20, in_flight=2),
                "drive.py, default model, two in flight": median_ms(default, jpegs, 500, in_flight=2),
            }
            with page_open(default):
                rounds.append(times_ms | {"drive.py, default model, live page open": median_ms(default, jpegs, 500)})
    table = pd.DataFrame(rounds)
    for name, ms in table.items():
        stock_ms = table["Stock server, two in flight" if "two" in str(name) else "Stock server, PilotNet"].median()
        print(f"{name}: {ms.median():.2f} ms ({ms.min():.2f} to {ms.max():.2f}), 1/{stock_ms / ms.median():.0f}")


def soak(jpegs: list[bytes]) -> None:
    with harness.serving("drive.py", LAKE_MODEL) as (port, server):
        for connection in range(1, SOAK_CONNECTIONS + 1):
            with simulator.connect(port, "de-DE") as client:
                for i in range(SOAK_FRAMES_EACH):  # a frame with no answer would time out
                    client.ask(jpegs[i] if i % SOAK_BAD_EVERY else jpegs[i][: 37 * connection], 15)
            if connection % 50 == 0:
                print(f"{connection * SOAK_FRAMES_EACH:,} frames answered: {server.memory_info().rss / 1e6:.0f} MB")


def main() -> None:
    parser = harness.field_parser(__doc__)
    parser.add_argument("--soak", action="store_true", help="also send 100,000 frames, which takes some minutes")
    args = parser.parse_args()
    jpegs = [path.read_bytes() for path in sorted(args.field.glob("recordings/lake-mouse/IMG/center*"))]
    with tempfile.TemporaryDirectory() as work:
        compare(jpegs, args.field / "recordings/lake-keys", Path(work))
    if args.soak:
        soak(jpegs)


if __name__ == "__main__":
    main()
