"""A stand-in for the simulator's Socket.IO client, with its quirks. Tests and benchmarks use it too."""

import base64
import json
import math
import re
import socket
from typing import NamedTuple

import websocket

FRAGMENT_BYTES = 1016


class Locale(NamedTuple):
    """How Mono writes and reads numbers there."""

    point: str
    thousands: str  # skipped when reading, so a German client reads "0.25" as 25
    minus: str = "-{}"

    def write(self, value: float) -> str:
        digits = f"{abs(value):.4f}".replace(".", self.point)
        return self.minus.format(digits) if value < 0 else digits

    def read(self, text: object) -> float | None:
        """None is what the client drops without a word."""
        if not isinstance(text, str):
            return None
        text = text.replace(self.thousands, "")
        if not re.fullmatch(rf"-?\d+({re.escape(self.point)}\d*)?([eE][-+]?\d+)?", text):
            return None
        value = float(text.replace(self.point, "."))
        return value if abs(value) < 3.4e38 else None


LOCALES = {
    "en-US": Locale(".", ","),
    "de-DE": Locale(",", "."),
    "fr-FR": Locale(",", "\xa0"),
    "de-CH": Locale(".", "'"),
    "hr-HR": Locale(",", ".", "- {}"),
    "ar-SA": Locale(".", ",", "{}-"),
    "fa-IR": Locale("/", ",", "{}-"),
}


class Controls(NamedTuple):
    steering: float
    throttle: float


IDLE = Controls(0, 0)


class Client:
    """WebSocket from the start, no Origin, no connect packet, small fragments, and Nagle's algorithm on."""

    def __init__(self, port: int, locale: str = "en-US", timeout_s: float = 10) -> None:
        self.locale = LOCALES[locale]
        # Our own socket, so that there is no proxy and no TCP_NODELAY.
        connection = socket.create_connection(("127.0.0.1", port), timeout_s)
        self.socket = websocket.create_connection(
            f"ws://127.0.0.1:{port}/socket.io/?EIO=4&transport=websocket",
            socket=connection,
            header={"User-Agent": "websocket-sharp/1.0"},
            suppress_origin=True,
            skip_utf8_validation=True,
        )
        self.send("2")

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.send("41")
            self.send("1")
        except OSError, websocket.WebSocketException:
            pass  # the server went first
        self.socket.shutdown()

    def send(self, text: str) -> None:
        data, count = text.encode(), math.ceil(len(text.encode()) / FRAGMENT_BYTES)
        for i in range(count):
            opcode = websocket.ABNF.OPCODE_CONT if i else websocket.ABNF.OPCODE_TEXT
            fragment = data[i * FRAGMENT_BYTES : (i + 1) * FRAGMENT_BYTES]
            self.socket.send_frame(websocket.ABNF.create_frame(fragment, opcode, fin=i == count - 1))

    def emit(self, telemetry: object) -> None:
        self.send("42" + json.dumps(["telemetry", telemetry], separators=(",", ":")))

    def telemetry(self, jpeg: bytes, speed_mph: float, controls: Controls, **extra: float) -> dict[str, str]:
        numbers = {"steering_angle": controls.steering * 25, "throttle": max(controls.throttle, 0), "speed": speed_mph}
        fields = {name: self.locale.write(value) for name, value in (numbers | extra).items()}
        return fields | {"image": base64.b64encode(jpeg).decode()}

    def reply(self) -> Controls | None:
        """The next reply that the real client would act on; None for "manual"."""
        while True:
            packet = self.socket.recv()
            if not packet or not isinstance(packet, str) or packet == '42["manual",null]':
                raise ConnectionResetError("the server closed the connection")
            if packet == "2":
                self.send("3")
            elif packet.startswith("42"):
                event, *data = json.loads(packet[2:])
                if event == "manual":
                    return None
                if event == "steer" and "nudge" not in data[0]:
                    values = [self.locale.read(data[0].get(name)) for name in ("steering_angle", "throttle")]
                    if len(read := [min(max(v, -1), 1) for v in values if v is not None]) == 2:
                        return Controls(*read)

    def ask(self, jpeg: bytes, speed_mph: float, controls: Controls = IDLE, **extra: float) -> Controls:
        """Send one frame and wait for its steering."""
        self.emit(self.telemetry(jpeg, speed_mph, controls, **extra))
        while (answer := self.reply()) is None:
            pass
        return answer
