"""Rebuild a network from the description that Keras 1, 2 or 3 stored, without running any of it.

Keras's own loader cannot read most older files, and would unmarshal a Lambda layer's bytecode.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from understudy.backend import keras
from understudy.cli import UserError
from understudy.model_files import layer_kinds, stored
from understudy.model_files.stored import Description

MAX_WEIGHTS = 100_000_000
MAX_LAYERS = 1_000
MAX_VALUES_PER_FRAME = 50_000_000  # over all layers' outputs

Step = Callable[[Any], Any]  # a layer, or a function that applies some
Meaning = Callable[[str], list[Step]]  # from a Lambda layer's name to new layers that do what it did


class StandIn(keras.Layer):
    """Holds the place of a Lambda layer or of arithmetic while stored weights are loaded, and has none of its own."""

    def __init__(self, steps: list[Step]) -> None:
        super().__init__()
        self.expand = lambda *inputs: functools.reduce(lambda tensor, step: step(tensor), steps, _unwrapped(inputs))

    def compute_output_spec(self, *inputs: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(self.expand(*inputs).shape)

    def get_config(self) -> dict[str, str]:
        return {"name": self.name}


def describe(model: keras.Model) -> Description:
    return {
        "class_name": "Sequential" if isinstance(model, keras.Sequential) else "Model",
        "config": model.get_config(),
    }


def rebuild(description: Description, meaning: Meaning) -> keras.Model:
    """The described model, nested as it was so that its stored weights fit. Pass it through `inlined` to use it."""
    if not (shape := stored.input_shape(description)):
        raise UserError("it does not state the size of its input")
    return _Builder(meaning).model(description, shape)


def inlined(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
    """Apply a rebuilt model layer by layer, so that the result holds no nested model and no stand-in."""
    if isinstance(layer, StandIn):
        return layer.expand(*args)
    if not isinstance(layer, keras.Model):
        return layer(*args, **kwargs)
    return _walk(describe(layer), args[0], lambda entry, *a, **k: inlined(layer.get_layer(_name(entry)), *a, **k))


def layer_outputs(model: keras.Model, images: keras.KerasTensor, skipped: int = 0) -> dict[str, Any]:
    """Apply a flat model anew, less its first `skipped` layers. Gives each layer's output by name, the last last."""
    outputs: dict[str, Any] = {}

    def apply(entry: Description, *args: Any, **kwargs: Any) -> Any:
        name = _name(entry)
        outputs[name] = images if len(outputs) < skipped else model.get_layer(name)(*args, **kwargs)
        return outputs[name]

    _walk(describe(model), images, apply)
    return outputs


def _name(entry: Description) -> str:
    return entry.get("name") or entry["config"].get("name")


def _unwrapped(items: Any) -> Any:
    return list(items) if len(items) > 1 else items[0]


def _arithmetic(entry: Description) -> list[Step]:
    """The layer for an operator between tensors, as in `x + shortcut` or `x / 255`. An .h5 file holds only layers."""
    kind, (node,) = entry["class_name"], entry["inbound_nodes"]
    numbers = [value for value in node["args"] if isinstance(value, int | float)]
    if kind in ("Add", "Subtract", "Multiply") and len(list(stored.sources(node))) == 2:
        return [getattr(keras.layers, kind)()]
    if len(numbers) == 1 and (kind in ("Add", "Multiply") or node["args"][-1] == numbers[0]):
        number = numbers[0]
        scalings = {"Add": (1, number), "Subtract": (1, -number), "Multiply": (number, 0)}
        scalings |= dict.fromkeys(["TrueDivide", "Divide"], (1 / number, 0)) if number else {}
        if kind in scalings:
            return [keras.layers.Rescaling(*scalings[kind])]
    raise UserError(f"its operation {_name(entry)!r} ({kind}) is no layer, and an .h5 file holds only layers")


def _arguments(node: Any, outputs: dict[str, list]) -> tuple[list, dict[str, Any]]:
    """What a layer was called with."""

    def filled(value: Any) -> Any:
        if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
            name, _, index = value["config"]["keras_history"]
            return outputs[name][index]
        return [filled(part) for part in value] if isinstance(value := stored.plain(value), tuple) else value

    if isinstance(node, dict):
        return filled(node["args"]), {key: filled(value) for key, value in node["kwargs"].items() if key != "mask"}
    return [_unwrapped([outputs[name][index] for name, index in stored.sources(node)])], {}  # Keras 1 and 2


def _walk(description: Description, images: Any, apply: Callable[..., Any]) -> Any:
    """Follow a model's graph from `images`. `apply` gets each layer's entry and its arguments."""
    sequential, last = description["class_name"] == "Sequential", images
    outputs: dict[str, list] = {}
    for entry in stored.entries(description):
        name = _name(entry)
        if entry["class_name"] == "InputLayer":
            last = images
        elif sequential:
            last = apply(entry, last)
        elif len(entry["inbound_nodes"]) == 1:
            args, kwargs = _arguments(entry["inbound_nodes"][0], outputs)
            last = apply(entry, *(arg for arg in args if not isinstance(arg, int | float)), **kwargs)
        else:
            raise UserError(f"its layer {name!r} is used more than once")
        outputs[name] = keras.tree.flatten(last)
    if sequential:
        return last
    if len(list(stored.sources(description["config"]["input_layers"]))) != 1:
        raise UserError("it has several inputs, not one picture")
    return _unwrapped([outputs[name][index] for name, index in stored.sources(description["config"]["output_layers"])])


class _Builder:
    def __init__(self, meaning: Meaning) -> None:
        self.meaning = meaning
        self.layer_count = self.value_count = self.weight_count = 0

    def model(self, description: Description, shape: tuple[int, ...]) -> keras.Model:
        made = []

        def make_and_apply(entry: Description, *args: Any, **kwargs: Any) -> Any:
            first = keras.tree.flatten([args, kwargs])[0]
            made.append(layer := self.layer(entry, first.shape[1:]))
            if not isinstance(layer, keras.Model | StandIn):
                self.count(entry, weights=layer_kinds.most_weights(layer, first.shape[-1]))
            result = layer(*args, **kwargs)
            self.count(entry, 1, sum(math.prod(n or 1 for n in t.shape) for t in keras.tree.flatten(result)))
            return result

        images = keras.Input(shape)
        outputs = _walk(description, images, make_and_apply)
        # A .keras file finds a nested model's weights by its class.
        if description["class_name"] == "Sequential":
            return keras.Sequential([keras.Input(shape), *made])
        return keras.Model(images, outputs)

    def layer(self, entry: Description, shape: tuple[int, ...]) -> keras.Layer:
        if stored.is_model(entry):
            return self.model(entry, shape)
        if entry["class_name"] == "Lambda":
            return StandIn(self.meaning(_name(entry)))
        if ".ops." in (entry.get("module") or ""):
            return StandIn(_arithmetic(entry))
        return layer_kinds.make(entry)

    def count(self, entry: Description, layers: int = 0, values: int = 0, weights: int = 0) -> None:
        """Refuse an absurd size before it takes any memory."""
        self.layer_count += layers
        self.value_count += values
        self.weight_count += weights
        if self.layer_count > MAX_LAYERS or self.value_count > MAX_VALUES_PER_FRAME or self.weight_count > MAX_WEIGHTS:
            raise UserError(f"at layer {_name(entry)!r} it is past the limit on a network's size")
