"""The recipes' optimisers."""

import math
from typing import Any

from understudy.backend import keras
from understudy.recipes import Recipe

ops = keras.ops


class Muon(keras.optimizers.Adam):
    """Momentum made orthogonal, for hidden kernels (Jordan et al. 2024); Adam for the rest.

    Keras has a Muon too, but it leaves convolutions to Adam, and they are where the gain is.
    """

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) < 2 or variable.shape[-1] == 1:
            return super().update_step(gradient, variable, learning_rate)
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, self.beta_1 * momentum + gradient)
        matrix = ops.reshape(gradient + self.beta_1 * momentum, (-1, variable.shape[-1]))
        matrix /= ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7
        for _ in range(4):  # Newton-Schulz steps, which move every singular value towards 1
            gram = ops.matmul(ops.transpose(matrix), matrix)
            matrix = 3.4445 * matrix + ops.matmul(matrix, 2.0315 * ops.matmul(gram, gram) - 4.775 * gram)
        adam_sized = 0.2 * math.sqrt(max(matrix.shape))
        self.assign_sub(variable, learning_rate * adam_sized * ops.reshape(matrix, variable.shape))


def build(recipe: Recipe, steps: int) -> keras.optimizers.Optimizer:
    """Adam at a constant rate, as the published recipes have it, or Muon with warm-up and cosine decay."""
    if recipe.optimizer == "adam":
        return keras.optimizers.Adam(recipe.learning_rate)
    warmup = steps // 20 + 1
    rate = keras.optimizers.schedules.CosineDecay(
        recipe.learning_rate / 10, steps, warmup_target=recipe.learning_rate, warmup_steps=warmup
    )
    return Muon(rate)
