"""Save and open model files with Keras. `docs/models.md` describes the format."""

import io
import logging
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from understudy import backend, files
from understudy.backend import keras
from understudy.cli import UserError
from understudy.model_files import architecture, preprocessing, probes, stored
from understudy.model_files.about import About
from understudy.model_files.architecture import Meaning, Step
from understudy.model_files.stored import NeedsOptions

FILE_OVERHEAD_BYTES = 1_000_000  # beside the weights

logging.getLogger("absl").setLevel(logging.ERROR)  # it calls every .h5 file legacy


class UnexplainedLambda(NeedsOptions):
    def __init__(self, name: str) -> None:
        super().__init__(f"its layer {name!r} is a Lambda: stored code, which is never run")


class SeveralOutputs(NeedsOptions):
    """The model gives more than one number."""


def unexplained(name: str) -> list[Step]:
    raise UnexplainedLambda(name)


def probe(model: keras.Model) -> np.ndarray:
    with backend.hushed():
        return keras.ops.convert_to_numpy(model(probes.frames().astype(np.float32), training=False))


def check_room(model: keras.Model, folder: Path) -> None:
    """HDF5 crashes the process when the disk fills under it, so try the disk with plain bytes first."""
    files.check_writable(folder, 4 * model.count_params() + FILE_OVERHEAD_BYTES)


def write(model: keras.Model, path: Path, about: About) -> None:
    check_room(model, path.parent)
    model.save(path)
    stored.add_record(path, about)


def save(model: keras.Model, path: Path, about: About) -> None:
    """Write an .h5 or .keras file. It replaces `path` only after plain Keras has read the same steering from it."""
    with files.atomic(path) as draft:
        write(model, draft, about)
        _check_reloads(model, draft)


def check_saveable(model: keras.Model) -> None:
    with tempfile.TemporaryDirectory() as folder:
        save(model, Path(folder, "model.h5"), About())


def _check_reloads(model: keras.Model, path: Path) -> None:
    try:
        with backend.hushed():
            copy = keras.models.load_model(path, compile=False)
    except (ValueError, TypeError, KeyError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(f"The model cannot be saved: Keras cannot read it back from {path.suffix} ({cause})") from error
    if not np.allclose(probe(copy), probe(model), atol=1e-4, equal_nan=True):
        changed = (old for old, new in zip(model.layers, copy.layers, strict=False) if _settings(old) != _settings(new))
        culprit = next((f"its {type(layer).__name__} layer" for layer in changed), "it")
        raise UserError(
            f"The model cannot be saved: Keras {keras.__version__} changes {culprit} in reading it back from "
            f"{path.suffix}, and gets other steering. Use another layer."
        )


def _settings(layer: keras.Layer) -> dict[str, Any]:
    return {key: stored.plain(value) for key, value in layer.get_config().items() if not isinstance(value, dict)}


def read(path: Path, meaning: Meaning = unexplained, output: str | None = None) -> tuple[keras.Model, About | None]:
    """Any Keras 1, 2 or 3 model, flat and with one number as its output, and what Understudy recorded about it."""
    with stored.explained(path), backend.hushed():
        description, weights, about = stored.inspect(path)
        model = architecture.rebuild(description, meaning)
        _load_weights(model, weights)
        if not all(np.isfinite(weight).all() for weight in model.get_weights()):
            raise UserError("its weights are not finite, so its training diverged")
        images = keras.Input(model.input_shape[1:], name="frames")
        outputs = keras.tree.flatten(architecture.inlined(model, images))
        config = description["config"] if isinstance(description["config"], dict) else {}
        names = [name for name, _ in stored.sources(config.get("output_layers"))]
        return keras.Model(images, _steering_among(outputs, names, output)), about


def _load_weights(model: keras.Model, source: Path) -> None:
    """Keras goes by a file's ending, which may be the wrong one, so it gets a copy under the right name."""
    with tempfile.TemporaryDirectory() as folder:
        if h5py.is_hdf5(source):
            with h5py.File(source) as file:
                older = "layer_names" in file.attrs or "model_weights" in file
            model.load_weights(shutil.copyfile(source, Path(folder, "copy.h5" if older else "copy.weights.h5")))
            return
        with zipfile.ZipFile(source) as archive:
            data = io.BytesIO(archive.read(stored.ZIPPED_WEIGHTS))
        with h5py.File(data, "r+") as file:
            names: list[str] = []
            file.visit(names.append)
            for name in reversed(names):  # Keras 2 on Windows joined the names of groups with backslashes
                if "\\" in (last := name.rpartition("/")[2]):
                    file.move(name, name.removesuffix(last) + last.replace("\\", "/"))
        Path(folder, "copy.weights.h5").write_bytes(data.getbuffer())
        model.load_weights(Path(folder, "copy.weights.h5"))


def _steering_among(outputs: list[keras.KerasTensor], names: list[str], choice: str | None) -> keras.KerasTensor:
    """`choice` is an output layer's name, or counts all the model's numbers from 1."""
    if any(len(output.shape) != 2 for output in outputs):
        raise UserError(f"its output has shape {outputs[0].shape[1:]}, not one steering angle")
    numbers = [(output, index) for output in outputs for index in range(output.shape[1])]
    if choice in names and outputs[names.index(choice)].shape[1] == 1:
        return outputs[names.index(choice)]
    place = int(choice) if choice and choice.isdecimal() else 1 if choice is None and len(numbers) == 1 else 0
    if not 1 <= place <= len(numbers):
        named = f" ({', '.join(names)})" if len(names) > 1 else ""
        raise SeveralOutputs(f"it gives {len(numbers)} numbers{named}, so --output must say which is the steering")
    output, index = numbers[place - 1]
    return output if output.shape[1] == 1 else preprocessing.picking_step(index, output.shape[1])(output)
