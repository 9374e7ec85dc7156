"""Make any built-in layer from the plain values that Keras 1, 2 or 3 stored for it.

Names are looked up among Keras's own public ones, so a file cannot name anything else to import or call.
"""

import inspect
import math
from typing import Any

import numpy as np

from understudy.backend import keras
from understudy.cli import UserError
from understudy.model_files import stored
from understudy.road import shape

# These hold code, or read other files.
NEVER_MADE = {"Lambda", "TFSMLayer", "JaxLayer", "FlaxLayer", "TorchModuleWrapper", "Layer", "Wrapper", "InputLayer"}
NEVER_MADE |= {"TextVectorization", "StringLookup", "IntegerLookup"}
ACTIVATIONS = {name for name in dir(keras.activations) if name[0] != "_"} - {"get", "serialize", "deserialize"}
TRAINING_AIDS = {"initializer": keras.initializers, "regularizer": keras.regularizers, "constraint": keras.constraints}
KERAS_1_OPTIONS = {
    "nb_filter": "filters",
    "subsample": "strides",
    "border_mode": "padding",
    "bias": "use_bias",
    "p": "rate",
    "sigma": "stddev",
    "dim_ordering": "data_format",
    "concat_axis": "axis",
}
KERAS_1_MERGES = {"concat": "Concatenate", "sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
WIDTH_OPTIONS = "units", "filters", "depth_multiplier", "num_heads", "key_dim", "head_dim", "input_dim", "output_dim"


def _public_class(module: Any, name: object, base: type) -> Any:
    found = getattr(module, str(name), None)
    return found if isinstance(found, type) and issubclass(found, base) else None


def _modernised(kind: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    options = {KERAS_1_OPTIONS.get(key, key): value for key, value in options.items()}
    if kind == "Merge":
        kind = KERAS_1_MERGES.get(options.pop("mode"), kind)
    if kind == "Dense" and "output_dim" in options:
        options["units"] = options.pop("output_dim")
    if "nb_row" in options:
        options["kernel_size"] = options["nb_row"], options["nb_col"]
    if kind == "LeakyReLU" and "alpha" in options:
        options["negative_slope"] = options["alpha"]
    if kind == "BatchNormalization" and isinstance(options.get("axis"), list):
        (options["axis"],) = options["axis"]
    return kind, options


def make(entry: stored.Description) -> keras.Layer:
    kind, options = _modernised(entry["class_name"], entry["config"])
    name, layer_class = options.get("name"), _public_class(keras.layers, kind, keras.Layer)
    if not layer_class and kind.startswith("Random"):  # dropped by Keras 3, and idle outside training
        return keras.layers.Identity()
    if not layer_class or kind in NEVER_MADE or (kind == "BatchNormalization" and options.get("mode")):
        raise UserError(f"its layer {name!r} ({kind}) is not a built-in layer that can be stored without code")
    if options.pop("data_format", None) in ("th", "channels_first"):
        raise UserError(f"its layer {name!r} takes channels first")

    known = set(inspect.signature(layer_class.__init__).parameters) - {"name", "dtype", "weights", "kwargs"}
    arguments = {key: _value(key, value, name) for key, value in options.items() if key in known}
    # An older Keras's initialiser may be unknown, and the stored weights replace what it makes.
    layer = layer_class(**{key: value for key, value in arguments.items() if value is not NotImplemented})
    layer.trainable = bool(options.get("trainable", True))
    if name == shape.LAYER_NAME:
        layer.name = name
    return layer


def _value(key: str, value: Any, layer_name: str | None) -> Any:
    if isinstance(value, dict) and value.get("class_name") in ("__numpy__", "__tensor__"):
        return np.array(value["config"]["value"], np.float32).tolist()
    value = stored.plain(value)
    if module := TRAINING_AIDS.get(key.rpartition("_")[2]):
        return _training_aid(module, value)
    if key.endswith("activation") and value is not None:
        if isinstance(value, dict) and _public_class(keras.layers, value.get("class_name"), keras.Layer):
            return make(value)
        if str(value) not in ACTIVATIONS:
            raise UserError(f"its layer {layer_name!r} has an activation that is not built in: {value!s:.60}")
    if isinstance(value, dict):  # a layer that this one wraps
        return make(value)
    if isinstance(value, tuple) and any(isinstance(part, dict) for part in value):
        return [make(part) for part in value]
    return value


def _training_aid(module: Any, value: Any) -> Any:
    aid = _public_class(module, value.get("class_name"), object) if isinstance(value, dict) else None
    try:
        return aid(**value["config"]) if aid else NotImplemented
    except TypeError, ValueError:
        return NotImplemented


def most_weights(layer: keras.Layer, input_width: int) -> int:
    """About how many weights a layer will have, from its options alone: a check must come before the memory."""
    config = layer.get_config()
    while inner := config.get("layer") or config.get("cell"):
        config = inner["config"]
    sizes = [config.get(key) or 1 for key in WIDTH_OPTIONS] + [*config.get("kernel_size", ())]
    sizes += [size or 1 for size in np.ravel(config.get("output_shape") or ())]
    recurrent = config.get("units", 0) if "recurrent_initializer" in config else 0
    return math.prod(map(int, sizes)) * (input_width + recurrent)
