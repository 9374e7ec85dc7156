"""The recipes' optimisers."""

import math
from collections.abc import Callable
from typing import Any

from understudy.backend import keras

ops = keras.ops
MOMENTUM, SQUARES_MOMENTUM = 0.9, 0.99
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 4  # Jordan's coefficients
ADAM_STEP = 0.2  # the usual root mean square of Adam's step, which Muon's is scaled to
WARM_UP_SHARE = 0.05


def orthogonalised(matrix: Any) -> Any:
    """The matrix with each of its singular values moved to about 1."""
    matrix /= ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        matrix = linear * matrix + ops.matmul(matrix, cubic * gram + quintic * ops.matmul(gram, gram))
    return matrix


class Muon(keras.optimizers.SGD):
    """Momentum made orthogonal, for hidden kernels (Jordan et al. 2024); Adam for the rest.

    Keras has a Muon too, but it leaves convolutions to Adam, and they are where the gain is.
    This one turns each gradient into a step, and lets plain gradient descent take it.
    """

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.means = [self.add_variable_from_reference(variable, "mean") for variable in variables]
            self.squares = [self.add_variable_from_reference(variable, "square") for variable in variables]

    def apply(self, grads: list[Any], trainable_variables: list[keras.Variable] | None = None) -> None:
        if trainable_variables is not None:
            self.build(trainable_variables)
        steps = [self._step(*parts) for parts in zip(grads, self.means, self.squares, strict=True)]
        super().apply(steps, trainable_variables)

    def _step(self, gradient: Any, mean: keras.Variable, square: keras.Variable) -> Any:
        if gradient is None:
            return None
        gradient = ops.convert_to_tensor(gradient, sparse=False)
        self.assign(mean, MOMENTUM * mean + (1 - MOMENTUM) * gradient)
        if len(mean.shape) > 1 and mean.shape[-1] > 1:
            matrix = ops.reshape(MOMENTUM * mean + (1 - MOMENTUM) * gradient, (-1, mean.shape[-1]))
            return ADAM_STEP * math.sqrt(max(matrix.shape)) * ops.reshape(orthogonalised(matrix), mean.shape)
        self.assign(square, SQUARES_MOMENTUM * square + (1 - SQUARES_MOMENTUM) * ops.square(gradient))
        count = ops.cast(self.iterations + 1, mean.dtype)
        return mean / (1 - MOMENTUM**count) / (ops.sqrt(square / (1 - SQUARES_MOMENTUM**count)) + 1e-7)


def adam(learning_rate: float, steps: int) -> keras.Optimizer:
    """At a constant rate, as the published recipes have it."""
    return keras.optimizers.Adam(learning_rate)


def muon(learning_rate: float, steps: int, weight_decay: float | None = None) -> keras.Optimizer:
    """With a warm-up and a cosine decay."""
    warm_up = math.ceil(WARM_UP_SHARE * steps)
    rate = keras.optimizers.schedules.CosineDecay(
        learning_rate / 10, steps, warmup_target=learning_rate, warmup_steps=warm_up
    )
    return Muon(rate, weight_decay=weight_decay)


def in_precision(precision: str, build: Callable[[], keras.Model]) -> keras.Model:
    """A network that computes in this precision, but for its last layer."""
    keras.config.set_dtype_policy(precision)
    try:
        network = build()
    finally:
        keras.config.set_dtype_policy("float32")
    network.layers[-1].dtype_policy = "float32"
    return network


OPTIMIZERS = {"adam": adam, "muon": muon}
