"""The baseline for replies: a server built as the course's is, on its old pins, with `model.predict`."""

import argparse
import base64
import io

import eventlet.wsgi
import keras
import numpy as np
import socketio
from PIL import Image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--port", type=int)
    args = parser.parse_args()
    model, server = keras.models.load_model(args.model, compile=False), socketio.Server()

    def answer(_: str, telemetry: dict[str, str]) -> None:
        frame = np.asarray(Image.open(io.BytesIO(base64.b64decode(telemetry["image"]))))
        angle = model.predict(frame[None], batch_size=1, verbose=0).item()
        server.emit("steer", {"steering_angle": str(angle), "throttle": "0.2"})

    server.on("telemetry", answer)
    eventlet.wsgi.server(eventlet.listen(("127.0.0.1", args.port)), socketio.WSGIApp(server))


if __name__ == "__main__":
    main()
