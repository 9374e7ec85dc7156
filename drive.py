"""Let a model drive the simulator. Start this, then choose a track and Autonomous Mode.

python drive.py model.h5
python drive.py model.h5 run1    (also saves the frames)
"""

import asyncio
import base64
import logging
import math
import sys
import time
from pathlib import Path
from typing import Any

import socketio
from a2wsgi import WSGIMiddleware

from understudy import cli, frames
from understudy.scoring.closed_loop import Policy
from understudy.serving import live, server, wire
from understudy.serving.cruise import Cruise
from understudy.serving.recorder import Recorder

DEFAULT_MPH = 20.0
NUDGE_S = 1.0
STATUS_S = 0.25

log = logging.getLogger(__name__)


class Pilot:
    """Turns each client's telemetry into a reply."""

    def __init__(self, policy: Policy, status: live.Status, recorder: Recorder | None = None) -> None:
        self.policy, self.status, self.recorder = policy, status, recorder
        self.cruises: dict[str, Cruise] = {}  # by client, from its first telemetry on
        self.last_steering: dict[str, float] = {}
        self.reported: set[type] = set()

    def reply(self, client: str, telemetry: Any) -> tuple[str, dict[str, str]]:
        started_s = time.perf_counter()
        cruise = self.cruises.setdefault(client, Cruise())
        self.status.manual = telemetry in (None, {})
        if self.status.manual:
            return wire.MANUAL_REPLY
        try:
            jpeg, speed_mph, steering = self._look(telemetry)
            # The practice simulator runs faster than real time, so it sends its own clock.
            now_s = wire.read_number(telemetry["time"]) if "time" in telemetry else started_s
        except (ValueError, TypeError, KeyError, FloatingPointError) as error:
            if type(error) not in self.reported:
                self.reported.add(type(error))
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                log.warning("Bad frame (%s). On such frames the car holds its steering and coasts.", cause)
            return wire.steer_reply(self.last_steering.get(client, 0.0), 0.0)

        throttle = cruise.throttle(self.status.set_mph, speed_mph, steering, now_s)
        self.last_steering[client] = steering
        if self.recorder:
            self.recorder.add(jpeg, steering, throttle, speed_mph)
        self.status.latest = live.Moment(jpeg, steering, throttle, speed_mph, 1000 * (time.perf_counter() - started_s))
        return wire.steer_reply(steering, throttle)

    def _look(self, telemetry: Any) -> tuple[bytes, float, float]:
        if not isinstance(telemetry, dict):
            raise TypeError("the message is garbled")
        jpeg, speed_mph = base64.b64decode(telemetry["image"]), wire.read_number(telemetry["speed"])
        if (fault := frames.fault_in(jpeg)) or (frame := frames.decode(jpeg)) is None:
            raise ValueError(f"the image is {fault or 'corrupt'}")
        steering = float(self.policy(frame[None])[0])
        if not math.isfinite(steering):
            raise FloatingPointError("the model's steering is not a finite number")
        return jpeg, speed_mph, min(max(steering, -1.0), 1.0)

    def forget(self, client: str) -> None:
        self.cruises.pop(client, None)
        self.last_steering.pop(client, None)


def application(pilot: Pilot, page: Any) -> wire.App:
    """Socket.IO for the simulator, and the Flask app `page` for everything else."""
    sio = socketio.AsyncServer(
        async_mode="asgi",
        async_handlers=False,  # replies keep the order of the frames
        json=wire.LenientJson,
        max_http_buffer_size=server.MAX_MESSAGE_BYTES,
        cors_allowed_origins=[],  # `server.own_origin_only` checks them, for the page too
    )
    chores: dict[str, asyncio.Task] = {}

    async def attend(client: str) -> None:
        # A simulator that connects while it is still loading misses its cue, and waits for any reply.
        await asyncio.sleep(NUDGE_S)
        while client not in pilot.cruises:
            await sio.emit(*wire.MANUAL_REPLY, to=client)
            await asyncio.sleep(NUDGE_S)
        while sys.stdout.isatty():
            print(f"{pilot.status.line():72}", end="\r", flush=True)
            await asyncio.sleep(STATUS_S)

    @sio.event
    async def connect(client: str, *_: Any) -> None:
        chores[client] = asyncio.create_task(attend(client))
        pilot.status.clients = len(chores)
        print("The simulator is connected.")

    @sio.event
    async def telemetry(client: str, data: Any = None, *_: Any) -> None:
        await sio.emit(*pilot.reply(client, data), to=client)

    @sio.event
    async def disconnect(client: str, *_: Any) -> None:
        chores.pop(client).cancel()
        pilot.forget(client)
        pilot.status.clients = len(chores)
        print(f"{'The simulator has left. It can connect again at any time.':72}")

    return wire.for_simulator(socketio.ASGIApp(sio, WSGIMiddleware(page, workers=2)))


@cli.command
def main(argv: cli.Arguments) -> None:
    parser = cli.parser(__doc__)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("image_folder", nargs="?", type=Path, metavar="IMAGE_FOLDER", help="add the run's frames and controls to it")
    speed_help = f"(default: {DEFAULT_MPH:g}, or the training recording's typical speed if that was lower)"
    add("--speed", type=cli.bounded(float, 0, live.MAX_MPH), metavar="MPH", help=speed_help)
    add("--port", type=cli.PORT, default=4567, help="the simulator knows no other")
    add("--host", default="127.0.0.1", help="any other address lets other machines drive and watch")
    args = parser.parse_args(argv)

    server.listen(args.host, args.port).close()  # find a busy port before the wait for Keras
    from understudy import backend
    from understudy.model_files import model_file

    backend.use_one_thread()
    driver = model_file.load(args.model)
    driver.steer(model_file.probe_frames()[:1])  # the first call of each size is slow
    usual_mph = min(DEFAULT_MPH, driver.about.get("typical_speed_mph", DEFAULT_MPH))
    status = live.Status(set_mph=usual_mph if args.speed is None else args.speed)
    if driver.about.get("practice_only"):
        print(
            f"{args.model} was trained on practice laps only. For the Udacity simulator, train on laps recorded in it."
        )

    listener = server.listen(args.host, args.port)
    recorder = Recorder(args.image_folder) if args.image_folder else None
    try:
        app = application(Pilot(driver.steer, status, recorder), live.page(status, driver.model))
        address = f"[{args.host}]" if ":" in args.host else args.host
        print(f"Driving {args.model} at {status.set_mph:.0f} mph. Watch at http://{address}:{args.port}. Ctrl-C stops.")
        practice = f"{cli.command_for('simulator')} drive" + (f" --port {args.port}" if args.port != 4567 else "")
        print(f"Waiting: start the simulator, pick a track and click AUTONOMOUS MODE, or run `{practice}`.")
        server.serve(server.own_origin_only(app, args.host), listener)
    finally:
        if recorder:
            recorder.close()
            video = f"{cli.command_for('video')} {cli.quoted(recorder.folder)}"
            print(f"\nSaved {recorder.saved:,} frames. To make a video: {video}")


if __name__ == "__main__":
    main()
