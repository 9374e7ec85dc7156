"""The steering networks. Each is a list of built-in layers that ends in one number."""

from understudy.backend import keras
from understudy.cli import UserError
from understudy.model_files.preprocessing import chain, framing_steps, value_steps
from understudy.recipes import Recipe

layers = keras.layers


def _dropout(rate: float) -> list[keras.Layer]:
    return [layers.Dropout(rate)] if rate else []


def _dense(*widths: int, activation: str) -> list[keras.Layer]:
    return [*(layers.Dense(width, activation) for width in widths), layers.Dense(1, dtype="float32")]


def compact(dropout: float) -> list[keras.Layer]:
    """PilotNet's shape at a tenth of its arithmetic."""
    shapes = [(32, 8, 4), (48, 3, 2)]  # filters, kernel, stride
    convolutions = [layers.Conv2D(*shape, padding="same", activation="relu") for shape in shapes]
    last = layers.Conv2D(48, 3, activation="relu")
    return [*convolutions, last, layers.Flatten(), *_dropout(dropout), *_dense(64, 32, activation="relu")]


def pilotnet(dropout: float) -> list[keras.Layer]:
    """Bojarski et al. 2016."""
    shapes = [(24, 5, 2), (36, 5, 2), (48, 5, 2), (64, 3, 1), (64, 3, 1)]
    convolutions = [layers.Conv2D(*shape, activation="relu") for shape in shapes]
    return [*convolutions, layers.Flatten(), *_dropout(dropout), *_dense(100, 50, 10, activation="relu")]


def colour_space(dropout: float) -> list[keras.Layer]:
    """Learns its own colour space with three 1x1 filters."""
    stack = [layers.Conv2D(3, 1)]
    for filters in (32, 64, 128):
        stack += [layers.Conv2D(filters, 3), layers.MaxPooling2D(), layers.Activation("elu")]
    return [*stack, layers.Flatten(), *_dropout(dropout), *_dense(512, 64, 16, activation="elu")]


def comma(dropout: float) -> list[keras.Layer]:
    """comma.ai's steering network with each convolution doubled."""
    stack = []
    for filters, kernel, stride, activation in [(16, 8, 4, "elu"), (32, 5, 2, "elu"), (64, 5, 2, None)]:
        stack += [
            layers.Conv2D(filters, kernel, stride, padding="same"),
            layers.Conv2D(filters, kernel, padding="same", activation=activation),
        ]
    stack += [layers.Flatten(), *_dropout(dropout), layers.Activation("elu")]
    stack += [layers.Dense(width) for width in (64, 64, 8)]
    return [*stack, *_dropout(dropout), layers.Activation("elu"), layers.Dense(1, dtype="float32")]


NETWORKS = {"compact": compact, "pilotnet": pilotnet, "colour-space": colour_space, "comma": comma}


def build(recipe: Recipe) -> tuple[keras.Model, keras.Model]:
    """The model that takes raw frames, and its inner part that takes the generator's. They share weights."""
    shared = value_steps(recipe.input) + NETWORKS[recipe.network](recipe.dropout)
    try:
        return chain(framing_steps(recipe.input) + shared), chain(shared, recipe.input.shape)
    except ValueError as error:
        height, width = recipe.input.shape
        raise UserError(
            f"The {recipe.network} network needs a larger input than {width}x{height}. Give a larger --size."
        ) from error
