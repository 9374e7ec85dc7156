"""Save and open model files. `docs/models.md` describes the format."""

import json
import logging
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from understudy import backend, files
from understudy.backend import keras
from understudy.cli import UserError, command_for, quoted
from understudy.geometry import HEIGHT, WIDTH
from understudy.model_files import architecture
from understudy.scoring.closed_loop import Policy

FORMAT_VERSION = 1
ABOUT_KEY = "understudy"  # the HDF5 attribute that holds our JSON
MAX_MODEL_BYTES = 1_500_000_000  # the most weights allowed, with Adam's state
MAX_DESCRIPTION_BYTES = 5_000_000
FRAME_SHAPE = (HEIGHT, WIDTH, 3)
WILD_STEERING = 10  # ten times full lock
CHECK_OLD_SCRIPT = (
    "The file cannot show what its old drive.py did to each frame, so check --crop, --color, --blur and --scale "
    "against that script. YUV from early 2017 (OpenCV 3.1) is --color yuv-swapped."
)

logging.getLogger("absl").setLevel(logging.ERROR)  # it calls every .h5 file legacy


@dataclass
class Driver:
    """A model that is ready for raw frames."""

    model: keras.Model
    about: dict[str, Any]  # empty for a file that Understudy did not write
    steer: Policy


