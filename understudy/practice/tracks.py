"""Closed tracks, each made from a seed. Places are complex numbers, north + i east, in metres."""

from dataclasses import dataclass

import numpy as np

STEP_M = 0.5  # between points of the centre line

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Design:
    seed: int
    length_m: float
    lobes: int  # the highest harmonic of the outline
    lobe_depth: float
    tightest_m: float  # the smallest radius of a bend
    half_width_m: float
    steepest: float  # rise over run
    cruise_mph: float  # of the driver who records it
    sky: Colour
    land: Colour
    road: Colour
    verge: Colour
    bank_m: float = 0  # how high the land rises beside the road
    kerbs: bool = False
    centre_line: bool = False
    shadows: bool = False
    light: float = 1


DESIGNS = {
    "meadow": Design(
        1, 600, 3, 0.15, 28, 4.2, 0, 28, (120, 160, 215), (135, 150, 70), (128, 126, 116), (196, 186, 160),
        kerbs=True,
    ),
    "dusk": Design(
        2, 700, 4, 0.17, 18, 4.0, 0.04, 24, (110, 110, 170), (96, 84, 70), (100, 96, 108), (170, 135, 70),
        bank_m=5, shadows=True, light=0.55,
    ),
    "hairpins": Design(
        3, 800, 6, 0.33, 9, 3.8, 0.14, 18, (130, 170, 210), (70, 105, 55), (160, 156, 158), (88, 112, 60),
        bank_m=3, centre_line=True, shadows=True,
    ),
}  # fmt: skip
DEFAULT_TRACK = "meadow"


class Track:
    """A centre line, at every STEP_M, over rolling land. It runs anticlockwise, as the lake track does."""

    def __init__(self, name: str, layout: int = 0, reverse: bool = False) -> None:
        self.design = design = DESIGNS[name]
        self.seed = [design.seed, layout]
        rng = np.random.default_rng(self.seed)
        self.points = _outline(design, rng)[:: -1 if reverse else 1]
        self.directions = _directions(self.points)
        self.curvatures = _curvatures(self.points)
        self.length_m = len(self.points) * STEP_M

        self._waves = np.exp(2j * np.pi * rng.random(3)) * 2 * np.pi / rng.uniform(90, 160, 3)
        self._amplitude_m = 1.0
        rise = np.abs(np.diff(self.height_m(self.points))).max() / STEP_M
        self._amplitude_m = design.steepest / rise

    def height_m(self, place: np.ndarray | complex) -> np.ndarray:
        return self._amplitude_m * np.sin(np.multiply.outer(place, self._waves).real).sum(axis=-1)

    def slope(self, place: complex, direction: complex) -> float:
        return float(self.height_m(place + direction) - self.height_m(place - direction)) / 2

    def locate(self, place: complex) -> tuple[int, float]:
        """The nearest point of the centre line, and how far `place` is to the right of it."""
        index = int(np.abs(self.points - place).argmin())
        return index, ((place - self.points[index]) / self.directions[index]).imag


def _directions(points: np.ndarray) -> np.ndarray:
    chords = np.roll(points, -1) - np.roll(points, 1)
    return chords / np.abs(chords)


def _curvatures(points: np.ndarray) -> np.ndarray:
    directions = _directions(points)
    return np.angle(np.roll(directions, -1) / np.roll(directions, 1)) / (2 * STEP_M)


def _outline(design: Design, rng: np.random.Generator) -> np.ndarray:
    """A circle with random lobes, rounded off until the tightest bend is wide enough."""
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    waves = {k: rng.uniform(0.3, 0.6) for k in range(2, design.lobes)} | {design.lobes: 1.5}
    lobes = sum(size * np.cos(k * angles + rng.uniform(0, 7)) for k, size in waves.items())
    points = np.exp(design.lobe_depth * lobes - 1j * angles)
    while True:
        ring = np.append(points, points[0])
        along = np.append(0, np.cumsum(np.abs(np.diff(ring))))
        scale = design.length_m / along[-1]
        points = np.interp(np.arange(0, design.length_m, STEP_M), along * scale, ring * scale)
        if np.abs(_curvatures(points)).max() * design.tightest_m <= 1:
            return points
        points = np.mean([np.roll(points, shift) for shift in range(-5, 6)], axis=0)
