"""Closed tracks, each made from a seed. Places are complex numbers, north + i east, in metres."""

from dataclasses import dataclass

import numpy as np

STEP_M = 0.5  # between points of the centre line

HILLS, HILL_LENGTHS_M = 3, (90, 160)  # the land is a sum of waves
OUTLINE_POINTS = 4000
LOBE_SIZES, MAIN_LOBE_SIZE = (0.3, 0.6), 1.5  # of the lower harmonics, and of the highest
ROUNDING_POINTS = 5  # to either side, in each pass that rounds the outline off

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
        seed=1, length_m=600, lobes=3, lobe_depth=0.15, tightest_m=28, half_width_m=4.2, steepest=0, cruise_mph=28,
        sky=(120, 160, 215), land=(135, 150, 70), road=(128, 126, 116), verge=(196, 186, 160), kerbs=True,
    ),
    "dusk": Design(
        seed=2, length_m=700, lobes=4, lobe_depth=0.17, tightest_m=18, half_width_m=4.0, steepest=0.04, cruise_mph=24,
        sky=(110, 110, 170), land=(96, 84, 70), road=(100, 96, 108), verge=(170, 135, 70),
        bank_m=5, shadows=True, light=0.55,
    ),
    "hairpins": Design(
        seed=3, length_m=800, lobes=6, lobe_depth=0.33, tightest_m=9, half_width_m=3.8, steepest=0.14, cruise_mph=18,
        sky=(130, 170, 210), land=(70, 105, 55), road=(160, 156, 158), verge=(88, 112, 60),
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

        # A place times a wave's complex number has that wave's phase as its real part.
        bearings = np.exp(2j * np.pi * rng.random(HILLS))
        self._waves = bearings * 2 * np.pi / rng.uniform(*HILL_LENGTHS_M, HILLS)
        steepest_of_waves = np.abs(np.diff(self._sum_of_waves(self.points))).max() / STEP_M
        self._amplitude_m = design.steepest / steepest_of_waves

    def _sum_of_waves(self, place: np.ndarray | complex) -> np.ndarray:
        return np.sin(np.multiply.outer(place, self._waves).real).sum(axis=-1)

    def height_m(self, place: np.ndarray | complex) -> np.ndarray:
        return self._amplitude_m * self._sum_of_waves(place)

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
    angles = np.linspace(0, 2 * np.pi, OUTLINE_POINTS, endpoint=False)
    sizes = {harmonic: rng.uniform(*LOBE_SIZES) for harmonic in range(2, design.lobes)} | {design.lobes: MAIN_LOBE_SIZE}
    phases = rng.uniform(0, 7, len(sizes))  # a little over a whole turn
    lobes = sum(size * np.cos(k * angles + phase) for (k, size), phase in zip(sizes.items(), phases, strict=True))
    radii = np.exp(design.lobe_depth * lobes)
    points = _evenly_spaced(radii * np.exp(-1j * angles), design.length_m)
    while np.abs(_curvatures(points)).max() * design.tightest_m > 1:
        neighbours = [np.roll(points, shift) for shift in range(-ROUNDING_POINTS, ROUNDING_POINTS + 1)]
        points = _evenly_spaced(np.mean(neighbours, axis=0), design.length_m)
    return points


def _evenly_spaced(points: np.ndarray, length_m: float) -> np.ndarray:
    """A closed line scaled to that length, with a point at every STEP_M."""
    ring = np.append(points, points[0])
    along = np.append(0, np.cumsum(np.abs(np.diff(ring))))
    scale = length_m / along[-1]
    return np.interp(np.arange(0, length_m, STEP_M), along * scale, ring * scale)
