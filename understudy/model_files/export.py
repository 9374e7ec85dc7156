"""Write a model in another form. Each is run in its own runtime, and must steer the same, before it is kept."""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np

from understudy import backend, files
from understudy.backend import keras
from understudy.cli import UserError
from understudy.model_files import model_file, probes, stored
from understudy.model_files.about import About

TOLERANCE = 1e-3


def _json(model: keras.Model, path: Path, frames: np.ndarray) -> np.ndarray:
    weights = path.with_suffix(".weights.h5")
    path.write_text(model.to_json(), encoding="utf-8")
    model.save_weights(weights)
    copy = keras.models.model_from_json(path.read_text(encoding="utf-8"))
    copy.load_weights(weights)
    return keras.ops.convert_to_numpy(copy(frames, training=False))


def _for_inference(model: keras.Model) -> keras.Model:
    """Keras's random layers act unless they are told not to, and its exporters do not tell them."""
    frames = keras.Input(model.input_shape[1:], name="frames")
    wrapped = keras.Model(frames, model(frames, training=False))
    model_file.probe(wrapped)  # an exporter needs a model that has been called
    return wrapped


def _tflite(model: keras.Model, path: Path, frames: np.ndarray) -> np.ndarray:
    from ai_edge_litert.interpreter import Interpreter

    _for_inference(model).export(str(path), format="litert", verbose=False)
    runtime = Interpreter(model_content=path.read_bytes())
    runtime.allocate_tensors()

    def steer(frame: np.ndarray) -> np.ndarray:
        runtime.set_tensor(runtime.get_input_details()[0]["index"], frame[None])
        runtime.invoke()
        return runtime.get_tensor(runtime.get_output_details()[0]["index"])

    return np.concatenate([steer(frame) for frame in frames])


def _onnx(model: keras.Model, path: Path, frames: np.ndarray) -> np.ndarray:
    import onnxruntime

    _for_inference(model).export(str(path), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: frames})[0]


WRITERS = {".json": _json, ".tflite": _tflite, ".onnx": _onnx}


def write(model: keras.Model, path: Path, about: About, inputs: list[Path]) -> list[Path]:
    """Write `path` by its ending. Returns the files written."""
    targets = [path, path.with_suffix(".weights.h5")] if path.suffix == ".json" else [path]
    outputs = [files.Output(target, inputs) for target in targets]
    model_file.check_room(model, path.parent)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
        if path.suffix in WRITERS:
            _write_checked(model, Path(folder, path.name))
            for weights in Path(folder).glob("*.weights.h5"):
                stored.add_record(weights, about)
        else:
            model_file.save(model, Path(folder, path.name), about)
        for output in outputs:
            with output.draft() as draft:
                Path(folder, draft.name).rename(draft)
    return targets


def _write_checked(model: keras.Model, path: Path) -> None:
    expected, kind = model_file.probe(model), path.suffix[1:]
    try:
        with backend.hushed(), contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            steering = WRITERS[path.suffix](model, path, probes.frames().astype(np.float32))
    except ImportError as error:
        raise UserError(
            f'Writing .{kind} needs an extra. In Understudy\'s folder, run: pip install ".[{kind}]"'
        ) from error
    except OSError:
        raise
    except Exception as error:  # each converter has errors of its own
        cause = str(error).strip().partition("\n")[0][:150]
        raise UserError(f"{path.name} was not written: .{kind} cannot hold this model ({cause}). Use .h5.") from error
    if not np.allclose(steering, expected, atol=TOLERANCE):
        raise UserError(f"{path.name} was not written: this model steers differently as .{kind}. Use .h5 or .keras.")
