"""Where a run's network comes from: a function, the pretrained weights, or an earlier model."""

import dataclasses
import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from understudy import own_code
from understudy.backend import keras
from understudy.cli import UserError
from understudy.model_files import driver, model_file, portable, preprocessing
from understudy.model_files.about import About
from understudy.recipes import PRETRAINED, Input, Recipe
from understudy.road import shape

FROZEN_CONVOLUTIONS = 3  # of the pretrained network: edges and textures are the same on every road


@dataclass(frozen=True)
class Start:
    build: Callable[[], keras.Model]  # a new flat network, from the framed picture's own pixels to its output
    framing: Input  # the crop and size, which the generator applies in training and the saved model in driving
    origin: str  # of its weights, in words
    gives_road: bool
    earlier: About | None = None


def _called(function: Callable[..., keras.Model], recipe: Recipe) -> keras.Model:
    # As text, since an annotation may name what is imported only for a type checker.
    takes_dropout = "dropout" in inspect.signature(function, annotation_format=Format.STRING).parameters
    if recipe.dropout and not takes_dropout:
        raise UserError(f"{recipe.network} takes no dropout. Give it an argument of that name, or add --dropout 0.")
    input_shape = (*recipe.input.shape, recipe.input.channels)
    with own_code.blamed(f"The network {recipe.network}, on input of shape {input_shape},", own_code.file_of(function)):
        network = function(input_shape, **({"dropout": recipe.dropout} if recipe.dropout else {}))
        if not isinstance(network, keras.Model):
            raise UserError(f"{recipe.network} must return a Keras model, not {type(network).__name__}.")
        output = network(keras.Input(input_shape))
    wanted = (None, shape.OUTPUTS if recipe.network == PRETRAINED else 1)
    if (given := keras.tree.map_structure(lambda tensor: str(tensor.shape), output)) != str(wanted):
        raise UserError(f"{recipe.network} gives output of shape {given}, not {wanted}. End it with Dense(1).")
    return network


def fresh(function: Callable[..., keras.Model], recipe: Recipe) -> Start:
    pretrained = recipe.network == PRETRAINED

    def build() -> keras.Model:
        network = _called(function, recipe)
        if pretrained:
            network.load_weights(shape.WEIGHTS)
            convolutions = [layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D)]
            for layer in convolutions[:FROZEN_CONVOLUTIONS]:
                layer.trainable = False
        return portable.portable(network, preprocessing.value_steps(recipe.input), recipe.input.shape)

    framing = Input(recipe.input.crop, recipe.input.columns, recipe.input.halve, size=recipe.input.size)
    if own_code.is_named(recipe.network):  # find out now, and not after the training
        with own_code.blamed(f"Running {recipe.network}", None):
            model_file.check_saveable(preprocessing.on_frames(build(), framing))
    return Start(build, framing, "the pretrained road network" if pretrained else "random weights", pretrained)


def resumed(path: Path, recipe: Recipe) -> Start:
    model, about = driver.open_with_keras(path)
    framing, network = preprocessing.taken_apart(model)
    if recipe.dropout != (about.recipe["dropout"] if about and about.recipe else 0):
        if not (dropouts := [layer for layer in network.layers if isinstance(layer, keras.layers.Dropout)]):
            raise UserError(f"{path} has no Dropout layer, and --resume adds none. Leave out --dropout.")
        for layer in dropouts:
            layer.rate = recipe.dropout
    if not network.trainable_weights:
        raise UserError(f"{path} has no weights that can be trained. Train a new model.")
    origin = path.name + (f", which began from {about.start}" if about and about.start else "")
    return Start(lambda: portable.portable(network), framing, origin, preprocessing.gives_road(network), about)


def in_lane(start: Start, lane: float) -> Start:
    """With a road network's path moved into the lane from the first step, on every road."""

    def build() -> keras.Model:
        network = start.build()
        kernel, bias = weights = network.layers[-1].get_weights()
        for table in (kernel, bias):
            table[..., shape.PATH] = table[..., shape.CENTRE] + lane * table[..., shape.HALF_WIDTH]
        network.layers[-1].set_weights(weights)
        return network

    return dataclasses.replace(start, build=build) if start.gives_road else start
