"""Time drive.py's round trip beside a stock server's, then soak it in bad frames and reconnects."""

import http.client
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import simulator
from benchmarks import harness
from understudy.practice.client import IDLE

OLD_PINS = ["python-socketio==4.6.1", "python-engineio==3.13.2", "eventlet"]
SOAK_CONNECTIONS, SOAK_FRAMES_EACH, SOAK_BAD_EVERY = 200, 500, 100


def median_ms(port: int, jpegs: list[bytes], count: int) -> float:
    with simulator.connect(port, "en-US") as client:
        times_ms = []
        for i in range(count):
            telemetry = client.telemetry(jpegs[i % len(jpegs)], 15, IDLE)
            started_s = time.perf_counter()
            client.emit(telemetry)
            client.reply()
            times_ms.append(1000 * (time.perf_counter() - started_s))
    return float(np.median(times_ms[count // 10 :]))


def watch_page(port: int, done: threading.Event) -> None:
    """Ask for the state as often as the live page does."""
    browser = http.client.HTTPConnection("127.0.0.1", port)
    while not done.wait(0.1):
        browser.request("GET", "/state")
        browser.getresponse().read()


def main() -> None:
    parser = harness.field_parser(__doc__)
    parser.add_argument("--soak", action="store_true", help="also send 100,000 frames, which takes two minutes")
    args = parser.parse_args()
    jpegs = [path.read_bytes() for path in sorted(args.field.glob("recordings/lake-mouse/IMG/center*"))]
    with tempfile.TemporaryDirectory() as work:
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", f"{work}/pins", *OLD_PINS], check=True
        )
        options = "--recipe", "pilotnet", "--samples", 64
        pilotnet = harness.train(Path(work, "pilotnet"), args.field / "recordings/lake-keys", *options)[0]
        with harness.serving("benchmarks/stock_server.py", pilotnet, env={"PYTHONPATH": f"{work}/pins"}) as (port, _):
            stock_ms = median_ms(port, jpegs, 150)
        print(f"Stock server, PilotNet: {stock_ms:.1f} ms")

        def report(name: str, port: int) -> None:
            ours_ms = median_ms(port, jpegs, 5000)
            print(f"drive.py, {name}: {ours_ms:.2f} ms, 1/{stock_ms / ours_ms:.0f} of that")

        with harness.serving("drive.py", pilotnet) as (port, _):
            report("PilotNet", port)
        with harness.serving("drive.py", harness.ROOT / "models/lake.h5", f"{work}/run") as (port, _):
            report("default model, saving frames", port)

    with harness.serving("drive.py", harness.ROOT / "models/lake.h5") as (port, server):
        report("default model", port)
        done = threading.Event()
        threading.Thread(target=watch_page, args=(port, done)).start()
        report("default model, live page open", port)
        done.set()
        for connection in range(SOAK_CONNECTIONS * args.soak):
            with simulator.connect(port, "de-DE") as client:
                for i in range(SOAK_FRAMES_EACH):  # a frame with no answer would time out
                    client.ask(jpegs[i] if i % SOAK_BAD_EVERY else jpegs[i][: 37 * connection], 15)
            if (connection + 1) % 50 == 0:
                print(
                    f"{(connection + 1) * SOAK_FRAMES_EACH:,} frames answered: {server.memory_info().rss / 1e6:.0f} MB"
                )


if __name__ == "__main__":
    main()
