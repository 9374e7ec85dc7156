"""The random draws that worlds are made of."""

import math

import cv2
import numpy as np


class Chance:
    def __init__(self, *seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def says(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def size(self, low: float, high: float) -> float:
        """As likely to be doubled as halved."""
        return math.exp(self.between(math.log(low), math.log(high)))

    def side(self) -> int:
        return 1 if self.says(0.5) else -1

    def wave(self, count: int, period: float) -> np.ndarray:
        """`count` values, mostly within -1 and 1, that change smoothly over about `period` of them."""
        knots = self.rng.normal(0, 0.6, (1, round(2 * count / period) + 2))
        return cv2.resize(knots, (count, 1), interpolation=cv2.INTER_CUBIC)[0]

    def colour(self, saturation: float, darkest: float = 0.08, lightest: float = 0.9) -> np.ndarray:
        """RGB, from 0 to 1."""
        return self.between(darkest, lightest) * np.exp(self.rng.normal(0, saturation, 3))

    def earth(self) -> np.ndarray:
        """A colour between grass and clay."""
        return self.colour(0.06, 0.12, 0.85) * (self.between(0.55, 1.2), 0.9, self.between(0.3, 0.85))