def probe_frames() -> np.ndarray:
    """Blocks of colour: enough structure to tell two models apart."""
    blocks = np.random.default_rng(0).integers(40, 200, (4, HEIGHT // 16, WIDTH // 16, 3), np.uint8)
    return blocks.repeat(16, axis=1).repeat(16, axis=2)


def probe(model: keras.Model) -> np.ndarray:
    with backend.hushed():
        return keras.ops.convert_to_numpy(model(probe_frames().astype(np.float32)))


def add_record(path: Path, about: dict[str, Any]) -> None:
    record = json.dumps({**about, "format": FORMAT_VERSION})
    if path.suffix == ".keras":
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(f"{ABOUT_KEY}.json", record)
    else:
        with h5py.File(path, "r+") as file:
            file.attrs[ABOUT_KEY] = record


def save(model: keras.Model, path: Path, about: dict[str, Any]) -> None:
    """Write an .h5 or .keras file. It replaces `path` only after plain Keras has read the same steering from it."""
    with files.atomic(path) as draft:
        model.save(draft)
        add_record(draft, about)
        if not np.allclose(probe(keras.models.load_model(draft, compile=False)), probe(model), atol=1e-4):
            raise UserError(f"{path} was not written: Keras {keras.__version__} reads other steering back from it.")


def load(path: Path) -> Driver:
    """Open a model that takes raw frames. For any other, the error gives the command that converts it."""
    model, about = read(path)
    if (shape := model.input_shape[1:]) != FRAME_SHAPE:
        raise UserError(
            f"{path} takes input of shape {shape}, not the camera's frames. Convert it, for example:\n"
            f"  {_convert_command(path, shape)}\n{CHECK_OLD_SCRIPT}"
        )
    steer = backend.predictor(model)
    with backend.hushed():
        if not about and steers_wildly(steer(probe_frames())):
            raise UserError(
                f"{path} steers far past full lock on raw frames, so its drive.py must have scaled them. Say how:\n"
                f'  {_convert_command(path, shape)} --scale "x/255-0.5"'
            )
    return Driver(model, about, steer)


def steers_wildly(on_probe: np.ndarray) -> bool:
    """The sign of input that fits in shape, but not in scale."""
    return not np.abs(on_probe).max() < WILD_STEERING


def _convert_command(path: Path, shape: tuple[int, ...], scales_itself: bool = False) -> str:
    """With the usual options for a model that takes `shape`."""
    options = ""
    if shape == (66, 200, 3):
        options = " --like course" + ' --scale "x"' * scales_itself
    elif shape != FRAME_SHAPE and len(shape) == 3:
        options = f" --crop 60:140 --resize {shape[1]}x{shape[0]}" + ' --scale "x/255"' * (not scales_itself)
    return f"{command_for('convert')} {quoted(path)} --out converted.h5{options}"


def read(path: Path, lambdas: Sequence[keras.Layer] = ()) -> tuple[keras.Model, dict[str, Any]]:
    """Any Keras 1, 2 or 3 model that gives one number, and what Understudy recorded about it."""
    if not path.is_file():
        raise UserError(f"There is no model at {path}. Train one with `{command_for('model')}`, or check the path.")
    try:
        description, weights, about = _stored(path)
        if about.get("format", 0) > FORMAT_VERSION:
            raise UserError("a newer Understudy wrote it, so upgrade")
        with backend.hushed():
            model = architecture.rebuild(description, lambdas)
            model.load_weights(weights)
        if model.output_shape[1:] != (1,):
            raise UserError(f"its output has shape {model.output_shape[1:]}, not one steering angle")
        if not all(np.isfinite(weight).all() for weight in model.get_weights()):
            raise UserError("its weights are not finite, so its training diverged")
    except architecture.UnexplainedLambda as error:
        convert = _convert_command(path, error.input_shape, scales_itself=True)
        raise UserError(
            f"{path}: {error}. Say what it computes, with one --lambda for each such layer. The usual two are:\n"
            f'  {convert} --lambda "x/255-0.5"\n  {convert} --lambda "x/127.5-1"'
            + f"\n{CHECK_OLD_SCRIPT}"
            * (error.input_shape != FRAME_SHAPE)
        ) from error
    except UserError as error:
        raise UserError(f"{path} cannot be used: {error}. Train a model with `{command_for('model')}`.") from error
    except Exception as error:  # a damaged file fails in h5py, zipfile, json or Keras, each in its own way
        cause = str(error).strip().partition("\n")[0][:150]
        raise UserError(f"{path} is damaged or not a Keras model ({cause}). Copy or save it again.") from error
    return model, about


def _stored(path: Path) -> tuple[architecture.Description, Path, dict[str, Any]]:
    """A model's description, the file with its weights, and our record."""
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise UserError(f"it is over the limit of {MAX_MODEL_BYTES / 1e9} GB")
    if path.suffix in (".tflite", ".onnx"):
        raise UserError("it is an export for another runtime, so give the .h5 that it was made from")
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
                raise UserError(f"unpacked, it is over the limit of {MAX_MODEL_BYTES / 1e9} GB")
            _attributes(archive.open("model.weights.h5"))
            texts = {name: archive.open(name) for name in archive.namelist()}
            about = _json(texts[f"{ABOUT_KEY}.json"]) if f"{ABOUT_KEY}.json" in texts else {}
            return _json(texts["config.json"]), path, about

    if path.suffix == ".json":
        names = [f"{path.stem}{ending}" for ending in (".weights.h5", ".h5", "_weights.h5", ".hdf5")]
        weights = next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)
        if not weights:
            raise UserError(f"its weights are missing: there is no {path.stem}.h5 beside it")
        described, attributes = path, _attributes(weights)
    else:
        weights, attributes = path, _attributes(path)
        described = path.with_name(path.stem.removesuffix(".weights") + ".json")
        if "model_config" in attributes:
            return json.loads(attributes["model_config"]), path, json.loads(attributes.get(ABOUT_KEY, "{}"))
        if not described.is_file():
            raise UserError(f"it holds weights alone, and there is no {described.name} beside it")
    with described.open("rb") as file:
        return _json(file), weights, json.loads(attributes.get(ABOUT_KEY, "{}"))


def _json(file: IO[bytes]) -> Any:
    value = json.loads(file.read(MAX_DESCRIPTION_BYTES))
    # Many course projects wrote json.dump(model.to_json()), which encodes twice.
    return json.loads(value) if isinstance(value, str) else value


def _attributes(source: Path | IO[bytes]) -> dict[str, Any]:
    """An HDF5 file's own attributes, once it is sure that the file reaches into no other."""
    with h5py.File(source, "r") as file:
        links: list[tuple[str, Any]] = []
        file.visititems_links(lambda name, link: links.append((name, link)))
        if not all(isinstance(link, h5py.HardLink) for _, link in links):
            raise UserError("it links to other files")
        arrays = [item for name, _ in links if isinstance(item := file[name], h5py.Dataset)]
        if any(array.external or array.is_virtual for array in arrays):
            raise UserError("it links to other files")
        if sum(array.nbytes for array in arrays) > MAX_MODEL_BYTES:
            raise UserError(f"unpacked, it is over the limit of {MAX_MODEL_BYTES / 1e9} GB")
        return dict(file.attrs)
