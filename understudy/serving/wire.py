"""Every quirk of the simulator's Socket.IO client, and nothing else. `docs/driving.md` lists them."""

import asyncio
import json
import re
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

Message = dict[str, Any]
App = Callable[[Message, Callable[[], Awaitable[Message]], Callable[[Message], Awaitable[None]]], Awaitable[None]]

USER_AGENT = b"websocket-sharp"
CONNECT, PING, PONG = "40", "2", "3"
NO_OP_FRAME = b"\x81\x016"  # the packet "6" in a WebSocket text frame
QUICK_ACK = getattr(socket, "TCP_QUICKACK", None)  # Linux only
_NUMBER = re.compile(r"(-?) ?(\d{1,6})(?:[.,/\u066b](\d+))? ?(-?)")


def read_number(value: object) -> float:
    """A telemetry number in any locale: -6.25 comes as -6.2500, -6,2500, 6.2500- or 6/2500-."""
    text = f"{value:f}" if isinstance(value, float) else str(value)
    match = _NUMBER.fullmatch(text.replace("\u2212", "-").strip(" \u200e\u200f\u061c"))
    if not match:
        raise ValueError(f"{text[:20]!r} is not a number")
    minus_before, whole, fraction, minus_after = match.groups()
    return float(f"{minus_before or minus_after}{whole}.{fraction or 0}")


def write_number(value: float) -> str:
    """An integer with an exponent: the one form that every locale reads alike. A German one reads "0.25" as 25."""
    return f"{round(value * 1_000_000)}E-6"


def steer_reply(steering: float, throttle: float) -> tuple[str, dict[str, str]]:
    return "steer", {"steering_angle": write_number(steering), "throttle": write_number(throttle)}


# Starts the stream of a simulator that missed the opening. Its first version may not know "manual".
# The extra key, which the simulator ignores, tells a client in lockstep that this answers no frame.
NUDGE = "steer", steer_reply(0, 0)[1] | {"nudge": "1"}
USUAL_IN_FLIGHT = 2  # telemetry messages

# Leaves the controls as they are. With null in place of {}, the client would drop the connection.
MANUAL_REPLY: tuple[str, dict[str, str]] = ("manual", {})


class LenientJson:
    """Passes garbled telemetry on as a bad frame: one that gets no reply would stop the stream for good."""

    dumps = staticmethod(json.dumps)

    @staticmethod
    def loads(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError, RecursionError:
            if text.startswith('["telemetry"'):
                return ["telemetry", "garbled"]
            raise


def for_simulator(app: App) -> App:
    """Wrap a Socket.IO server so that it understands the simulator, which speaks an older protocol.

    The simulator never sends the connect packet, and pings where it should wait for pings.
    A standard client does both right, and a second connect packet would disconnect it.
    """

    async def adapted(scope: Message, receive: Callable, send: Callable) -> None:
        if scope["type"] != "websocket" or not dict(scope["headers"]).get(b"user-agent", b"").startswith(USER_AGENT):
            return await app(scope, receive, send)
        opening = [{"type": "websocket.receive", "text": CONNECT}, await receive()]

        async def receive_adapted() -> Message:
            if opening:
                return opening.pop()
            while (message := await receive()).get("text") in (PING, CONNECT):
                if message["text"] == PING:
                    await send({"type": "websocket.send", "text": PONG})
            return message

        await app(scope, receive_adapted, send)

    return adapted


class PromptWebSocket(WebSocketsSansIOProtocol):
    """Acknowledges each fragment at once.

    The simulator cuts a frame into 1016-byte fragments and leaves Nagle's algorithm on, so it holds
    the second back until the first is acknowledged, which the system delays by 40 ms or more.
    This is our only reach into a library's internals; requirements.txt bounds uvicorn for it.
    """

    transport: asyncio.Transport

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        mid_message = bool(self.frames)
        if not mid_message or self.transport.is_closing():
            return
        if QUICK_ACK:
            self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, QUICK_ACK, 1)
        else:
            self.transport.write(NO_OP_FRAME)  # any data carries the acknowledgement
