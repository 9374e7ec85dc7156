"""Made-up roads, painted in textures cut from the user's own frames.

One track shows one width, one kind of edge and few bends, and a network learns just those. Painted
roads have every width, edge, bend and slope. Their labels are exact, and they have no warp whose
artefacts could give the answer away.
"""

import cv2
import numpy as np

from understudy import car, geometry
from understudy.effects import Batch
from understudy.recipes import Input, Views

HALF_WIDTH_M = (3.0, 6.0)
CURVATURE_PER_M, TIGHTEST_PER_M = 0.025, 0.12  # the mean size, and the limit
HILL_PER_M = 0.004  # spread of the vertical curvature
SIGHT_M = 80
APEX_M, APEX_PER_M = 1.0, 0.04  # people keep this far inside the centre line in bends this sharp and sharper
SCENERY, GROUND = (0.12, 0.53), (0.65, 0.97)  # where textures are cut, as shares of the height above the bonnet


def roads(frames: np.ndarray, view: geometry.View, spec: Input, spread: Views, rng: np.random.Generator) -> Batch:
    """One picture and its steering for each view. `frames` are as `geometry.reproject` takes them."""
    count, (height, width) = len(frames), spec.shape

    def each(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

    def any_curvature() -> np.ndarray:
        return np.clip(rng.laplace(0, CURVATURE_PER_M, (count, 1, 1)), -TIGHTEST_PER_M, TIGHTEST_PER_M).astype(
            np.float32
        )

    near_curvature, change_m = any_curvature(), each(0, 22)
    change = 0.8 * any_curvature() - 0.6 * near_curvature

    def curvature_to(range_m: np.ndarray) -> np.ndarray:
        """Of the arc from the car to the road's centre at that range."""
        return near_curvature + change * (np.maximum(range_m - change_m, 0) / np.maximum(range_m, 1)) ** 2

    path_x = (curvature_to(car.AHEAD_M) * car.AHEAD_M**2 / 2)[:, 0]
    path_x += APEX_M * np.tanh(curvature_to(car.AHEAD_M[-1] + 2)[:, 0] / APEX_PER_M)
    paths = np.sqrt(np.maximum(car.AHEAD_M**2 - path_x**2, 0)) + 1j * path_x
    steering = geometry.pursuit_steering(paths, view, spread.lookahead_m)

    hill = rng.normal(0, HILL_PER_M, (count, 1, 1)).astype(np.float32)
    x, _, z, nearness = geometry.rays(view, *geometry.pixel_centres(spec.crop, spec.shape), hill)
    in_sight = nearness > 1 / each(25, SIGHT_M)
    depth_m = 1 / np.maximum(nearness, 1 / SIGHT_M)
    x_m, range_m = x * depth_m, np.sqrt(x * x + z * z) * depth_m
    curvature = curvature_to(range_m)
    excess_m = x_m - curvature * range_m**2 / 2
    across_m = 2 * excess_m / (1 + np.sqrt(np.maximum(1 - 2 * curvature * excess_m, 0)))  # from the centre line
    pixel_m = np.abs(np.gradient(across_m, axis=1)) + np.abs(np.gradient(across_m, axis=2)) + 0.02
    sharpness = in_sight / pixel_m
    near_edge_m, far_edge_m = across_m - pixel_m / 2, across_m + pixel_m / 2

    def band(left_m: np.ndarray, right_m: np.ndarray) -> np.ndarray:
        """The share of each pixel that lies between two distances from the centre line."""
        return np.maximum(np.minimum(far_edge_m, right_m) - np.maximum(near_edge_m, left_m), 0) * sharpness

    def texture(shares: tuple[float, float], contrast: tuple[float, float], saturation: float) -> np.ndarray:
        sizes = rng.uniform((0.5 * (shares[1] - shares[0]), 0.3), (shares[1] - shares[0], 0.75), (count, 2))
        starts = (shares[0], 0.125) + rng.random((count, 2)) * ((shares[1] - shares[0], 0.75) - sizes)
        boxes = (np.hstack([starts, starts + sizes]) * np.tile(frames.shape[1:3], 2)).astype(int)
        colours = rng.uniform(30, 200, (count, 1)) * rng.uniform(1 - saturation, 1 + saturation, (count, 3))
        tiles = []
        for frame, (top, left, bottom, right), colour in zip(rng.permutation(frames), boxes, colours, strict=True):
            cut, gain = frame[top:bottom, left:right], rng.uniform(*contrast)
            tint = np.column_stack([gain * np.eye(3), colour - gain * np.array(cv2.mean(cut)[:3])])
            tiles.append(cv2.resize(cv2.transform(cut, tint), (width, height)))
        return np.concatenate(tiles)

    half_m, line_m, centre_m = each(*HALF_WIDTH_M), np.exp(each(-2.3, -0.3)), each(-0.4, 0.4)
    dashes = np.sin(range_m * each(0.5, 1.2) + each(0, 7)) > each(-0.5, 0.5)
    stripes = (np.sin(range_m * each(1, 4)) > 0) | (each(0, 1) < 0.7)
    edge_lines = (band(half_m, half_m + line_m) + band(-half_m - line_m, -half_m)) * stripes * (each(0, 1) < 0.6)
    centre_line = band(centre_m, centre_m + each(0.1, 0.25)) * dashes * (each(0, 1) < 0.4)
    paint = np.uint8(rng.uniform(150, 255, (count, 1, 1)) * rng.uniform(0.8, 1, (count, 1, 3)))

    picture = texture(SCENERY, (0.2, 1), 0.4)
    for layer, cover in [
        (texture(GROUND, (0.3, 2), 0.4), band(-half_m - np.exp(each(-2, 3)), half_m + np.exp(each(-2, 3)))),
        (texture(GROUND, (0.3, 1.5), 0.1), band(-half_m, half_m)),
        (paint.repeat(height * width, axis=1).reshape(picture.shape), np.minimum(edge_lines + centre_line, 1)),
    ]:
        weights = cover.reshape(-1, width).astype(np.float32, copy=False)
        picture = cv2.blendLinear(layer, picture, weights, 1 - weights)
    return picture.reshape(count, height, width, 3), steering
