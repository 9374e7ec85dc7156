"""The live page of `drive.py`. It does its work only when a browser asks."""

import base64
import functools
import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import flask

from understudy import frames
from understudy.model_files.driver import Driver
from understudy.reporting import attention, overlay
from understudy.road.shape import Road

MAX_MPH = 100  # the stock car reaches 30, and some forks 80
SILENT_S = 1.0  # the slowest computers send five frames in that time
DRIVING, WAITING, MANUAL = "Driving", "Waiting for the simulator", "Manual control"
BAD_FRAMES, SILENT = "Bad frames: coasting", "The simulator has gone quiet"


class Moment(NamedTuple):
    jpeg: bytes
    road: Road | None
    steering: float
    throttle: float
    speed_mph: float
    reply_ms: float


@dataclass
class Status:
    """What the driver shares with the page and the status line."""

    set_mph: float
    model_name: str = ""
    clients: int = 0
    latest: Moment | None = None
    heard: tuple[str, float] = (WAITING, -math.inf)  # what the last telemetry meant, and when it came

    def hear(self, meaning: str) -> None:
        self.heard = meaning, time.monotonic()

    def state(self) -> str:
        meaning, time_s = self.heard
        if not self.clients or meaning == WAITING:
            return WAITING
        return meaning if time.monotonic() - time_s < SILENT_S else SILENT

    def line(self) -> str:
        if self.state() != DRIVING or not (now := self.latest):
            return self.state()
        controls = f"steering {now.steering:+.2f}   throttle {now.throttle:+.2f}"
        return f"{controls}   {now.speed_mph:4.1f} mph   reply {now.reply_ms:.1f} ms"


def page(status: Status, driver: Driver) -> flask.Flask:
    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = 1_000
    looks = functools.cache(lambda: attention.Attention(driver))
    drawn: dict[bytes, dict[str, str]] = {}  # of the latest frame alone

    def pictures(now: Moment) -> dict[str, str]:
        if not (urls := drawn.get(now.jpeg)):
            frame = frames.decode(now.jpeg)
            camera = overlay.enlarged(frame)
            overlay.draw_road(camera, now.road)
            shown = {"camera": frames.encode(camera), "attention": frames.encode(looks().painted(frame))}
            urls = {name: "data:image/jpeg;base64," + base64.b64encode(data).decode() for name, data in shown.items()}
            drawn.clear()
            drawn[now.jpeg] = urls
        return urls

    @app.get("/")
    def index() -> flask.Response:
        return app.send_static_file("live.html")

    @app.get("/state")
    def state() -> dict[str, Any]:
        shown = {
            "state": status.state(),
            "set_mph": status.set_mph,
            "model": status.model_name,
            "road": driver.has_road,
        }
        if now := status.latest:
            shown |= {name: getattr(now, name) for name in ("steering", "throttle", "speed_mph", "reply_ms")}
            return shown | pictures(now)
        return shown

    @app.post("/speed")
    def set_speed() -> dict[str, float]:
        body = flask.request.get_json()
        mph = body.get("mph") if isinstance(body, dict) else None
        if not isinstance(mph, int | float) or not 0 <= mph <= MAX_MPH:
            flask.abort(400, f"mph must be a number from 0 to {MAX_MPH}")
        status.set_mph = mph
        return {"set_mph": mph}

    @app.after_request
    def keep_private(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = (
            "default-src 'none'; img-src data:; connect-src 'self'; "
            "script-src 'unsafe-inline'; style-src 'unsafe-inline'; frame-ancestors 'none'"
        )
        response.headers["Cache-Control"] = "no-store"
        return response

    return app
