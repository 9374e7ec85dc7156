"""Where a network looks, by VisualBackProp (Bojarski et al. 2016, arXiv 1611.05418).

The deepest feature maps know what matters and the first know exactly where it is. So the mean of
each is scaled back up through its layer's kernel and multiplied into the one before.
"""

import itertools

import cv2
import numpy as np

from understudy.geometry import HEIGHT, WIDTH
from understudy.model_files import stored
from understudy.model_files.driver import Driver
from understudy.model_files.stored import Description

GLOW = np.full((HEIGHT, WIDTH, 3), (0, 255, 90), np.uint8)
CONVOLUTIONS = "Conv2D", "SeparableConv2D", "DepthwiseConv2D"
# A network's strides make its map blocky. The mean over frames that are moved by a few pixels is not.
QUICK, FINE = [(0, 0), (5, 2)], list(itertools.product((-5, -2, 0, 3), (-2, -1, 0, 1)))


class Attention:
    def __init__(self, driver: Driver, shifts_px: list[tuple[int, int]] = QUICK) -> None:
        self.shifts_px, layers = shifts_px, {entry["name"]: entry for entry in driver.layers[1:]}
        blank = np.zeros((1, HEIGHT, WIDTH, 3), np.uint8)
        self.shapes = {
            name: out.shape[1:] for name, out in zip(layers, driver.runner(list(layers))(blank), strict=True)
        }
        self.shapes[driver.layers[0]["name"]] = blank.shape[1:]

        # One chain of layers from the frame onwards, for as long as they give pictures.
        self.path: list[Description] = []
        name = driver.layers[-1]["name"]
        while name in layers:
            if len(self.shapes[name]) == len(self.shapes[self._main_input(layers[name])]) == 3:
                self.path.insert(0, layers[name])
            name = self._main_input(layers[name])
        self.features = [
            e["name"] for e in self.path if e["class_name"] in CONVOLUTIONS and self.shapes[e["name"]][2] > 3
        ]
        self.path = self.path[: [e["name"] for e in self.path].index(self.features[-1]) + 1] if self.features else []
        self.run = driver.runner(self.features) if self.features else None

    def _main_input(self, entry: Description) -> str:
        return max((name for name, _ in stored.sources(entry["inbound_nodes"])), key=lambda n: np.prod(self.shapes[n]))

    def heat(self, frame: np.ndarray) -> np.ndarray:
        """A raw frame's (160, 320) map, from 0 to 1."""
        if not self.run:
            return np.zeros((HEIGHT, WIDTH), np.float32)
        outputs = self.run(np.stack([_moved(frame, *shift) for shift in self.shifts_px]))
        means = [np.maximum(output, 0).mean(axis=-1) for output in outputs]
        maps = [self._traced(dict(zip(self.features, one, strict=True))) for one in zip(*means, strict=True)]
        heat = sum(_moved(one, -right, -down) for one, (right, down) in zip(maps, self.shifts_px, strict=True))
        heat *= maps[0] > 0  # nothing outside the crop
        return np.clip(heat / (np.percentile(heat[::2, ::2], 99.5) + 1e-12), 0, 1)

    def _traced(self, activity: dict[str, np.ndarray]) -> np.ndarray:
        heat = np.ones_like(activity[self.features[-1]])
        for entry in reversed(self.path):
            if entry["name"] in activity:
                # What fires everywhere is the bias, not something seen.
                excess = activity[entry["name"]] - activity[entry["name"]].min()
                heat = heat * excess / (excess.max() + 1e-9)
            heat = _onto_input(entry["config"], heat, np.array(self.shapes[self._main_input(entry)][:2]))
        return heat

    def painted(self, frame: np.ndarray) -> np.ndarray:
        """The frame with its map in green."""
        weight = 0.85 * self.heat(frame)
        return cv2.blendLinear(cv2.convertScaleAbs(frame, alpha=0.75), GLOW, 1 - weight, weight)


def _moved(image: np.ndarray, right_px: int, down_px: int) -> np.ndarray:
    matrix = np.array([[1.0, 0, right_px], [0, 1, down_px]])
    return cv2.warpAffine(image, matrix, (WIDTH, HEIGHT), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


def _onto_input(config: Description, heat: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Spread a map of a layer's output over the input pixels that it came from."""
    if "cropping" in config:
        return np.pad(heat, config["cropping"])
    kernel = config.get("kernel_size") or config.get("pool_size")
    if not kernel or (heat.shape > shape).any():
        return cv2.resize(heat, shape[::-1].tolist())
    strides = np.array(config["strides"])
    covered = (np.array(heat.shape) - 1) * strides + kernel
    spread, seen = np.zeros((2, *np.maximum(covered, shape)), np.float32)
    for table, values in [(spread, heat), (seen, 1)]:
        table[:: strides[0], :: strides[1]][: heat.shape[0], : heat.shape[1]] = values

    def summed(table: np.ndarray) -> np.ndarray:
        return cv2.boxFilter(
            table, -1, kernel[::-1], anchor=(kernel[1] - 1, kernel[0] - 1), borderType=cv2.BORDER_CONSTANT
        )

    # Each pixel takes the mean of the outputs that saw it: a plain sum would leave a chequered pattern.
    spread = summed(spread) / np.maximum(summed(seen), 1e-3)
    top, left = np.maximum(covered - shape, 0) // 2  # "same" padding
    return spread[top : top + shape[0], left : left + shape[1]]
