"""The live page of `drive.py`. It does its work only when a browser asks."""

import base64
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import flask

from understudy import frames

if TYPE_CHECKING:
    import keras

MAX_MPH = 100  # the stock car reaches 30, and some forks 80


class Moment(NamedTuple):
    jpeg: bytes
    steering: float
    throttle: float
    speed_mph: float
    reply_ms: float


@dataclass
class Status:
    """What the driver shares with the page and the status line."""

    set_mph: float
    clients: int = 0
    manual: bool = False
    latest: Moment | None = None

    def state(self) -> str:
        if not self.clients or not (self.latest or self.manual):
            return "Waiting for the simulator"
        return "Manual control" if self.manual else "Driving"

    def line(self) -> str:
        if self.manual or not (now := self.latest):
            return self.state()
        controls = f"steering {now.steering:+.2f}   throttle {now.throttle:+.2f}"
        return f"{controls}   {now.speed_mph:4.1f} mph   reply {now.reply_ms:.1f} ms"


def page(status: Status, model: "keras.Model") -> flask.Flask:
    from understudy.reporting import attention

    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = 1_000
    painter = functools.cache(lambda: attention.painter(model))

    @functools.lru_cache(1)
    def pictures(jpeg: bytes) -> dict[str, str]:
        frame = frames.decode(jpeg)
        assert frame is not None  # it has been driven on
        shown = {"camera": jpeg, "attention": frames.encode(painter()(frame))}
        return {name: "data:image/jpeg;base64," + base64.b64encode(data).decode() for name, data in shown.items()}

    @app.get("/")
    def index() -> flask.Response:
        return app.send_static_file("live.html")

    @app.get("/state")
    def state() -> dict[str, Any]:
        latest = status.latest._asdict() if status.latest else {}
        shown = pictures(latest.pop("jpeg")) if latest else {}
        return {"state": status.state(), "set_mph": status.set_mph, **latest, **shown}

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
