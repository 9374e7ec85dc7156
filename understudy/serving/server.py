"""Serve an ASGI app to this machine's own clients."""

import errno
import ipaddress
import signal
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

import uvicorn.server

from understudy.cli import UserError
from understudy.serving import wire

MAX_MESSAGE_BYTES = 1_000_000  # a telemetry message has about 18,000


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(
                f"Port {port} is in use, probably by another drive.py. Stop that one: the simulator knows only 4567."
            ) from error
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port.") from error
    # Connections inherit this. Without it, a reply waits until the client has acknowledged the one before.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def own_origin_only(app: wire.App, host: str) -> wire.App:
    """Refuse what a page from another site sends through the user's browser."""

    def is_own(headers: dict[bytes, bytes]) -> bool:
        address, origin = (headers.get(name, b"").decode("latin-1") for name in (b"host", b"origin"))
        try:
            # A site could point its own name at this machine (DNS rebinding), so only numbers and our names pass.
            if (name := urlsplit(f"//{address}").hostname) not in ("localhost", host.lower()):
                ipaddress.ip_address(name or "")
        except ValueError:
            return False
        return origin in ("", f"http://{address}")

    async def guarded(scope: wire.Message, receive: Callable, send: Callable) -> None:
        if is_own(dict(scope["headers"])):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body", "body": b"Other sites may not use this server."})

    return guarded


def serve(app: wire.App, listener: socket.socket) -> None:
    """Return after Ctrl-C or SIGTERM."""
    config = uvicorn.Config(
        app,
        ws=wire.PromptWebSocket,
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_ping_interval=None,
        ws_per_message_deflate=False,
        lifespan="off",
        log_level="critical",
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again once it has stopped, which would end the process before its clean-up.
    for number in uvicorn.server.HANDLED_SIGNALS:
        signal.signal(number, server.handle_exit)
    server.run([listener])
