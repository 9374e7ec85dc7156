"""Write a model in another form. Each is run in its own runtime, and must steer the same, before it is kept."""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from understudy import backend, files
from understudy.backend import keras
from understudy.cli import UserError
from understudy.model_files import model_file

TOLERANCE = 1e-3


def _json(model: keras.Model, path: Path, frames: np.ndarray) -> np.ndarray:
    weights = path.with_suffix(".weights.h5")
    path.write_text(model.to_json(), encoding="utf-8")
    model.save_weights(weights)
    copy = keras.models.model_from_json(path.read_text(encoding="utf-8"))
    copy.load_weights(weights)
    return keras.ops.convert_to_numpy(copy(frames))


def _tflite(model: keras.Model, path: Path, frames: np.ndarray) -> np.ndarray:
    from ai_edge_litert.interpreter import Interpreter

    model.export(str(path), format="litert", verbose=False)
    runtime = Interpreter(model_content=path.read_bytes())
    runtime.allocate_tensors()

    def steer(frame: np.ndarray) -> np.ndarray:
        runtime.set_tensor(runtime.get_input_details()[0]["index"], frame[None])
        runtime.invoke()
        return runtime.get_tensor(runtime.get_output_details()[0]["index"])

    return np.concatenate([steer(frame) for frame in frames])


def _onnx(model: keras.Model, path: Path, frames: np.ndarray) -> np.ndarray:
    import onnxruntime

    model.export(str(path), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: frames})[0]


WRITERS = {".json": _json, ".tflite": _tflite, ".onnx": _onnx}


def write(model: keras.Model, path: Path, about: dict[str, Any]) -> list[str]:
    """Write `path` by its ending, and say what was done. A file that was there gets another name."""
    notes = []
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        if path.suffix in WRITERS:
            _write_checked(model, draft)
            for weights in Path(folder).glob("*.weights.h5"):
                model_file.add_record(weights, about)
        else:
            model_file.save(model, draft, about)
        for written in sorted(Path(folder).iterdir()):
            target = path.with_name(written.name)
            if target.exists():
                kept = files.write_new(target.with_name(f"replaced-{target.name}"), target.read_bytes())
                notes.append(f"The earlier {target} is now {kept}")
            with files.atomic(target) as final:
                written.rename(final)
            notes.append(f"Wrote {target}")
    return notes


def _write_checked(model: keras.Model, path: Path) -> None:
    expected, kind = model_file.probe(model), path.suffix[1:]
    try:
        with backend.hushed(), contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            steering = WRITERS[path.suffix](model, path, model_file.probe_frames().astype(np.float32))
    except ImportError as error:
        raise UserError(
            f'Writing .{kind} needs an extra. In Understudy\'s folder, run: pip install ".[{kind}]"'
        ) from error
    if not np.allclose(steering, expected, atol=TOLERANCE):
        raise UserError(f"{path.name} was not written: this model steers differently as .{kind}. Use .h5 or .keras.")
