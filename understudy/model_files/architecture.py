"""Rebuild a network from the description that Keras 1, 2 or 3 stored, without running any of it.

Keras's own loader cannot read most older files, and would unmarshal a Lambda layer's bytecode.
Here only listed layers are made, from plain values.
"""

import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

from understudy.backend import keras
from understudy.cli import UserError

MAX_WEIGHTS = 100_000_000
MAX_LAYERS = 1_000
MAX_VALUES_PER_FRAME = 50_000_000  # over all layers' outputs

LAYERS = {
    *("Conv2D", "DepthwiseConv2D", "SeparableConv2D", "Dense", "Flatten", "Reshape", "Permute"),
    *("MaxPooling2D", "AveragePooling2D", "GlobalAveragePooling2D", "GlobalMaxPooling2D"),
    *("Cropping2D", "ZeroPadding2D", "Resizing", "Rescaling", "UpSampling2D"),
    *("BatchNormalization", "GroupNormalization", "LayerNormalization", "Normalization"),
    *("Activation", "ReLU", "ELU", "LeakyReLU", "PReLU", "Dropout", "SpatialDropout2D", "Identity"),
    *("Add", "Subtract", "Multiply", "Average", "Maximum", "Concatenate"),
}
ACTIVATIONS = {"linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "mish"}
ACTIVATIONS |= {"tanh", "sigmoid", "softsign", "softplus", "softmax"}
TRAINING_ONLY = ("Random", "Gaussian", "AlphaDropout", "ActivityRegularization")
KERAS_1_OPTIONS = {
    "nb_filter": "filters",
    "subsample": "strides",
    "border_mode": "padding",
    "bias": "use_bias",
    "output_dim": "units",
    "p": "rate",
    "dim_ordering": "data_format",
    "concat_axis": "axis",
}
KERAS_1_MERGES = {"concat": "Concatenate", "sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}

Description = dict[str, Any]


class UnexplainedLambda(UserError):
    """The model has a Lambda layer, and the user has not said what it computes."""

    def __init__(self, name: str, input_shape: Sequence[int]) -> None:
        super().__init__(f"its layer {name!r} is a Lambda: stored code, which is never run")
        self.input_shape = tuple(input_shape)


def rebuild(description: Description, lambdas: Sequence[keras.Layer] = ()) -> keras.Model:
    """The described model, without its weights. `lambdas` stand in for its Lambda layers, in order."""
    stand_ins = iter(lambdas)
    model = _Builder(stand_ins, _input_shape(description)).model(description, None)
    if next(stand_ins, None):
        raise UserError("it has fewer Lambda layers than there are --lambda options")
    return model


def inlined(layer: keras.Layer, inputs: Any) -> keras.KerasTensor:
    """Apply a rebuilt model layer by layer, so that the result holds no nested model."""
    if not isinstance(layer, keras.Model):
        return layer(inputs)
    if isinstance(layer, keras.Sequential):
        return functools.reduce(lambda tensor, part: inlined(part, tensor), layer.layers, inputs)
    outputs: dict[str, keras.KerasTensor] = {}
    for entry in layer.get_config()["layers"]:  # in order, from the input to the output
        name, sources = entry["name"], [outputs[source] for source in _sources(entry["inbound_nodes"])]
        outputs[name] = inlined(layer.get_layer(name), _unwrapped(sources)) if sources else inputs
    return outputs[name]


def _unwrapped(items: list) -> Any:
    return items if len(items) > 1 else items[0]


def _entries(description: Description) -> list[Description]:
    config = description["config"]
    return config if isinstance(config, list) else config["layers"]


def _is_model(description: Description) -> bool:
    return description["class_name"] in ("Sequential", "Model", "Functional")


def _input_shape(description: Description) -> tuple[int, ...]:
    if _is_model(description):
        return _input_shape(_entries(description)[0])
    config = description["config"]
    shape = config.get("batch_input_shape") or config.get("batch_shape")
    if not shape:
        raise UserError("it does not state the size of its input")
    return tuple(shape[1:])


def _sources(node: Any) -> Iterator[str]:
    """The names of the layers that feed a node, in any version's notation."""
    if isinstance(node, dict):
        yield from _sources(node.get("keras_history") or node.get("args") or node.get("config"))
    elif isinstance(node, list | tuple) and node and isinstance(node[0], str):
        yield node[0]
    elif isinstance(node, list | tuple):
        for part in node:
            yield from _sources(part)


class _Builder:
    def __init__(self, lambdas: Iterator[keras.Layer], input_shape: tuple[int, ...]) -> None:
        self.lambdas, self.input_shape = lambdas, input_shape
        self.layer_count = self.value_count = self.weight_count = 0

    def model(self, description: Description, shape: tuple[int, ...] | None) -> keras.Model:
        entries, sequential = _entries(description), description["class_name"] == "Sequential"
        if not sequential:
            ends = [list(_sources(description["config"][key])) for key in ("input_layers", "output_layers")]
            if [len(names) for names in ends] != [1, 1]:
                raise UserError("it has several inputs or outputs, not one picture in and one angle out")
        images = last = keras.Input(shape or self.input_shape)
        outputs, stack = {}, []
        for entry in entries:
            name = entry["config"].get("name")
            if entry["class_name"] == "InputLayer":
                outputs[name] = images
                continue
            if not sequential and len(entry["inbound_nodes"]) != 1:
                raise UserError(f"its layer {name!r} is used more than once")
            inputs = [last] if sequential else [outputs[source] for source in _sources(entry["inbound_nodes"])]
            if _is_model(entry):
                stack.append(self.model(entry, inputs[0].shape[1:]))
            else:
                stack.append(self.layer(entry))
                self.count(stack[-1], [tensor.shape for tensor in inputs], name)
            last = outputs[name] = stack[-1](_unwrapped(inputs))
        # A .keras file finds a nested model's weights by its class.
        if sequential:
            return keras.Sequential([keras.Input(images.shape[1:]), *stack])
        return keras.Model(images, outputs[ends[1][0]])

    def count(self, layer: keras.Layer, input_shapes: list[tuple], name: str) -> None:
        """Refuse an absurd size from the shapes alone, before the layer takes any memory."""
        shape = layer.compute_output_shape(_unwrapped(input_shapes))
        self.layer_count += 1
        self.value_count += math.prod(size or 1 for size in shape)
        if hasattr(layer, "units") or hasattr(layer, "kernel_size"):
            self.weight_count += math.prod(getattr(layer, "kernel_size", ())) * input_shapes[0][-1] * shape[-1]
        if self.layer_count > MAX_LAYERS or self.value_count > MAX_VALUES_PER_FRAME or self.weight_count > MAX_WEIGHTS:
            raise UserError(f"at layer {name!r} it is past the limit on a network's size")

    def layer(self, entry: Description) -> keras.Layer:
        kind, stored = entry["class_name"].replace("Convolution", "Conv"), entry["config"]
        name = stored.get("name")
        if kind == "Lambda":
            if (stand_in := next(self.lambdas, None)) is None:
                raise UnexplainedLambda(name, self.input_shape)
            return stand_in
        if kind.startswith(TRAINING_ONLY) and kind != "RandomCrop":
            return keras.layers.Identity()

        options = {KERAS_1_OPTIONS.get(key, key): value for key, value in stored.items()}
        if kind == "Merge":
            kind = KERAS_1_MERGES.get(options.pop("mode"), kind)
        if kind not in LAYERS or options.get("mode"):
            raise UserError(f"its layer {name!r} ({kind}) is of a kind that Understudy cannot rebuild")
        if options.pop("data_format", None) in ("th", "channels_first"):
            raise UserError(f"its layer {name!r} takes channels first")
        if "nb_row" in options:
            options["kernel_size"] = options["nb_row"], options["nb_col"]
        if kind == "LeakyReLU" and "alpha" in options:
            options["negative_slope"] = options["alpha"]
        if kind == "BatchNormalization" and isinstance(options.get("axis"), list):
            (options["axis"],) = options["axis"]

        layer_class = getattr(keras.layers, kind)
        known = {"trainable", *inspect.signature(layer_class.__init__).parameters} - {"name", "dtype"}
        # Initialisers, regularisers and constraints matter only in training, and may name code.
        options = {
            key: _plain(value)
            for key, value in options.items()
            if key in known and not key.endswith(("_initializer", "_regularizer", "_constraint"))
        }
        activation = options.get("activation") or "linear"
        if isinstance(activation, dict) and activation.get("class_name") in ("LeakyReLU", "ELU", "ReLU"):
            options["activation"] = self.layer(activation)
        elif str(activation) not in ACTIVATIONS:
            raise UserError(f"its layer {name!r} has an activation that Understudy cannot rebuild: {activation!s:.60}")
        return layer_class(**options)


def _plain(value: Any) -> Any:
    if isinstance(value, dict) and value.get("class_name") == "__tuple__":
        value = value.get("items") or value["config"]["value"]
    return tuple(map(_plain, value)) if isinstance(value, list) else value
