"""A model that is ready to drive, whichever runtime runs it."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from understudy.cli import UserError
from understudy.geometry import HEIGHT, WIDTH
from understudy.model_files import advice, probes, quick, stored
from understudy.model_files.about import About
from understudy.road import controller, shape
from understudy.road.shape import Road

if TYPE_CHECKING:
    import keras

ENDINGS = ".h5", ".hdf5", ".keras", ".json"
FRAME_SHAPE = (HEIGHT, WIDTH, 3)
Runner = Callable[[np.ndarray], list[np.ndarray]]  # from uint8 RGB frames to the outputs of some layers

log = logging.getLogger(__name__)


class Sight(NamedTuple):
    """What a model makes of N frames."""

    steering: np.ndarray
    road: Road | None = None  # where the model holds one


@dataclass
class Driver:
    layers: list[stored.Description]  # flat, from the input to the output
    runner: Callable[[list[str]], Runner]  # for the layers with these names
    about: About | None = None  # None for a model that Understudy did not write
    on_halves: quick.Network | None = None  # where the model halves its frames, and so can take them at half size

    @functools.cached_property
    def has_road(self) -> bool:
        return self.about is not None and any(entry["config"]["name"] == shape.LAYER_NAME for entry in self.layers)

    @property
    def takes_halves(self) -> bool:
        return self.on_halves is not None

    @functools.cached_property
    def _runners(self) -> dict[int, Runner]:
        """By the height of the frames."""
        names = [shape.LAYER_NAME if self.has_road else self.layers[-1]["config"]["name"]]
        halved = {HEIGHT // 2: quick.runner(self.on_halves, names)} if self.on_halves else {}
        return {HEIGHT: self.runner(names)} | halved

    def see(self, frames: np.ndarray, speed_mph: np.ndarray | float = controller.USUAL_MPH) -> Sight:
        (outputs,) = self._runners[frames.shape[1]](frames)
        if not self.has_road:
            return Sight(outputs.ravel())
        road = Road.of(outputs)
        return Sight(controller.steering(road.path_m, speed_mph), road)

    def steer(self, frames: np.ndarray, speed_mph: np.ndarray | float = controller.USUAL_MPH) -> np.ndarray:
        return self.see(frames, speed_mph).steering


def _quick(layers: list[stored.Description], network: quick.Network, about: About | None) -> Driver:
    return Driver(layers, functools.partial(quick.runner, network), about, quick.on_halves(network))


def of(model: "keras.Model", about: About | None = None) -> Driver:
    """For a flat model, with the weights that it has now."""
    from understudy import backend
    from understudy.model_files import architecture

    description = architecture.describe(model)
    if network := quick.network_of(description, lambda name: model.get_layer(name).get_weights()):
        return _quick(stored.entries(description), network, about)

    def runner(names: list[str]) -> Runner:
        frames = backend.keras.Input(model.input_shape[1:])
        outputs = architecture.layer_outputs(model, frames)
        return backend.runner(backend.keras.Model(frames, [backend.keras.tree.flatten(outputs[n])[0] for n in names]))

    return Driver(stored.entries(description), runner, about)


def open_quickly(path: Path) -> Driver | None:
    """Without Keras, which takes seconds to start. Only for our own plain .h5 files."""
    with stored.explained(path):
        description, weights, about = stored.inspect(path)
        is_plain = about and weights == path and path.suffix == ".h5"
        if (
            is_plain
            and stored.input_shape(description) == FRAME_SHAPE
            and (network := quick.network_in(path, description))
        ):
            driver = _quick(stored.entries(description), network, about)
            driver.steer(np.zeros((1, *FRAME_SHAPE), np.uint8))  # so that damage shows now
            return driver
    return None


def open_with_keras(path: Path, data: Path | None = None) -> tuple["keras.Model", About | None]:
    """A model that takes raw frames. For any other, the error gives the command that converts it, with `data`."""
    from understudy.model_files import model_file

    try:
        model, about = model_file.read(path)
    except stored.NeedsOptions as error:
        raise UserError(
            advice.to_convert(path, str(error), data, isinstance(error, model_file.SeveralOutputs))
        ) from error
    if (size := model.input_shape[1:]) != FRAME_SHAPE:
        raise UserError(advice.to_convert(path, f"it takes input of shape {size}, not the camera's frames", data))
    return model, about


def load(path: Path, data: Path | None = None) -> Driver:
    if driver := open_quickly(path):
        return driver
    from understudy import backend

    backend.use_one_thread()
    driver = of(*open_with_keras(path, data))
    with backend.hushed():
        driver.steer(probes.frames()[:1])  # the first call of each size is slow
        fault = None if driver.about else probes.fault_in(driver.steer(probes.frames()))
    if fault:
        raise UserError(advice.to_convert(path, f"on raw frames it {fault}, so it expects other values", data))
    if not driver.about:
        log.warning(advice.being_fed(path, data))
    return driver
