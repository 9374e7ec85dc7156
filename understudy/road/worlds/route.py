"""A made-up road's course through three dimensions, cars on it, and the exact road ahead of each.

Places on the map are complex numbers, north + i east, in metres. In three dimensions they are (east, north, up).
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from understudy import car, geometry
from understudy.road import shape
from understudy.road.worlds.chance import Chance

STEP_M, STATIONS = 1.25, 104
CAR_STATIONS = (6, 56)  # cars stand here, with 60 m or more ahead
LABEL_STATIONS = 40  # enough to reach the farthest range through a hairpin
FAR_M = 150  # the land reaches this far from the road


@dataclass
class Route:
    """Each field has a value for each station."""

    points: np.ndarray
    directions: np.ndarray
    height_m: np.ndarray
    bank: np.ndarray  # rise per metre to the right
    half_width_m: np.ndarray
    room_m: dict[int, np.ndarray]  # by side (-1 is left): how far land can reach before it is nearer to other road

    def beside(self, across_m: np.ndarray | float, rise_m: np.ndarray | float = 0) -> np.ndarray:
        """The line (stations, 3) that runs `across_m` right of the centre. Land beside the road levels out."""
        places = self.points + 1j * self.directions * across_m
        banked_m = self.bank * np.clip(across_m, -self.half_width_m - 4, self.half_width_m + 4)
        return np.stack([places.imag, places.real, self.height_m + banked_m + rise_m], axis=1)

    def locate(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each place: its nearest station, how far it is right of the centre line, and the road's height there."""
        station = np.abs(places[..., None] - self.points).argmin(axis=-1)
        local = (places - self.points[station]) / self.directions[station]
        height_m, bank = (
            np.interp(station + local.real / STEP_M, np.arange(STATIONS), values)
            for values in (self.height_m, self.bank)
        )
        return station, local.imag, height_m + bank * local.imag


class Cars(NamedTuple):
    axles: np.ndarray  # (N, 3): the road under each rear axle
    axes: np.ndarray  # (N, 3, 3): each body's right, up and ahead


def _smoothed(values: np.ndarray, stations: float) -> np.ndarray:
    return cv2.GaussianBlur(values[None], (0, 0), stations, sigmaY=0.01, borderType=cv2.BORDER_REPLICATE)[0]


def _curvatures(chance: Chance, tightest_m: float) -> np.ndarray:
    """Straights and arcs."""
    curvatures: list[float] = []
    while len(curvatures) < STATIONS:
        radius_m = tightest_m * chance.size(1, 1.4 if chance.says(0.4) else 5)
        if chance.says(0.25):
            curvature, length_m = 0.0, chance.between(3, 45)
        else:
            curvature, length_m = chance.side() / radius_m, min(radius_m * chance.between(0.3, 3.3), 70)
        curvatures += [curvature] * round(length_m / STEP_M)
    return _smoothed(np.array(curvatures[:STATIONS]), chance.between(0.5, 2.5))


def _room_m(points: np.ndarray, directions: np.ndarray, side: int) -> np.ndarray:
    """The radius of the largest circle that touches each station on one side and holds no other."""
    others = (points - points[:, None]) / directions[:, None]
    return (np.abs(others) ** 2 / np.maximum(2 * side * others.imag, 1e-9) + FAR_M * np.eye(STATIONS)).min(axis=1)


def make(chance: Chance) -> Route:
    half_width_m = chance.between(3, 5.2) if chance.says(0.55) else chance.between(4.8, 8.5)
    widths_m = half_width_m * (1 + chance.says(0.2) * 0.12 * chance.wave(STATIONS, 40))
    tightest_m = max(chance.size(6.5, 20) if chance.says(0.55) else chance.size(20, 200), widths_m.max() + 1.5)
    while True:
        curvatures = _curvatures(chance, tightest_m)
        directions = np.exp(1j * np.cumsum(curvatures) * STEP_M)
        points = np.append(0, np.cumsum(directions[1:] + directions[:-1]) * STEP_M / 2)
        room_m = {side: _room_m(points, directions, side).clip(max=FAR_M) for side in (-1, 1)}
        if (np.minimum(*room_m.values()) > widths_m + 0.5).all():  # else it runs into itself
            break

    steepest = chance.between(0.08, 0.4) if chance.says(0.45) else chance.size(0.002, 0.08)
    grades = steepest * chance.wave(STATIONS, chance.size(22, 90))
    into_bends = -chance.says(0.4) * chance.between(0, 0.28) * np.tanh(curvatures * tightest_m * 2)
    tilt = (0.4 * steepest + chance.says(0.15) * 0.2) * chance.wave(STATIONS, chance.size(30, 120))
    return Route(points, directions, np.cumsum(grades) * STEP_M, _smoothed(into_bends, 4) + tilt, widths_m, room_m)


def place_cars(route: Route, count: int, chance: Chance) -> Cars:
    """Cars anywhere on the road and a few beside it, most of them pointing roughly along it."""
    rng = chance.rng
    station = rng.integers(*CAR_STATIONS, count)
    spread_m = route.half_width_m[station] + np.where(rng.random(count) < 0.1, 2.5, -0.4)
    across_m = spread_m * np.where(rng.random(count) < 0.6, rng.uniform(-1, 1, count), rng.normal(0, 0.3, count))
    facing = route.directions[station] * np.exp(1j * rng.laplace(0, 0.09, count))
    axles = route.points[station] + route.directions[station] * (rng.uniform(0, STEP_M, count) + 1j * across_m)

    wheels = np.array([-1j, 1j, -1j, 1j]) * car.HALF_TRACK_M + np.array([0, 0, 1, 1]) * car.WHEELBASE_M
    heights_m = route.locate(axles[:, None] + facing[:, None] * wheels)[2]
    climb = heights_m @ [-1, -1, 1, 1] / (2 * car.WHEELBASE_M)
    lean = heights_m @ [-1, 1, -1, 1] / (4 * car.HALF_TRACK_M)
    ahead = np.stack([facing.imag, facing.real, climb], axis=1)
    up = np.cross(np.stack([facing.real, -facing.imag, lean], axis=1), ahead)
    axes = np.stack([np.cross(ahead, up), up, ahead], axis=1)
    on_road = np.stack([axles.imag, axles.real, heights_m[:, :2].mean(axis=1)], axis=1)
    return Cars(on_road, axes / np.linalg.norm(axes, axis=2, keepdims=True))


def road_ahead(route: Route, cars: Cars) -> shape.Road:
    def on_map(places: np.ndarray) -> np.ndarray:
        return places[:, 1] + 1j * places[:, 0]

    stations = np.minimum(route.locate(on_map(cars.axles))[0][:, None] + np.arange(LABEL_STATIONS), STATIONS - 1)
    centres = route.beside(0)[stations] - cars.axles[:, None]
    distances_m = np.linalg.norm(centres, axis=2)
    centre_m = shape.at_ranges(distances_m, np.einsum("nsk,nk->ns", centres, cars.axes[:, 0]))
    return shape.Road(
        path_m=centre_m,
        centre_m=centre_m,
        half_width_m=shape.at_ranges(distances_m, route.half_width_m[stations]),
        offset_m=route.locate(on_map(cars.axles + geometry.CAMERA_AHEAD_M * cars.axes[:, 2]))[1],
        doubt_m=np.zeros(len(stations)),
    )
