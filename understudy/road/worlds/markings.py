"""What lies flat on and beside a made-up road: lines, wear, dirt and shadows that follow it."""

import cv2
import numpy as np

from understudy.road.worlds.chance import Chance
from understudy.road.worlds.route import STATIONS, STEP_M

ROWS, COLUMNS = 256, 256  # along and across the road
HALF_WIDTHS = 1.7  # the sheet reaches this far to either side of the centre line
ALONG_M = np.linspace(0, (STATIONS - 1) * STEP_M, ROWS)
ALL_ALONG = np.ones(ROWS)


class Sheet:
    """Premultiplied RGBA, from 0 to 1. Each band is laid over what is there."""

    def __init__(self, half_width_m: float) -> None:
        self.pixels = np.zeros((ROWS, COLUMNS, 4), np.float32)
        self.px_per_m = COLUMNS / (2 * HALF_WIDTHS * half_width_m)

    def band(
        self, middle_m: np.ndarray | float, width_m: float, colour: np.ndarray, cover: np.ndarray, blur_m: float = 0
    ) -> None:
        middle = (middle_m * ALL_ALONG * self.px_per_m + COLUMNS / 2).astype(np.float32)[:, None]
        half, blur = width_m * self.px_per_m / 2, 1 + blur_m * self.px_per_m
        first, last = np.clip([middle.min() - half - blur, middle.max() + half + blur], 0, COLUMNS).astype(int)
        if first < last:
            inside = (half - np.abs(np.arange(first, last, dtype=np.float32) + 0.5 - middle)) / blur + 0.5
            alpha = inside.clip(0, 1) * cover.clip(0, 1)[:, None].astype(np.float32)
            part, ink = self.pixels[:, first:last], np.array([*colour.clip(0, 1), 1], np.float32)
            part += (cv2.merge([alpha * channel for channel in ink])) - part * cv2.merge([alpha] * 4)


def _dashes(chance: Chance) -> np.ndarray:
    return (ALONG_M / chance.size(3, 24) + chance.between(0, 1)) % 1 < chance.between(0.15, 0.65)


def _somewhere(chance: Chance) -> np.ndarray:
    return np.abs(ALONG_M - chance.between(0, 90)) < chance.size(2, 50)


def _wear(sheet: Sheet, half_m: float, chance: Chance) -> None:
    """Tyre tracks, skid marks and patches, none of which marks the road."""
    if chance.says(0.5):
        shade, track_m = chance.colour(0.05, 0, 0.7), chance.between(0.1, 0.7) * half_m
        for side in (-1, 1):
            sheet.band(side * track_m, chance.between(0.5, 2), shade, chance.between(0, 0.4) * ALL_ALONG, blur_m=1)
    for _ in range(chance.says(0.2) * int(chance.size(3, 14))):  # streaks, alike on both sides
        shade, streak_m, width_m = (
            chance.colour(0.05, 0.05, 0.7),
            chance.between(0, 1.1) * half_m,
            chance.size(0.1, 1.2),
        )
        for side in (-1, 1):
            sheet.band(side * streak_m, width_m, shade, chance.between(0.1, 0.45) * ALL_ALONG, blur_m=width_m)
    for _ in range(chance.rng.poisson(1.3)):
        line_m = half_m * (chance.between(-0.7, 0.7) + chance.between(0, 0.7) * chance.wave(ROWS, 150))
        cover = chance.between(0.1, 0.6) * _somewhere(chance)
        sheet.band(line_m, chance.size(0.1, 2.5), chance.colour(0.08, 0, 0.5), cover, chance.size(0.02, 0.6))
    if chance.says(0.15):  # a start line, or a joint
        across = np.abs(ALONG_M - chance.between(10, 80)) < chance.size(0.3, 2)
        sheet.band(0, 2 * half_m, chance.colour(0.1, 0, 1), across)


def _lines(sheet: Sheet, half_m: float, edge_lines: bool, junction: int, chance: Chance) -> None:
    def paint() -> np.ndarray:
        return chance.colour(0.03, 0.7, 1) * ((1, 0.85, chance.between(0.1, 0.6)) if chance.says(0.25) else 1)

    fresh = chance.between(0.35, 1.4) * (ALL_ALONG if chance.says(0.9) else ~_somewhere(chance))
    if edge_lines:
        inset_m, width_m, colour = chance.size(0.03, 0.7), chance.size(0.08, 0.4), paint()
        for side in (-1, 1):
            dashed = chance.says(0.65 if side == junction else 0.06)
            broken = _dashes(chance) | (chance.says(0.4) & ~_somewhere(chance)) if dashed else ALL_ALONG
            sheet.band(side * (half_m - inset_m), width_m, colour, fresh * broken)
    if chance.says(0.45):
        places_m = [[0.0], [-0.15, 0.15], [-half_m / 3, half_m / 3], [-half_m / 2, 0, half_m / 2]]
        choice = chance.rng.choice(4, p=[0.65, 0.1, 0.2, 0.05] if half_m > 4.8 else [0.87, 0.13, 0, 0])
        width_m, colour = chance.size(0.1, 0.3), paint()
        cover = fresh * (_dashes(chance) if chance.says(0.3 if choice == 1 else 0.95) else 1)
        for place_m in places_m[choice]:
            sheet.band(place_m, width_m, colour, cover)
    if chance.says(0.12):  # a slip road's line, which leaves the edge
        slant_m = chance.side() * (half_m + np.abs(ALONG_M - chance.between(0, 90)) * chance.size(0.03, 0.3))
        sheet.band(slant_m, chance.size(0.1, 0.5), paint(), fresh)


def draw(half_m: float, edge_lines: bool, junction: int, verge: np.ndarray, chance: Chance) -> np.ndarray:
    """The sheet's bytes. `junction` is the side of one, or 0, and `verge` the colour that creeps over the edges."""
    sheet = Sheet(half_m)
    _wear(sheet, half_m, chance)
    _lines(sheet, half_m, edge_lines, junction, chance)
    if chance.says(0.3):
        ragged_m, blur_m = chance.between(0.05, 0.4), chance.size(0.05, 2)
        for side in (-1, 1):
            edge_m = side * (half_m + 0.5 + ragged_m * chance.wave(ROWS, chance.size(3, 20)))
            sheet.band(edge_m, 1.2, verge, 0.8 + 0.3 * chance.wave(ROWS, 6), blur_m)
    if chance.says(0.3):  # the shadow of a wall or cliff makes a false edge
        reach_m = half_m * (
            chance.between(-0.3, 1) + chance.between(0.1, 0.8) * chance.wave(ROWS, chance.size(20, 200))
        )
        cover = chance.between(0.35, 0.88) * (ALL_ALONG if chance.says(0.4) else _somewhere(chance))
        shade = np.array([0, 0.01, chance.between(0, 0.07)])
        sheet.band(chance.side() * (reach_m + 2 * half_m), 4 * half_m, shade, cover, chance.size(0.02, 1))
    return cv2.convertScaleAbs(sheet.pixels, alpha=255)
