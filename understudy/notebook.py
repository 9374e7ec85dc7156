"""Models that users train in their own programs, and the framing that the generator gave their pictures."""

from pathlib import Path
from typing import TYPE_CHECKING

from understudy.cli import UserError
from understudy.geometry import HEIGHT
from understudy.model_files import driver
from understudy.model_files.about import About
from understudy.model_files.driver import Driver
from understudy.recipes import Input

if TYPE_CHECKING:
    import keras

Pair = tuple[int, int] | None
_framings: set[Input] = set()  # that generators have used in this program


def _checked(crop: Pair, size: Pair) -> Input:
    if crop and not (len(crop) == 2 and 0 <= crop[0] < crop[1] <= HEIGHT):
        raise UserError(f"crop must be the rows to keep, from 0 to {HEIGHT}, such as (60, 135), not {crop}.")
    if size and not (len(size) == 2 and min(size) > 0):
        raise UserError(f"size must be a height and a width, such as (66, 200), not {size}.")
    return Input((crop[0], crop[1]) if crop else (0, HEIGHT), size=(size[0], size[1]) if size else None)


def framing(crop: Pair, size: Pair) -> Input:
    """For a generator. It is remembered, so that scoring and saving can put the same steps in front of the model."""
    _framings.add(spec := _checked(crop, size))
    return spec


def _framing_for(model: "keras.Model", crop: Pair, size: Pair) -> Input:
    shape = model.input_shape[1:3] if getattr(model, "inputs", None) else Input().shape
    if crop or size:
        fitting = [_checked(crop, size)]
    else:
        fitting = [spec for spec in _framings if spec.shape == shape] or [Input()]
    if len(fitting) > 1 or fitting[0].shape != shape:
        raise UserError(
            f"The model takes pictures of {shape[0]} by {shape[1]}. "
            "Give the crop= and size= that its generator had, so that it gets them as it did in training."
        )
    return fitting[0]


def on_frames(model: "keras.Model", crop: Pair = None, size: Pair = None) -> "keras.Model":
    """A copy that takes raw frames and can be saved."""
    from understudy.model_files import portable, preprocessing

    network = portable.portable(model)
    if network.output_shape != (None, 1):
        raise UserError(f"The model gives output of shape {network.output_shape}, not one steering angle.")
    return preprocessing.on_frames(network, _framing_for(model, crop, size))


def driver_for(model: "keras.Model | str | Path", crop: Pair = None, size: Pair = None) -> Driver:
    """For a model file, or for any live model, even one that cannot be saved."""
    if isinstance(model, str | Path):
        return driver.load(Path(model))
    from understudy import backend
    from understudy.model_files import preprocessing

    try:
        return driver.of(on_frames(model, crop, size), About())
    except UserError:
        whole = preprocessing.chain([*preprocessing.framing_steps(_framing_for(model, crop, size)), model])
        if whole.output_shape != (None, 1):
            raise
        return Driver([{"config": {"name": model.name}}], lambda _: backend.runner(whole))
